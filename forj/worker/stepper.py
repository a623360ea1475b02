"""A worker's own parts, driven one attempt at a time. It never waits for work: tests use it."""

import asyncio
import time
from collections import deque
from typing import Any

from forj.core.manifest import DEFAULT_TIMEOUT
from forj.queues.manager import QueueManager
from forj.worker.application import Application
from forj.worker.attempt import STOP_GRACE, Attempt, Runner, Stop
from forj.worker.chores import Chores
from forj.worker.lane import Lane, new_worker_name
from forj.worker.logs import log_outcome
from forj.worker.outages import OutageLog
from forj.worker.registry import Registry
from forj.worker.threads import HandlerThreads

_TICK = 0.02


class Stepper:
    def __init__(self, manager: QueueManager, registry: Registry[Any]) -> None:
        """Make one inside its event loop."""
        self.failures: list[BaseException] = []  # of providers, outside any attempt
        self._settings = settings = manager.settings
        self._application = application = Application(manager, registry, self.failures.append)
        self._threads = threads = HandlerThreads()
        runner = Runner(
            application.handlers,
            application.middleware,
            threads,
            DEFAULT_TIMEOUT,
            settings.max_payload_bytes,
        )
        name, outages = new_worker_name(), OutageLog()
        self._lanes = deque(
            Lane(
                queue,
                name,
                settings.lease,
                runner,
                outages,
                Chores(queue, manager, application, threads, on_rest=lambda: None),
            )
            for queue in map(manager.queue, settings.queues)
        )
        self._is_open = False
        self._refreshed: set[str] = set()  # the queues whose refreshers are open
        self._current: Attempt | None = None

    async def step(self, *, runs_it: bool = True) -> Attempt | None:
        """Claim a job that is due, if there is one, and run it or hand it back."""
        if not self._is_open:
            self._application.middleware.clear()  # of an opening that failed halfway
            await self._application.open((), with_services=False)
            self._is_open = True
        while not self.failures:
            for _ in range(len(self._lanes)):
                lane = self._lanes[0]
                self._lanes.rotate(-1)
                if claimed := await lane.exchange(1, takes_suspect=False):
                    await self._see_through(lane, claimed[0], runs_it)
                    return claimed[0]
            if not any([await self._do_chores(lane) for lane in self._lanes]):
                return None
        raise self.failures[0]

    def pass_time(self, seconds: float) -> None:
        """Count this against the timeout of the attempt that is running. Any thread may call it."""
        if attempt := self._current:
            attempt.deadline -= seconds
            if time.monotonic() >= attempt.deadline:
                attempt.stop(Stop.TIMEOUT)

    async def close(self) -> None:
        budget = self._settings.app_shutdown_timeout
        await self._application.close_providers(time.monotonic() + budget, budget)
        self._threads.close()

    async def _do_chores(self, lane: Lane) -> bool:
        if not lane.chores.is_busy:
            return False
        if lane.queue.name not in self._refreshed:
            await self._application.open_refreshers([lane.queue.name])
            self._refreshed.add(lane.queue.name)
        return await lane.chores.catch_up()

    async def _see_through(self, lane: Lane, attempt: Attempt, runs_it: bool) -> None:
        try:
            if runs_it:
                self._current = attempt
                await self._watch(lane, attempt, asyncio.create_task(attempt.run()))
        finally:
            self._current = None
            if attempt.settlement is None:
                attempt.stop(Stop.SHUTDOWN)
                attempt.give_up()
            log_outcome(attempt)
            lane.finished.append(attempt)
            await lane.exchange(0, takes_suspect=False)

    async def _watch(self, lane: Lane, attempt: Attempt, task: "asyncio.Task[None]") -> None:
        while not task.done() and time.monotonic() < attempt.stopped_at + STOP_GRACE:
            await asyncio.wait([task], timeout=_TICK)
            self.pass_time(0)
            lane.renew_if_due()  # which brings cancellations, and stores progress
            attempt.press(time.monotonic())
