"""What one queue keeps beside its jobs, within one transaction."""

from collections.abc import Iterable
from typing import Any

from forj.core.controls import Term, parse_term
from forj.drivers.protocol import STEP
from forj.drivers.sql.database import Transaction
from forj.drivers.sql.transitions import Job


class Registers:
    """It remembers what it has read, since many jobs ask about one limit."""

    expired_notes = "SELECT name FROM forj_notes WHERE queue = ? AND expires_at <= ? LIMIT ?"

    def __init__(self, transaction: Transaction, queue: str) -> None:
        self._transaction = transaction
        self._queue = queue
        self._now = transaction.now
        self._notes: dict[str, str | None] = {}
        self._held: dict[str, int] = {}
        self._starts: dict[str, tuple[int, int, int]] = {}

    def load_notes(self, names: Iterable[str]) -> None:
        missing = dict.fromkeys(name for name in names if name not in self._notes)
        sql = "SELECT name, text, expires_at FROM forj_notes WHERE queue = ? AND name {}"
        rows = self._transaction.look_up(sql, self._queue, missing)
        self._notes |= missing
        self._notes |= {name: text for name, text, end in rows if end is None or end > self._now}

    def note(self, name: str) -> str | None:
        if name not in self._notes:
            self.load_notes([name])
        return self._notes[name]

    def set_note(self, name: str, text: str | None, lifetime: int = 0) -> None:
        self._notes[name] = text
        self._write("DELETE FROM forj_notes WHERE queue = ? AND name = ?", name)
        if text is not None:
            expires_at = self._now + lifetime if lifetime else None
            self._write("INSERT INTO forj_notes VALUES (?, ?, ?, ?)", name, text, expires_at)

    def take_note(self, name: str, text: str, lifetime: int) -> str:
        """Set a note unless there is one, and return what it then reads."""
        if (found := self.note(name)) is None:
            self.set_note(name, text, lifetime)
        return found or text

    def drop_expired_notes(self) -> int:
        expired = self._read(self.expired_notes, self._now, STEP)
        for (name,) in expired:
            self.set_note(name, None)
        return len(expired)

    def load_held(self, keys: Iterable[str]) -> None:
        missing = dict.fromkeys((key for key in keys if key not in self._held), 0)
        sql = "SELECT key, held FROM forj_slots WHERE queue = ? AND key {}"
        self._held |= missing | dict(self._transaction.look_up(sql, self._queue, missing))

    def held(self, key: str) -> int:
        if key not in self._held:
            self.load_held([key])
        return self._held[key]

    def add_held(self, key: str, change: int) -> None:
        held = self._held[key] = max(self.held(key) + change, 0)
        if not held:
            self._write("DELETE FROM forj_slots WHERE queue = ? AND key = ?", key)
            return
        self._write(
            "INSERT INTO forj_slots VALUES (?, ?, ?) "
            "ON CONFLICT (queue, key) DO UPDATE SET held = excluded.held",
            key,
            held,
        )

    def starts(self, rate: Term) -> tuple[int, int, int]:
        """How many starts lie within the rate's period, and the times of the first and the last."""
        if rate.key not in self._starts:
            sql = "DELETE FROM forj_starts WHERE queue = ? AND key = ? AND at < ?"
            self._write(sql, rate.key, self._now - rate.period)
            first = self._start(rate.key, "ASC")
            last = first and self._start(rate.key, "DESC")
            found = (last[1] - first[1] + 1, first[0], last[0]) if first and last else (0, 0, 0)
            self._starts[rate.key] = found
        return self._starts[rate.key]

    def add_start(self, rate: Term) -> None:
        count, first_at, last_at = self.starts(rate)
        at = max(last_at, self._now)  # never before the last, even if the clock has been set back
        self._starts[rate.key] = (count + 1, first_at or at, at)
        last = "SELECT number FROM forj_starts WHERE queue = ? AND key = ? ORDER BY at DESC"
        number = f"coalesce(({last}, number DESC LIMIT 1), 0) + 1"
        sql = f"INSERT INTO forj_starts VALUES (?, ?, ?, {number})"
        self._write(sql, rate.key, at, self._queue, rate.key)

    def arm(self, term: Term, due_at: int) -> None:
        """Set a limit's timer, unless it is already set for sooner."""
        self._write(
            "INSERT INTO forj_timers AS timer VALUES (?, ?, ?) ON CONFLICT (queue, term) "
            "DO UPDATE SET due_at = excluded.due_at WHERE excluded.due_at < timer.due_at",
            str(term),
            due_at,
        )

    def pop_due_timer(self) -> Term | None:
        sql = "SELECT term FROM forj_timers WHERE queue = ? AND due_at <= ? ORDER BY due_at LIMIT 1"
        for (term,) in self._read(sql, self._now):
            self._write("DELETE FROM forj_timers WHERE queue = ? AND term = ?", term)
            return parse_term(term)
        return None

    def next_timer_in(self) -> int | None:
        return self._wait("SELECT min(due_at) FROM forj_timers WHERE queue = ?")

    def add_chore(self, name: str, wait: int = 0) -> None:
        sql = (
            "INSERT INTO forj_chores (queue, name, due_at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        )
        self._write(sql, name, self._now + wait)

    def add_relay(self, job: Job) -> None:
        self._write(
            "INSERT INTO forj_chores SELECT ?, ?, ?, ?, header, result FROM forj_bodies "
            "WHERE seq = ? ON CONFLICT DO NOTHING",
            f"{job.state} {job.id}",
            self._now,
            job.state,
            job.seq,
        )

    def due_chores(self, limit: int) -> list[Any]:
        return self._read(
            "SELECT name, state, header, result FROM forj_chores "
            "WHERE queue = ? AND due_at <= ? ORDER BY due_at LIMIT ?",
            self._now,
            limit,
        )

    def postpone_chore(self, name: str, wait: int | None) -> None:
        """None is for ever."""
        if wait is None:
            self._write("DELETE FROM forj_chores WHERE queue = ? AND name = ?", name)
        else:
            sql = "UPDATE forj_chores SET due_at = ? WHERE queue = ? AND name = ?"
            self._transaction.execute(sql, (self._now + wait, self._queue, name))

    def next_chore_in(self) -> int | None:
        return self._wait("SELECT min(due_at) FROM forj_chores WHERE queue = ?")

    def count_relays(self) -> int:
        return int(self._read("SELECT count(state) FROM forj_chores WHERE queue = ?")[0][0])

    def _start(self, key: str, order: str) -> tuple[int, int] | None:
        rows = self._read(
            "SELECT at, number FROM forj_starts WHERE queue = ? AND key = ? "
            f"ORDER BY at {order}, number {order} LIMIT 1",
            key,
        )
        return (rows[0][0], rows[0][1]) if rows else None

    def _wait(self, sql: str) -> int | None:
        ((due_at,),) = self._read(sql)
        return None if due_at is None else max(int(due_at) - self._now, 0)

    def _read(self, sql: str, *parameters: object) -> list[Any]:
        """The first parameter is always the queue."""
        return self._transaction.query(sql, (self._queue, *parameters))

    def _write(self, sql: str, *parameters: object) -> None:
        self._transaction.execute(sql, (self._queue, *parameters))
