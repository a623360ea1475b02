"""A SQLite database in a file that the processes of one host share."""

import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from forj.core.durations import to_millis
from forj.core.errors import ForjError, Outage, QueueUnavailable, StoreFull
from forj.core.files import make_state_folder
from forj.core.forks import notice_fork
from forj.drivers.formats import FORMAT_VERSION, Report
from forj.drivers.protocol import Clock
from forj.drivers.sql.database import Access, NoStore
from forj.drivers.sqlite import corruption, schema
from forj.drivers.sqlite.locks import WriteLock, posing_as_reader
from forj.drivers.sqlite.memory import LOCK_TIMEOUT, MemoryDatabase

log = logging.getLogger("forj")

_WORKERS_SPACE = 32 * 2**20
_LARGEST_CHECKED = 16 * 2**20  # a file up to this size is checked whole before it is written to
_WAIT_TO_BE_ALONE = 0.1
_LONGEST_WRITE = 0.5
_EXTEND_LEASES = (
    "UPDATE forj_jobs SET position = position + ? "
    "WHERE queue IN (SELECT queue FROM forj_counts) AND state = 'running'"
)


class FileDatabase(MemoryDatabase):
    def __init__(self, path: Path, clock: Clock | None = None) -> None:
        super().__init__(clock)
        self._name = f"the SQLite queue at {path}"
        self._path = path
        self._lock = WriteLock(path)
        self._marker = corruption.marker_of(path)
        self._inode: int | None = None
        self._access: Access | None = None
        self._is_writable = False
        self._checked_inode: int | None = None
        self._unusable: sqlite3.Connection | None = None

    def migrate(self, report: Report) -> None:
        began = time.monotonic()
        while True:
            try:
                with self._using():
                    self._close()
                    self._create_or_migrate(only_if_alone=False)
                return
            except Outage:
                report(f"waiting for another process to finish ({time.monotonic() - began:.0f}s)")

    def close(self) -> None:
        notice_fork()
        with self._mutex:
            self._close()

    def _close(self) -> None:
        if self._connection is not None:
            if self._lock.path.exists():
                # Closing may checkpoint. If the lock is held, its holder's connection stops that.
                with suppress(OSError), self._lock.held(timeout=0):
                    self._connection.close()
            self._connection.close()
        self._lock.close()
        self._connection, self._access, self._is_writable = None, None, False

    def _after_use(self) -> None:
        # An open connection to an old format looks like an older forj's, and blocks an upgrade.
        if self._is_outdated:
            self._close()

    def _disown(self) -> None:
        """A fork normally closes the connection first. One is left only if it ran no hooks."""
        super()._disown()
        self._lock.close()  # an inherited descriptor would share the parent's lock
        if self._connection is not None and self._connection.in_transaction:
            self._unusable = self._connection  # closing it would undo the parent's writes
        elif self._connection is not None:
            with posing_as_reader(self._path):
                self._connection.close()
        self._connection, self._access, self._is_writable = None, None, False

    def _connected(self, access: Access) -> sqlite3.Connection:
        if self._unusable is not None:
            raise QueueUnavailable(
                f"this process was forked, without Python's fork hooks, while a thread was using "
                f"{self._name}; load the application after the fork, as uWSGI's lazy-apps does"
            )
        # An open file outlives its name, and jobs stored in it would reach nobody.
        if self._connection is not None and self._inode != _inode_of(self._path):
            log.warning("%s has been deleted or replaced, and is being opened anew", self._name)
            self._close()
        if access != "read" and (not self._is_writable or os.access(self._marker, os.F_OK)):
            return self._open_for_writing()
        return self._connection or self._open()

    def _open(self) -> sqlite3.Connection:
        """Open the file for reading, without creating or migrating it."""
        if (inode := _inode_of(self._path)) is None:
            raise NoStore
        self._connection, self._inode = self._connect(), inode
        try:
            if (stamp := schema.find_stamp(self._connection)) is None:
                raise NoStore
            stamp.refuse_if_too_new(self._name)
        except BaseException:
            self._close()
            raise
        self._is_outdated = stamp.is_outdated
        return self._connection

    def _open_for_writing(self) -> sqlite3.Connection:
        self._close()
        self._create_or_migrate(only_if_alone=True)
        connection = self._open()
        connection.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")
        if self._marker.exists():
            # The file was found damaged. If it passes a full check now, it has been restored.
            corruption.check(connection, indexes_too=True)
            self._marker.unlink(missing_ok=True)
        elif self._checked_inode != self._inode and self._path.stat().st_size <= _LARGEST_CHECKED:
            corruption.check(connection, indexes_too=False)
        self._checked_inode, self._is_writable = self._inode, True
        return connection

    def _create_or_migrate(self, *, only_if_alone: bool) -> None:
        make_state_folder(self._path.parent)
        with self._lock.held(LOCK_TIMEOUT), closing(self._connect()) as connection:
            if stamp := schema.find_stamp(connection):
                stamp.refuse_if_too_new(self._name)
            connection.execute("PRAGMA journal_mode = WAL")
            if stamp and stamp.is_outdated and only_if_alone:
                self._lock_out_others(connection, stamp.format)
                log.info("upgrading %s to format %d", self._name, FORMAT_VERSION)
            schema.migrate(connection)

    def _lock_out_others(self, connection: sqlite3.Connection, found: int) -> None:
        """Refuse to migrate while any other process, perhaps an older forj, has the file open."""
        connection.execute(f"PRAGMA busy_timeout = {_WAIT_TO_BE_ALONE * 1_000:.0f}")
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        try:
            connection.execute("BEGIN EXCLUSIVE")
            connection.execute("COMMIT")
        except sqlite3.OperationalError as error:
            if corruption.error_code(error) != sqlite3.SQLITE_BUSY:
                raise
            raise Outage(
                f"{self._name} is in format {found}, and another process has it open; stop every "
                "process of the older forj, or run `bin/app queue:migrate`, which ends their work"
            ) from None

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self._path, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
        )

    @contextmanager
    def _writing(self, connection: sqlite3.Connection, access: Access) -> Iterator[None]:
        if access == "dispatch":
            self._check_space(connection)
        if access != self._access:
            connection.execute(f"PRAGMA synchronous = {'NORMAL' if access == 'write' else 'FULL'}")
            self._access = access
        with self._lock.held(LOCK_TIMEOUT) as since:
            yield
            # If this process has stood still with the lock, nobody could renew a lease meanwhile.
            while (stall := time.monotonic() - since) > _LONGEST_WRITE:
                since += stall
                connection.execute(_EXTEND_LEASES, (to_millis(stall),))

    def _check_space(self, connection: sqlite3.Connection) -> None:
        """Claiming and settling write too, so producers must not take the last of the disk."""
        disk = shutil.disk_usage(self._path.parent)
        reserve = min(_WORKERS_SPACE, disk.total // 4)
        if disk.free >= reserve:
            return
        message = (
            f"the disk of {self._name} is full, but for {disk.free:,} bytes that workers need to "
            "drain it; free some space"
        )
        if disk.free < reserve // 4:  # the write-ahead log cannot use the room inside the file
            raise QueueUnavailable(message)
        sql = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        ((reusable,),) = connection.execute(sql).fetchall()
        if disk.free + reusable < reserve:
            raise StoreFull(message)

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, ForjError | NoStore):
            return error
        code = corruption.error_code(error)
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED) or isinstance(error, TimeoutError):
            return Outage(f"{self._name} is locked by another process: {error}")
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return QueueUnavailable(
                f"cannot use {self._name}: {error}; check that its disk has free space"
            )
        if damage := self._damage_behind(error):
            self._close()
            if self._lock.path.exists():  # else it has never been a queue
                with suppress(OSError):
                    self._marker.touch()
            return corruption.corrupt(self._path, damage)
        if isinstance(error, sqlite3.DatabaseError | OSError):
            return QueueUnavailable(
                f"cannot use {self._name}: {error}; check that the path is a forj database that "
                "this user may write"
            )
        return error

    def _damage_behind(self, error: Exception) -> Exception | None:
        """Damage may also show as a row that is missing, or that cannot be decoded."""
        if corruption.is_corruption(error):
            return error
        is_surprise = corruption.error_code(error) in (0, sqlite3.SQLITE_CONSTRAINT)
        if self._connection is not None and is_surprise and not isinstance(error, OSError):
            try:
                corruption.check(self._connection, indexes_too=True)
            except sqlite3.DatabaseError as found:
                return found if corruption.is_corruption(found) else None
        return None


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
