"""Runs one worker in the main thread of its own process, and gives the exit status."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from forj.core.errors import ForjError, exit_status
from forj.queues.manager import QueueManager
from forj.worker.errors import ServiceFailed, WorkerFailed
from forj.worker.execution.attempt import Attempt
from forj.worker.options import WorkerOptions
from forj.worker.process.link import FINAL, Link
from forj.worker.process.signals import SignalWatch, exit_now, flush_output
from forj.worker.wiring.registry import Registry
from forj.worker.worker import Worker

if TYPE_CHECKING:
    from forj.worker.telemetry.metrics.meter import Meter

log = logging.getLogger("forj.worker")


def run_process(
    manager: QueueManager,
    registry: Registry[Any],
    options: WorkerOptions,
    announce: Callable[[], None],
    link: Link | None,
    log_outcome: Callable[[Attempt], None],
    meter: "Meter | None" = None,
) -> int:
    """Run a worker in the main thread until it stops, and return the exit status."""

    def on_ready() -> None:
        if link is None or link.is_first:
            announce()
        if link is not None:
            link.say_ready()

    def on_outcome(attempt: Attempt) -> None:
        assert meter is not None
        meter.on_outcome(attempt)
        log_outcome(attempt)

    async def main() -> int:
        worker = Worker(
            manager,
            registry,
            options,
            on_stuck=lambda: exit_now(1),
            on_outcome=log_outcome if meter is None else on_outcome,
        )
        if meter is not None:
            meter.watch(worker.pools, worker.presence.health)
        signals = SignalWatch(worker, manager.settings.app_shutdown_timeout)
        if link is not None:
            link.on_stop = lambda at_once: worker.stop(at_once=at_once)
        status, is_final = 0, False
        try:
            await worker.run(on_ready)
            log.info("stopped")
        except (Exception, asyncio.CancelledError) as error:
            status, is_final = _report(error), isinstance(error, ServiceFailed)
        if link is not None and (is_final or worker.has_finished_burst):
            link.say(FINAL)
        await worker.leave()
        if meter is not None:
            meter.close()
        if worker.has_unfinished_code:
            exit_now(status)  # an orderly exit would close providers that are still in use
        signals.exit_status = status
        return status

    with asyncio.Runner(loop_factory=_new_loop) as runner:
        task = runner.get_loop().create_task(main())
        while not task.done():
            # If any task raises one of these, even a handler's own, asyncio stops the loop.
            with suppress(SystemExit, KeyboardInterrupt):
                runner.get_loop().run_until_complete(task)
        manager.close()
        flush_output()  # it may block, so do it while the signal thread can still force an exit
        return task.result()


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def _report(error: BaseException) -> int:
    """Log why the worker has ended, and return the exit status."""
    if isinstance(error, asyncio.CancelledError):
        error = WorkerFailed("the application has cancelled the worker's own task")
    cause = error.__cause__ if isinstance(error, WorkerFailed) else None
    log.error("%s", error, exc_info=cause if isinstance(error, ForjError) else error)
    return exit_status(error)
