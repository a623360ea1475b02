"""The commands about one stored job."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer

from forj.cli.commands.dispatch import read_payload
from forj.cli.commands.options import InQueue, JobId
from forj.cli.commands.workflows import pointing_to_chains_and_batches
from forj.cli.invocation import AppContext
from forj.cli.output import JsonFlag, columns, show, show_json
from forj.cli.timelines import show_steps
from forj.cli.unknowns import fail_if_unknown
from forj.core.durations import format_duration
from forj.core.records import Status
from forj.ops import jobs
from forj.ops.signals import check_signal
from forj.ops.timelines import StepsPage

_STEPS_KEYS = ("steps", "step_count", "steps_page", "signals", "signal_count", "unreachable")


def cancel(context: AppContext, job_id: JobId, queue: InQueue = None) -> None:
    """Cancel a job that has not ended.

    \b
    Examples:
      bin/app job:cancel ID
    """
    context.obj.select([queue] if queue else None)
    was_running = jobs.cancel_job(context.obj.manager, job_id, queue) is Status.Running
    show("Its worker has been asked to stop it." if was_running else "Cancelled.")


def expedite(context: AppContext, job_id: JobId, queue: InQueue = None) -> None:
    """Make a Scheduled job due now. Its limits and its place in an order still hold.

    \b
    Examples:
      bin/app job:expedite ID
    """
    from forj.ops.job_changes import expedite_job

    context.obj.select([queue] if queue else None)
    is_changed = expedite_job(context.obj.manager, job_id, queue)
    show("It is due now." if is_changed else "It is due already. job:show says why it waits.")


def restart(context: AppContext, job_id: JobId, queue: InQueue = None) -> None:
    """Run a cancelled or expired job now, with a fresh budget and its history kept.

    \b
    Examples:
      bin/app job:restart ID
    """
    from forj.ops.job_changes import restart_job

    context.obj.select([queue] if queue else None)
    restart_job(context.obj.manager, job_id, queue)
    show("Restarted.")


def delete(context: AppContext, job_id: JobId, queue: InQueue = None) -> None:
    """Remove a job that is not running, for good. One that has not ended is cancelled first.

    \b
    Examples:
      bin/app job:delete ID
    """
    from forj.ops.job_changes import delete_job

    context.obj.select([queue] if queue else None)
    show(f"Deleted. It was {delete_job(context.obj.manager, job_id, queue)}.")


def signal(
    context: AppContext,
    job_id: JobId,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    value: Annotated[
        str | None, typer.Argument(metavar="[JSON]", help="Its value; - reads it from stdin.")
    ] = None,
    signal_id: Annotated[
        str | None,
        typer.Option("--id", metavar="TEXT", help="Add nothing if one with this id came before."),
    ] = None,
    queue: InQueue = None,
) -> None:
    """Send a signal to a workflow. It is kept until the workflow waits for it.

    \b
    Examples:
      bin/app job:signal order-1 approval '{"by": "ops"}'
      bin/app job:signal order-1 veto --id ticket-7
    """
    manager = context.obj.manager
    context.obj.select([queue] if queue else None)
    text = read_payload(manager.settings.max_payload_bytes) if value == "-" else value
    with redirect_stdout(sys.stderr):  # importing the job's types may print
        checked = check_signal(manager, job_id, queue, name, text, signal_id)
    show("Sent." if checked.send() else "A signal with this id came before, so nothing was added.")


def show_job(
    context: AppContext,
    job_id: JobId,
    queue: InQueue = None,
    as_json: JsonFlag = False,
    gather: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="List the members of the gather that is a workflow's call N."
        ),
    ] = None,
    page: Annotated[
        int | None, typer.Option(metavar="N", help="This page of a workflow's steps.")
    ] = None,
    status: Annotated[
        str | None,
        typer.Option("--status", metavar="STATUS", help="With --gather: only these members."),
    ] = None,
) -> None:
    """Show a job's payload, status, result and attempts, why it is waiting, and a workflow's steps.

    \b
    Examples:
      bin/app job:show ID
      bin/app job:show ID -q emails --json
    """
    from forj.ops.workflows import batch_of, chain_of

    context.obj.select([queue] if queue else None)
    steps = StepsPage(gather, page, as_json, status)
    # Importing the job's types may print.
    with pointing_to_chains_and_batches(context, job_id), redirect_stdout(sys.stderr):
        job = jobs.show_job(context.obj.manager, job_id, queue, steps)
    job_id = job["id"]
    if batch := batch_of(context.obj.manager, job_id, job["queue"]):
        job["batch"] = batch
    if chain := chain_of(context.obj.manager, job_id, job["queue"]):
        job["chain"] = chain
    unreachable = job.get("unreachable", {})  # `_show_job` takes the job apart
    if as_json:
        show_json(job)
    else:
        _show_job(context, job)
    fail_if_unknown("the steps", unreachable)


def _show_job(context: AppContext, job: dict[str, Any]) -> None:
    job_id, batch, chain = job["id"], job.get("batch"), job.get("chain")
    if batch:
        counts = "{id}: {succeeded} succeeded, {failed} failed, {pending} pending"
        if batch["cancelled"]:
            counts = counts.replace("failed,", "failed, {cancelled} cancelled,")
        job["batch"] = counts.format(**batch)
        job["batch_error"] = batch["error"]
    if chain:
        place = "its on_failure" if chain["place"] == "on-failure" else "step {place} of {steps}"
        job["chain"] = f"{chain['id']}: {place.format(**chain)}"
    attempts, following = job.pop("attempts"), job.pop("next_attempt")
    if job.pop("is_cancelling"):
        job["status"] += ", and its worker has been asked to cancel it"
    timeline = {key: job.pop(key) for key in _STEPS_KEYS if key in job}
    if job["workflow"]:
        job["workflow"] = "{id} in {queue}".format(**job["workflow"])
    wait = job["waiting"]
    if wait:
        job["waiting"], job["expires_at"] = wait["text"], wait["expires_at"]
    if job["progress"]:
        job["progress"] = "{done} of {total}".format(**job["progress"])
    job["metadata"] = job["metadata"] or None
    for key in ("metadata", "payload", "result"):
        if job[key] is not None:
            job[key] = json.dumps(job[key], ensure_ascii=False)
    rows = [(key.replace("_", " "), value) for key, value in job.items() if value not in (None, {})]
    show(columns(rows, indent=""))
    for attempt in attempts:
        _show_attempt(attempt)
    if following and job["worker"]:
        show(f"{_title(following)}: running, started {job['started_at']} on {job['worker']}")
    elif following and following["has_fresh_budget"]:
        show(f"{_title(following)}: not started")
    if timeline:
        show_steps(timeline)
    for name in wait["signals"] if wait else ():
        command = shlex.join(["job:signal", job_id, name])
        show(f"\nTo send the signal: {context.obj.app.command} {command} [JSON]")
    if wait and wait["ahead"]:
        _show_ahead(wait)


def _show_ahead(wait: dict[str, Any]) -> None:
    show(
        f"\nAhead of it: {'at least ' if wait['is_partial'] else ''}{wait['ahead_count']:,} job(s)"
    )
    ahead = wait["ahead"]
    show(columns((job["id"], job["name"], job["status"], job["tenant"] or "") for job in ahead))


def _title(attempt: dict[str, Any]) -> str:
    title = f"\nAttempt {attempt['number']}"
    if attempt["has_fresh_budget"]:
        return f"{title}, the first of a fresh budget"
    return f"{title}, resumed" if attempt["is_resumed"] else title


def _show_attempt(attempt: dict[str, Any]) -> None:
    show(
        f"{_title(attempt)}: {attempt['outcome']} after "
        f"{format_duration(attempt['duration_s'])}, started {attempt['started_at']} "
        f"on {attempt['worker']}"
    )
    for line in attempt["logs"]:
        show(indent(f"{line['time'][11:23]} {line['level'].upper():<7} {line['message']}", "  "))
    if details := attempt["traceback"] or attempt["error"]:
        show(indent(details.rstrip(), "  "))


def write_schemas(context: AppContext, file: Path) -> None:
    """The hidden `job:schemas`, for `forj check` and `forj lock`.

    It answers in a file, since importing the app may print to stdout.
    """
    from forj.ops.schemas import job_schemas, payload_problems, signal_schemas

    answer: dict[str, object] = {
        "python": sys.executable,
        "jobs": job_schemas(context.obj.registry),
        "signals": signal_schemas(context.obj.registry),
        "schedules": payload_problems(context.obj.app, context.obj.registry),
    }
    if context.obj.app.django:
        from forj.worker.wiring.django import has_outbox

        answer["lacks_outbox"] = not has_outbox()
    file.write_text(json.dumps(answer, default=str))
