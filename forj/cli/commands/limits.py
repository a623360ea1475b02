"""The commands about the limits that are in use."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from forj.cli.commands.options import Queues
from forj.cli.invocation import AppContext
from forj.cli.lists import After, Limit, Tenant, end_list, none_of
from forj.cli.output import JsonFlag, columns, show, show_json, tell
from forj.cli.terminal import short_time, show_table
from forj.core.durations import format_duration
from forj.ops import limits as ops

Values = dict[str, Any]


def list_limits(
    context: AppContext,
    queues: Queues = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only keys with this in them.")
    ] = None,
    tenant: Tenant = None,
    page: Annotated[int, typer.Option(metavar="N")] = 1,
    limit: Limit = 50,
    as_json: JsonFlag = False,
) -> None:
    """List the keys that jobs hold or wait for, from the one with the most waiters.

    \b
    Examples:
      bin/app limit:list
      bin/app limit:list --search user: --tenant acme --json
    """
    found = ops.limits_in_use(context.obj.select(queues), search, tenant, page, limit)
    if as_json:
        show_json(found)
    elif found["limits"]:
        titles = ("key", "queue", "tenant", "allows", "holders", "waiters", "longest held")
        rows = [(*_facts(each).values(), _age(each["first_holder"])) for each in found["limits"]]
        show_table(titles, rows)
    else:
        show(none_of("matching limit is in use", found))
    if found["pages"] > 1:
        place = f"page {found['page']:,} of {found['pages']:,}, of {found['total']:,} keys"
        tell(f"note: this is {place}; --page N shows another")
    end_list("the limits", found)


def show_limit(
    context: AppContext,
    key: Annotated[str, typer.Argument(metavar="KEY", help="As limit:list has it, or its id.")],
    queues: Queues = None,
    tenant: Tenant = None,
    after: After = None,
    page: Annotated[int, typer.Option(metavar="N", help="This page of the holders.")] = 1,
    limit: Limit = 50,
    as_json: JsonFlag = False,
) -> None:
    """Show who holds one key and for how long, who waits for it, and the size in force.

    \b
    Examples:
      bin/app limit:show user:7 --tenant acme
    """
    queue, id, unreachable = ops.find_limit(context.obj.select(queues), key, tenant)
    found = ops.show_limit(queue, id, after, page, limit)
    found["unreachable"] = unreachable
    if as_json:
        show_json(found)
    else:
        show(columns(_facts(found).items(), indent=""))
        _show_jobs("Holders", "held for", found["holding"])
        _show_jobs("Waiters", "waited for", found["waiting"])
    if found["holders_pages"] > 1:
        place = f"page {found['holders_page']:,} of {found['holders_pages']:,}"
        tell(f"note: this is {place} of the holders; --page N shows another")
    end_list("the limits", found)


COMMANDS: dict[str, Callable[..., None]] = {"limit:list": list_limits, "limit:show": show_limit}


def _facts(limit: Values) -> Values:
    return {
        "key": limit["key"],
        "queue": limit["queue"],
        "tenant": "(all)" if limit["is_shared"] else limit["tenant"] or "-",
        "allows": (limit["allows"] or "unknown")
        + (", and is halted" if limit["is_halted"] else ""),
        "holders": limit["holders"],
        "waiters": limit["waiters"],
    }


def _show_jobs(heading: str, duration: str, jobs: list[Values]) -> None:
    if jobs:
        show(f"\n{heading}")
        rows = [
            (
                job["id"],
                job["name"],
                job["status"],
                job["tenant"] or "-",
                short_time(job["since"]),
                _age(job),
            )
            for job in jobs
        ]
        show_table(("id", "name", "status", "tenant", "since (UTC)", duration), rows)


def _age(job: Values | None) -> str:
    return format_duration(round(job["for_s"])) if job else "-"
