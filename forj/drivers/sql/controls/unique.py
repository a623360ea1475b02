"""Unique jobs. `UniqueKey` says which key-value entries they hold."""

from collections import Counter
from collections.abc import Sequence

from forj.core.controls.unique import UniqueKey
from forj.core.records import ENDED_STATES, State
from forj.drivers.sql.controls.rule import Rule
from forj.drivers.sql.transitions import Job


class UniqueRule(Rule[UniqueKey]):
    def preload(self, controls: Sequence[UniqueKey]) -> None:
        self.kv.preload(key for each in controls for key in (each.key, each.started_key))

    def admit(self, control: UniqueKey, job_id: str) -> str | None:
        if not control.window and self.kv.get(control.key) is None:
            started_id = self.kv.get(control.started_key)
            started = self.jobs.by_id([started_id]).get(started_id) if started_id else None
            if started and started.state != "running":  # it will start again, and do the work
                return started.id
        holder = self.take_key(control, job_id)
        return None if holder == job_id else holder

    def take_key(self, control: UniqueKey, job_id: str) -> str:
        """Give the job its key, if that is free. Returns the id that then has it."""
        holder = self.kv.get(control.key)
        if holder is None:
            self.kv.set(control.key, job_id, control.window)
        return holder or job_id

    def hold_back(self, control: UniqueKey, job: Job) -> bool:
        if control.window or self.kv.get(control.started_key) in (None, job.id):
            return False
        job.park(control.key)
        return True

    def start(self, control: UniqueKey, job: Job) -> None:
        if not control.window:
            self._release(control.key, job)
            self.kv.set(control.started_key, job.id)

    def moved(self, control: UniqueKey, job: Job, from_state: State, to_wake: Counter[str]) -> None:
        if job.state in ENDED_STATES and not control.window:
            self._release(control.key, job)
            if self._release(control.started_key, job):
                to_wake[control.key] += 1

    def _release(self, key: str, job: Job) -> bool:
        """Delete an entry if it is this job's, and return whether it was."""
        if self.kv.get(key) != job.id:
            return False
        self.kv.set(key, None)
        return True
