"""The limits that are in use: who holds each, and who waits for it.

A limit's `id` is its key as it is stored, which also has its kind and its tenant.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from forj.core.bounds import check_count
from forj.core.controls import control_with_key, decode_controls
from forj.core.controls.base import Limit, is_shared
from forj.core.controls.rate import RateLimit
from forj.core.durations import format_duration
from forj.core.errors import ForjError, InvalidOption, QueueUnavailable
from forj.core.quoting import quoted
from forj.core.records import decode_header, decode_history, status_of, timestamp
from forj.drivers.protocol.inspection import ById, InLine, Part, Path, Row, Waiters, pages
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.ops.reading import ask_each
from forj.ops.walks import Walk, Walked
from forj.queues.manager import Queue
from forj.queues.paging import browse
from forj.queues.store import with_retries
from forj.queues.waits import slot_holders

Values = dict[str, Any]

PAGE_SIZE = 50
_FIRST_WAITERS = 5  # whose ids a list gives, as it does of as many holders
_PATIENCE = 2.0  # for a line whose first jobs are delayed, and so are no waiters yet
_ID = re.compile(r"(r/[0-9]{1,15}|[^r/][^/]*(/[^/]*)?)/[^/]*/[^/]*")


class _Use(NamedTuple):
    """They sort with the busiest first."""

    fewer_waiters: int
    fewer_holders: int
    id: str
    queue: str


def limits_in_use(
    queues: Sequence[Queue],
    search: str | None = None,
    tenant: str | None = None,
    page: int = 1,
    limit: int = PAGE_SIZE,
) -> Values:
    """A page of those whose keys contain `search`, from the one with the most waiters.

    Every key's counts are read, so the order and the totals are exact.
    """
    page, limit = check_count(page, "page", 1, 10**9), check_count(limit, "limit", 1, CHUNK_SIZE)

    def read(queue: Queue) -> list[_Use]:
        return [
            use
            for use, control in _uses(queue)
            if tenant in (None, control.tenant)
            and (search is None or search.casefold() in control.name.casefold())
        ]

    found, unreachable = ask_each(queues, read)
    uses = [use for each in found.values() for use in each]
    page_count = max(-(-len(uses) // limit), 1)
    page = min(page, page_count)  # keys come and go under a reader who is on the last page
    shown = heapq.nsmallest(page * limit, uses)[(page - 1) * limit :]
    readers = {queue.name: _Reader(queue) for queue in queues}
    return {
        "limits": [readers[use.queue].summary(use) for use in shown],
        "total": len(uses),
        "waiters": -sum(use.fewer_waiters for use in uses),
        "page": page,
        "pages": page_count,
        "unreachable": unreachable,
    }


def find_limit(
    queues: Sequence[Queue], key: str, tenant: str | None
) -> tuple[Queue, str, dict[str, str]]:
    """The queue and the id of the one limit in use that has this key, or this id.

    Also returns why each queue that might have another has not answered.
    """

    def read(queue: Queue) -> list[_Use]:
        return [
            use
            for use, control in _uses(queue)
            if key in (control.name, use.id) and tenant in (None, control.tenant)
        ]

    found, unreachable = ask_each(queues, read)
    uses = sorted(use for each in found.values() for use in each)
    if len(uses) > 1:
        choices = ", ".join(f"{use.id} in {use.queue}" for use in uses[:5])
        raise InvalidOption(
            f"{len(uses):,} limits have the key {quoted(key)}; give one's tenant, queue or id, "
            f"such as {choices}"
        )
    if uses:
        return (
            next(queue for queue in queues if queue.name == uses[0].queue),
            uses[0].id,
            unreachable,
        )
    if unreachable:
        reasons = "; ".join(dict.fromkeys(unreachable.values()))
        raise QueueUnavailable(
            f"it is unknown whether the limit {quoted(key)} is in use: {reasons}"
        )
    raise ForjError(f"no job holds or waits for a limit with the key {quoted(key)}")


def show_limit(
    queue: Queue, id: str, after: str | None = None, holders_page: int = 1, limit: int = PAGE_SIZE
) -> Values:
    """A page of its holders, from the longest to hold it, and one of its waiters, in their order.

    `next` is the `after` of the next page of waiters, or None.
    """
    control = control_with_key(id)
    if not (isinstance(control, Limit) and _ID.fullmatch(id) and re.fullmatch("[!-~]+", id)):
        raise InvalidOption(f"{quoted(id)} is no limit's id; the list of limits has those")
    limit, reader = check_count(limit, "limit", 1, CHUNK_SIZE), _Reader(queue)
    parked = with_retries(queue.inspector.count_waiters, id)
    summary = reader.summary(_Use(-parked, 0, id, queue.name))
    holders = reader.holders(control)
    page_count = max(-(-len(holders) // limit), 1)
    page = min(check_count(holders_page, "the page of holders", 1, 10**9), page_count)
    waiters = reader.waiters(control, after, limit)
    return summary | {
        "holding": reader.describe(holders[(page - 1) * limit : page * limit], control),
        "holders_page": page,
        "holders_pages": page_count,
        "waiting": reader.describe([found.row for found in waiters.found]),
        "next": waiters.cursor,
    }


def _uses(queue: Queue) -> Iterator[tuple[_Use, Limit]]:
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for page in pages(lambda cursor: with_retries(queue.inspector.limits, cursor)):
        for key, role, jobs in page.items:
            counts[key][role] = jobs
    for key, count in counts.items():
        control = control_with_key(key)
        if isinstance(control, Limit):  # unique keys and paused tenants have waiters too
            holders = 1 if control.has_line else count.get("holders", 0)
            yield _Use(-count.get("waiters", 0), -holders, key, queue.name), control


class _Reader:
    """Reads the jobs of one queue's limits. They share one walk over its running jobs."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def summary(self, use: _Use) -> Values:
        control = control_with_key(use.id)
        assert isinstance(control, Limit)
        holders = self.holders(control)
        waiters = [found.row for found in self.waiters(control, None, _FIRST_WAITERS).found]
        size = self._size(control, holders, waiters)
        return {
            "id": use.id,
            "queue": use.queue,
            "key": control.name,
            "tenant": control.tenant,
            "is_shared": is_shared(use.id),
            "is_halted": any(row.state == "failed" for row in holders),
            "kind": control.label,
            "period_s": control.period / 1_000 if isinstance(control, RateLimit) else None,
            "size": size,
            "allows": None if size is None else _allowance(control, size),
            "holders": len(holders),
            "waiters": -use.fewer_waiters,
            "holder_ids": [row.id for row in holders[:_FIRST_WAITERS]],
            "waiter_ids": [row.id for row in waiters],
            "first_holder": next(iter(self.describe(holders[:1], control)), None),
            "first_waiter": next(iter(self.describe(waiters[:1])), None),
        }

    def holders(self, control: Limit) -> list[Row]:
        """The first in an ordered key's line holds it, whether or not that job is running."""
        if control.has_line:
            return next(browse(self._queue.inspector, InLine(control.key), size=1), [])
        return self._slot_holders.get(control.key, []) if control.holds_slot else []

    def waiters(self, control: Limit, after: str | None, limit: int) -> Walked:
        path: Path = InLine(control.key) if control.has_line else Waiters(control.key)
        walk = Walk(path, (), after)
        walk.open(self._queue.name, self._queue, [path])
        return walk.page(
            limit,
            keeps=lambda found: (found.row.state, found.row.token) == ("parked", control.key),
            patience=_PATIENCE,
        )

    def describe(self, rows: Sequence[Row], held: Limit | None = None) -> list[Values]:
        """`since` is when each began to wait; or, for the holders of `held`, to hold it."""
        browse_by_id = self._queue.inspector.browse
        ids = ById(tuple(row.id for row in rows))
        parts: tuple[Part, ...] = ("header", "history") if held and held.has_line else ("header",)
        found: dict[str, tuple[Row, int]] = {}
        read = pages(lambda cursor: with_retries(browse_by_id, ids, parts, cursor, CHUNK_SIZE))
        for page in read if rows else ():
            found |= {row.id: (row, page.now) for row in page.items}
        return [_job(*found[row.id], held) for row in rows if row.id in found]

    def _size(self, control: Limit, holders: list[Row], waiters: list[Row]) -> int | None:
        """What the store will hold the next job to. Jobs of different builds may disagree."""
        if control.has_line:
            return 1
        for row in waiters[:1] or sorted(holders, key=lambda row: -row.enqueued_at)[:1]:
            entry = with_retries(self._queue.kv.get, control.key).value
            for own in decode_controls(row.controls):
                if isinstance(own, Limit) and own.key == control.key:
                    return own.size_in_force(entry, row.enqueued_at)
        return None

    @cached_property
    def _slot_holders(self) -> dict[str, list[Row]]:
        return slot_holders(self._queue)


def _allowance(control: Limit, size: int) -> str:
    if isinstance(control, RateLimit):
        return f"{size:,} per {format_duration(control.period / 1_000)}"
    return "1 at once, in order" if control.has_line else f"{size:,} at once"


def _job(row: Row, now: int, held: Limit | None) -> Values:
    since = row.changed_at
    if held and held.has_line and row.history:  # it keeps its place through its retries
        since = decode_history(row.history)[0].started_at
    return {
        "id": row.id,
        "name": decode_header(row.header).name,
        "tenant": row.tenant,
        "status": status_of(row.state, is_due=row.due_at <= now).value,
        "priority": row.priority,
        "since": timestamp(since),
        "for_s": max(now - since, 0) / 1_000,
    }
