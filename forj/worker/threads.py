"""Threads for sync handlers.

Unlike an executor's, they are never too few and never block an exit, so a handler that hangs
costs only its own thread.
"""

import asyncio
import contextvars
import ctypes
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar, cast

from forj.worker.scopes import worker_loop

T = TypeVar("T")


class Interrupted(BaseException):
    """Raised inside a sync handler that has not stopped when it was told to."""


class ThreadCall:
    """A call in a thread. `done` is set once it has left `value` or `error`."""

    def __init__(self, function: Callable[[], object], done: "asyncio.Future[None]") -> None:
        self.function = function
        self.context = contextvars.copy_context()  # so a handler sees what its middleware has set
        self.done = done
        self.value: object = None
        self.error: BaseException | None = None
        self.has_returned = self.was_interrupted = False
        self._lock = threading.Lock()
        self._thread: int | None = None

    def interrupt(self) -> bool:
        """Takes effect at the next Python instruction, so not in C code or a blocking call.

        Returns False if the call is not running.
        """
        with self._lock:
            if self._thread is not None:
                self.was_interrupted = True
                _raise_in(self._thread, ctypes.py_object(Interrupted))
            return self.was_interrupted

    def run(self) -> None:
        try:
            try:
                self._thread = threading.get_ident()
                self.context.run(worker_loop.set, self.done.get_loop())
                self.value = self.context.run(self.function)
            finally:
                with self._lock:
                    self._thread = None
                    if self.was_interrupted:
                        _raise_in(threading.get_ident(), None)  # withdraw it, if it is pending
        except BaseException as error:
            self.error = error
        self.has_returned = True


def _raise_in(thread: int, exception: object) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)


class HandlerThreads:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: SimpleQueue[ThreadCall | None] = SimpleQueue()
        self._finished: deque[ThreadCall] = deque()
        self._is_collecting = self.is_closed = False
        self._threads = self._busy = 0

    def start(self, function: Callable[[], object]) -> ThreadCall:
        if self._busy == self._threads:
            name = f"forj-handler-{self._threads + 1}"
            threading.Thread(target=self._serve, name=name, daemon=True).start()
            self._threads += 1
        self._busy += 1
        call = ThreadCall(function, self._loop.create_future())
        self._calls.put(call)
        return call

    async def run(self, function: Callable[[], T]) -> T:
        call = self.start(function)
        await call.done
        if call.error is not None:
            raise call.error
        return cast(T, call.value)

    def close(self) -> None:
        self.is_closed = True
        for _ in range(self._threads):
            self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            call.run()
            self._finished.append(call)
            del call  # an idle thread must not keep a payload alive
            # One wake-up of the loop serves all that finish before it is heard.
            if not self._is_collecting:
                self._is_collecting = True
                with suppress(RuntimeError):  # the loop has closed
                    self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        self._is_collecting = False
        while self._finished:
            self._busy -= 1
            done = self._finished.popleft().done
            if not done.cancelled():
                done.set_result(None)
