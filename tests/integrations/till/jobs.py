"""Jobs that write each run to a journal."""

from pathlib import Path

import forj


def record(text: str) -> None:
    with Path("journal").open("a") as journal:
        journal.write(f"{text}\n")


@forj.job("till:ring")
def ring(payload: str) -> str:
    record(payload[:20])
    return f"{payload[:20]}!"


@forj.job("till:mail", queue="emails")
def mail(payload: str) -> None:
    record(f"mail {payload}")


@forj.job("till:once", unique=True)
def once(payload: str) -> None:
    record(f"once {payload}")


@forj.job("till:forward")
def forward(payload: str) -> None:
    """Leaves a row behind, as a handler does whose commit hook fails."""
    from till.db import commit
    from till.wiring import SyncJobs

    commit(SyncJobs().till_ring.step(payload), fault="earlier hook raises")


@forj.job("till:latest", debounce=forj.Debounce("1ms", by=("key",)))
def latest(key: int, text: str) -> None:
    record(text)


@forj.job("till:ordered", limits=(forj.Ordered("till"),))
def ordered(payload: str) -> None:
    record(payload)
