"""A SQLite database in this process's memory, and what one in a file has in common with it."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from forj.core.durations import now_millis
from forj.core.errors import Outage
from forj.core.forks import notice_fork, reset_after_fork
from forj.drivers.formats import FormatStatus, Report, pending_migrations
from forj.drivers.protocol import Clock
from forj.drivers.sql.database import Access, NoStore, Transaction
from forj.drivers.sqlite import schema
from forj.drivers.sqlite.version import check_version

LOCK_TIMEOUT = 2.0
_LISTEN_INTERVAL = 0.02


class _Transaction:
    seeks_to_seq = False

    def __init__(self, connection: sqlite3.Connection, now: int, is_outdated: bool) -> None:
        self._connection = connection
        self.is_outdated = is_outdated
        self.now = now

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        return self._connection.execute(sql, parameters).fetchall()

    def execute(self, sql: str, parameters: Sequence[object]) -> None:
        self._connection.execute(sql, parameters)

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(sql, rows)

    def look_up(self, sql: str, queue: str, keys: Collection[str]) -> list[Any]:
        return self.query(sql.format(_any_of(keys)), (queue, *keys)) if keys else []

    def among(self, seqs: Sequence[int]) -> tuple[str, Sequence[object]]:
        return _any_of(seqs), seqs

    def notify(self, queue: str) -> None:
        self.execute(
            "INSERT INTO forj_wakeups VALUES (?, 1) "
            "ON CONFLICT (queue) DO UPDATE SET wakeups = wakeups + 1",
            (queue,),
        )


def _any_of(values: Collection[object]) -> str:
    return f"IN ({','.join('?' * len(values))})"


class MemoryDatabase:
    """One connection, which threads take in turn."""

    def __init__(self, clock: Clock | None = None) -> None:
        check_version()
        self._is_outdated = False
        self._clock = clock or now_millis
        self._name = "memory://"
        self._connection: sqlite3.Connection | None = None
        self._mutex = threading.RLock()
        _databases.add(self)
        reset_after_fork(self, type(self)._disown)

    @contextmanager
    def transaction(self, access: Access, queue: str = "") -> Iterator[Transaction]:
        with self._using():
            connection = self._connected(access)
            with nullcontext() if access == "read" else self._writing(connection, access):
                # A read that turned into a write would fail at once, whatever the timeout.
                connection.execute("BEGIN" if access == "read" else "BEGIN IMMEDIATE")
                with connection:  # commits or rolls back
                    schema.read_stamp(connection).refuse_if_too_new(self._name)
                    yield _Transaction(connection, self._clock(), self._is_outdated)

    def now(self) -> int:
        return self._clock()

    def format_status(self) -> FormatStatus:
        try:
            with self._using():
                stamp = schema.read_stamp(self._connected("read"))
        except NoStore:
            return FormatStatus(None, [])
        stamp.refuse_if_too_new(self._name)
        return FormatStatus(stamp, pending_migrations(stamp))

    def migrate(self, report: Report) -> None:
        """It is made in the current format."""

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None:
        seen: dict[str, int] = {}
        while not stop.is_set():
            latest: dict[str, int] = {}
            with suppress(NoStore), self.transaction("read") as transaction:
                latest = dict(transaction.query("SELECT queue, wakeups FROM forj_wakeups"))
            for queue in queues:
                if latest.get(queue) != seen.get(queue):
                    wake(queue)
            seen = latest
            stop.wait(_LISTEN_INTERVAL)

    def close(self) -> None:
        """The jobs live in the connection, so it stays."""

    @contextmanager
    def _using(self) -> Iterator[None]:
        notice_fork()
        if not self._mutex.acquire(timeout=LOCK_TIMEOUT):
            raise Outage(f"{self._name} is busy: no turn to use it in {LOCK_TIMEOUT:g}s")
        try:
            yield
        except Exception as error:
            if (explained := self._explain(error)) is error:
                raise
            raise explained from error
        finally:
            self._after_use()
            self._mutex.release()

    def _connected(self, access: Access) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False
            )
            schema.migrate(self._connection)
        return self._connection

    def _writing(
        self, connection: sqlite3.Connection, access: Access
    ) -> AbstractContextManager[None]:
        return nullcontext()

    def _explain(self, error: Exception) -> Exception:
        return error

    def _after_use(self) -> None:
        """Called after each use, with the mutex still held."""

    def _disown(self) -> None:
        """In a forked child, which goes on with its own copy of the jobs."""
        self._mutex = threading.RLock()


# SQLite tracks its file locks for each process, and a child inherits that record but not the
# locks. Even a fresh connection would trust it, so every file is closed before a fork.
_databases: "weakref.WeakSet[MemoryDatabase]" = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    notice_fork()
    _forking.held = []
    for database in sorted(_databases, key=id):
        database._mutex.acquire()
        _forking.held.append(database._mutex)
        database.close()


def _after_fork_in_parent() -> None:
    while getattr(_forking, "held", None):
        _forking.held.pop().release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent)
