"""An attempt at a workflow, which may also end by being suspended."""

import asyncio
import logging
from contextlib import suppress
from typing import cast

from forj.client.flows.api import Flow, SyncFlow
from forj.core.bounds import MAX_ERROR_LENGTH
from forj.core.context import Suspended
from forj.core.errors import ForjError, QueueUnavailable, WorkflowError
from forj.core.outcomes import Permanent, Verdict, describe
from forj.core.text import shorten
from forj.drivers.protocol.journal import Write
from forj.worker.execution.attempt import Attempt
from forj.worker.execution.settlements import UNKNOWN_PATIENCE, deferral, non_success
from forj.worker.execution.stopping import Stop
from forj.worker.flows.journals import SharedJournals
from forj.worker.flows.recorder import Recorder, WriteRefused
from forj.worker.flows.replay import Replay
from forj.worker.flows.run import Slots, WorkflowRun
from forj.worker.wiring.handlers import Handler
from forj.worker.wiring.scopes import current_attempt

log = logging.getLogger("forj.worker")

_OUTAGE_PAUSE = 2.0


def flow() -> Flow:
    """For generated code: the running workflow's."""
    return Flow(*cast(WorkflowAttempt, current_attempt.get()).begin_handler(is_async=True))


def sync_flow() -> SyncFlow:
    return SyncFlow(*cast(WorkflowAttempt, current_attempt.get()).begin_handler(is_async=False))


class WorkflowAttempt(Attempt):
    is_workflow = True
    journals: SharedJournals  # the consumer sets these two
    slots: Slots | None
    _run: WorkflowRun | None = None
    _postponement: Verdict | None = None  # if its handler was not called, or could not go on
    _advice: str | None = None  # if it was retried, and no retry can help

    @property
    def must_end_soon(self) -> bool:
        return self.context.cancelled or self._environment.is_stopping()

    def begin_handler(self, *, is_async: bool) -> tuple[Replay, WorkflowRun]:
        assert self._run is not None
        self._run.begin_handler(is_async=is_async)
        return self._run.replay, self._run

    def is_suspension(self, error: BaseException) -> bool:
        is_suspended = self._run is not None and self._run.suspension is not None
        return is_suspended and isinstance(error, Suspended | asyncio.CancelledError)

    def accept(self, result: object) -> None:
        self._raise_if_swallowed()
        super().accept(result)

    async def _call_handler(self, handler: Handler) -> None:
        application = self._environment.application
        replay = Replay(
            self.context, application.kind_named(handler.spec.name), application.kind_named
        )
        blank, in_thread = Write(self.job.id, self.token), self._environment.threads.run
        recorder = Recorder(replay, blank, self.journals, application, in_thread)
        self._run = run = WorkflowRun(self, replay, recorder, self.slots)
        try:
            await recorder.read_first()
        except ForjError as error:
            run.error = error
            raise
        self._defer_if_newer(handler, replay)
        try:
            await super()._call_handler(handler)
            self._raise_if_swallowed()
        except BaseException as error:
            if not isinstance(error, GeneratorExit):
                await self._close(run, error)
            raise
        await self._close(run, None)

    def _defer_if_newer(self, handler: Handler, replay: Replay) -> None:
        """In a rolling deploy, a newer build may have begun steps that this one would pass by."""
        assert handler.spec.workflow is not None
        for call in replay.history.calls.values():
            is_unknown = call.is_taken and call.name not in handler.spec.workflow.additions
            if is_unknown and self.job.unknown_for < UNKNOWN_PATIENCE * 1_000:
                reason = f'a newer build has added the steps "{call.name}" to this workflow'
                self._postponement = deferral(self.job, reason)
                raise Suspended

    def _raise_if_swallowed(self) -> None:
        """The handler has returned, although its flow has raised something that must end it."""
        assert self._run is not None
        if self._run.replay.broken_rule:
            raise self._run.replay.broken_rule
        if self._run.is_unwinding:
            raise WorkflowError("the handler has caught its own suspension")

    async def _close(self, run: WorkflowRun, error: BaseException | None) -> None:
        assert self.task is not None
        while run.is_unwinding and self.task.cancelling():
            self.task.uncancel()
        with suppress(asyncio.CancelledError):  # by a stop, which decides the outcome by itself
            await run.stop_driving()
            if run.is_unwinding or run.replay.broken_rule or self.stop_reason is not None:
                return
            try:
                has_failed = error is not None and self._judge(error).outcome == "failed"
                await run.finish(failure=error if has_failed else None)
                if error is not None and has_failed:
                    self._advice = await run.why_retry_failed(error)
            except Exception as problem:  # the handler has ended, and what it came to stands
                log.warning(
                    "the last steps of %s could not be recorded: %s", self, describe(problem)
                )

    def _judge(self, error: BaseException) -> Verdict:
        if self._postponement or self._run is None or self.stop_reason is Stop.TIMEOUT:
            return self._postponement or super()._judge(error)
        run = self._run
        if run.suspension and not run.replay.broken_rule:
            if not (run.is_mended or self.is_suspension(error) or isinstance(error, WorkflowError)):
                self.context.log.warning("as it was suspended, it raised %s", describe(error))
            self.error = None
            return Verdict("suspended", run.suspension.delay / 1_000)
        if run.replay.may_be_newer and self.job.unknown_for < UNKNOWN_PATIENCE * 1_000:
            self.error = None
            return deferral(self.job, str(run.replay.broken_rule))
        if isinstance(run.error, QueueUnavailable | WriteRefused):  # no fault of the job's
            self.error = None
            return Verdict("interrupted", _OUTAGE_PAUSE, describe(run.error))
        self.error = error = run.replay.broken_rule or run.error or error
        # A step has had its own retries, and a replay would only meet the same failure.
        if isinstance(error, WorkflowError) or run.replay.failures.is_given(error):
            return super()._judge(Permanent(error))
        return super()._judge(error)

    def _settle(self, verdict: Verdict) -> None:
        if self._advice and verdict.outcome == "failed":
            cause = shorten(verdict.error or "", MAX_ERROR_LENGTH - len(self._advice) - len("; "))
            verdict = verdict._replace(error=f"{cause}; {self._advice}")
            if self.error is not None:  # which the harness raises, and Sentry reports
                self.error.add_note(self._advice)
        settlement = non_success(self.context, self.token, verdict, self.error)
        if self._run and self._run.suspension and verdict.outcome == "suspended":
            settlement = settlement._replace(result=self._run.suspension.awaited.encode())
        self.verdict, self.settlement = verdict, settlement
