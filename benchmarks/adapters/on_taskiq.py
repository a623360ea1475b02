"""Taskiq: RedisStreamBroker, XACK after the handler, no results, no argument parsing."""

import asyncio
from contextlib import asynccontextmanager

from probe import PAUSE, URL, hit
from taskiq.acks import AcknowledgeType
from taskiq.receiver import Receiver
from taskiq_redis import RedisStreamBroker

broker = RedisStreamBroker(URL, consumer_id="0")


@broker.task(task_name="job")
async def job(user_id, template):
    if PAUSE:
        await asyncio.sleep(PAUSE)
    hit(user_id, template)


@asynccontextmanager
async def producer():
    await broker.startup()
    yield
    await broker.shutdown()


async def enqueue(payload):
    await job.kiq(**payload)


async def work(concurrency):
    broker.is_worker_process = True
    await Receiver(
        broker,
        max_async_tasks=concurrency,
        max_prefetch=concurrency,
        validate_params=False,
        ack_type=AcknowledgeType.WHEN_EXECUTED,
    ).listen(asyncio.Event())
