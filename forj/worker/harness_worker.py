"""The test harness's worker. It runs one attempt at a time, and never waits for work.

It uses the real worker's consumers, attempts and maintenance, without its threads and timers.
"""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from forj.core.manifest import DEFAULT_TIMEOUT
from forj.queues.manager import QueueManager
from forj.worker.execution.attempt import Attempt
from forj.worker.execution.environment import Environment
from forj.worker.execution.stopping import STOP_GRACE, Stop
from forj.worker.fetching.consumer import QueueConsumer, new_consumers, new_worker_name
from forj.worker.harness_slots import HarnessSlots
from forj.worker.outcomes.reporter import OutcomeReporter
from forj.worker.telemetry.logs import add_job_fields_to_records, log_outcome
from forj.worker.wiring.application import Application
from forj.worker.wiring.registry import Call, Registry

T = TypeVar("T")

_TICK = 0.02


class _Begun(NamedTuple):
    """An attempt that is under way."""

    consumer: QueueConsumer
    attempt: Attempt
    task: asyncio.Task[None]


class _Paused(NamedTuple):
    """A workflow that waits in memory."""

    begun: _Begun
    has_news: asyncio.Future[bool]
    progress: int  # the worker's, when it paused


class HarnessWorker:
    def __init__(
        self,
        manager: QueueManager,
        registry: Registry[Any],
        fakes: Mapping[str, Call[Any, Any]] = {},
    ) -> None:
        """Make one inside its event loop. `fakes` replace handlers by name, and may change."""
        self.failures: list[BaseException] = []  # of providers, outside any attempt
        self._application = Application(manager, registry, self.failures.append)
        self._environment = Environment(self._application, DEFAULT_TIMEOUT)
        self._reported = asyncio.Event()
        self._reporter = OutcomeReporter(self._environment, 1, self._reported.set)
        consumers = new_consumers(
            manager.queues(), new_worker_name(), self._environment, self._reporter
        )
        self._consumers = deque(consumers)
        self._fakes = fakes
        self._slots = HarnessSlots()
        for consumer in consumers:
            consumer.slots = self._slots
        self._paused: list[_Paused] = []
        self._progress = 0  # it grows with whatever may have answered a paused workflow
        self._is_open = False
        self._refreshed: set[str] = set()  # the queues whose refreshers are open
        self._current: Attempt | None = None

    async def step(self, *, runs_it: bool = True) -> Attempt | None:
        """Claim a job that is due, if there is one, and run it or hand it back."""
        if not self._is_open:
            self._application.middleware.clear()  # of an opening that failed halfway
            await self._application.open((), with_services=False)
            add_job_fields_to_records()
            self._is_open = True
        while not self.failures:
            progress = self._progress
            if claimed := await self._claim():
                consumer, attempt = claimed
                if not runs_it:
                    await self._settle(consumer, attempt)
                    return attempt
                begun = self._begin(consumer, attempt)
            # No job is due, but a continuation may bring one.
            elif any([await self._maintain(consumer) for consumer in self._consumers]):
                self._progress += 1
                continue
            elif self._progress != progress:
                continue
            elif self._paused:
                begun = self._resume(may_go_on=True)
            else:
                return None
            if await self._run_and_settle(begun):
                return begun.attempt
        raise self.failures[0]

    async def suspend_paused(self) -> None:
        """For a drain that ends early: leave no workflow waiting in memory."""
        while self._paused:
            await self._run_and_settle(self._resume(may_go_on=False))

    async def fire(self, fire_schedules: Callable[[], T]) -> T:
        """Call what may fire schedules. As in a worker, their hooks do not run on the loop."""
        if not self._application.settings.app.import_dispatch_hooks():
            return fire_schedules()
        call = partial(self._application.call_blocking, fire_schedules)
        return await self._environment.threads.run(call)

    def pass_time(self, seconds: float) -> None:
        """Count this against the timeout of the attempt that is running. Any thread may call it."""
        if attempt := self._current:
            attempt.deadline -= seconds
            if time.monotonic() >= attempt.deadline:
                attempt.stop(Stop.TIMEOUT)

    async def close(self) -> None:
        budget = self._application.settings.app_shutdown_timeout
        await self._application.close_providers(time.monotonic() + budget, budget)
        self._environment.threads.close()
        self._reporter.close()

    async def _maintain(self, consumer: QueueConsumer) -> bool:
        """Do the queue's due maintenance tasks. Returns whether there were any."""
        if not consumer.maintenance.is_busy:
            return False
        if consumer.queue.name not in self._refreshed:
            await self._application.open_refreshers([consumer.queue.name])
            self._refreshed.add(consumer.queue.name)
        return await consumer.maintenance.catch_up()

    async def _claim(self) -> tuple[QueueConsumer, Attempt] | None:
        for _ in range(len(self._consumers)):
            consumer = self._consumers[0]
            self._consumers.rotate(-1)  # so that the queues take turns
            if claimed := await consumer.exchange(1, takes_suspect=False):
                return consumer, claimed[0]
            if self._reporter.is_busy:  # jobs have expired, and a hook may dispatch others
                await self._until_reported()
                self._progress += 1
        return None

    def _begin(self, consumer: QueueConsumer, attempt: Attempt) -> _Begun:
        if fake := self._fakes.get(attempt.context.name):
            handler = self._application.handlers[attempt.context.name]
            handler.call, handler.is_async = fake, inspect.iscoroutinefunction(fake)
        return _Begun(consumer, attempt, asyncio.create_task(attempt.run()))

    def _resume(self, *, may_go_on: bool) -> _Begun:
        """The latest first, since an earlier one may be waiting for it."""
        begun, has_news, progress = self._paused.pop()
        begun.consumer.renew_if_due(has_progress=True)  # in case a job has cancelled it meanwhile
        has_news.set_result(may_go_on and progress != self._progress)
        return begun

    async def _run_and_settle(self, begun: _Begun) -> bool:
        """Returns False if it is a workflow that has only paused."""
        has_news = None
        try:
            self._current = begun.attempt
            await self._run(*begun)
            has_news = self._slots.take_pause()
        finally:
            self._current = None
            if has_news is None:
                await self._settle(begun.consumer, begun.attempt)
        if has_news is not None:
            self._paused.append(_Paused(begun, has_news, self._progress))
        return has_news is None

    async def _settle(self, consumer: QueueConsumer, attempt: Attempt) -> None:
        self._progress += 1
        attempt.hand_back()
        attempt.took = time.monotonic() - attempt.started_at
        log_outcome(attempt)
        consumer.finished.append(attempt)
        await consumer.exchange(0, takes_suspect=False)
        await self._until_reported()

    async def _until_reported(self) -> None:
        while self._reporter.is_busy:
            self._reported.clear()
            await self._reported.wait()

    async def _run(
        self, consumer: QueueConsumer, attempt: Attempt, task: asyncio.Task[None]
    ) -> None:
        """Until it ends or pauses, do what the watchdog and the lease renewer would."""
        ends: list[asyncio.Future[Any]] = [task, self._slots.paused]
        while time.monotonic() < attempt.stopped_at + STOP_GRACE:
            done, _ = await asyncio.wait(ends, timeout=_TICK, return_when=asyncio.FIRST_COMPLETED)
            self.pass_time(0)
            consumer.renew_if_due()  # which brings cancellations, and stores progress
            attempt.escalate(time.monotonic())
            if done:
                return
