"""What ordered and debounced jobs share: each key has a line, and only its first job may start.

A job's place in line is its `seq`. When it first starts, it moves to place 0, and so stays first
through its retries. That matters when an older job joins late: one that is retried or restarted,
or one whose Postgres transaction commits after a younger one's.
"""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

from forj.core.records import ENDED_STATES, State
from forj.drivers.sql.controls.rule import C, Rule
from forj.drivers.sql.transitions import Job

_LINE = "FROM forj_lines WHERE queue = ? AND key = ?"


class Place(NamedTuple):
    place: int
    seq: int


class LineRule(Rule[C]):
    """A job joins its lines as it is inserted, and leaves them when it ends."""

    def halts(self, control: C) -> bool:
        """Whether a job that has failed keeps its place."""
        return False

    def hold_back(self, control: C, job: Job) -> bool:
        first = self._first(control.key)
        if first is None or first.seq == job.seq:
            return False
        job.park(control.key)
        return True

    def start(self, control: C, job: Job) -> None:
        if self._first(control.key) != (0, job.seq):
            sql = "UPDATE forj_lines SET place = 0 WHERE queue = ? AND key = ? AND place = ?"
            self.write(sql, control.key, job.seq)
            self._firsts[control.key] = Place(0, job.seq)

    def moved(self, control: C, job: Job, from_state: State, to_wake: Counter[str]) -> None:
        stays = self.halts(control) and "failed" in (from_state, job.state)
        if job.state in ENDED_STATES and not stays:
            self._leave(control, job, to_wake)
        elif from_state in ENDED_STATES and not stays:
            self.write("INSERT INTO forj_lines VALUES (?, ?, ?, ?)", control.key, job.seq, job.seq)
            self._firsts.pop(control.key, None)

    def forget(self, control: C, job: Job, to_wake: Counter[str]) -> None:
        if self.halts(control):
            self._leave(control, job, to_wake)

    def wake(self, key: str, count: int) -> int:
        first = self._first(key)
        jobs = self.jobs.by_seq([first.seq] if first else [])
        return self.jobs.wake([job for job in jobs if (job.state, job.token) == ("parked", key)])

    def last(self, key: str) -> Place | None:
        rows = self.read(f"SELECT place, seq {_LINE} ORDER BY place DESC LIMIT 1", key)
        return Place(*rows[0]) if rows else None

    def _leave(self, control: C, job: Job, to_wake: Counter[str]) -> None:
        self.write(f"DELETE {_LINE} AND place IN (0, ?) AND seq = ?", control.key, job.seq, job.seq)
        self._firsts.pop(control.key, None)
        to_wake[control.key] = 1

    def _first(self, key: str) -> Place | None:
        if key not in self._firsts:
            rows = self.read(f"SELECT place, seq {_LINE} ORDER BY place LIMIT 1", key)
            self._firsts[key] = Place(*rows[0]) if rows else None
        return self._firsts[key]

    @cached_property
    def _firsts(self) -> dict[str, Place | None]:
        return {}
