"""Paces retention: when a worker, or a consumer of messages, removes a queue's old jobs."""

import math
from collections.abc import Callable
from time import monotonic

from forj.core.durations import to_millis
from forj.drivers.protocol.jobs import Retention
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.queues.manager import Queue

# `retention_count` removes no job younger than this: someone may still be waiting for its result.
_SPARED_AGE = 15 * 60.0
_INTERVAL = 1.0
_IDLE_INTERVAL = 30.0
# While behind, rest this many times as long as a trim took. Catching up then takes 5% of the time.
_REST = 19
# While behind, also trim each time that this many jobs have ended. A trim removes more than that,
# so even a busy queue catches up.
_SETTLED_PER_TRIM = CHUNK_SIZE * 9 // 10


def retention_of(queue: Queue, lease: float) -> Retention:
    spec = queue.settings.spec
    return Retention(
        age=to_millis(spec.retention),
        limit=spec.retention_count,
        spared_age=to_millis(max(_SPARED_AGE, 2 * lease)),
        failed_age=None if spec.failed_retention is None else to_millis(spec.failed_retention),
    )


class Trimmer:
    """Removes old jobs faster than new ones end, but not so fast that a backlog waits for it."""

    def __init__(self, trim: Callable[[Retention], int], retention: Retention) -> None:
        self.due_at = -math.inf
        self.is_behind = False
        self._trim, self._retention = trim, retention
        self._trimmed_at = -math.inf
        self._settled = 0  # jobs that have ended, and that no trim has made up for
        shortest = min(retention.age, retention.spared_age) / 1_000
        self._idle_pause = min(max(shortest, _INTERVAL), _IDLE_INTERVAL)

    def is_due(self, *, is_settling: bool) -> bool:
        """Whether to trim before this exchange.

        A trim before an exchange that only claims would delay a new job. So it waits up to a
        second for an exchange that settles one.
        """
        patience = 0.0 if is_settling or self.is_behind else _INTERVAL
        return monotonic() >= self.due_at + patience

    def trim(self) -> None:
        """Remove one chunk of old jobs, and set `due_at` for the next. Blocks."""
        began = monotonic()
        self.is_behind = self._trim(self._retention) == CHUNK_SIZE
        self._trimmed_at = now = monotonic()
        if self.is_behind:
            self._settled = max(self._settled - _SETTLED_PER_TRIM, 0)
            self.due_at = now + min(_REST * (now - began), _INTERVAL)
        else:
            self._settled, self.due_at = 0, now + self._idle_pause

    def count_settled(self, jobs: int) -> None:
        self._settled += jobs
        if self.is_behind and self._settled >= _SETTLED_PER_TRIM:
            self.due_at = 0.0
        elif jobs:
            self.due_at = min(self.due_at, self._trimmed_at + _INTERVAL)
