"""The `message:` commands. Each function's name is its command's, as in `message:publish`."""

import json
import signal
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict
from typing import Annotated, Any

import typer

from forj.cli.commands.dispatch import read_payload
from forj.cli.commands.options import Force
from forj.cli.invocation import AppContext
from forj.cli.lists import After, end_list
from forj.cli.output import JsonFlag, show, show_json, tell
from forj.cli.terminal import confirm, short_time, show_table
from forj.core.errors import ForjError, InvalidOption, InvalidPayload
from forj.core.quoting import quoted
from forj.core.records import timestamp
from forj.core.text import shorten
from forj.messages import QueueMessage, SyncMessages
from forj.ops.dead_letters import Changed, DeadLetters
from forj.ops.messages import messages_of, next_messages

Queue = Annotated[str, typer.Argument(metavar="QUEUE")]
Group = Annotated[
    str | None, typer.Option("-g", "--group", "--consumer-group", metavar="NAME", help="One group.")
]
Count = Annotated[int, typer.Option("-n", "--count", help="At most this many.")]
Headers = Annotated[
    list[str] | None, typer.Option("--header", metavar="KEY=VALUE", help="Repeatable.")
]
Visibility = Annotated[str, typer.Option("--visibility-timeout", metavar="DURATION")]
AckIds = Annotated[list[str], typer.Argument(metavar="ACK_ID...")]
Ids = Annotated[
    list[str] | None, typer.Option("--id", metavar="ID", help="Only this dead letter. Repeatable.")
]

_TITLES = ("id", "queue", "group", "attempts", "body")


def create_queue(
    context: AppContext,
    queue: Queue,
    max_size: Annotated[int | None, typer.Option(help="0 is no limit.")] = None,
    max_retries: int | None = None,
    dead_letter: Annotated[bool | None, typer.Option("--dead-letter/--no-dead-letter")] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option("-g", "--group", "--consumer-group", metavar="NAME", help="Repeatable."),
    ] = None,
) -> None:
    """Create a message queue, or change its settings and add consumer groups.

    \b
    Examples:
      bin/app message:create_queue orders -g billing -g audit --max-size 100000
    """
    _client(context, creates=True).create_queue(queue, max_size, dead_letter, max_retries, groups)
    show(f"The message queue {queue} is ready.")


def publish(
    context: AppContext,
    queue: Queue,
    body: Annotated[str, typer.Argument(metavar="JSON", help="Or - for stdin.")],
    priority: Annotated[int, typer.Option(help="From 0, the first, to 9.")] = 5,
    delay: Annotated[str, typer.Option(metavar="DURATION")] = "0s",
    headers: Headers = None,
    group: Group = None,
) -> None:
    """Publish a message, and print its id.

    \b
    Examples:
      bin/app message:publish orders '{"id": 7}' --header type=paid
    """
    if body == "-":
        body = read_payload(context.obj.manager.settings.max_payload_bytes)
    try:
        value = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InvalidPayload(
            f"the body is not JSON: {error}; text needs quotes: '\"hi\"'"
        ) from None
    client = _client(context, creates=True)
    show(client.publish(queue, value, priority, delay, _pairs(headers), group))


def receive(
    context: AppContext,
    queue: Queue,
    count: Count = 1,
    timeout: Annotated[str, typer.Option(metavar="DURATION")] = "5s",
    ack_mode: Annotated[str, typer.Option(metavar="manual|auto")] = "manual",
    group: Group = None,
    visibility_timeout: Visibility = "30s",
    as_json: JsonFlag = False,
) -> None:
    """Take messages, and print each as a line of JSON, with its ack_id.

    \b
    Examples:
      bin/app message:receive orders -g billing -n 10 --timeout 1m
    """
    mode: Any = ack_mode
    with _client(context, visibility_timeout) as client:
        messages = client.receive(queue, count, timeout, mode, group)
    if as_json:
        show_json(list(map(asdict, messages)))
        return
    for message in messages:
        _show_line(message)


def subscribe(
    context: AppContext, queue: Queue, group: Group = None, headers: Headers = None
) -> None:
    """Print each message as a line of JSON, and then acknowledge it; until it is interrupted.

    \b
    Examples:
      bin/app message:subscribe orders -g audit --header type=paid >> audit.jsonl
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), closing(_client(context)) as client:
        subscription = client.subscribe(queue, None, group, _pairs(headers))
        tell(f"Waiting for messages on {queue}. Ctrl-C to stop.")
        for message in subscription:
            _show_line(message)


def ack(context: AppContext, queue: Queue, ack_ids: AckIds) -> None:
    """Acknowledge received messages; exit 1 if any is refused.

    \b
    Examples:
      bin/app message:ack orders "$ack_id"
    """
    _report("Acknowledged", _client(context).ack(queue, ack_ids), ack_ids)


def nack(context: AppContext, queue: Queue, ack_ids: AckIds, requeue: bool = True) -> None:
    """Reject received messages, to be delivered again or to become dead letters.

    \b
    Examples:
      bin/app message:nack orders "$ack_id" --no-requeue
    """
    _report("Rejected", _client(context).nack(queue, ack_ids, requeue), ack_ids)


def peek(
    context: AppContext,
    queue: Queue,
    count: Count = 5,
    group: Group = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the next messages, without taking them.

    \b
    Examples:
      bin/app message:peek orders -n 20
    """
    messages = next_messages(context.obj.manager.settings, queue, group, count)
    if as_json:
        show_json(list(map(asdict, messages)))
    else:
        show_table(_TITLES, list(map(_row, messages)))


def dead_letter(
    context: AppContext,
    queue: Queue,
    count: Count = 10,
    group: Group = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="In the id, error, headers or body.")
    ] = None,
    newest: Annotated[bool, typer.Option("--newest", help="From the latest to die.")] = False,
    after: After = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the messages that were rejected or ran out of retries, from the first to die.

    \b
    Examples:
      bin/app message:dead_letter orders --json
      bin/app message:dead_letter orders --search timeout --newest
    """
    found = _dead_letters(context, queue, group).page(count, after, search, newest_first=newest)
    if as_json:
        show_json(list(map(asdict, found["dead"])))
    else:
        rows = [
            [
                *_row(each),
                short_time(timestamp(round(each.died_at * 1_000))),
                shorten(each.error or "", 60),
            ]
            for each in found["dead"]
        ]
        show_table([*_TITLES, "died (UTC)", "error"], rows)
    end_list("the dead letters", found)


def redrive(context: AppContext, queue: Queue, group: Group = None, ids: Ids = None) -> None:
    """Send the dead letters back, to be delivered again: all, or those with these ids.

    \b
    Examples:
      bin/app message:redrive orders -g billing
      bin/app message:redrive orders --id "$id"
    """
    if ids:
        _report_change("Sent back", _dead_letters(context, queue, group).redrive(ids), queue, group)
    else:
        show(f"Sent back {_client(context).redrive(queue, group):,} message(s).")


def queue_stats(context: AppContext, queue: Queue, as_json: JsonFlag = False) -> None:
    """Count a queue's messages and consumers, by group.

    \b
    Examples:
      bin/app message:queue_stats orders
    """
    stats = _client(context).queue_stats(queue)
    if as_json:
        show_json(asdict(stats))
        return
    keys = ("depth", "in_flight", "delayed", "dead", "consumers", "throughput")
    rows = [(name, *(getattr(each, key) for key in keys)) for name, each in stats.groups.items()]
    show_table(("group", *keys), rows)
    dead = "no dead letters"
    if stats.dead_letter_queue:
        dead = f"dead letters in {stats.dead_letter_queue}"
    show(f"\n  max_size {stats.max_size or 'none'}, max_retries {stats.max_retries}, {dead}")


def list_queues(context: AppContext, as_json: JsonFlag = False) -> None:
    """List the message queues.

    \b
    Examples:
      bin/app message:list_queues
    """
    names = _client(context).list_queues()
    if as_json:
        show_json(names)
    elif names:
        show("\n".join(names))


def purge(
    context: AppContext,
    queue: Queue,
    group: Group = None,
    dead: Annotated[bool, typer.Option("--dead", help="The dead letters instead.")] = False,
    ids: Ids = None,
    force: Force = False,
) -> None:
    """Remove a queue's messages, and keep the queue. It asks first.

    \b
    Examples:
      bin/app message:purge orders --force
      bin/app message:purge orders --dead --id "$id"
    """
    if ids:
        if not dead:
            raise InvalidOption("--id picks dead letters, so give --dead too")
        letters = _dead_letters(context, queue, group)
        confirm(
            f"Remove {len(set(ids)):,} dead letter(s) of {_place(queue, group)}, for good?",
            force=force,
        )
        _report_change("Removed", letters.delete(ids), queue, group)
        return
    what = "dead letters" if dead else "messages"
    confirm(f"Remove the {what} of {_place(queue, group)}, for good?", force=force)
    show(f"Removed {_client(context).purge(queue, group, dead):,} message(s).")


def delete_queue(
    context: AppContext, queue: Queue, group: Group = None, force: Force = False
) -> None:
    """Delete a queue, or one of its groups, with all its messages. It asks first.

    \b
    Examples:
      bin/app message:delete_queue orders -g audit
    """
    confirm(f"Delete {_place(queue, group)} and its messages, for good?", force=force)
    if not _client(context).delete_queue(queue, group):
        raise ForjError(f'there is no message queue "{queue}"')
    show(f"Deleted {_place(queue, group)}.")


COMMANDS: tuple[Callable[..., None], ...] = (
    *(create_queue, publish, subscribe, receive, ack, nack, peek),
    *(queue_stats, list_queues, delete_queue, purge, dead_letter, redrive),
)


def _client(
    context: AppContext, visibility_timeout: str = "30s", *, creates: bool = False
) -> SyncMessages:
    settings = context.obj.manager.settings
    if settings.url and settings.url.driver == "memory":
        tell("note: messages are in-process (memory://), so no other process sees these")
    context.obj.tell_absences([settings.url], creates=creates)
    return messages_of(settings, visibility_timeout)


def _pairs(headers: list[str] | None) -> dict[str, str]:
    for header in headers or ():
        if "=" not in header:
            raise InvalidOption(f"--header takes KEY=VALUE, not {quoted(header)}")
    return dict(header.split("=", 1) for header in headers or ())


def _place(queue: str, group: str | None) -> str:
    return f"the group {group} of {queue}" if group else queue


def _show_line(message: QueueMessage[Any]) -> None:
    print(json.dumps(asdict(message)), flush=True)


def _report(done: str, count: int, ack_ids: list[str]) -> None:
    show(f"{done} {count:,} message(s).")
    if refused := len(set(ack_ids)) - count:
        raise ForjError(
            f"{refused:,} ack_id(s) were refused: they had been used, or their visibility timeout "
            "had passed"
        )


def _dead_letters(context: AppContext, queue: str, group: str | None) -> DeadLetters:
    context.obj.tell_absences([context.obj.manager.settings.url])
    return DeadLetters(context.obj.manager.settings, queue, group)


def _report_change(done: str, changed: Changed, queue: str, group: str | None) -> None:
    show(f"{done} {changed.messages:,} message(s).")
    if changed.missing:
        ids = ", ".join(map(quoted, changed.missing))
        raise ForjError(
            f"{_place(queue, group)} has no dead letter with the id {ids}; message:dead_letter "
            "lists those that it has"
        )


def _row(message: QueueMessage[Any]) -> list[object]:
    body = shorten(json.dumps(message.body, ensure_ascii=False), 60)
    return [message.id, message.queue, message.consumer_group or "-", message.attempts, body]
