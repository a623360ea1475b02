"""Why a job has not started: what holds it back, and which jobs it waits for.

Each answer takes a bounded number of reads, however many jobs wait. Every read blocks.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Literal, NamedTuple, TypeAlias

from forj.core.controls import control_with_key, decode_controls
from forj.core.controls.base import Control, Limit, is_shared
from forj.core.controls.concurrency import ConcurrencyLimit
from forj.core.controls.debounce import DebounceKey
from forj.core.controls.floating import FloatingLimit
from forj.core.controls.ordered import OrderedKey
from forj.core.controls.pause import TenantPause
from forj.core.controls.rate import RateLimit
from forj.core.controls.unique import UniqueKey
from forj.core.durations import LONGEST, to_millis
from forj.core.records import ENDED_STATES, JobRecord, Status
from forj.drivers.protocol.inspection import (
    ById,
    InLine,
    InState,
    Path,
    Row,
    Stats,
    Waiters,
    pages,
    paused_tenants,
)
from forj.drivers.protocol.rules import CHUNK_SIZE, PAUSED, PAUSED_TENANTS, SUSPENDED
from forj.queues.manager import Queue
from forj.queues.paging import browse
from forj.queues.store import with_retries

Reason: TypeAlias = Literal[
    "not_due",
    "retry",
    "quiet",
    "workflow",  # it is suspended, and its journal says for what
    "queue_paused",
    "tenant_paused",
    "concurrency",
    "floating",
    "rate",
    "ordered",
    "halted",
    "unique",
    "debounced",
    "backlog",
]

_REASONS: dict[type[Control], Reason] = {
    ConcurrencyLimit: "concurrency",
    FloatingLimit: "floating",
    RateLimit: "rate",
    OrderedKey: "ordered",
    UniqueKey: "unique",
    DebounceKey: "debounced",
}
_KEYS_REMEMBERED = 10_000
_NEVER = to_millis(LONGEST)


class Wait(NamedTuple):
    reason: Reason
    control: Control | None = None  # the one that holds the job back
    holders: Sequence[Row] = ()  # the jobs that have its key now

    @property
    def key(self) -> str | None:
        """A limit's key, as the user wrote it, with its fields filled in."""
        return self.control.name if isinstance(self.control, Limit) else None


class WaitReader:
    """Explains the waits of one queue at one moment. Jobs with the same key share their reads."""

    def __init__(self, queue: Queue, now: int) -> None:
        self._queue = queue
        self._now = now
        self._holders = lru_cache(_KEYS_REMEMBERED)(self._read_holders)

    def explain(self, job: Row) -> Wait | None:
        """The first thing that stands in a job's way; or None if it is running, or has ended.

        The row must have been read with its history.
        """
        if job.state == "running" or job.state in ENDED_STATES:
            return None
        controls = decode_controls(job.controls)
        if job.state == "retrying" and job.due_at > self._now:
            return Wait("retry")
        if job.state == "delayed" and job.due_at > self._now:
            if job.token.startswith(SUSPENDED):
                return Wait("workflow")
            is_debounced = any(isinstance(control, DebounceKey) for control in controls)
            has_snoozed = bool(job.history)
            return Wait("quiet" if is_debounced and not has_snoozed else "not_due")
        if self._is_queue_paused:
            return Wait("queue_paused")
        if job.tenant in self._paused_tenants:
            return Wait("tenant_paused")
        for control in controls:
            # A job waits for its predecessor, whether or not a claim has parked it yet.
            holders = self._holders(control) if _is_one_by_one(control) else ()
            if holders and holders[0].id != job.id:
                is_halted = holders[0].state == "failed"
                return Wait("halted" if is_halted else _REASONS[type(control)], control, holders)
        for control in controls:
            if control.key == job.token and isinstance(control, Limit) and not control.has_line:
                return Wait(_REASONS[type(control)], control, self._holders(control))
        return Wait("backlog")

    def ahead_of(self, job: Row, wait: Wait) -> tuple[list[Row], bool]:
        """The jobs that go first, and whether there may be more."""
        control = wait.control
        if control and control.has_line:
            line, has_more = self._first_page(InLine(control.key))
            ahead = list(takewhile(lambda other: other.id != job.id, line))
            return ahead, has_more and len(ahead) == len(line)
        if control:
            others, has_more = self._first_page(Waiters(control.key))
            takes_turns = is_shared(control.key)
        elif wait.reason == "backlog":
            others, has_more = self._first_page(InState("waiting"))
            takes_turns = True
        else:
            return [], False
        others = [each for each in sorted(others, key=_rank) if each.id != job.id]
        others = [each for each in others if each.tenant not in self._paused_tenants]
        if not takes_turns or not self._queue.settings.spec.fair:
            return [*wait.holders, *(each for each in others if _rank(each) < _rank(job))], has_more
        earlier, is_open = _before_its_turn(job, others, has_single_turns=control is not None)
        return [*wait.holders, *earlier], has_more or is_open

    def _read_holders(self, control: Control) -> Sequence[Row]:
        if control.has_line:
            return self._first_page(InLine(control.key), 1)[0]
        if isinstance(control, UniqueKey):
            started_id = with_retries(self._queue.kv.get, control.started_key).value
            return self._first_page(ById((started_id,)))[0] if started_id else ()
        return self._slot_holders.get(control.key, ())

    @cached_property
    def _slot_holders(self) -> dict[str, list[Row]]:
        return slot_holders(self._queue)

    @cached_property
    def _is_queue_paused(self) -> bool:
        return with_retries(self._queue.kv.get, PAUSED).value is not None

    @cached_property
    def _paused_tenants(self) -> set[str]:
        return read_paused_tenants(self._queue)

    def _first_page(self, path: Path, size: int = CHUNK_SIZE) -> tuple[list[Row], bool]:
        rows, cursor, _ = with_retries(self._queue.inspector.browse, path, (), None, size)
        return rows, cursor is not None


def slot_holders(queue: Queue) -> dict[str, list[Row]]:
    """By each limit's key, from the one that has held it longest.

    No index leads from a limit to its holders, so they are found among the running jobs.
    """
    running = {row.id: row for rows in browse(queue.inspector, InState("running")) for row in rows}
    holders = defaultdict(list)
    for row in sorted(running.values(), key=lambda row: (row.changed_at, row.seq)):
        for control in decode_controls(row.controls):
            if isinstance(control, Limit) and control.holds_slot:
                holders[control.key].append(row)
    return dict(holders)


def due_time(job: Row | JobRecord) -> int | None:
    """None for a workflow that waits with no deadline, which is stored as due in a century."""
    return None if job.due_at - job.changed_at >= _NEVER else job.due_at


def _before_its_turn(
    job: Row, others: list[Row], *, has_single_turns: bool
) -> tuple[list[Row], bool]:
    """Those that surely go first where tenants take turns, and whether any other may.

    While a turn is one job, each tenant gets as many turns first as the job's own tenant does.
    """
    rivals = [each for each in others if each.priority == job.priority]
    own = [each for each in rivals if each.tenant == job.tenant and each.seq < job.seq]
    turns: Counter[str | None] = Counter()
    rounds = list(enumerate(own))
    sure_rounds = len(own) if has_single_turns else 0
    for each in rivals:
        if each.tenant != job.tenant:
            if turns[each.tenant] < sure_rounds:
                rounds.append((turns[each.tenant], each))
            turns[each.tenant] += 1
    rounds.sort(key=lambda pair: (pair[0], pair[1].seq))
    urgent = [each for each in others if each.priority < job.priority]
    return urgent + [each for _, each in rounds], max(turns.values(), default=0) > sure_rounds


def _is_one_by_one(control: Control) -> bool:
    return control.has_line or (isinstance(control, UniqueKey) and not control.window)


def _rank(job: Row) -> tuple[int, int]:
    return job.priority, job.seq


def read_paused_tenants(queue: Queue) -> set[str]:
    return set(paused_tenants(with_retries(queue.kv.get, PAUSED_TENANTS).value))


def has_work_waiting(queue: Queue, stats: Stats) -> bool:
    """Whether some Waiting job needs only a worker, or room under a limit.

    That leaves out a paused tenant's jobs, and those behind the first of a line. That first job
    counts for itself, so a line is no work while it is halted, or while its first is not due.
    """
    if not stats.counts[Status.Waiting]:
        return False
    paused_keys = {TenantPause.of(tenant).key for tenant in stats.paused_tenants}
    held: dict[str, int] = {}
    for page in pages(queue.inspector.limits):
        for key, role, jobs in page.items:
            if role != "waiters":
                continue
            if key not in paused_keys and not control_with_key(key).has_line:
                return True
            held[key] = jobs
    return stats.counts[Status.Waiting] > sum(held.values())
