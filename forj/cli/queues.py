"""The commands about whole queues."""

from typing import Annotated, Any

import typer

from forj.cli.invocation import Invocation
from forj.cli.options import Force, QueueName, Queues
from forj.cli.output import JsonFlag, show, show_json, tell
from forj.cli.terminal import confirm, short_time, show_table, work_through
from forj.core.durations import format_duration, to_millis, to_seconds
from forj.core.errors import InvalidOption
from forj.core.records import Status
from forj.ops import queues as ops
from forj.ops.messages import describe_message_queues
from forj.queues.trimming import retention_of

_ROWS_SHOWN = 50


def list_queues(context: typer.Context, queues: Queues = None, as_json: JsonFlag = False) -> None:
    """Show how much work each queue has, and who is doing it.

    \b
    Examples:
      bin/app queue:list
      bin/app queue:list -q emails --json
    """
    invocation = Invocation.of(context)
    found = [ops.describe_queue(queue) for queue in invocation.select(queues)]
    if not queues:
        found += describe_message_queues(invocation.manager.settings)
    if as_json:
        show_json(found)
    else:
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
        show_table(("queue", *counts, "oldest", "workers"), rows)
        _show_brokers(found)
    for each in found:
        if each["is_unattended"]:
            command = f"{Invocation.of(context).app.command} worker --queue {each['queue']}"
            tell(f"warning: {each['queue']} has work and no live worker; start one: {command}")


def _show_brokers(queues: list[dict[str, Any]]) -> None:
    show()
    for broker in dict.fromkeys(queue["broker"] for queue in queues):
        names = [queue["queue"] for queue in queues if queue["broker"] == broker]
        show(
            f"  broker  {broker}" + (f"  ({', '.join(names)})" if len(names) < len(queues) else "")
        )


def _label(queue: dict[str, Any]) -> str:
    if queue["kind"] == "messages":
        return f"{queue['queue']} (messages)"
    return f"{queue['queue']} (paused)" if queue["paused"] else str(queue["queue"])


def _age(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(int(seconds))


def purge(context: typer.Context, name: QueueName, force: Force = False) -> None:
    """Remove a queue's waiting and scheduled jobs. It asks first.

    \b
    Examples:
      bin/app queue:purge emails
      bin/app queue:purge emails --force
    """
    (queue,) = Invocation.of(context).select([name])
    total = ops.count_jobs([queue], [Status.Waiting, Status.Scheduled])
    confirm(f"Remove {total:,} job(s) from {name}, so that they never run?", force=force)
    show(f"Removed {work_through(ops.purge(queue), total, 'Removing'):,} job(s).")


def prune(
    context: typer.Context,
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
    invocation = Invocation.of(context)
    age = None if older_than is None else to_millis(to_seconds(older_than, "--older-than"))
    if frees_ids and age is None:
        raise InvalidOption("--free-ids needs --older-than")
    selected = invocation.select(queues)
    if age is not None:
        confirm(f"Remove finished jobs older than {older_than}, with their results?", force=force)
    removed = 0
    for queue in selected:
        retention = retention_of(queue, invocation.manager.settings.lease)
        if age is not None:
            retention = retention._replace(limit=0, spared_age=age)
            retention = retention._replace(age=min(age, retention.age)) if frees_ids else retention
        total = ops.count_jobs([queue], ops.PRUNABLE)
        removed += work_through(ops.prune(queue, retention), total, "Removing")
    kept = ops.count_jobs(selected, ops.PRUNABLE)
    show(f"Removed {removed:,} finished job(s), and kept {kept:,}.")
    if kept and age is None:
        tell("note: those are within their retention; --older-than removes them too")


def pause(context: typer.Context, name: QueueName) -> None:
    """Stop every worker from starting the queue's jobs. Running ones go on.

    \b
    Examples:
      bin/app queue:pause emails
    """
    _set_paused(context, name, is_paused=True)


def resume(context: typer.Context, name: QueueName) -> None:
    """Let workers start a paused queue's jobs again.

    \b
    Examples:
      bin/app queue:resume emails
    """
    _set_paused(context, name, is_paused=False)


def _set_paused(context: typer.Context, name: str, *, is_paused: bool) -> None:
    (queue,) = Invocation.of(context).select([name])
    when = "now" if ops.set_paused(queue, is_paused) else "already"
    show(f"The queue {name} is {when} {'paused' if is_paused else 'running'}.")


def schedules(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Show each schedule's last and next run, and how many ticks it has skipped.

    \b
    Examples:
      bin/app schedule:list
      bin/app schedule:list --json
    """
    invocation = Invocation.of(context)
    invocation.tell_reach(dict.fromkeys(job.queue for job in invocation.app.jobs if job.schedule))
    found = ops.list_schedules(invocation.manager)
    if as_json:
        show_json(found)
    elif found:
        rows = [
            (
                job["name"],
                job["queue"],
                job["schedule"],
                short_time(job["last_run"]),
                job["last_status"] or "-",
                short_time(job["next_run"]),
                job["skipped"],
            )
            for job in found
        ]
        titles = ("name", "queue", "schedule", "last (UTC)", "status", "next (UTC)", "skipped")
        show_table(titles, rows)
    else:
        show("No job has a schedule.")


def schema(
    context: typer.Context,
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
    settings = Invocation.of(context).manager.settings
    urls = [settings.queue(name).url for name in queues or settings.queues]
    print(ops.schema_sql(urls, grant), end="")


def verify(
    context: typer.Context,
    queues: Queues = None,
    other_apps: Annotated[
        list[str] | None,
        typer.Option(
            "--other-app", metavar="APP", help="It shares the store and job names. Repeatable."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the stored jobs that this build could not run; exit 1 if there are any.

    \b
    Examples:
      bin/app queue:verify
      bin/app queue:verify -q emails --json
    """
    from forj.ops.verify import verify

    invocation = Invocation.of(context)
    invocation.select(queues)
    names = list(dict.fromkeys(queues or ()))
    found = verify(invocation.manager, invocation.registry, names, other_apps or ())
    unrunnable = found["unrunnable"]
    if as_json:
        show_json(found)
    elif unrunnable:
        show_table(list(unrunnable[0]), [list(job.values()) for job in unrunnable[:_ROWS_SHOWN]])
        if len(unrunnable) > _ROWS_SHOWN:
            show(f"  and {len(unrunnable) - _ROWS_SHOWN:,} more, which --json lists")
    else:
        show(f"This build can run all {found['checked']:,} unfinished job(s).")
    for note in found["notes"]:
        tell(f"note: {note}")
    if unrunnable:
        tell(
            f"error: this build could not run {len(unrunnable):,} of {found['checked']:,} "
            "unfinished job(s); let the current build finish them, or restore what they need"
        )
        raise typer.Exit(1)
