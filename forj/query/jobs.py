"""Walks the stores' jobs by the path that a scan allows, and reads a job's columns."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar, get_args

from forj.core.masking import masked_json
from forj.core.masks import Masks
from forj.core.records import State, Status, decode_header, decode_history, status_of
from forj.drivers.browsing import (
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
from forj.drivers.protocol import PAUSED, STEP
from forj.query.scans import Scan
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import patiently

T = TypeVar("T")

TIMED: tuple[State, ...] = ("delayed", "retrying")
# In the order that a job passes through them, so that a walk does not lose one that moves on.
UNSTARTED: tuple[State, ...] = (*TIMED, "parked", "suspect", "waiting")
_STATES = dict.fromkeys([*UNSTARTED, *get_args(State)])
_STATUSES = {
    (state, is_due): status_of(state, is_due=is_due).value
    for state in _STATES
    for is_due in (False, True)
}
_FIRST_PAGE = 100  # pages double, so that a small LIMIT reads little and a long scan asks seldom


class Seen(NamedTuple):
    queue: Queue
    now: int
    row: Row
    masks: Masks

    @property
    def ready_at(self) -> int | None:
        """When its next attempt may start, if it awaits one."""
        row = self.row
        return (
            row.due_at if row.state in TIMED else row.changed_at if row.state in UNSTARTED else None
        )


class Walker:
    """Reads for one query. `check` is called before each page, and may end the query."""

    def __init__(self, manager: QueueManager, masks: Masks, check: Callable[[], None]) -> None:
        self._masks = masks
        self._manager = manager
        self._check = check
        self._clocks: dict[str, int] = {}

    def queues(self, scans: Iterable[Scan]) -> Iterator[tuple[Queue, list[Scan]]]:
        """Each queue, with those of the scans that may keep a row of it."""
        for name, settings in self._manager.settings.queues.items():
            place = {"task_group": name, "shard_id": settings.physical_name}
            keen = [s for s in scans if all(v in s.one_of.get(c, [v]) for c, v in place.items())]
            if keen:
                yield self._manager.queue(name), keen

    def now(self, queue: Queue) -> int:
        """One moment for the whole query, so that its parts agree on what has fallen due."""
        if queue.name not in self._clocks:
            read = partial(queue.store.driver.note, queue.physical_name, PAUSED)
            self._clocks[queue.name] = patiently(read).now
        return self._clocks[queue.name]

    def pages(self, read: Callable[[str | None], Page[T]]) -> Iterator[T]:
        cursor = None
        while True:
            self._check()
            items, cursor, _ = patiently(partial(read, cursor))
            yield from items
            if cursor is None:
                return

    def jobs(self, scans: list[Scan], parts: Collection[Part]) -> Iterator[Seen]:
        walks = [self._walk(queue, keen, parts) for queue, keen in self.queues(scans)]
        if scans[0].is_newest_first:
            return heapq.merge(*walks, key=lambda job: (-job.row.enqueued_at, job.row.id))
        return chain.from_iterable(walks)

    def _walk(self, queue: Queue, scans: list[Scan], parts: Collection[Part]) -> Iterator[Seen]:
        now = self.now(queue)
        paths = dict.fromkeys(path for scan in scans for path in _paths(scan, now))
        size = min(scans[0].wanted or _FIRST_PAGE, STEP)

        def read(path: Path, cursor: str | None) -> Page[Row]:
            nonlocal size
            page = queue.store.driver.browse(queue.physical_name, path, parts, cursor, size)
            size = min(2 * size, STEP)
            return page

        # A job can come twice: by two paths, or by moving. A bit for each keeps this small.
        passed: dict[int, int] = {}
        for path in [Everything()] if Everything() in paths else paths:
            for row in self.pages(partial(read, path)):
                word, bit = row.seq >> 8, 1 << (row.seq & 255)
                if not (bits := passed.get(word, 0)) & bit:
                    passed[word] = bits | bit
                    yield Seen(queue, now, row, self._masks)


def _paths(scan: Scan, now: int) -> list[Path]:
    tenants = sorted(scan.one_of.get("tenant", ()))
    match scan.path:
        case "ExactId":
            ids = sorted(scan.ids or ())
            return [ById(tuple(ids[start : start + STEP])) for start in range(0, len(ids), STEP)]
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
        if _STATUSES[state, True] in statuses:
            yield InState(state, latest=now if state in TIMED else None)


def _status_changed_at(job: Seen) -> int:
    row = job.row
    return row.due_at if row.state in TIMED and row.due_at <= job.now else row.changed_at


def _error(job: Seen) -> str | None:
    history = job.row.history or ""
    if job.row.state == "succeeded" or '"error"' not in history:
        return None
    return next((entry.error for entry in reversed(decode_history(history)) if entry.error), None)


def _payload(job: Seen) -> str | None:
    header = decode_header(job.row.header)
    return masked_json(job.row.payload, header.secrets, job.masks.finder(header.name, "payload"))


def _result(job: Seen) -> str | None:
    if job.row.result is None:
        return None
    history = job.row.history or ""
    secrets = decode_history(history)[-1].secrets if '"secrets"' in history else ()
    name = decode_header(job.row.header).name
    return masked_json(job.row.result, secrets, job.masks.finder(name, "result"))


JOB_COLUMNS: Mapping[str, Callable[[Seen], Any]] = {
    "shard_id": lambda job: job.queue.physical_name,
    "tenant": lambda job: job.row.tenant,
    "id": lambda job: job.row.id,
    "priority": lambda job: job.row.priority,
    "enqueue_time_ms": lambda job: job.row.enqueued_at,
    "payload": _payload,
    "status_kind": lambda job: _STATUSES[job.row.state, job.row.due_at <= job.now],
    "status_changed_at_ms": _status_changed_at,
    "task_group": lambda job: job.queue.name,
    "current_attempt": lambda job: job.row.attempts + 1 if job.row.state in UNSTARTED else None,
    "next_attempt_starts_after_ms": lambda job: job.ready_at,
    "metadata": lambda job: list(decode_header(job.row.header).metadata.items()) or None,
    "name": lambda job: decode_header(job.row.header).name,
    "error": _error,
    "result": _result,
}
JOB_PARTS: Mapping[str, tuple[Part, ...]] = {
    "payload": ("payload", "header"),
    "metadata": ("header",),
    "name": ("header",),
    "error": ("history",),
    "result": ("result", "history", "header"),
}
