import asyncio
import os
import time
from typing import Literal, NewType

from pydantic import BaseModel

import forj

Ledger = NewType("Ledger", int)


class Work(BaseModel):
    number: int
    seconds: float
    plan: Literal["succeed", "fail once", "fail"]
    key: int = 0


@forj.provider
def ledger() -> Ledger:
    """Unbuffered, so that a line outlives a SIGKILL."""
    return Ledger(os.open(os.environ["STORM_LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT))


def finish(work: Work, ctx: forj.Context) -> int:
    if work.plan == "fail":
        raise forj.Permanent("as planned")
    if work.plan == "fail once" and ctx.attempt == 1:
        raise RuntimeError("as planned")
    return work.number


@forj.job("work:async", retries=1, backoff="50ms")
async def work_async(payload: Work, ctx: forj.Context, ledger: Ledger) -> int:
    os.write(ledger, f"{ctx.id}\n".encode())
    await asyncio.sleep(payload.seconds)
    return finish(payload, ctx)


@forj.job("work:sync", queue="threads", retries=1, backoff="50ms")
def work_sync(payload: Work, ctx: forj.Context, ledger: Ledger) -> int:
    os.write(ledger, f"{ctx.id}\n".encode())
    time.sleep(payload.seconds)
    return finish(payload, ctx)


@forj.job("work:limited", retries=1, backoff="50ms", limits=(forj.Concurrency("{key}", 2),))
async def work_limited(payload: Work, ctx: forj.Context, ledger: Ledger) -> int:
    return await work_async(payload, ctx, ledger)


@forj.job("work:unique", retries=1, backoff="50ms", unique=forj.Unique(by=("key",)))
async def work_unique(payload: Work, ctx: forj.Context, ledger: Ledger) -> int:
    os.write(ledger, f"began {ctx.id} {time.time()}\n".encode())
    return await work_async(payload, ctx, ledger)


@forj.job(
    "work:shared",
    retries=1,
    backoff="50ms",
    limits=(forj.Concurrency("api:{key}", 2, shared=True),),
)
async def work_shared(payload: Work, ctx: forj.Context, ledger: Ledger) -> int:
    return await work_async(payload, ctx, ledger)


@forj.job("work:ordered", retries=1, backoff="50ms", limits=(forj.Ordered("line:{key}"),))
async def work_ordered(payload: Work, ctx: forj.Context, ledger: Ledger) -> int:
    return await work_async(payload, ctx, ledger)


@forj.job(
    "work:debounced",
    retries=1,
    backoff="50ms",
    debounce=forj.Debounce("200ms", by=("key",), max_wait="1s"),
)
async def work_debounced(payload: Work, ctx: forj.Context, ledger: Ledger) -> int:
    os.write(ledger, f"ran {ctx.id} {payload.number}\n".encode())
    return await work_async(payload, ctx, ledger)


@forj.job(
    "work:expiring",
    retries=1,
    backoff="50ms",
    expires="100ms",
    limits=(forj.Concurrency("door:{key}", 1),),
)
async def work_expiring(payload: Work, ctx: forj.Context, ledger: Ledger) -> int:
    return await work_async(payload, ctx, ledger)


@forj.job("work:first")
async def work_first(payload: Work, ctx: forj.Context, ledger: Ledger) -> Work:
    os.write(ledger, f"{ctx.id}\n".encode())
    return payload


@forj.job("work:combine", retries=25, backoff="200ms")
async def work_combine(
    ctx: forj.Context, ledger: Ledger, payload: Work, numbers: forj.Results[int]
) -> list[int]:
    os.write(ledger, f"{ctx.id}\n".encode())
    return [number async for number in numbers]
