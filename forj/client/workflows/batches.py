"""Batches: many steps, and one that follows when all have succeeded, or at the first failure."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any, Generic, NamedTuple

from forj.client.dispatch import Dispatch, new_id
from forj.client.hooks import announce
from forj.client.kinds import JobKind
from forj.client.steps import BatchMember, Step, as_step, check_step
from forj.client.tracing import with_trace_context
from forj.client.workflows.batch_handles import BatchHandle, R_co, SyncBatchHandle
from forj.client.workflows.batch_members import cancel_members, member_id
from forj.client.workflows.batch_record import BatchRecord, FollowUps, find_batch
from forj.client.workflows.chains import Chain, SyncChain
from forj.core.bounds import check_key
from forj.core.controls.continuation import CONTINUES
from forj.core.errors import ForjError, IdConflict, InvalidOption
from forj.core.outcomes import describe
from forj.core.quoting import quoted
from forj.core.records import Header
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.queues.batch_states import Outline
from forj.queues.manager import QueueManager
from forj.queues.store import CHUNK_BYTES
from forj.queues.workflow_records import neighbours


class _Member(NamedTuple):
    kind: JobKind
    job: NewJob  # of a chain, its first
    outline: Outline


class _Plan(NamedTuple):
    record: BatchRecord
    follow_ups: FollowUps
    outline: Outline  # of the first member alone
    members: Iterator[_Member]


class _BaseBatch(Generic[R_co]):
    def __init__(
        self,
        manager: Callable[[], QueueManager],
        kind_named: Callable[[str], JobKind],
        steps: Iterable[BatchMember[R_co]],
        then: Step[object] | None,
        on_failure: Step[object] | None,
    ) -> None:
        self._manager = manager
        self._kind_named = kind_named
        self._steps = steps
        self._is_spent = False
        self._follow_ups: dict[str, Step[object]] = {}  # by role
        if then is not None:
            self._follow_ups["then"] = check_step(then, "then")
        if on_failure is not None:
            self._follow_ups["on-failure"] = check_step(on_failure, "on_failure")

    def _plan(self) -> _Plan:
        """Give the batch and its members their ids. This stores nothing."""
        if self._is_spent:
            raise InvalidOption(
                "this batch's iterator has been used, so `then` would fire without its steps; "
                "make a new batch"
            )
        steps = iter(self._steps)
        self._is_spent = steps is self._steps  # a list can be read again, and a generator cannot
        first = list(islice(steps, 1))
        outlines = [_outline(member) for member in first]
        # The record lives in the queue of a follow-up, or else in that of the first member.
        homes = (step._kind.spec.queue for step in self._follow_ups.values())
        home = next(homes, outlines[0].queues[0] if outlines else "default")
        record = BatchRecord(self._manager(), home, new_id())
        # A worker sends the follow-ups later, so give them now what this process knows.
        follow_ups = {}
        for role, step in self._follow_ups.items():
            announced = announce(step._kind, [as_step(step._job, f"{record.key}-{role}")])
            follow_ups[role] = (step._kind.spec.queue, with_trace_context(announced)[0])
        members = _numbered(chain(first, steps), record)
        return _Plan(record, follow_ups, outlines[0] if outlines else Outline(), members)


def _outline(member: object) -> Outline:
    if isinstance(member, Step):
        header = member._job.header
        return Outline(header.name, header.tenant, [member._kind.declared.queue])
    if isinstance(member, Chain | SyncChain):
        header, kinds = member._first._job.header, member._kinds()
        return Outline(header.name, header.tenant, [k.declared.queue for k in kinds], len(kinds))
    raise InvalidOption(
        "a batch's member must be a step, as jobs.<job>.step(payload) makes, or a chain that has "
        f"not been dispatched; not {quoted(member)}"
    )


def _numbered(members: Iterator[BatchMember[Any]], record: BatchRecord) -> Iterator[_Member]:
    """A member's number is only in its id, so that alike members share a header.

    That header is then encoded once here, and decoded once in each worker.
    """
    place = {"batch": [record.home.name, record.key]}
    headers: tuple[Header, Header] | None = None  # the last step's own, and its job's
    for number, member in enumerate(members, 1):
        outline, job_id = _outline(member), member_id(record.key, number)
        if isinstance(member, Chain | SyncChain):
            yield _Member(member._first._kind, member._first_job(job_id, job_id, place), outline)
            continue
        assert isinstance(member, Step)  # or it would have no outline
        job = member._job
        if headers is None or headers[0] != job.header:
            headers = job.header, as_step(job, job_id, place).header
        job = job._replace(id=job_id, header=headers[1], controls=(*job.controls, CONTINUES))
        yield _Member(member._kind, job, outline)


class _Producer:
    """Tells a batch's record that members are still coming. All but `chunks` blocks.

    The heartbeats come from a thread, because the caller's iterable may take any time over one
    member.
    """

    def __init__(self, plan: _Plan, chosen_id: str | None) -> None:
        self.stored = 0
        self._plan = plan
        self._record = plan.record
        self._chosen_id = chosen_id
        self._outline = plan.outline
        self._has_ended = threading.Event()

    def start(self) -> BatchRecord | None:
        """Store the record. Returns the batch that has the chosen id instead, if there is one."""
        plan = self._plan
        while (existing := self._existing()) is None:
            if plan.record.create(plan.follow_ups, plan.outline, chosen_id=self._chosen_id):
                threading.Thread(target=self._beat, name="forj-batch", daemon=True).start()
                break
        return existing

    def chunks(self) -> Iterator[list[Dispatch]]:
        """Read the members a chunk at a time, so that memory stays flat for any number."""
        pending: dict[JobKind, list[NewJob]] = {}
        size = 0
        for number, (kind, job, outline) in enumerate(self._plan.members, 1):
            pending.setdefault(kind, []).append(job)
            self._outline = self._outline.merged(outline)
            size += len(job.payload)
            if number % CHUNK_SIZE == 0 or size >= CHUNK_BYTES:
                yield [Dispatch(*each) for each in pending.items()]
                pending, size = {}, 0
        if pending:
            yield [Dispatch(*each) for each in pending.items()]

    def may_go_on(self) -> bool:
        """Tell the record where the next chunk goes. False if the batch has been cancelled."""
        if not self.stored and self._outline == self._plan.outline:
            return True
        state = self._record.heartbeat(self.stored, self._outline)
        return not (state and state.is_cancelled)

    def finish(self) -> None:
        state = self._record.seal(self.stored)
        if state and state.is_cancelled:  # whoever cancelled it did not know of the last members
            cancel_members(self._record, state)

    def give_up(self, error: BaseException) -> None:
        with suppress(ForjError):  # then a worker fails the batch, once its heartbeats stop
            self._record.fail(self.stored, f"its dispatch was cut short by {describe(error)}")

    def close(self) -> None:
        self._has_ended.set()

    def _existing(self) -> BatchRecord | None:
        if self._chosen_id is None:
            return None
        manager = self._record.manager
        found = find_batch(manager, self._chosen_id, neighbours(manager, self._record.home))
        if found is None:
            return None
        record, state = found
        tenants = {state.outline.tenant, self._outline.tenant}
        if len(tenants - {None}) > 1:
            raise IdConflict(
                f"the id {self._chosen_id!r} is taken by a batch of another tenant; put the tenant "
                "in the id"
            )
        return record

    def _beat(self) -> None:
        while not self._has_ended.wait(self._record.heartbeat_timeout / 5):
            with suppress(ForjError):
                self._record.heartbeat(self.stored)


class Batch(_BaseBatch[R_co]):
    """A batch that has not been dispatched, for async code. `jobs.batch` makes one."""

    async def dispatch(self, *, id: str | None = None) -> BatchHandle[R_co]:
        """Store every member, 1,000 at a time, and return the batch's handle.

        If this is cut short, by an exception or by the death of the process, the batch fails: the
        members that were stored still run, `on_failure` fires, and `then` never does.

        Args:
            id: The batch's id. While a batch with this id is stored, whatever became of it, this
                adds nothing, and returns that batch's handle with `duplicate` set.

        Raises:
            InvalidOption: A member is no step or chain, or an earlier dispatch used the iterator.
            IdConflict: A batch of another tenant has this id.
            QueueUnavailable: A store cannot be reached.
        """
        id = None if id is None else check_key(id, "id")
        plan = self._plan()
        with closing(_Producer(plan, id)) as producer:
            if existing := await asyncio.to_thread(producer.start):
                return BatchHandle(existing, self._kind_named, id, duplicate=True)
            try:
                for chunk in producer.chunks():
                    if not await asyncio.to_thread(producer.may_go_on):
                        break
                    for dispatch in chunk:
                        producer.stored += len(await dispatch.send_async())
            except BaseException as error:
                await asyncio.to_thread(producer.give_up, error)
                raise
            await asyncio.to_thread(producer.finish)
        return BatchHandle(plan.record, self._kind_named, id)


class SyncBatch(_BaseBatch[R_co]):
    """A batch that has not been dispatched, for blocking code. `jobs.batch` makes one."""

    def dispatch(self, *, id: str | None = None) -> SyncBatchHandle[R_co]:
        """Store every member, 1,000 at a time, and return the batch's handle.

        If this is cut short, by an exception or by the death of the process, the batch fails: the
        members that were stored still run, `on_failure` fires, and `then` never does.

        Args:
            id: The batch's id. While a batch with this id is stored, whatever became of it, this
                adds nothing, and returns that batch's handle with `duplicate` set.

        Raises:
            InvalidOption: A member is no step or chain, or an earlier dispatch used the iterator.
            IdConflict: A batch of another tenant has this id.
            QueueUnavailable: A store cannot be reached.
        """
        id = None if id is None else check_key(id, "id")
        plan = self._plan()
        with closing(_Producer(plan, id)) as producer:
            if existing := producer.start():
                return SyncBatchHandle(existing, self._kind_named, id, duplicate=True)
            try:
                for chunk in producer.chunks():
                    if not producer.may_go_on():
                        break
                    for dispatch in chunk:
                        producer.stored += len(dispatch.send())
            except BaseException as error:
                producer.give_up(error)
                raise
            producer.finish()
        return SyncBatchHandle(plan.record, self._kind_named, id)
