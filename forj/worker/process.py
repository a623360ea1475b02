"""A worker as a process of its own: its event loop, its signals and its exit."""

import asyncio
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from forj.core.errors import ForjError, exit_status
from forj.queues.manager import QueueManager
from forj.worker.failures import ServiceFailed, WorkerFailed, teardown_overrun
from forj.worker.link import Link
from forj.worker.logs import log_outcome, without_waiting
from forj.worker.options import WorkerOptions
from forj.worker.registry import Registry
from forj.worker.worker import Worker

if TYPE_CHECKING:
    from forj.worker.metrics.meter import Meter

log = logging.getLogger("forj.worker")

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_BY_HANDLER = 128  # added to a signal's number, which the wake-up socket writes as it is
_EXIT_GRACE = 2.0


def run_process(
    manager: QueueManager,
    registry: Registry[Any],
    options: WorkerOptions,
    announce: Callable[[], None],
    link: Link | None,
    meter: "Meter | None" = None,
) -> int:
    """Run a worker in the main thread until it stops, and return the exit status."""

    def on_ready() -> None:
        if link is None or link.is_first:
            announce()
        if link is not None:
            link.say_ready()

    async def main() -> int:
        worker = Worker(
            manager,
            registry,
            options,
            on_stuck=lambda: _exit_now(1),
            on_outcome=log_outcome if meter is None else meter.on_outcome,
        )
        if meter is not None:
            meter.watch(worker)
        signals = _SignalWatch(worker, manager.settings.app_shutdown_timeout)
        signals.start()
        if link is not None:
            link.on_stop = lambda at_once: worker.stop(at_once=at_once)
        status, is_final = 0, False
        try:
            await worker.run(on_ready)
            log.info("stopped")
        except (Exception, asyncio.CancelledError) as error:
            status, is_final = _report(error), isinstance(error, ServiceFailed)
        if link is not None and (is_final or worker.has_finished_burst):
            link.say_final()
        worker.hand_back()
        if meter is not None:
            meter.close()
        if worker.has_stragglers:
            _exit_now(status)  # an orderly exit would close the providers under them
        signals.exit_status = status
        return status

    with asyncio.Runner(loop_factory=_new_loop) as runner:
        task = runner.get_loop().create_task(main())
        while not task.done():
            # asyncio lets these out of any task, also one that a handler has started.
            with suppress(SystemExit, KeyboardInterrupt):
                runner.get_loop().run_until_complete(task)
        manager.close()
        _flush_output()  # now, while the signal thread can still end an exit that this blocks
        return task.result()


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def _report(error: BaseException) -> int:
    if isinstance(error, asyncio.CancelledError):
        error = WorkerFailed("the application has cancelled the worker's own task")
    cause = error.__cause__ if isinstance(error, WorkerFailed) else None
    log.error("%s", error, exc_info=cause if isinstance(error, ForjError) else error)
    return exit_status(error)


def _flush_output() -> None:
    with suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()


def _exit_now(status: int) -> NoReturn:
    without_waiting(logging.shutdown)
    without_waiting(_flush_output)
    os._exit(status)


class _SignalWatch:
    """A thread that hears signals and bounds the exit, even while the main thread is stuck.

    A signal reaches it in two ways, since each can fail: a Python handler cannot run during a long
    call into C, and an event loop may take the wake-up socket for itself.
    """

    def __init__(self, worker: Worker, teardown_budget: float) -> None:
        self.exit_status: int | None = None  # once the worker has closed
        self._worker = worker
        self._teardown_budget = teardown_budget
        self._reader, self._writer = socket.socketpair()

    def start(self) -> None:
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
        counts = [0, 0]
        while time.monotonic() < self._worker.teardown_deadline + _EXIT_GRACE:
            with suppress(TimeoutError):
                for byte in self._reader.recv(64):
                    way, number = divmod(byte, _BY_HANDLER)
                    if number in _SIGNALS:
                        counts[way] += 1
                        if counts[way] > counts[1 - way]:
                            self._on_signal(signal.Signals(number), is_first=counts[way] == 1)
        if self.exit_status is not None:
            reason = "exiting under a thread or task that the application left running"
            without_waiting(partial(log.warning, "%s", reason))
            _exit_now(self.exit_status)
        without_waiting(partial(log.error, "%s", teardown_overrun(self._teardown_budget)))
        self._worker.hand_back()
        _exit_now(1)

    def _on_signal(self, number: signal.Signals, *, is_first: bool) -> None:
        if self.exit_status is not None and not is_first:
            _exit_now(self.exit_status)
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
