"""One attempt at one job: from a claimed job to a settlement."""

import asyncio
import enum
import inspect
import math
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from forj.core.context import Context, captured_lines, set_deadline
from forj.core.declarations import Next
from forj.core.durations import format_duration, to_millis
from forj.core.errors import InvalidPayload
from forj.core.outcomes import Permanent, Verdict, describe, format_traceback, judge
from forj.core.records import Outcome, compact_json
from forj.core.text import printable
from forj.drivers.protocol import ClaimedJob, Settlement
from forj.worker.handlers import Handler
from forj.worker.registry import Call, MiddlewareCall
from forj.worker.scopes import UNSET
from forj.worker.threads import HandlerThreads, ThreadCall

# A name that this build does not know may belong to the one that is being rolled out.
_UNKNOWN_PATIENCE = 15 * 60.0
_UNAWAITED = "the handler returned a coroutine that never ran; await it in an `async def` handler"
_SUCCEEDED = Verdict("succeeded")


class Stop(enum.Enum):
    """Why a handler was told to stop. That decides its outcome, whatever it does next."""

    TIMEOUT = enum.auto()
    SHUTDOWN = enum.auto()
    CANCELLED = enum.auto()
    LEASE_LOST = enum.auto()


@dataclass(frozen=True)
class Runner:
    """What the attempts of one worker share."""

    handlers: dict[str, Handler]
    middleware: list[MiddlewareCall]  # the outermost first
    threads: HandlerThreads
    default_timeout: float
    max_result_bytes: int


class Attempt:
    __slots__ = (
        "_handler",
        "_runner",
        "_thread_call",
        "_timeout",
        "context",
        "deadline",
        "error",
        "has_slot",
        "job",
        "settlement",
        "started_at",
        "stop_reason",
        "stopped_at",
        "task",
        "token",
        "verdict",
    )

    def __init__(self, job: ClaimedJob, token: str, queue: str, runner: Runner) -> None:
        self.job = job
        self.token = token
        self._runner = runner
        self._handler = handler = runner.handlers.get(job.header.name)
        timeout = job.header.timeout
        if timeout is None and handler is not None:
            timeout = handler.spec.timeout
        self._timeout = runner.default_timeout if timeout is None else timeout
        self.started_at = time.monotonic()
        self.deadline = math.inf  # until it begins
        name = job.header.name if handler is None else handler.spec.name
        self.context = Context(job.id, name, queue, job.attempt, job.header)
        self.has_slot = True
        self.task: asyncio.Task[None] | None = None  # set once it has begun
        self._thread_call: ThreadCall | None = None
        self.stop_reason: Stop | None = None
        self.stopped_at = math.inf
        self.verdict = _SUCCEEDED
        self.error: BaseException | None = None
        self.settlement: Settlement | None = None  # set once it has ended

    def __str__(self) -> str:
        return printable(f"{self.context.name} (job {self.job.id})")

    @property
    def is_known(self) -> bool:
        return self._handler is not None

    @property
    def outcome(self) -> Outcome:
        """Once it has ended: what the job's history will call it."""
        return "lost" if self.stop_reason is Stop.LEASE_LOST else self.verdict.outcome

    @property
    def is_running(self) -> bool:
        """Whether the handler's code may be at work, whatever the loop has heard of it."""
        if self._thread_call is not None:
            return not self._thread_call.has_returned
        return self.settlement is None and bool(self.task and not self.task.get_loop().is_closed())

    async def run(self) -> None:
        """Leaves a settlement, whatever the handler raises."""
        handler = self._handler
        if handler is None:
            self._settle(self._judge_unknown())
            return
        self.task = asyncio.current_task()
        if self._timeout:
            self.deadline = time.monotonic() + self._timeout
            set_deadline(self.context, time.time() + self._timeout)
        value = None
        try:
            if self.stop_reason is None:
                if self.job.header.refusal:
                    raise Permanent(self.job.header.refusal)
                call = handler.call or await handler.open()
                try:
                    payload = handler.entry.types.payload.decode(self.job.payload)
                except InvalidPayload as error:
                    raise Permanent(error) from None
                if self._runner.middleware and handler.takes_middleware:
                    value = await self._call_through_middleware(handler, call, payload)
                elif handler.is_async:
                    value = await call(payload, self.context)
                else:
                    value = await self._call_in_thread(call, payload)
                if value is not None and inspect.iscoroutine(value):
                    value.close()
                    raise Permanent(_UNAWAITED)
        except GeneratorExit:
            raise  # the loop is gone, and the lease will bring the job back
        except BaseException as error:
            self.error = error

        try:
            if self.stop_reason is not None:
                self.give_up()
            elif self.error is not None:
                self._settle(self._judge(self.error))
            elif handler.entry.result is None:
                fields = (self.job.id, self.token, "succeeded", 0, b"", self._detail({}))
                self.settlement = tuple.__new__(Settlement, fields)  # quicker than its constructor
            else:
                self._succeed(handler, value)
        except BaseException as error:
            # The result, or the exception itself, is unusable; another attempt's would be too.
            self.error = error
            self._settle(Verdict("failed", error=describe(error)))

    def stop(self, reason: Stop) -> None:
        """Tell the handler to stop, unless it has returned. Any thread may call this."""
        has_returned = self._thread_call is not None and self._thread_call.has_returned
        if self.settlement is not None or self.stop_reason is not None or has_returned:
            return
        self.stopped_at = time.monotonic()
        self.stop_reason = reason
        self.context.cancelled = True
        if self.task is not None and not self.task.get_loop().is_closed():
            self.task.get_loop().call_soon_threadsafe(self._cancel_task)

    def interrupt_thread(self) -> None:
        if self._thread_call is not None and not self._thread_call.was_interrupted:
            self._thread_call.interrupt()

    def give_up(self) -> None:
        """Settle a stopped attempt, whether or not its handler has returned."""
        if self.stop_reason is Stop.TIMEOUT:
            timeout = TimeoutError(f"the attempt took more than {format_duration(self._timeout)}")
            # The traceback of the cancellation shows where the handler was.
            self.error = timeout.with_traceback(self.error.__traceback__ if self.error else None)
            self._settle(self._judge(timeout))
            return
        self.error = None
        self._settle(Verdict("cancelled" if self.stop_reason is Stop.CANCELLED else "interrupted"))

    async def _call_through_middleware(
        self, handler: Handler, call: Call[Any, Any], payload: object
    ) -> object:
        """The result is the handler's, whether or not each middleware passes it on."""
        result: object = UNSET

        async def call_handler() -> object:
            nonlocal result
            if handler.is_async:
                result = await call(payload, self.context)
            else:
                result = await self._call_in_thread(call, payload)
            return result

        call_next: Next = call_handler
        for middleware in reversed(self._runner.middleware):
            call_next = partial(middleware, self.context, call_next)
        await call_next()
        if result is UNSET and handler.entry.result is not None:
            raise Permanent("a middleware returned, though the handler had given no result")
        return None if result is UNSET else result

    async def _call_in_thread(self, call: Call[Any, Any], payload: object) -> object:
        thread_call = self._runner.threads.start(partial(call, payload, self.context))
        self._thread_call = thread_call
        try:
            await thread_call.done
        except asyncio.CancelledError:
            # A middleware has stopped waiting. The job is not free until its thread is.
            self.context.cancelled = True
            while not thread_call.has_returned and not self._runner.threads.is_closed:
                await asyncio.sleep(0.01)
            raise
        finally:
            if thread_call.has_returned:
                self._thread_call = None
        if isinstance(thread_call.error, GeneratorExit):  # which would pass for the loop's end
            raise RuntimeError("the handler raised GeneratorExit") from thread_call.error
        if thread_call.error is not None:
            raise thread_call.error
        return thread_call.value

    def _cancel_task(self) -> None:
        # A thread cannot be cancelled, so its task goes on waiting for it.
        if self.task is not None and self._thread_call is None and self.settlement is None:
            self.task.cancel()

    def _succeed(self, handler: Handler, value: object) -> None:
        codec = handler.entry.types.result
        result, secrets, change = codec.encode_loosely(value, self._runner.max_result_bytes)
        if change:  # no reason to fail work that is done
            self.context.log.warning("the result will not be read unchanged: %s", change)
        detail = self._detail({"secrets": secrets} if secrets else {})
        self.settlement = Settlement(self.job.id, self.token, "succeeded", 0, result, detail)

    def _judge(self, error: BaseException) -> Verdict:
        assert self._handler is not None
        header = self.job.header
        return judge(
            error,
            attempt=self.job.attempt,
            retries=header.retries,
            backoff=header.backoff or self._handler.spec.backoff,
            permanent=self._handler.entry.permanent,
        )

    def _judge_unknown(self) -> Verdict:
        waited = self.job.unknown_for / 1_000
        unknown = f'this worker has no handler for "{self.job.header.name}"'
        if waited < _UNKNOWN_PATIENCE:
            return Verdict("deferred", min(max(waited / 2, 1), 30), unknown)
        return Verdict(
            "failed",
            error=f"{unknown}, and none has run it for {format_duration(_UNKNOWN_PATIENCE)}; "
            "deploy a handler with that name or alias, then retry the job",
        )

    def _settle(self, verdict: Verdict) -> None:
        self.verdict = verdict
        detail: dict[str, object] = {}
        if verdict.error is not None:
            detail["error"] = verdict.error
            if self.error is not None:
                detail["traceback"] = format_traceback(self.error)
        self.settlement = Settlement(
            self.job.id,
            self.token,
            verdict.outcome,
            to_millis(verdict.delay),
            detail=self._detail(detail),
        )

    def _detail(self, fields: dict[str, object]) -> str:
        if lines := captured_lines(self.context):
            fields["logs"] = lines
        return compact_json(fields) if fields else "{}"
