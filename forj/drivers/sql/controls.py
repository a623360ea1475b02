"""Uniqueness, limits and relays. `redis/lua/controls.lua` is the same machine.

A job takes all its slots or none, so limits cannot deadlock. One that cannot start is parked under
a key that is full, and whatever makes room on that key wakes its first waiters.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from forj.core.controls import Term, parse_controls
from forj.core.records import State
from forj.drivers.protocol import MOST_TURNS, REVISION_LIFETIME, STEP
from forj.drivers.sql.registers import Registers
from forj.drivers.sql.tables import QueueTables
from forj.drivers.sql.transitions import ENDED, Job


class Controller:
    def __init__(self, tables: QueueTables, registers: Registers) -> None:
        self._tables = tables
        self._registers = registers

    def prepare(self, jobs: Iterable[Job]) -> None:
        """Read at one go what these jobs' keys would ask for one by one."""
        terms = [parse_controls(text) for text in {job.controls for job in jobs} if text]
        keys = {limit.key for each in terms for limit in each.limits if not limit.is_rate}
        self._registers.load_held(keys)
        keys |= {each.unique.key for each in terms if each.unique}
        keys |= {each.exclusive.started_key for each in terms if each.exclusive}
        self._registers.load_notes(keys)

    def save(self, jobs: Sequence[Job]) -> None:
        """Save jobs, and do what their changes of state mean for the others."""
        self.prepare(jobs)
        turns: Counter[str] = Counter()
        for job, left in self._tables.save(jobs):
            self._react(job, left, turns)
        for key, count in turns.items():
            self._wake(key, count)

    def take_unique_key(self, job_id: str, controls: str) -> str:
        """Returns the id of the job that will do this one's work: its own, unless it has a twin."""
        terms = parse_controls(controls)
        if terms.unique is None:
            return job_id
        if terms.exclusive and self._registers.note(terms.unique.key) is None:
            started = self._registers.note(terms.unique.started_key)
            twin = self._tables.by_id([started]).get(started) if started else None
            if twin and twin.state != "running":  # it will start again
                return twin.id
        return self._registers.take_note(terms.unique.key, job_id, terms.unique.number)

    def park_if_blocked(self, job: Job) -> bool:
        controls = parse_controls(job.controls)
        unique = controls.exclusive
        if unique and self._registers.note(unique.started_key) not in (None, job.id):
            job.park(unique.key)
            return True
        for limit in controls.limits:
            if self._room(limit, job.enqueued_at) <= 0:
                job.park(limit.key)
                if limit.is_rate:
                    self._registers.arm(limit, self._registers.starts(limit)[1] + limit.period + 1)
                elif limit.is_floating:
                    self._registers.add_chore(str(limit))
                return True
        return False

    def take_slots(self, job: Job) -> None:
        controls = parse_controls(job.controls)
        if unique := controls.exclusive:
            self._release(unique.key, job)
            self._registers.set_note(unique.started_key, job.id)
        for limit in controls.limits:
            if limit.is_rate:
                self._registers.add_start(limit)
                self._registers.arm(limit, self._tables.now + limit.period + 1)
            else:
                self._registers.add_held(limit.key, 1)
            if limit.is_floating:
                self._registers.add_chore(str(limit))

    def is_in_use(self, limit: Term) -> bool:
        return bool(self._registers.held(limit.key) or self._tables.parked_on(limit.key, 1))

    def run_timers(self) -> None:
        budget = STEP
        while budget > 0 and (limit := self._registers.pop_due_timer()):
            room = self._room(limit)
            woken = self._wake(limit.key, min(room, budget))
            has_waiters = bool(self._tables.parked_on(limit.key, 1))
            budget -= max(woken, 1)
            if has_waiters and woken < room:
                self._registers.arm(limit, self._tables.now)  # the budget ran out
            elif limit.is_rate and (starts := self._registers.starts(limit))[0]:
                self._registers.arm(limit, starts[1 if has_waiters else 2] + limit.period + 1)

    def _react(self, job: Job, left: State, turns: Counter[str]) -> None:
        controls = parse_controls(job.controls)
        for limit in controls.limits:
            if left == "running" and not limit.is_rate:
                self._registers.add_held(limit.key, -1)
                if not limit.is_floating:
                    self._reconcile(job, limit)
                room = self._room(limit, job.enqueued_at)
                turns[limit.key] = max(turns[limit.key] + 1, min(room, MOST_TURNS))
            elif left in ("waiting", "suspect") and job.state != "running":
                # It may have been woken for this key, so the turn passes to the next waiter.
                turns[limit.key] += self._room(limit, job.enqueued_at) > 0
        if job.state in ENDED:
            if unique := controls.exclusive:
                self._release(unique.key, job)
                if self._release(unique.started_key, job):
                    turns[unique.key] += 1
            if controls.relays:
                self._registers.add_relay(job)

    def _release(self, note: str, job: Job) -> bool:
        """Remove a note if it is this job's, and return whether it was."""
        if is_held := self._registers.note(note) == job.id:
            self._registers.set_note(note, None)
        return is_held

    def _room(self, limit: Term, enqueued_at: int = 0) -> int:
        if limit.is_rate:
            return limit.number - self._registers.starts(limit)[0]
        size = limit.number
        if noted := self._registers.note(limit.key):
            value, *rest = noted.split()
            size = int(value) if limit.is_floating or enqueued_at <= int(rest[0]) else size
        return size - self._registers.held(limit.key)

    def _reconcile(self, job: Job, limit: Term) -> None:
        """Or jobs from before a limit was raised would wait as long as newer ones kept coming."""
        for waiter in self._tables.parked_on(limit.key, 1):
            (theirs,) = (t for t in parse_controls(waiter.controls).limits if t.key == limit.key)
            at, size = max((job.enqueued_at, limit.number), (waiter.enqueued_at, theirs.number))
            noted = self._registers.note(limit.key)
            if theirs != limit and not (noted and int(noted.split()[1]) >= at):
                self._registers.set_note(limit.key, f"{size} {at}", REVISION_LIFETIME)

    def _wake(self, key: str, count: int) -> int:
        waiters = self._tables.parked_on(key, count)
        for job in waiters:
            job.make_ready(job.changed_at)
        self._tables.save(waiters)
        return len(waiters)
