"""A workflow's journal, read: which calls were made, and what each has come to."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from forj.core.errors import WorkflowError
from forj.core.records import Status
from forj.drivers.protocol.journal import JournalEntry, JournalPage, NewEntry, Read
from forj.queues.journals.entries import Call
from forj.queues.manager import Queue
from forj.queues.store import with_retries


class Moment(NamedTuple):
    """When something happened. These sort in the order that a replay has to follow."""

    at: int
    number: int  # of its entry; 0 for the end of a sleep or a timeout


class Ending(NamedTuple):
    moment: Moment
    key: str
    status: Status
    result: str
    error: str | None


class Arrival(NamedTuple):
    """A signal that has come."""

    moment: Moment
    key: str
    name: str
    value: str


class History:
    """Times are the store's, in milliseconds since the epoch."""

    def __init__(self) -> None:
        self.length = 0  # of the journal, as far as it has been read
        self.now = 0  # when it was last read or written
        self.calls: dict[str, Call] = {}  # by their entries' keys, as are the next three
        self.called_at: dict[str, int] = {}
        self.taken: dict[str, str | None] = {}  # the key of a wait's signal; None if it timed out
        self.stopped: set[str] = set()  # whose steps' failures the workflow has last failed of
        self.stopped_by: str | None = None  # the token of the attempt that has said so
        self.signals: dict[str, Arrival] = {}
        self._unsent: dict[str, dict[str, Any]] = {}
        self._endings: dict[str, list[Ending]] = {}  # by the step's id
        self._void: set[str] = set()
        self._untaken: defaultdict[str, dict[str, Arrival]] = defaultdict(dict)  # by name, and key

    @classmethod
    def read(cls, queue: Queue, job_id: str) -> "History":
        """Blocks. Raises `WorkflowError` if the store has lost part of the journal."""
        history, is_whole = cls(), False
        while not is_whole:
            (page,) = with_retries(queue.journals.read, [Read(job_id, history.length)])
            is_whole = history.add_page(page)
        return history

    def add_page(self, page: JournalPage) -> bool:
        """Returns whether it was the last."""
        numbers = [entry.number for entry in page.entries]
        expected = range(self.length + 1, self.length + 1 + len(numbers))
        if numbers != list(expected) or (not numbers and page.length != self.length):
            raise WorkflowError(
                "the store has lost part of this workflow's record, by eviction or corruption, so "
                "it cannot tell which steps have run; see to those, and dispatch it again"
            )
        for entry in page.entries:
            self._add(entry)
        self.length, self.now = self.length + len(numbers), page.now
        return self.length >= page.length

    def add_own(self, entry: NewEntry) -> None:
        """An entry that this attempt has made. Adding it again gives it the time that it is now."""
        if entry.key in self.calls:
            self.called_at[entry.key] = self.now
        else:
            self._add(JournalEntry(0, self.now, *entry))

    def mark_sent(self, key: str) -> None:
        del self._unsent[key]

    def unsent(self) -> dict[str, dict[str, Any]]:
        """By their keys. It leaves out those of a gather that was cut short before its call."""
        return {
            key: stored
            for key, stored in self._unsent.items()
            if (call := self.calls.get(stored["call"])) and call.id == stored["id"]
        }

    def endings(self, step_id: str) -> list[Ending]:
        """Those that count. A step that is retried by hand has several."""
        return [each for each in self._endings.get(step_id, ()) if each.key not in self._void]

    def ending(self, step_id: str) -> Ending | None:
        """The first, since the handler may have acted on that."""
        if self._void:
            return next(iter(self.endings(step_id)), None)
        return self._endings[step_id][0] if step_id in self._endings else None

    def answers(self, call: Call) -> list[Ending | None]:
        """The ending that counts for each of a call's steps.

        A gather that collects tells the handler nothing until its last step has ended. So a step
        that has been retried by hand, and has succeeded by then, counts as a success.
        """
        firsts = [self.ending(step_id) for step_id, _, _ in call.steps()]
        if not call.collects:
            return firsts
        ended_at = self._steps_ended_at(call)
        return [
            self._success(step_id, by=ended_at) or first
            for (step_id, _, _), first in zip(call.steps(), firsts, strict=True)
        ]

    def is_mended(self) -> bool:
        """Whether every step that the workflow has failed of has since succeeded on a retry."""
        failed = [
            step_id
            for key in self.stopped
            for step_id, _, _ in self.calls[key].steps()
            if any(each.status is not Status.Succeeded for each in self.endings(step_id))
        ]
        return bool(failed) and all(map(self._success, failed))

    def deadline(self, call: Call) -> int | None:
        """When a sleep ends, or a wait times out."""
        return None if call.duration is None else self.called_at[call.entry_key] + call.duration

    def signal_for(self, call: Call) -> Arrival | None:
        """The one that a wait has taken, or else the first that it could take."""
        if call.entry_key in self.taken:
            return self.signals.get(self.taken[call.entry_key] or "")
        first, deadline = next(iter(self._untaken[call.name].values()), None), self.deadline(call)
        return first if first and (deadline is None or first.moment.at <= deadline) else None

    def ended_at(self, call: Call) -> Moment | None:
        """When a call had its answer; None while it has none."""
        if call.kind == "added":
            return Moment(self.called_at[call.entry_key], 0)
        if call.kind in ("run", "gather"):
            return self._steps_ended_at(call)
        if call.kind == "wait" and (signal := self.signal_for(call)):
            return signal.moment
        deadline = self.deadline(call)
        if deadline is not None and (deadline <= self.now or call.entry_key in self.taken):
            return Moment(deadline, 0)
        return None

    def count_unfinished(self, call: Call) -> int:
        return sum(self.ending(step_id) is None for step_id, _, _ in call.steps())

    def _success(self, step_id: str, by: Moment | None = None) -> Ending | None:
        for ending in self.endings(step_id):
            if ending.status is Status.Succeeded and (by is None or ending.moment <= by):
                return ending
        return None

    def _steps_ended_at(self, call: Call) -> Moment | None:
        endings = [each for step_id, _, _ in call.steps() if (each := self.ending(step_id))]
        failures = [each.moment for each in endings if each.status is not Status.Succeeded]
        if failures and not call.collects:
            return min(failures)
        if len(endings) < call.size:
            return None
        return max((each.moment for each in endings), default=Moment(0, 0))

    def _add(self, entry: JournalEntry) -> None:
        key, moment = entry.key, Moment(entry.at, entry.number)
        if not entry.text:
            return
        stored = json.loads(entry.text)
        match key.partition("/")[0]:
            case "call":
                self.calls[key], self.called_at[key] = Call.decode(stored), entry.at
            case "unsent":
                self._unsent[key] = stored
            case "end":
                status, result = Status(stored["status"]), stored.get("result", "")
                ending = Ending(moment, key, status, result, stored.get("error"))
                self._endings.setdefault(stored["step"], []).append(ending)
            case "signal":
                signal = Arrival(moment, key, stored["name"], stored["value"])
                self.signals[key] = self._untaken[signal.name][key] = signal
            case "took":
                self.taken[stored["call"]] = stored["signal"]
                if taken := self.signals.get(stored["signal"]):
                    self._untaken[taken.name].pop(taken.key, None)
            case "stop":
                self.stopped, self.stopped_by = set(stored["calls"]), stored.get("token")
            case "void":
                self.stopped.discard(stored["call"])
                self._void.update(stored["ends"])
