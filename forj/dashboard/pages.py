"""The pages. Each asks `forj.ops`, and hands the answer to its template."""

import time
from functools import partial
from typing import Any

from starlette.responses import Response

from forj.core.errors import ConfigError, InvalidOption, QueryError, QueueUnavailable
from forj.core.quoting import quoted
from forj.core.records import Status
from forj.core.text import suggest
from forj.dashboard.visit import Visit
from forj.ops import console
from forj.ops.failure_groups import group_failures
from forj.ops.jobs import show_job
from forj.ops.limits import limits_in_use
from forj.ops.listing import JobFilter, list_jobs
from forj.ops.messages import message_queues, messages_of, show_messages
from forj.ops.overview import overview as read_overview
from forj.ops.queues import list_schedules
from forj.ops.survey import survey
from forj.ops.wiring import describe_wiring
from forj.ops.workers import live_workers, merge_workers
from forj.ops.workflows import workflow_of
from forj.worker.registry import Registry

_MESSAGES_SHOWN = 50


def overview(visit: Visit) -> Response:
    return visit.render("overview", **read_overview(visit.queues()))


def jobs(visit: Visit) -> Response:
    status, metadata = visit.get("status"), visit.get("metadata")
    if status and status.capitalize() not in Status.__members__:
        raise InvalidOption(f'unknown status "{status}"; {suggest(status, Status.__members__)}')
    key, equals, value = (metadata or "").partition("=")
    if metadata and not equals:
        raise InvalidOption(
            f"write metadata as key=value, such as region=eu, not {quoted(metadata)}"
        )
    wanted = JobFilter(
        status=Status(status.capitalize()) if status else None,
        metadata=(key, value) if metadata else None,
        **{name: visit.get(name) for name in ("queue", "name", "tenant", "id", "cause")},
    )
    found = list_jobs(visit.manager, wanted, visit.get("cursor"))
    if wanted == JobFilter(id=wanted.id) != JobFilter() and len(found["jobs"]) == 1:
        return visit.redirect(visit.url("/job", queue=found["jobs"][0]["queue"], id=wanted.id))
    given = vars(wanted) | {"metadata": metadata}
    filters = {name: value for name, value in given.items() if value}
    return visit.render("jobs", **found, filters=filters, statuses=list(Status))


def job(visit: Visit) -> Response:
    found = show_job(visit.manager, visit.require("id"), visit.get("queue"))
    workflow = workflow_of(visit.manager, found["id"], found["queue"])
    unreachable = workflow["unreachable"] if workflow else {}
    return visit.render("job", job=found, workflow=workflow, unreachable=unreachable)


def failures(visit: Visit) -> Response:
    return visit.render("failures", **group_failures(visit.queues()))


def workers(visit: Visit) -> Response:
    found, unreachable = survey(visit.queues(), live_workers)
    return visit.render("workers", workers=merge_workers(found), unreachable=unreachable)


def schedules(visit: Visit) -> Response:
    found, unreachable = survey(visit.queues(), partial(list_schedules, visit.manager))
    rows = [schedule for each in found.values() for schedule in each]
    return visit.render("schedules", schedules=rows, unreachable=unreachable)


def limits(visit: Visit) -> Response:
    declared = describe_wiring(visit.manager.settings.app, None)
    return visit.render("limits", **limits_in_use(visit.queues()), jobs=declared)


def messages(visit: Visit) -> Response:
    settings = visit.manager.settings
    if (name := visit.get("name")) is None:
        return visit.render("messages", queues=message_queues(settings))
    look = partial(show_messages, settings, name, visit.get("group"), _MESSAGES_SHOWN)
    stats = messages_of(settings).queue_stats(name)
    return visit.render("message_queue", stats=stats, dead=look(dead=True), next=look(dead=False))


def sql(visit: Visit) -> Response:
    registry, broken = _registry(visit)
    text = visit.form.get("sql", "").replace("\r\n", "\n")
    code, found, error, missing, began = 200, None, None, None, time.monotonic()
    try:
        console.require_engine()
    except ConfigError as lack:
        missing = str(lack)
    if text.strip() and not missing:
        try:
            found = console.ask(visit.manager, registry, text)
        except (QueryError, InvalidOption, QueueUnavailable) as refusal:
            code, error = 503 if isinstance(refusal, QueueUnavailable) else 400, str(refusal)
    return visit.render(
        "sql",
        code,
        text=text,
        found=found,
        seconds=time.monotonic() - began,
        error=error,
        missing=missing,
        broken=broken,
        tables=console.tables(visit.manager.settings.app, registry),
    )


def wiring(visit: Visit) -> Response:
    registry, broken = _registry(visit)
    found = describe_wiring(visit.manager.settings.app, registry)
    return visit.render("wiring", jobs=found, broken=broken)


def _registry(visit: Visit) -> tuple[Registry[Any] | None, str | None]:
    """Or else why the handlers cannot be imported."""
    try:
        return visit.load_registry(), None
    except (Exception, SystemExit) as error:  # the application's own code may raise anything
        return None, f"{type(error).__name__}: {error}"
