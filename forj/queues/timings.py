"""For each job's name: how many attempts ended and failed, and how long they waited and ran.

Workers count in memory, and with each heartbeat add to a key-value entry for the current five
minutes. Times are counted in buckets, so that the figures of many workers can be added up.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from math import exp2, log2
from operator import add, sub
from typing import NamedTuple

from forj.core.records import compact_json
from forj.drivers.protocol.kv import Swap
from forj.queues.manager import Queue
from forj.queues.store import with_retries

PERIOD = 5 * 60_000
LONGEST_SPAN = 12 * PERIOD

# Bucket 0 is for less than 0.1 ms, and the last for two weeks or more. Each begins 19% above the
# one before, so its middle is within 10% of all that is in it. They are stored by number.
_SHORTEST, _PER_DOUBLING, _LAST = 0.0001, 4, 135


def _bucket(seconds: float) -> int:
    if seconds < _SHORTEST:
        return 0
    return min(int(log2(seconds / _SHORTEST) * _PER_DOUBLING) + 1, _LAST)


def _no_times() -> list[int]:
    return [0] * (_LAST + 1)


@dataclass(slots=True)
class Tally:
    """The attempts at the jobs of one name. Each list has a count for each bucket."""

    failed: int = 0
    waits: list[int] = field(default_factory=_no_times)
    runs: list[int] = field(default_factory=_no_times)

    @property
    def attempts(self) -> int:
        return sum(self.runs)

    def add(self, waited_millis: int | None, ran_seconds: float, has_failed: bool) -> None:
        self.runs[_bucket(ran_seconds)] += 1
        if waited_millis is not None:
            self.waits[_bucket(waited_millis / 1_000)] += 1
        self.failed += has_failed

    def copy(self) -> "Tally":
        return Tally(self.failed, self.waits.copy(), self.runs.copy())

    def __add__(self, other: "Tally") -> "Tally":
        waits, runs = map(add, self.waits, other.waits), map(add, self.runs, other.runs)
        return Tally(self.failed + other.failed, list(waits), list(runs))

    def __sub__(self, other: "Tally") -> "Tally":
        waits, runs = map(sub, self.waits, other.waits), map(sub, self.runs, other.runs)
        return Tally(self.failed - other.failed, list(waits), list(runs))


class Timings(NamedTuple):
    by_name: dict[str, Tally]
    since: int
    now: int


def percentile(buckets: list[int], percent: int) -> float | None:
    """In seconds; or None if nothing was counted."""
    wanted = sum(buckets) * percent / 100
    if not wanted:
        return None
    bucket = next(number for number, seen in enumerate(accumulate(buckets)) if seen >= wanted)
    return _SHORTEST * exp2((bucket - 0.5) / _PER_DOUBLING) if bucket else 0.0


def add_timings(queue: Queue, new: dict[str, Tally], now: int) -> bool:
    """Returns False, with nothing added, if another worker has written first."""
    key = _key(now)
    text = queue.kv.get(key).value
    tallies = _decode(text)
    for name, tally in new.items():
        tallies[name] += tally
    stored = {
        name: [tally.failed, _sparse(tally.waits), _sparse(tally.runs)]
        for name, tally in tallies.items()
    }
    lifetime = LONGEST_SPAN + 2 * PERIOD
    return queue.kv.swap(Swap(key, text, compact_json(stored), lifetime, is_durable=False))


def read_timings(queue: Queue, span: int) -> Timings:
    """Of whole periods that cover the last `span` milliseconds."""
    now = with_retries(queue.kv.now)
    starts = range((now - span) // PERIOD * PERIOD, now + 1, PERIOD)
    by_name: dict[str, Tally] = defaultdict(Tally)
    for text in with_retries(queue.kv.get_many, list(map(_key, starts))).values:
        for name, tally in _decode(text).items():
            by_name[name] += tally
    return Timings(by_name, starts[0], now)


def _key(time: int) -> str:
    return f"timings/{time // PERIOD}"


def _sparse(buckets: list[int]) -> dict[int, int]:
    return {number: count for number, count in enumerate(buckets) if count}


def _decode(text: str | None) -> defaultdict[str, Tally]:
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    for name, (failed, waits, runs) in json.loads(text or "{}").items():
        tally = tallies[name]
        tally.failed = failed
        for buckets, stored in ((tally.waits, waits), (tally.runs, runs)):
            for number, count in stored.items():
                buckets[int(number)] = count
    return tallies
