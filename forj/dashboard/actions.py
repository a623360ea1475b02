"""What the forms do. Whatever cannot be undone, or moves many jobs, asks first."""

import re

from starlette.responses import Response

from forj.core.records import Status
from forj.dashboard.formats import counted
from forj.dashboard.guards import SESSION_COOKIE, SESSION_SECONDS
from forj.dashboard.visit import Visit
from forj.ops import failure_groups, failures, jobs, messages
from forj.ops.queues import set_paused
from forj.queues.manager import Queue


def pause(visit: Visit) -> Response:
    set_paused(visit.manager.queue(name := visit.require("queue")), True)
    return visit.redirect(visit.url("/"), f"Paused {name}. Its running jobs go on.")


def resume(visit: Visit) -> Response:
    set_paused(visit.manager.queue(name := visit.require("queue")), False)
    return visit.redirect(visit.url("/"), f"Resumed {name}.")


def retry(visit: Visit) -> Response:
    job_id, queue, page = _job(visit)
    if failures.retry(visit.manager, [job_id], queue):
        return visit.redirect(page, "Not retried, since a twin now has its unique key.")
    return visit.redirect(page, "The job will run again.")


def cancel(visit: Visit) -> Response:
    job_id, queue, page = _job(visit)
    if question := _ask(visit, "Cancel job", "It will not run, or will be stopped.", job_id, page):
        return question
    was_running = jobs.cancel_job(visit.manager, job_id, queue) is Status.Running
    return visit.redirect(page, "Its worker was asked to stop it." if was_running else "Cancelled.")


def forget(visit: Visit) -> Response:
    job_id, queue, page = _job(visit)
    effect = "Its payload and history are removed for good."
    if question := _ask(visit, "Forget job", effect, job_id, page):
        return question
    failures.forget(visit.manager, job_id, queue)
    return visit.redirect(visit.url("/failures"), "Forgot the job.")


def retry_group(visit: Visit) -> Response:
    group = _group(visit)
    effect, page = "Every job in it runs again, with a fresh budget.", visit.url("/failures")
    if question := _ask(visit, "Retry group", effect, visit.form.get("subject", ""), page):
        return question
    retried, left = failure_groups.retry_group(*group)
    rest = f" {left:,} stayed failed, since a twin now has their unique key." if left else ""
    return visit.redirect(page, f"Retried {counted(retried, 'job')}.{rest}")


def forget_group(visit: Visit) -> Response:
    group = _group(visit)
    effect, page = "Every job in it is removed for good.", visit.url("/failures")
    if question := _ask(visit, "Forget group", effect, visit.form.get("subject", ""), page):
        return question
    return visit.redirect(page, f"Forgot {counted(failure_groups.forget_group(*group), 'job')}.")


def redrive(visit: Visit) -> Response:
    name, group = visit.require("name"), visit.get("group")
    page, subject = visit.url("/messages", name=name), f"{name}, group {group}" if group else name
    if question := _ask(visit, "Redrive dead letters", "All are delivered again.", subject, page):
        return question
    count = messages.redrive(visit.manager.settings, name, group)
    return visit.redirect(page, f"Sent back {counted(count, 'message')}.")


def sign_in(visit: Visit) -> Response:
    back = visit.form.get("back", "")
    back = back if re.fullmatch(r"/[a-z]*(\?[!-~]*)?", back) else "/"
    if not visit.guards.is_token(visit.form.get("token", "").strip()):
        return visit.render("sign_in", 401, back=back, is_wrong=True)
    response = visit.redirect(visit.url(back))
    visit.set_cookie(response, SESSION_COOKIE, visit.guards.new_session(), SESSION_SECONDS)
    return response


def sign_out(visit: Visit) -> Response:
    response = visit.redirect(visit.url("/"))
    visit.set_cookie(response, SESSION_COOKIE, "", 0)
    return response


def _job(visit: Visit) -> tuple[str, str, str]:
    job_id, queue = visit.require("id"), visit.require("queue")
    return job_id, queue, visit.url("/job", queue=queue, id=job_id)


def _group(visit: Visit) -> tuple[Queue, str, int]:
    queue = visit.manager.queue(visit.require("queue"))
    return queue, visit.require("cause"), visit.number("until")


def _ask(visit: Visit, verb: str, effect: str, subject: str, back: str) -> Response | None:
    """The page that asks, unless this is its answer."""
    if visit.form.get("confirmed") == "yes":
        return None
    subject = subject.replace("\r\n", "\n")
    return visit.render("confirm", verb=verb, effect=effect, subject=subject, back=back)
