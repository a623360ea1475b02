"""The rows of each table but `jobs`. Each is a dict, with at least the table's columns."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from forj.core.controls import FloatingValue, Term, parse_controls, parse_term
from forj.core.records import decode_header, decode_history
from forj.query.jobs import Seen, Walker
from forj.query.scans import Scan
from forj.queues.manager import Queue
from forj.queues.roster import read_roster
from forj.queues.store import patiently

Values = dict[str, Any]


def _place(queue: Queue, tenant: str | None) -> Values:
    return {"shard_id": queue.physical_name, "task_group": queue.name, "tenant": tenant}


def _limit_place(queue: Queue, key: str) -> Values:
    *_, tenant, name = Term(key, 0).parts
    return _place(queue, tenant or None) | {"queue_name": name}


def attempts(walker: Walker, scans: list[Scan]) -> Iterator[Values]:
    for queue, _, row, _ in walker.jobs(scans, ("header", "history")):
        for entry in decode_history(row.history or ""):
            yield _place(queue, row.tenant) | {
                "job_id": row.id,
                "name": decode_header(row.header).name,
                "attempt": entry.attempt,
                "outcome": entry.outcome,
                "worker": entry.worker,
                "started_at_ms": entry.started_at,
                "ended_at_ms": entry.ended_at,
                "duration_ms": entry.ended_at - entry.started_at,
                "error": entry.error,
                "traceback": entry.traceback,
            }


def tasks(walker: Walker, scans: list[Scan]) -> Iterator[Values]:
    for job in walker.jobs(scans, ()):
        if (ready_at := job.ready_at) is not None:
            yield _place(job.queue, job.row.tenant) | {
                "start_time_ms": ready_at,
                "priority": job.row.priority,
                "job_id": job.row.id,
                "attempt": job.row.attempts + 1,
                "variant_type": _variant(job),
            }


def _variant(job: Seen) -> str:
    if job.row.state != "parked":
        return "RunAttempt"
    return "CheckRateLimit" if Term(job.row.token, 0).is_rate else "RequestTicket"


def queues(walker: Walker, scans: list[Scan]) -> Iterator[Values]:
    for queue, _, row, _ in walker.jobs(scans, ()):
        holds = row.state == "running"
        for limit in parse_controls(row.controls).limits:
            if not limit.is_rate and (holds or limit.key == row.token):
                yield _limit_place(queue, limit.key) | {
                    "entry_type": "holder" if holds else "requester",
                    "task_id": row.id,
                    "job_id": None if holds else row.id,
                    "priority": None if holds else row.priority,
                    "timestamp_ms": row.changed_at,
                }


def floating_refresh_tasks(walker: Walker, scans: list[Scan]) -> Iterator[Values]:
    for queue, _ in walker.queues(scans):
        found = walker.pages(partial(queue.store.driver.refreshes, queue.physical_name))
        for text, due_at, note in {each.term: each for each in found}.values():
            term = parse_term(text)
            value, place = FloatingValue.of(term, note), _limit_place(queue, term.key)
            not_before = max(due_at, value.refresh_at)
            yield place | {
                "queue_key": place["queue_name"],
                "task_id": text,
                "not_before_ms": not_before if not_before > walker.now(queue) else None,
                "current_max_concurrency": value.limit,
                "last_refreshed_at_ms": value.refreshed_at,
            }


def tenant_counts(walker: Walker, scans: list[Scan]) -> Iterator[Values]:
    for queue, keen in walker.queues(scans):
        driver, name = queue.store.driver, queue.physical_name
        wants_all = any("tenant" not in scan.one_of for scan in keen)
        wanted = [None] if wants_all else sorted({t for s in keen for t in s.one_of["tenant"]})
        counts: dict[str | None, Mapping[Any, int]] = {}
        for tenant in wanted:
            counts.update(walker.pages(partial(driver.tenants, name, tenant)))
        if wants_all:
            rest = Counter(patiently(partial(driver.stats, name)).counts)
            for each in counts.values():
                rest.subtract(each)
            counts[None] = +rest
        for tenant, by_status in counts.items():
            for status, count in by_status.items():
                yield _place(queue, tenant) | {"status_kind": status.value, "cnt": count}


def queue_counts(walker: Walker, scans: list[Scan]) -> Iterator[Values]:
    for queue, _ in walker.queues(scans):
        uses: dict[str, dict[str, int]] = {}
        for key, role, jobs in walker.pages(
            partial(queue.store.driver.limits, queue.physical_name)
        ):
            if not (Term(key, 0).is_rate or Term(key, 0).is_unique):
                uses.setdefault(key, {})[role] = jobs
        for key, use in uses.items():
            counts = {"holders": use.get("holders", 0), "requesters": use.get("waiters", 0)}
            yield _limit_place(queue, key) | counts


def workers(walker: Walker, scans: list[Scan]) -> Iterator[Values]:
    for queue, _ in walker.queues(scans):
        for name, entry in read_roster(queue).items():
            times = {"started_at_ms": entry["started_at"], "last_seen_at_ms": entry["seen_at"]}
            yield entry | _place(queue, None) | times | {"name": name}


SOURCES: Mapping[str, Callable[[Walker, list[Scan]], Iterator[Values]]] = {
    source.__name__: source
    for source in (
        attempts,
        tasks,
        floating_refresh_tasks,
        queues,
        tenant_counts,
        queue_counts,
        workers,
    )
}
