"""A workflow's history as people read it: where each call stands, and what it waits for.

It holds no results, and no values of signals, since those may be secret.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias, cast

from forj.queues.journals.entries import Call
from forj.queues.journals.history import Arrival, History
from forj.queues.manager import Queue

StepStatus: TypeAlias = Literal[
    "Pending",
    "Succeeded",
    "Failed",
    "Cancelled",
    "TimedOut",  # a wait
    "Skipped",  # `added` has answered False
    "Abandoned",  # a sleep or a wait that was still open when the workflow ended
]
WaitReason: TypeAlias = Literal["signal", "step", "sleep"]


class Standing(NamedTuple):
    """Where a call, or one of its steps, stands."""

    status: StepStatus
    ended_at: int | None = None
    error: str | None = None


class Member(NamedTuple):
    """One of the jobs that a call has dispatched."""

    number: int  # from 1
    id: str
    name: str
    queue: str
    standing: Standing


_PENDING = Standing("Pending")


def reason_for(call: Call) -> WaitReason:
    if call.kind == "wait":
        return "signal"
    return "sleep" if call.kind == "sleep" else "step"


class Timeline:
    def __init__(self, queue: Queue, job_id: str, ended_at: int | None = None) -> None:
        """Reads the whole journal, and blocks. `ended_at` is the workflow's, if it has ended."""
        self.history = history = History.read(queue, job_id)
        self.calls = list(history.calls.values())  # in the order that they were made
        self._has_ended = ended_at is not None
        if ended_at is not None:  # so that no sleep ends after its workflow has
            history.now = ended_at

    def started_at(self, call: Call) -> int:
        return self.history.called_at[call.entry_key]

    def standing(self, call: Call) -> Standing:
        history = self.history
        if call.kind == "added":
            return Standing("Succeeded" if call.is_taken else "Skipped", self.started_at(call))
        moment = history.ended_at(call)
        signal = history.signal_for(call) if call.kind == "wait" else None
        if moment is None or (signal and call.entry_key not in history.taken):
            return Standing("Abandoned") if self._has_ended and not call.jobs else _PENDING
        ended_at = max(moment.at, self.started_at(call))  # a signal may have come early
        if call.kind == "wait" and signal is None:
            return Standing("TimedOut", ended_at)
        if not call.collects:
            for member in self.members(call):
                if member.standing.ended_at == moment.at and member.standing.status != "Succeeded":
                    return member.standing
        return Standing("Succeeded", ended_at)

    def members(self, call: Call) -> Iterator[Member]:
        endings = self.history.answers(call)
        for number, (step_id, name, queue) in enumerate(call.steps(), 1):
            standing = _PENDING
            if ending := endings[number - 1]:
                status = cast(StepStatus, ending.status.value)
                standing = Standing(status, ending.moment.at, ending.error)
            yield Member(number, step_id, name, queue, standing)

    def pending_members(self, call: Call) -> Iterator[Member]:
        return (each for each in self.members(call) if each.standing is _PENDING)

    def awaited(self) -> list[Call]:
        """The calls that have no answer yet, the latest first."""
        if self._has_ended:
            return []
        return [call for call in reversed(self.calls) if self.history.ended_at(call) is None]

    def untaken_signals(self) -> list[Arrival]:
        taken = set(self.history.taken.values())
        return [signal for key, signal in self.history.signals.items() if key not in taken]
