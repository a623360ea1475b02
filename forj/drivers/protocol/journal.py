"""Journals: a list of entries for each job, which only grows, and goes when the job does.

A workflow keeps its steps and signals there. A store reads no entry's text. It wakes a suspended
job when its journal has grown enough, and tells a worker of the calls of a job that is cancelled.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from forj.core.records import State
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.rules import CALL


class NewEntry(NamedTuple):
    key: str  # ASCII, with a "/" and no space. An entry whose key is in the journal is dropped.
    text: str  # one line of ASCII


class JournalEntry(NamedTuple):
    number: int  # from 1
    at: int
    key: str
    text: str  # empty once it has been erased


class Read(NamedTuple):
    job_id: str
    after: int  # the number of the last entry that the reader has


class JournalPage(NamedTuple):
    entries: list[JournalEntry]  # the next ones, in order; with gaps if the store has lost some
    length: int
    now: int


class Write(NamedTuple):
    """By the job's own attempt. It counts, as a whole, only while the token holds the job.

    One that `begins_work` is also refused once someone has asked to cancel the job.
    """

    job_id: str
    token: str
    entries: Sequence[NewEntry] = ()
    jobs: Sequence[NewJob] = ()  # to be pushed to the same queue
    erases: Sequence[str] = ()  # the keys of entries whose text is no longer needed

    @property
    def begins_work(self) -> bool:
        return bool(self.jobs) or any(entry.key.startswith(CALL) for entry in self.entries)


class Written(NamedTuple):
    length: int
    now: int


class Delivery(NamedTuple):
    """An entry from outside the job."""

    job_id: str
    entry: NewEntry
    is_urgent: bool  # whether it wakes the job, however many entries that is waiting for
    needs_unfinished: bool = False  # whether it is dropped if the job has ended


class Receipt(NamedTuple):
    state: State | None  # of the job, before the delivery; None if there is no such job
    is_duplicate: bool


class Awaited(NamedTuple):
    """What a suspended job waits for, besides time. It travels as its settlement's `result`."""

    seen: int  # any urgent entry after this one
    length: int  # or that its journal is this long

    def encode(self) -> bytes:
        return b"%d %d" % self

    @classmethod
    def decode(cls, data: bytes) -> "Awaited":
        return cls(*map(int, data.split()))


class Journals(Protocol):
    """Each call takes up to CHUNK_SIZE items, entries or jobs, and answers in the same order."""

    def read(self, reads: Sequence[Read]) -> list[JournalPage]:
        """A job that is not stored has an empty journal."""

    def write(self, writes: Sequence[Write]) -> list[Written | None]:
        """Durably. None is the answer for one that was refused."""

    def deliver(self, deliveries: Sequence[Delivery]) -> list[Receipt]:
        """Durably add entries, and wake the suspended jobs that have what they wait for."""

    def shows_unconfirmed_writes(self) -> bool:
        """Whether others can act on a write while a failover could still undo it."""
