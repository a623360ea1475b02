"""What the rules of all limits share, and what those of limits with slots share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from forj.core.controls import decode_controls
from forj.core.controls.base import Limit, is_shared
from forj.core.records import State
from forj.drivers.protocol.rules import MOST_WOKEN, REVISION_TTL, TURN_TTL
from forj.drivers.sql.controls.rule import Rule
from forj.drivers.sql.transitions import Job
from forj.drivers.sql.turns import WAITERS, Served

L = TypeVar("L", bound=Limit)


class LimitRule(Rule[L], ABC):
    """Parks a job while its limit has no room."""

    @abstractmethod
    def room(self, limit: L, enqueued_at: int = 0) -> int:
        """How many more jobs may start now."""

    def hold_back(self, control: L, job: Job) -> bool:
        if self.room(control, job.enqueued_at) > 0:
            return False
        job.park(control.key)
        return True

    def moved(self, control: L, job: Job, from_state: State, to_wake: Counter[str]) -> None:
        # A job may be woken for this key, and then be cancelled, or be parked by another limit.
        # The room that it did not use goes to the next waiter.
        if from_state in ("waiting", "suspect") and self.room(control, job.enqueued_at) > 0:
            to_wake[control.key] += 1

    def on_timer(self, control: L, budget: int) -> int:
        room = self.room(control)
        woken = self.wake(control.key, min(room, budget))
        if woken < room and self.has_waiters(control):  # the budget ran out
            self.set_timer(control, self.now)
        return woken

    def wake(self, key: str, count: int) -> int:
        """Tenants take turns at a limit that they share."""
        if not is_shared(key):
            return super().wake(key, count)
        served, entry = Served(), f"{key}/turn"
        served.note(map(int, (self.kv.get(entry) or "").split()))
        turns = WAITERS.in_turn(self.transaction, self.queue, key, count, served)
        if turns:
            served.note(turn.position for turn in turns)
            self.kv.set(entry, " ".join(map(str, served.values())), TURN_TTL)
        return self.jobs.wake(self.jobs.by_seq([turn.seq for turn in turns]))

    def has_waiters(self, limit: L) -> bool:
        return bool(self.jobs.parked_on(limit.key, 1))


class DeclaredSizeRule(LimitRule[L]):
    """A limit whose size comes with each job, and so differs between jobs after a deploy.

    The newer size then applies to all, and the key's key-value entry is "<size> <as of when>".
    Otherwise jobs from before a limit was raised would wait for as long as new ones came.
    """

    def size(self, limit: L, enqueued_at: int) -> int:
        return limit.size_in_force(self.kv.get(limit.key), enqueued_at)

    def stored(self, control: L, job: Job) -> None:
        is_raised = False
        if control not in self._compared and self.room(control, job.enqueued_at) > 0:
            self._compared.add(control)
            is_raised = self.revise(control, job)
        if is_raised:  # the room is for the oldest waiters, so this job goes behind them
            self.set_timer(control, self.now)
            self.jobs.has_new_work = True
            if job.state == "waiting":
                job.park(control.key)
        super().stored(control, job)

    def revise(self, limit: L, job: Job) -> bool:
        """Compare a job's size with the first waiter's. Returns whether that waiter's has risen."""
        for waiter in self.jobs.parked_on(limit.key, 1):
            (theirs,) = (each for each in decode_controls(waiter.controls) if each.key == limit.key)
            at, size = max((job.enqueued_at, limit.number), (waiter.enqueued_at, theirs.number))
            old_size, revised_at = self._revision(limit)
            if theirs != limit and revised_at < at:
                self.kv.set(limit.key, f"{size} {at}", REVISION_TTL)
                return size > (old_size if waiter.enqueued_at <= revised_at else theirs.number)
        return False

    def _revision(self, limit: L) -> tuple[int, int]:
        size, revised_at = (self.kv.get(limit.key) or "0 -1").split()
        return int(size), int(revised_at)

    @cached_property
    def _compared(self) -> set[L]:
        return set()


class SlotRule(LimitRule[L]):
    """A job holds one of its limit's slots for as long as it runs."""

    @abstractmethod
    def size(self, limit: L, enqueued_at: int) -> int:
        """How many slots the limit has, for a job that was dispatched then."""

    def preload(self, controls: Sequence[L]) -> None:
        missing = {limit.key: 0 for limit in controls if limit.key not in self._held}
        sql = "SELECT key, held FROM forj_slots WHERE queue = ? AND key {}"
        self._held.update(missing | dict(self.transaction.look_up(sql, self.queue, missing)))
        self.kv.preload(missing)

    def room(self, limit: L, enqueued_at: int = 0) -> int:
        return self.size(limit, enqueued_at) - self.held(limit)

    def start(self, control: L, job: Job) -> None:
        self._set_held(control, self.held(control) + 1)

    def moved(self, control: L, job: Job, from_state: State, to_wake: Counter[str]) -> None:
        super().moved(control, job, from_state, to_wake)
        if from_state == "running":
            self._set_held(control, max(self.held(control) - 1, 0))
            room = self.room(control, job.enqueued_at)
            to_wake[control.key] = max(to_wake[control.key] + 1, min(room, MOST_WOKEN))

    def held(self, limit: L) -> int:
        if limit.key not in self._held:
            self.preload([limit])
        return self._held[limit.key]

    @cached_property
    def _held(self) -> dict[str, int]:
        return {}

    def _set_held(self, limit: L, held: int) -> None:
        self._held[limit.key] = held
        if held:
            sql = "INSERT INTO forj_slots VALUES (?, ?, ?) ON CONFLICT (queue, key) "
            self.write(f"{sql} DO UPDATE SET held = excluded.held", limit.key, held)
        else:
            self.write("DELETE FROM forj_slots WHERE queue = ? AND key = ?", limit.key)
