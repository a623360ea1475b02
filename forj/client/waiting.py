"""Waits for jobs to end. One thread for each store polls on behalf of all who wait.

While few jobs are awaited, it reads the state of each. While many are, it reads which jobs have
ended since its last poll, so that waiting costs the same for any number.
"""

import copy
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import replace

from forj.core.forks import after_fork, notice_fork
from forj.core.records import ENDED_STATES, ENDED_STATUSES, JobRecord, Status, status_of
from forj.drivers.protocol.inspection import ById, Inspector, InState
from forj.drivers.protocol.rules import CHUNK_SIZE, PAGE_SIZE
from forj.queues.manager import Queue
from forj.queues.store import Store, with_retries

_FEW = 100
_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.025
# A job's end time is taken before its commit, so it may show up this many milliseconds late.
_COMMIT_LAG = 100
# With many waiters, each job is still read this often, in case it was deleted or came later still.
_FULL_POLL_INTERVAL = 2.0
_IDLE_THREAD_LIFE = 10.0


class Waiter:
    """One caller's wait. `check` raises unless the record, which may be None, is the right job."""

    def __init__(self, job_id: str, check: Callable[[JobRecord | None], JobRecord]) -> None:
        self.id = job_id
        self.ended: Future[JobRecord] = Future()
        self.status: Status | None = None  # from the latest poll, which reads no whole record
        self._record: JobRecord | None = None
        self._check = check

    def last_seen(self) -> JobRecord | None:
        """What to report at a timeout, so that many timeouts at once cost no read each."""
        if self._record and self.status:
            return replace(self._record, status=self.status)
        return self._record

    def see(self, found: JobRecord | None) -> None:
        try:
            record = self._check(found)
        except Exception as error:
            self.fail(error)
            return
        self._record, self.status = record, None
        if record.status in ENDED_STATUSES:
            with suppress(InvalidStateError):  # its caller has given up
                self.ended.set_result(record)

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.ended.set_exception(error)


@contextmanager
def waiting(queue: Queue, waiter: Waiter) -> Iterator[None]:
    """Poll for the waiter's job during the block, and set `waiter.ended` when it ends."""
    notice_fork()
    poller = _pollers.get(queue.store) or _pollers.setdefault(queue.store, _Poller())
    poller.add(queue, waiter)
    try:
        yield
    finally:
        poller.remove(queue, waiter)


class _QueueWaiters:
    """The waiters for one queue's jobs. Only the poller's thread calls its methods."""

    def __init__(self, inspector: Inspector) -> None:
        self.by_id: dict[str, tuple[Waiter, ...]] = {}
        self.new_ids: set[str] = set()
        self._inspector = inspector
        self._polled_at = 0  # by the store's clock
        self._full_poll_at = 0.0

    def serve(self, new_ids: set[str], *, is_poll_due: bool) -> None:
        """Read the jobs that have just got a waiter, and poll for the others if it is time."""
        try:
            self._deliver(new_ids)
            if is_poll_due and len(self.by_id) > len(new_ids):
                self._deliver(self._poll())
        except Exception as error:
            for waiters in list(self.by_id.values()):
                for waiter in waiters:
                    waiter.fail(copy.copy(error))

    def _deliver(self, ids: Collection[str]) -> None:
        """Fetch these jobs, and show each to its waiters."""
        wanted = list(ids)
        for start in range(0, len(wanted), PAGE_SIZE):
            page = wanted[start : start + PAGE_SIZE]
            for job_id, record in zip(page, with_retries(self._inspector.fetch, page), strict=True):
                for waiter in self.by_id.get(job_id, ()):
                    waiter.see(record)

    def _poll(self) -> Collection[str]:
        """The ids of the awaited jobs that have ended."""
        if len(self.by_id) <= _FEW or time.monotonic() >= self._full_poll_at:
            return self._poll_each()
        ids, times = [], []
        for state in ENDED_STATES:
            path = InState(state, self._polled_at - _COMMIT_LAG)
            rows, cursor, now = with_retries(self._inspector.browse, path, (), None, CHUNK_SIZE)
            if cursor is not None:  # more have ended than one page holds
                return self._poll_each()
            ids += [row.id for row in rows if row.id in self.by_id]
            times.append(now)
        self._polled_at = min(times)
        return ids

    def _poll_each(self) -> set[str]:
        """Read every awaited job's state. This also finds those that have been deleted."""
        ids, times = list(self.by_id), []
        ended_or_gone = set(ids)
        for start in range(0, len(ids), CHUNK_SIZE):
            path = ById(tuple(ids[start : start + CHUNK_SIZE]))
            rows, _, now = with_retries(self._inspector.browse, path, (), None, CHUNK_SIZE)
            times.append(now)
            for row in rows:
                if row.state not in ENDED_STATES:
                    ended_or_gone.discard(row.id)
                    for waiter in self.by_id.get(row.id, ()):
                        waiter.status = status_of(row.state, is_due=row.due_at <= now)
        self._polled_at = min(times, default=self._polled_at)
        self._full_poll_at = time.monotonic() + _FULL_POLL_INTERVAL
        return ended_or_gone


class _Poller:
    """One store's thread. It starts with the first waiter, and ends when it has been idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[str, _QueueWaiters] = {}
        self._woken = threading.Event()
        self._has_thread = False

    def add(self, queue: Queue, waiter: Waiter) -> None:
        with self._lock:
            waiters = self._queues.setdefault(queue.physical_name, _QueueWaiters(queue.inspector))
            waiters.by_id[waiter.id] = (*waiters.by_id.get(waiter.id, ()), waiter)
            waiters.new_ids.add(waiter.id)
            if not self._has_thread:
                threading.Thread(target=self._run, name="forj-results", daemon=True).start()
                self._has_thread = True
        self._woken.set()

    def remove(self, queue: Queue, waiter: Waiter) -> None:
        with self._lock:
            by_id = self._queues[queue.physical_name].by_id
            by_id[waiter.id] = tuple(each for each in by_id[waiter.id] if each is not waiter)
            if not by_id[waiter.id]:
                del by_id[waiter.id]
            if not by_id:
                del self._queues[queue.physical_name]

    def _run(self) -> None:
        """Polls come quickly after a new waiter, since most jobs are short, and then slow down."""
        pause, poll_at = _SHORTEST_PAUSE, 0.0
        while True:
            timeout = max(poll_at - time.monotonic(), 0) if self._queues else _IDLE_THREAD_LIFE
            was_woken = self._woken.wait(timeout)
            self._woken.clear()
            with self._lock:
                queues = {waiters: waiters.new_ids for waiters in self._queues.values()}
                for waiters in queues:
                    waiters.new_ids = set()
                if not queues and not was_woken and timeout == _IDLE_THREAD_LIFE:
                    self._has_thread = False
                    return
            began = time.monotonic()
            is_due = began >= poll_at
            for waiters, new_ids in queues.items():
                waiters.serve(new_ids, is_poll_due=is_due)
            now = time.monotonic()
            if is_due:
                pause = min(pause * 1.5, _LONGEST_PAUSE)
                # Rest for as long as the poll took, so that a slow store is not kept busy.
                poll_at = now + max(pause, min(now - began, 1.0))
            if was_woken and sum(len(waiters.by_id) for waiters in queues) <= _FEW:
                pause = _SHORTEST_PAUSE
                poll_at = min(poll_at, now + pause)


_pollers: "weakref.WeakKeyDictionary[Store, _Poller]" = weakref.WeakKeyDictionary()
after_fork(_pollers.clear)
