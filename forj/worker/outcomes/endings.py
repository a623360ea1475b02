"""From an attempt that has ended to its `Outcome`.

A worker's settlement is not the last word. The store cancels a job instead of retrying it if
someone has asked, and refuses the settlement of a lease that it has taken back. So wherever there
is doubt, the job's history is read.
"""

import asyncio
import time
from functools import partial
from typing import Any, Literal, NamedTuple

from forj.core.context import Context
from forj.core.durations import LONGEST, to_millis
from forj.core.errors import ForjError, JobCancelled, QueueUnavailable
from forj.core.hooks import Outcome, OutcomeKind, OutcomeReason
from forj.core.outcomes import Permanent
from forj.core.records import AttemptRecord, Header, JobRecord, Status
from forj.drivers.protocol.rules import KILLER_ERROR
from forj.queues.manager import Queue
from forj.worker.execution.attempt import Attempt
from forj.worker.execution.stopping import Stop
from forj.worker.wiring.application import Application

_OUTAGE_PAUSE = 0.25

_KINDS: dict[str, OutcomeKind] = {
    "succeeded": "succeeded",
    "retried": "retrying",
    "failed": "failed",
    "snoozed": "snoozed",
    "suspended": "snoozed",
    "deferred": "retrying",
    "interrupted": "retrying",
    "cancelled": "cancelled",
}
_RUNS_AGAIN = ("retrying", "snoozed")
_STOPS: dict[Stop | None, OutcomeReason] = {
    Stop.TIMEOUT: "timeout",
    Stop.SHUTDOWN: "shutdown",
    Stop.CANCELLED: "cancelled",
    Stop.LEASE_LOST: "lost_lease",
}


class Report(NamedTuple):
    outcome: Outcome
    context: Context  # a new one, so that a hook is not taken for cancelled, or past its deadline
    header: Header


class Ending:
    """An attempt that the store has ended."""

    attempt: Attempt | None = None  # if this worker made it

    def __init__(self, application: Application, queue: Queue, job_id: str) -> None:
        self.key = (queue.name, job_id)
        self._application = application
        self._queue = queue
        self._id = job_id

    async def report(self) -> Report | None:
        """None if there is nothing for this worker to say."""
        raise NotImplementedError

    async def _fetch(self, *, payloads: bool = False) -> JobRecord | None:
        fetch = partial(self._queue.inspector.fetch, [self._id], payloads=payloads)
        while True:
            try:
                return (await self._queue.store.call(fetch))[0]
            except QueueUnavailable:  # the queue's consumer logs the outage
                await asyncio.sleep(_OUTAGE_PAUSE)

    def _decode(self, header: Header, role: Literal["payload", "result"], data: bytes) -> Any:
        handler = self._application.handlers.get(header.name)
        if handler is None or not data:
            return None
        try:
            return getattr(handler.entry.types, role).decode(data)
        except Exception:  # its validators are the application's, and may raise anything
            return None

    def _report(self, header: Header, payload: bytes, attempt: int, **fields: Any) -> Report:
        handler = self._application.handlers.get(header.name)
        name = header.name if handler is None else handler.spec.name
        context = Context(self._id, name, self._queue.name, attempt, header)
        context.payload = self._decode(header, "payload", payload)
        outcome = Outcome(
            id=self._id,
            name=name,
            attempt=attempt,
            queue=context.queue,
            payload=context.payload,
            tenant=context.tenant,
            metadata=context.metadata,
            parent_id=context.parent_id,
            **fields,
        )
        return Report(outcome, context, header)


class Settled(Ending):
    """An attempt whose settlement this worker has sent."""

    attempt: Attempt

    def __init__(
        self, application: Application, queue: Queue, attempt: Attempt, *, was_refused: bool
    ) -> None:
        super().__init__(application, queue, attempt.job.id)
        self.attempt = attempt
        self._was_refused = was_refused
        # Copied now, since a handler that was handed back while it ran may yet change them.
        assert attempt.settlement is not None
        self._settlement = attempt.settlement
        self._error = _error_of(attempt)
        self._duration = time.monotonic() - attempt.started_at

    async def report(self) -> Report | None:
        job, settlement = self.attempt.job, self._settlement
        kind = _KINDS[settlement.outcome]
        is_timed = settlement.outcome != "suspended" or settlement.delay < to_millis(LONGEST)
        if self._was_refused or kind in _RUNS_AGAIN:
            record = await self._fetch()
            history = record.history if record else []
            entry = next((each for each in history if each.token == settlement.token), None)
            # A settlement is also refused if it is a repeat, of one that counted. If it never
            # did, the lease was lost, and the worker that took it back has reported that.
            if self._was_refused and (entry is None or entry.outcome != settlement.outcome):
                return None
            if record and entry and _was_cancelled_after(entry, record):
                kind = "cancelled"
        return self._report(
            job.header,
            job.payload,
            job.attempt,
            kind=kind,
            reason=self._reason(),
            error=self._error,
            result=self._decode(
                job.header, "result", settlement.result if kind == "succeeded" else b""
            ),
            delay=settlement.delay / 1_000 if kind in _RUNS_AGAIN and is_timed else None,
            duration=self._duration,
        )

    def _reason(self) -> OutcomeReason:
        if self._settlement.outcome == "succeeded":
            return "returned"
        if self._settlement.outcome == "suspended":
            return "waiting"
        is_known = self.attempt.is_known and self._settlement.outcome != "deferred"
        return _STOPS.get(self.attempt.stop_reason, "raised" if is_known else "unknown_job")


class Lost(Ending):
    """An attempt whose lease this worker has taken back, whichever worker made it."""

    async def report(self) -> Report | None:
        record = await self._fetch(payloads=True)
        losses = [each for each in record.history if each.outcome == "lost"] if record else []
        if record is None or not losses:  # the job has been deleted since
            return None
        entry = losses[-1]
        kind: OutcomeKind = "failed" if entry.error == KILLER_ERROR else "retrying"
        if _was_cancelled_after(entry, record):
            kind = "cancelled"
        return self._report(
            record.header,
            record.payload or b"",
            entry.attempt,
            kind=kind,
            reason="lost_lease",
            error=ForjError(entry.error),
            delay=0.0 if kind == "retrying" else None,
            duration=(entry.ended_at - entry.started_at) / 1_000,
        )


class Expired(Ending):
    """A job that this worker's exchange has cancelled, since it was too late to start."""

    async def report(self) -> Report | None:
        record = await self._fetch(payloads=True)
        if record is None:  # it has been deleted since
            return None
        return self._report(
            record.header,
            record.payload or b"",
            1,
            kind="cancelled",
            reason="expired",
            error=JobCancelled(record.error),
        )


def _was_cancelled_after(entry: AttemptRecord, record: JobRecord) -> bool:
    return record.status is Status.Cancelled and entry is record.history[-1]


def _error_of(attempt: Attempt) -> BaseException | None:
    """The exception that the job's history describes."""
    assert attempt.settlement is not None
    if attempt.settlement.outcome == "succeeded" or attempt.verdict.error is None:
        return None
    error = attempt.error
    if isinstance(error, Permanent) and error.args and isinstance(error.args[0], BaseException):
        return error.args[0]
    return ForjError(attempt.verdict.error) if error is None else error
