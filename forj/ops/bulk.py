"""Retrying, cancelling or deleting many jobs: those that were picked, or all that match a filter.

A selection is fixed at a moment. Jobs that come or fail after it are left alone, since the operator
has not seen them. So an action ends even while its retries fail again, and is safe to repeat.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from forj.core.records import (
    ENDED_STATES,
    ENDED_STATUSES,
    State,
    Status,
    decode_header,
    decode_history,
    status_of,
)
from forj.core.text import shorten
from forj.drivers.protocol.inspection import ById, Part, Row
from forj.ops.failure_groups import count_causes, count_messages, describe_counts
from forj.ops.filters import JobFilter, Matcher
from forj.ops.reading import Place, ask_each
from forj.queues.manager import Queue, QueueManager
from forj.queues.paging import browse
from forj.queues.store import with_retries

Action: TypeAlias = Literal["retry", "forget", "cancel", "delete"]

# The statuses that each action applies to, in the order that jobs pass through them.
STATUSES: dict[Action, tuple[Status, ...]] = {
    "retry": (Status.Failed,),
    "forget": (Status.Failed,),
    "cancel": (Status.Scheduled, Status.Waiting, Status.Running),
    "delete": (Status.Scheduled, Status.Waiting, *ENDED_STATUSES),
}
MOST_MESSAGES = 10  # that a survey quotes
_LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Selection:
    action: Action
    wanted: JobFilter
    picked: Sequence[Place]  # if there are any, only these
    moments: dict[str, int]  # by each queue that it covers: the time there when it was made


class Survey(NamedTuple):
    """What an action would change."""

    counts: dict[str, int]  # by status, if above 0
    message_count: int  # the distinct messages of the failed jobs
    messages: list[dict[str, Any]]  # the commonest, as {name, error, count, queue, message}

    @property
    def total(self) -> int:
        return sum(self.counts.values())


def select(
    queues: Sequence[Queue], action: Action, wanted: JobFilter, picked: Sequence[Place] = ()
) -> tuple[Selection, dict[str, str]]:
    """Also returns why each queue that it has had to leave out cannot be reached."""

    def now_in(queue: Queue) -> int:
        driver, name = queue.store.driver, queue.physical_name
        if with_retries(driver.format_status, [name]).pending:
            driver.check(name)  # as any change would, it upgrades the store or says how to
        return with_retries(queue.kv.now)

    moments, unreachable = ask_each(queues, now_in, only_outages=True)
    return Selection(action, wanted, picked, moments), unreachable


def survey(
    manager: QueueManager, selection: Selection, report: Callable[[int], None] = lambda _: None
) -> Survey:
    """From the stores' counts, where they can tell. Otherwise it reads, and reports progress."""
    tally = _Tally()
    for queue, matcher in _portions(manager, selection):
        wanted, status = matcher.wanted, str(matcher.wanted.status)
        needs_reading = selection.picked or wanted.metadata or wanted.id
        if status == Status.Failed and not (needs_reading or wanted.tenant):
            tally.add_causes(queue, matcher)
        elif status != Status.Failed and not (needs_reading or wanted.name):
            tally.counts[status] += matcher.at_most(queue)
        else:
            parts: list[Part] = ["header", "history"] if status == Status.Failed else []
            for rows in _rows(selection, queue, matcher, parts):
                tally.add_rows(queue, status, rows)
                report(tally.counts.total())
    return tally.survey()


def apply(manager: QueueManager, selection: Selection) -> Iterator[int]:
    """Works in chunks, and yields how many jobs each has changed."""
    for queue, matcher in _portions(manager, selection):
        change = _change(selection.action, queue, matcher.wanted.status)
        has_more = True
        while has_more:
            has_more = False
            for rows in _rows(selection, queue, matcher):
                ids = [row.id for row in rows if not row.cancelling]
                changed = len(with_retries(change, ids)) if ids else 0
                # Waiting jobs move between a store's states, perhaps to behind where this has come.
                has_more |= changed > 0 and matcher.wanted.status is Status.Waiting
                yield changed


def _change(
    action: Action, queue: Queue, status: Status | None
) -> Callable[[list[str]], list[str]]:
    if action == "retry":
        return queue.jobs.retry
    if action == "cancel":
        return queue.jobs.cancel
    # The store checks the state again, in case the job has been retried or started since.
    states = [
        state
        for state in get_args(State)
        if status in (status_of(state, is_due=True), status_of(state, is_due=False))
    ]
    return partial(queue.jobs.delete, states=states)


def _portions(manager: QueueManager, selection: Selection) -> Iterator[tuple[Queue, Matcher]]:
    """A selection is worked through one queue and one status at a time."""
    whole = Matcher(manager.settings.app, selection.wanted).wanted
    is_by_cause = whole.cause or whole.message
    for queue in map(manager.queue, selection.moments):
        for status in STATUSES[selection.action]:
            if whole.status in (None, status) and (status is Status.Failed or not is_by_cause):
                matcher = Matcher(manager.settings.app, replace(whole, status=status))
                if matcher.at_most(queue):
                    yield queue, matcher


def _rows(
    selection: Selection, queue: Queue, matcher: Matcher, parts: Sequence[Part] = ()
) -> Iterator[list[Row]]:
    moment, now = selection.moments[queue.name], with_retries(queue.kv.now)
    pages = matcher.scan(queue, now, parts)
    if selection.picked:
        ids = tuple(job_id for name, job_id in selection.picked if name == queue.name)
        found = browse(queue.inspector, ById(ids), [*matcher.parts, *parts]) if ids else iter(())
        pages = ([row for row in rows if matcher.keeps(row, now)] for rows in found)
    for rows in pages:
        yield [row for row in rows if _joined_at(row, selection.wanted.status) <= moment]


def _joined_at(row: Row, status: Status | None) -> int:
    """When a job came to be among those with this status, or among all."""
    if row.state in ENDED_STATES or status is Status.Running:
        return row.changed_at
    if status is Status.Waiting:
        return max(row.changed_at, row.due_at)
    return row.changed_at if status is Status.Scheduled else row.enqueued_at


@dataclass
class _Tally:
    counts: Counter[str] = field(default_factory=Counter)
    _message_count: int = 0
    _messages: list[dict[str, Any]] = field(default_factory=list)
    _read: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # queue, name and error

    def add_causes(self, queue: Queue, matcher: Matcher) -> None:
        if key := matcher.wanted.message:
            self._add_message(queue, key, matcher.names)
            return
        causes = count_causes(queue, matcher.names)
        causes = [each for each in causes if matcher.wanted.cause in (None, each.key)]
        self.counts[Status.Failed.value] += sum(each.jobs for each in causes)
        self._message_count += sum(each.messages for each in causes)
        largest = sorted(causes, key=lambda each: -each.jobs)[:MOST_MESSAGES]
        counts = [c for each in largest for c in count_messages(queue, each.key, MOST_MESSAGES)]
        commonest = sorted(counts, key=lambda each: -each.jobs)[:MOST_MESSAGES]
        self._messages += describe_counts([(queue, each) for each in commonest], "message")

    def _add_message(self, queue: Queue, key: str, names: Sequence[str]) -> None:
        count = with_retries(queue.inspector.message, key)
        for message in describe_counts([(queue, count)] if count else [], "message"):
            if not names or message["name"] in names:
                self.counts[Status.Failed.value] += message["count"]
                self._message_count += 1
                self._messages.append(message)

    def add_rows(self, queue: Queue, status: str, rows: list[Row]) -> None:
        self.counts[status] += len(rows)
        for row in rows:
            if row.history:
                (failure,) = decode_history(row.history.splitlines()[-1])
                self._read[queue.name, decode_header(row.header).name, failure.error or ""] += 1

    def survey(self) -> Survey:
        read = [
            {"queue": queue, "name": name, "error": error, "count": count, "message": None}
            for (queue, name, error), count in self._read.most_common(MOST_MESSAGES)
        ]
        messages = [
            {key: each[key] for key in ("queue", "name", "count", "message")}
            | {"error": shorten(each["error"] or "", _LONGEST_MESSAGE)}
            for each in sorted(self._messages + read, key=lambda each: -each["count"])
        ]
        message_count = self._message_count + len(self._read)
        return Survey(dict(+self.counts), message_count, messages[:MOST_MESSAGES])
