"""A job's history, as operators read it.

A retry or a restart gives a job a fresh budget, so its handler counts attempts from 1 again. Here
each also has a `number`, which goes on counting.
"""

from typing import Any

from forj.core.records import ENDED_STATUSES, AttemptRecord, JobRecord, timestamp
from forj.drivers.protocol.rules import KILLER_ERROR

_SPENDING = ("succeeded", "retried", "failed")
_ENDING = ("failed", "cancelled", "expired")


def describe_attempts(record: JobRecord) -> dict[str, Any]:
    """`next_attempt` is the one that runs or is awaited, or None if the job has ended."""
    attempts, counter = [], _Counter()
    for entry in record.history:
        if entry.outcome != "expired":  # which was no attempt
            attempts.append(counter.next(entry.attempt) | _describe(entry))
        counter.previous = entry
    following = None if record.status in ENDED_STATUSES else counter.next(record.attempts_spent + 1)
    return {"attempts": attempts, "next_attempt": following}


def _describe(entry: AttemptRecord) -> dict[str, Any]:
    return {
        "outcome": entry.outcome,
        "error": entry.error,
        "worker": entry.worker,
        "started_at": timestamp(entry.started_at),
        "duration_s": (entry.ended_at - entry.started_at) / 1_000,
        "traceback": entry.traceback,
        "logs": entry.logs,
    }


class _Counter:
    def __init__(self) -> None:
        self.previous: AttemptRecord | None = None
        self._earlier = 0  # the attempts of earlier budgets
        self._number = 0

    def next(self, attempt: int) -> dict[str, Any]:
        """It `is_resumed` after a snooze, a lost lease and the like, which spend no attempt."""
        is_fresh = self.previous is not None and _has_fresh_budget(attempt, self.previous)
        if is_fresh:
            self._earlier = self._number
        last, self._number = self._number, self._earlier + attempt
        return {
            "attempt": attempt,
            "number": self._number,
            "has_fresh_budget": is_fresh,
            "is_resumed": self._number == last,
        }


def _has_fresh_budget(attempt: int, previous: AttemptRecord) -> bool:
    has_ended = previous.outcome in _ENDING or previous.error == KILLER_ERROR
    return has_ended or attempt < previous.attempt + (previous.outcome in _SPENDING)
