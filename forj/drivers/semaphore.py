"""Shares a few connections between many threads, in the order in which they asked."""

import threading
from collections import deque


class FairSemaphore:
    """First come, first served.

    `threading.Semaphore` lets a thread that has just released it acquire it again before a waiter
    wakes. So a few busy threads could keep the rest, and the renewal of leases, waiting for ever.
    """

    def __init__(self, count: int) -> None:
        self._lock = threading.Lock()
        self._free = count
        self._line: deque[threading.Event] = deque()

    def acquire(self, timeout: float) -> bool:
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            self._line.append(called := threading.Event())
        try:
            return called.wait(timeout) or self._leave_line(called)
        except BaseException:
            if self._leave_line(called):
                self.release()
            raise

    def release(self) -> None:
        with self._lock:
            if self._line:
                self._line.popleft().set()
            else:
                self._free += 1

    def _leave_line(self, called: threading.Event) -> bool:
        """Returns whether the semaphore was handed to this waiter after all."""
        with self._lock:
            if not called.is_set():
                self._line.remove(called)
            return called.is_set()
