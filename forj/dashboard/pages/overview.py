"""The overview, and pausing or resuming a queue or a tenant."""

from starlette.responses import Response

from forj.core.errors import InvalidOption
from forj.dashboard.visit import Visit
from forj.ops.overview import overview
from forj.ops.queues import set_paused
from forj.ops.tenants import set_tenant_paused
from forj.queues.manager import Queue


def page(visit: Visit) -> Response:
    return visit.render("overview", **overview(visit.queues()))


def pause(visit: Visit) -> Response:
    name = visit.require("queue")
    set_paused(visit.manager.queue(name), True)
    return visit.redirect(visit.url("/"), f"Paused {name}. Its running jobs go on.")


def resume(visit: Visit) -> Response:
    name = visit.require("queue")
    set_paused(visit.manager.queue(name), False)
    return visit.redirect(visit.url("/"), f"Resumed {name}.")


def pause_tenant(visit: Visit) -> Response:
    queue, tenant = _tenant(visit)
    set_tenant_paused([queue], tenant, True)
    notice = f"Paused {tenant} in {queue.name}. Its running jobs go on."
    return visit.redirect(visit.url("/"), notice)


def resume_tenant(visit: Visit) -> Response:
    queue, tenant = _tenant(visit)
    set_tenant_paused([queue], tenant, False)
    return visit.redirect(visit.url("/"), f"Resumed {tenant} in {queue.name}.")


def _tenant(visit: Visit) -> tuple[Queue, str]:
    """A button has them in its address, and the overview's form in its fields."""
    name = visit.form.get("queue") or visit.require("queue")
    tenant = visit.form.get("tenant", "").strip() or visit.get("tenant")
    if tenant is None:
        raise InvalidOption("name the tenant")
    return visit.manager.queue(name), tenant
