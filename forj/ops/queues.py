"""Whole queues: their counts and schedules; pausing and purging them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from forj.core.errors import ConfigError
from forj.core.manifest import JobSpec
from forj.core.records import State, Status, timestamp
from forj.core.schedules import TickMark
from forj.drivers.protocol import PAUSED, STEP, Retention, Stats, Swap
from forj.drivers.sql.postgres.schema import grants, migration
from forj.drivers.urls import StoreUrl, parse_postgres_url
from forj.ops.workers import live_workers
from forj.queues.manager import Queue, QueueManager
from forj.queues.marks import find_marks
from forj.queues.store import patiently

PRUNABLE = (Status.Succeeded, Status.Cancelled)

# Parked jobs go first, or removing the others would wake them.
_UNSTARTED: tuple[State, ...] = ("parked", "delayed", "retrying", "suspect", "waiting")


def describe_queue(queue: Queue) -> dict[str, Any]:
    stats, workers = _stats(queue), live_workers(queue)
    has_work = bool(stats.counts[Status.Waiting] or stats.counts[Status.Running] or stats.relays)
    return {
        "queue": queue.name,
        "kind": "jobs",
        **{status.lower(): count for status, count in stats.counts.items()},
        "paused": stats.is_paused,
        "oldest_waiting_s": None if stats.longest_wait is None else stats.longest_wait / 1_000,
        "broker": str(queue.settings.url),
        "workers": workers,
        "is_unattended": has_work and not workers,
    }


def count_jobs(queues: Sequence[Queue], statuses: Sequence[Status]) -> int:
    return sum(stats.counts[status] for stats in map(_stats, queues) for status in statuses)


def purge(queue: Queue) -> Iterator[int]:
    return delete_all(queue, _UNSTARTED)


def prune(queue: Queue, retention: Retention) -> Iterator[int]:
    """Works in bounded steps, and yields how many succeeded and cancelled jobs each has removed."""
    trim = partial(queue.store.driver.trim, queue.physical_name, retention)
    left, has_more = count_jobs([queue], PRUNABLE), True
    while has_more:
        has_more = patiently(trim) == STEP
        before, left = left, count_jobs([queue], PRUNABLE)
        yield max(before - left, 0)


def delete_all(queue: Queue, states: Sequence[State]) -> Iterator[int]:
    """Works in bounded steps, and yields how many jobs each has removed."""
    driver, name = queue.store.driver, queue.physical_name
    for state in states:
        while ids := patiently(partial(driver.latest, name, state, 0, STEP)):
            yield len(patiently(partial(driver.delete, name, ids, states)))
            if len(ids) < STEP:  # or a busy producer could keep this going for ever
                break


def _stats(queue: Queue) -> Stats:
    return patiently(partial(queue.store.driver.stats, queue.physical_name))


def set_paused(queue: Queue, is_paused: bool) -> bool:
    """Returns whether that was a change."""
    old, new = (None, "yes") if is_paused else ("yes", None)
    return patiently(partial(queue.store.driver.swap, queue.physical_name, Swap(PAUSED, old, new)))


def list_schedules(manager: QueueManager, queue: Queue | None = None) -> list[dict[str, Any]]:
    jobs = [job for job in manager.settings.app.jobs if job.schedule]
    found: dict[str, dict[str, Any]] = {}
    for name in [queue.name] if queue else dict.fromkeys(job.queue for job in jobs):
        own = [job for job in jobs if job.queue == name]
        for start in range(0, len(own), STEP):
            found |= _schedules_of(manager.queue(name), own[start : start + STEP])
    return [found[job.name] for job in jobs if job.name in found]


def _schedules_of(queue: Queue, jobs: list[JobSpec]) -> dict[str, dict[str, Any]]:
    stored, now = patiently(partial(find_marks, queue, jobs))
    marks = [each.mark or TickMark(now, "") for each in stored]
    ids = [mark.job_id for mark in marks if mark.job_id]
    records = patiently(partial(queue.store.driver.fetch, queue.physical_name, ids))
    statuses = {record.id: record.status.value for record in records if record}
    found = {}
    for job, mark in zip(jobs, marks, strict=True):
        assert job.schedule is not None
        next_tick = next(job.schedule.ticks_after(now), None)
        found[job.name] = {
            "name": job.name,
            "queue": job.queue,
            "schedule": str(job.schedule),
            "last_run": mark.job_tick and timestamp(mark.job_tick),
            "last_id": mark.job_id,
            "last_status": statuses.get(mark.job_id or ""),
            "next_run": next_tick and timestamp(next_tick),
            "skipped": mark.skipped,
            "last_skip_reason": mark.skip_reason,
        }
    return found


def schema_sql(urls: Iterable[StoreUrl], role: str | None) -> str:
    in_postgres = [url.text for url in urls if url.driver == "postgres"]
    schemas = dict.fromkeys(parse_postgres_url(url, "the URL").schema for url in in_postgres)
    if not schemas:
        raise ConfigError(
            "only a queue in Postgres has a schema to print, and none of these is; "
            "set QUEUE_URL to a postgresql:// URL"
        )
    return "\n".join(migration(name) + (grants(name, role) if role else "") for name in schemas)
