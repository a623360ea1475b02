"""The queue manager. Above it there are only logical names."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property

from forj.core.manifest import App
from forj.core.text import printable
from forj.drivers.protocol.inspection import Inspector
from forj.drivers.protocol.jobs import JobQueue
from forj.drivers.protocol.journal import Journals
from forj.drivers.protocol.kv import KeyValueStore
from forj.drivers.urls import StoreUrl
from forj.queues.settings import QueueSettings, Settings, load_settings
from forj.queues.store import Store, shared_store

log = logging.getLogger("forj")

# By wiring package: the manager that every client of that app uses for now. Tests set it.
substitutes: dict[str, "QueueManager"] = {}
_substituting: dict[str, list["QueueManager"]] = {}

# About settings: those that this process has given, or leaves to another.
given_warnings: set[str] = set()


@dataclass(frozen=True)
class Queue:
    """A logical queue, and the interfaces to its physical one. Their calls block."""

    settings: QueueSettings
    store: Store
    name: str
    physical_name: str

    @cached_property
    def jobs(self) -> JobQueue:
        return self.store.driver.jobs(self.physical_name)

    @cached_property
    def kv(self) -> KeyValueStore:
        return self.store.driver.kv(self.physical_name)

    @cached_property
    def journals(self) -> Journals:
        return self.store.driver.journals(self.physical_name)

    @cached_property
    def inspector(self) -> Inspector:
        return self.store.driver.inspector(self.physical_name)


class QueueManager:
    def __init__(
        self, settings: Settings, open_store: Callable[[StoreUrl], Store] = shared_store
    ) -> None:
        self.settings = settings
        self._open_store = open_store
        self._queues: dict[str, Queue] = {}

    @classmethod
    def for_app(cls, app: App) -> "QueueManager":
        if substitute := substitutes.get(app.wiring):
            return substitute
        settings = load_settings(app)
        for warning in settings.warnings:
            _warn_once(warning)
        return cls(settings)

    def queue(self, name: str) -> Queue:
        if name not in self._queues:
            settings = self.settings.queue(name)
            store = self._open_store(settings.url).serving(settings.physical_name)
            self._queues[name] = Queue(settings, store, name, settings.physical_name)
        return self._queues[name]

    def queues(self, only: str | None = None) -> list[Queue]:
        return [self.queue(name) for name in ([only] if only else self.settings.queues)]

    def wrapping(self, wrap: Callable[[Store], Store]) -> "QueueManager":
        """A manager of the same queues, which uses `wrap(store)` in place of each store."""
        return QueueManager(self.settings, cache(lambda url: wrap(self._open_store(url))))

    def with_settings(self, settings: Settings) -> "QueueManager":
        """A manager of other queues, which shares this one's stores."""
        return QueueManager(settings, self._open_store)

    def close(self) -> None:
        for store in {queue.store for queue in list(self._queues.values())}:
            store.driver.close()

    @contextmanager
    def substituted(self) -> Iterator[None]:
        """Serve every client of the app, including those that already exist."""
        wiring = self.settings.app.wiring
        stack = _substituting.setdefault(wiring, [])
        stack.append(self)
        substitutes[wiring] = self
        try:
            yield
        finally:
            stack.remove(self)  # not always the last, where tests overlap
            if stack:
                substitutes[wiring] = stack[-1]
            else:
                del substitutes[wiring]


def _warn_once(warning: str) -> None:
    if warning not in given_warnings:
        given_warnings.add(warning)
        log.warning("%s", printable(warning))
