"""A dispatch, in two stages: `new_job` encodes a payload, and `Dispatch` pushes it to a store."""

import asyncio
import os
import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from forj.client.connections import AsyncConnection, Connection
from forj.client.hooks import announce, announce_async
from forj.client.kinds import JobKind
from forj.client.options import ResolvedOptions
from forj.client.tracing import send_span, with_trace_context
from forj.client.transactions import Push, PushAsync, join, join_async
from forj.core.controls.base import Control
from forj.core.durations import to_millis
from forj.core.errors import (
    DuplicatePending,
    IdConflict,
    InvalidOption,
    InvalidPayload,
    QueueUnavailable,
)
from forj.core.manifest import JobSpec
from forj.core.records import Header
from forj.drivers.protocol.jobs import Duplicate, NewJob
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.queues.store import CHUNK_BYTES, with_retries

Stored = tuple[str, bool]  # a job's id, and whether it was there before

DUPLICATE_TIMEOUT = 30.0  # for the end of a transaction that holds the same id or unique key


def new_id() -> str:
    """The time and then 80 random bits, so that new ids are neighbours in a store's index."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


def time_of_id(made_id: str) -> int:
    """When `new_id` made it, in milliseconds."""
    return int(made_id[:12], 16)


def _new_ids() -> Iterator[str]:
    """Ids as `new_id` makes them, with far fewer system calls. In order, they index quicker."""
    while True:
        start = new_id()[:12]
        for noise in sorted(os.urandom(1_000).hex(" ", 10).split()):
            yield start + noise


def new_jobs(kind: JobKind, resolved: ResolvedOptions, payloads: Iterable[object]) -> list[NewJob]:
    """Encode every payload before any is pushed, so that a bad one means that none is stored."""
    jobs: list[NewJob] = []
    encode, max_bytes = kind.types.payload.encode, kind.manager().settings.max_payload_bytes
    header, priority, delay, at = resolved
    header = _for_queue(header, kind)
    has_controls = _has_controls(kind.spec, header)
    for payload, job_id in zip(payloads, _new_ids(), strict=False):
        try:
            if has_controls:
                jobs.append(new_job(kind, resolved, payload))
            else:  # the same as `new_job`, written out because this loop bounds bulk throughput
                data, secrets, _ = encode(payload, max_bytes)
                own = replace(header, secrets=secrets) if secrets else header
                fields = (job_id, own, data, priority, delay, at, ())
                jobs.append(tuple.__new__(NewJob, fields))  # quicker than its constructor
        except InvalidPayload as error:
            raise InvalidPayload(f"nothing was dispatched: at index {len(jobs)}, {error}") from None
    return jobs


def new_job(
    kind: JobKind,
    resolved: ResolvedOptions,
    payload: object,
    job_id: str | None = None,
    *,
    is_step: bool = False,
) -> NewJob:
    """Encode one job, and work out its controls.

    A step ignores `unique` and `debounce`, because its chain or batch would wait for ever on a job
    that the store had merged into another.
    """
    spec = kind.spec
    header, priority, delay, at = resolved
    header = _for_queue(header, kind)
    data, secrets, _ = kind.types.payload.encode(payload, kind.manager().settings.max_payload_bytes)
    if secrets:
        header = replace(header, secrets=secrets)
    if job_id is not None:
        if spec.debounce:
            raise InvalidOption(
                f'"{spec.name}" is debounced, so dispatches share a job; give no id'
            )
        # The nonce tells this dispatch from another one that the caller gives the same id.
        header = replace(header, nonce=os.urandom(6).hex())
    controls: tuple[Control, ...] = ()
    if _has_controls(spec, header):
        from forj.client.controls import controls_of  # which loads pydantic

        controls = controls_of(spec, header, payload, is_step=is_step)
        if spec.debounce and not is_step:
            delay = to_millis(spec.debounce.quiet)
    return NewJob(job_id or new_id(), header, data, priority, delay, at, controls)


def _for_queue(header: Header, kind: JobKind) -> Header:
    if header.tenant and not header.fifo and not kind.queue().settings.spec.fair:
        return replace(header, fifo=True)
    return header


def _has_controls(spec: JobSpec, header: Header) -> bool:
    return bool(spec.unique or spec.limits or spec.debounce or spec.expires or header.expires)


def in_chunks(jobs: list[NewJob], max_bytes: int = CHUNK_BYTES) -> Iterator[list[NewJob]]:
    """Split jobs into chunks that one call to a store can take.

    A chunk ends at CHUNK_SIZE jobs, or once its payloads have reached `max_bytes`.
    """
    start, size = 0, 0
    for end, job in enumerate(jobs, 1):
        size += len(job.payload)
        if end - start == CHUNK_SIZE or size >= max_bytes or end == len(jobs):
            yield jobs[start:end]
            start, size = end, 0


class Dispatch:
    """Pushes jobs of one kind to their queue, a chunk at a time. Use it once."""

    def __init__(self, kind: JobKind, jobs: list[NewJob]) -> None:
        self.queue = kind.queue()
        self._kind = kind
        self._jobs = jobs
        self._stored: list[Stored] = []

    def send(self, connection: Connection | None = None) -> list[Stored]:
        with send_span(self.queue.name, self._jobs):
            push: Push = self._push
            if connection is not None:
                push = join(self.queue, connection)
            jobs = announce(self._kind, self._jobs)
            for chunk in in_chunks(with_trace_context(jobs)):
                try:
                    self._confirm(chunk, push(chunk))
                except QueueUnavailable as error:
                    raise self._interrupted(chunk, error) from error
        return self._stored

    async def send_async(self, connection: AsyncConnection | None = None) -> list[Stored]:
        with send_span(self.queue.name, self._jobs):
            push: PushAsync = self._push_async
            if connection is not None:
                push = await join_async(self.queue, connection)
            jobs = await announce_async(self._kind, self._jobs)
            for chunk in in_chunks(with_trace_context(jobs)):
                try:
                    self._confirm(chunk, await push(chunk))
                except QueueUnavailable as error:
                    raise self._interrupted(chunk, error) from error
        return self._stored

    def _push(self, chunk: list[NewJob]) -> dict[int, Duplicate]:
        began = time.monotonic()
        while True:
            try:
                return with_retries(self.queue.jobs.push, chunk)
            except DuplicatePending as error:
                time.sleep(_pause_for_duplicate(began, error))

    async def _push_async(self, chunk: list[NewJob]) -> dict[int, Duplicate]:
        began = time.monotonic()
        while True:
            try:
                return await self.queue.store.push(self.queue.physical_name, chunk)
            except DuplicatePending as error:
                await asyncio.sleep(_pause_for_duplicate(began, error))

    def _confirm(self, chunk: list[NewJob], duplicates: dict[int, Duplicate]) -> None:
        stored = [(job.id, False) for job in chunk]
        for index, existing in duplicates.items():
            stored[index] = (existing.id, self._is_duplicate(chunk[index], existing))
        self._stored += stored

    def _is_duplicate(self, job: NewJob, existing: Duplicate) -> bool:
        """Judge a job that the store has dropped. Raises if its id belongs to an unrelated job."""
        if existing.id != job.id or existing.header is None:
            return True  # the stored job holds the unique key, or has taken this one's payload
        # A push that was repeated after a lost reply finds the job that it stored itself.
        if existing.header.nonce == job.header.nonce:
            return False
        taken = f'the id {existing.id!r} is taken in the queue "{self.queue.name}"'
        if not self._kind.is_named(existing.header.name):
            raise IdConflict(f'{taken} by a "{existing.header.name}" job; choose another id')
        if existing.header.tenant != job.header.tenant:
            raise IdConflict(f"{taken} by a job of another tenant; put the tenant in the id")
        return True

    def _interrupted(self, chunk: list[NewJob], cause: QueueUnavailable) -> QueueUnavailable:
        error = QueueUnavailable(f'cannot dispatch to the queue "{self.queue.name}": {cause}')
        error.confirmed = [job_id for job_id, _ in self._stored]
        error.uncertain = [job.id for job in chunk]
        return error


def _pause_for_duplicate(began: float, error: DuplicatePending) -> float:
    """An open transaction holds the same id or unique key, and may yet commit or roll back.

    Returns the seconds to wait before pushing again, or raises once the wait has been too long.
    """
    waited = time.monotonic() - began
    if waited >= DUPLICATE_TIMEOUT:
        raise error
    return min(waited, 0.25) * random.uniform(0.5, 1)
