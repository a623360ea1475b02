"""Reading a queue: single jobs, pages of them, and counts.

Paging holds nothing between pages, so it is no snapshot. What stays on a path throughout comes at
least once. A page may be empty and yet have a cursor.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from forj.core.controls.pause import TenantPause
from forj.core.records import (
    JobRecord,
    State,
    Status,
    decode_header,
    decode_history,
    decode_progress,
    status_of,
)
from forj.drivers.protocol.rules import CHUNK_SIZE

T = TypeVar("T")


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
class Waiters:
    """The jobs that are parked under a key: by priority, by tenant if it is shared, and by age."""

    key: str


@dataclass(frozen=True)
class InLine:
    """The jobs in an ordered or debounced key's line, from the one whose turn it is."""

    key: str


@dataclass(frozen=True)
class Failures:
    """The failed jobs with one name, tenant, cause or message, from the latest to fail.

    For a cause or a message, `key` is that of its `FailureCount`.
    """

    by: Literal["name", "tenant", "cause", "message"]
    key: str


@dataclass(frozen=True)
class Everything:
    pass


Path: TypeAlias = (
    ById | ByLabel | InState | Latest | Newest | Waiters | InLine | Failures | Everything
)
Part: TypeAlias = Literal["header", "history", "payload", "result", "progress"]
Field: TypeAlias = Literal[
    "seq",
    "id",
    "name",
    "tenant",
    "state",
    "priority",
    "enqueued_at",
    "changed_at",
    "due_at",
    "attempts",
]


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
    controls: str  # see `decode_controls`
    token: str  # of its claim; or, while it is parked, the limit's key
    cancelling: int  # 1 while it runs, once someone has asked to cancel it
    header: bytes | None
    history: str | None
    payload: bytes | None
    result: bytes | None
    progress: str | None

    def decode(self, now: int) -> JobRecord:
        return JobRecord(
            id=self.id,
            header=decode_header(self.header),
            status=status_of(self.state, is_due=self.due_at <= now),
            priority=self.priority,
            attempts_spent=self.attempts,
            enqueued_at=self.enqueued_at,
            changed_at=self.changed_at,
            due_at=self.due_at,
            history=decode_history(self.history or ""),
            payload=self.payload,
            result=self.result,
            progress=decode_progress(self.progress or ""),
            worker=self.token.partition("/")[0] if self.state == "running" else None,
            is_cancelling=bool(self.cancelling),
        )


class Page(NamedTuple, Generic[T]):
    items: list[T]
    cursor: str | None  # None begins a walk, and ends it
    now: int


class ColumnPage(NamedTuple):
    """A page of jobs, as a sequence of values for each field. The values are those of `Row`."""

    size: int
    fields: Mapping[Field, Sequence[Any]]
    cursor: str | None


class TenantCount(NamedTuple):
    """Its counts above 0. A job that has fallen due is Waiting, even if no worker has noticed."""

    tenant: str
    counts: dict[Status, int]


class LimitUse(NamedTuple):
    """One of a limit's two counts, if it is above 0."""

    key: str
    role: Literal["holders", "waiters"]
    jobs: int


class FailureCount(NamedTuple):
    """The failed jobs with one cause, or with one message of a cause. See `drivers/causes.py`."""

    key: str  # 16 hex digits, which only this kind of store knows
    jobs: int
    messages: int  # how many distinct ones
    first_at: int
    last_at: int
    last_id: str  # of the latest to fail, whose history has the words


class PendingRefresh(NamedTuple):
    control: str  # the floating limit, as stored
    due_at: int
    entry: str | None  # the value of its key-value entry


@dataclass(frozen=True)
class Stats:
    counts: Mapping[Status, int]
    next_retry_in: int | None
    is_paused: bool
    continuations: int
    longest_wait: int | None  # of the jobs that are ready
    paused_tenants: Sequence[str] = ()


class Inspector(Protocol):
    """A store's inspector extends this, and so has `fetch`."""

    def fetch(self, ids: Sequence[str], *, payloads: bool = False) -> list[JobRecord | None]:
        """Read jobs, in the order of `ids`."""
        parts: list[Part] = ["header", "history", "result", "progress"]
        if payloads:
            parts.append("payload")
        records = {}
        for start in range(0, len(ids), CHUNK_SIZE):
            path = ById(tuple(ids[start : start + CHUNK_SIZE]))
            for rows, _, now in pages(partial(self.browse, path, parts, limit=CHUNK_SIZE)):
                records.update({row.id: row.decode(now) for row in rows})
        return [records.get(job_id) for job_id in ids]

    def browse(
        self, path: Path, parts: Collection[Part], cursor: str | None, limit: int
    ) -> Page[Row]:
        """The next 1 to CHUNK_SIZE jobs on a path, or fewer if their parts come to PAGE_BYTES."""

    def columns(self, fields: Collection[Field], cursor: str | None, limit: int) -> ColumnPage:
        """As `browse` on `Everything`, but several times quicker, since it makes no rows.

        A store that can give a job twice adds the field "seq". `limit` may be over CHUNK_SIZE, but
        a store that a read holds up gives no more than that.
        """

    def stats(self) -> Stats:
        """Count the queue's jobs."""

    def tenants(self, tenant: str | None, cursor: str | None) -> Page[TenantCount]:
        """Count one tenant's jobs, or every tenant's. Jobs with no tenant are left out."""

    def ready_since(self, tenants: Sequence[str]) -> tuple[dict[str, int], int]:
        """When the oldest job in each tenant's lanes became ready, if it has any; and the time."""

    def count_waiters(self, key: str) -> int:
        """Count the jobs that are parked under one key."""

    def limits(self, cursor: str | None) -> Page[LimitUse]:
        """Count the holders and the parked jobs of each limit. A count may come twice."""

    def causes(self, cursor: str | None) -> Page[FailureCount]:
        """Count the failed jobs by cause.

        As `messages` and `Failures` do, it asks for `queue:migrate` if the store has format 1.
        """

    def messages(self, cause: str, cursor: str | None, limit: int) -> Page[FailureCount]:
        """Count a cause's jobs by message, from the commonest. Up to PAGE_SIZE at a time."""

    def message(self, key: str) -> FailureCount | None:
        """Count the failed jobs with one message, if there are any."""

    def refreshes(self, cursor: str | None) -> Page[PendingRefresh]:
        """The floating limits that have a refresh pending. One may come twice."""


def pages(read: Callable[[str | None], Page[T]]) -> Iterator[Page[T]]:
    """Every page of a walk. `read` is given each cursor in turn."""
    page = read(None)
    yield page
    while page.cursor is not None:
        page = read(page.cursor)
        yield page


def paused_tenants(entry: str | None) -> list[str]:
    """Read the key-value entry PAUSED_TENANTS."""
    return sorted(TenantPause(key, 0).tenant for key in (entry or "").split())


def count_by_status(by_state: Iterable[tuple[str, int]], due: int) -> dict[Status, int]:
    """Sum a store's counts, of which `due` delayed or retrying jobs have fallen due."""
    counts = dict.fromkeys(Status, 0)
    for state, count in by_state:
        counts[status_of(state, is_due=False)] += count
    counts[Status.Scheduled] -= due
    counts[Status.Waiting] += due
    return counts


def tenant_state(state: State) -> State:
    """The counter that holds a tenant's jobs in this state.

    Those that run stay among those that wait, so that a claim changes no tenant's counts. They are
    few, so a reader counts them one by one.
    """
    return "waiting" if state == "running" else state


def count_tenant(
    tenant: str, by_state: Iterable[tuple[State, int]], due: int, running: int
) -> TenantCount:
    counts = count_by_status(((tenant_state(state), jobs) for state, jobs in by_state), due)
    counts[Status.Waiting] -= running
    counts[Status.Running] += running
    return TenantCount(tenant, {status: jobs for status, jobs in counts.items() if jobs})
