"""A worker's life: it opens the application, works until it is stopped, drains, and closes.

`Worker.run` has those stages in order. No job passes through here: see `fetching/` for that.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from forj.client.outbox.table import Table
from forj.core.durations import format_duration
from forj.core.probes import PROBE
from forj.queues.manager import QueueManager
from forj.queues.store import with_retries
from forj.queues.workflow_records import note_workflows
from forj.worker.background import Background, join, wait_again
from forj.worker.errors import WorkerFailed, refuse_green_threads
from forj.worker.execution.attempt import Attempt
from forj.worker.execution.environment import Environment
from forj.worker.execution.probe import ProbeHandler
from forj.worker.execution.stopping import STOP_GRACE, Stop
from forj.worker.execution.subprocesses import track_subprocesses
from forj.worker.fetching.burst import until_done
from forj.worker.fetching.consumer import QueueConsumer, new_consumers, new_worker_name
from forj.worker.fetching.listener import Listener
from forj.worker.fetching.slots import ClaimBudget, SlotPool, running_in
from forj.worker.health.presence import Presence
from forj.worker.leases.renewer import hand_back, renew_leases, renew_until_handlers_return
from forj.worker.leases.standby.client import Standby
from forj.worker.maintenance.outbox import Sweeper
from forj.worker.maintenance.scheduler import run_scheduler
from forj.worker.options import WorkerOptions
from forj.worker.outcomes.reporter import OutcomeReporter
from forj.worker.telemetry.logs import add_job_fields_to_records, log_outcome, without_waiting
from forj.worker.watchdog import Watchdog
from forj.worker.wiring.application import Application
from forj.worker.wiring.registry import Registry

log = logging.getLogger("forj.worker")

_HAND_BACK_TIMEOUT = 3.0
_SWEEP_STOP_TIMEOUT = 1.0
# For the hooks of jobs that were handed back while their handlers run on. It is short, because
# another worker may start those jobs at once.
_LAST_HOOKS_TIMEOUT = 1.0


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
        loop hangs, and awaits `leave` just before it exits.
        """
        refuse_green_threads()  # now, since the first call to a store already needs a thread
        self.has_unfinished_code = False  # whether a handler or a provider has outlived the close
        self.has_finished_burst = False
        self.teardown_deadline = math.inf
        self._settings = settings = manager.settings
        self._options = options
        self._on_stuck = on_stuck
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()  # makes `_until` look at its condition again
        self._failure: BaseException | None = None
        self._background = Background(self._fail)
        self._budget = ClaimBudget(jobs=options.max_jobs or math.inf)

        name = new_worker_name()
        queues = [manager.queue(each) for each in dict.fromkeys(options.queues or settings.queues)]
        self._standby = Standby(name, queues, settings, options)
        self._application = Application(manager, registry, self._fail)
        self._environment = Environment(
            self._application, options.timeout, self._is_stopping, self._standby
        )
        self._application.handlers[PROBE] = ProbeHandler(manager, name, self._is_stopping)
        slots = options.concurrency or sum(queue.settings.workers for queue in queues)
        self._reporter = OutcomeReporter(self._environment, slots, self._changed.set)
        self._consumers = new_consumers(
            queues, name, self._environment, self._reporter, self._changed.set
        )
        self.pools = self._new_pools(on_outcome)
        for consumer in self._consumers:
            consumer.maintenance.fires_schedules = not options.burst
        self.presence = Presence(name, settings, self.pools, self._budget, self._background)
        self._watchdog = Watchdog(
            self.pools, self._on_hung_handler, self._on_hung_loop, owns_loop=on_stuck is not None
        )

        self._maintenance_tasks: list[asyncio.Task[None]] = []
        self._sweepers: dict[Sweeper, threading.Thread] = {}
        self._unreachable: list[QueueConsumer] = []  # whose store was down throughout the drain

    def stop(self, *, at_once: bool = False) -> None:
        """Stop claiming and drain; or hand back every job `at_once`. Any thread may call this."""
        budget = 0 if at_once else self._settings.queue_shutdown_timeout
        watchdog = self._watchdog
        watchdog.drain_deadline = min(watchdog.drain_deadline, time.monotonic() + budget)
        self._budget.is_stopping = True
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._changed.set)

    async def run(self, on_ready: Callable[[], None] = lambda: None) -> None:
        """Work until stopped. Raises if the worker could not start, go on or close."""
        self._background.start_thread("watchdog", self._watchdog.watch)
        self.presence.open()
        opening = self._background.start_task("start", self._open(on_ready))
        try:
            await self._until(self._is_stopping)
        finally:
            self.stop()
            self._background.cancel(opening)
            try:
                await self._drain()
                await asyncio.gather(self._flush(), self.presence.leave(_HAND_BACK_TIMEOUT))
                await self._close()
            finally:
                self._release()
        if self._failure is not None:
            raise self._failure

    def hand_back(self) -> None:
        """Hand back the jobs whose handlers are about to die with the process. Blocks."""
        hand_back([each for each in self._consumers if each not in self._unreachable])

    async def leave(self) -> None:
        """`hand_back`, and then report the outcomes of those jobs."""
        self.hand_back()
        if self._reporter.is_busy:
            deadline = time.monotonic() + _LAST_HOOKS_TIMEOUT
            await self._until(lambda: not self._reporter.is_busy, lambda: deadline)
            await self._reporter.finish()

    def _new_pools(self, on_outcome: Callable[[Attempt], None]) -> list[SlotPool]:
        """One pool for all the queues if `concurrency` is set, or else one for each."""
        pool = partial(
            SlotPool, on_outcome=on_outcome, budget=self._budget, on_change=self._on_change
        )
        if shared := self._options.concurrency:
            return [pool(self._consumers, shared, is_strict=bool(self._options.queues))]
        return [pool([each], each.queue.settings.workers) for each in self._consumers]

    async def _open(self, on_ready: Callable[[], None]) -> None:
        await self._check_stores()
        await self._note_workflows()
        self._standby.start()
        queues = {consumer.queue.name for consumer in self._consumers}
        await self._application.open(queues, with_services=self._options.hosts_services)
        outbox_tables = await self._application.open_outbox()
        refuse_green_threads()  # again, since a provider may have patched
        track_subprocesses()
        add_job_fields_to_records()
        if self._options.max_memory:
            self._watch_memory()
        self._standby.report()  # before any handler can take the GIL
        self._background.start_thread("standby", self._standby.keep_informed)
        self.presence.register()
        on_ready()
        self._application.start_services()
        self._start_fetching()
        self._start_maintenance(queues, outbox_tables)

    def _watch_memory(self) -> None:
        from forj.worker.health.memory import MemoryLimit

        def retire(reason: str) -> None:
            self._loop.call_soon_threadsafe(self._retire, reason)

        watch = partial(MemoryLimit(self._options.max_memory).watch, retire)
        self._background.start_thread("memory", watch)

    def _retire(self, reason: str) -> None:
        """Stop once the running jobs have ended. A drain would hand a long one back, each time."""
        log.warning("claiming no more jobs, and stopping when the running ones end: %s", reason)
        self._budget.is_retiring = True
        self._on_change()

    async def _check_stores(self) -> None:
        warnings: list[str] = []
        for consumer in self._consumers:
            store, name = consumer.queue.store, consumer.queue.physical_name
            warnings += await store.call(partial(with_retries, store.driver.check, name))
        if self._options.warns_of_stores:
            for warning in dict.fromkeys(warnings):
                log.warning("%s", warning)

    async def _note_workflows(self) -> None:
        homes = {job.queue for job in self._settings.app.jobs if job.workflow}
        for queue in (each.queue for each in self._consumers if each.queue.name in homes):
            await queue.store.call(partial(note_workflows, queue))

    def _start_fetching(self) -> None:
        for store in {consumer.queue.store for consumer in self._consumers}:
            consumers = [each for each in self._consumers if each.queue.store is store]
            renew = partial(renew_leases, consumers, self._settings.lease, self._standby)
            self._background.start_thread("leases", renew)
            Listener(consumers, self._wake).start(self._background)
        for pool in self.pools:
            self._background.start_task("slots", pool.run())
            if pool.can_overlap:
                self._background.start_task("slots", pool.run_overlapping())

    def _start_maintenance(self, queues: set[str], outbox_tables: list[Table]) -> None:
        for consumer in self._consumers:
            task = self._background.start_task("maintenance", consumer.maintenance.run())
            self._maintenance_tasks.append(task)
        for table in outbox_tables:
            sweeper = Sweeper(self._application.manager, table, queues)
            self._sweepers[sweeper] = self._background.start_thread("outbox", sweeper.run)
        scheduled = [job for job in self._settings.app.jobs if job.schedule and job.queue in queues]
        if self._options.burst:
            self._background.start_task("burst", self._stop_when_empty())
        elif scheduled:
            kinds = [self._application.kind_named(job.name) for job in scheduled]
            call = self._application.call_blocking
            scheduler = partial(run_scheduler, kinds, self._is_stopping, call=call)
            self._background.start_thread("schedules", scheduler)

    async def _stop_when_empty(self) -> None:
        await until_done(self._consumers, self._budget, self._sweepers)
        # If it was stopping anyway, it is being replaced, and may leave its successor a retry.
        self.has_finished_burst = not self._is_stopping()
        self.stop()

    async def _drain(self) -> None:
        """Give the running jobs the shutdown budget to finish, and then stop the rest."""
        if working := self._working():
            budget = format_duration(max(self._watchdog.drain_deadline - time.monotonic(), 0))
            log.info("stopping: %d running job(s) have up to %s to finish", len(working), budget)
        await self._until(lambda: not self._working(), lambda: self._watchdog.drain_deadline)
        for attempt in self._working():
            attempt.stop(Stop.SHUTDOWN)
        grace_ends_at = time.monotonic() + STOP_GRACE
        await self._until(lambda: not self._working(), lambda: grace_ends_at)

    async def _flush(self) -> None:
        """Wait until the stores, and then the hooks, have been told of every job that has ended."""

        def deadline() -> float:
            # If a store is down, an outcome is worth waiting the whole drain budget for.
            has_outcomes = any(consumer.unsettled for consumer in self._consumers)
            return max(soonest, self._watchdog.drain_deadline) if has_outcomes else soonest

        def unflushed() -> list[QueueConsumer]:
            served = (each for pool in self.pools if pool.is_running for each in pool.consumers)
            return [consumer for consumer in served if consumer.has_pending_exchange]

        def is_maintained() -> bool:
            return not any(consumer.maintenance.is_busy for consumer in self._consumers)

        soonest = time.monotonic() + _HAND_BACK_TIMEOUT
        await self._until(lambda: not unflushed(), deadline)
        # A continuation that is left is not lost, but would wait for the queue's next worker.
        await self._until(is_maintained, lambda: soonest)
        await self._until(
            lambda: not self._reporter.is_busy, lambda: max(soonest, self._watchdog.drain_deadline)
        )
        await self._reporter.finish()
        self._unreachable = unflushed()
        if unsettled := sum(consumer.unsettled for consumer in self._unreachable):
            log.warning(
                "%d job(s) could not be settled, and will run again after their lease", unsettled
            )

    async def _close(self) -> None:
        """Stop whatever uses the providers, and then close those."""
        self._watchdog.is_active = False
        for task in self._maintenance_tasks:
            self._background.cancel(task)
        for sweeper in self._sweepers:
            sweeper.stopping.set()
        await join(list(self._sweepers.values()), _SWEEP_STOP_TIMEOUT)
        budget = self._settings.app_shutdown_timeout
        self.teardown_deadline = deadline = time.monotonic() + budget
        await self._application.stop_services(budget)
        if running := running_in(self.pools):
            self.has_unfinished_code = True
            names = ", ".join(map(str, running[:5]))
            log.warning("providers are left open, because handlers are still running: %s", names)
        else:
            self.has_unfinished_code = not await self._application.close_providers(deadline, budget)

    def _release(self) -> None:
        self._background.close()
        self._standby.close()
        self.presence.close()
        self._environment.threads.close()
        if not any(consumer.held for consumer in self._consumers):
            self._reporter.close()
        elif self._on_stuck is None:
            # In another program's process, a handler that would not stop runs on after its worker.
            renew_until_handlers_return(self._consumers)

    async def _until(
        self, is_met: Callable[[], bool], deadline: Callable[[], float] = lambda: math.inf
    ) -> None:
        """Wait for a condition. The deadline is a function, as a second signal moves it closer."""
        while not is_met() and time.monotonic() < deadline():
            await wait_again(self._changed, deadline())

    def _is_stopping(self) -> bool:
        return self._budget.is_stopping

    def _working(self) -> list[Attempt]:
        """The running attempts, but for the hung ones, which are not worth waiting for."""
        return [attempt for attempt in running_in(self.pools) if attempt.has_slot]

    def _on_change(self) -> None:
        """A pool has started or ended a job in a way that matters beyond that pool."""
        if self._is_stopping():
            self._changed.set()
        elif self._budget.is_retiring and not self._working():
            self.stop()
        elif 0 < self._options.max_jobs <= self._budget.started and not self._working():
            log.info("stopping after %d job(s), as --max-jobs asks", self._budget.started)
            self.stop()
        elif len(self.pools) > 1:
            for pool in self.pools:
                pool.reconsider()

    def _wake(self, consumer: QueueConsumer) -> None:
        consumer.poll_at = 0.0
        for pool in self.pools:
            pool.reconsider()

    def _on_hung_handler(self, attempt: Attempt) -> None:
        remedy = (
            "its slot goes to other jobs, and it keeps its lease until it returns or this "
            "process ends"
        )
        if self._options.is_replaceable:
            remedy = "this process will drain and end, to be rid of it"
            self.stop()
        fields = {}
        if attempt.stop_reason is Stop.TIMEOUT:
            self._reporter.add_hang(attempt)
            fields = {"outcome": "hung"}  # which also keeps Sentry from reporting it twice
        log.error("%s has not stopped when told to; %s", attempt, remedy, extra=fields)

    def _on_hung_loop(self, reason: str) -> None:
        without_waiting(partial(log.critical, "%s", reason))
        self._fail(WorkerFailed(reason))
        if self._on_stuck is not None:
            self._reporter.rescue(_LAST_HOOKS_TIMEOUT)
            self._on_stuck()

    def _fail(self, error: BaseException) -> None:
        self._failure = self.presence.failure = self._failure or error
        self.stop()
