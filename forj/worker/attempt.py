"""One attempt at one job: from a claimed job to a settlement."""

import asyncio
import enum
import inspect
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

from forj.core.context import Context, captured_lines, set_deadline
from forj.core.declarations import Next
from forj.core.durations import format_duration, to_millis
from forj.core.errors import AttemptStopped, InvalidPayload
from forj.core.outcomes import Permanent, Verdict, describe, judge
from forj.core.records import JsonPath, Outcome, compact_json
from forj.core.text import printable
from forj.core.tracebacks import format_traceback
from forj.drivers.protocol import ClaimedJob, Settlement
from forj.worker.handlers import Handler
from forj.worker.registry import Call, MiddlewareCall
from forj.worker.scopes import UNSET, current_attempt
from forj.worker.subprocesses import Subprocesses, SubprocessLog, died_of_a_stop_signal
from forj.worker.threads import HandlerThreads, ThreadCall

# A name that this build does not know may belong to the one that is being rolled out.
_UNKNOWN_PATIENCE = 15 * 60.0
_UNAWAITED = "the handler returned a coroutine that never ran; await it in an `async def` handler"
_SUCCEEDED = Verdict("succeeded")
_SIGNAL_LAG = 0.2  # by which the worker may hear a signal later than a child that it has killed

INTERRUPT_AFTER = 0.5  # for a sync handler to see `ctx.cancelled` by itself
STOP_GRACE = 2.0  # for a stopped handler to clean up


class Stop(enum.Enum):
    """Why a handler was told to stop. That decides its outcome, whatever it does next."""

    TIMEOUT = "has timed out"
    SHUTDOWN = "is being handed back, as its worker is stopping"
    CANCELLED = "has been cancelled"
    LEASE_LOST = "has lost its lease"


class Leases(Protocol):
    """Whoever renews an attempt's lease."""

    def may_have_expired(self) -> bool: ...
    def confirm(self) -> None: ...


@dataclass(frozen=True)
class Runner:
    """What the attempts of one worker share."""

    handlers: dict[str, Handler]
    middleware: list[MiddlewareCall]  # the outermost first
    threads: HandlerThreads
    default_timeout: float
    max_result_bytes: int
    is_stopping: Callable[[], bool] = lambda: False
    subprocess_log: SubprocessLog | None = None
    leases: dict[str, Leases] = field(default_factory=dict)  # by queue


class _Result(NamedTuple):
    data: bytes
    secrets: tuple[JsonPath, ...]


_NO_RESULT = _Result(b"", ())


class Attempt:
    __slots__ = (
        "_handler",
        "_has_committed",
        "_is_closing",
        "_result",
        "_runner",
        "_thread_call",
        "_timeout",
        "_was_pressed",
        "context",
        "deadline",
        "error",
        "has_slot",
        "job",
        "settlement",
        "started_at",
        "stop_reason",
        "stopped_at",
        "subprocesses",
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
        self.subprocesses: Subprocesses | None = None
        self._is_closing = self._has_committed = self._was_pressed = False
        self._result: _Result | None = None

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
        as_current = current_attempt.set(self)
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
                if self._result is None and (value is not None or handler.entry.result is not None):
                    self.accept(value)
        except BaseException as error:
            if isinstance(error, GeneratorExit) and not self._is_being_run():
                raise  # the loop is gone, and the lease will bring the job back
            self.error = error
        current_attempt.reset(as_current)  # or the task and this would keep each other alive

        if self.error is None and (self.stop_reason is None or self._has_committed):
            self._succeed()
        else:
            await self._end_badly()
        if self.subprocesses is not None:
            self.subprocesses.release()

    def accept(self, result: object) -> None:
        """Encode the handler's result. One that is unusable would be so in any other attempt."""
        assert self._handler is not None
        entry = self._handler.entry
        if inspect.iscoroutine(result):
            result.close()
            raise Permanent(_UNAWAITED)
        if self.stop_reason is not None and not self._has_committed:
            return  # it will be ignored, so it is no fault if it is half made
        if entry.result is None:
            self._result = _NO_RESULT
            return
        try:
            data, secrets, change = entry.types.result.encode_loosely(
                result, self._runner.max_result_bytes
            )
        except Exception as error:
            raise Permanent(error) from None
        if change:  # no reason to fail work that is done
            self.context.log.warning("the result will not be read unchanged: %s", change)
        self._result = _Result(data, secrets)

    def is_lease_in_doubt(self) -> bool:
        return self._runner.leases[self.context.queue].may_have_expired()

    def confirm_lease(self) -> None:
        """Blocks. Stops the attempt if another worker has taken the job over."""
        self._runner.leases[self.context.queue].confirm()

    def raise_if_stopped(self) -> None:
        if self.context.cancelled or self.stop_reason is not None:
            reason = self.stop_reason.value if self.stop_reason else "was given up by a middleware"
            raise AttemptStopped(f"the attempt {reason}")

    @contextmanager
    def closing_providers(self, error: BaseException | None) -> Iterator[None]:
        """A commit that has begun is let finish, and then counts, even if a stop came meanwhile."""
        self._is_closing = True
        yield
        self._has_committed = error is None

    def child_processes(self) -> Subprocesses:
        if self.subprocesses is None:
            self.subprocesses = Subprocesses(self._runner.subprocess_log)
        return self.subprocesses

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

    def press(self, now: float) -> None:
        """Use more force on an attempt that was told to stop. Call it often, from any thread."""
        waited = now - self.stopped_at
        if self.subprocesses is not None and waited >= INTERRUPT_AFTER:
            self.subprocesses.terminate()
        if self._was_pressed or waited < (STOP_GRACE if self._is_closing else INTERRUPT_AFTER):
            return
        if self._thread_call is not None:
            self._was_pressed = self._thread_call.interrupt()
        elif self._is_closing and self.task and not self.task.get_loop().is_closed():
            self._was_pressed = True
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)

    def give_up(self) -> None:
        """Settle a stopped attempt, whether or not its handler has returned."""
        if self._has_committed and self._result is not None:
            self.error = None
            self._succeed()
            return
        if self.subprocesses is not None:
            self.subprocesses.kill()
        if self.stop_reason is Stop.TIMEOUT:
            timeout = TimeoutError(f"the attempt took more than {format_duration(self._timeout)}")
            # The traceback of the cancellation shows where the handler was.
            where = None if self.error is None else self.error.__traceback__
            self.error = timeout.with_traceback(where)
            self._settle(self._judge(timeout))
            return
        self.error = None
        self._settle(Verdict("cancelled" if self.stop_reason is Stop.CANCELLED else "interrupted"))

    def _is_being_run(self) -> bool:
        """False while the garbage collector closes a task whose loop has gone."""
        assert self.task is not None
        return asyncio.current_task(self.task.get_loop()) is self.task

    async def _end_badly(self) -> None:
        try:
            with suppress(asyncio.CancelledError):
                if self.stop_reason is None and died_of_a_stop_signal(
                    self.subprocesses, self.error
                ):
                    await self._stop_if_worker_does()
                if self.stop_reason is not None and self.subprocesses is not None:
                    await self.subprocesses.end()
            if self.stop_reason is not None:
                self.give_up()
            elif self.error is not None:
                self._settle(self._judge(self.error))
        except GeneratorExit:
            raise
        except BaseException as error:  # the exception itself is unusable, as another's would be
            self.error = None
            self._settle(Verdict("failed", error=describe(error)))

    async def _stop_if_worker_does(self) -> None:
        """A signal that was sent to the worker's children too is no fault of the job's."""
        if not self._runner.is_stopping():
            await asyncio.sleep(_SIGNAL_LAG)
        if self._runner.is_stopping() and self.stop_reason is None:
            self.stop_reason = Stop.SHUTDOWN

    async def _call_through_middleware(
        self, handler: Handler, call: Call[Any, Any], payload: object
    ) -> object:
        """The result is the handler's, whether or not each middleware passes it on."""
        result: object = UNSET

        async def call_handler() -> object:
            nonlocal result
            # A middleware may call again, after it has given up on the last call.
            self._is_closing, self._has_committed, self._result = False, False, None
            self.context.cancelled = self.stop_reason is not None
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
        if thread_call.error is not None:
            raise thread_call.error
        return thread_call.value

    def _cancel_task(self) -> None:
        # A thread cannot be cancelled, so its task goes on waiting for it.
        is_cancellable = self._thread_call is None and not self._is_closing
        if self.task is not None and is_cancellable and self.settlement is None:
            self.task.cancel()

    def _succeed(self) -> None:
        data, secrets = self._result or _NO_RESULT
        detail = self._detail({"secrets": secrets} if secrets else {})
        fields = (self.job.id, self.token, "succeeded", 0, data, detail)
        self.settlement = tuple.__new__(Settlement, fields)  # quicker than its constructor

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
