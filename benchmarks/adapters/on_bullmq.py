"""BullMQ for Python: completes a job after the handler, removeOnComplete."""

import asyncio
from contextlib import asynccontextmanager

from bullmq import Queue, Worker
from probe import PAUSE, URL, hit


async def process(job, token):
    if PAUSE:
        await asyncio.sleep(PAUSE)
    hit(**job.data)


@asynccontextmanager
async def producer():
    global queue
    queue = Queue("bench", {"connection": URL})
    yield
    await queue.close()


async def enqueue(payload):
    await queue.add("job", payload, {"removeOnComplete": True})


async def enqueue_many(payloads):
    await queue.addBulk(
        [{"name": "job", "data": p, "opts": {"removeOnComplete": True}} for p in payloads]
    )


async def work(concurrency):
    # redis-py's default 5 s socket timeout fires inside the worker's 5 s blocking wait.
    url = f"{URL}?socket_timeout=30"
    options = {"connection": url, "concurrency": concurrency, "autorun": False}
    await Worker("bench", process, options).run()
