"""Pages of jobs.

A filter picks one index, which gives a few sorted paths in each queue, and a page walks those.
Conditions that no index covers, such as the name of a job that has not failed, are checked job by
job.
"""

from collections.abc import Callable
from typing import Any

from forj.core.records import timestamp
from forj.drivers.protocol.inspection import Row
from forj.ops.filters import JobFilter, Matcher, Order
from forj.ops.reading import Place, ask_each, records_of
from forj.ops.waits import describe_due
from forj.ops.walks import Walk
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries

PAGE_SIZE = 50
MOST_EXAMINED = 100_000  # in one call, so that a web request ends in time; its cursor goes on

_KEYS: dict[Order, Callable[[Row], int]] = {
    "changed": lambda row: -row.changed_at,
    "enqueued": lambda row: -row.enqueued_at,
    "due": lambda row: row.due_at,
    "index": lambda row: row.enqueued_at,
}


def list_jobs(manager: QueueManager, wanted: JobFilter, cursor: str | None) -> dict[str, Any]:
    """`is_cut_short` says that the search has paused at MOST_EXAMINED jobs, with room left."""
    matcher = Matcher(manager.settings.app, wanted)
    walk = Walk(wanted, matcher.parts, cursor)

    def begin(queue: Queue) -> None:
        has_none = wanted.tenant and not matcher.at_most(queue)
        walk.open(
            queue.name, queue, [] if has_none else matcher.paths(with_retries(queue.kv.now))[1]
        )

    _, unreachable = ask_each(manager.queues(wanted.queue), begin)
    order, _ = matcher.paths(0)
    page = walk.page(
        PAGE_SIZE,
        keeps=lambda found: matcher.keeps(found.row, found.now),
        order=_KEYS[order],
        # The other queues have jobs of that name only if it has moved.
        first=matcher.spec.queue if matcher.spec else None,
        most_examined=MOST_EXAMINED,
    )
    return {
        "jobs": _describe(manager, {(source, row.id): row for source, row, _ in page.found}),
        "order": order,
        "examined": page.examined,
        "is_cut_short": page.is_cut_short,
        "cursor": page.cursor,
        "unreachable": unreachable,
    }


def _describe(manager: QueueManager, kept: dict[Place, Row]) -> list[dict[str, Any]]:
    records = records_of(map(manager.queue, {name for name, _ in kept}), kept)
    return [
        {
            "id": record.id,
            "name": record.header.name,
            "queue": place[0],
            "status": record.status.value,
            "is_parked": kept[place].state == "parked",
            "is_cancelling": record.is_cancelling,
            "tenant": record.header.tenant,
            "attempts": record.attempts_spent,
            "retries": record.header.retries,
            "enqueued_at": timestamp(record.enqueued_at),
            "changed_at": timestamp(record.changed_at),
            "due_at": describe_due(record),
            "error": record.error,
        }
        for place, record in records.items()
    ]
