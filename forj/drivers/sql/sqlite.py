"""SQLite: a file that the processes of one host share, or a database in this process's memory."""

import fcntl
import logging
import os
import random
import shutil
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from forj.core.errors import Outage, QueueUnavailable
from forj.core.files import make_state_folder
from forj.drivers.protocol import FORMAT_VERSION, newer_format
from forj.drivers.sql.database import Access, Transaction

log = logging.getLogger("forj")

_SCHEMA = Path(__file__).with_name("sqlite_schema.sql")
_LOCK_TIMEOUT = 2.0
_LISTEN_INTERVAL = 0.02
_WORKERS_SPACE = 32 * 2**20


class _Transaction:
    def __init__(self, connection: sqlite3.Connection, now: int) -> None:
        self._connection = connection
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


def _any_of(values: Collection[object]) -> str:
    return f"IN ({','.join('?' * len(values))})"


class MemoryDatabase:
    """One connection, which threads take in turn. Tests may move its clock with `clock_offset`."""

    def __init__(self) -> None:
        self.clock_offset = 0
        self._name = "memory://"
        self._connection: sqlite3.Connection | None = None
        self._turn = threading.RLock()
        _databases.add(self)

    @contextmanager
    def transaction(self, access: Access, queue: str = "") -> Iterator[Transaction]:
        if not self._turn.acquire(timeout=_LOCK_TIMEOUT):
            raise Outage(f"{self._name} is busy: no turn to use it in {_LOCK_TIMEOUT:g}s")
        try:
            connection = self._connected()
            with nullcontext() if access == "read" else self._writing(connection, access):
                # A read that turned into a write would fail at once, whatever the timeout.
                connection.execute("BEGIN" if access == "read" else "BEGIN IMMEDIATE")
                with connection:  # commits or rolls back
                    self._check_format(connection)
                    yield _Transaction(connection, time.time_ns() // 1_000_000 + self.clock_offset)
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._unavailable(error) from error
        finally:
            self._turn.release()

    def notify(self, transaction: Transaction, queue: str) -> None:
        transaction.execute(
            "INSERT INTO forj_wakeups VALUES (?, 1) "
            "ON CONFLICT (queue) DO UPDATE SET wakeups = wakeups + 1",
            (queue,),
        )

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None:
        seen: dict[str, int] = {}
        while not stop.is_set():
            with self.transaction("read") as transaction:
                latest = dict(transaction.query("SELECT queue, wakeups FROM forj_wakeups"))
            for queue in queues:
                if latest.get(queue) != seen.get(queue):
                    wake(queue)
            seen = latest
            stop.wait(_LISTEN_INTERVAL)

    def close(self) -> None:
        """The jobs live in the connection, so it stays."""

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False
            )
            _create_tables(self._connection)
        return self._connection

    def _writing(
        self, connection: sqlite3.Connection, access: Access
    ) -> AbstractContextManager[None]:
        return nullcontext()

    def _check_format(self, connection: sqlite3.Connection) -> None:
        (version,) = connection.execute("SELECT version FROM forj_format").fetchone()
        if version > FORMAT_VERSION:
            raise newer_format(self._name, version)

    def _unavailable(self, error: Exception) -> QueueUnavailable:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED) or isinstance(error, TimeoutError):
            return Outage(f"{self._name} is locked by another process: {error}")
        hint = "check that the path is a forj database that this user may write"
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            hint = "check that its disk has free space"
        return QueueUnavailable(f"cannot use {self._name}: {error}; {hint}")


class SqliteDatabase(MemoryDatabase):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._name = f"the SQLite queue at {path}"
        self._path = path
        self._inode: int | None = None
        self._lock_file: int | None = None
        self._access: Access | None = None

    def close(self) -> None:
        with self._turn:
            if self._connection is not None:
                # Closing may checkpoint. If the lock is held, its holder's connection stops that.
                with suppress(OSError), self._exclusive(timeout=0):
                    self._connection.close()
                self._connection.close()
            if self._lock_file is not None:
                os.close(self._lock_file)
            self._connection = self._lock_file = self._access = None

    def _connected(self) -> sqlite3.Connection:
        # An open file outlives its name, and jobs stored in it would reach nobody.
        if self._connection is not None and self._inode != _inode_of(self._path):
            log.warning("%s has been deleted or replaced, and is being opened anew", self._name)
            self.close()
        if self._connection is None:
            self._connection, self._inode = self._connect(), _inode_of(self._path)
        return self._connection

    def _connect(self) -> sqlite3.Connection:
        make_state_folder(self._path.parent)
        connection = sqlite3.connect(
            self._path, timeout=_LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        try:
            if has_tables := _has_tables(connection):
                self._check_format(connection)  # before anything is written
            if not has_tables or connection.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
                with self._exclusive():
                    connection.execute("PRAGMA journal_mode = WAL")
                    if not _has_tables(connection):
                        _create_tables(connection)
            connection.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _writing(
        self, connection: sqlite3.Connection, access: Access
    ) -> AbstractContextManager[None]:
        if access == "dispatch":
            self._check_space()
        if access != self._access:
            connection.execute(f"PRAGMA synchronous = {'NORMAL' if access == 'write' else 'FULL'}")
            self._access = access
        return self._exclusive()

    def _check_space(self) -> None:
        """Claiming and settling write too, so producers must not take the last of the disk."""
        disk = shutil.disk_usage(self._path.parent)
        if disk.free < min(_WORKERS_SPACE, disk.total // 4):
            raise QueueUnavailable(
                f"the disk of {self._name} is full, but for {disk.free:,} bytes that workers need "
                "to drain it; free some space"
            )

    @contextmanager
    def _exclusive(self, timeout: float = _LOCK_TIMEOUT) -> Iterator[None]:
        """Keep other processes from writing or checkpointing.

        SQLite's own lock lets a checkpoint overlap a write, which before 3.51.3 can corrupt a WAL
        database. This one also spans the checkpoint that a commit may start.
        """
        if self._lock_file is None:
            self._lock_file = os.open(f"{self._path}-lock", os.O_RDONLY | os.O_CREAT, 0o666)
        give_up_at = time.monotonic() + timeout
        while True:
            try:
                fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= give_up_at:
                    raise TimeoutError(f"no turn to write in {timeout:g}s") from None
                time.sleep(random.uniform(0.0002, 0.002))
        try:
            yield
        finally:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def _has_tables(connection: sqlite3.Connection) -> bool:
    found = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'forj_format'")
    return bool(found.fetchall())


def _create_tables(connection: sqlite3.Connection) -> None:
    stamp = f"INSERT INTO forj_format VALUES ({FORMAT_VERSION});"
    connection.executescript(f"BEGIN IMMEDIATE; {_SCHEMA.read_text()} {stamp} COMMIT;")


# SQLite tracks its file locks for each process, and a child inherits that record but not the
# locks. Even a fresh connection would trust it, so every file is closed before a fork.
_databases: "weakref.WeakSet[MemoryDatabase]" = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.held = sorted(_databases, key=id)
    for database in _forking.held:
        database._turn.acquire()
        database.close()


def _after_fork() -> None:
    for database in _forking.held:
        database._turn.release()
    _forking.held = []


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
