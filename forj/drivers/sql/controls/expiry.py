"""Expiry. Each job has a timer of its own, so that it ends in time wherever it waits."""

from collections import Counter

from forj.core.controls import decode_controls
from forj.core.controls.debounce import DebounceKey
from forj.core.controls.expiry import Expiry
from forj.core.records import ENDED_STATES, State
from forj.drivers.sql.controls.debounce import latest_dispatch
from forj.drivers.sql.controls.rule import Rule
from forj.drivers.sql.transitions import Job


class ExpiryRule(Rule[Expiry]):
    def stored(self, control: Expiry, job: Job) -> None:
        self.set_timer(_timer_of(job), self._deadline(control, job))

    def expedited(self, control: Expiry, job: Job) -> None:
        if not job.history:
            self.set_timer(_timer_of(job), self.now + control.number)

    def hold_back(self, control: Expiry, job: Job) -> bool:
        if job.history or self.now < self._deadline(control, job):  # an attempt leaves a history
            return False
        job.expire(self.now)
        self.jobs.expired.append(job.id)
        return True

    def start(self, control: Expiry, job: Job) -> None:
        self.drop_timer(_timer_of(job))

    def repeated(self, control: Expiry, job: Job) -> None:
        self.hold_back(control, job)

    def moved(self, control: Expiry, job: Job, from_state: State, to_wake: Counter[str]) -> None:
        if job.state in ENDED_STATES and from_state != "running":
            self.drop_timer(_timer_of(job))

    def on_timer(self, control: Expiry, budget: int) -> int:
        for job in self.jobs.by_seq([int(control.parts[0])]):
            (own,) = (each for each in decode_controls(job.controls) if isinstance(each, Expiry))
            if self.hold_back(own, job):
                self.save([job])
            else:  # it has been put off
                self.stored(own, job)
        return 1

    def _deadline(self, control: Expiry, job: Job) -> int:
        """A debounced job's latest dispatch gets the whole time, however overdue the job was."""
        due_at = job.due_at
        for each in decode_controls(job.controls):
            latest = latest_dispatch(self.kv, each) if isinstance(each, DebounceKey) else None
            if latest and latest.job_id == job.id:
                due_at = max(due_at, latest.quiet_at)
        return due_at + control.number


def _timer_of(job: Job) -> Expiry:
    return Expiry.from_parts(str(job.seq), number=0)
