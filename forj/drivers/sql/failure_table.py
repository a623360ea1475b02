"""The index of a queue's failed jobs, and their counts by cause and by message.

Only a job that enters or leaves the state "failed" touches it, and the queue is locked then.
"""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from forj.drivers.causes import failure_keys
from forj.drivers.formats import older_format
from forj.drivers.protocol.inspection import FailureCount, Failures, Page
from forj.drivers.protocol.rules import PAGE_SIZE
from forj.drivers.sql.database import FOREVER, QueueRows
from forj.drivers.sql.transitions import Job


def _ends_of(column: str) -> str:
    """The last three fields of a `FailureCount`, for the row `tally`. Each takes one seek."""
    own = f"FROM forj_failures WHERE queue = tally.queue AND {column} = tally.{column}"
    first = f"{own} ORDER BY failed_at, seq LIMIT 1"
    last = f"{own} ORDER BY failed_at DESC, seq DESC LIMIT 1"
    return (
        f"(SELECT failed_at {first}), (SELECT failed_at {last}), "
        f"(SELECT id FROM forj_jobs WHERE seq = (SELECT seq {last}))"
    )


_MESSAGES = f"SELECT message, jobs, 1, {_ends_of('message')} FROM forj_cause_messages AS tally"


class FailureTable(QueueRows):
    def add(self, jobs: Sequence[Job]) -> None:
        among, values = self.transaction.among([job.seq for job in jobs])
        sql = f"SELECT seq, name FROM forj_jobs WHERE seq {among}"
        names = dict(self.transaction.query(sql, values))
        rows, changes = [], Counter[tuple[str, str]]()
        for job in jobs:
            name = names[job.seq]
            keys = failure_keys(name, job.history)
            rows.append((job.seq, self.queue, name, job.tenant, *keys, job.changed_at))
            changes[keys] += 1
        sql = "INSERT INTO forj_failures VALUES (?, ?, ?, ?, ?, ?, ?)"
        self.transaction.execute_many(sql, rows)
        self._count(changes)

    def remove(self, seqs: Sequence[int]) -> None:
        among, values = self.transaction.among(seqs)
        theirs = f"FROM forj_failures WHERE seq {among}"
        changes = Counter[tuple[str, str]]()
        changes.subtract(
            map(tuple, self.transaction.query(f"SELECT cause, message {theirs}", values))
        )
        self.transaction.execute(f"DELETE {theirs}", values)
        self._count(changes)

    def places(self, path: Failures, last: Sequence[Any] | None, limit: int) -> list[Any]:
        """Each job's seq and the time that it failed, after those of the last page's last job."""
        self._require_index()
        seq, failed_at = last or (FOREVER, FOREVER)
        return self.read(
            f"SELECT seq, failed_at FROM forj_failures WHERE queue = ? AND {path.by} = ? "
            "AND (failed_at, seq) < (?, ?) ORDER BY failed_at DESC, seq DESC LIMIT ?",
            *(path.key, failed_at, seq, limit),
        )

    def causes(self, cursor: str | None) -> Page[FailureCount]:
        self._require_index()
        rows = self.read(
            f"SELECT cause, jobs, messages, {_ends_of('cause')} FROM forj_causes AS tally "
            "WHERE queue = ? AND cause > ? ORDER BY cause LIMIT ?",
            *(cursor or "", PAGE_SIZE),
        )
        counts = list(map(FailureCount._make, rows))
        return Page(counts, counts[-1].key if len(counts) == PAGE_SIZE else None, self.now)

    def messages(self, cause: str, cursor: str | None, limit: int) -> Page[FailureCount]:
        self._require_index()
        jobs, message = json.loads(cursor) if cursor else (FOREVER, "")
        rows = self.read(
            f"{_MESSAGES} WHERE queue = ? AND cause = ? AND (jobs, message) < (?, ?) "
            "ORDER BY jobs DESC, message DESC LIMIT ?",
            *(cause, jobs, message, limit + 1),
        )
        counts = list(map(FailureCount._make, rows[:limit]))
        following = json.dumps([counts[-1].jobs, counts[-1].key]) if rows[limit:] else None
        return Page(counts, following, self.now)

    def message(self, key: str) -> Page[FailureCount]:
        self._require_index()
        rows = self.read(f"{_MESSAGES} WHERE queue = ? AND message = ?", key)
        return Page(list(map(FailureCount._make, rows)), None, self.now)

    def _count(self, changes: Counter[tuple[str, str]]) -> None:
        """`changes` are by cause and message. A count that comes to 0 loses its row."""
        sql = "SELECT message, jobs FROM forj_cause_messages WHERE queue = ? AND message {}"
        stored = dict(self.transaction.look_up(sql, self.queue, [key for _, key in changes]))
        jobs, messages, kept = Counter[str](), Counter[str](), []
        for (cause, message), change in changes.items():
            total = stored.get(message, 0) + change
            jobs[cause] += change
            messages[cause] += (total > 0) - (message in stored)
            if total > 0:
                kept.append((self.queue, message, cause, total))
        self.transaction.execute_many(
            "DELETE FROM forj_cause_messages WHERE queue = ? AND message = ?",
            [(self.queue, message) for message in stored],
        )
        self.transaction.execute_many("INSERT INTO forj_cause_messages VALUES (?, ?, ?, ?)", kept)
        for cause, change in jobs.items():
            self.write(
                "INSERT INTO forj_causes AS tally VALUES (?, ?, ?, ?) ON CONFLICT (queue, cause) "
                "DO UPDATE SET jobs = tally.jobs + excluded.jobs, "
                "messages = tally.messages + excluded.messages",
                *(cause, change, messages[cause]),
            )
            if change < 0:
                sql = "DELETE FROM forj_causes WHERE queue = ? AND cause = ? AND jobs = 0"
                self.write(sql, cause)

    def _require_index(self) -> None:
        if self.transaction.is_outdated:
            raise older_format("the store", 1)
