"""The SQL driver on SQLite."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from forj.core.errors import StoreFull
from forj.drivers.protocol import Duplicate, NewJob, Retention, Spread, SpreadOutcome
from forj.drivers.sql.driver import SqlDriver
from forj.drivers.sql.sqlite.shortcuts import SqliteQueue
from forj.drivers.sql.tables import FOREVER

T = TypeVar("T")


class SqliteDriver(SqlDriver):
    queue_class = SqliteQueue

    def push(self, queue: str, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        return self._making_room(partial(super().push, queue, jobs))

    def spread(self, home: str, spread: Spread, jobs: Sequence[NewJob]) -> SpreadOutcome:
        return self._making_room(partial(super().spread, home, spread, jobs))

    def _making_room(self, store: Callable[[], T]) -> T:
        count = 8
        while True:
            try:
                return store()
            except StoreFull:
                if not self._remove_oldest(count):
                    raise
            count *= 2

    def _remove_oldest(self, count: int) -> bool:
        """Of the queue whose finished jobs are the oldest. Returns whether there was one."""
        candidates = []
        for queue in self.queues():
            with self._open(queue, "read") as opened:
                if ended_at := opened.tables.heads(("succeeded", "cancelled")).values():
                    counts = opened.tables.counts()
                    finished = counts["succeeded"] + counts["cancelled"]
                    candidates.append((min(ended_at), queue, finished))
        if not candidates:
            return False
        _, queue, finished = min(candidates)
        return bool(self.trim(queue, Retention(FOREVER, max(finished - count, 0), spared_age=0)))
