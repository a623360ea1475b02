"""How the queues are doing, one by one and together."""

from collections.abc import Sequence
from typing import Any

from forj.core.records import Status
from forj.ops.queues import describe_queue
from forj.ops.reading import ask_each
from forj.queues.manager import Queue
from forj.queues.throughput import SPANS, Period, read_throughput


def overview(queues: Sequence[Queue]) -> dict[str, Any]:
    by_name, unreachable = ask_each(
        queues, lambda queue: describe_queue(queue) | {"throughput": read_throughput(queue)}
    )
    found: list[dict[str, Any]] = list(by_name.values())
    waits = [each["oldest_waiting_s"] for each in found if each["oldest_waiting_s"] is not None]
    return {
        "queues": found,
        "unreachable": unreachable,
        "total": {
            **{status.lower(): sum(each[status.lower()] for each in found) for status in Status},
            "oldest_waiting_s": max(waits, default=None),
            "workers": len({worker["name"] for each in found for worker in each["workers"]}),
        },
        "throughput": {span: _sum([each["throughput"][span] for each in found]) for span in SPANS},
    }


def _sum(series: list[list[Period]]) -> list[Period]:
    """Add up the queues' series by start time, since a minute may turn between two answers."""
    sums: dict[int, Period] = {}
    for periods in series:
        for start, succeeded, failed in periods:
            old = sums.get(start, Period(start, 0, 0))
            sums[start] = Period(start, old.succeeded + succeeded, old.failed + failed)
    return sorted(sums.values())[-len(series[0]) :]
