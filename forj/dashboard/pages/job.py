"""A job's page, and what its buttons do.

A notice says what was done, and never what will happen: the page below it goes on changing.
"""

import secrets
from contextlib import suppress

from starlette.responses import Response

from forj.core.errors import JobNotFound
from forj.core.records import Status, timestamp
from forj.dashboard.visit import Visit
from forj.ops import failures, job_changes, jobs
from forj.ops.signals import check_signal
from forj.ops.timelines import StepsPage
from forj.ops.workflows import workflow_of
from forj.queues.waits import read_paused_tenants

_CHANGED = "The job had changed since that page was drawn, so nothing more was done."
_FOR_GOOD = "Its payload and history are removed for good."


def page(visit: Visit) -> Response:
    gather, number = (visit.number(key) if visit.get(key) else None for key in ("gather", "page"))
    job_id, steps = visit.require("id"), StepsPage(gather, number, status=visit.get("status"))
    try:
        found = jobs.show_job(visit.manager, job_id, visit.get("queue"), steps)
    except jobs.AmbiguousId:
        return visit.redirect(visit.url("/jobs", id=job_id))
    workflow = workflow_of(visit.manager, found["id"], found["queue"])
    paused = read_paused_tenants(visit.manager.queue(found["queue"])) if found["tenant"] else ()
    return visit.render(
        "job",
        job=found,
        workflow=workflow,
        unreachable=found.get("unreachable", {}) | (workflow["unreachable"] if workflow else {}),
        is_tenant_paused=found["tenant"] in paused,
    )


def retry(visit: Visit) -> Response:
    job_id, queue, back = _job(visit)
    if _has_changed(visit):
        return visit.redirect(back, _CHANGED)
    if failures.retry(visit.manager, [job_id], queue):
        return visit.redirect(back, "Not retried, since another job now has its unique key.")
    return visit.redirect(back, "Retried the job.")


def restart(visit: Visit) -> Response:
    job_id, queue, back = _job(visit)
    if _has_changed(visit):
        return visit.redirect(back, _CHANGED)
    effect = "It is due at once, whenever it was before, with a fresh budget."
    if question := visit.confirm("Restart job", effect, job_id, back):
        return question
    job_changes.restart_job(visit.manager, job_id, queue)
    return visit.redirect(back, "Restarted the job.")


def expedite(visit: Visit) -> Response:
    job_id, queue, back = _job(visit)
    if _has_changed(visit):
        return visit.redirect(back, _CHANGED)
    is_changed = job_changes.expedite_job(visit.manager, job_id, queue)
    return visit.redirect(back, "Made the job due." if is_changed else "It was due already.")


def cancel(visit: Visit) -> Response:
    job_id, queue, back = _job(visit)
    effect = "It will not run, or will be stopped."
    if question := visit.confirm("Cancel job", effect, job_id, back):
        return question
    was_running = jobs.cancel_job(visit.manager, job_id, queue) is Status.Running
    return visit.redirect(back, "Its worker was asked to stop it." if was_running else "Cancelled.")


def forget(visit: Visit) -> Response:
    job_id, queue, back = _job(visit)
    if question := visit.confirm("Forget job", _FOR_GOOD, job_id, back):
        return question
    with suppress(JobNotFound):  # the first of two clicks has removed it
        failures.forget(visit.manager, job_id, queue)
    return visit.redirect(visit.url("/failures"), "Forgot the job.")


def delete(visit: Visit) -> Response:
    job_id, queue, back = _job(visit)
    effect = f"{_FOR_GOOD} If it has not ended, it is cancelled first."
    if question := visit.confirm("Delete job", effect, job_id, back):
        return question
    with suppress(JobNotFound):  # the first of two clicks has removed it
        job_changes.delete_job(visit.manager, job_id, queue)
    return visit.redirect(visit.url("/jobs", queue=queue), "Deleted the job.")


def signal(visit: Visit) -> Response:
    job_id, queue, back = _job(visit)
    name, value = visit.require("name"), visit.form.get("value", "").strip()
    # The question carries an id, so that answering it twice sends one signal.
    signal_id = visit.form.get("signal_id") or secrets.token_hex(16)
    checked = check_signal(visit.manager, job_id, queue, name, value or None, signal_id)
    effect, subject = "It cannot be taken back.", f"{name} to {job_id}\n{value}".rstrip()
    question = visit.confirm("Send signal", effect, subject, back, value=value, signal_id=signal_id)
    if question:
        return question
    return visit.redirect(back, "Sent the signal." if checked.send() else "It was sent already.")


def _job(visit: Visit) -> tuple[str, str, str]:
    job_id, queue = visit.require("id"), visit.require("queue")
    return job_id, queue, visit.url("/job", queue=queue, id=job_id)


def _has_changed(visit: Visit) -> bool:
    """A job can run and fail again between two clicks, and the second must not run it once more."""
    job_id, queue, _ = _job(visit)
    _, record = jobs.find_job(visit.manager, job_id, queue)
    return visit.get("as_of") not in (None, timestamp(record.changed_at))
