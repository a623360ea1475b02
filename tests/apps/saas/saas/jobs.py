import asyncio
import os
from pathlib import Path

import forj
from saas.wiring import Jobs


def note(line: str) -> None:
    with Path(os.environ["LAB_FOLDER"], "journal").open("a") as journal:
        journal.write(f"{line}\n")


async def perform(label: str, ctx: forj.Context) -> str:
    """A label's last word may say how to behave."""
    note(label)
    is_open = Path(os.environ["LAB_FOLDER"], f"gate-{label}").exists
    while label.endswith("gated") and not is_open():
        await asyncio.sleep(0.005)
    if label.endswith("flaky") and ctx.attempt == 1:
        raise ConnectionError("not this time")
    if label.endswith("broken") and not is_open():
        raise forj.Permanent("not until it is mended")
    return label


@forj.job("work:fair")
async def fair(payload: str, ctx: forj.Context) -> str:
    return await perform(payload, ctx)


@forj.job("work:fifo", queue="fifo")
async def fifo(payload: str, ctx: forj.Context) -> str:
    return await perform(payload, ctx)


@forj.job("work:seated", limits=(forj.Concurrency("seats", forj.Env("SEATS", default=2)),))
async def seated(payload: str, ctx: forj.Context) -> str:
    return await perform(payload, ctx)


@forj.job("hooks:send", retries=1, backoff="50ms", limits=(forj.Ordered("endpoint:{endpoint}"),))
async def send(endpoint: int, label: str, ctx: forj.Context) -> str:
    return await perform(label, ctx)


@forj.job("ledger:post", limits=(forj.Ordered("ledger", on_failure="halt"),))
async def post(payload: str, ctx: forj.Context) -> str:
    return await perform(payload, ctx)


@forj.job(
    "search:reindex",
    debounce=forj.Debounce(
        forj.Env("QUIET", default="5s"), by=("document",), max_wait=forj.Env("MOST", default="1m")
    ),
)
async def reindex(document: int, label: str, ctx: forj.Context) -> str:
    return await perform(label, ctx)


@forj.job("codes:send", retries=1, backoff="1h", expires=forj.Env("CODE_LIFE", default="10m"))
async def send_code(payload: str, ctx: forj.Context) -> str:
    return await perform(payload, ctx)


@forj.job("partner:call", limits=(forj.Rate("partner", 2, per="1h", shared=True),))
async def call(payload: str, ctx: forj.Context) -> str:
    return await perform(payload, ctx)


@forj.on_outcome
async def on_expiry(outcome: forj.Outcome, jobs: Jobs) -> None:
    if outcome.reason == "expired":
        note(f"{outcome.name} {outcome.payload} {outcome.kind} {outcome.error!r}")
        if outcome.payload == "follow me":
            await jobs.work_fair.dispatch("followed")
