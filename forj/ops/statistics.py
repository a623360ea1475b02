"""How each job's name has been doing, and how far behind each tenant is."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from forj.core.durations import format_duration
from forj.core.errors import InvalidOption
from forj.core.probes import PROBE
from forj.core.records import State, Status, timestamp
from forj.drivers.protocol.inspection import InState, TenantCount, pages
from forj.ops.reading import ask_each
from forj.queues.manager import Queue
from forj.queues.paging import browse
from forj.queues.store import with_retries
from forj.queues.timings import Tally, percentile, read_timings
from forj.queues.waits import read_paused_tenants

SPANS = (5, 15, 60)  # minutes
TENANTS_SHOWN = 50

_UNFINISHED = (Status.Waiting, Status.Scheduled, Status.Running)
_PATIENCE = 2.0  # for reading the ready jobs that no index has by tenant


def check_minutes(minutes: int) -> int:
    if not 1 <= minutes <= SPANS[-1]:
        raise InvalidOption(f"minutes must be from 1 to {SPANS[-1]}, not {minutes}")
    return minutes


def job_statistics(queues: Sequence[Queue], minutes: int) -> dict[str, Any]:
    """Of the attempts that ended in the last `minutes`, or up to five more. The busiest first."""
    found, unreachable = ask_each(queues, partial(read_timings, span=minutes * 60_000))
    jobs = [
        {"queue": queue, "name": name, **_describe(tally, (now - since) / 60_000)}
        for queue, (by_name, since, now) in found.items()
        for name, tally in by_name.items()
        if name != PROBE and tally.attempts
    ]
    return {
        "jobs": sorted(jobs, key=lambda job: (-job["attempts"], job["name"])),
        "since": timestamp(min(timings.since for timings in found.values())),
        "unreachable": unreachable,
    }


def _describe(tally: Tally, minutes: float) -> dict[str, Any]:
    return {
        "attempts": tally.attempts,
        "failed": tally.failed,
        "per_minute": tally.attempts / minutes,
        "failure_share": tally.failed / tally.attempts,
        "wait_p50_s": percentile(tally.waits, 50),
        "wait_p95_s": percentile(tally.waits, 95),
        "run_p50_s": percentile(tally.runs, 50),
        "run_p95_s": percentile(tally.runs, 95),
    }


def tenant_backlogs(
    queues: Sequence[Queue], offset: int = 0, limit: int = TENANTS_SHOWN
) -> dict[str, Any]:
    """A page of the tenants with unfinished jobs, from the one with the most waiting."""
    counted, unreachable = ask_each(queues, _busy_tenants)
    rows: list[dict[str, Any]] = [
        {"queue": queue, "tenant": tenant, **{s.lower(): counts.get(s, 0) for s in _UNFINISHED}}
        for queue, tenants in counted.items()
        for tenant, counts in tenants
    ]
    rows.sort(key=lambda row: (-row["waiting"], -row["scheduled"], row["tenant"], row["queue"]))
    shown = rows[offset : offset + limit]
    for queue in queues:
        if own := [row for row in shown if row["queue"] == queue.name]:
            _add_waits(queue, own)
    return {"tenants": shown, "tenant_count": len(rows), "unreachable": unreachable}


def _busy_tenants(queue: Queue) -> list[TenantCount]:
    found = pages(lambda cursor: with_retries(queue.inspector.tenants, None, cursor))
    tenants = (tenant for page in found for tenant in page.items)
    return [tenant for tenant in tenants if not tenant.counts.keys().isdisjoint(_UNFINISHED)]


def _add_waits(queue: Queue, rows: list[dict[str, Any]]) -> None:
    paused, waiting = read_paused_tenants(queue), [row["tenant"] for row in rows if row["waiting"]]
    in_lanes, now = with_retries(queue.inspector.ready_since, waiting)
    ready_since, is_exact = _add_held_back(queue, in_lanes, now) if waiting else ({}, True)
    for row in rows:
        since = ready_since.get(row["tenant"]) if row["waiting"] else None
        row["paused"] = row["tenant"] in paused
        row["oldest_waiting_s"] = None if since is None else max(now - since, 0) / 1_000
        row["is_exact"] = is_exact or not row["waiting"]


def _add_held_back(queue: Queue, in_lanes: dict[str, int], now: int) -> tuple[dict[str, int], bool]:
    """Take in the ready jobs that stand in no lane. Also returns whether there was time for all."""
    states: list[State] = ["suspect", "parked"]
    if not queue.settings.spec.fair:
        states.append("waiting")
    paths = [InState("delayed", latest=now), InState("retrying", latest=now), *map(InState, states)]
    ready_since, give_up_at = dict(in_lanes), time.monotonic() + _PATIENCE
    for path in paths:
        for jobs in browse(queue.inspector, path):
            if time.monotonic() > give_up_at:
                return ready_since, False
            for job in jobs:
                since = job.changed_at if path.latest is None else job.due_at
                if job.tenant and since < ready_since.get(job.tenant, now + 1):
                    ready_since[job.tenant] = since
    return ready_since, True


def format_roughly(seconds: float) -> str:
    """With two digits, or in its two largest units."""
    if seconds < 0.001:
        return "<1ms"
    if seconds < 60:
        return format_duration(round(float(f"{seconds:.2g}"), 3))
    return format_duration(round(seconds) if seconds < 3_600 else round(seconds / 60) * 60)


def format_rate(per_minute: float) -> str:
    return f"{per_minute:,.0f}" if per_minute >= 10 else f"{per_minute:.2g}"


def format_share(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else f"{min(share, 0.999):.1%}"
