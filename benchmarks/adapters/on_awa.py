"""Awa, a Rust core on Postgres: completes a job after the handler. Bulk dispatch is COPY."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

from awa import AsyncClient
from probe import URL, hit


@dataclass
class Mail:
    user_id: int
    template: str


@asynccontextmanager
async def producer():
    global client
    client = AsyncClient(URL)
    await client.migrate()
    await client.install_queue_storage()
    yield
    await client.close()


async def enqueue(payload):
    await client.insert(Mail(**payload))


async def enqueue_many(payloads):
    await client.enqueue_many_copy([Mail(**payload) for payload in payloads])


async def work(concurrency):
    client = AsyncClient(URL)

    @client.task(Mail)
    async def job(job):
        hit(job.args.user_id, job.args.template)

    await client.start([("default", concurrency)])
    await asyncio.Event().wait()
