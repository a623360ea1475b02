"""What every store must do.

Drivers are blocking and safe to call from any thread. Each method is atomic, does a bounded
amount of work, is safe to repeat after a lost reply, and takes the time from the store's clock.
`queue` is always a physical name, and times and durations are milliseconds.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

from forj.core.records import Header, JobRecord, Outcome, State, Status, status_of
from forj.drivers.browsing import LimitUse, Page, Part, Path, PendingRefresh, Row, TenantCount
from forj.drivers.formats import FormatStatus, Report

T_co = TypeVar("T_co", covariant=True)

# The most jobs that one call takes, returns or moves, so that no call holds a store for long.
STEP = 1_000
PAGE = 200  # fewer, for a reader that goes on to fetch their payloads

# Jobs of one priority wait in nearly the order that they became ready; retries go ahead. So the
# longest wait is taken from this many at the head of each priority.
WAIT_SAMPLE = 20

# An ending wakes up to this many waiters where it leaves more room than its own slot, so that a
# backlog makes use of a limit that has been raised.
MOST_TURNS = 16

# How long a unique job waits before it tries again to start, while a transaction that counts on
# it is open.
PINNED_PAUSE = 250

# A job keeps the limit that it was dispatched with. Where one that ends finds a waiter with
# another, the newer job's is noted for this long, and holds for all that are as old or older.
REVISION_LIFETIME = 3_600_000

SUBSCRIPTION_TICK = 0.25  # seconds between reads of a quiet subscription, which keep it alive

PAUSED = "paused"  # the note that keeps a queue's jobs from being claimed
REMINDER = "remind "  # with a note's name after it, the name of a chore

# A note that says that a follow-up has been sent. Once nobody should send it again, it stays this
# long for a worker that froze just before it sent its own copy; but not in a store that is full.
SENT_MARK = "sent/"
SENT_MARK_LIFETIME = 600_000

# A job that kills its process takes its neighbours' leases with it, so a count cannot tell which
# one is guilty. After two losses each is a suspect, which a process runs only one at a time.
SUSPECT_AFTER_LOSSES = 2
FAIL_AFTER_LOSSES = 4
LOST_ERROR = (
    "the worker stopped answering while it ran this job: it was killed, crashed or lost the store"
)
EXPIRED_ERROR = "it was not acknowledged within its visibility timeout"
KILLER_ERROR = (
    f"{FAIL_AFTER_LOSSES} workers in a row died or stopped answering while they ran this job; "
    "it probably kills its process, by running out of memory or crashing in C code"
)


# These physical names are for messages: "mq:<app>:<queue>", and "#<group>" after it for each group.
MESSAGES = "mq:"

SpreadOutcome = Literal["stored", "changed", "full"]


class NewJob(NamedTuple):
    id: str
    header: Header
    payload: bytes
    priority: int = 50
    delay: int = 0
    at: int = 0  # it is due at the later of this time and the delay
    controls: str = ""  # see `core.controls`


class Duplicate(NamedTuple):
    """The stored job that made a push needless."""

    id: str
    header: Header | None  # None if only its unique window is left


class Lease(NamedTuple):
    id: str
    token: str
    progress: str = ""  # to be stored with the job, unless it is empty


class Settlement(NamedTuple):
    """How an attempt ended. It counts only while its token holds the job."""

    id: str
    token: str
    outcome: Outcome
    delay: int = 0  # until the job is due again
    result: bytes = b""  # JSON, or empty for none
    detail: str = "{}"  # one line of JSON, for the history


class Claim(NamedTuple):
    token: str  # "<worker>/<number>", used once; no spaces, quotes or backslashes
    limit: int
    lease: int
    takes_suspect: bool = False  # one of the jobs may be a suspect
    is_repeat: bool = False  # the last try had no reply: return what it took, if anything
    # If set, it replaces the rule on suspects: a lost lease spends one of this many attempts.
    max_attempts: int = 0
    only: Sequence[str] = ()  # if any: claim those of these that are waiting, and no others


class ClaimedJob(NamedTuple):
    id: str
    header: Header
    payload: bytes
    attempt: int
    waited: int | None = None  # since it became ready; a repeated claim no longer knows
    is_suspect: bool = False
    unknown_for: int = 0  # since a worker first deferred it


class Exchange(NamedTuple):
    claimed: list[ClaimedJob]
    refused: list[str]  # ids whose settlement came from a token that no longer holds them
    lost: list[str]  # ids whose lease this call found expired
    has_suspects: bool
    next_due_in: int | None  # 0 while jobs are ready; else until time will move some
    next_chore_in: int | None


class Renewal(NamedTuple):
    refused: list[Lease]
    cancelled: list[Lease]  # renewed, but someone has asked to cancel the job


class Note(NamedTuple):
    """A small named text that a queue keeps for the layers above, such as a schedule's last tick.

    The store itself reads three kinds: PAUSED; a unique key's, which holds a job's id; and a
    limit's, which begins with its value.
    """

    text: str | None  # None where there is none
    now: int


class Notes(NamedTuple):
    texts: list[str | None]
    now: int


class Swap(NamedTuple):
    name: str
    old: str | None
    new: str | None
    lifetime: int = 0  # 0 is for ever
    remind_in: int = 0  # if set, a `Reminder` of this note falls due after so long
    is_durable: bool = True  # whether it has to survive a failover


class Spread(NamedTuple):
    """Where jobs go: to each of these queues, which share the note's queue as their `home_of`."""

    note: str
    text: str  # which the note must still read
    queues: Sequence[str]
    capacity: int = 0  # the unfinished jobs that each may then hold; 0 is any number


class Relay(NamedTuple):
    """A chore: a job has ended, and its chain or batch has yet to hear of it."""

    name: str
    header: Header
    status: Status
    result: bytes


class Refresh(NamedTuple):
    """A chore: a floating limit has been used. Its name is the limit's term."""

    name: str
    is_in_use: bool


class Reminder(NamedTuple):
    """A chore: it is time to look at a note, as a `Swap` has asked."""

    name: str

    @property
    def note(self) -> str:
        return self.name.removeprefix(REMINDER)


class ChoreDone(NamedTuple):
    name: str
    again_in: int | None = None  # None ends it; but a refresh stays while its limit is in use


class Chores(NamedTuple):
    taken: list[Relay | Refresh | Reminder]
    next_due_in: int | None


class Retention(NamedTuple):
    age: int  # of succeeded and cancelled jobs
    limit: int  # of those, but for the ones younger than `spared_age`
    spared_age: int
    failed_age: int | None = None


@dataclass(frozen=True)
class Stats:
    counts: Mapping[Status, int]
    next_retry_in: int | None
    is_paused: bool
    relays: int
    longest_wait: int | None  # of the jobs that are ready


class Driver(Protocol):
    """Failures are `QueueUnavailable`; an `Outage` is one that may pass by itself."""

    def check(self, queue: str) -> list[str]:
        """Reach the store, and return warnings about settings of it that could lose jobs."""

    def format_status(self, queues: Sequence[str]) -> FormatStatus:
        """Changes nothing. Where each queue has a format of its own, the oldest of these counts."""

    def migrate(self, queues: Sequence[str], report: Report) -> None:
        """Do what is pending, however long it takes. It may be killed, and run beside itself."""

    def push(self, queue: str, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        """Store jobs durably. Those whose id or unique key is taken are returned by index.

        In a store that is full, the oldest succeeded and cancelled jobs give way.
        """

    def exchange(self, queue: str, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        """Settle finished jobs, take back expired leases, ready what is due, then claim."""

    def renew(self, queue: str, leases: Sequence[Lease], lease: int) -> Renewal:
        """Extend leases. One that has run out still counts until an exchange takes it back."""

    def fetch(
        self, queue: str, ids: Sequence[str], *, payloads: bool = False
    ) -> list[JobRecord | None]:
        """Read jobs, in the order of `ids`."""

    def browse(
        self, queue: str, path: Path, parts: Collection[Part], cursor: str | None, limit: int
    ) -> Page[Row]:
        """The next 1 to STEP jobs on a path, or fewer where their parts come to PAGE_BYTES."""

    def tenants(self, queue: str, tenant: str | None, cursor: str | None) -> Page[TenantCount]:
        """Count one tenant's jobs, or every tenant's. Jobs with no tenant are left out."""

    def limits(self, queue: str, cursor: str | None) -> Page[LimitUse]:
        """Count the holders and the parked jobs of each limit. A count may come twice."""

    def refreshes(self, queue: str, cursor: str | None) -> Page[PendingRefresh]:
        """The floating limits that have a chore. One may come twice."""

    def latest(self, queue: str, state: State, offset: int, limit: int) -> list[str]:
        """The ids at the end of a state's order, the last first: for an ending, the newest."""

    def queues(self) -> list[str]:
        """Every physical queue that the store has held jobs for, of any app."""

    def cancel(self, queue: str, ids: Sequence[str]) -> list[str]:
        """Cancel unfinished jobs, and return their ids. A running one ends with its attempt."""

    def replay(self, queue: str, ids: Sequence[str]) -> list[str]:
        """Make failed jobs wait again with a fresh budget and their history; return their ids.

        One that a twin would make a duplicate stays failed.
        """

    def delete(self, queue: str, ids: Sequence[str], states: Collection[State]) -> list[str]:
        """Remove the jobs that are in these states (never "running"), and return their ids.

        An unfinished one is cancelled first, so that its keys are freed and its batch is told.
        """

    def notes(self, queue: str, names: Sequence[str]) -> Notes:
        """Read up to STEP notes, and the store's clock."""

    def swap_all(
        self, queue: str, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None:
        """If every note still reads its `old`, replace them all and push the jobs, together.

        Returns what `push` does; or None, with nothing changed, if any note reads otherwise.
        """

    def note(self, queue: str, name: str) -> Note:
        """`notes`, for one."""

    def swap(self, queue: str, swap: Swap, jobs: Sequence[NewJob] = ()) -> bool:
        """`swap_all`, for one. Returns whether the note was replaced."""

    def spread(self, home: str, spread: Spread, jobs: Sequence[NewJob]) -> SpreadOutcome:
        """Store the same jobs durably in several queues, and wake them; or else store none."""

    def chores(self, queue: str, done: Sequence[ChoreDone], limit: int, lease: int) -> Chores:
        """Finish chores, and take due ones; each comes back after `lease` unless it is finished."""

    def stats(self, queue: str) -> Stats:
        """Count the queue's jobs."""

    def trim(self, queue: str, retention: Retention) -> int:
        """Remove up to STEP finished jobs that are past their retention, and as many spent notes.

        If a job goes before its `age` and its caller chose its id, the id stays taken until
        then. Returns the greatest count of one kind that was removed.
        """

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None:
        """Call `wake(queue)` when it may have new work, until `stop` is set.

        This is a hint that may be missed, so a worker also polls.
        """

    def close(self) -> None:
        """Let go of idle connections. The driver reconnects if it is used again."""


class Reply(Protocol[T_co]):
    """The answer to a call that has been sent. Nothing here blocks."""

    socket: int  # readable when more of it has come
    timeout: float  # seconds

    def read(self) -> T_co | None:
        """None until it is whole. After an `Outage`, repeat the call the blocking way."""

    def close(self) -> None: ...


class Subscription(Protocol):
    """What `Driver.listen` hears, for a caller that does its own waiting. Nothing here blocks."""

    socket: int

    def read(self) -> list[str]:
        """The queues that were woken. Call it at once, at each tick, and when there is input."""

    def close(self) -> None: ...


@runtime_checkable
class Prompt(Protocol):
    """A driver that can often send its two busiest calls without blocking. None is "not now"."""

    def subscribe(self, queues: Sequence[str]) -> Subscription:
        """Blocks while it connects."""

    def send_push(
        self, queue: str, jobs: Sequence[NewJob]
    ) -> Reply[dict[int, Duplicate]] | None: ...

    def send_exchange(
        self, queue: str, settlements: Sequence[Settlement], claim: Claim
    ) -> Reply[Exchange] | None: ...


@runtime_checkable
class Joinable(Protocol):
    """A driver whose push the application can run on its own connection, in its transaction."""

    identity_sql: str  # asks a connection which database it is to
    known_identity: str | None  # the answer that needs no `recognises`

    def recognises(self, identity: str) -> bool:
        """Ask the store whether this is its own answer, and see to it that its tables exist."""

    def push_sql(self, queue: str, jobs: Sequence[NewJob]) -> tuple[str, dict[str, object]]:
        """A statement with `%(name)s` parameters, whose one value is for `read_twins`."""

    def read_twins(self, answer: str) -> dict[int, Duplicate]: ...


def home_of(queue: str) -> str:
    """Queues with one home are kept together, so that one call can change them all."""
    return queue.partition("#")[0] if queue.startswith(MESSAGES) else queue


def count_by_status(by_state: Iterable[tuple[str, int]], due: int) -> dict[Status, int]:
    """Sum a store's counts, of which `due` delayed or retrying jobs have fallen due."""
    counts = dict.fromkeys(Status, 0)
    for state, count in by_state:
        counts[status_of(state, is_due=False)] += count
    counts[Status.Scheduled] -= due
    counts[Status.Waiting] += due
    return counts


def count_tenant(tenant: str, by_state: Iterable[tuple[str, int]], due: int) -> TenantCount:
    counts = count_by_status(by_state, due)
    return TenantCount(tenant, {status: jobs for status, jobs in counts.items() if jobs})
