"""One attempt at one job: from a claimed job, through its handler, to a settlement."""

import asyncio
import inspect
import math
import time
from contextlib import suppress
from functools import partial
from typing import Any

from forj.core.context import Context, current_context, set_deadline
from forj.core.durations import format_duration
from forj.core.errors import InvalidPayload
from forj.core.outcomes import Permanent, Verdict, describe, judge
from forj.core.records import Outcome
from forj.core.text import printable
from forj.drivers.protocol.jobs import ClaimedJob, Settlement
from forj.worker.execution.environment import Environment
from forj.worker.execution.middleware import call_through
from forj.worker.execution.newer_payloads import judge_newer
from forj.worker.execution.settlements import NO_RESULT, Result, judge_unknown, non_success, success
from forj.worker.execution.stopping import Stop, Stoppable
from forj.worker.execution.subprocesses import Subprocesses, died_of_a_stop_signal
from forj.worker.wiring.handlers import Handler
from forj.worker.wiring.registry import Call
from forj.worker.wiring.scopes import LeaseHolder, current_attempt

_UNAWAITED = "the handler returned a coroutine that never ran; await it in an `async def` handler"
_SUCCEEDED = Verdict("succeeded")
_SIGNAL_LAG = 0.2  # seconds by which the worker may hear a signal later than its children do


class Attempt(Stoppable):
    is_workflow = False

    def __init__(
        self, job: ClaimedJob, token: str, queue: str, leases: LeaseHolder, environment: Environment
    ) -> None:
        Stoppable.__init__(self)  # quicker than `super()`, and this runs for every job
        self.job = job
        self.verdict = _SUCCEEDED  # unless `_settle` says otherwise
        self.deadline = math.inf  # until it begins
        self.took = 0.0  # seconds, once it has ended
        self.has_slot = True  # until it ends, or hangs and has its slot taken away
        self.is_reported = False  # whether the `OutcomeReporter` has been told that it is settled
        self.error: BaseException | None = None
        self._result: Result | None = None
        self.token = token
        self.leases = leases
        self.started_at = time.monotonic()  # and again when it begins
        self._environment = environment
        header, application = job.header, environment.application
        handler = application.handlers.get(header.name) or application.find_handler(header.name)
        self._handler = handler
        name, timeout = header.name, header.timeout
        if handler is not None:
            name = handler.spec.name
            if timeout is None:
                timeout = handler.spec.timeout
        self._timeout = environment.default_timeout if timeout is None else timeout
        self.context = Context(job.id, name, queue, job.attempt, header)

    def __str__(self) -> str:
        return printable(f"{self.context.name} (job {self.job.id})")

    @property
    def is_known(self) -> bool:
        """Whether this worker has a handler for the job."""
        return self._handler is not None

    @property
    def outcome(self) -> Outcome:
        """Once it has ended: what the job's history will call it."""
        return "lost" if self.stop_reason is Stop.LEASE_LOST else self.verdict.outcome

    async def run(self) -> None:
        """Call the handler, and set `settlement` whatever it returns or raises."""
        handler, self.started_at = self._handler, time.monotonic()
        if handler is None:
            self._settle(judge_unknown(self.job))
            return
        is_newer = self.job.header.revision > handler.spec.revision
        if is_newer and (deferral := judge_newer(self.job, handler.entry.types)):
            self._settle(deferral)
            return
        self.task = asyncio.current_task()
        as_current = current_attempt.set(self)
        as_context = current_context.set(self.context)
        if self._timeout:
            self.deadline = self.started_at + self._timeout
            set_deadline(self.context, time.time() + self._timeout)
        try:
            if self.stop_reason is None:
                await self._call_handler(handler)
        except BaseException as error:
            # Not `isinstance`, which asks the exception for its `__class__`, and so may raise.
            if type(error) is GeneratorExit and self._is_being_collected():
                raise  # the loop is gone, and the lease will bring the job back
            self.error = error
        current_attempt.reset(as_current)  # or the task and this would keep each other alive
        current_context.reset(as_context)

        if self.error is None and (self.stop_reason is None or self._has_committed):
            self.settlement = success(self.context, self.token, self._result or NO_RESULT)
        else:
            await self._end_without_success()
        if self.subprocesses is not None:
            self.subprocesses.release()

    async def _call_handler(self, handler: Handler) -> None:
        if self.job.header.refusal:
            raise Permanent(self.job.header.refusal)
        call = handler.call or await handler.open()
        try:
            payload = handler.entry.types.payload.decode(self.job.payload)
        except InvalidPayload as error:
            raise Permanent(error) from None
        self.context.payload = payload
        middleware = self._environment.application.middleware
        needs_result = handler.entry.result is not None
        if middleware and handler.takes_middleware:
            call_afresh = partial(self._call_afresh, handler, call, payload)
            value = await call_through(middleware, self.context, call_afresh, needs_result)
        elif handler.is_async:
            value = await call(payload, self.context)
        else:
            value = await self._call_in_thread(call, payload)
        # With job-scoped providers `_result` is already set, since the generated call passes the
        # value to `accept` before they commit.
        if self._result is None and (value is not None or needs_result):
            self.accept(value)

    async def _call_afresh(self, handler: Handler, call: Call[Any, Any], payload: object) -> object:
        """For middleware, which may give up on one call of the handler and make another."""
        self._is_closing, self._has_committed, self._result = False, False, None
        self.context.cancelled = self.stop_reason is not None
        if handler.is_async:
            return await call(payload, self.context)
        return await self._call_in_thread(call, payload)

    async def _call_in_thread(self, call: Call[Any, Any], payload: object) -> object:
        threads = self._environment.threads
        self._thread_call = thread_call = threads.start(call, payload, self.context)
        try:
            await thread_call.done
        except asyncio.CancelledError:
            # A middleware has stopped waiting. The job must not be retried while its thread runs.
            self.context.cancelled = True
            while not thread_call.has_returned and not threads.is_closed:
                await asyncio.sleep(0.01)
            raise
        finally:
            if thread_call.has_returned:
                self._thread_call = None
        if thread_call.error is not None:
            raise thread_call.error
        return thread_call.value

    def accept(self, result: object) -> None:
        """Encode the handler's result. A bad one fails the job, since a retry would repeat it."""
        assert self._handler is not None
        entry = self._handler.entry
        if inspect.iscoroutine(result):
            result.close()
            raise Permanent(_UNAWAITED)
        if self.stop_reason is not None and not self._has_committed:
            return  # a stopped handler may return anything, and it is ignored
        if entry.result is None:
            self._result = NO_RESULT
            return
        max_bytes = self._environment.application.settings.max_payload_bytes
        try:
            data, secrets, change = entry.types.result.encode_loosely(result, max_bytes)
        except Exception as error:
            raise Permanent(error) from None
        if change:  # no reason to fail work that is done
            self.context.log.warning("the result will not be read unchanged: %s", change)
        self._result = (data, secrets)

    def is_suspension(self, error: BaseException) -> bool:
        """Whether an exception only unwinds a workflow that waits."""
        return False

    def timeout_error(self) -> TimeoutError:
        return TimeoutError(f"the attempt took more than {format_duration(self._timeout)}")

    def child_processes(self) -> Subprocesses:
        if self.subprocesses is None:
            self.subprocesses = Subprocesses(self._environment.subprocess_log)
        return self.subprocesses

    def hand_back(self) -> Settlement:
        """Stop the attempt and settle it now, unless it has ended. Any thread may call this."""
        self.stop(Stop.SHUTDOWN)
        if self.settlement is None:
            self._settle_stopped()
        assert self.settlement is not None
        return self.settlement

    async def _end_without_success(self) -> None:
        try:
            with suppress(asyncio.CancelledError):
                await self._clean_up_subprocesses()
            if self.stop_reason is not None:
                self._settle_stopped()
            elif self.error is not None:
                self._settle(self._judge(self.error))
        except GeneratorExit:
            raise
        except BaseException as error:  # the handler's exception has raised when it was examined
            self.error = None
            self._settle(Verdict("failed", error=describe(error)))

    async def _clean_up_subprocesses(self) -> None:
        # A signal that stops the worker may kill the handler's children too. That is no fault of
        # the job's, so it is handed back instead of failed.
        if self.stop_reason is None and died_of_a_stop_signal(self.subprocesses, self.error):
            if not self._environment.is_stopping():
                await asyncio.sleep(_SIGNAL_LAG)
            if self._environment.is_stopping() and self.stop_reason is None:
                self.stop_reason = Stop.SHUTDOWN
        if self.stop_reason is not None and self.subprocesses is not None:
            await self.subprocesses.end()

    def _settle_stopped(self) -> None:
        """Settle an attempt that was told to stop, whether or not its handler has returned."""
        if self._has_committed and self._result is not None:
            self.error = None
            self.settlement = success(self.context, self.token, self._result)
            return
        if self.subprocesses is not None:
            self.subprocesses.kill()
        if self.stop_reason is Stop.TIMEOUT:
            timeout = self.timeout_error()
            # The traceback of the cancellation shows where the handler was.
            where = None if self.error is None else self.error.__traceback__
            self.error = timeout.with_traceback(where)
            self._settle(self._judge(timeout))
            return
        self.error = None
        self._settle(Verdict("cancelled" if self.stop_reason is Stop.CANCELLED else "interrupted"))

    def _judge(self, error: BaseException) -> Verdict:
        """Decide between a retry, a snooze and a failure."""
        assert self._handler is not None
        return judge(
            error,
            attempt=self.job.attempt,
            retries=self.job.header.retries,
            backoff=self.job.header.backoff or self._handler.spec.backoff,
            permanent=self._handler.entry.permanent,
        )

    def _settle(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.settlement = non_success(self.context, self.token, verdict, self.error)

    def _is_being_collected(self) -> bool:
        """Whether the garbage collector is closing the task, because its loop has gone."""
        assert self.task is not None
        return asyncio.current_task(self.task.get_loop()) is not self.task
