"""Failed jobs by cause, and a cause's jobs by message. The stores keep both counts exactly.

A store has only a key for each. The words come from the latest job to fail.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from forj.core.errors import ForjError, InvalidOption
from forj.core.records import Status, decode_header, timestamp
from forj.drivers.protocol.inspection import ById, FailureCount, pages
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.ops.reading import ask_each, records_of
from forj.queues.manager import Queue
from forj.queues.paging import browse
from forj.queues.store import with_retries

PAGE_SIZE = 50

Counted = tuple[Queue, FailureCount]


def group_failures(
    queues: Sequence[Queue], names: Sequence[str] = (), offset: int = 0, limit: int = PAGE_SIZE
) -> dict[str, Any]:
    """A page of the groups, from the largest. With `names`, only those of such jobs."""
    found, unreachable = ask_each(queues, partial(count_causes, names=names))
    causes = [(queue, count) for queue in queues for count in found.get(queue.name, ())]
    causes.sort(key=lambda each: (-each[1].jobs, -each[1].last_at, each[1].key))
    return {
        "groups": describe_counts(causes[offset : offset + limit], "cause"),
        "group_count": len(causes),
        "total": sum(count.jobs for _, count in causes),
        "unreachable": unreachable,
    }


def show_group(queue: Queue, cause: str, cursor: str | None = None) -> dict[str, Any]:
    """A group and a page of its messages, from the commonest. `group` is None once it is empty."""
    counts = [(queue, count) for count in count_causes(queue) if count.key == cause]
    try:
        page = with_retries(queue.inspector.messages, cause, cursor, PAGE_SIZE)
    except Exception as error:
        if isinstance(error, ForjError) or not cursor:
            raise
        raise InvalidOption("the cursor is damaged; begin without it") from error
    return {
        "group": next(iter(describe_counts(counts, "cause")), None),
        "messages": describe_counts([(queue, count) for count in page.items], "message"),
        "cursor": page.cursor,
    }


def list_messages(queues: Sequence[Queue], cause: str, offset: int, limit: int) -> dict[str, Any]:
    """A cause's messages in all these queues, from the commonest."""
    found, unreachable = ask_each(
        queues, lambda queue: count_messages(queue, cause, offset + limit)
    )
    counts = [(queue, count) for queue in queues for count in found.get(queue.name, ())]
    counts.sort(key=lambda each: -each[1].jobs)
    messages = describe_counts(counts[offset : offset + limit], "message")
    return {"messages": messages, "unreachable": unreachable}


def count_causes(queue: Queue, names: Sequence[str] = ()) -> list[FailureCount]:
    causes = []
    for page in pages(lambda cursor: with_retries(queue.inspector.causes, cursor)):
        causes += page.items
    if not names:
        return causes
    named = set()
    for start in range(0, len(causes), CHUNK_SIZE):
        latest = ById(tuple(count.last_id for count in causes[start : start + CHUNK_SIZE]))
        for rows in browse(queue.inspector, latest, ["header"]):
            named |= {row.id for row in rows if decode_header(row.header).name in names}
    return [count for count in causes if count.last_id in named]


def count_messages(queue: Queue, cause: str, limit: int) -> list[FailureCount]:
    """The commonest."""
    counts: list[FailureCount] = []
    size = min(limit, PAGE_SIZE)
    for page in pages(lambda cursor: with_retries(queue.inspector.messages, cause, cursor, size)):
        counts += page.items
        if len(counts) >= limit:
            break
    return counts[:limit]


def describe_counts(counts: Sequence[Counted], key_name: str) -> list[dict[str, Any]]:
    """The words are None if the latest job has been retried or removed in the moment since."""
    queues = {queue.name: queue for queue, _ in counts}
    records = records_of(queues.values(), [(queue.name, count.last_id) for queue, count in counts])
    described = []
    for queue, count in counts:
        job = records.get((queue.name, count.last_id))
        failure = job.history[-1] if job and job.status is Status.Failed else None
        described.append(
            {
                key_name: count.key,
                "queue": queue.name,
                "name": job and job.header.name,
                "count": count.jobs,
                "message_count": count.messages,
                "error": failure and failure.error,
                "error_type": failure and failure.error_type,
                "raised_in": failure and failure.raised_in,
                "first_at": timestamp(count.first_at),
                "last_at": timestamp(count.last_at),
                "last_id": count.last_id,
            }
        )
    return described
