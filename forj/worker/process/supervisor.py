"""Keeps several worker processes running. It imports none of the application, and runs no job."""

import asyncio
import itertools
import logging
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from forj.core.backoff import Backoff
from forj.core.durations import format_duration
from forj.queues.settings import Settings
from forj.worker.process.child import Child
from forj.worker.process.link import DRAIN, HAND_BACK

if TYPE_CHECKING:  # a worker that is not supervised imports this module too, and has no metrics
    from forj.worker.telemetry.metrics.feeds import Feeds

log = logging.getLogger("forj.supervisor")

# Seconds beyond both shutdown budgets, in which a worker can hand its jobs back and exit.
KILL_MARGIN = 8


_RESTART = Backoff(0.2, maximum=10)
_STEADY_LIFE = 30.0  # a process that worked for this long ends a run of failures
_MISCONFIGURED = 2  # the exit status for a `ConfigError`


def supervise(settings: Settings, processes: int, feeds: "Feeds") -> int:
    """Run this command in that many processes until it is stopped; return the exit status."""
    return asyncio.run(_Supervisor(settings, feeds).run(processes))


class _Supervisor:
    def __init__(self, settings: Settings, feeds: "Feeds") -> None:
        self._feeds = feeds
        self._settings = settings
        self._children: set[Child] = set()
        self._may_start_others = asyncio.Event()
        self._stopping = asyncio.Event()
        self._has_heard_signal = False
        self._status = 0

    async def run(self, processes: int) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        await asyncio.gather(*map(self._keep_running, range(1, processes + 1)))
        return self._status

    async def _keep_running(self, number: int) -> None:
        """Run process `number`, and replace it whenever it ends.

        The old one is gone before the new one starts, since only one can bind a service's port.
        """
        if number > 1:  # the first starts alone, so that a mistake is reported only once
            await self._may_start_others.wait()
        failures = 0
        for generation in itertools.count(1):
            if self._stopping.is_set():
                return
            child = Child(number, generation, self._may_start_others.set, self._feeds)
            status = await self._run_child(child)
            if not self._is_to_be_replaced(child, status, is_replacement=generation > 1):
                return
            if child.ready_at is not None and not status:
                failures = 0
                log.info("%s has ended, and is being replaced", child)
                continue
            was_steady = child.ready_at and time.monotonic() > child.ready_at + _STEADY_LIFE
            failures = 1 if was_steady else failures + 1
            pause = _RESTART.delay(failures)
            wait, end = format_duration(pause), child.describe_end(status)
            log.error("%s will be replaced in %s: it %s", child, wait, end)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)

    async def _run_child(self, child: Child) -> int:
        self._children.add(child)
        try:
            return await child.run()
        except OSError as error:
            log.error("cannot start %s: %s", child, error)
            return 1
        finally:
            self._children.remove(child)

    def _is_to_be_replaced(self, child: Child, status: int, *, is_replacement: bool) -> bool:
        if child.ready_at is not None:
            is_final = child.is_final or self._stopping.is_set()
            if is_final and status:
                self._fail(child, status)
            return not is_final
        if self._stopping.is_set():
            return False
        # A replacement may meet an outage, or a deploy in progress, that its siblings ride out.
        has_working_siblings = any(other.ready_at for other in self._children)
        if is_replacement and (has_working_siblings or status != _MISCONFIGURED):
            return True
        self._fail(child, status)
        return False

    def _fail(self, child: Child, status: int) -> None:
        if status <= 0 or child.ready_at is not None:  # or else it has logged its own error
            log.error("%s %s", child, child.describe_end(status))
        self._status = self._status or max(status, 1)
        self._stop(at_once=False)

    def _on_signal(self, number: signal.Signals) -> None:
        at_once, self._has_heard_signal = self._has_heard_signal, True
        action = "handing back the running jobs" if at_once else "draining"
        log.info("%s: %s in %d process(es)", number.name, action, len(self._children))
        self._stop(at_once=at_once)

    def _stop(self, *, at_once: bool) -> None:
        self._stopping.set()
        self._may_start_others.set()
        for child in self._children:
            child.order(HAND_BACK if at_once else DRAIN)
        drain = 0 if at_once else self._settings.queue_shutdown_timeout
        budget = drain + self._settings.app_shutdown_timeout + KILL_MARGIN
        asyncio.get_running_loop().call_later(budget, self._kill)

    def _kill(self) -> None:
        for child in self._children:
            log.error("%s has outlasted the shutdown budgets, and is being killed", child)
            self._status = self._status or 1
            child.kill()
