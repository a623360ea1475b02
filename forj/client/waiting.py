"""Waits for jobs to end. One thread looks after all of a store's waiters, with a few small reads.

While they are few, it reads their jobs' states. While they are many, it reads which jobs have ended
since its last look, so that waiting costs the same for any number.
"""

import copy
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from functools import partial

from forj.core.forks import after_fork, notice_fork
from forj.core.records import ENDED_STATUSES, JobRecord, State, Status, status_of
from forj.drivers.browsing import ById, InState
from forj.drivers.protocol import PAGE, STEP, Driver
from forj.queues.manager import Queue
from forj.queues.store import Store, patiently

_ENDED: tuple[State, ...] = ("succeeded", "failed", "cancelled")
_FEW = 100
_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.025
_COMMIT_LAG = 100  # milliseconds by which an ending may show later than its time says
_FULL_LOOK_INTERVAL = 2.0  # for the jobs that have been deleted, or that showed later still
_IDLE_THREAD_LIFE = 10.0


class Wait:
    """One caller's. `check` raises unless the record, which may be None, is of the right job."""

    def __init__(self, job_id: str, check: Callable[[JobRecord | None], JobRecord]) -> None:
        self.id = job_id
        self.ended: Future[JobRecord] = Future()
        self.status: Status | None = None  # as last seen
        self._check = check

    def see(self, found: JobRecord | None) -> None:
        try:
            record = self._check(found)
        except Exception as error:
            self.fail(error)
            return
        self.status = record.status
        if record.status in ENDED_STATUSES:
            with suppress(InvalidStateError):  # its caller has given up
                self.ended.set_result(record)

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.ended.set_exception(error)


@contextmanager
def waiting(queue: Queue, wait: Wait) -> Iterator[None]:
    """Meanwhile, `wait.ended` is set once its job has ended."""
    notice_fork()
    watcher = _watchers.get(queue.store) or _watchers.setdefault(
        queue.store, _Watcher(queue.store.driver)
    )
    watcher.add(queue.physical_name, wait)
    try:
        yield
    finally:
        watcher.remove(queue.physical_name, wait)


class _Line:
    """The waits for one queue's jobs. Only the watcher's thread looks."""

    def __init__(self, driver: Driver, queue: str) -> None:
        self.waits: dict[str, tuple[Wait, ...]] = {}  # by id
        self.new_ids: set[str] = set()
        self._driver, self._queue = driver, queue
        self._looked_at = 0  # by the store's clock
        self._full_look_at = 0.0

    def read(self, ids: Collection[str]) -> None:
        """Give these jobs' waits their records."""
        wanted = list(ids)
        for page in (wanted[start : start + PAGE] for start in range(0, len(wanted), PAGE)):
            records = patiently(partial(self._driver.fetch, self._queue, page))
            for job_id, record in zip(page, records, strict=True):
                for wait in self.waits.get(job_id, ()):
                    wait.see(record)

    def look(self) -> None:
        is_full = len(self.waits) <= _FEW or time.monotonic() >= self._full_look_at
        ended = None if is_full else self._ended_lately()
        self.read(self._ended_or_gone() if ended is None else ended)

    def _ended_lately(self) -> list[str] | None:
        """None if more have ended than one page holds."""
        ids, times = [], []
        for state in _ENDED:
            path = InState(state, self._looked_at - _COMMIT_LAG)
            rows, cursor, now = patiently(
                partial(self._driver.browse, self._queue, path, (), None, STEP)
            )
            if cursor is not None:
                return None
            ids += [row.id for row in rows if row.id in self.waits]
            times.append(now)
        self._looked_at = min(times)
        return ids

    def _ended_or_gone(self) -> set[str]:
        ids, times = list(self.waits), []
        over = set(ids)
        for start in range(0, len(ids), STEP):
            path = ById(tuple(ids[start : start + STEP]))
            rows, _, now = patiently(
                partial(self._driver.browse, self._queue, path, (), None, STEP)
            )
            times.append(now)
            for row in (row for row in rows if row.state not in _ENDED):
                over.discard(row.id)
                for wait in self.waits.get(row.id, ()):
                    wait.status = wait.status and status_of(row.state, is_due=row.due_at <= now)
        self._looked_at = min(times, default=self._looked_at)
        self._full_look_at = time.monotonic() + _FULL_LOOK_INTERVAL
        return over


class _Watcher:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._lock = threading.Lock()
        self._lines: dict[str, _Line] = {}
        self._woken = threading.Event()
        self._has_thread = False

    def add(self, queue: str, wait: Wait) -> None:
        with self._lock:
            line = self._lines.get(queue) or _Line(self._driver, queue)
            self._lines[queue] = line
            line.waits[wait.id] = (*line.waits.get(wait.id, ()), wait)
            line.new_ids.add(wait.id)
            if not self._has_thread:
                threading.Thread(target=self._watch, name="forj-results", daemon=True).start()
                self._has_thread = True
        self._woken.set()

    def remove(self, queue: str, wait: Wait) -> None:
        with self._lock:
            line = self._lines[queue]
            if others := tuple(each for each in line.waits[wait.id] if each is not wait):
                line.waits[wait.id] = others
            else:
                del line.waits[wait.id]
            if not line.waits:
                del self._lines[queue]

    def _watch(self) -> None:
        """Looks come quickly after a new waiter, since most jobs are short, and then slow down."""
        pause, look_at = _SHORTEST_PAUSE, 0.0
        while True:
            timeout = max(look_at - time.monotonic(), 0) if self._lines else _IDLE_THREAD_LIFE
            was_woken = self._woken.wait(timeout)
            self._woken.clear()
            with self._lock:
                lines = {line: line.new_ids for line in self._lines.values()}
                for line in lines:
                    line.new_ids = set()
                if not lines and not was_woken and timeout == _IDLE_THREAD_LIFE:
                    self._has_thread = False
                    return
            began = time.monotonic()
            is_due = began >= look_at
            for line, new_ids in lines.items():
                _serve(line, new_ids, looks=is_due)
            now = time.monotonic()
            if is_due:
                pause = min(pause * 1.5, _LONGEST_PAUSE)
                look_at = now + max(pause, min(now - began, 1.0))  # it rests as long as it worked
            if was_woken and sum(len(line.waits) for line in lines) <= _FEW:
                pause = _SHORTEST_PAUSE
                look_at = min(look_at, now + pause)


def _serve(line: _Line, new_ids: set[str], *, looks: bool) -> None:
    try:
        line.read(new_ids)
        if looks and len(line.waits) > len(new_ids):
            line.look()
    except Exception as error:
        for waits in list(line.waits.values()):
            for wait in waits:
                wait.fail(copy.copy(error))


_watchers: "weakref.WeakKeyDictionary[Store, _Watcher]" = weakref.WeakKeyDictionary()
after_fork(_watchers.clear)
