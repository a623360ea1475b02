"""How many attempts a queue's workers have ended, by the minute and by the half hour.

Workers count in memory, and add to a key-value entry with each heartbeat. So the figures cost a job
nothing and outlast retention, but miss the last seconds of a worker that is killed.
"""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from forj.core.records import compact_json
from forj.drivers.protocol.kv import Entry, Swap
from forj.queues.manager import Queue
from forj.queues.store import with_retries
from forj.queues.timings import Tally, add_timings

_KEY = "throughput"
_MINUTE = 60_000
_LIFETIME = 25 * 60 * _MINUTE
SPANS = {"hour": (_MINUTE, 60), "day": (30 * _MINUTE, 48)}  # the length and the number of periods


class Period(NamedTuple):
    start: int
    succeeded: int
    failed: int  # attempts, also those that are retried


class AttemptCounts:
    """One worker's totals for one queue. The event loop counts, and another thread calls `save`."""

    def __init__(self) -> None:
        self.by_name: defaultdict[str, Tally] = defaultdict(Tally)
        self._in_totals = self._in_timings = dict[str, Tally]()  # what each entry has been given

    def save(self, queue: Queue) -> None:
        """Add what is new to the current periods. If another worker writes first, it is kept for
        the next call.
        """
        counted = {name: tally.copy() for name, tally in self.by_name.copy().items()}
        if counted == self._in_totals == self._in_timings:
            return
        entry = queue.kv.get(_KEY)
        if _add_totals(queue, entry, _since(self._in_totals, counted).values()):
            self._in_totals = counted
        if add_timings(queue, _since(self._in_timings, counted), entry.now):
            self._in_timings = counted


def _since(old: dict[str, Tally], new: dict[str, Tally]) -> dict[str, Tally]:
    changed = {name: tally for name, tally in new.items() if tally != old.get(name)}
    return {name: tally - old.get(name, Tally()) for name, tally in changed.items()}


def _add_totals(queue: Queue, entry: Entry, new: Collection[Tally]) -> bool:
    failures = sum(tally.failed for tally in new)
    successes = sum(tally.attempts for tally in new) - failures
    stored = {}
    for span, periods in _periods(*entry).items():
        start, succeeded, failed = periods.pop()
        periods.append(Period(start, succeeded + successes, failed + failures))
        stored[span] = [each for each in periods if each.succeeded or each.failed]
    return queue.kv.swap(Swap(_KEY, entry.value, compact_json(stored), _LIFETIME, is_durable=False))


def read_throughput(queue: Queue) -> dict[str, list[Period]]:
    """By span, every period from the oldest to the one under way."""
    return _periods(*with_retries(queue.kv.get, _KEY))


def _periods(text: str | None, now: int) -> dict[str, list[Period]]:
    stored = json.loads(text or "{}")
    found = {}
    for span, (length, count) in SPANS.items():
        known = {start: Period(start, *counts) for start, *counts in stored.get(span, ())}
        starts = (length * (now // length - age) for age in reversed(range(count)))
        found[span] = [known.get(start) or Period(start, 0, 0) for start in starts]
    return found
