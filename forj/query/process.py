"""Starts and stops the engine's process, and keeps a small pool of idle ones for later queries."""

import atexit
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe
from typing import Any

import psutil

from forj.core.errors import QueryError
from forj.core.extras import install_command
from forj.core.forks import after_fork, notice_fork
from forj.query.protocol import IDLE_LIFE

_MOST_AT_ONCE = 4
_CHECK_INTERVAL = 0.01
_LONGEST_START = 60.0
_MOST_GROWTH_KEPT = 64 * 2**20
# DataFusion and pyarrow allocate with mimalloc, which otherwise holds on to freed memory for a
# time. That would count towards the limit, by an amount that depends on the machine's load.
_ALLOCATOR = {"MIMALLOC_PURGE_DELAY": "0"}


class Engine:
    """One child process, and the pipe to it."""

    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        search_path = os.pathsep.join(filter(None, sys.path))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "forj.query.engine", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={**os.environ, **_ALLOCATOR, "PYTHONPATH": search_path},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for its parent, which then ends it
            )
        self._watched = psutil.Process(self._process.pid)
        self._resting_memory = 0
        self.used_at = time.monotonic()

    @property
    def growth(self) -> int:
        """The bytes that it has taken since it started."""
        with suppress(psutil.Error):
            return int(self._watched.memory_info().rss) - self._resting_memory
        return 0

    @property
    def is_reusable(self) -> bool:
        is_recent = time.monotonic() - self.used_at < IDLE_LIFE / 2
        return is_recent and self._process.poll() is None and self.growth < _MOST_GROWTH_KEPT

    def await_start(self) -> None:
        def check() -> None:
            if time.monotonic() - self.used_at > _LONGEST_START:
                raise QueryError(f"the SQL engine did not start in {_LONGEST_START:g}s")

        problem = self.receive(check)
        if problem:
            command = install_command("sql")
            raise QueryError(f"the SQL engine cannot start: {problem}; run: {command}")
        self._resting_memory = self.growth

    def send(self, message: object) -> None:
        with suppress(OSError):  # then `receive` says that it has gone
            self._pipe.send(message)

    def receive(self, check: Callable[[], None]) -> Any:
        """Wait for the engine's next message. `check` is called meanwhile, and may raise."""
        check()
        while not self._pipe.poll(_CHECK_INTERVAL):
            check()
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            check()
            raise QueryError(
                f"the SQL engine ended with status {self._process.wait()}; if the query nests "
                "deeply or builds very large values, simplify it"
            ) from None

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


_idle: list[Engine] = []
_inherited: list[Engine] = []  # a parent's, which a forked child must leave alone
_slots = threading.BoundedSemaphore(_MOST_AT_ONCE)


@contextmanager
def borrowed_engine(memory_limit: int, check: Callable[[], None]) -> Iterator[Engine]:
    """An idle engine or a new one. An exception kills it, since it may be in mid-query."""
    notice_fork()
    slots = _slots
    while not slots.acquire(timeout=_CHECK_INTERVAL):
        check()
    engine = None
    try:
        engine = _take_idle(memory_limit)
        if engine is None:
            engine = Engine()
            engine.await_start()
        yield engine
        engine.used_at = time.monotonic()
        if engine.is_reusable:
            _idle.append(engine)
            engine = None
    finally:
        if engine is not None:
            engine.end()
        slots.release()


def _take_idle(memory_limit: int) -> Engine | None:
    with suppress(IndexError):  # none is left
        while True:
            engine = _idle.pop()
            # What an engine has kept from earlier queries counts towards this one's limit.
            if engine.is_reusable and engine.growth < memory_limit / 2:
                return engine
            engine.end()
    return None


@atexit.register
def _end_idle() -> None:
    notice_fork()
    while _idle:
        _idle.pop().end()


def _after_fork() -> None:
    global _slots
    _inherited.extend(_idle)
    _idle.clear()
    _slots = threading.BoundedSemaphore(_MOST_AT_ONCE)


after_fork(_after_fork)
