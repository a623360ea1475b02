"""How a job moves between states. `redis/lua/lib/transitions.lua` is the same machine."""

from dataclasses import dataclass

from forj.core.bounds import MAX_HISTORY
from forj.core.records import ENDED_STATES, Outcome, State, compact_json
from forj.drivers.protocol.jobs import Settlement
from forj.drivers.protocol.journal import Awaited
from forj.drivers.protocol.rules import (
    EXPIRED_ERROR,
    EXPIRY_ERROR,
    FAIL_AFTER_LOSSES,
    KILLER_ERROR,
    LOST_ERROR,
    SUSPECT_AFTER_LOSSES,
    SUSPENDED,
)
from forj.drivers.sql.turns import position_of


@dataclass(slots=True)
class Job:
    """A row of `forj_jobs`, in the order that it is selected."""

    seq: int  # dispatch order
    id: str
    tenant: str | None
    priority: int
    enqueued_at: int
    controls: str
    lane: int  # see turns.py
    state: State
    position: int  # within its state: a priority or a lane, or a due, lease or end time
    changed_at: int
    due_at: int
    attempts: int
    losses: int  # of leases, in a row
    unknown_since: int  # when a worker first had no handler for it, or 0
    cancelling: int  # 1 once someone has asked to cancel it while it runs
    token: str  # of its claim; or, while it is parked, the key that it waits for; or see SUSPENDED
    progress: str
    history: str

    @property
    def is_suspect(self) -> bool:
        return self.losses >= SUSPECT_AFTER_LOSSES

    def is_held_by(self, token: str) -> bool:
        return self.state == "running" and self.token == token

    def make_ready(self, since: int) -> None:
        if self.is_suspect:
            self._enter("suspect", self.priority, since)
        else:
            self._enter("waiting", position_of(self.priority, self.lane), since)

    def park(self, key: str) -> None:
        self._enter("parked", self.priority, self.changed_at)
        self.token = key

    def postpone(self, due_at: int) -> None:
        self.due_at = due_at
        self._enter("delayed", due_at, self.changed_at)

    def start(self, token: str, lease: int, now: int) -> None:
        self._enter("running", now + lease, now)
        self.token = token

    def settle(self, settlement: Settlement, now: int) -> None:
        outcome = settlement.outcome
        if outcome == "suspended":  # or a thousand steps would push every error out of the history
            earlier, _, last = self.history[:-1].rpartition("\n")
            if ',"suspended",' in last and last.endswith(",{}]"):
                self.history = earlier and earlier + "\n"
        self._record(outcome, settlement.detail, now)
        if outcome in ("succeeded", "retried", "failed"):
            self.attempts += 1
        if outcome not in ("interrupted", "deferred"):
            self.losses = 0  # it ran to an end without killing its process
        self.unknown_since = (self.unknown_since or now) if outcome == "deferred" else 0

        if outcome == "succeeded" or outcome == "failed":
            self._end(outcome, now)
        elif outcome == "cancelled" or self.cancelling:
            self._end("cancelled", now)
        elif settlement.delay == 0:
            self.make_ready(now)
        else:
            self.due_at = now + settlement.delay
            self._enter("retrying" if outcome == "retried" else "delayed", self.due_at, now)
            if outcome == "suspended":
                self.token = f"{SUSPENDED}{Awaited.decode(settlement.result).length}"

    def wake_if_ready(self, length: int, is_urgent: bool, now: int) -> bool:
        """Its journal has this length. If it is suspended, and has what it waits for, ready it."""
        if self.state != "delayed" or not self.token.startswith(SUSPENDED):
            return False
        if not is_urgent and length < int(self.token.removeprefix(SUSPENDED)):
            return False
        self.due_at = now
        self.make_ready(now)
        return True

    def lose(self, max_attempts: int, now: int) -> None:
        """Its lease has run out. That spends an attempt only for a message, with `max_attempts`."""
        if max_attempts:
            self._record("lost", compact_json({"error": EXPIRED_ERROR}), now)
            self.attempts += 1
            is_last = self.attempts >= max_attempts
        else:
            self.losses += 1
            is_last = self.losses >= FAIL_AFTER_LOSSES
            error = KILLER_ERROR if is_last else LOST_ERROR
            self._record("lost", compact_json({"error": error}), now)

        if self.cancelling:
            self._end("cancelled", now)
        elif is_last:
            self._end("failed", now)
        else:
            self.make_ready(now)

    def fail(self, error: str, now: int) -> None:
        """Fail a job without running it."""
        self._record("failed", compact_json({"error": error}), now)
        self._end("failed", now)

    def expire(self, now: int) -> None:
        self.token = ""  # which is a key if it is parked, and no worker's
        self._record("expired", compact_json({"error": EXPIRY_ERROR}), now)
        self._end("cancelled", now)

    def cancel(self, now: int) -> bool:
        if self.state in ENDED_STATES:
            return False
        if self.state == "running":
            self.cancelling = 1
        else:
            self._end("cancelled", now)
        return True

    def retry(self, now: int) -> None:
        self.attempts = self.losses = self.unknown_since = 0
        self.make_ready(now)

    def restart(self, now: int) -> None:
        self.due_at = now
        self.retry(now)

    def expedite(self, now: int) -> bool:
        is_early = self.state in ("delayed", "retrying") and self.due_at > now
        if not is_early or self.token.startswith(SUSPENDED):
            return False
        self.due_at = now
        self.make_ready(now)
        return True

    def _end(self, state: State, now: int) -> None:
        self._enter(state, now, now)
        self.cancelling = 0

    def _enter(self, state: State, position: int, now: int) -> None:
        self.state, self.position, self.changed_at, self.token = state, position, now, ""

    def _record(self, outcome: Outcome, detail: str, now: int) -> None:
        if self.history.count("\n") >= MAX_HISTORY:
            self.history = self.history.partition("\n")[2]
        self.history += (
            f'[{self.attempts + 1},"{outcome}",{self.changed_at},{now},"{self.token}",{detail}]\n'
        )
