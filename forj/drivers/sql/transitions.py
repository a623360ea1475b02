"""How a job moves between states. `redis/lua/transitions.lua` is the same machine."""

from dataclasses import dataclass

from forj.core.bounds import MAX_HISTORY
from forj.core.records import Outcome, State, compact_json
from forj.drivers.protocol import (
    EXPIRED_ERROR,
    FAIL_AFTER_LOSSES,
    KILLER_ERROR,
    LOST_ERROR,
    SUSPECT_AFTER_LOSSES,
    Settlement,
)

ENDED = ("succeeded", "failed", "cancelled")


@dataclass(slots=True)
class Job:
    """A row of `forj_jobs`, in the order that it is selected."""

    seq: int
    id: str
    tenant: str | None
    priority: int
    enqueued_at: int
    controls: str
    state: State
    position: int
    changed_at: int
    due_at: int
    attempts: int
    losses: int
    unknown_since: int
    cancelling: int
    token: str
    progress: str
    history: str

    def is_held_by(self, token: str) -> bool:
        return self.state == "running" and self.token == token

    def make_ready(self, since: int) -> None:
        state: State = "suspect" if self.losses >= SUSPECT_AFTER_LOSSES else "waiting"
        self._enter(state, self.priority, since)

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

    def lose(self, now: int) -> None:
        self.losses += 1
        is_killer = self.losses >= FAIL_AFTER_LOSSES
        self._record(
            "lost", compact_json({"error": KILLER_ERROR if is_killer else LOST_ERROR}), now
        )
        if self.cancelling:
            self._end("cancelled", now)
        elif is_killer:
            self._end("failed", now)
        else:
            self.make_ready(now)

    def expire(self, max_attempts: int, now: int) -> None:
        self._record("lost", compact_json({"error": EXPIRED_ERROR}), now)
        self.attempts += 1
        if self.attempts >= max_attempts:
            self._end("failed", now)
        else:
            self.make_ready(now)

    def cancel(self, now: int) -> bool:
        if self.state in ENDED:
            return False
        if self.state == "running":
            self.cancelling = 1
        else:
            self._end("cancelled", now)
        return True

    def replay(self, now: int) -> None:
        self.attempts = self.losses = self.unknown_since = 0
        self.make_ready(now)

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
