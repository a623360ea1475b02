"""Whole queues: their counts; pausing and purging them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from forj.core.errors import ConfigError
from forj.core.records import State, Status
from forj.drivers.postgres.schema import grants, migration
from forj.drivers.protocol.inspection import Latest, Stats
from forj.drivers.protocol.jobs import Retention
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE, PAUSED
from forj.drivers.urls import StoreUrl, parse_postgres_url
from forj.ops.workers import live_workers
from forj.queues.manager import Queue
from forj.queues.paging import browse
from forj.queues.store import with_retries
from forj.queues.waits import has_work_waiting

PRUNABLE = (Status.Succeeded, Status.Cancelled)

# Parked jobs go first, or removing the others would wake them.
_UNSTARTED: tuple[State, ...] = ("parked", "delayed", "retrying", "suspect", "waiting")


def describe_queue(queue: Queue) -> dict[str, Any]:
    stats, workers = _stats(queue), live_workers(queue)
    has_begun_work = bool(stats.counts[Status.Running] or stats.continuations)
    is_unattended = not workers and (has_begun_work or with_retries(has_work_waiting, queue, stats))
    return {
        "queue": queue.name,
        "kind": "jobs",
        **{status.lower(): count for status, count in stats.counts.items()},
        "paused": stats.is_paused,
        "paused_tenants": list(stats.paused_tenants),
        "oldest_waiting_s": None if stats.longest_wait is None else stats.longest_wait / 1_000,
        "broker": str(queue.settings.url),
        "workers": workers,
        "is_unattended": is_unattended,
    }


def count_jobs(queues: Sequence[Queue], statuses: Sequence[Status]) -> int:
    return sum(stats.counts[status] for stats in map(_stats, queues) for status in statuses)


def purge(queue: Queue) -> Iterator[int]:
    return delete_all(queue, _UNSTARTED)


def prune(queue: Queue, retention: Retention) -> Iterator[int]:
    """Works in chunks, and yields how many succeeded and cancelled jobs each has removed."""
    left, has_more = count_jobs([queue], PRUNABLE), True
    while has_more:
        has_more = with_retries(queue.jobs.trim, retention) == CHUNK_SIZE
        before, left = left, count_jobs([queue], PRUNABLE)
        yield max(before - left, 0)


def delete_all(queue: Queue, states: Sequence[State]) -> Iterator[int]:
    """Works in chunks, and yields how many jobs each has removed."""
    for state in states:
        # From the newest backwards, so that a busy producer cannot keep this going for ever.
        for rows in browse(queue.inspector, Latest(state)):
            yield len(with_retries(queue.jobs.delete, [row.id for row in rows], states))


def _stats(queue: Queue) -> Stats:
    return with_retries(queue.inspector.stats)


def set_paused(queue: Queue, is_paused: bool) -> bool:
    """Returns whether that was a change."""
    old, new = (None, "yes") if is_paused else ("yes", None)
    return with_retries(queue.kv.swap, Swap(PAUSED, old, new))


def schema_sql(urls: Iterable[StoreUrl], role: str | None) -> str:
    in_postgres = [url.text for url in urls if url.driver == "postgres"]
    schemas = dict.fromkeys(parse_postgres_url(url, "the URL").schema for url in in_postgres)
    if not schemas:
        raise ConfigError(
            "only a queue in Postgres has a schema to print, and none of these is; "
            "set QUEUE_URL to a postgresql:// URL"
        )
    return "\n".join(migration(name) + (grants(name, role) if role else "") for name in schemas)
