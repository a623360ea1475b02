"""The pages of message queues, and what can be done to their dead letters."""

from starlette.responses import Response

from forj.dashboard.formats import counted
from forj.dashboard.visit import Visit
from forj.ops.dead_letters import DeadLetters
from forj.ops.messages import message_queues, messages_of, next_messages

_PAGE_SIZE = 50
_PATIENCE = 5.0  # seconds that a search takes, before the page offers to go on
_GONE = "It is no longer a dead letter."


def page(visit: Visit) -> Response:
    settings, name, group = visit.manager.settings, visit.get("name"), visit.get("group")
    if name is None:
        return visit.render("messages", queues=message_queues(settings))
    letters = DeadLetters(settings, name, group).page(
        _PAGE_SIZE,
        visit.get("after"),
        visit.get("search"),
        newest_first=visit.get("order") != "oldest",
        patience=_PATIENCE,
    )
    return visit.render(
        "message_queue",
        stats=messages_of(settings).queue_stats(name),
        letters=letters,
        ready=next_messages(settings, name, group, _PAGE_SIZE),
        here=_place(visit),
    )


def redrive(visit: Visit) -> Response:
    name, group = visit.require("name"), visit.get("group")
    back = visit.url("/messages", name=name, group=group)
    client = messages_of(visit.manager.settings)
    stats = client.queue_stats(name)
    dead = counted(stats.groups.get(group or "", stats).dead, "message")
    subject = f"{name}, group {group}" if group else name
    effect = f"{dead} will be delivered again."
    if question := visit.confirm("Redrive dead letters", effect, subject, back):
        return question
    return visit.redirect(back, f"Sent back {counted(client.redrive(name, group), 'message')}.")


def redrive_one(visit: Visit) -> Response:
    letters, id, back = _letter(visit)
    return visit.redirect(back, "Sent it back." if letters.redrive([id]).messages else _GONE)


def delete_one(visit: Visit) -> Response:
    letters, id, back = _letter(visit)
    subject = f"{id}, group {visit.require('of')}"
    if question := visit.confirm("Delete dead letter", "It is removed for good.", subject, back):
        return question
    return visit.redirect(back, "Deleted it." if letters.delete([id]).messages else _GONE)


def _letter(visit: Visit) -> tuple[DeadLetters, str, str]:
    """`of` is the message's own group, while `group` is the one that the page shows, if any."""
    letters = DeadLetters(visit.manager.settings, visit.require("name"), visit.require("of"))
    return letters, visit.require("id"), visit.url("/messages", **_place(visit))


def _place(visit: Visit) -> dict[str, str | None]:
    return {name: visit.get(name) for name in ("name", "group", "search", "order", "after")}
