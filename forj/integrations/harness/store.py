"""The harness's store: the real SQL driver in memory, with a record and a clock of its own."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from forj.client.transactions import Following
from forj.core.controls.base import Control
from forj.core.controls.debounce import DebounceKey
from forj.core.controls.rate import RateLimit
from forj.core.controls.unique import UniqueKey
from forj.core.durations import LONGEST, now_millis, to_millis
from forj.core.records import JobRecord, Status
from forj.drivers.protocol.inspection import ById, Inspector, Page, Part, Path, Row
from forj.drivers.protocol.jobs import (
    Claim,
    Duplicate,
    Exchange,
    JobQueue,
    NewJob,
    Retention,
    Settlement,
)
from forj.drivers.protocol.journal import Journals, Write, Written
from forj.drivers.protocol.kv import KeyValueStore, Swap
from forj.drivers.protocol.tasks import continuation_name
from forj.drivers.sql.driver import SqlDriver
from forj.drivers.sql.inspector import SqlInspector
from forj.drivers.sql.job_queue import SqlJobQueue
from forj.drivers.sql.journals import SqlJournals
from forj.drivers.sql.kv import SqlKeyValueStore
from forj.drivers.sql.open_queue import OpenQueue, is_debounced
from forj.drivers.sql.transitions import Job
from forj.drivers.sqlite.memory import MemoryDatabase
from forj.integrations.harness.transactions import Transactions, Writes

# A test that reads an unstarted job this many times, over this many seconds, is waiting for a
# worker. None will come, so it gets an error that says to drain.
_STUCK_READS = 12
_STUCK_SECONDS = 1.0

_writes: ContextVar[Writes | None] = ContextVar("writes", default=None)


class ManualClock:
    """It moves only when told to, so a slow machine changes nothing in a test."""

    def __init__(self) -> None:
        self.started_at = self.now = now_millis()

    def __call__(self) -> int:
        return self.now


class _Debounced(NamedTuple):
    """A dispatch of a debounced job."""

    job: NewJob
    at: int


class RecordingDriver(SqlDriver, Following):
    """Records pushes, for `dispatched`, and exchanges, to tell when work is next due."""

    def __init__(self) -> None:
        self.clock = ManualClock()
        self.pushed: list[NewJob] = []
        self.transactions = Transactions()
        self.exchanges: dict[str, Exchange] = {}  # the latest of each queue
        self.expired: list[JobRecord] = []  # that no drain has told of yet
        # For rollbacks: the stored job that each debounced dispatch went to, and the reverse.
        self._stored_ids: dict[str, str] = {}
        self._bursts: defaultdict[str, list[_Debounced]] = defaultdict(list)
        self._reads: dict[str, list[float]] = {}  # when each job was read, since the last exchange
        super().__init__(MemoryDatabase(self.clock))

    def jobs(self, queue: str) -> JobQueue:
        return _JobQueue(self, queue)

    def kv(self, queue: str) -> KeyValueStore:
        return _KeyValueStore(self, queue)

    def journals(self, queue: str) -> Journals:
        return _Journals(self, queue)

    def inspector(self, queue: str) -> Inspector:
        return _Inspector(self, queue)

    def reset_wait_detection(self) -> None:
        self._reads.clear()

    def record(self, queue: str, jobs: Sequence[NewJob], duplicates: dict[int, Duplicate]) -> None:
        stored = [job for n, job in enumerate(jobs) if n not in duplicates or is_debounced(job)]
        self.pushed += [job for job in stored if not _is_placeholder(job)]
        if writes := _writes.get():
            writes.jobs += [(queue, job) for job in stored]
        for index, job in enumerate(jobs):
            if is_debounced(job):
                self._stored_ids[job.id] = stored_id = duplicates.get(index, job).id
                self._bursts[stored_id].append(_Debounced(job, self.clock.now))

    def take_expired(self) -> list[JobRecord]:
        expired, self.expired = self.expired, []
        return expired

    def join(self, connection: Any) -> Writes:
        return self.transactions.join(connection)

    async def join_async(self, connection: Any) -> Writes:
        return await self.transactions.join_async(connection)

    @contextmanager
    def recording(self, dispatch: Writes) -> Iterator[None]:
        token = _writes.set(dispatch)
        try:
            yield
        finally:
            _writes.reset(token)

    def undo_rollbacks(self) -> None:
        """Remove every trace of the dispatches whose transactions have rolled back."""
        removed: set[int] = set()
        for writes in self.transactions.take_rolled_back():
            removed |= {id(job) for queue, job in writes.jobs if self._remove(queue, job)}
            for name, key in writes.keys:
                with self.open(name, "write") as queue:
                    queue.kv.set(key, None)
        if removed:
            self.pushed = [job for job in self.pushed if id(job) not in removed]

    def _remove(self, name: str, new: NewJob) -> bool:
        """A job that a drain has already run stays, and then this returns False."""
        with self.open(name, "write") as queue:
            stored_id = self._stored_ids.get(new.id, new.id)
            job = queue.jobs.by_id([stored_id]).get(stored_id)
            if job is None or job.state not in ("waiting", "parked", "delayed"):
                return False
            if burst := self._bursts.get(stored_id):
                burst[:] = [each for each in burst if each.job is not new]
                if burst:
                    _go_back_to(burst[-1], job, queue)
                    return True
            job.cancel(queue.now)
            queue.controls.save([job])
            queue.jobs.delete([job])
            task = continuation_name(job.state, job.id, job.history, queue.now)
            queue.tasks.postpone(task, None)  # so that no chain or batch hears
            for control in new.controls:
                if isinstance(control, UniqueKey) and queue.kv.get(control.key) == job.id:
                    queue.kv.set(control.key, None)  # a window would outlast its job
            return True

    def for_our_clock(self, jobs: Sequence[NewJob]) -> list[NewJob]:
        # An `at` is worked out from the wall clock, which has gone on while ours stood still.
        lag = now_millis() - self.clock.started_at + 1
        return [
            job._replace(at=max(job.at - lag, 0), controls=tuple(map(_exact, job.controls)))
            for job in jobs
        ]

    def detect_stuck_wait(self, record: JobRecord) -> None:
        reads = self._reads.setdefault(record.id, [])
        reads.append(time.monotonic())
        if len(reads) >= _STUCK_READS and reads[-1] - reads[0] >= _STUCK_SECONDS:
            reads.clear()
            first = "advance() until it is due, then " if record.status is Status.Scheduled else ""
            if first and record.history and record.history[-1].outcome == "suspended":
                first = "waiting_for() to see what it lacks, send that or advance(), then "
            raise TimeoutError(
                f"{record.header.name} (job {record.id}) is still {record.status}, and under the "
                f"test harness jobs run only in a drain, one at a time; call {first}drain() or "
                "adrain() before you wait for it"
            )


class _JobQueue(SqlJobQueue):
    def __init__(self, driver: RecordingDriver, queue: str) -> None:
        super().__init__(partial(driver.open, queue))
        self._driver = driver
        self._queue = queue

    def push(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        if any(job.controls or job.header.nonce for job in jobs):  # others are no duplicates
            self._driver.undo_rollbacks()
        duplicates = super().push(self._driver.for_our_clock(jobs))
        self._driver.record(self._queue, jobs, duplicates)
        return duplicates

    def exchange(self, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        self._driver.reset_wait_detection()
        self._driver.exchanges[self._queue] = exchange = super().exchange(settlements, claim)
        if exchange.expired:
            records = self._driver.inspector(self._queue).fetch(exchange.expired)
            self._driver.expired += filter(None, records)
        return exchange

    def trim(self, retention: Retention) -> int:
        """A handle keeps its result, however far a test moves the clock."""
        return 0


class _KeyValueStore(SqlKeyValueStore):
    def __init__(self, driver: RecordingDriver, queue: str) -> None:
        super().__init__(partial(driver.open, queue), driver.clock)
        self._driver = driver
        self._queue = queue

    def swap_many(
        self, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None:
        # The harness fires schedules itself, as it moves the clock. It removes no chain or batch,
        # and no step ends while a workflow fails. So nothing needs a reminder.
        swaps = [swap._replace(remind_in=0) for swap in swaps]
        duplicates = super().swap_many(swaps, self._driver.for_our_clock(jobs))
        if duplicates is not None:
            self._driver.record(self._queue, jobs, duplicates)
            if writes := _writes.get():
                writes.keys += [(self._queue, swap.key) for swap in swaps if swap.old is None]
        return duplicates


class _Journals(SqlJournals):
    def __init__(self, driver: RecordingDriver, queue: str) -> None:
        super().__init__(partial(driver.open, queue), driver.clock)
        self._driver = driver
        self._queue = queue

    def write(self, writes: Sequence[Write]) -> list[Written | None]:
        for_our_clock = self._driver.for_our_clock
        answers = super().write([each._replace(jobs=for_our_clock(each.jobs)) for each in writes])
        for write, written in zip(writes, answers, strict=True):
            if written:
                self._driver.record(self._queue, write.jobs, {})
        return answers


class _Inspector(SqlInspector):
    def __init__(self, driver: RecordingDriver, queue: str) -> None:
        super().__init__(partial(driver.open, queue), driver.clock)
        self._driver = driver

    def fetch(self, ids: Sequence[str], *, payloads: bool = False) -> list[JobRecord | None]:
        self._driver.undo_rollbacks()
        records = super().fetch(ids, payloads=payloads)
        for record in records:
            if record and record.status in (Status.Waiting, Status.Scheduled):
                self._driver.detect_stuck_wait(record)
        return records

    def browse(
        self, path: Path, parts: Collection[Part], cursor: str | None, limit: int
    ) -> Page[Row]:
        self._driver.undo_rollbacks()
        if isinstance(path, ById) and not parts:  # as a handle waits
            self.fetch(path.ids)
        return super().browse(path, parts, cursor, limit)


def _go_back_to(latest: _Debounced, job: Job, queue: OpenQueue) -> None:
    """Give a debounced job the body and the due time that an earlier dispatch left it with."""
    (control,) = (each for each in latest.job.controls if isinstance(each, DebounceKey))
    queue.jobs.replace_body(job.seq, latest.job.header, latest.job.payload)
    queue.kv.set(control.key, None)
    due_at = latest.at + control.quiet
    job.postpone(min(due_at, job.enqueued_at + control.max_wait) if control.max_wait else due_at)
    queue.controls.save([job])


def _exact(control: Control) -> Control:
    """Shorten a rate limit's period by 1 ms, so that it ends exactly on the harness's clock.

    A store adds that millisecond, to allow for the rounding of a real clock.
    """
    if not isinstance(control, RateLimit):
        return control
    key = control.key.replace(str(control.period), str(control.period - 1), 1)
    return RateLimit(key, control.number)


def _is_placeholder(job: NewJob) -> bool:
    """Whether this is the placeholder with which a cancelled chain occupies its next step's id."""
    return job.delay == to_millis(LONGEST) and job.payload == b"null"
