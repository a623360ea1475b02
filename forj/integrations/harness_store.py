"""The harness's store: the real SQL driver in memory, with a record and a clock of its own."""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from forj.core.durations import LONGEST, to_millis
from forj.core.records import JobRecord, Status
from forj.drivers.browsing import ById, Page, Part, Path, Row
from forj.drivers.protocol import (
    Claim,
    Duplicate,
    Exchange,
    NewJob,
    Retention,
    Settlement,
    Swap,
)
from forj.drivers.sql.database import Access, Transaction
from forj.drivers.sql.driver import SqlDriver
from forj.drivers.sql.sqlite.memory import MemoryDatabase

# Whoever asks after an unchanged job this often, and for this many seconds, waits for a worker.
_FUTILE_LOOKS = 12
_FUTILE_WAIT = 1.0


def _wall_clock() -> int:
    return time.time_ns() // 1_000_000


class StillDatabase(MemoryDatabase):
    """Its clock moves only when told to, so a slow machine changes nothing in a test."""

    def __init__(self) -> None:
        super().__init__()
        self.opened_at = self.now = _wall_clock()

    @contextmanager
    def transaction(self, access: Access, queue: str = "") -> Iterator[Transaction]:
        transaction: Any
        with super().transaction(access) as transaction:
            transaction.now = self.now
            yield transaction


class RecordingDriver(SqlDriver):
    def __init__(self) -> None:
        self.clock = StillDatabase()
        self.pushed: list[NewJob] = []
        self.exchanges: dict[str, Exchange] = {}  # the latest of each queue
        self._looks: dict[str, list[float]] = {}  # by job, since a worker last came by
        super().__init__(self.clock)

    def push(self, queue: str, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        duplicates = super().push(queue, self._for_our_clock(jobs))
        self._record(jobs, duplicates)
        return duplicates

    def swap_all(
        self, queue: str, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None:
        duplicates = super().swap_all(queue, swaps, self._for_our_clock(jobs))
        if duplicates is not None:
            self._record(jobs, duplicates)
        return duplicates

    def exchange(self, queue: str, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        self._looks.clear()
        self.exchanges[queue] = exchange = super().exchange(queue, settlements, claim)
        return exchange

    def fetch(
        self, queue: str, ids: Sequence[str], *, payloads: bool = False
    ) -> list[JobRecord | None]:
        records = super().fetch(queue, ids, payloads=payloads)
        for record in records:
            if record and record.status in (Status.Waiting, Status.Scheduled):
                self._refuse_futile_wait(record)
        return records

    def browse(
        self, queue: str, path: Path, parts: Collection[Part], cursor: str | None, limit: int
    ) -> Page[Row]:
        if isinstance(path, ById) and not parts:  # as a handle waits
            self.fetch(queue, path.ids)
        return super().browse(queue, path, parts, cursor, limit)

    def trim(self, queue: str, retention: Retention) -> int:
        """A handle keeps its result, however far a test moves the clock."""
        return 0

    def forget_looks(self) -> None:
        self._looks.clear()

    def _record(self, jobs: Sequence[NewJob], duplicates: dict[int, Duplicate]) -> None:
        self.pushed += [
            job for index, job in enumerate(jobs) if not (index in duplicates or _is_blocker(job))
        ]

    def _for_our_clock(self, jobs: Sequence[NewJob]) -> list[NewJob]:
        # An `at` is worked out from the wall clock, which has gone on while ours stood still.
        lag = _wall_clock() - self.clock.opened_at + 1
        return [
            job._replace(at=job.at and max(job.at - lag, 0), controls=_exact_rates(job.controls))
            for job in jobs
        ]

    def _refuse_futile_wait(self, record: JobRecord) -> None:
        looks = self._looks.setdefault(record.id, [])
        looks.append(time.monotonic())
        if len(looks) >= _FUTILE_LOOKS and looks[-1] - looks[0] >= _FUTILE_WAIT:
            looks.clear()
            first = "advance() until it is due, then " if record.status is Status.Scheduled else ""
            raise TimeoutError(
                f"{record.header.name} (job {record.id}) is still {record.status}, and under the "
                f"test harness jobs run only in a drain, one at a time; call {first}drain() or "
                "adrain() before you wait for it"
            )


def _exact_rates(controls: str) -> str:
    """A store holds a rate for a millisecond past its period, since a real clock is rounded."""
    return re.sub(r"(?<![^,])r/(\d+)/", lambda rate: f"r/{int(rate[1]) - 1}/", controls)


def _is_blocker(job: NewJob) -> bool:
    """A chain that is cancelled takes its next step's id with one of these."""
    return job.delay == to_millis(LONGEST) and job.payload == b"null"
