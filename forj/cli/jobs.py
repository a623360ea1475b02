"""The commands about one stored job."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from textwrap import indent
from typing import Any

import typer

from forj.cli.invocation import Invocation
from forj.cli.options import InQueue, JobId
from forj.cli.output import JsonFlag, columns, show, show_json
from forj.core.durations import format_duration
from forj.core.records import Status
from forj.ops import jobs


def cancel(context: typer.Context, job_id: JobId, queue: InQueue = None) -> None:
    """Cancel a job that has not ended.

    \b
    Examples:
      bin/app job:cancel ID
    """
    invocation = Invocation.of(context)
    invocation.select([queue] if queue else None)
    was_running = jobs.cancel_job(invocation.manager, job_id, queue) is Status.Running
    show("Its worker has been asked to stop it." if was_running else "Cancelled.")


def show_job(
    context: typer.Context,
    job_id: JobId,
    queue: InQueue = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a job's payload, status, result and attempts.

    \b
    Examples:
      bin/app job:show ID
      bin/app job:show ID -q emails --json
    """
    from forj.ops.workflows import batch_of

    invocation = Invocation.of(context)
    invocation.select([queue] if queue else None)
    with redirect_stdout(sys.stderr):  # importing the job's types may print
        job = jobs.show_job(invocation.manager, job_id, queue)
    if batch := batch_of(invocation.manager, job_id, job["queue"]):
        job["batch"] = batch
    if as_json:
        show_json(job)
        return
    if batch:
        job["batch"] = "{id}: {succeeded} succeeded, {failed} failed, {pending} pending".format(
            **batch
        )
        job["batch_error"] = batch["error"]
    attempts = job.pop("attempts")
    job["progress"] = job["progress"] and "{done} of {total}".format(**job["progress"])
    for key in ("metadata", "payload", "result"):
        if job[key] is not None and (job[key] or key != "metadata"):
            job[key] = json.dumps(job[key], ensure_ascii=False)
    shown = [
        (key.replace("_", " "), value) for key, value in job.items() if value not in (None, {})
    ]
    show(columns(shown, indent=""))
    for attempt in attempts:
        _show_attempt(attempt)


def _show_attempt(attempt: dict[str, Any]) -> None:
    show(
        f"\nAttempt {attempt['attempt']}: {attempt['outcome']} after "
        f"{format_duration(attempt['duration_s'])}, started {attempt['started_at']} "
        f"on {attempt['worker']}"
    )
    for line in attempt["logs"]:
        show(indent(f"{line['time'][11:23]} {line['level'].upper():<7} {line['message']}", "  "))
    if details := attempt["traceback"] or attempt["error"]:
        show(indent(details.rstrip(), "  "))


def write_schemas(context: typer.Context, file: Path) -> None:
    """For `forj check` and `forj lock`. It goes to a file, since importing the app may print."""
    from forj.ops.schemas import job_schemas

    invocation = Invocation.of(context)
    answer: dict[str, object] = {"python": sys.executable, "jobs": job_schemas(invocation.registry)}
    if invocation.app.django:
        from forj.worker.django import has_outbox

        answer["lacks_outbox"] = not has_outbox()
    file.write_text(json.dumps(answer, default=str))
