"""The commands about failed jobs."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from forj.cli.commands.options import Force, InQueue, JobId, JobNameFilter, Queues
from forj.cli.invocation import AppContext, Invocation
from forj.cli.output import JsonFlag, columns, show, show_json, tell
from forj.cli.terminal import confirm, short_time, show_table, work_through
from forj.cli.unknowns import fail_if_unknown
from forj.core.errors import ForjError, InvalidOption, QueueUnavailable
from forj.core.records import Status
from forj.core.text import printable
from forj.ops import bulk, failure_groups, failures
from forj.ops.filters import JobFilter, Matcher
from forj.ops.queues import count_jobs
from forj.queues.manager import Queue

_ERROR_WIDTH = 60

Tenant = Annotated[str | None, typer.Option(metavar="T", help="Only this tenant's jobs.")]
Cause = Annotated[
    str | None, typer.Option(metavar="KEY", help="Only this group, from queue:failed --groups.")
]
Message = Annotated[
    str | None,
    typer.Option(metavar="KEY", help="Only this message, from queue:failed --groups --cause."),
]


def failed(
    context: AppContext,
    queues: Queues = None,
    groups: Annotated[
        bool, typer.Option("--groups", help="Count them by cause; or with --cause, by message.")
    ] = False,
    job: JobNameFilter = None,
    tenant: Tenant = None,
    cause: Cause = None,
    message: Message = None,
    limit: Annotated[int, typer.Option("-l", "--limit", min=1, max=10**9, metavar="N")] = 50,
    offset: Annotated[int, typer.Option(min=0, max=10**9, metavar="N", help="Skip this many.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """List failed jobs, the newest first; or count them by cause, the commonest first.

    \b
    Examples:
      bin/app queue:failed -q emails --tenant acme
      bin/app queue:failed --limit 100 --offset 100 --json
      bin/app queue:failed --groups
      bin/app queue:failed --groups --cause KEY
    """
    if groups and (tenant or message or (job and cause)):
        raise InvalidOption("--groups takes --queue, and either --job or --cause")
    wanted = JobFilter(Status.Failed, name=job, tenant=tenant, cause=cause, message=message)
    matcher, selected = Matcher(context.obj.app, wanted), context.obj.select(queues)
    if groups and cause:
        found = failure_groups.list_messages(selected, cause, offset, limit + 1)
        rows, unreachable = found["messages"], found["unreachable"]
    elif groups:
        found = failure_groups.group_failures(selected, matcher.names, offset, limit + 1)
        rows, unreachable = found["groups"], found["unreachable"]
    else:
        found = failures.list_failed(selected, matcher, limit + 1, offset)
        rows, unreachable = found["jobs"], found["unreachable"]
    if not rows and not offset and not unreachable:
        _refuse_unknown(context.obj, job)
    if as_json:
        if not unreachable:  # a program would take a part of the list for all of it
            show_json(rows[:limit])
    elif rows:
        cells = _message_cells if groups and cause else _group_cells if groups else _job_cells
        table = [cells(row) for row in rows[:limit]]
        show_table(list(table[0]), [list(row.values()) for row in table])
    elif not unreachable:
        which = " match" if wanted != JobFilter(Status.Failed) else ""
        show(f"No more failed jobs{which}." if offset else f"No failed jobs{which}.")
    if rows[limit:]:
        tell(f"note: there are more; --offset {offset + limit} shows the next")
    fail_if_unknown("the failed jobs", unreachable)


def _job_cells(job: dict[str, Any]) -> dict[str, object]:
    return {
        "id": job["id"],
        "job": job["name"],
        "queue": job["queue"],
        "failed at (UTC)": short_time(job["failed_at"]),
        "error": _error(job),
    }


def _group_cells(group: dict[str, Any]) -> dict[str, object]:
    return {
        "cause": group["cause"],
        "jobs": group["count"],
        "messages": group["message_count"],
        "job": group["name"] or "-",
        "queue": group["queue"],
        "raised in": (group["raised_in"] or "-").partition(": ")[0],
        "latest error": _error(group),
    }


def _message_cells(message: dict[str, Any]) -> dict[str, object]:
    return {
        "message": message["message"],
        "jobs": message["count"],
        "queue": message["queue"],
        "last (UTC)": short_time(message["last_at"]),
        "error": _on_one_line(message),
    }


def _on_one_line(job: dict[str, Any]) -> str:
    return printable(" ".join((job["error"] or "").split()))


def _error(job: dict[str, Any]) -> str:
    line = _on_one_line(job)
    return line if len(line) <= _ERROR_WIDTH else line[: _ERROR_WIDTH - 1] + "…"


def _refuse_unknown(invocation: Invocation, job: str | None) -> None:
    """Call it once no job has been found, since an older build's may be stored under any name."""
    if job and job not in invocation.app.jobs_by_name:
        invocation.app.job(job)  # raises, with the nearest name


def _select(
    invocation: Invocation, queues: Sequence[Queue], action: bulk.Action, wanted: JobFilter
) -> tuple[bulk.Selection, int]:
    """Says which errors the jobs have, and returns how many jobs there are."""
    selection, unreachable = bulk.select(queues, action, wanted)
    if unreachable:
        names, reasons = ", ".join(unreachable), "\n".join(dict.fromkeys(unreachable.values()))
        raise QueueUnavailable(
            f"nothing was changed, since that would leave out {names}: {reasons}"
        )
    survey = bulk.survey(invocation.manager, selection)
    if not survey.total:
        _refuse_unknown(invocation, wanted.name)
        return selection, 0
    tell(f"{survey.total:,} failed job(s), with {survey.message_count:,} distinct message(s):")
    tell(columns((f"{m['count']:,}", m["name"], _on_one_line(m)) for m in survey.messages))
    if others := survey.message_count - len(survey.messages):
        tell(f"  and {others:,} more, which queue:failed --groups leads to")
    return selection, survey.total


def retry(
    context: AppContext,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every failed job.")] = False,
    queues: Queues = None,
    job: JobNameFilter = None,
    tenant: Tenant = None,
    cause: Cause = None,
    message: Message = None,
) -> None:
    """Run failed jobs again, with a fresh budget and their history kept.

    \b
    Examples:
      bin/app queue:retry ID ID
      bin/app queue:retry --all -q emails --job emails:welcome
      bin/app queue:retry --all --cause KEY
    """
    wanted = JobFilter(name=job, tenant=tenant, cause=cause, message=message)
    if bool(ids) == everything or (ids and (wanted != JobFilter() or len(queues or ()) > 1)):
        raise InvalidOption(
            "give ids, with one --queue at most; or --all, with any of --queue, --job, --tenant, "
            "--cause and --message"
        )
    invocation = context.obj
    selected = invocation.select(queues)
    if ids:
        held_back = failures.retry(invocation.manager, ids, queues[0] if queues else None)
        show(f"Retried {len(set(ids)) - len(held_back):,} job(s).")
        if held_back:
            raise ForjError(
                f"not retried, since a duplicate now holds their unique key: {', '.join(held_back)}"
            )
        return
    selection, matching = _select(invocation, selected, "retry", wanted)
    total = count_jobs(selected, [Status.Failed])
    retried = work_through(bulk.apply(invocation.manager, selection), matching, "Retrying")
    show(f"Retried {retried:,} of {total:,} failed job(s).")
    if retried < matching:
        tell(
            f"note: {matching - retried:,} were left, since duplicates have their unique keys, "
            "or since they have changed meanwhile"
        )


def forget(context: AppContext, job_id: JobId, queue: InQueue = None) -> None:
    """Remove one failed job.

    \b
    Examples:
      bin/app queue:forget ID
    """
    context.obj.select([queue] if queue else None)
    failures.forget(context.obj.manager, job_id, queue)
    show("Forgotten.")


def flush(
    context: AppContext,
    queues: Queues = None,
    job: JobNameFilter = None,
    tenant: Tenant = None,
    cause: Cause = None,
    message: Message = None,
    force: Force = False,
) -> None:
    """Remove every failed job, or those that match. It shows their errors, and asks first.

    \b
    Examples:
      bin/app queue:flush
      bin/app queue:flush -q emails --force
      bin/app queue:flush --message KEY
    """
    wanted = JobFilter(name=job, tenant=tenant, cause=cause, message=message)
    selected = context.obj.select(queues)
    selection, total = _select(context.obj, selected, "forget", wanted)
    names = ", ".join(queue.name for queue in selected)
    confirm(f"Remove {total:,} failed job(s) from {names} for good?", force=force)
    removed = work_through(bulk.apply(context.obj.manager, selection), total, "Removing")
    show(f"Removed {removed:,} failed job(s).")
