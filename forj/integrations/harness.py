"""The test harness: the real clients and worker logic, on a private store with a movable clock."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Self, TypeAlias, TypeVar

from forj.client.jobs import BaseJob
from forj.client.kinds import JobKind
from forj.core.bounds import check_count
from forj.core.durations import Duration, to_millis, to_seconds
from forj.core.errors import ForjError, InvalidOption, JobFailed
from forj.core.manifest import App
from forj.core.outcomes import Permanent, Retry
from forj.core.quoting import quoted
from forj.core.records import Outcome
from forj.core.schedules import last_ticks
from forj.integrations.harness_loop import PrivateLoop, running_loop
from forj.integrations.harness_store import RecordingDriver
from forj.queues.manager import QueueManager, substitutes
from forj.queues.settings import load_settings
from forj.queues.store import Store
from forj.worker.attempt import Attempt
from forj.worker.drift import load_registry
from forj.worker.registry import Providers, Registry
from forj.worker.scheduler import fire_due
from forj.worker.scopes import AsyncScope
from forj.worker.stepper import Stepper

JobsT = TypeVar("JobsT")
SyncJobsT = TypeVar("SyncJobsT")
P = TypeVar("P")

Tolerated: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]

_MAX_ATTEMPTS = 10_000
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Run:
    """One attempt that a drain has made."""

    name: str
    id: str
    attempt: int
    outcome: Outcome
    error: BaseException | None


class Harness(Generic[JobsT, SyncJobsT]):
    """While it is open, every client of the app dispatches to it, module-level ones too."""

    def __init__(
        self, app: App, registry: Registry[Any], jobs: JobsT, sync_jobs: SyncJobsT
    ) -> None:
        self.jobs = jobs
        self.sync_jobs = sync_jobs
        self._app = app
        self._registry = registry
        self._driver = RecordingDriver()
        self._clock = self._driver.clock
        environment = {f"{app.variable_prefix}QUEUE_URL": "memory://"}
        settings = load_settings(replace(app, root=None), environment)
        store = Store(settings.queue("default").url, self._driver)
        self._manager = manager = QueueManager(settings, lambda _: store)
        for client in (jobs, sync_jobs):  # these never reach another store, even after the block
            vars(client)["_manager"] = lambda: manager
        self._schedules = {
            JobKind(spec, registry.jobs_by_name[spec.name].types, lambda: manager): spec.schedule
            for spec in app.jobs
            if spec.schedule
        }
        self._substitution: ExitStack | None = None
        self._tests_loop: asyncio.AbstractEventLoop | None = None  # under `async with`
        self._private_loop: PrivateLoop | None = None  # otherwise, from the first drain
        self._stepper: Stepper | None = None
        self._is_draining = False
        self._fire_schedules()  # which marks where each one starts

    def __enter__(self) -> Self:
        if self._substitution is not None:
            raise ForjError("a harness opens only once; call harness() again for another")
        self._substitution = ExitStack()
        self._substitution.enter_context(self._manager.substituted())
        return self

    def __exit__(self, *exc_info: object) -> None:
        assert self._substitution is not None
        with self._substitution:  # ends last, since a teardown may dispatch
            if loop := self._private_loop:
                self._substitution.callback(loop.close)
                loop.run(self._close())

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
        """The payloads dispatched so far for a job, run or not, as its handler receives them."""
        if not isinstance(job, BaseJob) or job._kind.spec not in self._app.jobs:
            raise InvalidOption(
                f"dispatched() takes a job of {self._app.name} as a client has it, such as "
                f"test.jobs.emails_welcome, not {quoted(job)}"
            )
        codec = self._registry.jobs_by_name[job.name].types.payload
        pushed = (new for new in self._driver.pushed if job._kind.is_named(new.header.name))
        return [codec.decode(new.payload) for new in pushed]

    def advance(self, duration: Duration) -> None:
        """Move the clock in one jump, and run nothing. A schedule fires its latest tick."""
        self._move_to(self._clock.now + to_millis(to_seconds(duration, "duration")))

    def stop_schedules(self) -> None:
        """Fire no more of them, so that the time of day cannot add a job to a test."""
        self._schedules.clear()

    def drain(
        self, *, over: Duration = 0, tolerate: Tolerated = (), max_attempts: int = _MAX_ATTEMPTS
    ) -> list[Run]:
        """Run every job that is due, and all that they dispatch, one at a time.

        `over` lets that much time pass, and runs each job as it falls due. The first exception of
        any attempt is raised at the end, even if the job will be retried, unless `tolerate` has
        its type.
        """
        if running_loop() is not None or self._tests_loop is not None:
            raise ForjError("drain() cannot run in async code; use `await test.adrain()`")
        span = self._check_drain(over, tolerate, max_attempts)
        self._private_loop = self._private_loop or PrivateLoop()
        return _report(self._private_loop.run(self._drain(span, max_attempts)), tolerate)

    async def adrain(
        self, *, over: Duration = 0, tolerate: Tolerated = (), max_attempts: int = _MAX_ATTEMPTS
    ) -> list[Run]:
        """`drain`, for async tests. Under `async with`, handlers run on the test's own loop."""
        span = self._check_drain(over, tolerate, max_attempts)
        if self._tests_loop is running_loop():
            return _report(await self._drain(span, max_attempts), tolerate)
        if self._tests_loop is not None:
            raise ForjError(
                "this harness was opened on another event loop; open it on the test's own, or "
                "with a plain `with`"
            )
        # A plain `with` cannot await the providers' teardown on the loop that it is blocking.
        self._private_loop = self._private_loop or PrivateLoop()
        draining = self._private_loop.submit(self._drain(span, max_attempts))
        return _report(await asyncio.wrap_future(draining), tolerate)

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
        self._is_draining = True
        try:
            return await self._run_until(self._clock.now + span, max_attempts)
        finally:
            self._is_draining = False

    async def _run_until(self, end: int, max_attempts: int) -> list[Run]:
        self._stepper = stepper = self._stepper or Stepper(self._manager, self._registry)
        runs: list[Run] = []
        while True:
            if attempt := await stepper.step(runs_it=len(runs) < max_attempts):
                if len(runs) == max_attempts:
                    raise _endless(runs)
                runs.append(_run_of(attempt))
            elif not self._fire_schedules():  # one that catches up has waited for its last job
                if self._clock.now >= end:
                    return runs
                self._move_to(min([end, *self._events()]))

    def _events(self) -> list[int]:
        """When each queue and each schedule next has something to do."""
        now = self._clock.now
        latest = self._driver.exchanges.values()
        waits = [wait for each in latest for wait in (each.next_due_in, each.next_chore_in)]
        ticks = [next(schedule.ticks_after(now), None) for schedule in self._schedules.values()]
        return [now + max(w, 1) for w in waits if w is not None] + list(filter(None, ticks))

    def _move_to(self, end: int) -> None:
        start = self._clock.now
        ticks = {
            kind: tick
            for kind, schedule in self._schedules.items()
            for tick in last_ticks(schedule, start, end, 1)
        }
        for kind in sorted(ticks, key=ticks.__getitem__):
            self._clock.now = ticks[kind]
            self._fire(kind)
        self._clock.now = end
        if self._stepper is not None:
            self._stepper.pass_time((end - start) / 1_000)

    def _fire_schedules(self) -> bool:
        count = len(self._driver.pushed)
        for kind in self._schedules:
            self._fire(kind)
        return len(self._driver.pushed) > count

    def _fire(self, kind: JobKind) -> None:
        self._driver.forget_looks()  # the scheduler asks after its last job, and is not waiting
        while fire_due([kind]) == [0]:
            self._driver.forget_looks()

    async def _close(self) -> None:
        if stepper := self._stepper:
            known = len(stepper.failures)
            await stepper.close()
            if failures := stepper.failures[known:]:
                raise failures[0]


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


def _report(runs: list[Run], tolerate: Tolerated) -> list[Run]:
    faults = [run for run in runs if _is_fault(run, tolerate)]
    if not faults:
        return runs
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
    registry = replace(load_registry(app, lambda: registry), new_providers=new_providers)
    return Harness(app, registry, jobs, sync_jobs)
