"""Chains: each step's result is the next one's payload.

Only the first step is dispatched, and its header carries the rest. When a step succeeds, a worker
makes the next one with `next_step`, under an id that was fixed in advance.
"""

import asyncio
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar, Unpack

from forj.client.argument_jobs import TakesFields
from forj.client.base_jobs import BaseJob
from forj.client.connections import AsyncConnection, Connection
from forj.client.dispatch import Dispatch, new_id, new_job
from forj.client.handles import Handle, SyncHandle
from forj.client.kinds import JobKind
from forj.client.options import BulkOptions, ResolvedOptions
from forj.client.steps import BatchMember, Step, as_step, check_step
from forj.client.workflows.chain_handles import ChainHandle, SyncChainHandle
from forj.client.workflows.chain_record import (
    ChainPlan,
    plan_in,
    read_chain,
    step_id,
    update_chains,
)
from forj.client.workflows.follow_ups import encode_follow_up
from forj.core.bounds import check_key
from forj.core.errors import ForjError, IdConflict, InvalidOption, InvalidPayload
from forj.core.quoting import quoted
from forj.core.records import JsonPath, Status, decode_header
from forj.drivers.protocol.jobs import Duplicate, NewJob
from forj.drivers.protocol.tasks import Continuation
from forj.queues.workflow_records import first_found, neighbours

R_co = TypeVar("R_co", covariant=True)
NextResult = TypeVar("NextResult")

MAX_CHAIN_LENGTH = 100

_Link = tuple[JobKind, ResolvedOptions]  # a step after the first, whose payload is not yet known


class _BaseChain(BatchMember[R_co]):
    def __init__(
        self, kind_named: Callable[[str], JobKind], first: Step[Any], rest: tuple[_Link, ...] = ()
    ) -> None:
        self._kind_named = kind_named
        self._first = check_step(first, "a chain's start")
        self._rest = rest

    def _extended(self, job: BaseJob[Any, Any], options: BulkOptions) -> tuple[_Link, ...]:
        if not isinstance(job, BaseJob):
            raise InvalidOption(
                f"then() takes a job, whose payload is the last result; not {quoted(job)}"
            )
        if len(self._rest) + 1 >= MAX_CHAIN_LENGTH:
            raise InvalidOption(f"a chain has at most {MAX_CHAIN_LENGTH} steps")
        return (
            *self._rest,
            (job._kind, job._step_options(options, self._first._job.header.tenant)),
        )

    def _kinds(self) -> list[JobKind]:
        return [self._first._kind, *(kind for kind, _ in self._rest)]

    def _plan(
        self, id: str | None = None, on_failure: Step[object] | None = None
    ) -> tuple[NewJob, ChainPlan]:
        """Give the steps their ids, and return the first one's job. This stores nothing."""
        first = self._first
        names = [kind.declared.name for kind in self._kinds()]
        chosen_id = None if id is None else check_key(id, "id")
        plan = ChainPlan(
            new_id(), first._kind.spec.queue, names, chosen_id, first._job.header.tenant
        )
        carried: dict[str, Any] = {"plan": plan}
        if on_failure is not None:
            step = check_step(on_failure, "on_failure")
            carried["on_failure"] = encode_follow_up(step._kind.spec.queue, step._job)
        job = self._first_job(plan.job_id(1), plan.key, carried)
        if chosen_id is not None:  # as for any chosen id, which then outlasts `retention_count`
            job = job._replace(header=replace(job.header, nonce=plan.key))
        return job, plan

    def _first_job(self, job_id: str, key: str, carried: Mapping[str, Any]) -> NewJob:
        """Every step's header has `carried`, and each later one's id is derived from `key`."""
        rest = [
            [step_id(key, number), header.encoded.decode(), *timing]
            for number, (_, (header, *timing)) in enumerate(self._rest, 2)
        ]
        return _carrying(self._first._job, job_id, rest, carried)


class _FirstStep(Dispatch):
    """Dispatches a chain's first step, and learns which chain has its id if it is a duplicate."""

    def __init__(self, kind: JobKind, job: NewJob, plan: ChainPlan) -> None:
        super().__init__(kind, [job])
        self.plan = plan
        self.is_duplicate = False

    def is_new(self) -> bool:
        """Look for a record with the chosen id, since that outlasts the first step. Blocks."""
        queues = neighbours(self._kind.manager(), self.queue)
        if state := first_found(queues, lambda queue: read_chain(queue, self.plan.id)):
            self._adopt(state.plan)
        return not self.is_duplicate

    def record(self) -> None:
        """Store the chain's record. Blocks."""
        if not self.is_duplicate:
            with suppress(ForjError):  # the chain is stored, and a worker will make its record
                update_chains(
                    self._kind.manager(), self.plan.home, [(self.plan, lambda same: same)]
                )

    def _is_duplicate(self, job: NewJob, existing: Duplicate) -> bool:
        if existing.header is None or existing.header.nonce == job.header.nonce:
            return False  # a push that was repeated after a lost reply has found its own job
        plan = plan_in(existing.header.follow_up)
        if plan is None:
            raise IdConflict(f"a job has {job.id!r}, the id of this chain's first step")
        self._adopt(plan)
        return True

    def _adopt(self, existing: ChainPlan) -> None:
        taken = f"the id {self.plan.id!r} is taken by a chain"
        if not self._kind.is_named(existing.names[0]):
            raise IdConflict(f'{taken} that begins with "{existing.names[0]}"; choose another id')
        if existing.tenant != self.plan.tenant:
            raise IdConflict(f"{taken} of another tenant; put the tenant in the id")
        self.plan, self.is_duplicate = existing, True


class Chain(_BaseChain[R_co]):
    """A chain that is being built, for async code. Its type parameter is the last result."""

    def then(
        self,
        job: BaseJob[R_co, NextResult] | TakesFields[R_co, NextResult],
        **options: Unpack[BulkOptions],
    ) -> "Chain[NextResult]":
        """Return a longer chain, in which `job` gets the last step's result as its payload.

            jobs.chain(jobs.reports_generate.step(request)).then(jobs.reports_archive, retries=5)

        If `job` has plain arguments, the result's fields are those.
        It takes the options of `dispatch`, except `id`. The tenant is the first step's by default.

        Raises:
            InvalidOption: An option is bad, or the chain would have more than 100 steps.
        """
        return Chain(self._kind_named, self._first, self._extended(job, options))

    async def dispatch(
        self,
        *,
        id: str | None = None,
        on_failure: Step[object] | None = None,
        connection: AsyncConnection | None = None,
    ) -> Handle[R_co]:
        """Store the first step, and return a handle that follows the whole chain.

            archive = await (await chain.dispatch()).result(timeout=60)

        The handle's status is the furthest step's, and its result is the last step's. If a step
        fails, `result()` raises `JobFailed`, and retrying that step resumes the chain.

        Args:
            id: The chain's id. While a chain with this id is stored, this adds nothing, and returns
                that chain's handle with `duplicate` set.
            on_failure: Dispatched once, when a step first fails, expires or is cancelled.
            connection: As for a job's `dispatch`, whose errors this raises too.
        """
        first = _FirstStep(self._first._kind, *self._plan(id, on_failure))
        if id is None or await asyncio.to_thread(first.is_new):
            await first.send_async(connection)
            if connection is None:  # or else the transaction may yet roll back
                await asyncio.to_thread(first.record)
        return ChainHandle(first.plan, self._kind_named, first.is_duplicate)


class SyncChain(_BaseChain[R_co]):
    """A chain that is being built, for blocking code. Its type parameter is the last result."""

    def then(
        self,
        job: BaseJob[R_co, NextResult] | TakesFields[R_co, NextResult],
        **options: Unpack[BulkOptions],
    ) -> "SyncChain[NextResult]":
        """Return a longer chain, in which `job` gets the last step's result as its payload.

            jobs.chain(jobs.reports_generate.step(request)).then(jobs.reports_archive, retries=5)

        If `job` has plain arguments, the result's fields are those.
        It takes the options of `dispatch`, except `id`. The tenant is the first step's by default.

        Raises:
            InvalidOption: An option is bad, or the chain would have more than 100 steps.
        """
        return SyncChain(self._kind_named, self._first, self._extended(job, options))

    def dispatch(
        self,
        *,
        id: str | None = None,
        on_failure: Step[object] | None = None,
        connection: Connection | None = None,
    ) -> SyncHandle[R_co]:
        """Store the first step, and return a handle that follows the whole chain.

            archive = chain.dispatch().result(timeout=60)

        The handle's status is the furthest step's, and its result is the last step's. If a step
        fails, `result()` raises `JobFailed`, and retrying that step resumes the chain.

        Args:
            id: The chain's id. While a chain with this id is stored, this adds nothing, and returns
                that chain's handle with `duplicate` set.
            on_failure: Dispatched once, when a step first fails, expires or is cancelled.
            connection: As for a job's `dispatch`, whose errors this raises too.
        """
        first = _FirstStep(self._first._kind, *self._plan(id, on_failure))
        if id is None or first.is_new():
            first.send(connection)
            if connection is None:  # or else the transaction may yet roll back
                first.record()
        return SyncChainHandle(first.plan, self._kind_named, first.is_duplicate)


def next_step(
    ended: Continuation, kind_named: Callable[[str], JobKind]
) -> tuple[JobKind, NewJob] | None:
    """In a worker: the job that follows a step which has ended, if any does."""
    carried = dict(ended.header.follow_up or {})
    if ended.status is not Status.Succeeded or not carried.get("chain"):
        return None
    (job_id, encoded, *timing), *rest = carried.pop("chain")
    header = replace(decode_header(encoded.encode()), trace=ended.header.trace)
    kind, result = kind_named(header.name), ended.result or b"null"
    try:
        payload = kind.types.payload.decode(result)
        job = new_job(kind, ResolvedOptions(header, *timing), payload, is_step=True)
    except InvalidPayload as error:
        # Store the step anyway, so that it fails where the chain's handle will see it. If it has
        # limits, their keys are unknown, so the refusal makes sure that it never runs without them.
        if kind.spec.limits:
            header = replace(header, refusal=str(error))
        job = NewJob(job_id, header, result, *timing)
    # What was a secret in the result stays one, whatever type the next step reads it as.
    secrets = {*job.header.secrets, *_secrets_in(result, kind_named(ended.header.name))}
    job = job._replace(header=replace(job.header, secrets=tuple(sorted(secrets, key=repr))))
    return kind, _carrying(job, job_id, rest, carried)


def _carrying(job: NewJob, job_id: str, rest: list[Any], carried: Mapping[str, Any]) -> NewJob:
    """`rest` is stored as `[id, header, priority, delay, at]` for each later step."""
    return as_step(job, job_id, {**carried, "chain": rest} if rest else carried)


def _secrets_in(result: bytes, kind: JobKind) -> tuple[JsonPath, ...]:
    codec = kind.types.result
    try:
        return codec.encode_loosely(codec.decode(result), sys.maxsize).secrets
    except InvalidPayload:
        return ((),)  # the secrets cannot be found, so the whole value counts as one
