"""What an outbox row holds, and its stored form."""

import json
import os
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forj.client.outbox.table import HOLD, Row
from forj.client.workflows.batch_record import FollowUps
from forj.core.controls import decode_controls, encode_controls
from forj.core.controls.base import Control
from forj.core.controls.debounce import DebounceKey
from forj.core.durations import now_millis
from forj.core.errors import ForjError
from forj.core.records import compact_json, decode_header
from forj.drivers.protocol.jobs import NewJob
from forj.queues.batch_states import Outline

# Readers ignore keys that they do not know, so only a change of meaning needs a new number.
FORMAT = 1


class BatchPlan(NamedTuple):
    """All that a batch's record is made from. Each row has it, so rows may go in any order."""

    home: str
    id: str
    total: int
    follow_ups: FollowUps
    outline: Outline


def _new_row_id() -> str:
    """Finer in time than a job's id, so that a sweep keeps the order within a transaction."""
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"


@dataclass(frozen=True)
class OutboxEntry:
    """One row of the outbox, decoded: jobs for one queue."""

    queue: str
    jobs: list[NewJob]
    batch: BatchPlan | None = None
    id: str = field(default_factory=_new_row_id)
    written_at: int = field(default_factory=now_millis)

    def to_row(self, app: str) -> Row:
        body: dict[str, object] = {
            "format": FORMAT,
            "written_at": self.written_at,
            "jobs": [_encode_job(job) for job in self.jobs],
        }
        if self.batch:
            steps = self.batch.follow_ups.items()
            follow_ups = {role: [queue, _encode_job(job)] for role, (queue, job) in steps}
            body["batch"] = self.batch._asdict() | {"follow_ups": follow_ups}
        return Row(self.id, app, self.queue, now_millis() + HOLD, compact_json(body))

    @classmethod
    def from_row(cls, row: Row) -> "OutboxEntry":
        body = json.loads(row.body)
        if body["format"] > FORMAT:
            raise ForjError(
                f"it was written by a newer forj (format {body['format']}; this one knows format "
                f"{FORMAT}); upgrade forj-jobs"
            )
        # The time that the jobs have spent in the table counts towards their delays.
        waited = max(now_millis() - body["written_at"], 0)
        jobs = [_decode_job(job, waited) for job in body["jobs"]]
        batch = _decode_batch(body["batch"]) if "batch" in body else None
        return cls(row.queue, jobs, batch, row.id, body["written_at"])


def _encode_job(job: NewJob) -> dict[str, object]:
    return job._asdict() | {
        "header": job.header.encoded.decode(),
        "payload": job.payload.decode(),
        "controls": encode_controls(job.controls),
    }


def _decode_job(stored: dict[str, Any], waited: int = 0) -> NewJob:
    fields = {name: value for name, value in stored.items() if name in NewJob._fields}
    fields["header"] = decode_header(stored["header"].encode())
    fields["payload"] = stored["payload"].encode()
    fields["controls"] = tuple(map(_as_resent, decode_controls(stored["controls"])))
    fields["delay"] = max(stored["delay"] - waited, 0)
    return NewJob(**fields)


def _as_resent(control: Control) -> Control:
    """A row that a worker finds is old, so the store must let a later dispatch's payload win."""
    return DebounceKey(control.key, 0) if isinstance(control, DebounceKey) else control


def _decode_batch(stored: dict[str, Any]) -> BatchPlan:
    follow_ups = {
        role: (queue, _decode_job(job)) for role, (queue, job) in stored["follow_ups"].items()
    }
    outline = Outline(*stored["outline"])
    return BatchPlan(stored["home"], stored["id"], stored["total"], follow_ups, outline)
