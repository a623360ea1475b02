"""The `about` command."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from forj.cli.commands.options import queue_option
from forj.cli.invocation import AppContext, Invocation
from forj.cli.output import JsonFlag, columns, show, show_json, tell
from forj.cli.terminal import show_table
from forj.core.durations import format_duration
from forj.core.errors import InvalidOption
from forj.ops.about import describe_app

Emit = StrEnum("Emit", "systemd")


def about(
    context: AppContext,
    emit: Annotated[Emit | None, typer.Option(help="Print a unit for each queue instead.")] = None,
    queues: Annotated[list[str] | None, queue_option("With --emit: only this queue's.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the queues, the jobs, and what a supervisor needs to know.

    \b
    Examples:
      bin/app about
      bin/app about --emit systemd -q emails > shop-emails.service
    """
    if emit:
        _emit_units(context.obj, queues or [], as_json)
        return
    if queues:
        raise InvalidOption("--queue chooses among units, so it needs --emit systemd")
    facts = describe_app(context.obj.manager.settings)
    if as_json:
        show_json(facts)
        return
    show(f"{facts['app']}" + (f", in {facts['root']}" if facts["root"] else ""))
    for queue in facts["queues"]:
        show(f"\nQueue {queue['name']}")
        keys = ("driver", "physical_name", "url", "workers", "command")
        show(columns((key.replace("_", " "), queue[key]) for key in keys))
    show("\nJobs")
    rows = [(j["name"], j["queue"], j["retries"], _timeout(j), j["handler"]) for j in facts["jobs"]]
    if rows:
        show_table(("name", "queue", "retries", "timeout", "handler"), rows)
    else:
        show("  none")
    if facts["variables"]:
        show("\nSet at deploy time")
        keys = ("name", "value", "source", "job", "option")
        show_table(keys, [[variable[key] for key in keys] for variable in facts["variables"]])
    shutdown, prefix = facts["shutdown"], context.obj.app.variable_prefix
    show("\nShutdown")
    timeouts = [
        ("drain", format_duration(shutdown["queue_s"]), f"{prefix}QUEUE_SHUTDOWN_TIMEOUT"),
        ("teardown", format_duration(shutdown["app_s"]), f"{prefix}APP_SHUTDOWN_TIMEOUT"),
        ("stop timeout", f"{shutdown['supervisor_stop_s']}s", "give this to your supervisor"),
    ]
    show(columns(timeouts))
    for notice in facts["notices"]:
        show(f"\nnote: {notice}")


def _emit_units(invocation: Invocation, queues: list[str], as_json: bool) -> None:
    from forj.ops.systemd import systemd_units

    units = systemd_units(invocation.manager.settings, queues)
    invocation.tell_reach(unit["queue"] for unit in units)
    if as_json:
        show_json(units)
        return
    show("\n".join(unit["text"] for unit in units).rstrip())
    if len(units) > 1:
        tell(f"note: these are {len(units)} files; `--queue NAME` prints one, to redirect")


def _timeout(job: dict[str, Any]) -> str:
    if not job["has_own_timeout"]:
        return f"{job['timeout_s']:g}s (--timeout)"
    return format_duration(job["timeout_s"]) if job["timeout_s"] else "none"
