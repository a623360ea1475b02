"""A batch's state: which members have ended and how, and which follow-ups that makes due.

It keeps a bit for each member instead of a count, so that recording an ending twice changes
nothing.
"""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

from forj.core.records import Status, compact_json

MemberStatus = Literal["succeeded", "failed", "cancelled", "pending"]

_ABANDONED_ERROR = "its producer died or lost the store before it had dispatched every member"
_BITS = ("succeeded", "failed", "cancelled")


@dataclass(frozen=True)
class BatchCounts:
    """How many of a batch's members have ended, and how: `total = succeeded + failed + pending`."""

    total: int
    succeeded: int
    failed: int
    """The members that have ended without success. The `cancelled` ones are among them."""
    pending: int
    """The members that have not ended."""
    error: str | None = None
    """Why the batch was cut short or stopped, if it was. `total` is then the members known of."""
    cancelled: int = 0
    """How many of the `failed` members were cancelled, or expired."""


class Ending(NamedTuple):
    """How a member has ended. Members are numbered from 1."""

    member: int
    status: Status
    name: str = ""  # of its job, or of its chain's last one
    result: bytes = b""


class Outline(NamedTuple):
    """What is known of the members without reading them."""

    name: str | None = None  # of the first one's job
    tenant: str | None = None  # if they all have the same
    queues: Sequence[str] = ()  # that any of their jobs are in
    longest_chain: int = 1

    def merged(self, other: "Outline") -> "Outline":
        if other == self:
            return self
        return Outline(
            self.name,
            self.tenant if self.tenant == other.tenant else None,
            sorted({*self.queues, *other.queues}),
            max(self.longest_chain, other.longest_chain),
        )


@dataclass(frozen=True)
class BatchState:
    """The value of a batch's main key-value entry. The defaults are what format 1 means."""

    total: int | None = None  # None until every member has been dispatched
    succeeded: int = 0  # bit n is set once member n has succeeded
    failed: int = 0  # likewise, if it has ended in any other way
    cancelled: int = 0  # some of those
    unsent: tuple[str, ...] = ()  # the roles of the follow-ups that have not been sent
    stored: int = 0  # the members that its producer last reported
    deadline: int = 0  # for the producer's next heartbeat
    error: str | None = None
    chosen_id: str | None = None
    outline: Outline = field(default_factory=Outline)
    created_at: int = 0
    changed_at: int = 0
    keeps_results: bool = False
    is_cancelled: bool = False
    is_expired: bool = False  # it is being removed, and counts as gone

    @property
    def is_open(self) -> bool:
        """Whether the producer is still adding members."""
        return self.total is None and self.error is None

    @property
    def has_succeeded(self) -> bool:
        return self.succeeded.bit_count() == self.total and not self.error

    @property
    def has_ended(self) -> bool:
        return not self.is_open and not self.counts.pending

    @property
    def status(self) -> Status:
        """It is Running until its last member has ended, even after a failure."""
        if not self.has_ended:
            return Status.Running
        if self.has_succeeded:
            return Status.Succeeded
        has_failed = self.error or self.failed != self.cancelled
        return Status.Failed if has_failed and not self.is_cancelled else Status.Cancelled

    @property
    def counts(self) -> BatchCounts:
        last_ended = (self.succeeded | self.failed).bit_length() - 1
        total = max(self.stored, last_ended) if self.total is None else self.total
        succeeded, failed = self.succeeded.bit_count(), self.failed.bit_count()
        pending = total - succeeded - failed
        return BatchCounts(
            total, succeeded, failed, pending, self.error, self.cancelled.bit_count()
        )

    @property
    def shown_counts(self) -> dict[str, Any]:
        """For operators, each member counts once: a cancelled one is not among the failed."""
        counts = self.counts
        return vars(counts) | {"failed": counts.failed - counts.cancelled}

    @property
    def due(self) -> list[str]:
        """The roles of the follow-ups that are to be sent now."""
        is_due = {"then": self.has_succeeded, "on-failure": self.failed or self.error}
        return [] if self.is_open else [role for role in self.unsent if is_due[role]]

    @property
    def needs_steps(self) -> bool:
        """Whether a follow-up may yet fire."""
        if self.has_succeeded:
            return "then" in self.unsent
        return "on-failure" in self.unsent if self.error else bool(self.unsent)

    def members(self, *statuses: MemberStatus, after: int = 0) -> Iterator[int]:
        """The numbers of the members with any of these statuses, in order."""
        everyone = (2 << self.counts.total) - 2
        by_status = {
            "succeeded": self.succeeded,
            "failed": self.failed & ~self.cancelled,
            "cancelled": self.cancelled,
            "pending": everyone & ~(self.succeeded | self.failed),
        }
        bits = 0
        for status in statuses:
            bits |= by_status[status]
        lowest_first, number = f"{bits:b}"[::-1], after
        while (number := lowest_first.find("1", number + 1)) > 0:
            yield number

    def status_of(self, member: int) -> MemberStatus:
        if self.succeeded >> member & 1:
            return "succeeded"
        if self.cancelled >> member & 1:
            return "cancelled"
        return "failed" if self.failed >> member & 1 else "pending"

    def with_endings(self, endings: Sequence[Ending]) -> "BatchState":
        """A success is final. Of a member's other endings, the latest counts."""
        numbers: dict[Status, list[int]] = {}
        for ending in endings:
            numbers.setdefault(ending.status, []).append(ending.member)
        succeeded = self.succeeded | _bits(numbers.get(Status.Succeeded))
        failed, cancelled = _bits(numbers.get(Status.Failed)), _bits(numbers.get(Status.Cancelled))
        return replace(
            self,
            succeeded=succeeded,
            failed=(self.failed | failed | cancelled) & ~succeeded,
            cancelled=((self.cancelled & ~failed) | cancelled) & ~succeeded,
        )

    def failed_if_abandoned(self, now: int) -> "BatchState":
        is_abandoned = self.is_open and now >= self.deadline
        return replace(self, error=_ABANDONED_ERROR) if is_abandoned else self

    def encode(self) -> str:
        return compact_json(vars(self) | {name: _pack(getattr(self, name)) for name in _BITS})

    @classmethod
    def decode(cls, text: str) -> "BatchState":
        stored = json.loads(text)
        stored |= {name: _unpack(stored[name]) for name in _BITS if name in stored}
        stored["unsent"] = tuple(stored["unsent"])
        stored["outline"] = Outline(*stored.get("outline", ()))
        # A newer forj may have added keys, which are ignored.
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})


def _bits(numbers: list[int] | None) -> int:
    """Counted from the lowest, so that only the last shift makes a number as long as the batch."""
    if not numbers:
        return 0
    lowest = min(numbers)
    return sum(1 << (number - lowest) for number in set(numbers)) << lowest


def _pack(bits: int) -> str:
    return base64.b64encode(zlib.compress(bits.to_bytes(bits.bit_length() // 8 + 1), 1)).decode()


def _unpack(text: str) -> int:
    return int.from_bytes(zlib.decompress(base64.b64decode(text)))
