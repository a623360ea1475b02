"""From payloads to new jobs, and from the store's answers to what a caller is told."""

import asyncio
import os
import random
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from forj.client.connections import AsyncConnection, Connection
from forj.client.kinds import JobKind
from forj.client.options import Terms
from forj.client.tracing import is_tracing
from forj.client.transactions import Push, PushAsync, join, join_async
from forj.core.controls import format_controls
from forj.core.errors import IdConflict, InvalidPayload, QueueUnavailable, TwinPending
from forj.drivers.protocol import STEP, Duplicate, NewJob
from forj.queues.manager import substitutes
from forj.queues.store import STEP_BYTES, patiently

Stored = tuple[str, bool]  # a job's id, and whether it was there before

TWIN_PATIENCE = 30.0  # for the end of a transaction that holds the same id or unique key


def new_id() -> str:
    """Time first, so that new ids are neighbours in an index; then 80 random bits."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


def _new_ids() -> Iterator[str]:
    """As `new_id`, with one call on the system for each hundred."""
    while True:
        start, noise = new_id()[:12], os.urandom(1_000).hex()
        for index in range(0, len(noise), 20):
            yield start + noise[index : index + 20]


def new_jobs(kind: JobKind, terms: Terms, payloads: Iterable[object]) -> list[NewJob]:
    """Encodes every payload, so that a bad one means that nothing is stored."""
    jobs: list[NewJob] = []
    encode, max_bytes = kind.types.payload.encode, kind.manager().settings.max_payload_bytes
    is_plain, (header, priority, delay, at) = not (kind.spec.unique or kind.spec.limits), terms
    for payload, job_id in zip(payloads, _new_ids(), strict=False):
        try:
            if is_plain:
                data, secrets, _ = encode(payload, max_bytes)
                own = replace(header, secrets=secrets) if secrets else header
                fields = (job_id, own, data, priority, delay, at, "")
                jobs.append(tuple.__new__(NewJob, fields))  # quicker than its constructor
            else:
                jobs.append(new_job(kind, terms, payload))
        except InvalidPayload as error:
            raise InvalidPayload(f"nothing was dispatched: at index {len(jobs)}, {error}") from None
    return jobs


def new_job(
    kind: JobKind,
    terms: Terms,
    payload: object,
    job_id: str | None = None,
    *,
    is_step: bool = False,
) -> NewJob:
    """A step ignores `unique`: its chain or batch would wait for ever on a job that was dropped."""
    spec, (header, priority, delay, at) = kind.spec, terms
    data, secrets, _ = kind.types.payload.encode(payload, kind.manager().settings.max_payload_bytes)
    if secrets:
        header = replace(header, secrets=secrets)
    if job_id is not None:
        header = replace(header, nonce=os.urandom(6).hex())
    controls = ""
    if spec.unique or spec.limits:
        from forj.client.keys import limit_terms, unique_terms

        unique = [] if is_step else unique_terms(spec, payload, header.tenant)
        controls = format_controls(unique + limit_terms(spec, payload, header.tenant))
    return NewJob(job_id or new_id(), header, data, priority, delay, at, controls)


def in_steps(jobs: list[NewJob]) -> Iterator[list[NewJob]]:
    """As many jobs at a time as one call to a store takes."""
    start, size, total = 0, 0, len(jobs)
    for end, job in enumerate(jobs, 1):
        size += len(job.payload)
        if end - start == STEP or size >= STEP_BYTES or end == total:
            yield jobs[start:end]
            start, size = end, 0


class Dispatch:
    """Pushes jobs of one kind, in steps."""

    def __init__(self, kind: JobKind, jobs: list[NewJob]) -> None:
        self.queue = kind.queue()
        self._kind = kind
        self._jobs = jobs
        self._stored: list[Stored] = []

    def send(self, connection: Connection | None = None) -> list[Stored]:
        if not is_tracing() or not self._jobs:
            return self.push(connection)
        with self._span():
            return self.push(connection)

    async def send_async(self, connection: AsyncConnection | None = None) -> list[Stored]:
        if not is_tracing() or not self._jobs:
            return await self._push_async(connection)
        with self._span():
            return await self._push_async(connection)

    def push(self, connection: Connection | None = None) -> list[Stored]:
        """Send the jobs as they are, with whatever trace context they carry."""
        push: Push = self._push_step
        if connection is not None and self._can_join():
            push = join(self.queue, connection)
        for step in in_steps(self._jobs):
            try:
                self._confirm(step, push(step))
            except QueueUnavailable as error:
                raise self._interrupted(step, error) from error
        return self._stored

    async def _push_async(self, connection: AsyncConnection | None) -> list[Stored]:
        push: PushAsync = self._push_step_async
        if connection is not None and self._can_join():
            push = await join_async(self.queue, connection)
        for step in in_steps(self._jobs):
            try:
                self._confirm(step, await push(step))
            except QueueUnavailable as error:
                raise self._interrupted(step, error) from error
        return self._stored

    def _can_join(self) -> bool:
        """A test's harness takes every job, whatever database the test has."""
        return self._kind.manager().settings.app.wiring not in substitutes

    def _push_step(self, step: list[NewJob]) -> dict[int, Duplicate]:
        push = partial(self.queue.store.driver.push, self.queue.physical_name, step)
        began = time.monotonic()
        while True:
            try:
                return patiently(push)
            except TwinPending as error:
                time.sleep(_twin_pause(began, error))

    async def _push_step_async(self, step: list[NewJob]) -> dict[int, Duplicate]:
        began = time.monotonic()
        while True:
            try:
                return await self.queue.store.push(self.queue.physical_name, step)
            except TwinPending as error:
                await asyncio.sleep(_twin_pause(began, error))

    @contextmanager
    def _span(self) -> Iterator[None]:
        from forj.client.spans import sending

        with sending(self.queue, self._jobs) as self._jobs:
            yield

    def _confirm(self, step: list[NewJob], duplicates: dict[int, Duplicate]) -> None:
        stored = [(job.id, False) for job in step]
        for index, twin in duplicates.items():
            stored[index] = (twin.id, self._is_duplicate(step[index], twin))
        self._stored += stored

    def _is_duplicate(self, job: NewJob, twin: Duplicate) -> bool:
        if twin.id != job.id or twin.header is None:
            return True  # it holds the unique key
        # A push that was repeated after a lost reply meets its own job.
        if twin.header.nonce == job.header.nonce:
            return False
        taken = f'the id {twin.id!r} is taken in the queue "{self.queue.name}"'
        if not self._kind.is_named(twin.header.name):
            raise IdConflict(f'{taken} by a "{twin.header.name}" job; choose another id')
        if twin.header.tenant != job.header.tenant:
            raise IdConflict(f"{taken} by a job of another tenant; put the tenant in the id")
        return True

    def _interrupted(self, step: list[NewJob], cause: QueueUnavailable) -> QueueUnavailable:
        error = QueueUnavailable(f'cannot dispatch to the queue "{self.queue.name}": {cause}')
        error.confirmed = [job_id for job_id, _ in self._stored]
        error.uncertain = [job.id for job in step]
        return error


def _twin_pause(began: float, error: TwinPending) -> float:
    waited = time.monotonic() - began
    if waited >= TWIN_PATIENCE:
        raise error
    return min(waited, 0.25) * random.uniform(0.5, 1)
