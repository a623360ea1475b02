"""The queue itself: every call that stores, moves or removes jobs."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

from forj.core.controls.base import Control
from forj.core.records import Header, Outcome, State
from forj.drivers.protocol.rules import FEWEST_LANES
from forj.drivers.protocol.tasks import DueTasks, TaskDone


class NewJob(NamedTuple):
    id: str
    header: Header
    payload: bytes
    priority: int = 50
    delay: int = 0
    at: int = 0  # it is due at the later of this time and the delay
    controls: tuple[Control, ...] = ()


class Duplicate(NamedTuple):
    """The stored job that made a push needless."""

    id: str
    header: Header | None  # None if only its unique window is left


class Claim(NamedTuple):
    """A worker's request for jobs."""

    token: str  # "<worker>/<number>", used once; no spaces, quotes or backslashes
    limit: int
    lease: int
    takes_suspect: bool = False  # one of the jobs may be a suspect
    is_repeat: bool = False  # the last try had no reply: return what it took, if anything
    # If set, it replaces the rule on suspects: a lost lease spends one of this many attempts.
    max_attempts: int = 0
    only: Sequence[str] = ()  # if any: claim those of these that are waiting, and no others
    fewest_lanes: int = FEWEST_LANES  # one digit: see LARGE_CLAIM


class ClaimedJob(NamedTuple):
    id: str
    header: Header
    payload: bytes
    attempt: int
    waited: int | None = None  # since it became ready; a repeated claim no longer knows
    is_suspect: bool = False
    unknown_for: int = 0  # since a worker first deferred it


class Settlement(NamedTuple):
    """How an attempt ended. It counts only while its token holds the job."""

    id: str
    token: str
    outcome: Outcome
    delay: int = 0  # until the job is due again
    result: bytes = b""  # JSON, or empty for none; for "suspended", an encoded `Awaited`
    detail: str = "{}"  # one line of JSON, for the history


class Exchange(NamedTuple):
    """The store's answer to settlements and a claim."""

    claimed: list[ClaimedJob]
    refused: list[str]  # ids whose settlement came from a token that no longer holds them
    lost: list[str]  # ids whose lease this call found expired
    has_suspects: bool
    next_due_in: int | None  # 0 while jobs are ready; else until time will move some
    next_task_in: int | None  # until a maintenance task is due
    expired: Sequence[str] = ()  # ids that this call has cancelled, since they are too late


class Lease(NamedTuple):
    id: str
    token: str
    progress: str = ""  # to be stored with the job, unless it is empty


class Renewal(NamedTuple):
    refused: list[Lease]
    cancelled: list[Lease]  # renewed, but someone has asked to cancel the job


class Retention(NamedTuple):
    age: int  # of succeeded and cancelled jobs
    limit: int  # of those, but for the ones younger than `spared_age`
    spared_age: int
    failed_age: int | None = None


class FanOut(NamedTuple):
    """The queues that each get a copy of a message. They must all have one `home_of`."""

    key: str  # of an entry in that home
    value: str  # which the entry must still have, or the list of queues is out of date
    queues: Sequence[str]
    capacity: int = 0  # the unfinished jobs that each may then hold; 0 is any number


FanOutResult = Literal["stored", "changed", "full"]


class JobQueue(Protocol):
    def push(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        """Store jobs durably. Those whose id or unique key is taken are returned by index, and
        so are those that have given their payload to an equal debounced job.

        If one has a control that the store does not know, none is stored. In a store that is full,
        the oldest succeeded and cancelled jobs are removed to make room.
        """

    def fan_out(self, targets: FanOut, jobs: Sequence[NewJob]) -> FanOutResult:
        """Store the same jobs durably in every queue of this home, or else in none."""

    def exchange(self, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        """Settle finished jobs, take back expired leases, ready what is due, then claim.

        Within a priority, tenants take turns, and each one's jobs go in the order of dispatch. Jobs
        with no tenant, or with `fifo` in their header, count as one tenant. A turn is one job, or
        in a claim of LARGE_CLAIM jobs or more, perhaps several.
        """

    def renew(self, leases: Sequence[Lease], lease: int) -> Renewal:
        """Extend leases. One that has run out still counts until an exchange takes it back."""

    def cancel(self, ids: Sequence[str]) -> list[str]:
        """Cancel unfinished jobs, and return their ids. A running one ends with its attempt."""

    def retry(self, ids: Sequence[str]) -> list[str]:
        """Make failed jobs wait again with a fresh budget and their history; return their ids.

        One whose unique key now belongs to another job stays failed.
        """

    def restart(self, ids: Sequence[str]) -> list[str]:
        """As `retry`, for cancelled jobs. They are due now, whenever they were before."""

    def expedite(self, ids: Sequence[str]) -> list[str]:
        """Make jobs due now that are not due yet, and return their ids.

        That ends a delay, a backoff, a snooze or a debounce's quiet time, but no workflow's wait.
        Limits, lines and pauses hold them back as they do any job that falls due.
        """

    def set_paused(self, tenant: str, is_paused: bool) -> None:
        """Start none of a tenant's jobs, or start them again."""

    def delete(self, ids: Sequence[str], states: Collection[State]) -> list[str]:
        """Remove the jobs that are in these states (never "running"), and return their ids.

        An unfinished one is cancelled first, so that its keys are freed and its batch is told.
        """

    def trim(self, retention: Retention) -> int:
        """Remove a chunk of the finished jobs that are past retention, and of expired entries.

        If a job goes before its `age` and its caller chose its id, the id stays taken until
        then. Returns the greatest count of one kind that was removed.
        """

    def take_tasks(self, done: Sequence[TaskDone], limit: int, lease: int) -> DueTasks:
        """Finish maintenance tasks, and take due ones. Each returns after `lease` unless done."""
