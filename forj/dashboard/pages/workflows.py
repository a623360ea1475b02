"""The pages of workflows, chains and batches. A workflow's own page is its job's."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from forj.core.errors import QueueUnavailable
from forj.core.records import Status
from forj.dashboard.formats import counted
from forj.dashboard.visit import Visit
from forj.ops import workflows as ops
from forj.ops.workflow_lists import (
    RECORD_STATUSES,
    ListFilter,
    list_batches,
    list_chains,
    list_workflows,
)

_PAGE_SIZE = 50
_PATIENCE = 5.0  # seconds that a filter searches for, before the page offers to go on
_PATHS = {"batch": "/batches", "chain": "/chains"}


def page(visit: Visit) -> Response:
    return _list(visit, "workflows", list_workflows, list(Status))


def chains(visit: Visit) -> Response:
    if id := visit.typed("id"):
        found = ops.show_chain(visit.manager, id, visit.get("queue"))
        return visit.render("chain", chain=found, unreachable=found["unreachable"])
    return _list(visit, "chains", list_chains, RECORD_STATUSES)


def batches(visit: Visit) -> Response:
    if id := visit.typed("id"):
        status, after = visit.typed("status"), visit.number("after") if visit.get("after") else 0
        found = ops.show_batch(visit.manager, id, status, after, _PAGE_SIZE, visit.get("queue"))
        return visit.render(
            "batch", batch=found, status=status and status.lower(), unreachable=found["unreachable"]
        )
    return _list(visit, "batches", list_batches, RECORD_STATUSES)


def cancel_batch(visit: Visit) -> Response:
    id, queue = visit.require("id"), visit.require("queue")
    back = visit.url("/batches", queue=queue, id=id)
    pending = counted(ops.count_pending(visit.manager, id, queue), "pending member")
    effect = f"This cancels {pending}. The batch's on_failure runs, and its then never does."
    if question := visit.confirm("Cancel batch", effect, id, back):
        return question
    cancelled = counted(ops.cancel_batch(visit.manager, id, queue), "member")
    return visit.redirect(back, f"Cancelled the batch, and {cancelled}.")


def chain_or_batch_with(visit: Visit, id: str, unreachable: Collection[str]) -> Response | None:
    """For a search that has found no job: the way to the batch or the chain with this id."""
    queues = [queue for queue in visit.queues() if queue.name not in unreachable]
    with suppress(QueueUnavailable):
        if kind := ops.kind_with_id(visit.manager, id.strip(), queues):
            return visit.redirect(visit.url(_PATHS[kind], id=id.strip()))
    return None


def _list(
    visit: Visit, noun: str, read: Callable[..., dict[str, Any]], statuses: Sequence[Status]
) -> Response:
    given = {name: visit.typed(name) for name in ("status", "queue", "name", "tenant")}
    found = read(
        visit.manager, visit.get("after") or "", _PAGE_SIZE, ListFilter(**given), _PATIENCE
    )
    filters = {name: value for name, value in given.items() if value}
    return visit.render(
        "workflows", **found, noun=noun, items=found[noun], filters=filters, statuses=statuses
    )
