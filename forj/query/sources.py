"""The rows of each table but `jobs`. Each is a dict, with at least the table's columns."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from forj.core.controls import control_with_key, decode_control, decode_controls
from forj.core.controls.base import Limit
from forj.core.controls.floating import FloatingLimit
from forj.core.controls.rate import RateLimit
from forj.core.records import decode_header, decode_history
from forj.drivers.protocol.inspection import Part
from forj.query.jobs import UNSTARTED, ScannedJob, StoreReader
from forj.query.scans import Scan
from forj.query.steps import steps, suspension_columns
from forj.queues.batch_states import BatchState
from forj.queues.heartbeats import registered_workers
from forj.queues.manager import Queue
from forj.queues.store import with_retries
from forj.queues.waits import Wait, WaitReader
from forj.queues.workflow_records import BATCHES

Values = dict[str, Any]

_WAIT_COLUMNS = ("wait_reason", "wait_key", "ahead_id")  # they cost reads, so only on demand


def _place(queue: Queue, tenant: str | None) -> Values:
    return {"shard_id": queue.physical_name, "task_group": queue.name, "tenant": tenant}


def _limit_place(queue: Queue, limit: Limit) -> Values:
    return _place(queue, limit.tenant) | {"queue_name": limit.name}


def attempts(reader: StoreReader, scans: list[Scan]) -> Iterator[Values]:
    for queue, _, row, _ in reader.jobs(scans, ("header", "history")):
        for entry in decode_history(row.history or ""):
            if entry.outcome == "expired":  # which was no attempt
                continue
            yield _place(queue, row.tenant) | {
                **vars(entry),  # attempt, outcome, worker, error and traceback
                "job_id": row.id,
                "name": decode_header(row.header).name,
                "started_at_ms": entry.started_at,
                "ended_at_ms": entry.ended_at,
                "duration_ms": entry.ended_at - entry.started_at,
            }


def tasks(reader: StoreReader, scans: list[Scan]) -> Iterator[Values]:
    wanted = {column for scan in scans for column in scan.columns}
    explains = not wanted.isdisjoint(("*", *_WAIT_COLUMNS))
    parts: tuple[Part, ...] = ("history",) if explains else ()
    waits = {queue.name: WaitReader(queue, reader.now(queue)) for queue, _ in reader.queues(scans)}
    for job in reader.jobs(scans, parts):
        if job.row.state in UNSTARTED and reader.tenant in (None, job.row.tenant):
            wait = waits[job.queue.name].explain(job.row) if explains else None
            yield _place(job.queue, job.row.tenant) | {
                "start_time_ms": job.ready_at,
                "priority": job.row.priority,
                "job_id": job.row.id,
                "attempt": job.row.attempts + 1,
                "variant_type": _variant(job),
                **_wait_columns(reader, job, wait),
            }


def _wait_columns(reader: StoreReader, job: ScannedJob, wait: Wait | None) -> Values:
    if wait is None:
        return dict.fromkeys(_WAIT_COLUMNS)
    if wait.reason == "workflow":
        return suspension_columns(reader, job)
    # A query for one tenant must not learn another's ids through a key that they share.
    ahead = (row.id for row in wait.holders if reader.tenant in (None, row.tenant))
    return {"wait_reason": wait.reason, "wait_key": wait.key, "ahead_id": next(ahead, None)}


def _variant(job: ScannedJob) -> str:
    if job.row.state != "parked":
        return "RunAttempt"
    waits_for = control_with_key(job.row.token)
    return "CheckRateLimit" if isinstance(waits_for, RateLimit) else "RequestTicket"


def queues(reader: StoreReader, scans: list[Scan]) -> Iterator[Values]:
    for queue, _, row, _ in reader.jobs(scans, ()):
        holds = row.state == "running"
        for limit in decode_controls(row.controls):
            if isinstance(limit, Limit) and limit.holds_slot and (holds or limit.key == row.token):
                yield _limit_place(queue, limit) | {
                    "entry_type": "holder" if holds else "requester",
                    "task_id": row.id,
                    "job_id": None if holds else row.id,
                    "priority": None if holds else row.priority,
                    "timestamp_ms": row.changed_at,
                }


def floating_refresh_tasks(reader: StoreReader, scans: list[Scan]) -> Iterator[Values]:
    for queue, _ in reader.queues(scans):
        found = reader.pages(queue.inspector.refreshes)
        for text, due_at, entry in {each.control: each for each in found}.values():
            limit = decode_control(text)
            assert isinstance(limit, FloatingLimit)
            value, place = limit.value(entry), _limit_place(queue, limit)
            not_before = max(due_at, value.refresh_at)
            yield place | {
                "queue_key": place["queue_name"],
                "task_id": text,
                "not_before_ms": not_before if not_before > reader.now(queue) else None,
                "current_max_concurrency": value.limit,
                "last_refreshed_at_ms": value.refreshed_at,
            }


def tenant_counts(reader: StoreReader, scans: list[Scan]) -> Iterator[Values]:
    for queue, relevant in reader.queues(scans):
        wants_all = any("tenant" not in scan.one_of for scan in relevant)
        wanted = [None] if wants_all else sorted({t for s in relevant for t in s.one_of["tenant"]})
        counts: dict[str | None, Mapping[Any, int]] = {}
        for tenant in wanted:
            counts.update(reader.pages(partial(queue.inspector.tenants, tenant)))
        if wants_all:  # the jobs with no tenant are what is left of the queue's totals
            rest = Counter(with_retries(queue.inspector.stats).counts)
            for each in counts.values():
                rest.subtract(each)
            counts[None] = +rest  # drops the counts that are not above 0
        for tenant, by_status in counts.items():
            for status, count in by_status.items():
                yield _place(queue, tenant) | {"status_kind": status.value, "cnt": count}


def queue_counts(reader: StoreReader, scans: list[Scan]) -> Iterator[Values]:
    for queue, _ in reader.queues(scans):
        uses: dict[str, dict[str, int]] = {}
        for key, role, jobs in reader.pages(queue.inspector.limits):
            uses.setdefault(key, {})[role] = jobs
        for key, use in uses.items():
            limit = control_with_key(key)
            if isinstance(limit, Limit) and limit.holds_slot:
                holders = 1 if limit.has_line else use.get("holders", 0)  # the first in line
                counts = {"holders": holders, "requesters": use.get("waiters", 0)}
                yield _limit_place(queue, limit) | counts


def batches(reader: StoreReader, scans: list[Scan]) -> Iterator[Values]:
    for queue, _ in reader.queues(scans):
        for key, text in reader.checked(BATCHES.scan(queue)):
            state = BatchState.decode(text)
            if not state.is_expired:
                yield _place(queue, state.outline.tenant) | {
                    **state.shown_counts,
                    "id": state.chosen_id or key,
                    "job_id_prefix": f"{key}-",
                    "name": state.outline.name,
                    "status_kind": state.status.value,
                    "created_at_ms": state.created_at,
                    "changed_at_ms": state.changed_at,
                }


def workers(reader: StoreReader, scans: list[Scan]) -> Iterator[Values]:
    for queue, _ in reader.queues(scans):
        for name, entry in registered_workers(queue).items():
            times = {"started_at_ms": entry["started_at"], "last_seen_at_ms": entry["seen_at"]}
            yield entry | _place(queue, None) | times | {"name": name}


# Each function is named for its table.
SOURCES: Mapping[str, Callable[[StoreReader, list[Scan]], Iterator[Values]]] = {
    source.__name__: source
    for source in (
        attempts,
        tasks,
        steps,
        floating_refresh_tasks,
        queues,
        tenant_counts,
        queue_counts,
        batches,
        workers,
    )
}
