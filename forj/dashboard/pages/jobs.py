"""The list of jobs, and its filters."""

from dataclasses import replace

from starlette.responses import Response

from forj.core.errors import InvalidOption
from forj.core.quoting import quoted
from forj.core.records import Status
from forj.core.text import suggest
from forj.dashboard.pages.workflows import chain_or_batch_with
from forj.dashboard.visit import Visit
from forj.ops.bulk import STATUSES
from forj.ops.filters import JobFilter
from forj.ops.listing import list_jobs


def page(visit: Visit) -> Response:
    wanted = filter_of(visit)
    found = list_jobs(visit.manager, wanted, visit.get("cursor"))
    if wanted.id and wanted.id != wanted.id.strip() and not found["jobs"]:  # it was pasted
        wanted = replace(wanted, id=wanted.id.strip() or None)
        found = list_jobs(visit.manager, wanted, None)
    is_by_id_alone = wanted.id is not None and wanted == JobFilter(id=wanted.id)
    if is_by_id_alone and len(found["jobs"]) == 1:
        return visit.redirect(visit.url("/job", queue=found["jobs"][0]["queue"], id=wanted.id))
    missing_id = None if found["jobs"] else wanted.id
    if missing_id and (way := chain_or_batch_with(visit, missing_id, found["unreachable"])):
        return way

    filters = parameters_of(wanted)
    examined = found["examined"] + (visit.number("examined") if visit.get("examined") else 0)
    onward = visit.url("/jobs", cursor=found["cursor"], examined=examined, **filters)
    response = visit.render(
        "jobs",
        **found | {"examined": examined},
        onward=onward,
        filters=filters,
        statuses=list(Status),
        actions=[
            action
            for action in ("retry", "cancel", "delete")
            if wanted.status in (None, *STATUSES[action])
        ],
    )
    if found["is_cut_short"] and not found["jobs"]:
        response.headers["refresh"] = f"0; url={onward}"  # the browser goes on by itself
    return response


def filter_of(visit: Visit) -> JobFilter:
    """From the parameters of the address."""
    status, metadata = visit.get("status"), visit.get("metadata")
    if status and status.capitalize() not in Status.__members__:
        raise InvalidOption(f'unknown status "{status}"; {suggest(status, Status.__members__)}')
    key, equals, value = (metadata or "").partition("=")
    if metadata and not equals:
        raise InvalidOption(
            f"write metadata as key=value, such as region=eu, not {quoted(metadata)}"
        )
    return JobFilter(
        status=Status(status.capitalize()) if status else None,
        name=visit.typed("name"),
        metadata=(key, value) if metadata else None,
        **{name: visit.get(name) for name in ("queue", "tenant", "id", "cause", "message")},
    )


def parameters_of(wanted: JobFilter) -> dict[str, str]:
    given = vars(wanted) | {"metadata": wanted.metadata and "=".join(wanted.metadata)}
    return {name: value for name, value in given.items() if value}
