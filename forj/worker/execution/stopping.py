"""Stops a running handler, with more force the longer it takes.

1. `stop` sets `ctx.cancelled`, and cancels an async handler's task.
2. After INTERRUPT_AFTER, `escalate` raises an exception in a sync handler's thread, and ends the
   programs that the handler has started.
3. After STOP_GRACE, the watchdog gives the handler's slot to other jobs.

Once job-scoped providers have begun to close, they are left alone for STOP_GRACE, because they may
be committing a transaction.
"""

import asyncio
import enum
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from forj.core.context import Context
from forj.core.errors import AttemptStopped
from forj.drivers.protocol.jobs import Settlement
from forj.worker.execution.subprocesses import Subprocesses
from forj.worker.execution.threads import ThreadCall

INTERRUPT_AFTER = 0.5  # for a sync handler to see `ctx.cancelled` by itself
STOP_GRACE = 2.0  # for a stopped handler to clean up


class Stop(enum.Enum):
    """Why a handler was told to stop. That decides its outcome, whatever it does next."""

    TIMEOUT = "has timed out"
    SHUTDOWN = "is being handed back, as its worker is stopping"
    CANCELLED = "has been cancelled"
    LEASE_LOST = "has lost its lease"


class Stoppable:
    """The half of an `Attempt` that other threads use to stop it."""

    context: Context

    def __init__(self) -> None:
        self.task: asyncio.Task[None] | None = None  # set once it has begun
        self.settlement: Settlement | None = None  # set once it has ended
        self.stop_reason: Stop | None = None
        self.stopped_at = math.inf
        self.subprocesses: Subprocesses | None = None  # set once the handler starts a program
        self._thread_call: ThreadCall | None = None  # while a sync handler runs
        self._is_closing = False  # whether its job-scoped providers have begun to close
        self._has_committed = False  # whether they have closed with no exception
        self._was_interrupted = False

    @property
    def is_running(self) -> bool:
        """Whether the handler's code may still be running, even if the loop has gone."""
        if self._thread_call is not None:
            return not self._thread_call.has_returned
        return self.settlement is None and self._open_loop() is not None

    def stop(self, reason: Stop) -> None:
        """Tell the handler to stop, unless it has returned. Any thread may call this."""
        has_returned = self._thread_call is not None and self._thread_call.has_returned
        if self.settlement is not None or self.stop_reason is not None or has_returned:
            return
        self.stopped_at = time.monotonic()
        self.stop_reason = reason
        self.context.cancelled = True
        if loop := self._open_loop():
            loop.call_soon_threadsafe(self._cancel_task)

    def escalate(self, now: float) -> None:
        """Use more force on an attempt that was told to stop. Call it often, from any thread."""
        waited = now - self.stopped_at
        if self.subprocesses is not None and waited >= INTERRUPT_AFTER:
            self.subprocesses.terminate()
        patience = STOP_GRACE if self._is_closing else INTERRUPT_AFTER
        if self._was_interrupted or waited < patience:
            return
        if self._thread_call is not None:
            self._was_interrupted = self._thread_call.interrupt()
        elif self._is_closing and self.task and self._open_loop():
            self._was_interrupted = True
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)

    def raise_if_stopped(self) -> None:
        if self.context.cancelled or self.stop_reason is not None:
            reason = self.stop_reason.value if self.stop_reason else "was given up by a middleware"
            raise AttemptStopped(f"the attempt {reason}")

    @contextmanager
    def closing_providers(self, error: BaseException | None) -> Iterator[None]:
        """If they close cleanly they have committed, so the attempt counts despite a late stop."""
        self._is_closing = True
        yield
        self._has_committed = error is None

    def _open_loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop that runs the attempt, unless it has not begun or the loop has closed."""
        if self.task is None or self.task.get_loop().is_closed():
            return None
        return self.task.get_loop()

    def _cancel_task(self) -> None:
        # A thread cannot be cancelled, so its task goes on waiting for it.
        is_cancellable = self._thread_call is None and not self._is_closing
        if self.task is not None and is_cancellable and self.settlement is None:
            self.task.cancel()
