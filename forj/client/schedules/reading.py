"""Finds run-time schedules. An id names one schedule among all of an app's queues. All block."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from forj.client.schedules.records import SKIPPED, ScheduleRecord, Stored, tenant_prefix
from forj.core.records import Status
from forj.drivers.protocol.kv import Listing
from forj.drivers.protocol.rules import CHUNK_SIZE, PAGE_SIZE, SCHEDULE
from forj.queues.manager import Queue
from forj.queues.store import with_retries


def read(queue: Queue, ids: Sequence[str]) -> tuple[list[Stored], int]:
    """Those of up to CHUNK_SIZE schedules that are in this queue, and the store's clock."""
    texts, now = with_retries(queue.kv.get_many, [SCHEDULE + each for each in ids])
    found = zip(ids, texts, strict=True)
    return [_stored(queue, schedule_id, text, now) for schedule_id, text in found if text], now


def copies_of(queues: Sequence[Queue], schedule_id: str) -> list[Stored]:
    """A schedule is in two queues while it moves, or if two callers have just created it."""
    copies: dict[object, Stored] = {}
    for queue in queues:
        for stored in read(queue, [schedule_id])[0]:
            # Two URLs may lead to one store, and a record that is read twice is no spare copy.
            identity = queue.physical_name, stored.record.set_at, stored.record.move
            copies.setdefault(identity, stored)
    return list(copies.values())


def in_force(copies: Iterable[Stored]) -> Stored:
    return max(copies, key=lambda each: (not each.record.move, each.record.set_at, each.queue.name))


def find(queues: Sequence[Queue], schedule_id: str) -> Stored | None:
    # A second look finds one that has moved to a queue which the first had passed.
    copies = copies_of(queues, schedule_id) or copies_of(queues, schedule_id)
    return in_force(copies) if copies else None


def walk(queues: Sequence[Queue], tenant: str | None = None, after: str = "") -> Iterator[Stored]:
    """The schedules in the order of their ids. They are read a page at a time."""

    def id_of(stored: Stored) -> str:
        return stored.record.id

    merged = heapq.merge(*(_walk(queue, tenant, after) for queue in queues), key=id_of)
    return (in_force(copies) for _, copies in groupby(merged, id_of))


def statuses_of(last_jobs: Iterable[tuple[Queue, str | None]]) -> dict[str, Status]:
    """By id, of those of these jobs that their queues still have."""
    by_queue: dict[str, tuple[Queue, list[str]]] = {}
    for queue, job_id in last_jobs:
        if job_id:
            by_queue.setdefault(queue.name, (queue, []))[1].append(job_id)
    statuses: dict[str, Status] = {}
    for queue, ids in by_queue.values():
        for start in range(0, len(ids), CHUNK_SIZE):
            records = with_retries(queue.inspector.fetch, ids[start : start + CHUNK_SIZE])
            statuses |= {record.id: record.status for record in records if record}
    return statuses


def skipped_ticks(queue: Queue) -> dict[str, int]:
    """By job: how many ticks its run-time schedules have skipped, deleted ones included."""
    pages = _pages(queue, SKIPPED, "")
    return {name: int(count) for page in pages for name, count in page.values.items()}


def _walk(queue: Queue, tenant: str | None, after: str) -> Iterator[Stored]:
    if tenant is None:
        for texts, now in _pages(queue, SCHEDULE, after):
            yield from (_stored(queue, each, text, now) for each, text in texts.items())
        return
    for page in _pages(queue, tenant_prefix(tenant), after):
        found, _ = read(queue, list(page.values))
        # One may have been given to another tenant between the two reads.
        yield from (stored for stored in found if stored.record.tenant == tenant)


def _pages(queue: Queue, prefix: str, after: str) -> Iterator[Listing]:
    while True:
        page = with_retries(queue.kv.scan, prefix, after, PAGE_SIZE)
        if page.values:
            yield page
        if len(page.values) < PAGE_SIZE:
            return
        after = next(reversed(page.values))


def _stored(queue: Queue, schedule_id: str, text: str, now: int) -> Stored:
    return Stored(ScheduleRecord.decode(schedule_id, text), queue, text, now)
