"""Runs one queue's maintenance tasks: work that its store cannot do, and leases to any worker.

They are continuations of chains, batches and workflows, checks on each of those, refreshes of
floating limits, and the ticks of run-time schedules. Each exchange says when the next one is due,
so nothing is polled.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial

from forj.core.durations import to_millis
from forj.core.errors import ForjError, QueueUnavailable
from forj.core.outcomes import describe
from forj.drivers.protocol.rules import (
    CHUNK_SIZE,
    FAILING,
    PAGE_BYTES,
    PAGE_SIZE,
    REMINDER,
    SCHEDULE,
)
from forj.drivers.protocol.tasks import Cancellation, Continuation, Refresh, Reminder, TaskDone
from forj.queues.manager import Queue
from forj.worker.background import wait_again
from forj.worker.execution.environment import Environment
from forj.worker.maintenance.continuations import (
    SentStep,
    check_records,
    continue_workflows,
    release_all,
)
from forj.worker.maintenance.floating_limits import MOST_AT_ONCE, refresh
from forj.worker.maintenance.stored_schedules import StoredSchedules
from forj.worker.maintenance.workflow_steps import check_failures, is_for_workflow, tell_workflows

log = logging.getLogger("forj.worker")

_RETRY_PAUSE = 1_000  # milliseconds

# A round costs two durable writes, however little it carries. So once one has had this many members
# of batches or workflows, the next waits for more to end, and takes more.
_MANY_MEMBERS = 16
_GATHERING = 0.05  # seconds


class Maintenance:
    def __init__(
        self,
        queue: Queue,
        environment: Environment,
        on_idle: Callable[[], None],
        on_new_jobs: Callable[[], None],
    ) -> None:
        self.stuck: set[str] = set()  # continuations that have failed here, and not for an outage
        self.fires_schedules = True
        self._queue = queue
        self._manager = environment.application.manager
        self._environment = environment
        self._threads = environment.threads
        self._on_idle = on_idle
        self._on_new_jobs = on_new_jobs
        self._lease = to_millis(self._manager.settings.lease)
        self._due_at = math.inf
        self._is_working = False
        self._limit = PAGE_SIZE  # of the tasks in the next round
        self._is_gathering = False
        self._woken = asyncio.Event()
        self._done: list[TaskDone] = []  # to be reported to the store with the next call
        self._sent: dict[str, SentStep] = {}  # by the continuations among those
        self._refreshing: set[asyncio.Task[None]] = set()
        self._last_problem = ""
        self._schedules = StoredSchedules(queue, self._manager, environment.application.kind_named)
        self._declined = 0  # ticks that were left to other workers, since the last rest

    @property
    def is_busy(self) -> bool:
        return self._is_working or self._due_at <= time.monotonic()

    def expect(self, wait: int | None) -> None:
        """Look for tasks within this many milliseconds. None means that the store has none."""
        if wait is None:
            return
        due_at = time.monotonic() + wait / 1_000
        if due_at < self._due_at:
            self._due_at = due_at
            self._woken.set()

    async def run(self) -> None:
        """Do tasks as they fall due, until it is cancelled."""
        try:
            while True:
                while time.monotonic() < self._due_at:
                    self._on_idle()
                    await wait_again(self._woken, self._due_at)
                self._is_working, self._due_at = True, math.inf
                if self._is_gathering:
                    await asyncio.sleep(_GATHERING)
                try:
                    await self._round()
                except QueueUnavailable:  # the queue's consumer logs the outage
                    self._rest()
                    self.expect(_RETRY_PAUSE)
                self._is_working = False
        finally:
            for refreshing in self._refreshing:
                refreshing.cancel()

    async def catch_up(self) -> bool:
        """In place of `run`: do what is due, refreshes included. Returns whether there was any."""
        had_tasks = False
        while await self._round():
            had_tasks = True
            await asyncio.gather(*self._refreshing)
        self._due_at = math.inf
        return had_tasks

    async def _round(self) -> bool:
        """Report the tasks that are done, and take and do due ones. Returns whether any were."""
        done, limit = self._done[:CHUNK_SIZE], self._limit
        take = partial(self._queue.jobs.take_tasks, done, limit, self._lease)
        taken, next_due_in = await self._queue.store.call(take)
        del self._done[: len(done)]
        if sent := [self._sent.pop(name) for name, _ in done if name in self._sent]:
            await self._threads.run(partial(release_all, sent, self._manager))
        continuations, for_workflows, schedule_ids, failing, reminders = [], [], [], [], []
        for task in taken:
            if isinstance(task, Continuation | Cancellation) and is_for_workflow(task):
                for_workflows.append(task)
            elif isinstance(task, Continuation):
                continuations.append(task)
            elif isinstance(task, Reminder) and task.key.startswith(SCHEDULE):
                schedule_ids.append(task.key.removeprefix(SCHEDULE))
            elif isinstance(task, Reminder) and task.key.startswith(FAILING):
                failing.append(task)
            elif isinstance(task, Reminder):
                reminders.append(task)
            elif not isinstance(task, Refresh) or len(self._refreshing) >= MOST_AT_ONCE:
                # Put it back, so that slow refreshes never hold up the continuations behind them.
                self._done.append(TaskDone(task.name, _RETRY_PAUSE))
            else:
                refreshing = asyncio.create_task(self._refresh(task))
                self._refreshing.add(refreshing)
                refreshing.add_done_callback(self._refreshing.discard)
        if for_workflows:
            tell = partial(tell_workflows, for_workflows, self._manager)
            self._finish(for_workflows, await self._threads.run(tell))
            self._on_new_jobs()
        if continuations:
            await self._continue(continuations)
        if failing:
            await self._check(failing, partial(check_failures, failing, self._queue))
        if reminders:
            await self._check(
                reminders, partial(check_records, reminders, self._manager, self._queue)
            )
        if schedule_ids:
            await self._fire(schedule_ids)
        self._pace([*continuations, *for_workflows], is_full=len(taken) == limit)
        if len(taken) < limit:
            self._rest()
        # Firing has moved reminders, so the store must be asked again which is next.
        self.expect(0 if self._done or schedule_ids else next_due_in)
        return bool(taken)

    def _pace(self, tasks: list[Continuation | Cancellation], *, is_full: bool) -> None:
        members = [
            each
            for each in tasks
            if isinstance(each, Continuation)
            and {"batch", "flow"} & {*(each.header.follow_up or ())}
        ]
        has_many = len(members) >= _MANY_MEMBERS
        average_bytes = sum(len(each.result) for each in members) // max(len(members), 1)
        are_small = average_bytes * CHUNK_SIZE <= PAGE_BYTES
        self._is_gathering = has_many and not is_full
        self._limit = CHUNK_SIZE if has_many and are_small else PAGE_SIZE

    async def _fire(self, ids: list[str]) -> None:
        """A reminder is never ended here, since its schedule may just have been set again."""
        again = dict.fromkeys(ids, _RETRY_PAUSE + self._declined)
        try:
            if self.fires_schedules:
                work = partial(self._schedules.fire, ids)
                call = self._environment.application.call_blocking
                again = await self._threads.run(partial(call, work))
            else:
                # A millisecond more for each, so that it gets to the end of any number of them.
                self._declined += len(ids)
        finally:
            self._done += [
                TaskDone(REMINDER + SCHEDULE + each, wait) for each, wait in again.items()
            ]

    def _rest(self) -> None:
        self._schedules.rest()
        self._declined = 0

    async def _continue(self, tasks: list[Continuation]) -> None:
        application = self._environment.application
        work = partial(continue_workflows, tasks, self._manager, application.kind_named)
        failures, sent = await self._threads.run(partial(application.call_blocking, work))
        self._sent |= sent
        self._finish(tasks, failures)

    def _finish(
        self, tasks: Sequence[Continuation | Cancellation], failures: dict[str, Exception]
    ) -> None:
        for task in tasks:
            error = failures.get(task.name)
            self._done.append(TaskDone(task.name, None if error is None else _RETRY_PAUSE))
            self.stuck.discard(task.name)
            if error is not None and not isinstance(error, QueueUnavailable):
                self.stuck.add(task.name)
        if failures:
            self._report(next(iter(failures.values())))

    async def _check(self, reminders: list[Reminder], check: Callable[[], list[TaskDone]]) -> None:
        try:
            self._done += await self._threads.run(check)
        except ForjError as error:
            self._report(error)
            self._done += [TaskDone(reminder.name, _RETRY_PAUSE) for reminder in reminders]

    def _report(self, error: Exception) -> None:
        if (problem := describe(error)) != self._last_problem:
            self._last_problem = problem
            log.warning(
                "a chain, batch or workflow cannot go on yet, and will be tried again: %s", problem
            )

    async def _refresh(self, task: Refresh) -> None:
        try:
            again_in = await refresh(task, self._queue, self._environment)
        except QueueUnavailable:
            again_in = _RETRY_PAUSE
        self._done.append(TaskDone(task.name, again_in))
        self.expect(0)
