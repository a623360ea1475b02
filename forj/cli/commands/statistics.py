"""The commands that show statistics."""

from typing import Annotated, Any

import typer

from forj.cli.commands.options import Queues
from forj.cli.invocation import AppContext
from forj.cli.output import JsonFlag, show, show_json
from forj.cli.terminal import short_time, show_table
from forj.cli.unknowns import fail_if_unknown
from forj.ops import statistics as ops

_TIMES = {
    "wait p50": "wait_p50_s",
    "wait p95": "wait_p95_s",
    "run p50": "run_p50_s",
    "run p95": "run_p95_s",
}


def job_stats(
    context: AppContext,
    queues: Queues = None,
    minutes: Annotated[int, typer.Option(metavar="N", help="How far to look back.")] = 60,
    as_json: JsonFlag = False,
) -> None:
    """Show each job's rate, share of failures, and how long it waits and runs.

    \b
    Examples:
      bin/app job:stats
      bin/app job:stats -q emails --minutes 5 --json
    """
    found = ops.job_statistics(context.obj.select(queues), ops.check_minutes(minutes))
    if as_json and not found["unreachable"]:
        show_json(found["jobs"])
    elif not as_json:
        rows = [
            (
                *(job[key] for key in ("name", "queue", "attempts")),
                ops.format_rate(job["per_minute"]),
                ops.format_share(job["failure_share"]),
                *(_length(job[key]) for key in _TIMES.values()),
            )
            for job in found["jobs"]
        ]
        show_table(("job", "queue", "attempts", "a minute", "failed", *_TIMES), rows)
        show(f"\n  Attempts that have ended since {short_time(found['since'])} UTC.")
    fail_if_unknown("the attempts", found["unreachable"])


def list_tenants(
    context: AppContext,
    queues: Queues = None,
    limit: Annotated[int, typer.Option("-l", "--limit", min=1, max=1_000, metavar="N")] = 50,
    offset: Annotated[int, typer.Option(min=0, metavar="N", help="Skip this many.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Show each tenant's backlog and oldest wait, from the largest backlog.

    \b
    Examples:
      bin/app queue:tenants
      bin/app queue:tenants -q emails --offset 50
    """
    found = ops.tenant_backlogs(context.obj.select(queues), offset, limit)
    if as_json and not found["unreachable"]:
        show_json(found["tenants"])
    elif not as_json:
        keys = ("queue", "waiting", "scheduled", "running")
        rows = [
            (row["tenant"] + " (paused)" * row["paused"], *(row[key] for key in keys), _oldest(row))
            for row in found["tenants"]
        ]
        show_table(("tenant", *keys, "oldest"), rows)
        if (more := found["tenant_count"] - offset - limit) > 0:
            show(f"\n  {more:,} more, from --offset {offset + limit}.")
    fail_if_unknown("the tenants", found["unreachable"])


def _length(seconds: float | None) -> str:
    return "-" if seconds is None else ops.format_roughly(seconds)


def _oldest(row: dict[str, Any]) -> str:
    wait = row["oldest_waiting_s"]
    if row["is_exact"]:
        return _length(wait)
    return "?" if wait is None else f"{_length(wait)} or more"
