"""How a store is read in bulk: the paths to its jobs, and what it counts beside them.

A walk goes page by page, and holds nothing in between, so it is no snapshot. What is on the path
throughout comes at least once. A page may be empty and yet have a cursor.
"""

from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

from forj.core.records import State, Status

T = TypeVar("T")

PAGE_BYTES = 4 * 2**20  # a page ends early once its parts come to this
LABEL_BYTES = 128  # of a metadata value, as UTF-8, that are indexed


@dataclass(frozen=True)
class ById:
    ids: tuple[str, ...]


@dataclass(frozen=True)
class ByLabel:
    """The jobs with this metadata; and perhaps others, since a long value is indexed in part."""

    key: str
    value: str
    is_prefix: bool = False
    tenant: str | None = None  # may narrow it


@dataclass(frozen=True)
class InState:
    """Bounds are inclusive: due times for "delayed" and "retrying", and end times for endings."""

    state: State
    earliest: int | None = None
    latest: int | None = None


@dataclass(frozen=True)
class Latest:
    """A state's order backwards: for an ending, from the newest."""

    state: State


@dataclass(frozen=True)
class Newest:
    """A tenant's jobs, by enqueue time from the newest, and then by id as UTF-8."""

    tenant: str


@dataclass(frozen=True)
class Everything:
    pass


Path: TypeAlias = ById | ByLabel | InState | Latest | Newest | Everything
Part: TypeAlias = Literal["header", "history", "payload", "result"]


class Row(NamedTuple):
    """A job, undecoded. A part that was not asked for is None, and so is a result that is none."""

    seq: int  # no other job of the queue has it
    id: str
    tenant: str | None
    state: State
    priority: int
    enqueued_at: int
    changed_at: int
    due_at: int
    attempts: int
    controls: str
    token: str  # of its claim; or, while it is parked, the limit's key
    header: bytes | None
    history: str | None
    payload: bytes | None
    result: bytes | None


class Page(NamedTuple, Generic[T]):
    items: list[T]
    cursor: str | None  # None begins a walk, and ends it
    now: int


class TenantCount(NamedTuple):
    """Its counts above 0. A job that has fallen due is Waiting, even if no worker has noticed."""

    tenant: str
    counts: dict[Status, int]


class LimitUse(NamedTuple):
    """One of a limit's two counts, if it is above 0."""

    key: str
    role: Literal["holders", "waiters"]
    jobs: int


class PendingRefresh(NamedTuple):
    term: str
    due_at: int
    note: str | None  # the limit's
