"""The schedules' page, and its buttons."""

from starlette.responses import Response

from forj.core.errors import ConfigError, ForjError, QueueUnavailable
from forj.dashboard.formats import counted
from forj.dashboard.visit import Visit
from forj.ops import schedules as ops

_SHOWN = 50


def page(visit: Visit) -> Response:
    filters = {key: visit.get(key) for key in ("queue", "tenant")}
    filters |= {key: visit.typed(key) for key in ("name", "id")}
    wanted = ops.ScheduleFilter(filters["name"], filters["tenant"], filters["id"])
    queues = visit.queues()
    found = ops.list_schedules(
        visit.manager.settings.app, queues, wanted._replace(after=visit.get("after")), _SHOWN
    )
    unreachable = {name: str(error) for name, error in found.errors.items()}
    if len(unreachable) == len(queues):
        raise QueueUnavailable("\n".join(dict.fromkeys(unreachable.values())))
    return visit.render(
        "schedules",
        declared=found.declared,
        stored=found.stored,
        has_more=found.has_more,
        filters={key: value for key, value in filters.items() if value},
        unreachable=unreachable,
    )


def pause(visit: Visit) -> Response:
    found, subject = _select(visit)
    found.set_paused(True)
    return visit.redirect(visit.url("/schedules"), f"Paused {subject}. Jobs that are stored go on.")


def resume(visit: Visit) -> Response:
    found, subject = _select(visit)
    found.set_paused(False)
    return visit.redirect(visit.url("/schedules"), f"Resumed {subject}, from the next tick.")


def run(visit: Visit) -> Response:
    found, subject = _select(visit)
    name = found.job.name if found.job else found.stored[0].record.name
    effect = f"This dispatches {name}. The schedule's ticks go on as they were."
    if question := visit.confirm("Run now", effect, subject, visit.url("/schedules")):
        return question
    try:
        registry = visit.load_registry()
    except ConfigError as error:
        raise ForjError(
            f"nothing was dispatched, since the handlers cannot be imported: {error}"
        ) from None
    (job_id, is_duplicate), *_ = found.run(ops.kinds_of(visit.manager, registry))
    notice = f"Dispatched {name} as {job_id}."
    if is_duplicate:
        notice = f"Nothing was added: {name} is unique, and {job_id} was already there."
    return visit.redirect(visit.url("/schedules"), notice)


def _select(visit: Visit) -> tuple[ops.Selection, str]:
    """What a button stands for, and that in words."""
    if schedule_id := visit.get("id"):
        found = ops.select_stored(visit.manager, visit.require("queue"), schedule_id)
        return found, f"the schedule {schedule_id}"
    name = visit.require("name")
    found = ops.select_declared(visit.manager, name, visit.get("digest"))
    if len(found.declared) > 1:
        return found, f"the {counted(len(found.declared), 'declared schedule')} of {name}"
    return found, f"the schedule {found.declared[0]} of {name}"
