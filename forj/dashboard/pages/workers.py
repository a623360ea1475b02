"""The list of the live workers."""

from starlette.responses import Response

from forj.dashboard.visit import Visit
from forj.ops.reading import ask_each
from forj.ops.workers import live_workers, merge_workers


def page(visit: Visit) -> Response:
    found, unreachable = ask_each(visit.queues(), live_workers)
    return visit.render("workers", workers=merge_workers(found), unreachable=unreachable)
