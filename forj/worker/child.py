"""One worker process, as its supervisor sees it."""

import asyncio
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from forj.core.bounds import MAX_TRACEBACK_LENGTH
from forj.core.text import shorten
from forj.worker.link import FINAL, LINK_VARIABLE, READY


class Child:
    def __init__(self, seat: int, generation: int, on_ready: Callable[[], None]) -> None:
        self.ready_at: float | None = None
        self._seat = seat
        self._generation = generation
        self._on_ready = on_ready
        self._process: asyncio.subprocess.Process | None = None
        self._heard = b""
        self._socket, self._far_end = socket.socketpair()
        self._socket.setblocking(False)

    def __str__(self) -> str:
        return f"process {self._seat}" + (f" (pid {self._process.pid})" if self._process else "")

    @property
    def is_final(self) -> bool:
        return FINAL in self._heard

    async def run(self, feed: int | None) -> int:
        """Run this very command again, and return its status, or minus the signal that killed it.

        A fresh interpreter shares no connection, lock or thread with another, as a fork would.
        """
        loop = asyncio.get_running_loop()
        with self._socket:
            with self._far_end:
                descriptor = self._far_end.fileno()
                feeds = [] if feed is None else [feed]
                link = " ".join(map(str, [descriptor, self._seat, self._generation, *feeds]))
                self._process = await asyncio.create_subprocess_exec(
                    sys.executable,
                    *sys.orig_argv[1:],
                    env={**os.environ, LINK_VARIABLE: link},
                    pass_fds=[descriptor, *feeds],
                )
            loop.add_reader(self._socket, self._hear)
            status = await self._process.wait()
            self._hear()
            loop.remove_reader(self._socket)
        return status

    def order(self, order: bytes) -> None:
        with suppress(OSError):  # it has ended
            self._socket.send(order)

    def kill(self) -> None:
        if self._process is not None:
            with suppress(ProcessLookupError):
                self._process.kill()

    def describe_end(self, status: int) -> str:
        if stacks := self._heard.translate(None, READY + FINAL).decode(errors="replace"):
            return (
                "ran no Python code for longer than its jobs' timeouts, and was ended; a handler "
                "may have been in C code that holds the GIL. Its threads were here:\n"
                + shorten(stacks.strip(), MAX_TRACEBACK_LENGTH)
            )
        if status < 0:
            return f"died of signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def _hear(self) -> None:
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                while data := self._socket.recv(65_536):
                    self._heard += data
                    if READY in data:
                        self.ready_at = time.monotonic()
                        self._on_ready()
            asyncio.get_running_loop().remove_reader(self._socket)
