"""Handles: ask after a job that has been dispatched."""

import asyncio
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, TypeVar, cast

from forj.client.kinds import JobKind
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

    def _pauses(self, timeout: Duration | None) -> Iterator[float]:
        """The waits before each look at the job: short at first, since most jobs are."""
        limit = float("inf") if timeout is None else to_seconds(timeout, "timeout")
        give_up_at = time.monotonic() + limit
        yield 0
        pause = 0.002
        while (left := give_up_at - time.monotonic()) > 0:
            yield min(pause, left)
            pause = min(pause * 1.5, 0.25)

    def _timed_out(self, timeout: Duration | None, record: JobRecord) -> TimeoutError:
        waited = format_duration(to_seconds(timeout, "timeout"))
        hint = f'; is a worker running the queue "{self._queue.name}"?'
        return TimeoutError(
            f"job {self.id!r} is still {record.status} after {waited}"
            + (hint if record.status is Status.Waiting else "")
        )


class Handle(BaseHandle[R_co]):
    """A dispatched job, for async code."""

    __slots__ = ()

    async def status(self) -> Status:
        return (await self._call(self._fetch)).status

    async def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the result. Raises `JobFailed`, `JobCancelled` or `TimeoutError`."""
        for pause in self._pauses(timeout):
            await asyncio.sleep(pause)
            record = await self._call(self._fetch)
            if record.status in ENDED_STATUSES:
                return self._unwrap(record)
        raise self._timed_out(timeout, record)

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
        for pause in self._pauses(timeout):
            time.sleep(pause)
            record = self._fetch()
            if record.status in ENDED_STATUSES:
                return self._unwrap(record)
        raise self._timed_out(timeout, record)

    def progress(self) -> Progress | None:
        """What the handler last gave `ctx.progress`, as `done` and `total`."""
        return self._fetch().progress

    def cancel(self) -> bool:
        """Cancel the job, or ask its worker to. False if it had already ended."""
        return self._cancel()
