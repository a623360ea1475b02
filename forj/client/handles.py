"""Handles: ask after a job that has been dispatched."""

import asyncio
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Generic, TypeVar, cast

from forj.client.kinds import JobKind
from forj.client.waiting import Wait, waiting
from forj.core.durations import Duration, format_duration, to_seconds
from forj.core.errors import JobCancelled, JobFailed, JobNotFound
from forj.core.records import ENDED_STATUSES, JobRecord, Progress, Status
from forj.queues.manager import Queue
from forj.queues.store import patiently

R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")


class BaseHandle(Generic[R_co]):
    __slots__ = ("_kind", "_queue", "duplicate", "id")

    def __init__(self, kind: JobKind, queue: Queue, id: str, duplicate: bool = False) -> None:
        self.id = id
        self.duplicate = duplicate
        """Whether the dispatch found this job already stored, and so added nothing."""
        self._kind = kind
        self._queue = queue

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._kind.spec.name} {self.id!r}>"

    def _fetch(self) -> JobRecord:
        queue = self._queue
        (record,) = patiently(partial(queue.store.driver.fetch, queue.physical_name, [self.id]))
        return self._check(record)

    def _check(self, record: JobRecord | None) -> JobRecord:
        queue = self._queue
        if record is None:
            raise JobNotFound(
                f'no job {self.id!r} in the queue "{queue.name}": it was never dispatched '
                "there, or it has ended and its record has been removed"
            )
        if not self._kind.is_named(record.header.name):
            raise JobNotFound(
                f'job {self.id!r} is a "{record.header.name}", not a "{self._kind.spec.name}"'
            )
        return record

    def _cancel(self) -> bool:
        queue = self._queue
        if self._fetch().status in ENDED_STATUSES:
            return False
        if patiently(partial(queue.store.driver.cancel, queue.physical_name, [self.id])):
            return True
        return self._fetch().status is Status.Cancelled  # by this call, if its reply was lost

    def _unwrap(self, record: JobRecord) -> R_co:
        if record.status is Status.Failed:
            raise JobFailed(record.id, record.error or "no error was recorded")
        if record.status is Status.Cancelled:
            raise JobCancelled(f"job {record.id!r} was cancelled")
        return cast(R_co, self._kind.types.result.decode(record.result or b"null"))

    def _wait(self, seconds: float | None) -> JobRecord | Status:
        """Blocks. Returns the job once it has ended, or its status when the time is up."""
        wait = Wait(self.id, self._check)
        if seconds != 0:
            with waiting(self._queue, wait):
                futures.wait([wait.ended], seconds)
        if wait.ended.done():
            return wait.ended.result()
        return wait.status or _ended_or_status(self._fetch())

    async def _wait_async(self, seconds: float | None) -> JobRecord | Status:
        wait = Wait(self.id, self._check)
        if seconds != 0:
            ended = asyncio.wrap_future(wait.ended)
            try:
                with waiting(self._queue, wait):
                    await asyncio.wait([ended], timeout=seconds)
            finally:
                if not ended.cancel():
                    ended.exception()  # or asyncio would say that nobody has seen it
        if wait.ended.done() and not wait.ended.cancelled():
            return wait.ended.result()
        return wait.status or _ended_or_status(await self._queue.store.call(self._fetch))

    def _outcome(self, found: JobRecord | Status, timeout: Duration | None) -> R_co:
        if isinstance(found, Status):
            raise self._timed_out(timeout, found)
        return self._unwrap(found)

    def _timed_out(self, timeout: Duration | None, status: Status) -> TimeoutError:
        waited = format_duration(to_seconds(timeout, "timeout"))
        hint = f'; is a worker running the queue "{self._queue.name}"?'
        return TimeoutError(
            f"job {self.id!r} is still {status} after {waited}"
            + (hint if status is Status.Waiting else "")
        )


def _ended_or_status(record: JobRecord) -> JobRecord | Status:
    return record if record.status in ENDED_STATUSES else record.status


def _seconds(timeout: Duration | None) -> float | None:
    return None if timeout is None else to_seconds(timeout, "timeout")


class Handle(BaseHandle[R_co]):
    """A dispatched job, for async code."""

    __slots__ = ()

    async def status(self) -> Status:
        return (await self._call(self._fetch)).status

    async def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the result. Raises `JobFailed`, `JobCancelled` or `TimeoutError`."""
        return self._outcome(await self._wait_async(_seconds(timeout)), timeout)

    async def progress(self) -> Progress | None:
        """What the handler last gave `ctx.progress`, as `done` and `total`."""
        return (await self._call(self._fetch)).progress

    async def cancel(self) -> bool:
        """Cancel the job, or ask its worker to. False if it had already ended."""
        return await self._call(self._cancel)

    def _call(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        return self._queue.store.call(function)


class SyncHandle(BaseHandle[R_co]):
    """A dispatched job, for blocking code."""

    __slots__ = ()

    def status(self) -> Status:
        return self._fetch().status

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the result. Raises `JobFailed`, `JobCancelled` or `TimeoutError`."""
        return self._outcome(self._wait(_seconds(timeout)), timeout)

    def progress(self) -> Progress | None:
        """What the handler last gave `ctx.progress`, as `done` and `total`."""
        return self._fetch().progress

    def cancel(self) -> bool:
        """Cancel the job, or ask its worker to. False if it had already ended."""
        return self._cancel()
