"""`Inspector` in SQL. Where nothing was ever stored, each answer is that of an empty queue."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

from forj.core.records import State
from forj.drivers.protocol import Clock
from forj.drivers.protocol.inspection import (
    ColumnPage,
    FailureCount,
    Field,
    Inspector,
    LimitUse,
    Page,
    Part,
    Path,
    PendingRefresh,
    Row,
    Stats,
    TenantCount,
    count_by_status,
    paused_tenants,
)
from forj.drivers.protocol.rules import CHUNK_SIZE, PAUSED, PAUSED_TENANTS, WAIT_SAMPLE
from forj.drivers.sql.database import FOREVER, NoStore
from forj.drivers.sql.job_table import JobTable
from forj.drivers.sql.open_queue import Opener
from forj.drivers.sql.pages import Pages
from forj.drivers.sql.turns import LANES, hash_of, position_of, priority_at

T = TypeVar("T")

_READY: tuple[State, ...] = ("waiting", "suspect", "parked")
_HEAD = (
    "SELECT position, changed_at, enqueued_at FROM forj_jobs WHERE queue = ? AND state = ? "
    "AND position > ? AND position < ? ORDER BY position, seq LIMIT ?"
)
# The first job of each tenant's lane. Where there are very many, the first stand for the rest.
_WAITING = "FROM forj_jobs WHERE queue = ? AND state = 'waiting' AND position"
_FIRST = "ORDER BY position, seq LIMIT 1"
_LANE_HEADS = f"""
WITH RECURSIVE lanes (lane, number) AS (
    SELECT (SELECT position {_WAITING} > {LANES} {_FIRST}), 1
    UNION ALL
    SELECT (SELECT position {_WAITING} > lanes.lane {_FIRST}), number + 1 FROM lanes
    WHERE lane IS NOT NULL AND number < ?
)
SELECT (SELECT enqueued_at {_WAITING} >= lanes.lane {_FIRST}),
    (SELECT changed_at {_WAITING} >= lanes.lane {_FIRST}), lane
FROM lanes WHERE lane IS NOT NULL
"""


class SqlInspector(Inspector):
    def __init__(self, open_queue: Opener, clock: Clock, pages: type[Pages] = Pages) -> None:
        self._open = open_queue
        self._clock = clock
        self._pages = pages

    def stats(self) -> Stats:
        with suppress(NoStore), self._open("read") as queue:
            jobs = queue.jobs
            due = jobs.count_due("delayed") + jobs.count_due("retrying")
            next_retry = jobs.heads(["retrying"]).get("retrying")
            return Stats(
                count_by_status(jobs.counts().items(), due),
                None if next_retry is None else max(next_retry - queue.now, 0),
                queue.kv.get(PAUSED) is not None,
                queue.tasks.count_continuations(),
                _longest_wait(jobs),
                paused_tenants(queue.kv.get(PAUSED_TENANTS)),
            )
        return Stats(count_by_status((), 0), None, False, 0, None)

    def count_waiters(self, key: str) -> int:
        with suppress(NoStore), self._open("read") as queue:
            rows = queue.jobs.read("SELECT jobs FROM forj_parked WHERE queue = ? AND key = ?", key)
            return sum(jobs for (jobs,) in rows)
        return 0

    def browse(
        self, path: Path, parts: Collection[Part], cursor: str | None, limit: int
    ) -> Page[Row]:
        return self._page(lambda pages: pages.browse(path, parts, cursor, limit))

    def columns(self, fields: Collection[Field], cursor: str | None, limit: int) -> ColumnPage:
        with suppress(NoStore), self._open("read") as queue:
            return self._pages(queue.transaction, queue.name).columns(fields, cursor, limit)
        return ColumnPage(0, {}, None)

    def tenants(self, tenant: str | None, cursor: str | None) -> Page[TenantCount]:
        return self._page(lambda pages: pages.tenants(tenant, cursor))

    def ready_since(self, tenants: Sequence[str]) -> tuple[dict[str, int], int]:
        with suppress(NoStore), self._open("read") as queue:
            return _ready_since(queue.jobs, tenants), queue.now
        return {}, self._clock()

    def limits(self, cursor: str | None) -> Page[LimitUse]:
        return self._page(lambda pages: pages.limits(cursor))

    def causes(self, cursor: str | None) -> Page[FailureCount]:
        return self._page(lambda pages: pages.failures.causes(cursor))

    def messages(self, cause: str, cursor: str | None, limit: int) -> Page[FailureCount]:
        return self._page(lambda pages: pages.failures.messages(cause, cursor, limit))

    def message(self, key: str) -> FailureCount | None:
        return next(iter(self._page(lambda pages: pages.failures.message(key)).items), None)

    def refreshes(self, cursor: str | None) -> Page[PendingRefresh]:
        return self._page(lambda pages: pages.refreshes(cursor))

    def _page(self, read: Callable[[Pages], Page[T]]) -> Page[T]:
        with suppress(NoStore), self._open("read") as queue:
            return read(self._pages(queue.transaction, queue.name))
        return Page([], None, self._clock())


def _longest_wait(jobs: JobTable) -> int | None:
    ready_since = list(jobs.heads(("delayed", "retrying")).values())
    for state in _READY:
        position = -1
        while head := jobs.read(_HEAD, state, position, LANES, 1):
            position = head[0][0]
            ready_since.append(_earliest_ready(jobs, state, position))
    heads = sorted(jobs.read(_LANE_HEADS, jobs.queue, CHUNK_SIZE, jobs.queue, jobs.queue))
    ready_since += [changed_at for _, changed_at, _ in heads]
    for enqueued_at, _, lane in heads[:WAIT_SAMPLE]:
        if enqueued_at < min(ready_since):  # so a job behind this one may have waited longer
            ready_since.append(_earliest_ready(jobs, "waiting", lane))
    return max((jobs.now - since for since in ready_since if since <= jobs.now), default=None)


def _ready_since(jobs: JobTable, tenants: Sequence[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    after = LANES
    while head := jobs.read(_HEAD, "waiting", after, FOREVER, 1):
        priority = priority_at(head[0][0])
        for tenant in tenants:
            lane = position_of(priority, hash_of(tenant))
            if (since := _earliest_ready(jobs, "waiting", lane)) < FOREVER:
                found[tenant] = min(found.get(tenant, since), since)
        after = (priority + 2) * LANES
    return found


def _earliest_ready(jobs: JobTable, state: State, position: int) -> int:
    """When the oldest job at a position became ready; FOREVER if it has none. See WAIT_SAMPLE."""
    for count in (WAIT_SAMPLE, CHUNK_SIZE):
        rows = jobs.read(_HEAD, state, position - 1, position + 1, count)
        since = min((changed_at for _, changed_at, _ in rows), default=FOREVER)
        if len(rows) < count or rows[-1][2] >= since:
            break
    return since
