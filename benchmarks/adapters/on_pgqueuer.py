"""PgQueuer on asyncpg: removes a job after the handler. Fetches half the concurrency at once."""

import json
from contextlib import asynccontextmanager

import asyncpg
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from probe import URL, hit


@asynccontextmanager
async def producer():
    global queries
    connection = await asyncpg.connect(URL)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    yield
    await connection.close()


async def enqueue(payload):
    await queries.enqueue("job", json.dumps(payload).encode())


async def enqueue_many(payloads):
    count = len(payloads)
    await queries.enqueue(["job"] * count, [json.dumps(p).encode() for p in payloads], [0] * count)


async def work(concurrency):
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(URL))))

    @manager.entrypoint("job")
    async def job(job):
        hit(**json.loads(job.payload))

    await manager.run(batch_size=concurrency // 2, max_concurrent_tasks=concurrency)
