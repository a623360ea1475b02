"""Hears a worker's signals, and makes sure that its process ends within the shutdown budgets."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import NoReturn

from forj.worker.errors import teardown_overrun
from forj.worker.telemetry.logs import without_waiting
from forj.worker.worker import Worker

log = logging.getLogger("forj.worker")

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# The wake-up socket gets a signal's number. Our Python handler sends that number plus this.
_BY_HANDLER = 128
_EXIT_GRACE = 2.0


def flush_output() -> None:
    with suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()


def exit_now(status: int) -> NoReturn:
    """End the process without waiting for threads, or running exit handlers."""
    without_waiting(logging.shutdown)
    without_waiting(flush_output)
    os._exit(status)


class SignalWatch:
    """A thread that hears signals and bounds the exit, even while the main thread is stuck.

    A signal reaches it in two ways, since each can fail: a Python handler cannot run during a long
    call into C, and an event loop may take the wake-up socket for itself.
    """

    def __init__(self, worker: Worker, teardown_budget: float) -> None:
        """Installs the signal handlers, and starts the thread. Call it in the main thread."""
        self.exit_status: int | None = None  # once the worker has closed
        self._worker = worker
        self._teardown_budget = teardown_budget
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._reader.settimeout(0.25)
        signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        for number in _SIGNALS:
            signal.signal(number, lambda heard, _: self._writer.send(bytes([heard + _BY_HANDLER])))
        os.register_at_fork(
            before=_hold_signals, after_in_parent=_release_signals, after_in_child=_reset_signals
        )
        threading.Thread(target=self._watch, name="forj-signals", daemon=True).start()

    def _watch(self) -> None:
        # A signal may arrive both ways. It is new when one way has brought more than the other.
        counts = [0, 0]
        while time.monotonic() < self._worker.teardown_deadline + _EXIT_GRACE:
            with suppress(TimeoutError):
                for byte in self._reader.recv(64):
                    way, number = divmod(byte, _BY_HANDLER)
                    if number in _SIGNALS:
                        counts[way] += 1
                        if counts[way] > counts[1 - way]:
                            self._on_signal(signal.Signals(number), is_first=counts[way] == 1)
        # The teardown's budget has run out, and the process is still here.
        if self.exit_status is not None:
            reason = "exiting under a thread or task that the application left running"
            without_waiting(partial(log.warning, "%s", reason))
            exit_now(self.exit_status)
        without_waiting(partial(log.error, "%s", teardown_overrun(self._teardown_budget)))
        self._worker.hand_back()
        exit_now(1)

    def _on_signal(self, number: signal.Signals, *, is_first: bool) -> None:
        if self.exit_status is not None and not is_first:
            exit_now(self.exit_status)
        self._worker.stop(at_once=not is_first)
        action = "claiming no more jobs" if is_first else "handing back the running jobs"
        without_waiting(partial(log.info, "%s: %s", number.name, action), patience=0.1)


# A handler's child must die of SIGTERM, and not write it to the wake-up socket that it shares with
# the worker. One can come before the child's hook has run, so signals are held back across a fork.
_forking = threading.local()


def _hold_signals() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, getattr(_forking, "mask", ()))


def _reset_signals() -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _release_signals()
