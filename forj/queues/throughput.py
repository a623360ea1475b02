"""How many attempts a queue's workers have ended, by the minute and by the half hour.

Workers count in memory, and add to a note with each beat of their roster. So the figures cost a job
nothing, outlast retention, and miss the last seconds of a worker that is killed.
"""

import json
from functools import partial
from typing import NamedTuple

from forj.core.records import compact_json
from forj.drivers.protocol import Swap
from forj.queues.manager import Queue
from forj.queues.store import patiently

_NOTE = "throughput"
_MINUTE = 60_000
_LIFETIME = 25 * 60 * _MINUTE
SPANS = {"hour": (_MINUTE, 60), "day": (30 * _MINUTE, 48)}  # the length and the number of periods


class Period(NamedTuple):
    start: int
    succeeded: int
    failed: int  # attempts, also those that are retried


class AttemptCounts:
    """One thread counts, and another calls `save`."""

    def __init__(self) -> None:
        self.succeeded = self.failed = 0
        self._saved = (0, 0)

    def save(self, queue: Queue) -> None:
        """If another worker writes first, the counts wait for the next call."""
        counts, driver = (self.succeeded, self.failed), queue.store.driver
        if counts == self._saved:
            return
        text, now = driver.note(queue.physical_name, _NOTE)
        stored = {}
        for span, periods in _periods(text, now).items():
            start, succeeded, failed = periods.pop()
            added = (succeeded + counts[0] - self._saved[0], failed + counts[1] - self._saved[1])
            stored[span] = [each for each in (*periods, (start, *added)) if any(each[1:])]
        swap = Swap(_NOTE, text, compact_json(stored), _LIFETIME, is_durable=False)
        if driver.swap(queue.physical_name, swap):
            self._saved = counts


def read_throughput(queue: Queue) -> dict[str, list[Period]]:
    """By span, every period from the oldest to the one under way."""
    return _periods(*patiently(partial(queue.store.driver.note, queue.physical_name, _NOTE)))


def _periods(text: str | None, now: int) -> dict[str, list[Period]]:
    stored, found = json.loads(text or "{}"), {}
    for span, (length, count) in SPANS.items():
        known = {start: Period(start, *counts) for start, *counts in stored.get(span, ())}
        starts = (length * (now // length - age) for age in reversed(range(count)))
        found[span] = [known.get(start) or Period(start, 0, 0) for start in starts]
    return found
