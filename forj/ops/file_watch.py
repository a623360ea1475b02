"""Keeps a process that only operates on stores from replacing a SQLite file that has gone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forj.core.errors import QueueUnavailable
from forj.drivers.sql.database import Access, Database
from forj.drivers.sql.open_queue import OpenQueue
from forj.drivers.sqlite.driver import SqliteDriver
from forj.drivers.urls import StoreUrl
from forj.ops.store_files import is_absent, is_missing
from forj.queues.manager import QueueManager
from forj.queues.store import Store


class StoreMissing(QueueUnavailable):
    """A SQLite file is not where it should be, and no empty one was made in its place."""


class FileWatch:
    """Remembers which SQLite files it has seen."""

    def __init__(self) -> None:
        self._first_inodes: dict[Path, int | None] = {}

    def guarding(self, manager: QueueManager) -> QueueManager:
        """A manager of the same stores, whose every call to SQLite first passes `check`."""

        def guard(store: Store) -> Store:
            if store.url.driver != "sqlite":
                return store
            assert isinstance(store.driver, SqliteDriver)
            return Store(store.url, _GuardedDriver(store.driver.database, store.url, self))

        for queue in manager.settings.queues.values():
            self.has_gone(queue.url)  # so that it is missed even if it goes before the first call
        return manager.wrapping(guard)

    def has_gone(self, url: StoreUrl) -> bool:
        if is_absent(url):
            return url.path in self._first_inodes
        if url.driver == "sqlite" and not self._first_inodes.get(url.path):
            self._first_inodes[url.path] = _inode_of(url.path)
        return False

    def replaced(self) -> list[Path]:
        """Those that are another file now, as when a worker has made one in place of the first."""
        seen = list(self._first_inodes.items())
        return [path for path, first in seen if first and _inode_of(path) not in (None, first)]

    def check(self, url: StoreUrl, *, writes: bool) -> None:
        """Raise `StoreMissing` if the file has gone, or a write would have to make its folder."""
        if self.has_gone(url):
            raise StoreMissing(
                f"the SQLite file {url.path} has been moved or deleted; put it back, or start a "
                "worker to begin with an empty one"
            )
        if writes and is_absent(url) and is_missing(url.path.parent):
            raise StoreMissing(
                f"there is no folder {url.path.parent} for the SQLite file; put it back, or start "
                "a worker to begin with an empty one"
            )


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:  # the driver has the words for it
        return None


class _GuardedDriver(SqliteDriver):
    def __init__(self, database: Database, url: StoreUrl, watch: FileWatch) -> None:
        super().__init__(database)
        self._url = url
        self._watch = watch

    @contextmanager
    def open(self, queue: str, access: Access) -> Iterator[OpenQueue]:
        self._watch.check(self._url, writes=access != "read")
        with super().open(queue, access) as opened:
            yield opened
