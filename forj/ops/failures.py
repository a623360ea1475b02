"""Failed jobs: listing them, and retrying or forgetting those with given ids."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from forj.core.errors import ForjError, JobNotFound
from forj.core.records import Status, timestamp
from forj.drivers.protocol.inspection import Path, Row
from forj.ops.filters import Matcher
from forj.ops.jobs import find_job
from forj.ops.reading import ask_each, records_of
from forj.queues.manager import Queue, QueueManager
from forj.queues.paging import browse
from forj.queues.store import with_retries


def list_failed(
    queues: Sequence[Queue], matcher: Matcher, limit: int, offset: int
) -> dict[str, Any]:
    """The newest first. The matcher's status must be Failed, and it must have no metadata."""

    def on_path(queue: Queue, path: Path) -> Iterator[Row]:
        for rows in browse(queue.inspector, path, matcher.parts):
            yield from (row for row in rows if matcher.keeps(row, row.changed_at))

    def newest(queue: Queue) -> list[tuple[int, str, str]]:
        streams = [on_path(queue, path) for path in matcher.paths(0)[1]]
        rows = islice(heapq.merge(*streams, key=lambda row: -row.changed_at), offset + limit)
        return [(row.changed_at, queue.name, row.id) for row in rows]

    found, unreachable = ask_each(queues, newest, only_outages=True)
    merged = heapq.merge(*found.values(), key=lambda each: -each[0])
    places = [(name, job_id) for _, name, job_id in islice(merged, offset, offset + limit)]
    jobs = [
        {
            "id": record.id,
            "name": record.header.name,
            "queue": name,
            "failed_at": timestamp(record.changed_at),
            "error": record.error,
        }
        for (name, _), record in records_of([q for q in queues if q.name in found], places).items()
    ]
    return {"jobs": jobs, "unreachable": unreachable}


def forget(manager: QueueManager, job_id: str, queue_name: str | None) -> None:
    queue = _find_failed(manager, job_id, queue_name)
    if not with_retries(queue.jobs.delete, [job_id], ["failed"]):
        with suppress(JobNotFound):
            _find_failed(manager, job_id, queue.name)  # which says what has become of it


def retry(manager: QueueManager, ids: Sequence[str], queue_name: str | None) -> list[str]:
    """Retry failed jobs. Returns the ids that stay failed, since another job has their unique key.

    Every id is looked up first, so a wrong one retries nothing.
    """
    found = {job_id: _find_failed(manager, job_id, queue_name) for job_id in ids}
    refused = [id for id, queue in found.items() if not with_retries(queue.jobs.retry, [id])]
    # Someone else may have retried one just now.
    return [
        id for id in refused if find_job(manager, id, found[id].name)[1].status is Status.Failed
    ]


def _find_failed(manager: QueueManager, job_id: str, queue_name: str | None) -> Queue:
    queue, record = find_job(manager, job_id, queue_name)
    if record.status is not Status.Failed:
        raise ForjError(f"job {job_id!r} is {record.status}, not Failed")
    return queue
