"""The commands about schedules."""

from typing import Annotated, Any

import typer

from forj.cli.commands.options import Force, JobNameFilter, Queues
from forj.cli.invocation import AppContext
from forj.cli.output import JsonFlag, show, show_json, tell
from forj.cli.terminal import confirm, short_time, show_table
from forj.cli.unknowns import fail_if_unknown
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted
from forj.ops import schedules as ops
from forj.ops.former_queues import with_former_queues
from forj.queues.manager import QueueManager

_ROWS_SHOWN = 100
_TITLES = ("schedule", "last (UTC)", "status", "next (UTC)", "skipped")

IdOrName = Annotated[
    str,
    typer.Argument(metavar="ID_OR_JOB", help="A schedule's id, or a job's name for all of its."),
]


def list_schedules(
    context: AppContext,
    queues: Queues = None,
    name: JobNameFilter = None,
    tenant: Annotated[
        str | None, typer.Option("--tenant", metavar="TENANT", help="Only this tenant's.")
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="ID", help="Only run-time schedules with later ids.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**9, metavar="N", help="Of run-time schedules: 100, or all with --json."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each schedule's last and next run, and how many ticks it has skipped.

    \b
    Examples:
      bin/app schedule:list
      bin/app schedule:list --tenant acme --json
    """
    app, selected = context.obj.manager.settings.app, context.obj.select(queues)
    limit = limit or (None if as_json else _ROWS_SHOWN)
    found = ops.list_schedules(app, selected, ops.ScheduleFilter(name, tenant, after=after), limit)
    declared, stored = found.declared, found.stored
    if as_json:
        if not found.errors:  # a program would take a part of the list for all of it
            show_json(declared + stored)
    elif declared or stored:
        _show_tables(declared, stored)
        _tell_obstacles(declared + stored)
    elif not found.errors:
        is_filtered = queues or name or tenant or after
        show("No schedule matches." if is_filtered else "No job has a schedule.")
    if found.has_more:
        tell(f"note: there are more; go on with --after {quoted(stored[-1]['id'])}")
    fail_if_unknown("the schedules", found.errors, is_partial=len(found.errors) < len(selected))


def _tell_obstacles(rows: list[dict[str, Any]]) -> None:
    hindered: dict[str, list[str]] = {}
    for row in rows:
        for obstacle in row["obstacles"]:
            hindered.setdefault(obstacle, []).append(row["id"] or row["name"])
    for obstacle, names in hindered.items():
        first, *others = dict.fromkeys(names)
        more = f" and {len(others):,} more" if others else ""
        tell(f"warning: {first}{more}: {obstacle}")


def _show_tables(declared: list[dict[str, Any]], stored: list[dict[str, Any]]) -> None:
    if declared:
        rows = [(each["name"], each["queue"], *_cells(each)) for each in declared]
        show_table(("name", "queue", *_TITLES), rows)
    if declared and stored:
        show()
    if stored:
        rows = [(each["id"], each["name"], each["tenant"] or "-", *_cells(each)) for each in stored]
        show_table(("id", "name", "tenant", *_TITLES), rows)


def _cells(row: dict[str, Any]) -> tuple[object, ...]:
    following = "paused" if row["paused"] else row["problem"] or short_time(row["next_run"])
    if row["obstacles"]:
        following += " (in doubt)"
    last = short_time(row["last_run"]), row["last_status"] or "-"
    return row["schedule"], *last, following, row["skipped"]


def pause(context: AppContext, target: IdOrName) -> None:
    """Stop a schedule from firing, until it is resumed. Its jobs that are stored go on.

    \b
    Examples:
      bin/app schedule:pause digest-7
      bin/app schedule:pause reports:nightly
    """
    found = _select(context, target)
    found.set_paused(True)
    show(f"Paused {_counted(found)}.")


def resume(context: AppContext, target: IdOrName) -> None:
    """Let a paused schedule fire again, from its next tick.

    \b
    Examples:
      bin/app schedule:resume digest-7
      bin/app schedule:resume reports:nightly
    """
    found = _select(context, target)
    found.set_paused(False)
    show(f"Resumed {_counted(found)}.")


def run(context: AppContext, target: IdOrName, force: Force = False) -> None:
    """Dispatch a schedule's job now, even if it is paused. Its ticks go on as they were.

    \b
    Examples:
      bin/app schedule:run digest-7
      bin/app schedule:run reports:nightly
    """
    found = _select(context, target)
    if len(found.stored) > 1:
        confirm(f"Dispatch a job for each of {_counted(found)}?", force=force)
    for job_id, is_duplicate in found.run(ops.kinds_of(found.manager, context.obj.registry)):
        show(job_id)
        if is_duplicate:
            tell(f"note: the job is unique, and {job_id} was already there")


def delete(context: AppContext, target: IdOrName, force: Force = False) -> None:
    """Remove a schedule that was set at run time. For more than one, it asks first.

    \b
    Examples:
      bin/app schedule:delete digest-7
      bin/app schedule:delete emails:digest --force
    """
    found = ops.select(_with_former_queues(context), target)
    in_code = f"{target} declares its schedule in the code; remove it there, or use schedule:pause"
    if not found.stored:
        raise InvalidOption(in_code)
    if len(found.stored) > 1:
        confirm(f"Delete {len(found.stored):,} schedules of {target}?", force=force)
    found.delete()
    show(f"Deleted {len(found.stored):,} schedule(s).")
    if found.declared:
        tell(f"note: {in_code}")


def move(context: AppContext) -> None:
    """Bring run-time schedules to their jobs' queues, after a job has moved to another.

    It also finds those in a queue that is no longer declared.

    \b
    Examples:
      bin/app schedule:move
    """
    show(f"Moved {ops.move_to_their_jobs(_with_former_queues(context)):,} schedule(s).")


def _with_former_queues(context: AppContext) -> QueueManager:
    context.obj.select(None)
    return with_former_queues(context.obj.manager)


def _select(context: AppContext, target: str) -> ops.Selection:
    context.obj.select(None)
    return ops.select(context.obj.manager, target)


def _counted(found: ops.Selection) -> str:
    return f"{len(found.declared) + len(found.stored):,} schedule(s)"
