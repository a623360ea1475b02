"""SQLite's fast path. It moves jobs without making a `Job` of each, which is most of the cost.

It takes only jobs that have no controls but a continuation, so a new one never has to touch it:

- It settles first attempts that succeeded, and records their continuations.
- It starts the next waiting jobs, if none of them has other controls and no tenant is paused.

Everything else goes to the shared SQL. docs/architecture.md has the measurement that keeps it here.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from forj.core.records import decode_header
from forj.drivers.protocol.jobs import ClaimedJob, Settlement
from forj.drivers.protocol.rules import LARGE_CLAIM, ONLY_CONTINUES, PAUSED_TENANTS
from forj.drivers.sql.exchange import SqlExchange
from forj.drivers.sql.turns import WAITING

_IS_PLAIN = f"controls IN ('', '{ONLY_CONTINUES}')"
# The `+` keeps SQLite on the index of ids.
_FIRST_ATTEMPTS = (
    "SELECT id, seq, tenant, token, controls FROM forj_jobs "
    f"WHERE queue = ? AND id {{}} AND +state = 'running' AND {_IS_PLAIN} AND history = ''"
)
_SUCCEED = (
    "UPDATE forj_jobs SET state = 'succeeded', position = ?, changed_at = ?, token = '', "
    """attempts = 1, cancelling = 0, history = '[1,"succeeded",' || changed_at || ? WHERE seq """
)
_CONTINUE = (
    "INSERT OR IGNORE INTO forj_chores (queue, name, due_at, state, header, result) "
    "SELECT ?, 'succeeded ' || id, ?, 'succeeded', header, result "
    "FROM forj_jobs CROSS JOIN forj_bodies USING (seq) WHERE seq "
)
_FIRST_WAITING = "queue = ? AND state = 'waiting' ORDER BY position, seq LIMIT ?"
_HAS_CONTROLS = f"SELECT max(NOT {_IS_PLAIN}) FROM (SELECT controls FROM forj_jobs WHERE {{}})"
_NEXT = (
    "SELECT seq, tenant, id, attempts, changed_at, unknown_since, header, payload "
    "FROM forj_jobs CROSS JOIN forj_bodies USING (seq) WHERE {}"
)
_PLAIN_OF_LANE = _NEXT.format(
    f"{_IS_PLAIN} AND seq IN (SELECT seq FROM forj_jobs "
    "WHERE queue = ? AND state = 'waiting' AND position = ? ORDER BY seq LIMIT ?)"
)


class FastExchange(SqlExchange):
    def settle(self, settlements: Sequence[Settlement]) -> list[str]:
        transaction, now = self._queue.transaction, self._now
        ids = [each.id for each in settlements if each.outcome == "succeeded"]
        found = {row[0]: row for row in transaction.look_up(_FIRST_ATTEMPTS, self._queue.name, ids)}
        alike: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        others, results, tenants, continued = [], [], [], []
        for settlement in settlements:
            job_id, token, outcome, _, result, detail = settlement
            _, seq, tenant, holder, controls = found.pop(job_id, (None, 0, None, None, ""))
            if holder != token or outcome != "succeeded":
                others.append(settlement)
                continue
            alike[token, detail].append(seq)
            tenants.append(tenant)
            if controls:
                continued.append(seq)
            if result:
                results.append((result, seq))
        for (token, detail), seqs in alike.items():
            among, values = transaction.among(seqs)
            history_end = f',{now},"{token}",{detail}]\n'
            transaction.execute(_SUCCEED + among, (now, now, history_end, *values))
        self._jobs.save_results(results)
        if continued:
            among, values = transaction.among(continued)
            transaction.execute(_CONTINUE + among, (self._queue.name, now, *values))
        self._jobs.count_moves(tenants, "running", "succeeded")
        return super().settle(others) if others else []

    def _start_jobs(self) -> list[ClaimedJob]:
        claim, jobs, now = self._claim, self._jobs, self._now
        is_plain = claim.limit and not claim.takes_suspect and not claim.only
        rows = self._next_rows() if is_plain and not self._queue.kv.get(PAUSED_TENANTS) else None
        if rows is None:
            return super()._start_jobs()
        if rows:
            jobs.mark_running([row[0] for row in rows], claim.token, now + claim.lease)
            jobs.count_moves([row[1] for row in rows], "waiting", "running")
        claimed = []
        for _, _, job_id, spent, ready_at, unknown_since, header, payload in rows:
            waited, unknown_for = max(now - ready_at, 0), unknown_since and now - unknown_since
            fields = (job_id, decode_header(header), payload, spent + 1, waited, False, unknown_for)
            claimed.append(tuple.__new__(ClaimedJob, fields))  # quicker than its constructor
        return claimed

    def _next_rows(self) -> list[Any] | None:
        """None if any of the jobs has controls other than a continuation."""
        query, limit = self._queue.transaction.query, self._claim.limit
        has_lanes = self._jobs.has_lanes()
        if has_lanes and limit >= LARGE_CLAIM and (rows := self._rows_of_few_lanes()):
            return rows
        turns = self._jobs.in_turn(limit, self._served) if has_lanes else []
        test, values = _FIRST_WAITING, [self._queue.name, limit]
        if turns:
            among, seqs = self._queue.transaction.among([turn.seq for turn in turns])
            test, values = f"seq {among}", list(seqs)
        if query(_HAS_CONTROLS.format(test), values)[0][0]:
            return None
        rows = query(_NEXT.format(test), values)
        if not turns:
            return rows
        self._served.note(turn.position for turn in turns)
        by_seq = {row[0]: row for row in rows}
        return [by_seq[turn.seq] for turn in turns]

    def _rows_of_few_lanes(self) -> list[Any] | None:
        """None unless the next few lanes can each give their share."""
        transaction, count = self._queue.transaction, self._claim.fewest_lanes
        lanes = WAITING.next_lanes(transaction, self._queue.name, "waiting", count, self._served)
        rows: list[Any] = []
        for number, lane in enumerate(lanes):
            share = (self._claim.limit - len(rows)) // (len(lanes) - number)
            found = self._jobs.read(_PLAIN_OF_LANE, lane, share)
            if len(found) < share:
                return None
            rows += found
        self._served.note(lanes)
        return rows
