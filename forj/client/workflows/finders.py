"""Finds a chain or a batch again: by its id, or, in a batch's `then`, by the running job's."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from forj.client.handles import Handle, SyncHandle
from forj.client.kinds import JobKind
from forj.client.workflows.batch_handles import BatchHandle, SyncBatchHandle
from forj.client.workflows.batch_record import BatchRecord, find_batch
from forj.client.workflows.batch_results import Results
from forj.client.workflows.chain_handles import ChainHandle, SyncChainHandle
from forj.client.workflows.chain_record import ChainPlan, find_chain
from forj.core.bounds import check_key
from forj.core.context import Context
from forj.core.errors import InvalidPayload, JobNotFound
from forj.core.outcomes import Permanent
from forj.queues.batch_states import BatchState, Ending
from forj.queues.manager import QueueManager

if TYPE_CHECKING:
    from forj.client.clients import SyncClient

_WHY_NOT = "it was never dispatched, or it has ended and its record has been removed"


class _Finder:
    def __init__(
        self, manager: Callable[[], QueueManager], kind_named: Callable[[str], JobKind]
    ) -> None:
        self._manager = manager
        self._kind_named = kind_named

    def _chain(self, id: str) -> ChainPlan:
        if plan := find_chain(self._manager(), check_key(id, "id")):
            return plan
        raise JobNotFound(f"no chain {id!r} is stored: {_WHY_NOT}")

    def _batch(self, id: str) -> tuple[BatchRecord, BatchState]:
        manager = self._manager()
        if found := find_batch(manager, check_key(id, "id"), manager.queues()):
            return found
        raise JobNotFound(f"no batch {id!r} is stored: {_WHY_NOT}")


class Chains(_Finder):
    """The chains that have been dispatched, for async code."""

    async def get(self, id: str) -> Handle[Any]:
        """The handle of a chain that was dispatched earlier, perhaps by another process.

        Raises:
            JobNotFound: No chain has this id, or retention has removed it.
        """
        return ChainHandle(await asyncio.to_thread(self._chain, id), self._kind_named)


class SyncChains(_Finder):
    """The chains that have been dispatched, for blocking code."""

    def get(self, id: str) -> SyncHandle[Any]:
        """The handle of a chain that was dispatched earlier, perhaps by another process.

        Raises:
            JobNotFound: No chain has this id, or retention has removed it.
        """
        return SyncChainHandle(self._chain(id), self._kind_named)


class Batches(_Finder):
    """The batches that have been dispatched, for async code."""

    async def get(self, id: str) -> BatchHandle[Any]:
        """The handle of a batch that was dispatched earlier, perhaps by another process.

        Raises:
            JobNotFound: No batch has this id, or retention has removed it.
        """
        record, state = await asyncio.to_thread(self._batch, id)
        return BatchHandle(record, self._kind_named, state.chosen_id)


class SyncBatches(_Finder):
    """The batches that have been dispatched, for blocking code."""

    def get(self, id: str) -> SyncBatchHandle[Any]:
        """The handle of a batch that was dispatched earlier, perhaps by another process.

        Raises:
            JobNotFound: No batch has this id, or retention has removed it.
        """
        record, state = self._batch(id)
        return SyncBatchHandle(record, self._kind_named, state.chosen_id)


def batch_results(ctx: Context, client: "SyncClient", annotation: object) -> Results[Any]:
    """The argument for a handler's `forj.Results[annotation]`. Blocks."""
    from forj.core.serialization.codec import Codec

    key, _, role = ctx.id.partition("-")
    record = BatchRecord(client._manager(), ctx.queue, key)
    state = record.state() if role == "then" else None
    if state is None or not state.keeps_results:
        raise Permanent(
            f'"{ctx.name}" takes forj.Results, and this job follows no batch that has any stored; '
            "dispatch it as jobs.batch(steps, then=...)"
        )
    codec = Codec(annotation, f'a result for "{ctx.name}"')

    def decode(ending: Ending) -> object:
        try:
            return codec.decode(ending.result)
        except InvalidPayload as error:  # a retry would meet the same result
            raise Permanent(f"from member {ending.member} of the batch, {error}") from None

    return record.results(state, decode)


async def batch_results_async(
    ctx: Context, client: "SyncClient", annotation: object
) -> Results[Any]:
    """As `batch_results`, for an `async def` handler."""
    return await asyncio.to_thread(batch_results, ctx, client, annotation)
