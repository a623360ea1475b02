"""Pages of jobs, each at the same cost however many are stored.

A filter picks one index, which gives a few lanes in each queue. A page merges their heads, and its
cursor holds each lane's own. What no index covers is checked on a bounded number of jobs.
"""

import base64
import json
import zlib
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

from forj.core.bounds import check_key, check_metadata
from forj.core.errors import ForjError, InvalidOption
from forj.core.records import (
    JobRecord,
    State,
    Status,
    compact_json,
    decode_header,
    status_of,
    timestamp,
)
from forj.drivers.browsing import ById, ByLabel, InState, Latest, Newest, Page, Part, Path, Row
from forj.drivers.protocol import PAGE, PAUSED
from forj.ops.failure_groups import cause_of
from forj.ops.survey import survey
from forj.query.jobs import TIMED
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import patiently

PAGE_SIZE = 50
MOST_EXAMINED = 2_000

Order: TypeAlias = Literal["changed", "enqueued", "due", "index"]
_Places: TypeAlias = dict[str, dict[str, str | None]]  # cursors, by queue and then by lane

_BAD_CURSOR = "the cursor is damaged, or belongs to other filters; begin without it"
_FEW = (Status.Running, Status.Failed, Status.Cancelled)  # as a rule, fewer than a tenant's jobs
_KEYS: dict[Order, Callable[[Row], int]] = {
    "changed": lambda row: -row.changed_at,
    "enqueued": lambda row: -row.enqueued_at,
    "due": lambda row: row.due_at,
    "index": lambda row: row.enqueued_at,
}


@dataclass(frozen=True)
class JobFilter:
    status: Status | None = None
    queue: str | None = None
    name: str | None = None
    tenant: str | None = None
    metadata: tuple[str, str] | None = None
    id: str | None = None
    cause: str | None = None  # a failure group's

    def __post_init__(self) -> None:
        for what in ("name", "tenant", "id"):
            if (value := getattr(self, what)) is not None:
                check_key(value, f"the {what}")
        check_metadata(dict([self.metadata] if self.metadata else []))

    def paths(self, now: int) -> tuple[Order, list[Path]]:
        if self.id:
            return "changed", [ById((self.id,))]
        if self.metadata:
            return "index", [ByLabel(*self.metadata, tenant=self.tenant)]
        if self.tenant and self.status not in _FEW:
            return "enqueued", [Newest(self.tenant)]
        if self.status is Status.Scheduled:
            return "due", [InState(state, earliest=now + 1) for state in TIMED]
        return "changed", [
            InState(state, latest=now) if self.status and state in TIMED else Latest(state)
            for state in get_args(State)
            if self.status in (None, status_of(state, is_due=True))
        ]

    def keeps(self, row: Row, now: int, names: Collection[str]) -> bool:
        header = decode_header(row.header)
        return (
            self.status in (None, status_of(row.state, is_due=row.due_at <= now))
            and self.tenant in (None, row.tenant)
            and (not names or header.name in names)
            and (not self.metadata or self.metadata in header.metadata.items())
            and (not self.cause or self.cause == cause_of(row).key)
        )


class _Lane:
    """One path in one queue. `rows` is empty only at its end."""

    def __init__(
        self, queue: Queue, name: str, path: Path, parts: Collection[Part], cursor: str | None
    ) -> None:
        self.queue, self.name = queue, name
        self._browse = partial(queue.store.driver.browse, queue.physical_name, path)
        self._parts = parts
        # One job first: what is read after it cannot be shifted by jobs that arrive meanwhile.
        self._load(cursor, 1)

    def take(self) -> Row:
        row = self.rows.popleft()
        if not self.rows and self._page.cursor:
            self._load(self._page.cursor, PAGE if self._size > 1 else PAGE_SIZE)
        return row

    def cursor(self) -> str | None:
        """Leads to the first of `rows`."""
        taken = len(self._page.items) - len(self.rows)
        return (taken and self._read((), self._start, taken).cursor) or self._start

    def _load(self, cursor: str | None, size: int) -> None:
        while not (page := self._read(self._parts, cursor, size)).items and page.cursor:
            cursor = page.cursor
        self._start, self._size, self._page = cursor, size, page
        self.rows, self.now = deque(page.items), page.now

    def _read(self, parts: Collection[Part], cursor: str | None, size: int) -> Page[Row]:
        return patiently(partial(self._browse, parts, cursor, size))


def list_jobs(manager: QueueManager, wanted: JobFilter, cursor: str | None) -> dict[str, Any]:
    """`is_cut_short` says that the page ended at MOST_EXAMINED jobs, before it was full."""
    places = _decode(cursor, wanted) if cursor else None
    spec = manager.settings.app.jobs_by_name.get(wanted.name or "")
    names = [spec.name, *spec.aliases] if spec else [wanted.name] if wanted.name else []
    opened, unreachable = survey(manager.queues(wanted.queue), partial(_open_lanes, wanted, places))

    order, _ = wanted.paths(0)
    lanes = [lane for each in opened.values() for lane in each if lane.rows]
    kept: dict[tuple[str, str], Row] = {}
    examined = 0
    while lanes and len(kept) < PAGE_SIZE and examined < MOST_EXAMINED:
        # A known name's own queue comes first, or the others would use up the bound.
        likely = [lane for lane in lanes if spec and lane.queue.name == spec.queue] or lanes
        lane = min(likely, key=lambda lane: _KEYS[order](lane.rows[0]))
        examined += 1
        if wanted.keeps(row := lane.take(), lane.now, names):
            kept[lane.queue.name, row.id] = row
        if not lane.rows:
            lanes.remove(lane)

    following: _Places = {name: {} for name in opened}
    for lane in lanes:
        following[lane.queue.name][lane.name] = lane.cursor()
    return {
        "jobs": _describe(manager, kept),
        "order": order,
        "examined": examined,
        "is_cut_short": bool(lanes) and len(kept) < PAGE_SIZE,
        "cursor": _encode((places or {}) | following, wanted) if lanes else None,
        "unreachable": unreachable,
    }


def _open_lanes(wanted: JobFilter, places: _Places | None, queue: Queue) -> list[_Lane]:
    now = patiently(partial(queue.store.driver.note, queue.physical_name, PAUSED)).now
    paths = {str(number): path for number, path in enumerate(wanted.paths(now)[1])}
    cursors = (places or {}).get(queue.name, dict.fromkeys(paths))
    parts: tuple[Part, ...] = ("header", "history") if wanted.cause else ("header",)
    try:
        return [_Lane(queue, name, paths[name], parts, cursor) for name, cursor in cursors.items()]
    except Exception as error:
        if isinstance(error, ForjError) or not places:
            raise
        # Only a driver can judge its cursors, and the queue may have moved to another since.
        raise InvalidOption(_BAD_CURSOR) from error


def _describe(manager: QueueManager, kept: dict[tuple[str, str], Row]) -> list[dict[str, Any]]:
    records: dict[tuple[str, str], JobRecord] = {}
    for queue in map(manager.queue, {name for name, _ in kept}):
        ids = [job_id for name, job_id in kept if name == queue.name]
        fetched = patiently(partial(queue.store.driver.fetch, queue.physical_name, ids))
        records |= {(queue.name, record.id): record for record in fetched if record}
    return [
        {
            "id": record.id,
            "name": record.header.name,
            "queue": place[0],
            "status": record.status.value,
            "is_parked": row.state == "parked",
            "tenant": record.header.tenant,
            "attempts": record.attempts_spent,
            "retries": record.header.retries,
            "enqueued_at": timestamp(record.enqueued_at),
            "changed_at": timestamp(record.changed_at),
            "due_at": timestamp(record.due_at) if record.status is Status.Scheduled else None,
            "error": record.error,
        }
        for place, row in kept.items()
        if (record := records.get(place))
    ]


def _seal(text: str, wanted: JobFilter) -> str:
    return f"{zlib.crc32(ascii((text, wanted)).encode()):08x}"


def _encode(places: _Places, wanted: JobFilter) -> str:
    text = base64.urlsafe_b64encode(compact_json(places).encode()).decode()
    return _seal(text, wanted) + text


def _decode(cursor: str, wanted: JobFilter) -> _Places:
    if cursor[:8] == _seal(cursor[8:], wanted):
        with suppress(ValueError, TypeError):
            return dict(json.loads(base64.urlsafe_b64decode(cursor[8:])))
    raise InvalidOption(_BAD_CURSOR)
