"""What a workflow's journal holds. Each entry's key starts with its kind, and its text is JSON.

    call/     the handler has called `run`, `gather`, `sleep`, `wait` or `added`
    unsent/   steps that have yet to be stored in their queue; it is erased once they are
    end/      a step has ended
    signal/   a signal has come
    took/     a `wait` has taken a signal, or has timed out
    stop/     the workflow has failed, as these calls' steps did; or they were cancelled with it
    void/     it has been retried, so these failures of a call's steps no longer count

The names of the fields are stored names.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Literal, Self, TypeAlias

from forj.core.records import Status, compact_json, decode_history, last_error
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.journal import NewEntry
from forj.drivers.protocol.rules import CALL
from forj.drivers.protocol.tasks import Continuation
from forj.queues.unsent_jobs import decode_job, encode_job

CallKind: TypeAlias = Literal["run", "gather", "sleep", "wait", "added"]


@lru_cache(maxsize=1_024)
def call_key(name: str, key: str | None) -> str:
    return CALL + _digest([name, key])


@dataclass(frozen=True)
class Call:
    """One call of the handler's, as it was first made."""

    kind: CallKind
    name: str
    key: str | None = None
    duration: int | None = None  # of a sleep, or a wait's timeout, in milliseconds
    id: str | None = None  # of a run's step. A gather's steps have "-1", "-2" and so on after it.
    jobs: Sequence[tuple[str, str, int]] = ()  # its steps in order: a name, a queue, and how many
    collects: bool = False  # whether a gather returns its steps' failures
    is_taken: bool = False  # what `added` has answered

    def __str__(self) -> str:
        return f'"{self.name}"' if self.key is None else f'"{self.name}" with the key {self.key!r}'

    @property
    def entry_key(self) -> str:
        return call_key(self.name, self.key)

    @property
    def size(self) -> int:
        return sum(count for _, _, count in self.jobs)

    def step_id(self, number: int) -> str:
        return str(self.id) if self.kind == "run" else f"{self.id}-{number}"

    def steps(self) -> Iterator[tuple[str, str, str]]:
        """Each one's id, name and queue."""
        number = 0
        for name, queue, count in self.jobs:
            for _ in range(count):
                number += 1
                yield self.step_id(number), name, queue

    def entry(self) -> NewEntry:
        stored = {
            name: value for name, value in vars(self).items() if value != _CALL_DEFAULTS[name]
        }
        return NewEntry(self.entry_key, compact_json(stored))

    @classmethod
    def decode(cls, stored: Mapping[str, Any]) -> Self:
        """Keys that it does not know are ignored, since a newer build may have written them."""
        return cls(**{name: stored[name] for name in _CALL_DEFAULTS if name in stored})


_CALL_DEFAULTS = {each.name: each.default for each in fields(Call)}


def unsent_entry(call: Call, number: int, queue: str, jobs: Sequence[NewJob]) -> NewEntry:
    encoded = [[job.id, *encode_job(job)] for job in jobs]
    stored = {"call": call.entry_key, "id": call.id, "queue": queue, "jobs": encoded}
    return NewEntry(f"unsent/{call.id}/{number}", compact_json(stored))


def unsent_jobs(stored: Mapping[str, Any]) -> list[NewJob]:
    return [decode_job(job_id, rest) for job_id, *rest in stored["jobs"]]


def end_entry(ended: Continuation) -> NewEntry:
    stored = {"step": ended.job_id, "status": ended.status.value}
    if ended.status is Status.Succeeded:
        stored["result"] = ended.result.decode()
    else:
        history = decode_history(ended.result.decode())
        is_explained = ended.status is Status.Failed or any(e.outcome == "expired" for e in history)
        if is_explained and (error := last_error(history)):
            stored["error"] = error
    return NewEntry(f"end/{_digest(ended.name)}", compact_json(stored))


def signal_entry(name: str, value: bytes, signal_id: str | None) -> NewEntry:
    key = os.urandom(10).hex() if signal_id is None else _digest([name, signal_id])
    return NewEntry(f"signal/{key}", compact_json({"name": name, "value": value.decode()}))


def took_entry(call: Call, signal_key: str | None) -> NewEntry:
    stored = {"call": call.entry_key, "signal": signal_key}
    return NewEntry(f"took/{call.entry_key}", compact_json(stored))


def stop_entry(call_keys: Sequence[str], token: str | None = None) -> NewEntry:
    """With a claim's `token`, it counts only if that attempt goes on to fail the workflow."""
    stored = {"calls": call_keys, "token": token}
    return NewEntry(f"stop/{os.urandom(10).hex()}", compact_json(stored))


def void_entry(call: Call, end_keys: Sequence[str]) -> NewEntry:
    stored = {"call": call.entry_key, "ends": end_keys}
    return NewEntry(f"void/{os.urandom(10).hex()}", compact_json(stored))


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=12).hexdigest()
