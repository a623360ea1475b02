"""A stored job: what is fixed at dispatch, where it stands, and what its attempts came to."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from forj.core.backoff import Backoff

JsonPath: TypeAlias = tuple[str | int, ...]
StoredLine: TypeAlias = tuple[int, str, str]  # of `ctx.log`: milliseconds, level, message

MASK = "**********"  # in place of a secret, as pydantic shows one

LOST_JOB = "forj:lost"  # the name of the failed job that stands in for one whose data is gone

# Where a job stands in its store. Each state is one ordered index.
State: TypeAlias = Literal[
    "waiting",  # ready to run; by priority, then dispatch order
    "suspect",  # likewise, but it may be what kills workers
    "parked",  # likewise, but a limit holds it back
    "delayed",  # by the time that it is due
    "retrying",  # likewise, after a failed attempt
    "running",  # by the end of its lease
    "succeeded",  # this and the next two: by the time that it ended
    "failed",
    "cancelled",
]

ENDED_STATES: tuple[State, ...] = ("succeeded", "failed", "cancelled")

# What an attempt came to. Only the first three spend one of the job's attempts.
Outcome: TypeAlias = Literal[
    "succeeded",
    "retried",
    "failed",
    "snoozed",
    "suspended",  # a workflow waits for a step, a signal or a time
    "deferred",  # left for a newer worker, which may know its name or read its payload
    "interrupted",  # handed back by a worker that is stopping
    "cancelled",
    "lost",  # its lease ran out; the store records this, never a worker
    "expired",  # likewise: it did not start in time, so this was no attempt
]


class Status(StrEnum):
    """Where a job stands, as `Handle.status` reports it. Each member equals its name as text."""

    Waiting = "Waiting"
    """It is due, and waits for a free worker, or for a limit to let it start."""
    Scheduled = "Scheduled"
    """It is not due yet: it was delayed or snoozed, or waits for a retry or in a workflow."""
    Running = "Running"
    """A worker has claimed it."""
    Succeeded = "Succeeded"
    """Its handler returned."""
    Failed = "Failed"
    """It failed permanently, or ran out of retries. `queue:retry` can run it again."""
    Cancelled = "Cancelled"
    """It was cancelled before it could end."""


ENDED_STATUSES = (Status.Succeeded, Status.Failed, Status.Cancelled)


def timestamp(millis: int) -> str:
    """Milliseconds since the epoch, as ISO 8601 in UTC."""
    return datetime.fromtimestamp(millis / 1_000, UTC).isoformat(timespec="milliseconds")


class Progress(NamedTuple):
    """The last report of `Context.progress`: `done` out of `total`."""

    done: int
    total: int

    def __str__(self) -> str:
        return f"{self.done}/{self.total}"


def decode_progress(text: str) -> Progress | None:
    return Progress(*map(int, text.split("/"))) if text else None


def status_of(state: str, *, is_due: bool) -> Status:
    """A job that has fallen due is Waiting, whether or not a worker has noticed."""
    if state in ("delayed", "retrying"):
        return Status.Waiting if is_due else Status.Scheduled
    return Status.Waiting if state in ("suspect", "parked") else Status(state.capitalize())


_COMPACT = json.JSONEncoder(separators=(",", ":"))  # which `json.dumps` would make at each call


def compact_json(value: object) -> str:
    """One line of ASCII, which every store takes whatever the text holds."""
    return _COMPACT.encode(value)


@dataclass(frozen=True)
class Header:
    """What is fixed at dispatch, beside the payload.

    `backoff`, `timeout` and `expires` are set only where the dispatch overrode the declaration.
    """

    name: str
    retries: int = 0
    backoff: Backoff | None = None
    timeout: float | None = None
    tenant: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[JsonPath, ...] = ()  # where the payload holds secrets
    fifo: bool = False  # set if it has a tenant, but its queue takes no turns
    expires: float | None = None
    nonce: str | None = None  # tells a dispatch that chose its id from another with the same id
    follow_up: Mapping[str, Any] | None = None  # its chain's next steps, or its place in a batch
    refusal: str | None = None  # if set, it fails without running: its limits could not be computed
    trace: Mapping[str, str] | None = None  # the trace context of its dispatch: W3C's, or Sentry's
    parent_id: str | None = None  # of the job that dispatched it
    parent_queue: str | None = None
    headers: Mapping[str, str] | None = None  # a message's; unlike metadata, they are not indexed
    revision: int = 0  # of its payload's type, in the build that dispatched it

    @cached_property
    def encoded(self) -> bytes:
        """JSON with each field that is not at its default. The fields' names are stored names."""
        stored = {}
        for name, default in _HEADER_DEFAULTS.items():
            value = getattr(self, name)
            if value != default:
                stored[name] = vars(value) if name == "backoff" else value
        return compact_json(stored).encode()


_HEADER_DEFAULTS = vars(Header("")) | {"name": None}


@lru_cache(maxsize=256)  # most jobs of one name share a header
def decode_header(encoded: bytes) -> Header:
    """Keys that it does not know are ignored, since a newer build may have written them."""
    fields = {key: value for key, value in json.loads(encoded).items() if key in _HEADER_DEFAULTS}
    if "backoff" in fields:
        fields["backoff"] = Backoff(**fields["backoff"])
    if "secrets" in fields:
        fields["secrets"] = _paths(fields)
    return Header(**fields)


class LogLine(TypedDict):
    """One stored line of `ctx.log`."""

    time: str  # ISO 8601, by the worker's clock
    level: str
    message: str


@dataclass(frozen=True)
class AttemptRecord:
    """One line of a job's history. Times are the store's, in milliseconds since the epoch."""

    attempt: int
    outcome: Outcome
    started_at: int
    ended_at: int
    token: str  # of its claim
    worker: str
    error: str | None
    traceback: str | None
    secrets: tuple[JsonPath, ...]  # where the result holds secrets
    logs: list[LogLine]
    error_type: str | None = None  # the full name of the exception's class
    raised_in: str | None = None  # if it failed the job: a function, ": ", and the line of code


def decode_history(history: str) -> list[AttemptRecord]:
    """Read lines of `[attempt, outcome, started, ended, token, detail]`, oldest first."""
    return [
        AttemptRecord(
            attempt=attempt,
            outcome=outcome,
            started_at=started_at,
            ended_at=ended_at,
            token=token,
            worker=token.partition("/")[0],
            error=detail.get("error"),
            error_type=detail.get("error_type"),
            raised_in=detail.get("raised_in"),
            traceback=detail.get("traceback"),
            secrets=_paths(detail),
            logs=[
                LogLine(time=timestamp(when), level=level, message=message)
                for when, level, message in detail.get("logs", ())
            ],
        )
        for attempt, outcome, started_at, ended_at, token, detail in map(
            json.loads, history.splitlines()
        )
    ]


def _paths(fields: Mapping[str, Any]) -> tuple[JsonPath, ...]:
    return tuple(map(tuple, fields.get("secrets", ())))


@dataclass(frozen=True)
class JobRecord:
    """A job as its store has it now. Times are the store's, in milliseconds since the epoch."""

    id: str
    header: Header
    status: Status
    priority: int
    attempts_spent: int
    enqueued_at: int
    changed_at: int
    due_at: int
    history: list[AttemptRecord]
    payload: bytes | None  # None unless it was asked for
    result: bytes | None
    progress: Progress | None
    worker: str | None = None  # while it runs, which it has since `changed_at`
    is_cancelling: bool = False  # it runs, and someone has asked to cancel it

    @property
    def has_expired(self) -> bool:
        return self.status is Status.Cancelled and expired_at(self.history) == self.changed_at

    @property
    def error(self) -> str | None:
        """The latest error, unless the job has since succeeded."""
        return None if self.status is Status.Succeeded else last_error(self.history)


def last_error(history: list[AttemptRecord]) -> str | None:
    return next((entry.error for entry in reversed(history) if entry.error), None)


def expired_at(history: list[AttemptRecord]) -> int | None:
    """Compare it with the job's last change, since it may have been restarted and cancelled."""
    return history[-1].ended_at if history and history[-1].outcome == "expired" else None
