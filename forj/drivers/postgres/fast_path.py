"""Postgres's fast path: one round trip, which workers make side by side. See `fast_path.sql`.

It takes only jobs that have no controls but a continuation, so a new one never has to touch it:

- It settles first attempts that succeeded, and records their continuations.
- It starts the next waiting jobs, if none of them has other controls, nothing has fallen due, and
  no tenant is paused.

Everything else goes to the shared SQL. docs/architecture.md has the measurement that keeps it here.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from forj.core.records import decode_header
from forj.drivers.postgres.database import ENTER, PostgresDatabase
from forj.drivers.postgres.session import Statement
from forj.drivers.protocol.jobs import Claim, ClaimedJob, Exchange, Settlement
from forj.drivers.sql.database import Transaction
from forj.drivers.sql.turns import Served

_EXCHANGE = f"SELECT * FROM forj.exchange(?, ?, ?, ?, {ENTER}, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_LONGEST_BOOKMARK = 1.0
_MOST_LANES = 256  # with a bookmark. Where there are more, each has few dead entries.


@dataclass
class _Bookmark:
    """Where the last claim ended, so that the next need not step over dead index entries.

    A job that comes to wait ahead of it, such as a retry, is seen once it has expired. It lasts 20
    times as long as a claim from the very start took, so those take 5% of the time at most.
    """

    expires_at: float = 0.0
    clock: int = 0
    last_seqs: dict[int, int] = field(default_factory=dict)  # by a lane's position


class FastPath:
    def __init__(self, database: PostgresDatabase, queue: str, served: Served) -> None:
        self._served = served
        self._database = database
        self._queue = queue
        self._bookmark = _Bookmark()

    def forget_bookmark(self) -> None:
        self._bookmark = _Bookmark()

    def exchange(
        self, settlements: Sequence[Settlement], claim: Claim
    ) -> tuple[Exchange | None, Sequence[Settlement]]:
        """Returns the answer; or None, and the settlements that are left for the shared SQL."""
        began = time.monotonic()
        bookmark = self._bookmark if self._bookmark.expires_at > began else _Bookmark()
        self.forget_bookmark()
        successes = {each.id for each in settlements if each.outcome == "succeeded"}
        if claim.is_repeat or claim.only or len(successes) < len(settlements):
            return None, settlements

        row = self._database.call(self._statement(settlements, claim, bookmark))
        answer = self._read(row, claim, bookmark, began)
        done = set(row[0])
        return answer, [] if answer else [each for each in settlements if each.id not in done]

    def claim_within(self, transaction: Transaction, claim: Claim) -> Exchange | None:
        """For the shared SQL, once it has settled what this could not. It saves it many trips."""
        bookmark, began = _Bookmark(), time.monotonic()
        (row,) = transaction.query(*self._statement((), claim, bookmark))
        return self._read(row, claim, bookmark, began)

    def _read(
        self, row: Sequence[Any], claim: Claim, bookmark: _Bookmark, began: float
    ) -> Exchange | None:
        _, numbers, ids, headers, payloads, now, next_due_at, next_task_at = row
        if ids is None:
            return None

        claimed = []
        rows = sorted(zip(numbers, ids, headers, payloads, strict=True)) if ids else []
        for (_, lane, seq, attempts, ready_at, unknown_since), job_id, header, payload in rows:
            if lane in bookmark.last_seqs or len(bookmark.last_seqs) < _MOST_LANES:
                bookmark.last_seqs[lane] = seq
            waited, unknown_for = max(now - ready_at, 0), unknown_since and now - unknown_since
            header = decode_header(header)
            claimed.append(
                ClaimedJob(job_id, header, payload, attempts + 1, waited, False, unknown_for)
            )
        self._served.note(row[0][1] for row in rows)
        if len(claimed) == claim.limit and next_due_at == now:  # there is a backlog
            life = min(20 * (time.monotonic() - began), _LONGEST_BOOKMARK)
            bookmark.expires_at = bookmark.expires_at or began + life
            bookmark.clock = now
            self._bookmark = bookmark
        waits = _wait(next_due_at, now), _wait(next_task_at, now)
        return Exchange(claimed, [], [], False, *waits)

    def _statement(
        self, settlements: Sequence[Settlement], claim: Claim, bookmark: _Bookmark
    ) -> Statement:
        done = sorted(settlements)
        lanes = sorted(bookmark.last_seqs)
        parameters = (
            *(self._queue, claim.token, claim.limit, claim.lease, self._queue, "shared"),
            [each.id for each in done],
            [each.token for each in done],
            [each.result.hex() for each in done],
            [each.detail for each in done],
            bookmark.clock,
            lanes,
            [bookmark.last_seqs[lane] for lane in lanes],
            list(self._served.values()),
            claim.fewest_lanes,
        )
        return _EXCHANGE, parameters


def _wait(due_at: int | None, now: int) -> int | None:
    return None if due_at is None else max(due_at - now, 0)
