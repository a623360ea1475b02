"""What an outbox row holds, and its stored form."""

import json
import os
import time
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from forj.client.outbox.table import HOLD, Row, now
from forj.client.tally import FollowUps
from forj.core.errors import ForjError
from forj.core.records import compact_json, decode_header
from forj.drivers.protocol import NewJob

# Readers ignore keys that they do not know, so only a change of meaning needs a new number.
FORMAT = 1


class BatchPlan(NamedTuple):
    """All that a batch's record is made from. Each row has it, so rows may go in any order."""

    home: str
    id: str
    total: int
    follow_ups: FollowUps


def _new_row_id() -> str:
    """Finer in time than a job's id, so that a sweep keeps the order within a transaction."""
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"


@dataclass(frozen=True)
class Parcel:
    """Jobs for one queue."""

    queue: str
    jobs: list[NewJob]
    batch: BatchPlan | None = None
    id: str = field(default_factory=_new_row_id)
    written_at: int = field(default_factory=now)

    def to_row(self, app: str) -> Row:
        body: dict[str, object] = {
            "format": FORMAT,
            "written_at": self.written_at,
            "jobs": [_encode_job(job) for job in self.jobs],
        }
        if batch := self.batch:
            follow_ups = {
                role: [queue, _encode_job(job)] for role, (queue, job) in batch.follow_ups.items()
            }
            body["batch"] = batch._asdict() | {"follow_ups": follow_ups}
        return Row(self.id, app, self.queue, now() + HOLD, compact_json(body))

    @classmethod
    def from_row(cls, row: Row) -> "Parcel":
        body = json.loads(row.body)
        if body["format"] > FORMAT:
            raise ForjError(
                f"it was written by a newer forj (format {body['format']}; this one knows format "
                f"{FORMAT}); upgrade forj-jobs"
            )
        jobs = [_decode_job(job) for job in body["jobs"]]
        batch = _decode_batch(body["batch"]) if "batch" in body else None
        return cls(row.queue, jobs, batch, row.id, body["written_at"])

    def aged(self) -> "Parcel":
        """The same jobs, with the time that they have spent in the table taken off their delays."""
        waited = max(now() - self.written_at, 0)
        return replace(
            self, jobs=[job._replace(delay=max(job.delay - waited, 0)) for job in self.jobs]
        )


def _encode_job(job: NewJob) -> dict[str, object]:
    return job._asdict() | {"header": job.header.encoded.decode(), "payload": job.payload.decode()}


def _decode_job(stored: dict[str, Any]) -> NewJob:
    fields = {name: value for name, value in stored.items() if name in NewJob._fields}
    fields["header"] = decode_header(stored["header"].encode())
    fields["payload"] = stored["payload"].encode()
    return NewJob(**fields)


def _decode_batch(stored: dict[str, Any]) -> BatchPlan:
    follow_ups = {
        role: (queue, _decode_job(job)) for role, (queue, job) in stored["follow_ups"].items()
    }
    return BatchPlan(stored["home"], stored["id"], stored["total"], follow_ups)
