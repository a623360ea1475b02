"""A chain's handle, which answers for whichever step the chain has reached."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from forj.client.handles import BaseHandle, Handle, SyncHandle
from forj.client.kinds import JobKind
from forj.client.workflows.chain_record import ChainPlan, plan_in, update_chains
from forj.client.workflows.follow_ups import send_once
from forj.core.durations import LONGEST, to_millis
from forj.core.errors import InvalidOption, JobNotFound
from forj.core.records import ENDED_STATUSES, Header, JobRecord, Status
from forj.core.signals import Signal
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.journal import NewEntry
from forj.queues.store import with_retries

T = TypeVar("T")


class _BaseChainHandle(BaseHandle[Any]):
    def __init__(
        self, plan: ChainPlan, kind_named: Callable[[str], JobKind], duplicate: bool = False
    ) -> None:
        self._plan = plan
        self._steps = [
            BaseHandle[Any](kind, kind.queue(), plan.job_id(number))
            for number, kind in enumerate(map(kind_named, plan.names), 1)
        ]
        last = self._steps[-1]
        super().__init__(last._kind, last._queue, plan.id, duplicate)

    def _furthest(self, continued: str | None = None) -> tuple[BaseHandle[Any], JobRecord]:
        """The last step that has been dispatched, and its job."""
        for step in reversed(self._steps):
            try:
                record = step._fetch()
            except JobNotFound:
                continue
            if record.status is not Status.Succeeded or step is self._steps[-1]:
                return step, record
            # This step has succeeded, and the next is not there. Either it has yet to be sent;
            # or it was sent just now, so look once more; or retention has removed it.
            if with_retries(step._queue.inspector.stats).continuations:
                return step, replace(record, status=Status.Waiting)
            if continued != record.id:
                return self._furthest(continued=record.id)
            break
        raise JobNotFound(f"the latest step of the chain {self.id!r} is no longer stored")

    def _fetch(self) -> JobRecord:
        return self._furthest()[1]

    def _wait(self, seconds: float | None) -> JobRecord:
        """Wait for one step after another. If a step has gone, `_furthest` says what that means."""
        step, record = self._furthest()
        for seconds_left, pause in polling_rounds(seconds):
            if record.status in ENDED_STATUSES:
                break
            with suppress(JobNotFound):
                step._wait(seconds_left)
            time.sleep(pause)
            step, record = self._furthest()
        return record

    def _encode_signal(self, signal: Signal[Any], value: object, id: str | None) -> NewEntry:
        raise InvalidOption("a chain takes no signals; make it a workflow, with a flow.run a step")

    def _cancel(self) -> bool:
        current, record = self._furthest()
        if record.status in ENDED_STATUSES:
            return False
        if plan_in(record.header.follow_up):
            mark = partial(replace, is_cancelled=True)
            update_chains(self._kind.manager(), self._plan.home, [(self._plan, mark)])
        was_cancelled = current._cancel()
        # That step may succeed all the same. So take the next step's id with a placeholder, and
        # cancel that. If the real step got there first, cancel it and try the one after it.
        for step in self._steps[self._steps.index(current) + 1 :]:
            header = Header(step._kind.spec.name)
            placeholder = NewJob(step.id, header, b"null", delay=to_millis(LONGEST))
            has_taken_id = send_once(step._queue, [placeholder])
            with suppress(JobNotFound):  # it was sent long ago, and retention has removed it
                was_cancelled = step._cancel()
            if has_taken_id:
                break
        return was_cancelled


class ChainHandle(_BaseChainHandle, Handle[Any]):
    async def _wait_async(self, seconds: float | None) -> JobRecord:
        """As `_wait`. Running that in a thread would hold one for as long as the chain takes."""
        step, record = await self._call(self._furthest)
        for seconds_left, pause in polling_rounds(seconds):
            if record.status in ENDED_STATUSES:
                break
            with suppress(JobNotFound):
                await step._wait_async(seconds_left)
            await asyncio.sleep(pause)
            step, record = await self._call(self._furthest)
        return record

    def _call(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        # Not on any one store's I/O thread, since the steps may be in several stores.
        return asyncio.get_running_loop().run_in_executor(None, function)


class SyncChainHandle(_BaseChainHandle, SyncHandle[Any]):
    pass


def polling_rounds(seconds: float | None) -> Iterator[tuple[float | None, float]]:
    """Until the time is up, yield the seconds that are left and a pause that grows.

    The pause is for when there is no one job to wait for, as between two steps.
    """
    give_up_at = time.monotonic() + (seconds or 0)
    for count in itertools.count(1):
        left = None if seconds is None else give_up_at - time.monotonic()
        if left is not None and left <= 0:
            return
        yield left, min(0.002 * count, 0.25)
