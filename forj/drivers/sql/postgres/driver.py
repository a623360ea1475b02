"""The SQL driver on Postgres. A push, a renewal and the usual exchange are one round trip each."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from forj.core.controls import parse_controls
from forj.core.records import decode_header
from forj.drivers.formats import FORMAT_VERSION
from forj.drivers.protocol import (
    Claim,
    ClaimedJob,
    Duplicate,
    Exchange,
    Lease,
    NewJob,
    Renewal,
    Retention,
    Settlement,
    Spread,
    SpreadOutcome,
    Swap,
)
from forj.drivers.sql.driver import SqlDriver
from forj.drivers.sql.postgres.database import PostgresDatabase
from forj.drivers.sql.postgres.dialect import (
    FOLD,
    PostgresBrowser,
    PostgresQueue,
    minding_twins,
    push_statements,
)
from forj.drivers.sql.postgres.pool import Pool
from forj.drivers.sql.postgres.pushes import decode_twins, encode_jobs
from forj.drivers.sql.postgres.schema import in_schema
from forj.drivers.urls import StoreUrl

_ENTER = f"forj.enter(?, {FORMAT_VERSION}, ?)"
_EXCHANGE = f"SELECT * FROM forj.exchange(?, ?, ?, ?, {_ENTER}, ?, ?, ?, ?, ?, ?, ?)"
_RENEW = f"SELECT forj.renew(?, ?, ?, ?, ?, {_ENTER})"
_BEGIN_UNLOCKED = (f"SELECT forj.enter('', {FORMAT_VERSION}, 'none')", ())
# Whether the schema is there; then what tells one database from every other, and any role may read.
_IDENTITY = (
    "SELECT concat_ws(' ', EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}'), "
    "extract(epoch FROM pg_postmaster_start_time()), current_database())"
)
# Bytes in and hex out, so that neither the connection's encoding nor its adapters matter.
_JOINED_PUSH = (
    "SELECT encode(convert_to(forj.push(convert_from(%(queue)s, 'UTF8'), "
    f"CAST(convert_from(%(rows)s, 'UTF8') AS jsonb), %(data)s, forj.clock({FORMAT_VERSION})), "
    "'UTF8'), 'hex')"
)

_DELTAS_PER_FOLD = 500  # so that counting stays quick while no worker trims
_LONGEST_BOOKMARK = 1.0

_RISKS = {
    "fsync": "a power cut can lose jobs",
    "synchronous_commit": "a crash can lose the last jobs that were dispatched",
    "autovacuum": "the queue's tables grow, and claims slow down, until someone vacuums them",
}


@dataclass
class _Bookmark:
    """Where a backlog was left, so that the next claim need not step over dead index entries.

    A job that comes to wait behind it, such as a retry, is seen once it has expired. It lasts 20
    times as long as the look from the very start took, so those take 5% of the time at most.
    """

    expires_at: float
    clock: int = 0
    last_seqs: dict[int, int] = field(default_factory=dict)  # by priority


class PostgresDriver(SqlDriver):
    queue_class = PostgresQueue
    browser_class = PostgresBrowser
    known_identity: str | None = None

    def __init__(self, url: StoreUrl) -> None:
        self.pool = Pool(url)
        self._postgres = PostgresDatabase(self.pool)
        self.identity_sql = _IDENTITY.format(schema=self.pool.schema)
        self._bookmarks: dict[str, _Bookmark] = {}
        super().__init__(self._postgres)

    def check(self, queue: str) -> list[str]:
        super().check(queue)
        sql = f"SELECT {', '.join(['current_setting(?)'] * len(_RISKS))}"
        values = self._postgres.call((sql, list(_RISKS)))
        warnings = [
            f"{self.pool.name} has {setting} = off, so {risk}; set it to on"
            for (setting, risk), value in zip(_RISKS.items(), values, strict=True)
            if value == "off"
        ]
        if pending := self._postgres.format_status().pending:
            warnings.append(
                f"{self.pool.name} lacks this build's version of {', '.join(pending)}; "
                "run `bin/app queue:migrate`"
            )
        return warnings

    def push(self, queue: str, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        if random.randrange(_DELTAS_PER_FOLD) < len({None, *(job.header.tenant for job in jobs)}):
            self._postgres.call(_BEGIN_UNLOCKED, (FOLD, [queue]))
        with minding_twins(jobs):
            if any(job.controls and parse_controls(job.controls).limits for job in jobs):
                return super().push(queue, jobs)
            return decode_twins(
                *self._postgres.call(_BEGIN_UNLOCKED, *push_statements(queue, jobs))
            )

    def exchange(self, queue: str, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        bookmark = self._bookmarks.pop(queue, None)
        successes = {each.id for each in settlements if each.outcome == "succeeded"}
        if claim.is_repeat or claim.only or len(successes) < len(settlements):
            return super().exchange(queue, settlements, claim)
        began = time.monotonic()
        if bookmark is None or bookmark.expires_at <= began:
            bookmark = _Bookmark(expires_at=0.0)
        settled, numbers, ids, headers, payloads, now, next_due_at, next_chore_at = self._exchange(
            queue, settlements, claim, bookmark
        )
        if ids is None:
            done = set(settled)
            return super().exchange(queue, [s for s in settlements if s.id not in done], claim)

        claimed = []
        rows = sorted(zip(numbers, ids, headers, payloads, strict=True)) if ids else []
        for (priority, seq, attempts, ready_at, unknown_since), job_id, header, payload in rows:
            bookmark.last_seqs[priority] = seq
            waited, unknown_for = max(now - ready_at, 0), unknown_since and now - unknown_since
            header = decode_header(header)
            claimed.append(
                ClaimedJob(job_id, header, payload, attempts + 1, waited, False, unknown_for)
            )
        if len(claimed) == claim.limit and next_due_at == now:
            life = min(20 * (time.monotonic() - began), _LONGEST_BOOKMARK)
            bookmark.expires_at, bookmark.clock = bookmark.expires_at or began + life, now
            self._bookmarks[queue] = bookmark
        return Exchange(claimed, [], [], False, _wait(next_due_at, now), _wait(next_chore_at, now))

    def renew(self, queue: str, leases: Sequence[Lease], lease: int) -> Renewal:
        renewal = Renewal([], [])
        if not leases:
            return renewal
        ordered = sorted(leases)  # as an exchange locks them, so that the two cannot deadlock
        columns = map(list, zip(*ordered, strict=True))
        (answers,) = self._postgres.call((_RENEW, (queue, *columns, lease, queue, "none")))
        cancelling = dict(zip(ordered, answers, strict=True))
        renewal.refused.extend(held for held in leases if cancelling[held] is None)
        renewal.cancelled.extend(held for held in leases if cancelling[held])
        return renewal

    def replay(self, queue: str, ids: Sequence[str]) -> list[str]:
        self._bookmarks.pop(queue, None)
        with minding_twins():
            return super().replay(queue, ids)

    def swap_all(
        self, queue: str, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None:
        with minding_twins(jobs):
            return super().swap_all(queue, swaps, jobs)

    def spread(self, home: str, spread: Spread, jobs: Sequence[NewJob]) -> SpreadOutcome:
        if random.randrange(_DELTAS_PER_FOLD) == 0:
            self._postgres.call(_BEGIN_UNLOCKED, *((FOLD, [queue]) for queue in spread.queues))
        return super().spread(home, spread, jobs)

    def trim(self, queue: str, retention: Retention) -> int:
        self._postgres.call(_BEGIN_UNLOCKED, (FOLD, [queue]))
        return super().trim(queue, retention)

    def recognises(self, identity: str) -> bool:
        (own,) = self._postgres.call(_BEGIN_UNLOCKED, (self.identity_sql, ()))
        self.known_identity = own
        return bool(own.partition(" ")[2] == identity.partition(" ")[2])

    def push_sql(self, queue: str, jobs: Sequence[NewJob]) -> tuple[str, dict[str, object]]:
        rows, data = encode_jobs(jobs, pins_twins=True)
        values: dict[str, object] = {"queue": queue.encode(), "rows": rows.encode(), "data": data}
        return in_schema(_JOINED_PUSH, self.pool.schema), values

    def read_twins(self, answer: str) -> dict[int, Duplicate]:
        return decode_twins(bytes.fromhex(answer).decode())

    def _exchange(
        self, queue: str, settlements: Sequence[Settlement], claim: Claim, bookmark: _Bookmark
    ) -> list[Any]:
        done = sorted(settlements)
        priorities = sorted(bookmark.last_seqs)
        parameters = (
            *(queue, claim.token, claim.limit, claim.lease, queue, "shared"),
            [each.id for each in done],
            [each.token for each in done],
            [each.result.hex() for each in done],
            [each.detail for each in done],
            bookmark.clock,
            priorities,
            [bookmark.last_seqs[priority] for priority in priorities],
        )
        return self._postgres.call((_EXCHANGE, parameters))


def _wait(due_at: int | None, now: int) -> int | None:
    return None if due_at is None else max(due_at - now, 0)
