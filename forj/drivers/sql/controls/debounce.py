"""Debounced jobs. The last in a key's line absorbs each dispatch, until it starts.

The key's key-value entry describes its latest dispatch, and so says when the dispatches will have
been quiet for long enough. The job is put off to then: at once, or else when a claim meets it,
since a dispatch in an application's Postgres transaction must not lock a row that workers change.

A dispatch that is resent from an outbox may be older than the latest. It is always a job of its
own, so that its handle leads to a run, but it then takes the later body.
"""

from collections.abc import Sequence
from typing import NamedTuple

from forj.core.controls.debounce import DebounceKey
from forj.core.controls.expiry import Expiry
from forj.core.records import decode_header
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.rules import ID_TIME_LENGTH, LATEST_TTL
from forj.drivers.sql.controls.lines import LineRule
from forj.drivers.sql.kv_table import KeyValueTable
from forj.drivers.sql.transitions import Job


class LatestDispatch(NamedTuple):
    """A debounced key's entry, which is these with spaces between them."""

    quiet_at: int
    made_at: str  # the time in the id that its producer gave it
    job_id: str  # of the job that has its body


def latest_dispatch(kv: KeyValueTable, control: DebounceKey) -> LatestDispatch | None:
    if entry := kv.get(control.key):
        quiet_at, made_at, job_id = entry.split(" ", 2)
        return LatestDispatch(int(quiet_at), made_at, job_id)
    return None


class DebounceRule(LineRule[DebounceKey]):
    def preload(self, controls: Sequence[DebounceKey]) -> None:
        self.kv.preload(control.key for control in controls)

    def absorb(self, control: DebounceKey, job: NewJob) -> str | None:
        if self._superseding_id(control, job.id):
            return None
        last, other = self.last(control.key), None
        if not control.is_resent and last and last.place != 0:
            self.jobs.replace_body(last.seq, job.header, job.payload)
            other = self.jobs.by_seq([last.seq])[0].id
        entry = f"{self.now + control.quiet} {job.id[:ID_TIME_LENGTH]} {other or job.id}"
        expires = sum(each.number for each in job.controls if isinstance(each, Expiry))
        self.kv.set(control.key, entry, control.quiet + expires + LATEST_TTL)
        return other

    def absorbed(self, control: DebounceKey, job: Job) -> None:
        self._put_off(control, job)

    def stored(self, control: DebounceKey, job: Job) -> None:
        if later_id := self._superseding_id(control, job.id):
            later = [j for j in self.jobs.by_id([later_id]).values() if j.state != "cancelled"]
            for body in self.jobs.bodies(later, payloads=True):
                self.jobs.replace_body(job.seq, decode_header(body.header), body.payload or b"")
        super().stored(control, job)

    def expedited(self, control: DebounceKey, job: Job) -> None:
        latest = latest_dispatch(self.kv, control)
        if latest and latest.job_id == job.id and latest.quiet_at > self.now:
            self.kv.set(control.key, f"{self.now} {latest.made_at} {job.id}", LATEST_TTL)

    def hold_back(self, control: DebounceKey, job: Job) -> bool:
        return self._put_off(control, job) or super().hold_back(control, job)

    def _superseding_id(self, control: DebounceKey, job_id: str) -> str | None:
        """For a resent dispatch: the job that has the body of a later one, if there was one."""
        latest = latest_dispatch(self.kv, control) if control.is_resent else None
        return latest.job_id if latest and latest.made_at > job_id[:ID_TIME_LENGTH] else None

    def _put_off(self, control: DebounceKey, job: Job) -> bool:
        latest = latest_dispatch(self.kv, control)
        # It may be for the last job in the line, while this is one ahead that is being retried.
        if latest is None or latest.job_id != job.id:
            return False
        due_at = latest.quiet_at
        if control.max_wait:
            due_at = min(due_at, job.enqueued_at + control.max_wait)
        if due_at <= self.now:
            return False
        job.postpone(due_at)
        return True
