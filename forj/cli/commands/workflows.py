"""The commands about workflows, chains and batches.

Each imports its part of `ops` as it runs, so that other commands start without it.
"""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import typer

from forj.cli.commands.options import Force, InQueue, JobId, JobNameFilter
from forj.cli.invocation import AppContext
from forj.cli.lists import After, Limit, Tenant, end_list, none_of
from forj.cli.output import JsonFlag, columns, show, show_json
from forj.cli.terminal import confirm, short_time, show_table
from forj.core.errors import JobNotFound, QueueUnavailable
from forj.core.text import shorten

Values = dict[str, Any]
StatusFilter = Annotated[str | None, typer.Option("--status", metavar="STATUS", help="Only these.")]

_COUNTS = ("total", "succeeded", "failed", "cancelled", "pending")
_LONGEST_ERROR = 60


def list_workflows(
    context: AppContext,
    status: StatusFilter = None,
    queue: InQueue = None,
    name: JobNameFilter = None,
    tenant: Tenant = None,
    after: After = None,
    limit: Limit = 50,
    as_json: JsonFlag = False,
) -> None:
    """List the stored workflows, with what each waits for. job:show has one's steps.

    \b
    Examples:
      bin/app workflow:list --status failed
      bin/app workflow:list --job orders:fulfil --tenant acme --json
    """
    from forj.ops import workflow_lists as ops

    def row(each: Values) -> list[object]:
        detail = each["waiting"] or shorten(each["error"] or "", _LONGEST_ERROR)
        return [each["name"], short_time(each["created_at"]), detail]

    context.obj.select([queue] if queue else None)
    wanted = ops.ListFilter(status, queue, name, tenant)
    found = ops.list_workflows(context.obj.manager, after or "", limit, wanted)
    _show_list(found, "workflows", ["name", "began (UTC)", "detail"], row, as_json)


def list_chains(
    context: AppContext,
    status: StatusFilter = None,
    queue: InQueue = None,
    name: JobNameFilter = None,
    tenant: Tenant = None,
    after: After = None,
    limit: Limit = 50,
    as_json: JsonFlag = False,
) -> None:
    """List the stored chains, from the newest.

    \b
    Examples:
      bin/app chain:list --status failed
    """
    from forj.ops import workflow_lists as ops

    def row(each: Values) -> list[object]:
        step, names = each["step"], each["names"]
        return [f"{step} of {len(names)}", names[step - 1], short_time(each["created_at"])]

    context.obj.select([queue] if queue else None)
    wanted = ops.ListFilter(status, queue, name, tenant)
    found = ops.list_chains(context.obj.manager, after or "", limit, wanted)
    _show_list(found, "chains", ["step", "name", "began (UTC)"], row, as_json)


def list_batches(
    context: AppContext,
    status: StatusFilter = None,
    queue: InQueue = None,
    name: JobNameFilter = None,
    tenant: Tenant = None,
    after: After = None,
    limit: Limit = 50,
    as_json: JsonFlag = False,
) -> None:
    """List the stored batches, from the newest, with their members' counts.

    \b
    Examples:
      bin/app batch:list --status running
    """
    from forj.ops import workflow_lists as ops

    def row(each: Values) -> list[object]:
        counts = [each["counts"][key] for key in _COUNTS]
        return [each["name"] or "-", *counts, short_time(each["created_at"])]

    context.obj.select([queue] if queue else None)
    wanted = ops.ListFilter(status, queue, name, tenant)
    found = ops.list_batches(context.obj.manager, after or "", limit, wanted)
    _show_list(found, "batches", ["name", *_COUNTS, "began (UTC)"], row, as_json)


def show_chain(
    context: AppContext, chain_id: JobId, queue: InQueue = None, as_json: JsonFlag = False
) -> None:
    """Show a chain's steps.

    \b
    Examples:
      bin/app chain:show report-7
    """
    from forj.ops import workflows as ops

    context.obj.select([queue] if queue else None)
    found = ops.show_chain(context.obj.manager, chain_id.strip(), queue)
    if as_json:
        show_json(found)
    else:
        _show_facts(found)
        _show_steps("step", found["steps"])
    end_list("the steps", found)


def show_batch(
    context: AppContext,
    batch_id: JobId,
    status: Annotated[
        str | None,
        typer.Option(metavar="succeeded|failed|cancelled|pending", help="Only these members."),
    ] = None,
    queue: InQueue = None,
    after: Annotated[int, typer.Option(metavar="N", help="Only the members after this one.")] = 0,
    limit: Limit = 50,
    as_json: JsonFlag = False,
) -> None:
    """Show a batch's counts, and a page of its members.

    \b
    Examples:
      bin/app batch:show export-9 --status pending
    """
    from forj.ops import workflows as ops

    context.obj.select([queue] if queue else None)
    found = ops.show_batch(context.obj.manager, batch_id.strip(), status, after, limit, queue)
    if as_json:
        show_json(found)
    else:
        counts = found["counts"]
        members = ", ".join(f"{counts[key]:,} {key}" for key in _COUNTS)
        more = ", and more are being added" if found["is_open"] else ""
        _show_facts(found, members=members + more, error=counts["error"])
        _show_steps("member", found["members"] + found["follow_ups"])
    end_list("the members", found)


def cancel_batch(
    context: AppContext, batch_id: JobId, queue: InQueue = None, force: Force = False
) -> None:
    """Cancel a batch's members that have not ended. Its `then` never runs. It asks first.

    \b
    Examples:
      bin/app batch:cancel export-9
    """
    from forj.ops import workflows as ops

    manager, batch_id = context.obj.manager, batch_id.strip()
    context.obj.select([queue] if queue else None)
    if pending := ops.count_pending(manager, batch_id, queue):
        confirm(f"Cancel {batch_id} and its {pending:,} pending member(s)?", force=force)
    show(f"Cancelled the batch, and {ops.cancel_batch(manager, batch_id, queue):,} member(s).")


@contextmanager
def pointing_to_chains_and_batches(context: AppContext, id: str) -> Iterator[None]:
    """If the block finds no job with this id, say which command shows what does have it."""
    from forj.ops.workflows import kind_with_id

    try:
        yield
    except JobNotFound:
        manager = context.obj.manager
        with suppress(QueueUnavailable):
            if kind := kind_with_id(manager, id.strip(), manager.queues()):
                command = f"{context.obj.app.command} {kind}:show {shlex.quote(id.strip())}"
                raise JobNotFound(f"{id!r} is a {kind}, and no job; run: {command}") from None
        raise


COMMANDS: dict[str, Callable[..., None]] = {
    "workflow:list": list_workflows,
    "chain:list": list_chains,
    "chain:show": show_chain,
    "batch:list": list_batches,
    "batch:show": show_batch,
    "batch:cancel": cancel_batch,
}


def _show_list(
    found: Values,
    noun: str,
    titles: list[str],
    row: Callable[[Values], list[object]],
    as_json: bool,
) -> None:
    if as_json:
        show_json({key: found[key] for key in (noun, "next", "unreachable")})
    elif found[noun]:
        rows = [
            [each["id"], each["status"], each["tenant"] or "-", *row(each)] for each in found[noun]
        ]
        show_table(["id", "status", "tenant", *titles], rows)
    else:
        show(none_of(f"matching {noun}", found))
    end_list(f"the {noun}", found)


def _show_facts(found: Values, **more: str | None) -> None:
    facts = {key: found[key] for key in ("id", "queue", "tenant", "created_at", "changed_at")}
    facts |= {"status": found["status"] or "unknown", **more}
    rows = [(key.replace("_", " "), value) for key, value in facts.items() if value is not None]
    show(columns(rows, indent="") + "\n")


def _show_steps(title: str, steps: list[Values]) -> None:
    rows = []
    for step in steps:
        status = "Expired" if step["has_expired"] else step["status"]
        if status is None:  # a batch knows how a member has ended, even once its job has gone
            status = (
                f"{step['outcome']} (its job: {step['absence']})"
                if "outcome" in step
                else step["absence"]
            )
        error = shorten(step["error"] or "", _LONGEST_ERROR)
        rows.append([step["place"], step["id"], step["name"] or "-", status, error])
    show_table([title, "id", "name", "status", "error"], rows)
