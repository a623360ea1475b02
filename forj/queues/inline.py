"""Awaits a store's reply on the event loop itself.

Waking the I/O thread, and being woken by it, takes about as long as Redis does to answer.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from forj.core.errors import Outage
from forj.drivers.protocol.capabilities import Reply

T = TypeVar("T")
R = TypeVar("R")


class Inline(Generic[T, R]):
    """`then` is called with the reply, by whichever thread reads it."""

    def __init__(self, reply: Reply[T], then: Callable[[T], R]) -> None:
        self._reply, self._then = reply, then
        self._loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] = self._loop.create_future()
        self._lock = threading.Lock()
        self._is_over = False
        self._answer: R | None = None

    async def answer(self) -> R | None:
        """None after an outage, which may have come after the call took effect."""
        loop, reply = self._loop, self._reply
        loop.add_reader(reply.socket, self._on_readable)
        self._timer = loop.call_later(reply.timeout, self._on_silence)
        try:
            await self._done
        finally:
            self._timer.cancel()
            with self._lock, suppress(RuntimeError):  # the loop has closed
                self._is_over = True
                loop.remove_reader(reply.socket)
                reply.close()
        return self._answer

    def rescue(self) -> None:
        """From another thread, in case the loop is blocked."""
        if self._read():
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._end)

    def _on_readable(self) -> None:
        if self._read():
            self._end()
        else:  # the timeout is for silence, and a large reply may take longer
            self._timer.cancel()
            self._timer = self._loop.call_later(self._reply.timeout, self._on_silence)

    def _on_silence(self) -> None:
        """A loop that was blocked may hear its timer first, so the socket gets one more turn."""
        self._timer = self._loop.call_later(0.001, self._end)

    def _end(self) -> None:
        if not self._done.done():
            self._done.set_result(None)

    def _read(self) -> bool:
        with self._lock:
            try:
                if not self._is_over and (found := self._reply.read()) is not None:
                    self._is_over, self._answer = True, self._then(found)
            except Outage:
                self._is_over = True
            return self._is_over
