"""The SQL driver on SQLite. When the disk is full, it removes old jobs to make room for new."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from forj.core.errors import StoreFull
from forj.drivers.protocol.jobs import Duplicate, FanOut, FanOutResult, JobQueue, NewJob, Retention
from forj.drivers.sql.database import FOREVER
from forj.drivers.sql.driver import SqlDriver
from forj.drivers.sql.job_queue import SqlJobQueue
from forj.drivers.sqlite.fast_path import FastExchange

T = TypeVar("T")


class SqliteDriver(SqlDriver):
    def jobs(self, queue: str) -> JobQueue:
        return SqliteJobQueue(self, queue)


class SqliteJobQueue(SqlJobQueue):
    exchange_class = FastExchange

    def __init__(self, driver: SqlDriver, queue: str) -> None:
        super().__init__(partial(driver.open, queue))
        self._driver = driver

    def push(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        return self._making_room(partial(super().push, jobs))

    def fan_out(self, targets: FanOut, jobs: Sequence[NewJob]) -> FanOutResult:
        return self._making_room(partial(super().fan_out, targets, jobs))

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
        """Trim the queue whose finished jobs are the oldest. Returns whether any was removed."""
        candidates = []
        for name in self._driver.queues():
            with self._driver.open(name, "read") as queue:
                if ended_at := queue.jobs.heads(("succeeded", "cancelled")).values():
                    counts = queue.jobs.counts()
                    finished = counts["succeeded"] + counts["cancelled"]
                    candidates.append((min(ended_at), name, finished))
        if not candidates:
            return False
        _, name, finished = min(candidates)
        retention = Retention(FOREVER, max(finished - count, 0), spared_age=0)
        return self._driver.jobs(name).trim(retention) > 0
