"""When a worker or a consumer applies a queue's retention."""

import math
from collections.abc import Callable
from time import monotonic

from forj.core.durations import to_millis
from forj.drivers.protocol import STEP, Retention
from forj.queues.manager import Queue

# The count takes no job that is younger: someone may still be waiting for its result.
_SPARED_AGE = 15 * 60.0
_INTERVAL = 1.0
_IDLE_INTERVAL = 30.0
_REST = 19  # times as long as a step took, so that catching up takes a twentieth of the time
_SETTLED_PER_STEP = STEP * 9 // 10  # fewer than a step removes, so that a busy queue catches up too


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
        self._settled = 0  # jobs that no step has made up for
        shortest = min(retention.age, retention.spared_age) / 1_000
        self._idle_pause = min(max(shortest, _INTERVAL), _IDLE_INTERVAL)

    def is_due(self, *, is_settling: bool) -> bool:
        """Ahead of a bare claim it would hold up a new job, so it waits a little for an ending."""
        patience = 0.0 if is_settling or self.is_behind else _INTERVAL
        return monotonic() >= self.due_at + patience

    def trim(self) -> None:
        """Blocks."""
        began = monotonic()
        self.is_behind = self._trim(self._retention) == STEP
        self._trimmed_at = now = monotonic()
        if self.is_behind:
            self._settled = max(self._settled - _SETTLED_PER_STEP, 0)
            self.due_at = now + min(_REST * (now - began), _INTERVAL)
        else:
            self._settled, self.due_at = 0, now + self._idle_pause

    def count_settled(self, jobs: int) -> None:
        self._settled += jobs
        if self.is_behind and self._settled >= _SETTLED_PER_STEP:
            self.due_at = 0.0
        elif jobs:
            self.due_at = min(self.due_at, self._trimmed_at + _INTERVAL)
