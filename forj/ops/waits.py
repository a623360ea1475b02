"""Why one job is waiting, in words, and who is ahead of it."""

from typing import Any

from forj.core.controls import decode_controls
from forj.core.controls.base import is_shared
from forj.core.controls.expiry import Expiry
from forj.core.records import JobRecord, Status, decode_header, status_of, timestamp
from forj.drivers.protocol.inspection import ById, Row
from forj.queues.manager import Queue
from forj.queues.paging import browse
from forj.queues.store import with_retries
from forj.queues.waits import Reason, WaitReader, due_time

MOST_AHEAD = 5  # that are named

_TEXTS: dict[Reason, str] = {
    "not_due": "it is not due yet",
    "retry": "its next retry is not due yet",
    "quiet": "it is debounced, and its dispatches have not been quiet for long enough",
    "workflow": "it waits for a step, a signal or a time",
    "queue_paused": "its queue is paused",
    "tenant_paused": "its tenant is paused in this queue",
    "concurrency": "the concurrency limit {key} has no free slot",
    "floating": "the floating limit {key} has no free slot",
    "rate": "the rate limit {key} is used up for now",
    "ordered": "an earlier job with the ordered key {key} has not ended",
    "halted": "the ordered key {key} is halted, until its failed job is retried or forgotten",
    "unique": "it is unique, and an equal job has started and not ended",
    "debounced": "it is debounced, and the run before it has not ended",
    "backlog": "it is ready, and no worker has taken it yet",
}


def describe_wait(queue: Queue, job_id: str) -> dict[str, Any] | None:
    """None unless the job awaits an attempt. If `is_partial`, at least `ahead_count` are ahead."""
    rows, _, now = with_retries(queue.inspector.browse, ById((job_id,)), ["history"], None, 1)
    reader = WaitReader(queue, now)
    wait = reader.explain(rows[0]) if rows else None
    if wait is None:
        return None
    ahead, is_partial = reader.ahead_of(rows[0], wait)
    is_for_all = wait.control is not None and is_shared(wait.control.key)
    key = f'"{wait.key}" (shared by all tenants)' if is_for_all else f'"{wait.key}"'
    return {
        "reason": wait.reason,
        "text": _TEXTS[wait.reason].format(key=key),
        "key": wait.key,
        "is_shared": is_for_all,
        "ahead": _named(queue, ahead[:MOST_AHEAD], now),
        "ahead_count": len(ahead),
        "is_partial": is_partial,
        "expires_at": _expires_at(rows[0]),
        "signals": [],
    }


def describe_due(record: JobRecord) -> str | None:
    """When a Scheduled job is due, if it has such a time."""
    due_at = due_time(record) if record.status is Status.Scheduled else None
    return None if due_at is None else timestamp(due_at)


def _named(queue: Queue, jobs: list[Row], now: int) -> list[dict[str, Any]]:
    found = browse(queue.inspector, ById(tuple(job.id for job in jobs)), ["header"])
    names = {row.id: decode_header(row.header).name for rows in found for row in rows}
    return [
        {
            "id": job.id,
            "name": names[job.id],
            "tenant": job.tenant,
            "status": status_of(job.state, is_due=job.due_at <= now).value,
        }
        for job in jobs
        if job.id in names
    ]


def _expires_at(job: Row) -> str | None:
    for control in decode_controls(job.controls):
        if isinstance(control, Expiry) and not job.history:  # only a first attempt can be too late
            return timestamp(job.due_at + control.number)
    return None
