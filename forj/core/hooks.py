"""What hooks are told: of a job that is being dispatched, and of an attempt that has ended."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

OutcomeKind: TypeAlias = Literal["succeeded", "retrying", "snoozed", "failed", "cancelled"]
OutcomeReason: TypeAlias = Literal[
    "returned",
    "raised",
    "timeout",
    "cancelled",
    "shutdown",
    "lost_lease",
    "unknown_job",
    "expired",
    "waiting",
]


@dataclass(frozen=True, kw_only=True)
class Dispatching:
    """A job that is about to be stored, as a `@forj.on_dispatch` hook sees it.

    Only changes to `metadata` reach the job.
    """

    id: str
    """The id that the job is stored under."""
    name: str
    """The job's name, such as "emails:welcome"."""
    queue: str = "default"
    """The name of its queue."""
    payload: Any = field(default=None, repr=False)
    """A copy of the payload, as its handler will get it."""
    tenant: str | None = None
    """The `tenant` that was given at dispatch, if any."""
    metadata: dict[str, str] = field(default_factory=dict)
    """The job's metadata. Add to it, and the handler finds that in `ctx.metadata`."""
    parent_id: str | None = None
    """The id of the job that is dispatching this one, if any."""
    parent_metadata: Mapping[str, str] = field(default_factory=dict)
    """That job's metadata; or, for a chain's later step, that of the step before it."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How an attempt has ended, as a `@forj.on_outcome` hook sees it."""

    kind: OutcomeKind
    """What has become of the job. After "retrying" and "snoozed" it will run again."""
    id: str
    """The job's id."""
    name: str
    """The job's name, such as "emails:welcome"."""
    reason: OutcomeReason = "returned"
    """What ended the attempt. "raised" also covers a bad payload or result, and a failed commit.

    With "expired" there was no attempt: the job did not start in time, and is cancelled.
    """
    error: BaseException | None = None
    """What went wrong, if anything. For `forj.Permanent(error)`, it is that `error`."""
    result: Any = field(default=None, repr=False)
    """If it has succeeded: the result, as a handle gives it."""
    delay: float | None = None
    """If the job will run again: in how many seconds it is due. A workflow may have no deadline."""
    duration: float = 0.0
    """The seconds from the attempt's claim until the store had settled it."""
    attempt: int = 1
    """The number of the attempt, counted from 1."""
    queue: str = "default"
    """The name of the job's queue."""
    payload: Any = field(default=None, repr=False)
    """The payload as it was dispatched, or None if this worker cannot decode it."""
    tenant: str | None = None
    """The `tenant` that was given at dispatch, if any."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """The job's metadata, with what `@forj.on_dispatch` hooks have added."""
    parent_id: str | None = None
    """The id of the job that dispatched this one, if any."""

    @property
    def is_final(self) -> bool:
        """Whether the job has ended: it has succeeded, failed or been cancelled."""
        return self.kind in ("succeeded", "failed", "cancelled")


DispatchHook: TypeAlias = Callable[[Dispatching], object]
