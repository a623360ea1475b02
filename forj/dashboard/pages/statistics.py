"""The page of statistics: for each job's name, and for each tenant."""

from starlette.responses import Response

from forj.dashboard.visit import Visit
from forj.ops.statistics import SPANS, TENANTS_SHOWN, check_minutes, job_statistics, tenant_backlogs


def page(visit: Visit) -> Response:
    minutes = check_minutes(visit.number("minutes") if visit.get("minutes") else SPANS[-1])
    offset = visit.number("offset") if visit.get("offset") else 0
    jobs = job_statistics(visit.queues(), minutes)
    answering = [queue for queue in visit.queues() if queue.name not in jobs["unreachable"]]
    tenants = tenant_backlogs(answering, offset)
    unreachable = jobs["unreachable"] | tenants["unreachable"]
    shown = jobs | tenants | {"unreachable": unreachable}
    return visit.render(
        "statistics", **shown, minutes=minutes, spans=SPANS, offset=offset, step=TENANTS_SHOWN
    )
