"""The list of the limits in use, and each key's own page."""

from starlette.responses import Response

from forj.dashboard.visit import Visit
from forj.ops.limits import limits_in_use, show_limit
from forj.ops.wiring import describe_wiring


def page(visit: Visit) -> Response:
    number = visit.number("page") if visit.get("page") else 1
    if id := visit.get("id"):
        queue = visit.manager.queue(visit.require("queue"))
        return visit.render("limit", limit=show_limit(queue, id, visit.get("after"), number))
    declared = [
        job
        for job in describe_wiring(visit.manager.settings.app, None)
        if any(job["policy"][option] for option in ("limits", "debounce", "expires"))
    ]
    filters = {name: visit.typed(name) for name in ("queue", "search", "tenant")}
    found = limits_in_use(visit.queues(), filters["search"], filters["tenant"], number)
    return visit.render("limits", **found, filters=filters, jobs=declared)
