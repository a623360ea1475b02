"""One worker process, as its supervisor sees it."""

import asyncio
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from forj.core.bounds import MAX_TRACEBACK_LENGTH
from forj.core.text import shorten
from forj.worker.process.link import FINAL, LINK_VARIABLE, READY, SAMPLES

if TYPE_CHECKING:  # a worker that is not supervised imports this module too, and has no metrics
    from forj.worker.telemetry.metrics.feeds import Feeds


class Child:
    def __init__(
        self, number: int, generation: int, on_ready: Callable[[], None], feeds: "Feeds"
    ) -> None:
        self.ready_at: float | None = None
        self.is_final = False  # whether it has said that it is not to be replaced
        self._feeds = feeds
        self._number = number
        self._generation = generation
        self._on_ready = on_ready
        self._process: asyncio.subprocess.Process | None = None
        self._unread = self._stacks = b""
        self._socket, self._far_end = socket.socketpair()
        self._socket.setblocking(False)

    def __str__(self) -> str:
        return f"process {self._number}" + (f" (pid {self._process.pid})" if self._process else "")

    async def run(self) -> int:
        """Run this very command again, and return its status, or minus the signal that killed it.

        A fresh interpreter shares no connection, lock or thread with another, as a fork would.
        """
        loop = asyncio.get_running_loop()
        with self._socket:
            with self._far_end:
                descriptor = self._far_end.fileno()
                link = f"{descriptor} {self._number} {self._generation}"
                self._process = await asyncio.create_subprocess_exec(
                    sys.executable,
                    *sys.orig_argv[1:],
                    env={**os.environ, LINK_VARIABLE: link},
                    pass_fds=[descriptor],
                )
            loop.add_reader(self._socket, self._receive, self._process.pid)
            status = await self._process.wait()
            self._receive(self._process.pid)
            loop.remove_reader(self._socket)
        self._feeds.retire(self._process.pid)
        return status

    def order(self, order: bytes) -> None:
        with suppress(OSError):  # it has ended
            self._socket.send(order)

    def kill(self) -> None:
        if self._process is not None:
            with suppress(ProcessLookupError):
                self._process.kill()

    def describe_end(self, status: int) -> str:
        if stacks := self._stacks.decode(errors="replace"):
            return (
                "ran no Python code for longer than its jobs' timeouts, and was ended; a handler "
                "may have been in C code that holds the GIL. Its threads were here:\n"
                + shorten(stacks.strip(), MAX_TRACEBACK_LENGTH)
            )
        if status < 0:
            return f"died of signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def _receive(self, pid: int) -> None:
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                while data := self._socket.recv(65_536):
                    *lines, self._unread = (self._unread + data).split(b"\n")
                    for line in lines:
                        self._hear(pid, line)
            asyncio.get_running_loop().remove_reader(self._socket)

    def _hear(self, pid: int, line: bytes) -> None:
        if line == READY:
            self.ready_at = time.monotonic()
            self._on_ready()
        elif line == FINAL:
            self.is_final = True
        elif line.startswith(SAMPLES):
            self._feeds.update(pid, line.removeprefix(SAMPLES))
        else:
            self._stacks += line + b"\n"
