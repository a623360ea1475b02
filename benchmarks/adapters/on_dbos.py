"""DBOS: a queued workflow whose three steps run in its own process. It polls every 50 ms.

The functions are plain ones, which DBOS runs faster than coroutines.
"""

import threading
from contextlib import asynccontextmanager

from dbos import DBOS
from probe import URL, workflow_began, workflow_ended

DBOS(
    config={
        "name": "bench",
        "system_database_url": URL,
        "application_version": "1",
        "log_level": "WARNING",
    }
)


@DBOS.step()
def step(payload):
    return payload


@DBOS.workflow()
def workflow(payload):
    workflow_began()
    for _ in range(3):
        payload = step(payload)
    workflow_ended()


@asynccontextmanager
async def producer():
    DBOS.listen_queues([])
    DBOS.launch()
    await DBOS.register_queue_async("bench")
    yield
    DBOS.destroy()


async def enqueue(payload):
    await DBOS.enqueue_workflow_async("bench", workflow, payload)


def work(concurrency):
    DBOS.launch()
    DBOS.register_queue("bench", worker_concurrency=concurrency, polling_interval_sec=0.05)
    threading.Event().wait()
