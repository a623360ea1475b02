"""forj's producers. Its worker is the application's own `bin/app worker`."""

from contextlib import asynccontextmanager

from bench.jobs import Mail
from bench.wiring import Jobs, SyncJobs
from probe import URL, VARIANT

from forj.messages import SyncMessages

JOBS = {"sync": "bench_threaded", "keys in turn": "bench_limited", "key by key": "bench_limited"}
DELAY = "1h" if VARIANT == "delayed" else None

jobs = Jobs() if VARIANT == "async client" else SyncJobs()
job = getattr(jobs, JOBS.get(VARIANT, "bench_plain"))
mq = SyncMessages(url=URL, app="bench")

if VARIANT == "async client":

    @asynccontextmanager
    async def producer():
        async with jobs:
            yield

    async def enqueue(payload):
        await job.dispatch(Mail(**payload))

else:

    def enqueue(payload):
        job.dispatch(Mail(**payload))

    def enqueue_many(payloads):
        job.dispatch_many([Mail(**payload) for payload in payloads], delay=DELAY)


def publish(bodies):
    mq.publish_many("bench", bodies)


def consume(bodies):
    received = mq.receive("bench", count=len(bodies))
    if mq.ack("bench", [message.ack_id for message in received]) != len(bodies):
        raise RuntimeError("a batch of messages came back short")
