"""Reads stored jobs for a query, by the index that its scan allows, and gives their columns."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar, get_args

from forj.core.masking.finders import Masks
from forj.core.masking.mask import masked_json
from forj.core.records import (
    State,
    Status,
    decode_header,
    decode_history,
    expired_at,
    last_error,
    status_of,
)
from forj.drivers.protocol.inspection import (
    ById,
    ByLabel,
    Everything,
    InState,
    Newest,
    Page,
    Part,
    Path,
    Row,
)
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.query.scans import Scan
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries
from forj.queues.waits import due_time

T = TypeVar("T")

TIMED: tuple[State, ...] = ("delayed", "retrying")
# In the order that a job passes through them, so that a walk does not lose one that moves on.
UNSTARTED: tuple[State, ...] = (*TIMED, "parked", "suspect", "waiting")
_STATES = dict.fromkeys([*UNSTARTED, *get_args(State)])
STATUSES = {
    (state, is_due): status_of(state, is_due=is_due).value
    for state in _STATES
    for is_due in (False, True)
}
FIRST_PAGE = 100  # pages double, so that a small LIMIT reads little and a long scan asks seldom


class ScannedJob(NamedTuple):
    """A job as a query read it. `now` is the query's time, by the clock of the job's store."""

    queue: Queue
    now: int
    row: Row
    masks: Masks

    @property
    def ready_at(self) -> int | None:
        """When its next attempt may start, if it awaits one and has such a time."""
        if self.row.state in TIMED:
            return due_time(self.row)
        return self.row.changed_at if self.row.state in UNSTARTED else None


class Given:
    """The jobs of a queue that a walk has given. One can come twice: by two paths, or by moving.

    It is a sparse bitmap of their `seq`, since a set of millions would take far more memory.
    """

    def __init__(self) -> None:
        self._words: dict[int, int] = {}

    def add(self, seq: int) -> bool:
        """False if the job was given before."""
        word, bit = seq >> 8, 1 << (seq & 255)
        bits = self._words.get(word, 0)
        self._words[word] = bits | bit
        return not bits & bit


class StoreReader:
    """Reads the stores for one query. `check` is called before each page, and may raise."""

    def __init__(
        self, manager: QueueManager, masks: Masks, check: Callable[[], None], tenant: str | None
    ) -> None:
        self.tenant = tenant  # the only one that the query may learn of, if it is set
        self._masks = masks
        self._manager = manager
        self.check = check
        self._clocks: dict[str, int] = {}

    def queues(self, scans: Iterable[Scan]) -> Iterator[tuple[Queue, list[Scan]]]:
        """Each queue that some scan has not filtered out, with those scans."""
        for name, settings in self._manager.settings.queues.items():
            place = {"task_group": name, "shard_id": settings.physical_name}
            relevant = [
                s for s in scans if all(v in s.one_of.get(c, [v]) for c, v in place.items())
            ]
            if relevant:
                yield self._manager.queue(name), relevant

    def is_workflow(self, job_name: str) -> bool:
        spec = self._manager.settings.app.jobs_by_name.get(job_name)
        return spec is not None and spec.workflow is not None

    def now(self, queue: Queue) -> int:
        """One moment for the whole query, so that its parts agree on what has fallen due."""
        if queue.name not in self._clocks:
            self._clocks[queue.name] = with_retries(queue.kv.now)
        return self._clocks[queue.name]

    def pages(self, read: Callable[[str | None], Page[T]]) -> Iterator[T]:
        cursor = None
        while True:
            self.check()
            items, cursor, _ = with_retries(read, cursor)
            yield from items
            if cursor is None:
                return

    def checked(self, items: Iterable[T]) -> Iterator[T]:
        """For items that are read in some other way than `pages`."""
        for number, item in enumerate(items):
            if number % FIRST_PAGE == 0:
                self.check()
            yield item

    def jobs(self, scans: list[Scan], parts: Collection[Part]) -> Iterator[ScannedJob]:
        walks = [self._walk(queue, relevant, parts) for queue, relevant in self.queues(scans)]
        if scans[0].is_newest_first:
            return heapq.merge(*walks, key=lambda job: (-job.row.enqueued_at, job.row.id))
        return chain.from_iterable(walks)

    def _walk(
        self, queue: Queue, scans: list[Scan], parts: Collection[Part]
    ) -> Iterator[ScannedJob]:
        now = self.now(queue)
        paths = dict.fromkeys(path for scan in scans for path in _paths(scan, now))
        size = min(scans[0].wanted or FIRST_PAGE, CHUNK_SIZE)

        def read(path: Path, cursor: str | None) -> Page[Row]:
            nonlocal size
            page = queue.inspector.browse(path, parts, cursor, size)
            size = min(2 * size, CHUNK_SIZE)
            return page

        if Everything() in paths:
            paths = {Everything(): None}
        given = Given()
        for path in paths:
            for row in self.pages(partial(read, path)):
                if given.add(row.seq):
                    yield ScannedJob(queue, now, row, self._masks)


def _paths(scan: Scan, now: int) -> list[Path]:
    """The paths through a store that together reach every job that the scan may keep."""
    tenants = sorted(scan.one_of.get("tenant", ()))
    match scan.path:
        case "ExactId":
            ids = sorted(scan.ids or ())
            return [
                ById(tuple(ids[start : start + CHUNK_SIZE]))
                for start in range(0, len(ids), CHUNK_SIZE)
            ]
        case "MetadataExact" | "MetadataPrefix":
            is_prefix, key, values = scan.label
            tenant = tenants[0] if len(tenants) == 1 else None
            return [ByLabel(key, value, is_prefix, tenant) for value in values]
        case "StatusIndex" if scan.table == "queues":
            return [InState("parked"), InState("running")]
        case "StatusIndex":
            return list(_in_statuses(scan.one_of["status_kind"], now))
        case "TaskRange":
            timed: list[Path] = [InState(state, scan.earliest, scan.latest) for state in TIMED]
            is_all_ahead = scan.earliest is not None and scan.earliest > now
            return timed if is_all_ahead else timed + [InState(s) for s in UNSTARTED[len(TIMED) :]]
        case "EnqueueTimeIndex":
            return [Newest(tenant) for tenant in tenants]
        case _:
            return [Everything()]


def _in_statuses(statuses: set[str], now: int) -> Iterator[Path]:
    for state in _STATES:
        if state in TIMED and Status.Scheduled in statuses:
            yield InState(state, earliest=now + 1)
        if STATUSES[state, True] in statuses:
            yield InState(state, latest=now if state in TIMED else None)


def _status_changed_at(job: ScannedJob) -> int:
    row = job.row
    return row.due_at if row.state in TIMED and row.due_at <= job.now else row.changed_at


def _error(job: ScannedJob) -> str | None:
    history = job.row.history or ""
    if job.row.state == "succeeded" or '"error"' not in history:
        return None
    return last_error(decode_history(history))


def _has_expired(job: ScannedJob) -> bool:
    history = decode_history(job.row.history or "") if job.row.state == "cancelled" else []
    return expired_at(history) == job.row.changed_at


def _payload(job: ScannedJob) -> str | None:
    header = decode_header(job.row.header)
    return masked_json(job.row.payload, header.secrets, job.masks.finder(header.name, "payload"))


def _result(job: ScannedJob) -> str | None:
    if job.row.result is None:
        return None
    history = job.row.history or ""
    secrets = decode_history(history)[-1].secrets if '"secrets"' in history else ()
    name = decode_header(job.row.header).name
    return masked_json(job.row.result, secrets, job.masks.finder(name, "result"))


JOB_COLUMNS: Mapping[str, Callable[[ScannedJob], Any]] = {
    "shard_id": lambda job: job.queue.physical_name,
    "tenant": lambda job: job.row.tenant,
    "id": lambda job: job.row.id,
    "priority": lambda job: job.row.priority,
    "enqueue_time_ms": lambda job: job.row.enqueued_at,
    "payload": _payload,
    "status_kind": lambda job: STATUSES[job.row.state, job.row.due_at <= job.now],
    "status_changed_at_ms": _status_changed_at,
    "task_group": lambda job: job.queue.name,
    "current_attempt": lambda job: job.row.attempts + 1 if job.row.state in UNSTARTED else None,
    "next_attempt_starts_after_ms": lambda job: job.ready_at,
    "metadata": lambda job: list(decode_header(job.row.header).metadata.items()) or None,
    "name": lambda job: decode_header(job.row.header).name,
    "error": _error,
    "result": _result,
    "parent_id": lambda job: decode_header(job.row.header).parent_id,
    "has_expired": _has_expired,
}
# The parts of a job that a column needs read. The other columns need none.
JOB_PARTS: Mapping[str, tuple[Part, ...]] = {
    "payload": ("payload", "header"),
    "metadata": ("header",),
    "name": ("header",),
    "parent_id": ("header",),
    "error": ("history",),
    "has_expired": ("history",),
    "result": ("result", "history", "header"),
}
