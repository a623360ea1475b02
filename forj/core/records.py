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

LOST_JOB = "forj:lost"  # the name of a failed job that stands for one which its store has lost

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

# What an attempt came to. Only the first three spend one of the job's attempts.
Outcome: TypeAlias = Literal[
    "succeeded",
    "retried",
    "failed",
    "snoozed",
    "deferred",  # the worker has no handler of this name
    "interrupted",  # handed back by a worker that is stopping
    "cancelled",
    "lost",  # its lease ran out; the store records this, never a worker
]


class Status(StrEnum):
    Waiting = "Waiting"
    Scheduled = "Scheduled"
    Running = "Running"
    Succeeded = "Succeeded"
    Failed = "Failed"
    Cancelled = "Cancelled"


ENDED_STATUSES = (Status.Succeeded, Status.Failed, Status.Cancelled)


def timestamp(millis: int) -> str:
    return datetime.fromtimestamp(millis / 1_000, UTC).isoformat(timespec="milliseconds")


class Progress(NamedTuple):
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


def compact_json(value: object) -> str:
    """One line of ASCII, which every store takes whatever the text holds."""
    return json.dumps(value, separators=(",", ":"))


@dataclass(frozen=True)
class Header:
    """What is fixed at dispatch, beside the payload.

    `backoff` and `timeout` are set only where the dispatch overrode the declaration.
    """

    name: str
    retries: int = 0
    backoff: Backoff | None = None
    timeout: float | None = None
    tenant: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[JsonPath, ...] = ()  # where the payload holds secrets
    nonce: str | None = None  # tells a dispatch that chose its id from another with the same id
    follow_up: Mapping[str, Any] | None = None  # its chain's next steps, or its place in a batch
    refusal: str | None = None  # why it must fail unrun: its limits could not be worked out
    trace: Mapping[str, str] | None = None  # the W3C trace context of its dispatch
    headers: Mapping[str, str] | None = None  # a message's; unlike metadata, they are not indexed

    @cached_property
    def encoded(self) -> bytes:
        fields = {
            "name": self.name,
            "retries": self.retries or None,
            "backoff": self.backoff and vars(self.backoff),
            "timeout": self.timeout,
            "tenant": self.tenant,
            "metadata": self.metadata or None,
            "secrets": self.secrets or None,
            "nonce": self.nonce,
            "follow_up": self.follow_up,
            "refusal": self.refusal,
            "trace": self.trace,
            "headers": self.headers,
        }
        return compact_json({k: v for k, v in fields.items() if v is not None}).encode()


@lru_cache(maxsize=256)  # most jobs of one name share a header
def decode_header(encoded: bytes) -> Header:
    fields = json.loads(encoded)
    return Header(
        name=fields["name"],
        retries=fields.get("retries", 0),
        backoff=Backoff(**fields["backoff"]) if "backoff" in fields else None,
        timeout=fields.get("timeout"),
        tenant=fields.get("tenant"),
        metadata=fields.get("metadata", {}),
        secrets=_paths(fields),
        nonce=fields.get("nonce"),
        follow_up=fields.get("follow_up"),
        refusal=fields.get("refusal"),
        trace=fields.get("trace"),
        headers=fields.get("headers"),
    )


class LogLine(TypedDict):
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
    worker: str
    error: str | None
    traceback: str | None
    secrets: tuple[JsonPath, ...]  # where the result holds secrets
    logs: list[LogLine]


def decode_history(history: str) -> list[AttemptRecord]:
    """Read lines of `[attempt, outcome, started, ended, token, detail]`, oldest first."""
    return [
        AttemptRecord(
            attempt=attempt,
            outcome=outcome,
            started_at=started_at,
            ended_at=ended_at,
            worker=token.partition("/")[0],
            error=detail.get("error"),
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

    @property
    def error(self) -> str | None:
        """The latest error, unless the job has since succeeded."""
        if self.status is Status.Succeeded:
            return None
        return next((entry.error for entry in reversed(self.history) if entry.error), None)
