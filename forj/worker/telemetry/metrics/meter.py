"""Counts what one worker does, in plain numbers that can be added to another's."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeAlias

from forj.worker.execution.attempt import Attempt
from forj.worker.fetching.slots import SlotPool
from forj.worker.health.reports import Report

# Values by series. A series is what is measured, then its labels' values, and then for a histogram
# a bucket or "sum". For example: ("run", "emails", "emails:welcome", "0.25").
Samples: TypeAlias = dict[tuple[str, ...], float]

BOUNDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3_600.0)
BUCKETS = (*map(str, BOUNDS), "+Inf")

# Neither can be the name of a job or a queue.
_UNKNOWN_JOB = "unknown"
_SHARED_SLOTS = "*"


def add_up(sources: Iterable[Samples]) -> Samples:
    total: Samples = defaultdict(float)
    for samples in sources:
        for series, value in samples.items():
            total[series] += value
    return total


class Meter:
    """One worker's counters and gauges. Only the event loop records, and any thread may read."""

    def __init__(self) -> None:
        self.health: Callable[[], Report] | None = None  # until there is a worker
        self._pools: list[SlotPool] = []
        self._counts: Samples = defaultdict(float)

    def watch(self, pools: list[SlotPool], health: Callable[[], Report]) -> None:
        """The worker has been made."""
        self._pools = pools
        self.health = health

    def close(self) -> None:
        """The worker has ended."""

    def on_outcome(self, attempt: Attempt) -> None:
        queue = attempt.context.queue
        name = attempt.context.name if attempt.is_known else _UNKNOWN_JOB
        self._counts["attempts", queue, name, attempt.outcome] += 1
        if attempt.is_known:
            self._observe(("run", queue, name), attempt.took)
        if attempt.job.waited is not None:
            self._observe(("wait", queue), attempt.job.waited / 1_000)

    def counters(self) -> Samples:
        counters = self._counts.copy()
        for pool in self._pools:
            for consumer in pool.consumers:
                queue = consumer.queue.name
                counters["lost", queue] = consumer.leases_taken_back
                for name, count in consumer.expiries.counts.copy().items():
                    counters["expired", queue, name or _UNKNOWN_JOB] = count
        return counters

    def gauges(self) -> Samples:
        gauges: Samples = {("processes",): 1} if self._pools else {}
        for pool in self._pools:
            first, *others = pool.consumers
            queue = _SHARED_SLOTS if others else first.queue.name
            gauges["slots", queue], gauges["slots_in_use", queue] = pool.size, pool.in_use
        return gauges

    def read(self) -> Samples:
        return self.counters() | self.gauges()

    def _observe(self, series: tuple[str, ...], seconds: float) -> None:
        self._counts[*series, BUCKETS[bisect_left(BOUNDS, seconds)]] += 1
        self._counts[*series, "sum"] += seconds
