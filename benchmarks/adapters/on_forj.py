"""forj's producers. Its worker is the application's own `bin/app worker`."""

import itertools
from contextlib import asynccontextmanager

from bench.jobs import Mail
from bench.wiring import Jobs, SyncJobs
from probe import URL, VARIANT

from forj.messages import SyncMessages

JOBS = {
    "sync": "bench_threaded",
    "keys in turn": "bench_limited",
    "key by key": "bench_limited",
    "workflow": "bench_workflow",
}
DELAY = "1h" if VARIANT == "delayed" else None
TENANTS = int(VARIANT.removesuffix(" tenants")) if VARIANT.endswith(" tenants") else 0

turns = itertools.cycle(range(TENANTS))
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
        mails = [Mail(**payload) for payload in payloads]
        if VARIANT == "batch":
            jobs.batch(map(job.step, mails)).dispatch()
            return
        if not TENANTS:
            job.dispatch_many(mails, delay=DELAY)
            return
        size = max(len(mails) // TENANTS, 1)
        for start in range(0, len(mails), size):
            job.dispatch_many(mails[start : start + size], tenant=f"tenant-{next(turns)}")


def publish(bodies):
    mq.publish_many("bench", bodies)


def consume(bodies):
    received = mq.receive("bench", count=len(bodies))
    if mq.ack("bench", [message.ack_id for message in received]) != len(bodies):
        raise RuntimeError("a batch of messages came back short")
