"""The commands about whole queues."""

from typing import Annotated, Any

import typer

from forj.cli.commands.options import Force, OptionalQueueName, QueueName, Queues
from forj.cli.invocation import AppContext
from forj.cli.output import JsonFlag, show, show_json, tell
from forj.cli.terminal import confirm, show_table, work_through
from forj.cli.unknowns import fail_if_unknown
from forj.core.durations import format_duration, to_millis, to_seconds
from forj.core.errors import ForjError, InvalidOption
from forj.core.records import Status
from forj.core.text import printable
from forj.ops import queues as ops
from forj.ops.messages import describe_message_queues
from forj.ops.reading import try_each
from forj.ops.tenants import set_tenant_paused
from forj.queues.trimming import retention_of

_ROWS_SHOWN = 50
_TENANTS_SHOWN = 10

_Tenant = Annotated[
    str | None,
    typer.Option(
        "--tenant", metavar="TENANT", help="Only this tenant's jobs; with no NAME, in every queue."
    ),
]


def list_queues(context: AppContext, queues: Queues = None, as_json: JsonFlag = False) -> None:
    """Show how much work each queue has, and who is doing it.

    \b
    Examples:
      bin/app queue:list
      bin/app queue:list -q emails --json
    """
    by_name, errors = try_each(context.obj.select(queues), ops.describe_queue)
    found = list(by_name.values())
    settings = context.obj.manager.settings
    if not queues:
        down = {settings.queue(name).url: error for name, error in errors.items()}
        try:
            if settings.url in down:  # so do not wait for it a second time
                raise down[settings.url]
            found += describe_message_queues(settings)
        except ForjError as error:
            errors["the message queues"] = error
    if as_json:
        if not errors:  # a program would take a part of the list for all of it
            show_json(found)
    elif found:
        counts = ("waiting", "scheduled", "running", "failed")
        rows = [
            (
                _label(each),
                *(each[key] for key in counts),
                _age(each["oldest_waiting_s"]),
                each.get("consumers", len(each["workers"])),
            )
            for each in found
        ]
        rows += [(name, *"??????") for name in errors]
        show_table(("queue", *counts, "oldest", "workers"), rows)
        _show_brokers(found, is_all=not errors)
        _show_paused_tenants(found)
    for each in found:
        if each["is_unattended"]:
            command = f"{context.obj.app.command} worker --queue {each['queue']}"
            tell(f"warning: {each['queue']} has work and no live worker; start one: {command}")
    fail_if_unknown("the counts", errors, is_partial=bool(found))


def _show_brokers(queues: list[dict[str, Any]], *, is_all: bool) -> None:
    show()
    for broker in dict.fromkeys(queue["broker"] for queue in queues):
        names = [queue["queue"] for queue in queues if queue["broker"] == broker]
        which = "" if is_all and len(names) == len(queues) else f"  ({', '.join(names)})"
        show(f"  broker  {broker}{which}")


def _show_paused_tenants(queues: list[dict[str, Any]]) -> None:
    for queue in queues:
        if tenants := queue["paused_tenants"]:
            names = ", ".join(map(printable, tenants[:_TENANTS_SHOWN]))
            if len(tenants) > _TENANTS_SHOWN:
                names += f" and {len(tenants) - _TENANTS_SHOWN:,} more, which --json lists"
            show(f"  paused tenants in {queue['queue']}: {names}")


def _label(queue: dict[str, Any]) -> str:
    if queue["kind"] == "messages":
        return f"{queue['queue']} (messages)"
    return f"{queue['queue']} (paused)" if queue["paused"] else str(queue["queue"])


def _age(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(int(seconds))


def purge(context: AppContext, name: QueueName, force: Force = False) -> None:
    """Remove a queue's waiting and scheduled jobs. It asks first.

    \b
    Examples:
      bin/app queue:purge emails
      bin/app queue:purge emails --force
    """
    (queue,) = context.obj.select([name])
    total = ops.count_jobs([queue], [Status.Waiting, Status.Scheduled])
    confirm(f"Remove {total:,} job(s) from {name}, so that they never run?", force=force)
    show(f"Removed {work_through(ops.purge(queue), total, 'Removing'):,} job(s).")


def prune(
    context: AppContext,
    queues: Queues = None,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Also remove those within retention. It asks first."),
    ] = None,
    frees_ids: Annotated[
        bool, typer.Option("--free-ids", help="With --older-than: let their ids be used again.")
    ] = False,
    force: Force = False,
) -> None:
    """Remove the records of succeeded and cancelled jobs that are past their retention.

    \b
    Examples:
      bin/app queue:prune
      bin/app queue:prune -q emails --older-than 10m --force
    """
    age = None if older_than is None else to_millis(to_seconds(older_than, "--older-than"))
    if frees_ids and age is None:
        raise InvalidOption("--free-ids needs --older-than")
    selected = context.obj.select(queues)
    if age is not None:
        confirm(f"Remove finished jobs older than {older_than}, with their results?", force=force)
    removed = 0
    for queue in selected:
        retention = retention_of(queue, context.obj.manager.settings.lease)
        if age is not None:
            retention = retention._replace(limit=0, spared_age=age)
            if frees_ids:
                retention = retention._replace(age=min(age, retention.age))
        total = ops.count_jobs([queue], ops.PRUNABLE)
        removed += work_through(ops.prune(queue, retention), total, "Removing")
    kept = ops.count_jobs(selected, ops.PRUNABLE)
    show(f"Removed {removed:,} finished job(s), and kept {kept:,}.")
    if kept and age is None:
        tell("note: those are within their retention; --older-than removes them too")


def pause(context: AppContext, name: OptionalQueueName = None, tenant: _Tenant = None) -> None:
    """Stop every worker from starting a queue's jobs, or a tenant's. Running ones go on.

    \b
    Examples:
      bin/app queue:pause emails
      bin/app queue:pause emails --tenant acme
      bin/app queue:pause --tenant acme
    """
    _set_paused(context, name, tenant, is_paused=True)


def resume(context: AppContext, name: OptionalQueueName = None, tenant: _Tenant = None) -> None:
    """Let workers start a paused queue's jobs again, or a paused tenant's.

    \b
    Examples:
      bin/app queue:resume emails
      bin/app queue:resume emails --tenant acme
    """
    _set_paused(context, name, tenant, is_paused=False)


def _set_paused(
    context: AppContext, name: str | None, tenant: str | None, *, is_paused: bool
) -> None:
    if name is None and tenant is None:
        raise InvalidOption("give a queue's NAME, or --tenant, or both")
    queues = context.obj.select(None if name is None else [name])
    state = "paused" if is_paused else "running"
    if tenant is None:
        when = "now" if ops.set_paused(queues[0], is_paused) else "already"
        show(f"The queue {name} is {when} {state}.")
    else:
        when = "now" if set_tenant_paused(queues, tenant, is_paused) else "already"
        names = ", ".join(queue.name for queue in queues)
        show(f"The tenant {printable(tenant)} is {when} {state} in {names}.")
    if is_paused:
        return
    for found in map(ops.describe_queue, queues):
        if found["paused"]:
            tell(f"note: the whole queue {found['queue']} is still paused")
        elif tenant is None and found["paused_tenants"]:
            count = len(found["paused_tenants"])
            tell(f"note: {count:,} tenant(s) are still paused there, which queue:list names")


def schema(
    context: AppContext,
    queues: Queues = None,
    grant: Annotated[
        str | None, typer.Option(metavar="ROLE", help="Also let this role dispatch and work.")
    ] = None,
) -> None:
    """Print the SQL that creates or migrates the tables in Postgres. It connects to nothing.

    \b
    Examples:
      bin/app queue:schema > migrations/forj.sql
      bin/app queue:schema --grant shop | psql "$ADMIN_URL"
    """
    settings = context.obj.manager.settings
    urls = [settings.queue(name).url for name in queues or settings.queues]
    print(ops.schema_sql(urls, grant), end="")


def verify(
    context: AppContext,
    queues: Queues = None,
    other_apps: Annotated[
        list[str] | None,
        typer.Option(
            "--other-app", metavar="APP", help="It shares the store and job names. Repeatable."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the stored jobs and schedules that this build could not run; exit 1 if there are any.

    \b
    Examples:
      bin/app queue:verify
      bin/app queue:verify -q emails --json
    """
    from forj.ops.verify import SCHEDULE_STATUS, verify

    context.obj.select(queues)
    names = list(dict.fromkeys(queues or ()))
    found = verify(context.obj.manager, context.obj.registry, names, other_apps or ())
    unrunnable, schedules = found["unrunnable"], found["checked_schedules"]
    if as_json:
        show_json(found)
    elif unrunnable:
        show_table(list(unrunnable[0]), [list(job.values()) for job in unrunnable[:_ROWS_SHOWN]])
        if len(unrunnable) > _ROWS_SHOWN:
            show(f"  and {len(unrunnable) - _ROWS_SHOWN:,} more, which --json lists")
    else:
        also = f" and {schedules:,} stored schedule(s)" if schedules else ""
        show(f"This build can run all {found['checked']:,} unfinished job(s){also}.")
    for note in found["notes"]:
        tell(f"note: {note}")
    broken = sum(each["status"] == SCHEDULE_STATUS for each in unrunnable)
    if len(unrunnable) > broken:
        tell(
            f"error: this build could not run {len(unrunnable) - broken:,} of {found['checked']:,} "
            "unfinished job(s); let the current build finish them, or restore what they need"
        )
    if broken:
        tell(
            f"error: this build could not fire {broken:,} of {schedules:,} stored schedule(s); "
            "set them again, use schedule:move or schedule:delete, or restore what they need"
        )
    if unrunnable:
        raise typer.Exit(1)
