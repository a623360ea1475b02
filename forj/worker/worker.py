"""A worker's life: open, work, drain, close."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from forj.core.durations import format_duration
from forj.core.probes import PROBE
from forj.queues.manager import QueueManager
from forj.queues.store import patiently
from forj.worker.application import Application
from forj.worker.attempt import STOP_GRACE, Attempt, Runner, Stop
from forj.worker.burst import until_done
from forj.worker.chores import Chores
from forj.worker.failures import WorkerFailed, refuse_green_threads
from forj.worker.keeper import hand_back, keep_leases, outlast_stragglers
from forj.worker.lane import Lane, new_worker_name
from forj.worker.listener import Listener
from forj.worker.logs import log_outcome, without_waiting
from forj.worker.options import WorkerOptions
from forj.worker.outages import OutageLog
from forj.worker.parts import Parts
from forj.worker.presence import Presence
from forj.worker.probe import ProbeHandler
from forj.worker.registry import Registry
from forj.worker.scheduler import keep_schedules
from forj.worker.slots import Allowance, Slots
from forj.worker.standby.client import Standby
from forj.worker.subprocesses import track_subprocesses
from forj.worker.sweeper import Sweeper
from forj.worker.threads import HandlerThreads
from forj.worker.watchdog import Watchdog

log = logging.getLogger("forj.worker")

_HAND_BACK_TIMEOUT = 3.0
_SWEEP_STOP_TIMEOUT = 1.0


class Worker:
    def __init__(
        self,
        manager: QueueManager,
        registry: Registry[Any],
        options: WorkerOptions,
        *,
        on_stuck: Callable[[], None] | None = None,
        on_outcome: Callable[[Attempt], None] = log_outcome,
    ) -> None:
        """Make one inside its event loop.

        A worker that has its process to itself gives `on_stuck`, which another thread calls if the
        loop hangs, and calls `hand_back` just before it exits.
        """
        self.has_stragglers = False  # whether any of the application's code may still be running
        self.has_finished_burst = False
        self.teardown_deadline = math.inf
        refuse_green_threads()
        self._settings = settings = manager.settings
        self._manager = manager
        self._options = options
        self._on_stuck = on_stuck
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._failure: BaseException | None = None
        self._parts = Parts(self._fail)
        queues = [manager.queue(name) for name in dict.fromkeys(options.queues or settings.queues)]
        self._application = Application(manager, registry, self._fail)
        name, outages = new_worker_name(), OutageLog()
        self._standby = Standby(name, queues, settings, options)
        probe = ProbeHandler(manager, name, lambda: self._allowance.is_stopping)
        self._runner = Runner(
            {**self._application.handlers, PROBE: probe},
            self._application.middleware,
            threads := HandlerThreads(),
            options.timeout,
            settings.max_payload_bytes,
            lambda: self._allowance.is_stopping,
            self._standby,
        )
        chores = partial(Chores, manager=manager, application=self._application, threads=threads)
        self._lanes = [
            Lane(
                queue,
                name,
                settings.lease,
                self._runner,
                outages,
                chores(queue, on_rest=self._changed.set),
            )
            for queue in queues
        ]
        self._chore_tasks: list[asyncio.Task[None]] = []
        self._sweepers: list[Sweeper] = []
        self._unreachable: list[Lane] = []  # those whose store was away throughout the drain
        self._allowance = Allowance(jobs=options.max_jobs or math.inf)
        self._groups = self._make_slots(on_outcome)
        self._presence = Presence(name, settings, self._groups, self._allowance, self._parts)
        self.health = self._presence.health
        self._watchdog = Watchdog(
            self._groups, self._on_hung_handler, self._on_hung_loop, owns_loop=on_stuck is not None
        )

    @property
    def groups(self) -> list[Slots]:
        return self._groups

    def stop(self, *, at_once: bool = False) -> None:
        """Stop claiming and drain; or hand back every job `at_once`. Any thread may call this."""
        budget = 0 if at_once else self._settings.queue_shutdown_timeout
        watchdog = self._watchdog
        watchdog.drain_deadline = min(watchdog.drain_deadline, time.monotonic() + budget)
        self._allowance.is_stopping = True
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._changed.set)

    async def run(self, on_ready: Callable[[], None] = lambda: None) -> None:
        """Work until stopped. Raises if the worker could not start, go on or close."""
        self._parts.start_thread("watchdog", self._watchdog.watch)
        self._presence.open()
        opening = self._parts.start_task("start", self._open(on_ready))
        try:
            await self._until(lambda: self._allowance.is_stopping)
        finally:
            self.stop()
            self._parts.cancel(opening)
            try:
                await self._drain()
                await asyncio.gather(self._flush(), self._presence.leave(_HAND_BACK_TIMEOUT))
                await self._close()
            finally:
                self._release()
        if self._failure is not None:
            raise self._failure

    def hand_back(self) -> None:
        """Blocks. Gives up the jobs whose handlers are about to die with the process."""
        hand_back([lane for lane in self._lanes if lane not in self._unreachable])

    def _make_slots(self, on_outcome: Callable[[Attempt], None]) -> list[Slots]:
        slots = partial(
            Slots, on_outcome=on_outcome, allowance=self._allowance, on_change=self._on_change
        )
        if shared := self._options.concurrency:
            return [slots(self._lanes, shared, is_strict=bool(self._options.queues))]
        return [slots([lane], lane.queue.settings.workers, is_strict=False) for lane in self._lanes]

    async def _open(self, on_ready: Callable[[], None]) -> None:
        await self._check_stores()
        self._standby.start()
        queues = {lane.queue.name for lane in self._lanes}
        await self._application.open(queues, with_services=self._options.hosts_services)
        outbox_tables = await self._application.open_outbox()
        refuse_green_threads()  # a provider may have patched
        track_subprocesses()
        self._standby.report()  # before any handler can take the GIL
        self._parts.start_thread("standby", self._standby.keep_informed)
        self._presence.register()
        on_ready()
        self._application.start_services()
        for store in {lane.queue.store for lane in self._lanes}:
            lanes = [lane for lane in self._lanes if lane.queue.store is store]
            keep = partial(keep_leases, lanes, self._settings.lease, self._standby)
            self._parts.start_thread("leases", keep)
            Listener(lanes, self._wake).start(self._parts)
        for slots in self._groups:
            self._parts.start_task("slots", slots.pump())
            if slots.can_overlap:
                self._parts.start_task("slots", slots.assist())
        self._chore_tasks = [self._parts.start_task("chores", x.chores.run()) for x in self._lanes]
        self._sweepers = [Sweeper(self._manager, table, queues) for table in outbox_tables]
        for sweeper in self._sweepers:
            self._parts.start_thread("outbox", sweeper.run)
        scheduled = [
            job.name for job in self._settings.app.jobs if job.schedule and job.queue in queues
        ]
        if self._options.burst:
            self._parts.start_task("burst", self._stop_when_empty())
        elif kinds := list(map(self._application.kind_named, scheduled)):
            fire = partial(keep_schedules, kinds, lambda: self._allowance.is_stopping)
            self._parts.start_thread("schedules", fire)

    async def _check_stores(self) -> None:
        warnings: list[str] = []
        for queue in (lane.queue for lane in self._lanes):
            check = partial(queue.store.driver.check, queue.physical_name)
            warnings += await queue.store.call(partial(patiently, check))
        for warning in dict.fromkeys(warnings) if self._options.warns_of_stores else ():
            log.warning("%s", warning)

    async def _stop_when_empty(self) -> None:
        await until_done(self._lanes, self._allowance, self._sweepers)
        # A worker that is being recycled leaves its successor a retry to run.
        self.has_finished_burst = not self._allowance.is_stopping
        self.stop()

    async def _drain(self) -> None:
        if working := self._working():
            budget = format_duration(max(self._watchdog.drain_deadline - time.monotonic(), 0))
            log.info("stopping: %d running job(s) have up to %s to finish", len(working), budget)
        await self._until(lambda: not self._working(), lambda: self._watchdog.drain_deadline)
        for attempt in self._working():
            attempt.stop(Stop.SHUTDOWN)
        grace_ends_at = time.monotonic() + STOP_GRACE
        await self._until(lambda: not self._working(), lambda: grace_ends_at)

    async def _flush(self) -> None:
        """A finished job is worth the whole drain budget, if its store is away."""

        def deadline() -> float:
            has_outcomes = any(lane.unsettled for lane in self._lanes)
            return max(soonest, self._watchdog.drain_deadline) if has_outcomes else soonest

        def unflushed() -> list[Lane]:
            pumped = (lane for slots in self._groups if slots.is_pumping for lane in slots.lanes)
            return [lane for lane in pumped if lane.is_talking]

        soonest = time.monotonic() + _HAND_BACK_TIMEOUT
        await self._until(lambda: not unflushed(), deadline)
        # What is left unrelayed is not lost, but would wait for the queue's next worker.
        await self._until(lambda: not any(x.chores.is_busy for x in self._lanes), lambda: soonest)
        self._unreachable = unflushed()
        if unsettled := sum(lane.unsettled for lane in self._unreachable):
            log.warning(
                "%d job(s) could not be settled, and will run again after their lease", unsettled
            )

    async def _close(self) -> None:
        self._watchdog.is_on_duty = False
        for task in self._chore_tasks:  # a refresh uses providers
            self._parts.cancel(task)
        await asyncio.gather(*(sweeper.stop(_SWEEP_STOP_TIMEOUT) for sweeper in self._sweepers))
        budget = self._settings.app_shutdown_timeout
        self.teardown_deadline = deadline = time.monotonic() + budget
        await self._application.stop_services(budget)
        if stragglers := self._running():
            self.has_stragglers = True
            names = ", ".join(map(str, stragglers[:5]))
            log.warning("providers are left open, because handlers are still running: %s", names)
        else:
            self.has_stragglers = not await self._application.close_providers(deadline, budget)

    def _release(self) -> None:
        self._parts.close()
        self._standby.close()
        self._presence.close()
        self._runner.threads.close()
        if self._on_stuck is None and any(lane.held for lane in self._lanes):
            outlast_stragglers(self._lanes)

    async def _until(
        self, is_met: Callable[[], bool], deadline: Callable[[], float] | None = None
    ) -> None:
        while not is_met():
            left = None if deadline is None else deadline() - time.monotonic()
            if left is not None and left <= 0:
                return
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._changed.wait()

    def _running(self) -> list[Attempt]:
        return [attempt for slots in self._groups for attempt in slots.running]

    def _working(self) -> list[Attempt]:
        """Those that are worth waiting for."""
        return [attempt for attempt in self._running() if attempt.has_slot]

    def _on_change(self) -> None:
        allowance = self._allowance
        if allowance.is_stopping:
            self._changed.set()
        elif 0 < self._options.max_jobs <= allowance.started and not self._working():
            log.info("stopping after %d job(s), as --max-jobs asks", allowance.started)
            self.stop()
        elif len(self._groups) > 1:
            for slots in self._groups:
                slots.reconsider()

    def _wake(self, lane: Lane) -> None:
        lane.poll_at = 0.0
        for slots in self._groups:
            slots.reconsider()

    def _on_hung_handler(self, attempt: Attempt) -> None:
        remedy = (
            "its slot goes to other jobs, and it keeps its lease until it returns or this "
            "process ends"
        )
        if self._options.is_replaceable:
            remedy = "this process will drain and end, to be rid of it"
            self.stop()
        log.error("%s has not stopped when told to; %s", attempt, remedy)

    def _on_hung_loop(self, reason: str) -> None:
        without_waiting(partial(log.critical, "%s", reason))
        self._fail(WorkerFailed(reason))
        if self._on_stuck is not None:
            self._on_stuck()

    def _fail(self, error: BaseException) -> None:
        self._failure = self._presence.failure = self._failure or error
        self.stop()
