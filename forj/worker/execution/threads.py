"""Threads for sync handlers.

It is not a `ThreadPoolExecutor`, which has a fixed size and is joined at exit. Here a new thread
starts whenever all are busy, and none delays an exit, so a hung handler costs only its own thread.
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

from forj.worker.wiring.scopes import worker_loop

T = TypeVar("T")


class Interrupted(BaseException):
    """Raised inside a sync handler that has not stopped when it was told to."""


class ThreadCall:
    """A call in a thread. `done` is set once it has left `value` or `error`."""

    def __init__(
        self,
        function: Callable[..., object],
        arguments: tuple[object, ...],
        done: "asyncio.Future[None]",
    ) -> None:
        self.done = done
        self._function, self._arguments = function, arguments
        self._context = contextvars.copy_context()  # so a handler sees what its middleware has set
        self.value: object = None
        self.error: BaseException | None = None
        self.has_returned = self.was_interrupted = False
        self._lock = threading.Lock()
        self._thread: int | None = None

    def interrupt(self) -> bool:
        """Raise `Interrupted` in the call's thread. Returns False if the call is not running.

        It takes effect at the next Python instruction, so not in C code or a blocking call.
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
                self._context.run(worker_loop.set, self.done.get_loop())
                self.value = self._context.run(self._function, *self._arguments)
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
    """A pool that grows as needed. Use it only from the event loop.

    Waking a thread costs more than a short handler takes. So only one is woken at a time: it wakes
    the next before it begins a call, and that one gets the GIL only if the call blocks or is long.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: deque[ThreadCall] = deque()
        self._wake_ups: SimpleQueue[bool] = SimpleQueue()  # False tells a thread to end
        self._finished: deque[ThreadCall] = deque()
        self._is_waking = self._is_collecting = self.is_closed = False
        self._threads = self._busy = 0

    def start(self, function: Callable[..., object], *arguments: object) -> ThreadCall:
        if self._busy == self._threads:
            name = f"forj-handler-{self._threads + 1}"
            threading.Thread(target=self._serve, name=name, daemon=True).start()
            self._threads += 1
        self._busy += 1
        call = ThreadCall(function, arguments, self._loop.create_future())
        self._calls.append(call)
        self._wake_one()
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
            self._wake_ups.put(False)

    def _wake_one(self) -> None:
        if not self._is_waking:
            self._is_waking = True
            self._wake_ups.put(True)

    def _serve(self) -> None:
        while self._wake_ups.get():
            self._is_waking = False
            while self._run_next():
                pass

    def _run_next(self) -> bool:
        try:
            call = self._calls.popleft()
        except IndexError:
            return False
        if self._calls:
            self._wake_one()
        call.run()
        self._finished.append(call)
        # Waking the loop is slow too, so one wake-up serves every call that ends before it runs.
        if not self._is_collecting:
            self._is_collecting = True
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._collect)
        return True

    def _collect(self) -> None:
        self._is_collecting = False
        while self._finished:
            self._busy -= 1
            done = self._finished.popleft().done
            if not done.cancelled():
                done.set_result(None)
