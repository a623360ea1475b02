"""A workflow's steps, a page at a time, and what it waits for."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from forj.core.errors import InvalidOption
from forj.core.records import ENDED_STATUSES, JobRecord, timestamp
from forj.ops.reading import try_each
from forj.queues.journals.entries import Call
from forj.queues.journals.timeline import Member, Standing, Timeline, reason_for
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries

PAGE_SIZE = 100
MOST_MEMBERS = 5  # of a gather, in its summary
MOST_AWAITED = 3  # calls, in the sentence that says why a workflow waits
MOST_SIGNALS = 20
_STATUSES = ("Succeeded", "Failed", "Cancelled", "Pending")  # of a member

Values = dict[str, Any]


class StepsPage(NamedTuple):
    """Which of a workflow's calls, or of one gather's members, to show."""

    gather: int | None = None  # the position of the one whose members are wanted
    number: int | None = None  # by default the last page of calls, or the first of members
    is_whole: bool = False  # without a number, everything comes as one page
    status: str | None = None  # of the members that are wanted


def read_timeline(queue: Queue, record: JobRecord) -> Timeline:
    return Timeline(
        queue, record.id, record.changed_at if record.status in ENDED_STATUSES else None
    )


def describe_steps(manager: QueueManager, timeline: Timeline, wanted: StepsPage) -> Values:
    """A call's `members` are a sample, unless its position is `wanted.gather`."""
    status = _member_status(wanted)
    if wanted.gather is None:
        span, paging = _page(len(timeline.calls), wanted, starts_at_end=True)
        calls = list(enumerate(timeline.calls, 1))[span]
        steps = [_call(timeline, position, call) for position, call in calls]
    else:
        call = _gather_at(timeline, wanted.gather)
        members = [
            each for each in timeline.members(call) if status in (None, each.standing.status)
        ]
        span, paging = _page(len(members), wanted, starts_at_end=False)
        members = members[span]
        steps = [_call(timeline, wanted.gather, call) | {"members": list(map(_member, members))}]
    jobs = [job for step in steps for job in (step, *step["members"])]
    unreachable = _add_live_statuses(manager, jobs)
    signals = timeline.untaken_signals()
    return {
        "steps": steps,
        "step_count": sum(max(call.size, 1) for call in timeline.calls),
        "steps_page": paging | {"gather": wanted.gather, "status": status and status.lower()},
        "signals": [
            {"name": signal.name, "sent_at": timestamp(signal.moment.at)}
            for signal in signals[:MOST_SIGNALS]
        ],
        "signal_count": len(signals),
        "unreachable": unreachable,
    }


def describe_suspension(timeline: Timeline) -> Values:
    """The fields of `describe_wait` that only a workflow's journal can give."""
    calls = timeline.awaited()
    if not calls:  # its answer has come since the job was read
        return {}
    parts = [_awaited_text(timeline, call) for call in calls[:MOST_AWAITED]]
    if len(calls) > MOST_AWAITED:
        parts.append(f"for {len(calls) - MOST_AWAITED:,} more")
    return {
        "reason": reason_for(calls[0]),
        "text": f"it waits {', and '.join(parts)}",
        "key": calls[0].name,
        "signals": sorted({call.name for call in calls if call.kind == "wait"}),
    }


def _awaited_text(timeline: Timeline, call: Call) -> str:
    if call.kind == "wait":
        return f"for the signal {call}"
    if call.kind == "sleep":
        return f"for the end of the sleep {call}"
    if call.kind == "run":
        return f"for the step {call}"
    return f"for {timeline.history.count_unfinished(call):,} of the {call.size:,} steps of {call}"


def _page(total: int, wanted: StepsPage, *, starts_at_end: bool) -> tuple[slice, Values]:
    size = max(total, 1) if wanted.is_whole and wanted.number is None else PAGE_SIZE
    pages = max(-(-total // size), 1)
    default = pages if starts_at_end else 1
    number = default if wanted.number is None else wanted.number
    if not 1 <= number <= pages:
        raise InvalidOption(f"there is no page {number}; these steps have the pages 1 to {pages}")
    paging = {"number": number, "pages": pages, "total": total}
    return slice((number - 1) * size, number * size), paging


def _member_status(wanted: StepsPage) -> str | None:
    if wanted.status is None:
        return None
    if wanted.gather is None or wanted.status.capitalize() not in _STATUSES:
        choices = ", ".join(_STATUSES).lower()
        raise InvalidOption(f"a status picks the members of one gather, and is one of {choices}")
    return wanted.status.capitalize()


def _gather_at(timeline: Timeline, position: int) -> Call:
    if not 1 <= position <= len(timeline.calls) or timeline.calls[position - 1].kind != "gather":
        raise InvalidOption(
            f"this workflow's call {position} is no gather; give the number that stands before "
            "one in the list of its steps"
        )
    return timeline.calls[position - 1]


def _call(timeline: Timeline, position: int, call: Call) -> Values:
    described: Values = {
        "position": position,
        "kind": call.kind,
        "name": call.name,
        "key": call.key,
        **_standing(timeline.standing(call)),
        "started_at": timestamp(timeline.started_at(call)),
        "due_at": _time(timeline.history.deadline(call)),
        **dict.fromkeys(("id", "job", "queue", "counts")),
        "members": [],
    }
    members = list(timeline.members(call))
    if call.kind == "run":
        described |= {"id": members[0].id, "job": members[0].name, "queue": members[0].queue}
    elif call.kind == "gather":
        counts = Counter[str](member.standing.status for member in members)
        described["counts"] = {"total": call.size} | {s.lower(): counts[s] for s in _STATUSES}
        sample = sorted(members, key=_urgency)[:MOST_MEMBERS]
        described["members"] = [_member(member) for member in sorted(sample)]
    return described


def _urgency(member: Member) -> int:
    """An operator looks for the failures first, and then for what is slow."""
    return {"Pending": 1, "Succeeded": 2}.get(member.standing.status, 0)


def _member(member: Member) -> Values:
    place = {"number": member.number, "id": member.id, "job": member.name, "queue": member.queue}
    return place | _standing(member.standing)


def _standing(standing: Standing) -> Values:
    return standing._asdict() | {"ended_at": _time(standing.ended_at)}


def _time(millis: int | None) -> str | None:
    return None if millis is None else timestamp(millis)


def _add_live_statuses(manager: QueueManager, steps: list[Values]) -> dict[str, str]:
    """The journal knows only of endings. So a step stays Pending if its queue does not answer.

    Returns why each such queue has not.
    """
    pending: dict[str, list[Values]] = defaultdict(list)
    for step in steps:
        if step["status"] == "Pending" and step["queue"] in manager.settings.queues:
            pending[step["queue"]].append(step)

    def add(queue: Queue) -> None:
        some = pending[queue.name]
        records = with_retries(queue.inspector.fetch, [step["id"] for step in some])
        for step, record in zip(some, records, strict=True):
            if record:
                step.update(status=record.status.value, error=record.error)

    _, errors = try_each([manager.queue(name) for name in pending], add)
    return {name: str(error) for name, error in errors.items()}
