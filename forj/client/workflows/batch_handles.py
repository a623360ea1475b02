"""A dispatched batch: its counts, its results and its cancellation."""

import asyncio
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from forj.client.kinds import JobKind
from forj.client.transactions import following
from forj.client.workflows.batch_members import cancel_members, member_errors, member_jobs
from forj.client.workflows.batch_record import BatchRecord
from forj.client.workflows.batch_results import Results
from forj.client.workflows.chain_handles import polling_rounds
from forj.core.durations import Duration, format_duration, to_seconds
from forj.core.errors import JobCancelled, JobFailed, JobNotFound
from forj.queues.batch_states import BatchCounts, BatchState, Ending

if TYPE_CHECKING:
    import typing_extensions

    # So that `forj.BatchHandle` needs no argument. Python has defaults only from 3.13.
    R_co = typing_extensions.TypeVar("R_co", covariant=True, default=Any)
else:
    R_co = TypeVar("R_co", covariant=True)

_Test = Callable[[BatchState], bool]

_MOST_ERRORS = 100


def _has_ended(state: BatchState) -> bool:
    return state.has_ended


def _is_decided(state: BatchState) -> bool:
    return state.has_succeeded or bool(state.failed or state.error)


class _BaseBatchHandle(Generic[R_co]):
    def __init__(
        self,
        record: BatchRecord,
        kind_named: Callable[[str], JobKind],
        chosen_id: str | None = None,
        duplicate: bool = False,
    ) -> None:
        self.id = chosen_id or record.key
        """The batch's id. `jobs.batches.get(id)` gives this handle back, in any process."""
        self.duplicate = duplicate
        """Whether the dispatch found a batch with its id, and so added nothing."""
        self._record = record
        self._kind_named = kind_named

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id!r}>"

    def _state(self) -> BatchState:
        if state := self._record.state():
            return state
        raise JobNotFound(f"no batch {self.id!r} is stored: retention has removed it")

    def _poll(self) -> BatchState:
        state = self._state()
        if following(self._record.manager):
            # The harness tells a test that waits without draining, when it reads a job too often.
            member_jobs(self._record, state, islice(state.members("pending"), 1))
        return state

    def _next_pause(
        self,
        rounds: Iterator[tuple[float | None, float]],
        state: BatchState,
        timeout: Duration | None,
    ) -> float:
        for seconds_left, pause in rounds:
            return min(pause, seconds_left or pause)
        counts, waited = state.counts, format_duration(to_seconds(timeout, "timeout"))
        raise TimeoutError(
            f"the batch {self.id!r} has {counts.pending:,} of {counts.total:,} members pending "
            f"after {waited}"
        )

    def _errors(self) -> dict[str, str]:
        return member_errors(self._record, self._state(), _MOST_ERRORS)

    def _results(self, state: BatchState) -> Results[Any]:
        if state.is_cancelled:
            raise JobCancelled(f"the batch {self.id!r} was cancelled")
        if state.error:
            raise JobFailed(self.id, state.error)
        for job_id, error in member_errors(self._record, state, 1).items():
            if state.status_of(next(state.members("failed", "cancelled"))) == "cancelled":
                raise JobCancelled(f"job {job_id!r} of the batch {self.id!r} did not run: {error}")
            raise JobFailed(job_id, error)
        return self._record.results(state, self._decode)

    def _decode(self, ending: Ending) -> object:
        if not ending.name:
            return None
        return self._kind_named(ending.name).types.result.decode(ending.result)

    def _cancel(self) -> bool:
        if self._state().has_ended:
            return False
        state = self._record.mark_cancelled()
        if state is None or not state.is_cancelled:
            return False
        cancel_members(self._record, state)
        return True


class BatchHandle(_BaseBatchHandle[R_co]):
    """A dispatched batch, for async code. Its type parameter is a member's result.

    Every method asks the store, and raises `JobNotFound` once retention has removed the batch.
    """

    async def counts(self) -> BatchCounts:
        """How many members have succeeded, have failed or were cancelled, or are pending."""
        return (await asyncio.to_thread(self._state)).counts

    async def errors(self) -> dict[str, str]:
        """Why members have failed, were cancelled or have expired: the first 100, by their ids."""
        return await asyncio.to_thread(self._errors)

    async def wait(self, timeout: Duration | None = None) -> BatchCounts:
        """Wait until every member has ended, in whatever way. It does not wait for `then`.

        Args:
            timeout: How long to wait. None waits for ever, and 0 only looks.

        Raises:
            TimeoutError: Members are still pending. They are not cancelled.
        """
        return (await self._until(_has_ended, timeout)).counts

    async def results(self, timeout: Duration | None = None) -> Results[R_co]:
        """Wait until every member has succeeded, and return their results in the members' order.

            for thumbnail in await batch.results(timeout="5m"): ...

        Raises:
            JobFailed: A member has failed, or the batch's dispatch was cut short.
            JobCancelled: A member or the batch was cancelled.
            TimeoutError: Members are still pending. They are not cancelled.
        """
        state = await self._until(_is_decided, timeout)
        return await asyncio.to_thread(self._results, state)

    async def cancel(self) -> bool:
        """Cancel every member that has not ended. Returns False if all had.

        `then` never fires after this, and `on_failure` does, unless it has already.
        """
        return await asyncio.to_thread(self._cancel)

    async def _until(self, is_over: _Test, timeout: Duration | None) -> BatchState:
        rounds = polling_rounds(None if timeout is None else to_seconds(timeout, "timeout"))
        while not is_over(state := await asyncio.to_thread(self._poll)):
            pause = self._next_pause(rounds, state, timeout)
            await asyncio.sleep(pause)
        return state


class SyncBatchHandle(_BaseBatchHandle[R_co]):
    """A dispatched batch, for blocking code. Its type parameter is a member's result.

    Every method asks the store, and raises `JobNotFound` once retention has removed the batch.
    """

    def counts(self) -> BatchCounts:
        """How many members have succeeded, have failed or were cancelled, or are pending."""
        return (self._state()).counts

    def errors(self) -> dict[str, str]:
        """Why members have failed, were cancelled or have expired: the first 100, by their ids."""
        return self._errors()

    def wait(self, timeout: Duration | None = None) -> BatchCounts:
        """Wait until every member has ended, in whatever way. It does not wait for `then`.

        Args:
            timeout: How long to wait. None waits for ever, and 0 only looks.

        Raises:
            TimeoutError: Members are still pending. They are not cancelled.
        """
        return (self._until(_has_ended, timeout)).counts

    def results(self, timeout: Duration | None = None) -> Results[R_co]:
        """Wait until every member has succeeded, and return their results in the members' order.

            for thumbnail in batch.results(timeout="5m"): ...

        Raises:
            JobFailed: A member has failed, or the batch's dispatch was cut short.
            JobCancelled: A member or the batch was cancelled.
            TimeoutError: Members are still pending. They are not cancelled.
        """
        state = self._until(_is_decided, timeout)
        return self._results(state)

    def cancel(self) -> bool:
        """Cancel every member that has not ended. Returns False if all had.

        `then` never fires after this, and `on_failure` does, unless it has already.
        """
        return self._cancel()

    def _until(self, is_over: _Test, timeout: Duration | None) -> BatchState:
        rounds = polling_rounds(None if timeout is None else to_seconds(timeout, "timeout"))
        while not is_over(state := self._poll()):
            pause = self._next_pause(rounds, state, timeout)
            time.sleep(pause)
        return state
