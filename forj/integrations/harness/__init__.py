"""The test harness: the real clients and worker logic, on a private store with a movable clock."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Protocol, Self, TypeAlias, TypeVar

from forj.client.base_jobs import BaseJob
from forj.client.handles import BaseHandle
from forj.core.bounds import check_count
from forj.core.durations import Duration, to_millis, to_seconds
from forj.core.errors import ForjError, InvalidOption, JobFailed
from forj.core.manifest import App
from forj.core.outcomes import Permanent, Retry
from forj.core.quoting import quoted
from forj.core.records import ENDED_STATUSES, Outcome
from forj.integrations.harness.fakes import Fake, Fakes
from forj.integrations.harness.loop import PrivateLoop, running_loop
from forj.integrations.harness.schedules import HarnessSchedules
from forj.integrations.harness.store import RecordingDriver
from forj.queues.journals.timeline import Timeline
from forj.queues.manager import QueueManager, substitutes
from forj.queues.settings import load_settings
from forj.queues.store import Store
from forj.queues.variables import variable_names
from forj.worker.execution.attempt import Attempt
from forj.worker.harness_worker import HarnessWorker
from forj.worker.wiring.drift import load_registry
from forj.worker.wiring.registry import Providers, Registry
from forj.worker.wiring.scopes import AsyncScope

JobsT = TypeVar("JobsT")
SyncJobsT = TypeVar("SyncJobsT")
P = TypeVar("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

Tolerated: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]

_MAX_ATTEMPTS = 10_000
_NO_ATTEMPTS = ("expired", "suspended")
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Run:
    """One attempt that a drain has made, or a job that expired. `drain` returns them in order."""

    name: str
    """The job's name."""
    id: str
    """The job's id."""
    attempt: int
    """The number of the attempt, counted from 1."""
    outcome: Outcome
    """How it ended, such as "succeeded", "retried", "failed", "suspended" or "expired"."""
    error: BaseException | None
    """The exception, if it was retried or has failed."""


class DjangoTask(Protocol[R_co]):
    """What Django's `@task` makes of a function."""

    @property
    def module_path(self) -> str: ...
    def get_result(self, result_id: str) -> R_co: ...


class Harness(Generic[JobsT, SyncJobsT]):
    """Runs an app's jobs inside a test, with no server and no worker.

    Get one from the generated `harness()`, whose keywords replace providers. Inside its `with` or
    `async with` block, every client of the app dispatches to a private store in memory, even a
    module-level one. Jobs run only in a drain, and the store's clock moves only when told to.

    Example:
        ```python
        with harness(mailer=FakeMailer()) as test:
            sign_up("new@example.com")
            assert len(test.dispatched(test.jobs.emails_welcome)) == 1
            test.drain()
        ```
    """

    def __init__(
        self, app: App, registry: Registry[Any], jobs: JobsT, sync_jobs: SyncJobsT
    ) -> None:
        self.jobs = jobs
        """The app's async client, on this harness's store. Its handles outlast the block."""
        self.sync_jobs = sync_jobs
        """The same as `jobs`, without `await`."""
        self._app = app
        self._registry = registry
        self._driver = RecordingDriver()
        self._clock = self._driver.clock
        environment = {name: os.environ.get(name, "") for name in variable_names(app)}
        environment[f"{app.variable_prefix}QUEUE_URL"] = "memory://"
        settings = load_settings(replace(app, root=None), environment)
        store = Store(settings.queue("default").url, self._driver)
        self._manager = manager = QueueManager(settings, lambda _: store)
        for client in (jobs, sync_jobs):  # these never reach another store, even after the block
            vars(client)["_manager"] = lambda: manager
        self._schedules = HarnessSchedules(self._driver, manager, registry)
        self._substitution: ExitStack | None = None
        self._tests_loop: asyncio.AbstractEventLoop | None = None  # under `async with`
        self._private_loop: PrivateLoop | None = None  # otherwise, from the first drain
        self._stepper: HarnessWorker | None = None
        self._fakes = Fakes()
        self._is_draining = False
        self._schedules.fire()  # fires nothing yet, but records when each schedule starts

    def __enter__(self) -> Self:
        if self._substitution is not None:
            raise ForjError("a harness opens only once; call harness() again for another")
        self._substitution = ExitStack()
        self._substitution.enter_context(self._manager.substituted())
        self._substitution.callback(self._driver.transactions.close)
        return self

    def __exit__(self, *exc_info: object) -> None:
        assert self._substitution is not None
        with self._substitution:  # ends last, since a teardown may dispatch
            if self._private_loop:
                self._substitution.callback(self._private_loop.close)
                self._private_loop.run(self._close())

    async def __aenter__(self) -> Self:
        self.__enter__()
        self._tests_loop = asyncio.get_running_loop()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        assert self._substitution is not None
        with self._substitution:
            await self._close()

    @property
    def now(self) -> datetime:
        """The harness's clock, which stands still until the test moves it."""
        return _EPOCH + timedelta(milliseconds=self._clock.now)

    def dispatched(self, job: BaseJob[P, object]) -> list[P]:
        """The payloads dispatched so far for a job, run or not, as its handler receives them.

        A dispatch that was dropped as a duplicate adds none, nor does one that was rolled back.
        Each dispatch of a debounced job adds one, though they may share a run.

        Args:
            job: The job on a client, such as `test.jobs.emails_welcome`.
        """
        self._check_job(job, "dispatched")
        codec = self._registry.jobs_by_name[job.name].types.payload
        self._driver.undo_rollbacks()
        pushed = (new for new in self._driver.pushed if job._kind.is_named(new.header.name))
        return [codec.decode(new.payload) for new in pushed]

    def fake(self, job: BaseJob[P, R]) -> Fake[P, R]:
        """Replace a job's handler, such as that of a workflow's step, for the rest of the test.

        Example:
            ```python
            test.fake(test.jobs.payments_charge).returns(Charge(id="ch_1"))
            test.fake(test.jobs.orders_ship).fails("out of stock")
            ```

        Args:
            job: The job on a client, such as `test.jobs.payments_charge`.
        """
        self._check_job(job, "fake")
        return Fake(job._kind, self._fakes)

    def waiting_for(self, workflow: BaseHandle[object]) -> list[str]:
        """The names of the steps, sleeps and signals for which a workflow has no answer yet.

            assert test.waiting_for(order) == ["approval"]

        They are in the order that it began them. One that has not started, or has ended, has none.

        Args:
            workflow: Its handle, from either client.
        """
        if not isinstance(workflow, BaseHandle) or not workflow._kind.declared.workflow:
            raise InvalidOption(f"waiting_for() takes a workflow's handle, not {quoted(workflow)}")
        self._driver.reset_wait_detection()
        if workflow._fetch().status in ENDED_STATUSES:
            return []
        return [call.name for call in reversed(Timeline(workflow._queue, workflow.id).awaited())]

    def enqueued(self, task: DjangoTask[R_co]) -> list[R_co]:
        """The `TaskResult` of each call of a Django task that was enqueued so far, run or not.

        Args:
            task: A function under `@task`, whose backend is forj's.
        """
        if not hasattr(task, "module_path"):
            raise InvalidOption(f"enqueued() takes a function under @task, not {quoted(task)}")
        if substitutes.get(self._app.wiring) is not self._manager:
            raise ForjError("enqueued() works only inside the harness's `with` block")
        self._driver.undo_rollbacks()
        ids = [new.id for new in self._driver.pushed if new.header.name == task.module_path]
        return [task.get_result(job_id) for job_id in ids]

    def advance(self, duration: Duration) -> None:
        """Move the store's clock forward in one jump, and run nothing.

        A schedule dispatches the latest tick that was passed; with `catch_up=True`, each one.
        `datetime.now()` and `sleep` in your own code stay real.
        """
        self._move_to(self._clock.now + to_millis(to_seconds(duration, "duration")))

    def stop_schedules(self) -> None:
        """Fire no more of them, so that the time of day cannot add a job to a test."""
        self._schedules.is_stopped = True

    def drain(
        self, *, over: Duration = 0, tolerate: Tolerated = (), max_attempts: int = _MAX_ATTEMPTS
    ) -> list[Run]:
        """Run every job that is due, and all that those dispatch, one at a time.

        In an async test, use `adrain`.

        Example:
            ```python
            test.drain(over="1h", tolerate=ConnectionError)
            ```

        Args:
            over: Let this much time pass, and run each retry, delayed job and tick as it falls due.
            tolerate: The exception types that the test expects handlers to raise.
            max_attempts: How many attempts to make before taking the drain for endless.

        Returns:
            The attempts that were made, in order.

        Raises:
            Exception: Once the work is done, the first exception of any attempt that `tolerate`
                does not cover, even if its job will be retried. `Snooze` does not count, nor does
                `Retry` while the job has retries left.
            ForjError: Jobs are still due after `max_attempts`.
        """
        if running_loop() is not None or self._tests_loop is not None:
            raise ForjError("drain() cannot run in async code; use `await test.adrain()`")
        span = self._check_drain(over, tolerate, max_attempts)
        self._private_loop = self._private_loop or PrivateLoop()
        return self._report(self._private_loop.run(self._drain(span, max_attempts)), tolerate)

    async def adrain(
        self, *, over: Duration = 0, tolerate: Tolerated = (), max_attempts: int = _MAX_ATTEMPTS
    ) -> list[Run]:
        """`drain` for async tests: run every job that is due, and all that those dispatch.

        Under `async with`, handlers run on the test's own event loop, and can share its
        connections. Under a plain `with`, they run on a loop of the harness's.

        Args:
            over: Let this much time pass, and run each retry, delayed job and tick as it falls due.
            tolerate: The exception types that the test expects handlers to raise.
            max_attempts: How many attempts to make before taking the drain for endless.

        Returns:
            The attempts that were made, in order.

        Raises:
            Exception: Once the work is done, the first exception of any attempt that `tolerate`
                does not cover, even if its job will be retried. `Snooze` does not count, nor does
                `Retry` while the job has retries left.
            ForjError: Jobs are still due after `max_attempts`.
        """
        span = self._check_drain(over, tolerate, max_attempts)
        if self._tests_loop is running_loop():
            return self._report(await self._drain(span, max_attempts), tolerate)
        if self._tests_loop is not None:
            raise ForjError(
                "this harness was opened on another event loop; open it on the test's own, or "
                "with a plain `with`"
            )
        # A plain `with` cannot await the providers' teardown on the loop that it is blocking.
        self._private_loop = self._private_loop or PrivateLoop()
        draining = self._private_loop.submit(self._drain(span, max_attempts))
        return self._report(await asyncio.wrap_future(draining), tolerate)

    def _report(self, runs: list[Run], tolerate: Tolerated) -> list[Run]:
        faked = set(map(id, self._fakes.failures))
        _raise_first_fault([run for run in runs if id(run.error) not in faked], tolerate)
        return runs

    def _check_job(self, job: object, method: str) -> None:
        if not isinstance(job, BaseJob) or job._kind.declared not in self._app.jobs:
            raise InvalidOption(
                f"{method}() takes a job of {self._app.name} as a client has it, such as "
                f"test.jobs.emails_welcome, not {quoted(job)}"
            )

    def _check_drain(self, over: Duration, tolerate: Tolerated, max_attempts: int) -> int:
        if substitutes.get(self._app.wiring) is not self._manager:
            raise ForjError(
                "a harness drains only inside its `with` block, and not while another is open there"
            )
        kinds = tolerate if isinstance(tolerate, tuple) else (tolerate,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            raise InvalidOption(
                f"tolerate must be an exception class or a tuple of them, not {quoted(tolerate)}"
            )
        check_count(max_attempts, "max_attempts", 1, 10**9)
        return to_millis(to_seconds(over, "over"))

    async def _drain(self, span: int, max_attempts: int) -> list[Run]:
        if self._is_draining:
            raise ForjError("this harness is already draining; wait for that drain to end")
        if self._stepper is None:
            self._stepper = HarnessWorker(self._manager, self._registry, self._fakes.handlers)
        stepper, self._is_draining = self._stepper, True
        try:
            return await self._run_until(stepper, self._clock.now + span, max_attempts)
        finally:
            self._is_draining = False
            await stepper.suspend_paused()

    async def _run_until(self, stepper: HarnessWorker, end: int, max_attempts: int) -> list[Run]:
        runs: list[Run] = []
        attempts = 0
        while True:
            self._driver.undo_rollbacks()
            attempt = await stepper.step(runs_it=attempts < max_attempts)
            expired = self._driver.take_expired()
            runs += [Run(job.header.name, job.id, 1, "expired", None) for job in expired]
            if attempt:
                if attempts == max_attempts:
                    raise _endless([run for run in runs if run.outcome not in _NO_ATTEMPTS])
                attempts += attempt.outcome not in _NO_ATTEMPTS
                runs.append(_run_of(attempt))
            elif any(each.next_due_in == 0 for each in self._driver.exchanges.values()):
                continue  # a claim steps over only so many jobs that are held back or too late
            # A schedule that is catching up waits for its previous job, so it may fire only now.
            elif not await stepper.fire(self._schedules.fire):
                if self._clock.now >= end:
                    return runs
                await stepper.fire(lambda: self._move_to(min([end, *self._events()])))

    def _events(self) -> list[int]:
        """When each queue and each schedule next has something to do."""
        now = self._clock.now
        latest = self._driver.exchanges.values()
        waits = [wait for each in latest for wait in (each.next_due_in, each.next_task_in)]
        return [now + max(w, 1) for w in waits if w is not None] + self._schedules.next_ticks()

    def _move_to(self, end: int) -> None:
        start = self._clock.now
        self._schedules.fire_until(end)
        self._clock.now = end
        if self._stepper is not None:
            self._stepper.pass_time((end - start) / 1_000)

    def _adopt_loop(self) -> None:
        """For the pytest fixture: from now on, run handlers on this loop, as `async with` does."""
        if self._private_loop is None:  # or else the providers already live there
            self._tests_loop = running_loop()

    async def _leave_loop(self) -> None:
        if self._tests_loop is not None:
            try:
                await self._close()
            finally:
                self._tests_loop = self._stepper = None

    async def _close(self) -> None:
        if self._stepper:
            known = len(self._stepper.failures)
            await self._stepper.close()
            if len(self._stepper.failures) > known:  # a provider's teardown has raised
                raise self._stepper.failures[known]


def _run_of(attempt: Attempt) -> Run:
    error = attempt.error if attempt.outcome in ("retried", "failed") else None
    if error is None and attempt.outcome == "failed":
        error = JobFailed(attempt.job.id, str(attempt.verdict.error))
    return Run(attempt.context.name, attempt.job.id, attempt.job.attempt, attempt.outcome, error)


def _is_fault(run: Run, tolerate: Tolerated) -> bool:
    error = run.error
    if error is None or (isinstance(error, Retry) and run.outcome == "retried"):
        return False
    cause = error.__cause__ if isinstance(error, Permanent | Retry) else None
    return not isinstance(error, tolerate) and not (cause and isinstance(cause, tolerate))


def _raise_first_fault(runs: list[Run], tolerate: Tolerated) -> None:
    """Raise the first exception that the test did not expect, if there is one."""
    faults = [run for run in runs if _is_fault(run, tolerate)]
    if not faults:
        return
    first, error = faults[0], faults[0].error
    assert error is not None
    fate = "was to be retried" if first.outcome == "retried" else "failed"
    others = f", the first of {len(faults)} in this drain" if len(faults) > 1 else ""
    error.add_note(
        f"In attempt {first.attempt} of {first.name} (job {first.id}), which {fate}{others}. "
        f"If the test expects it, drain with tolerate={type(error).__name__}."
    )
    if isinstance(error, RuntimeError) and "different" in str(error) and "loop" in str(error):
        error.add_note("For handlers to share the test's event loop, use `async with harness()`.")
    raise error


def _endless(runs: list[Run]) -> ForjError:
    ((name, count),) = Counter(run.name for run in runs).most_common(1)
    error = ForjError(
        f"the drain has made {len(runs):,} attempts, {count:,} of them at {name}, and jobs are "
        "still due; a job that dispatches itself needs an end or a delay, stop_schedules() stops a "
        "schedule, and if there really is this much work, raise max_attempts"
    )
    error.__cause__ = next((run.error for run in runs if run.error), None)
    return error


def harness(
    app: App,
    registry: Registry[Providers],
    new_providers: Callable[[AsyncScope], Providers],
    jobs: JobsT,
    sync_jobs: SyncJobsT,
) -> Harness[JobsT, SyncJobsT]:
    """What the generated `harness()` calls, with the test's replacements in `new_providers`."""
    registry = replace(load_registry(app, lambda: registry), new_providers=new_providers)
    return Harness(app, registry, jobs, sync_jobs)
