"""Passes the news of each exchange on to hooks and to Sentry, beside the worker's own work.

A job's slot is free while its hooks run. Hooks for different jobs run side by side, and those for
one job in order.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context

from forj.client.tracing import uses_sentry
from forj.core.probes import PROBE
from forj.core.text import printable
from forj.drivers.protocol.jobs import Exchange
from forj.queues.manager import Queue
from forj.worker.background import join
from forj.worker.execution.attempt import Attempt
from forj.worker.execution.environment import Environment
from forj.worker.outcomes.endings import Ending, Expired, Lost, Report, Settled
from forj.worker.outcomes.hooks import HookCaller

log = logging.getLogger("forj.worker")

_BEHIND = 100  # with this many outcomes waiting for the hooks, the worker stops claiming
_PATIENCE = 2.0  # unless the hooks have finished none for this long
_MOST_WAITING = 10_000  # and then it drops the outcomes beyond this many
_SENTRY_FLUSH = 2.0


class OutcomeReporter:
    def __init__(
        self, environment: Environment, at_once: int, on_idle: Callable[[], None] = lambda: None
    ) -> None:
        """Make one inside the event loop. The hooks get up to `at_once` outcomes at a time."""
        self._application = environment.application
        self._hooks = self._application.outcome_hooks
        self._timeout = environment.default_timeout
        self._caller = HookCaller(self._application.settings.app, self._hooks, self._timeout)
        self._turns = asyncio.Semaphore(at_once)
        self._on_idle = on_idle
        self._loop = asyncio.get_running_loop()
        self._variables = copy_context()  # any thread may add, and its own must not reach a hook
        self._waiting: dict[Ending, None] = {}  # until their hooks begin
        self._tasks: set[asyncio.Task[None]] = set()
        self._latest: dict[tuple[str, str], asyncio.Task[None]] = {}  # of each job
        self._progressed_at = 0.0
        self._is_dropping = False

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._tasks)

    @property
    def is_hanging(self) -> bool:
        """Whether the hooks time out, so that it is no use to wait for them."""
        return self._caller.has_timed_out

    @property
    def is_behind(self) -> bool:
        """Whether to claim no jobs for now. Slow hooks set the pace, but stuck ones do not."""
        return len(self._waiting) >= _BEHIND and time.monotonic() < self._progressed_at + _PATIENCE

    def add(self, queue: Queue, settled: list[Attempt], answer: Exchange) -> None:
        """Report what one exchange has settled, taken back and expired. Any thread may call it."""
        if not self._hooks and not uses_sentry():
            return
        endings: list[Ending] = []
        for attempt in filter(self._is_news, settled):
            attempt.is_reported = True
            was_refused = attempt.job.id in answer.refused
            endings.append(Settled(self._application, queue, attempt, was_refused=was_refused))
        endings += [Lost(self._application, queue, job_id) for job_id in answer.lost]
        endings += [Expired(self._application, queue, job_id) for job_id in answer.expired]
        if not endings or self._drops():
            return
        if not self.is_busy:
            self._progressed_at = time.monotonic()
        self._waiting.update(dict.fromkeys(endings))
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._start, endings, context=self._variables)

    def add_hang(self, attempt: Attempt) -> None:
        """A handler has timed out and will not stop, so its job cannot be settled yet."""
        if uses_sentry():
            from forj.worker.execution import sentry

            sentry.report_hang(self._application.settings.app, attempt)

    async def finish(self) -> None:
        """Give up on the hooks that have not returned, and let Sentry send what it has."""
        if self._tasks:
            message = "stopping before the on_outcome hooks have dealt with %d outcome(s)"
            log.warning(message, len(self._tasks))
        for task in self._tasks:
            task.cancel()
        if uses_sentry():
            # Not in the loop's executor, which handlers may have filled.
            flushing = threading.Thread(target=_flush_sentry, name="forj-sentry", daemon=True)
            flushing.start()
            await join([flushing], _SENTRY_FLUSH)

    def rescue(self, timeout: float) -> None:
        """The loop is stuck, and the process about to end. Report from another loop. Blocks."""

        async def report_all() -> None:
            caller = HookCaller(self._application.settings.app, self._hooks, self._timeout)
            reports = [await self._prepare(ending) for ending in self._waiting.copy()]
            await asyncio.gather(*(caller.call_all(report) for report in reports if report))

        if self._waiting:
            thread = threading.Thread(target=lambda: asyncio.run(report_all()), daemon=True)
            thread.start()
            thread.join(timeout)
        if uses_sentry():
            _flush_sentry()

    def close(self) -> None:
        self._caller.close()

    def _is_news(self, attempt: Attempt) -> bool:
        if attempt.is_reported or attempt.settlement is None or attempt.context.name == PROBE:
            return False
        is_tick = "scheduled_for" in attempt.job.header.metadata
        return bool(self._hooks) or is_tick or attempt.settlement.outcome == "failed"

    def _drops(self) -> bool:
        was_dropping, self._is_dropping = self._is_dropping, len(self._waiting) >= _MOST_WAITING
        if self._is_dropping and not was_dropping:
            message = "the on_outcome hooks are %d outcomes behind, and miss the next ones"
            log.error(message, len(self._waiting))
        return self._is_dropping

    def _start(self, endings: list[Ending]) -> None:
        for ending in endings:
            task = asyncio.create_task(self._deliver(ending, self._latest.get(ending.key)))
            self._latest[ending.key] = task
            self._tasks.add(task)

    async def _deliver(self, ending: Ending, previous: "asyncio.Task[None] | None") -> None:
        task = asyncio.current_task()
        assert task is not None
        try:
            report = await self._prepare(ending)
            if previous is not None:
                await asyncio.wait([previous])
            if report is not None and self._hooks:
                async with self._turns:
                    del self._waiting[ending]
                    await self._caller.call_all(report)
                if not self.is_hanging:
                    self._progressed_at = time.monotonic()
        finally:
            self._waiting.pop(ending, None)
            self._tasks.remove(task)
            if self._latest.get(ending.key) is task:
                del self._latest[ending.key]
            if not self.is_busy:
                self._on_idle()

    async def _prepare(self, ending: Ending) -> Report | None:
        """Work the outcome out, and tell Sentry, which must not have to wait for the hooks."""
        report = None
        try:
            report = await ending.report()
            if report is None or report.outcome.name == PROBE:
                return None
            if uses_sentry():
                from forj.worker.execution import sentry

                sentry.report(self._application.settings.app, *report, ending.attempt)
        except Exception:
            log.exception("the outcome of job %s could not be reported", printable(ending.key[1]))
        return report


def _flush_sentry() -> None:
    from forj.worker.execution import sentry

    sentry.flush(_SENTRY_FLUSH)
