"""The groups of failed jobs, and the messages of one group."""

from starlette.responses import Response

from forj.dashboard.visit import Visit
from forj.ops.failure_groups import PAGE_SIZE, group_failures, show_group
from forj.ops.filters import JobFilter


def page(visit: Visit) -> Response:
    if cause := JobFilter(cause=visit.get("cause")).cause:
        queue = visit.manager.queue(visit.require("queue"))
        return visit.render("failure_group", **show_group(queue, cause, visit.get("cursor")))
    offset = visit.number("offset") if visit.get("offset") else 0
    found = group_failures(visit.queues(), offset=offset)
    return visit.render("failures", **found, offset=offset, page_size=PAGE_SIZE)
