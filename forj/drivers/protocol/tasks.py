"""Maintenance tasks: work that a store cannot do itself, and leases to any worker of the queue."""

from typing import NamedTuple, TypeAlias

from forj.core.records import Header, State, Status
from forj.drivers.protocol.rules import REMINDER


class Continuation(NamedTuple):
    """A job has ended, and its chain, batch or workflow has yet to hear of it."""

    name: str  # see `continuation_name`
    header: Header
    status: Status
    result: bytes  # unless it has succeeded: the last line of its history, if it has one

    @property
    def job_id(self) -> str:
        return self.name.partition(" ")[2]


def continuation_name(state: State, job_id: str, history: str, now: int) -> str:
    """A job may fail again before its last failure has been heard of, so each has its own name."""
    stamp = "" if state == "succeeded" else f":{now}.{len(history)}"
    return f"{state}{stamp} {job_id}"


class Cancellation(NamedTuple):
    """A job with a journal has been cancelled, and its steps have yet to be."""

    name: str
    calls: list[str]  # the texts of its entries whose keys start with CALL


class Refresh(NamedTuple):
    """A floating limit has been used. The name is its control, as stored."""

    name: str
    is_in_use: bool


class Reminder(NamedTuple):
    """It is time to look at a key-value entry, as a `Swap` has asked."""

    name: str

    @property
    def key(self) -> str:
        return self.name.removeprefix(REMINDER)


Task: TypeAlias = Continuation | Cancellation | Refresh | Reminder


class TaskDone(NamedTuple):
    name: str
    again_in: int | None = None  # None ends it; but a refresh stays while its limit is in use


class DueTasks(NamedTuple):
    taken: list[Task]
    next_due_in: int | None
