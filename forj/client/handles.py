"""Handles: the way back to a dispatched job, for its status, progress and result."""

import asyncio
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any, Generic, TypeVar, cast, overload

from forj.client.flows.signals import encode_signal, send_signal
from forj.client.kinds import JobKind
from forj.client.waiting import Waiter, waiting
from forj.core.context import current, raise_if_suspended
from forj.core.durations import Duration, format_duration, to_seconds
from forj.core.errors import InvalidOption, JobCancelled, JobFailed, JobNotFound
from forj.core.quoting import quoted
from forj.core.records import ENDED_STATUSES, JobRecord, Progress, Status
from forj.core.signals import Signal
from forj.drivers.protocol.journal import NewEntry
from forj.queues.manager import Queue
from forj.queues.store import with_retries

R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")


class BaseHandle(Generic[R_co]):
    """The work behind both kinds of handle. All but `_wait_async` blocks."""

    __slots__ = ("_kind", "_queue", "duplicate", "id")

    def __init__(self, kind: JobKind, queue: Queue, id: str, duplicate: bool = False) -> None:
        self.id = id
        """The job's id. `jobs.<job>.handle(id)` gives this handle back, in any process."""
        self.duplicate = duplicate
        """Whether the dispatch found this job already stored, and so added nothing."""
        self._kind = kind
        self._queue = queue

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._kind.spec.name} {self.id!r}>"

    def _fetch(self) -> JobRecord:
        (record,) = with_retries(self._queue.inspector.fetch, [self.id])
        return self._check(record)

    def _check(self, record: JobRecord | None) -> JobRecord:
        if record is None:
            raise JobNotFound(
                f'no job {self.id!r} in the queue "{self._queue.name}": it was never dispatched '
                "there, its transaction has not committed, or it has ended and been removed"
            )
        if not self._kind.is_named(record.header.name):
            raise JobNotFound(
                f'job {self.id!r} is a "{record.header.name}", not a "{self._kind.spec.name}"'
            )
        return record

    def _cancel(self) -> bool:
        if self._fetch().status in ENDED_STATUSES:
            return False
        if with_retries(self._queue.jobs.cancel, [self.id]):
            return True
        # If the first try's reply was lost, its repeat has found the job already cancelled.
        return self._fetch().status is Status.Cancelled

    def _encode_signal(self, signal: Signal[Any], value: object, id: str | None) -> NewEntry:
        if not isinstance(signal, Signal):
            raise InvalidOption(f"signal() takes a forj.Signal, not {quoted(signal)}")
        if context := current():
            raise_if_suspended(context)
        return encode_signal(self._kind, signal.name, value, id)

    def _send_signal(self, signal: NewEntry) -> bool:
        self._fetch()  # which raises if the id is another kind of job's
        return send_signal(self._queue, self.id, signal)

    def _wait(self, seconds: float | None) -> JobRecord:
        """Block until the job has ended or the time is up, and return it as it was last seen."""
        waiter = Waiter(self.id, self._check)
        if seconds != 0:
            with waiting(self._queue, waiter):
                futures.wait([waiter.ended], seconds)
        if waiter.ended.done():
            return waiter.ended.result()
        return waiter.last_seen() or self._fetch()

    async def _wait_async(self, seconds: float | None) -> JobRecord:
        waiter = Waiter(self.id, self._check)
        if seconds != 0:
            ended = asyncio.wrap_future(waiter.ended)
            try:
                with waiting(self._queue, waiter):
                    await asyncio.wait([ended], timeout=seconds)
            finally:
                if not ended.cancel():
                    ended.exception()  # or asyncio would log that it was never retrieved
        if waiter.ended.done() and not waiter.ended.cancelled():
            return waiter.ended.result()
        return waiter.last_seen() or await self._queue.store.call(self._fetch)

    def _result(self, record: JobRecord, timeout: Duration | None) -> R_co:
        """The result of a job that has been waited for, or the reason why there is none."""
        if record.status is Status.Succeeded:
            return cast(R_co, self._kind.types.result.decode(record.result or b"null"))
        if record.status is Status.Failed:
            raise JobFailed(record.id, record.error or "no error was recorded")
        if record.status is Status.Cancelled:
            reason = f": {record.error}" if record.has_expired else ""
            raise JobCancelled(f"job {record.id!r} was cancelled{reason}")
        waited = format_duration(to_seconds(timeout, "timeout"))
        message = f"job {self.id!r} is still {record.status} after {waited}"
        if record.status is Status.Waiting:
            message += f'; is a worker running the queue "{self._queue.name}"?'
        raise TimeoutError(message)


def _seconds(timeout: Duration | None) -> float | None:
    return None if timeout is None else to_seconds(timeout, "timeout")


class Handle(BaseHandle[R_co]):
    """A dispatched job, for async code. Its type parameter is the job's result.

        handle = await jobs.reports_generate.dispatch(request)
        report = await handle.result(timeout="1m")

    Every method asks the store. It raises `JobNotFound` once retention has removed the job, and
    `QueueUnavailable` if the store cannot be reached.
    """

    __slots__ = ()

    async def status(self) -> Status:
        """Whether the job is Waiting, Scheduled, Running, Succeeded, Failed or Cancelled."""
        return (await self._call(self._fetch)).status

    async def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the job to end, and return what its handler returned.

        Args:
            timeout: How long to wait. None waits for ever, and 0 only looks.

        Raises:
            JobFailed: The job has failed, and has no retries left.
            JobCancelled: The job was cancelled, or has expired.
            TimeoutError: The job has not ended in time. It is not cancelled, and may still run.
        """
        return self._result(await self._wait_async(_seconds(timeout)), timeout)

    async def progress(self) -> Progress | None:
        """What the handler last gave `ctx.progress`, as `done` and `total`; or None."""
        return (await self._call(self._fetch)).progress

    async def cancel(self) -> bool:
        """Cancel the job. Returns False if it had already ended.

        If it is running, its worker tells the handler to stop within about a second.
        """
        return await self._call(self._cancel)

    @overload
    async def signal(self, signal: Signal[None], *, id: str | None = None) -> bool: ...
    @overload
    async def signal(self, signal: Signal[T], value: T, *, id: str | None = None) -> bool: ...

    async def signal(
        self, signal: Signal[Any], value: object = None, *, id: str | None = None
    ) -> bool:
        """Send a signal to a workflow. It is kept until the workflow waits for it.

            await jobs.orders_fulfil.handle("order-1").signal(APPROVAL, Approval(by="ops"))

        If a signal of this kind with the same `id` came before, it adds nothing, and returns False.

        Raises:
            JobEnded: The workflow has succeeded, has failed or was cancelled.
            InvalidOption: The job does not declare this signal.
            InvalidPayload: The value does not fit the signal's type.
        """
        return await self._call(partial(self._send_signal, self._encode_signal(signal, value, id)))

    def _call(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        return self._queue.store.call(function)


class SyncHandle(BaseHandle[R_co]):
    """A dispatched job, for blocking code. Its type parameter is the job's result.

        handle = jobs.reports_generate.dispatch(request)
        report = handle.result(timeout="1m")

    Every method asks the store. It raises `JobNotFound` once retention has removed the job, and
    `QueueUnavailable` if the store cannot be reached.
    """

    __slots__ = ()

    def status(self) -> Status:
        """Whether the job is Waiting, Scheduled, Running, Succeeded, Failed or Cancelled."""
        return self._fetch().status

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the job to end, and return what its handler returned.

        Args:
            timeout: How long to wait. None waits for ever, and 0 only looks.

        Raises:
            JobFailed: The job has failed, and has no retries left.
            JobCancelled: The job was cancelled, or has expired.
            TimeoutError: The job has not ended in time. It is not cancelled, and may still run.
        """
        return self._result(self._wait(_seconds(timeout)), timeout)

    def progress(self) -> Progress | None:
        """What the handler last gave `ctx.progress`, as `done` and `total`; or None."""
        return self._fetch().progress

    def cancel(self) -> bool:
        """Cancel the job. Returns False if it had already ended.

        If it is running, its worker tells the handler to stop within about a second.
        """
        return self._cancel()

    @overload
    def signal(self, signal: Signal[None], *, id: str | None = None) -> bool: ...
    @overload
    def signal(self, signal: Signal[T], value: T, *, id: str | None = None) -> bool: ...

    def signal(self, signal: Signal[Any], value: object = None, *, id: str | None = None) -> bool:
        """Send a signal to a workflow. It is kept until the workflow waits for it.

            jobs.orders_fulfil.handle("order-1").signal(APPROVAL, Approval(by="ops"))

        If a signal of this kind with the same `id` came before, it adds nothing, and returns False.

        Raises:
            JobEnded: The workflow has succeeded, has failed or was cancelled.
            InvalidOption: The job does not declare this signal.
            InvalidPayload: The value does not fit the signal's type.
        """
        return self._send_signal(self._encode_signal(signal, value, id))
