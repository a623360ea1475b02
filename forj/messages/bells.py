"""Tells waiting consumers that their group may have messages. One thread listens for them all."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from forj.core.errors import ForjError
from forj.core.forks import after_fork, notice_fork
from forj.queues.manager import Queue
from forj.queues.store import Store

_LINGER = 10.0  # so that a loop of receives does not connect anew each time
_RELISTEN_PAUSE = 0.5


class _Bell(threading.Event):
    """It counts as set, which ends its listening, once nobody has needed it for a while."""

    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self.callbacks: set[Callable[[], object]] = set()
        self.needed_at = time.monotonic()
        self._key = (queue.store, queue.physical_name)
        threading.Thread(target=self._listen, name="forj-bell", daemon=True).start()

    def is_set(self) -> bool:
        with _lock:
            is_idle = not self.callbacks and time.monotonic() - self.needed_at > _LINGER
            if is_idle and _bells.get(self._key) is self:
                del _bells[self._key]
            return is_idle

    def wait(self, timeout: float | None = None) -> bool:
        super().wait(timeout)
        return self.is_set()

    def _listen(self) -> None:
        store, name = self._key
        while not self.is_set():
            with suppress(ForjError):  # consumers also poll, and that reports it
                store.driver.listen([name], self._ring, self)
            self.wait(_RELISTEN_PAUSE)

    def _ring(self, queue: str) -> None:
        for callback in list(self.callbacks):
            with suppress(RuntimeError):  # its event loop has closed
                callback()


_bells: dict[tuple[Store, str], _Bell] = {}
_lock = threading.Lock()


@contextmanager
def ringing(queue: Queue, callback: Callable[[], object]) -> Iterator[None]:
    notice_fork()
    with _lock:
        key = (queue.store, queue.physical_name)
        bell = _bells[key] = _bells.get(key) or _Bell(queue)
        bell.callbacks.add(callback)
    try:
        yield
    finally:
        bell.needed_at = time.monotonic()
        bell.callbacks.discard(callback)


def _after_fork() -> None:
    global _lock
    _bells.clear()
    _lock = threading.Lock()


after_fork(_after_fork)
