"""ChasquiMQ, a Rust engine on Redis Streams: acknowledges after the handler, keeps no record."""

import asyncio
from contextlib import asynccontextmanager

from chasquimq import Queue, Worker
from probe import PAUSE, URL, hit


async def process(job):
    if PAUSE:
        await asyncio.sleep(PAUSE)
    hit(**job.data)


@asynccontextmanager
async def producer():
    global queue
    async with Queue("bench", redis_url=URL) as queue:
        yield


async def enqueue(payload):
    await queue.add("job", payload)


async def enqueue_many(payloads):
    await queue.add_bulk([{"name": "job", "data": payload} for payload in payloads])


async def work(concurrency):
    options = {"redis_url": URL, "concurrency": concurrency, "events_enabled": False}
    await Worker("bench", process, **options).run()
