"""Wakes waiting consumers when their group may have messages. One thread listens for each group."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from forj.core.errors import ForjError
from forj.core.forks import after_fork, notice_fork
from forj.queues.manager import Queue
from forj.queues.store import Store

_LINGER = 10.0  # seconds that an unused notifier stays, so that a loop of receives reuses it
_RELISTEN_PAUSE = 0.5


class _Notifier(threading.Event):
    """Listens to one group's queue, and calls back the consumers that wait for it.

    It is also the `stop` event of `Driver.listen`, and counts as set once it has long been unused.
    """

    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self.callbacks: set[Callable[[], object]] = set()
        self.needed_at = time.monotonic()
        self._key = (queue.store, queue.physical_name)
        threading.Thread(target=self._listen, name="forj-notifier", daemon=True).start()

    def is_set(self) -> bool:
        with _lock:
            is_idle = not self.callbacks and time.monotonic() - self.needed_at > _LINGER
            if is_idle and _notifiers.get(self._key) is self:
                del _notifiers[self._key]
            return is_idle

    def wait(self, timeout: float | None = None) -> bool:
        super().wait(timeout)
        return self.is_set()

    def _listen(self) -> None:
        store, name = self._key
        while not self.is_set():
            with suppress(ForjError):  # consumers also poll, and report the error there
                store.driver.listen([name], self._notify, self)
            self.wait(_RELISTEN_PAUSE)

    def _notify(self, queue: str) -> None:
        for callback in list(self.callbacks):
            with suppress(RuntimeError):  # its event loop has closed
                callback()


_notifiers: dict[tuple[Store, str], _Notifier] = {}
_lock = threading.Lock()


@contextmanager
def notifying(queue: Queue, callback: Callable[[], object]) -> Iterator[None]:
    """Within the block, call `callback` from another thread whenever the queue may have work."""
    notice_fork()
    with _lock:
        key = (queue.store, queue.physical_name)
        notifier = _notifiers[key] = _notifiers.get(key) or _Notifier(queue)
        notifier.callbacks.add(callback)
    try:
        yield
    finally:
        notifier.needed_at = time.monotonic()
        notifier.callbacks.discard(callback)


def _after_fork() -> None:
    global _lock
    _notifiers.clear()
    _lock = threading.Lock()


after_fork(_after_fork)
