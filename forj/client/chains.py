"""Chains: each step's result is the next one's payload.

Only the first step is dispatched. It carries the rest, and a worker relays each ending to the next
step, under an id that is fixed in advance. A repeated relay adds nothing: see `follow_ups`.
"""

import asyncio
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, Unpack

from forj.client.connections import AsyncConnection, Connection
from forj.client.dispatch import Dispatch, new_id, new_job
from forj.client.follow_ups import send_once
from forj.client.handles import BaseHandle, Handle, SyncHandle
from forj.client.jobs import BaseJob
from forj.client.kinds import JobKind
from forj.client.options import BulkOptions, Terms, resolve_terms
from forj.client.steps import Step, check_step, placed
from forj.core.durations import LONGEST, to_millis
from forj.core.errors import InvalidOption, InvalidPayload, JobNotFound
from forj.core.quoting import quoted
from forj.core.records import ENDED_STATUSES, Header, JobRecord, JsonPath, Status, decode_header
from forj.drivers.protocol import NewJob, Relay
from forj.queues.store import patiently

R_co = TypeVar("R_co", covariant=True)
NextResult = TypeVar("NextResult")
T = TypeVar("T")

MAX_CHAIN_LENGTH = 100


class _Link(NamedTuple):
    kind: JobKind
    terms: Terms


class ChainPlan(NamedTuple):
    first: NewJob  # which carries the rest, and whose id is the chain's
    kinds: list[JobKind]  # of every step

    def handle(self) -> Handle[Any]:
        return _ChainHandle(self.first.id, self.kinds)

    def sync_handle(self) -> SyncHandle[Any]:
        return _SyncChainHandle(self.first.id, self.kinds)


class _BaseChain(Generic[R_co]):
    def __init__(self, first: Step[Any], rest: tuple[_Link, ...] = ()) -> None:
        self._first = check_step(first, "a chain's start")
        self._rest = rest

    def _extended(self, job: BaseJob[Any, Any], options: BulkOptions) -> tuple[_Link, ...]:
        if not isinstance(job, BaseJob):
            raise InvalidOption(
                f"then() takes a job, whose payload is the last result; not {quoted(job)}"
            )
        if len(self._rest) + 1 >= MAX_CHAIN_LENGTH:
            raise InvalidOption(f"a chain has at most {MAX_CHAIN_LENGTH} steps")
        inherited: BulkOptions = {"tenant": self._first._job.header.tenant}
        return (*self._rest, _Link(job._kind, resolve_terms(job._kind.spec, inherited | options)))

    def _plan(self) -> ChainPlan:
        """Give the steps their ids. This stores nothing."""
        chain_id, first = new_id(), self._first
        rest = [
            [step_id(chain_id, number), terms.header.encoded.decode(), *terms[1:]]
            for number, (_, terms) in enumerate(self._rest, 2)
        ]
        job = placed(first._job, step_id(chain_id, 1), {"chain": rest} if rest else None)
        kinds = [first._kind, *(link.kind for link in self._rest)]
        return ChainPlan(job, kinds)


class Chain(_BaseChain[R_co]):
    def then(
        self, job: BaseJob[R_co, NextResult], **options: Unpack[BulkOptions]
    ) -> "Chain[NextResult]":
        """Run a job on the result so far. Its tenant is the first step's, by default."""
        return Chain(self._first, self._extended(job, options))

    async def dispatch(self, *, connection: AsyncConnection | None = None) -> Handle[R_co]:
        """The handle follows the chain: it fails with any step, and gives the last one's result."""
        plan = self._plan()
        await Dispatch(plan.kinds[0], [plan.first]).send_async(connection)
        return plan.handle()


class SyncChain(_BaseChain[R_co]):
    def then(
        self, job: BaseJob[R_co, NextResult], **options: Unpack[BulkOptions]
    ) -> "SyncChain[NextResult]":
        """Run a job on the result so far. Its tenant is the first step's, by default."""
        return SyncChain(self._first, self._extended(job, options))

    def dispatch(self, *, connection: Connection | None = None) -> SyncHandle[R_co]:
        """The handle follows the chain: it fails with any step, and gives the last one's result."""
        plan = self._plan()
        Dispatch(plan.kinds[0], [plan.first]).send(connection)
        return plan.sync_handle()


def step_id(chain_id: str, number: int) -> str:
    return chain_id if number == 1 else f"{chain_id}-{number}"


class _Following(BaseHandle[Any]):
    """Answers for the furthest step that has been dispatched."""

    def __init__(self, chain_id: str, kinds: list[JobKind]) -> None:
        self._steps: list[BaseHandle[Any]] = [
            BaseHandle(kind, kind.queue(), step_id(chain_id, number))
            for number, kind in enumerate(kinds, 1)
        ]
        super().__init__(kinds[-1], self._steps[-1]._queue, chain_id)

    def _furthest(self, relayed: str | None = None) -> tuple[int, JobRecord]:
        for index, step in reversed(list(enumerate(self._steps))):
            try:
                record = step._fetch()
            except JobNotFound:
                continue
            if record.status is not Status.Succeeded or step is self._steps[-1]:
                return index, record
            if patiently(partial(step._queue.store.driver.stats, step._queue.physical_name)).relays:
                return index, replace(record, status=Status.Waiting)
            if relayed != record.id:  # the next step may have come just now
                return self._furthest(record.id)
            break
        raise JobNotFound(f"the latest step of the chain {self.id!r} is no longer stored")

    def _fetch(self) -> JobRecord:
        return self._furthest()[1]

    def _wait(self, seconds: float | None) -> JobRecord | Status:
        """It waits for one step after another."""
        lefts, pauses = _countdown(seconds), _relay_pauses()
        while True:
            index, record = self._furthest()
            if record.status in ENDED_STATUSES or (left := next(lefts)) == 0:
                return record if record.status in ENDED_STATUSES else record.status
            with suppress(JobNotFound):  # `_furthest` says whether the chain has gone too
                self._steps[index]._wait(left)
            time.sleep(next(pauses))

    async def _wait_async(self, seconds: float | None) -> JobRecord | Status:
        lefts, pauses = _countdown(seconds), _relay_pauses()
        while True:
            index, record = await asyncio.to_thread(self._furthest)
            if record.status in ENDED_STATUSES or (left := next(lefts)) == 0:
                return record if record.status in ENDED_STATUSES else record.status
            with suppress(JobNotFound):
                await self._steps[index]._wait_async(left)
            await asyncio.sleep(next(pauses))

    def _cancel(self) -> bool:
        index, record = self._furthest()
        if record.status in ENDED_STATUSES:
            return False
        was_cancelled = self._steps[index]._cancel()
        # That step may have succeeded, or may yet. Taking the next one's id stops its relay.
        for step in self._steps[index + 1 :]:
            blocker = NewJob(
                step.id, Header(step._kind.spec.name), b"null", delay=to_millis(LONGEST)
            )
            has_blocked = bool(send_once(step._queue, [blocker]))
            with suppress(JobNotFound):  # it was sent long ago, and retention has removed it
                was_cancelled = step._cancel()
            if has_blocked:
                break
        return was_cancelled


def _countdown(seconds: float | None) -> Iterator[float | None]:
    give_up_at = time.monotonic() + (seconds or 0)
    return (seconds and max(give_up_at - time.monotonic(), 0) for _ in itertools.count())


def _relay_pauses() -> Iterator[float]:
    """Between the end of a step and the dispatch of the next, there is no job to wait for."""
    return (min(0.002 * (1 + count), 0.25) for count in itertools.count())


class _ChainHandle(_Following, Handle[Any]):
    def _call(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        # Not on any one store's thread, since the steps may be in several.
        return asyncio.get_running_loop().run_in_executor(None, function)


class _SyncChainHandle(_Following, SyncHandle[Any]):
    pass


def next_step(relay: Relay, kind_named: Callable[[str], JobKind]) -> tuple[JobKind, NewJob] | None:
    """The job that follows a chain's step that has ended, if any does."""
    if relay.status is not Status.Succeeded or not relay.header.follow_up:
        return None
    (job_id, encoded, *place), *rest = relay.header.follow_up["chain"]
    header = replace(decode_header(encoded.encode()), trace=relay.header.trace)
    kind, result = kind_named(header.name), relay.result or b"null"
    try:
        job = new_job(kind, Terms(header, *place), kind.types.payload.decode(result), is_step=True)
    except InvalidPayload as error:
        # Stored as it is, the step fails where the handle will see it, and never runs unlimited.
        job = NewJob(
            job_id,
            replace(header, refusal=str(error) if kind.spec.limits else None),
            result,
            *place,
        )
    # What was a secret in the result stays one, whatever type the next step reads it as.
    secrets = {*job.header.secrets, *_secrets_in(result, kind_named(relay.header.name))}
    job = job._replace(header=replace(job.header, secrets=tuple(sorted(secrets, key=repr))))
    return kind, placed(job, job_id, {"chain": rest} if rest else None)


def _secrets_in(result: bytes, kind: JobKind) -> tuple[JsonPath, ...]:
    codec = kind.types.result
    try:
        return codec.encode_loosely(codec.decode(result), sys.maxsize).secrets
    except InvalidPayload:
        return ((),)  # there is no telling, so all of it
