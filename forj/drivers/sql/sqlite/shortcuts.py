"""SQLite's quicker way with most jobs: those that have no controls, and succeed at once.

Each shortcut has the effect of `Job.settle` or `Job.start`, but makes no `Job`, which is most of
what those cost. Postgres and Redis have the same, in their own languages.
"""

from collections import defaultdict
from collections.abc import Sequence

from forj.core.records import State, decode_header
from forj.drivers.protocol import Claim, ClaimedJob, Settlement
from forj.drivers.sql.operations import OpenQueue
from forj.drivers.sql.tables import QueueTables

_FIRST_ATTEMPTS = (
    "SELECT id, seq, tenant, token FROM forj_jobs "
    "WHERE queue = ? AND id {} AND +state = 'running' AND controls = '' AND history = ''"
)
_SUCCEED = (
    "UPDATE forj_jobs SET state = 'succeeded', position = ?, changed_at = ?, token = '', "
    """attempts = 1, cancelling = 0, history = '[1,"succeeded",' || changed_at || ? WHERE seq """
)
_HEAD = (
    "SELECT seq, tenant, id, attempts, changed_at, unknown_since, header, payload "
    "FROM forj_jobs CROSS JOIN forj_bodies USING (seq) "
    "WHERE queue = ? AND state = 'waiting' ORDER BY position, seq LIMIT ?"
)
_HAS_CONTROLS = (
    "SELECT max(controls) <> '' FROM (SELECT controls FROM forj_jobs "
    "WHERE queue = ? AND state = 'waiting' ORDER BY position, seq LIMIT ?)"
)


class _Tables(QueueTables):
    def succeed_first_attempts(self, settlements: Sequence[Settlement]) -> list[Settlement]:
        """Returns the settlements that are of another kind."""
        ids = [each.id for each in settlements if each.outcome == "succeeded"]
        found = {r[0]: r for r in self._transaction.look_up(_FIRST_ATTEMPTS, self._queue, ids)}
        alike: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        others, results, tenants = [], [], []
        for settlement in settlements:
            job_id, token, outcome, _, result, detail = settlement
            row = found.pop(job_id, None)
            if row is None or row[3] != token or outcome != "succeeded":
                others.append(settlement)
                continue
            alike[token, detail].append(row[1])
            tenants.append(row[2])
            if result:
                results.append((result, row[1]))
        for (token, detail), seqs in alike.items():
            among, values = self._transaction.among(seqs)
            entry_end = f',{self.now},"{token}",{detail}]\n'
            self._transaction.execute(_SUCCEED + among, (self.now, self.now, entry_end, *values))
        if results:
            self.save_results(results)
        self._count_moves(tenants, "running", "succeeded")
        return others

    def start_head(self, claim: Claim) -> list[ClaimedJob] | None:
        """None, with nothing changed, if any of the first waiting jobs has controls."""
        query, now, head = self._transaction.query, self.now, (self._queue, claim.limit)
        if query(_HAS_CONTROLS, head)[0][0]:
            return None
        if rows := query(_HEAD, head):
            self._start([row[0] for row in rows], claim.token, now + claim.lease)
            self._count_moves([row[1] for row in rows], "waiting", "running")
        return [
            tuple.__new__(  # quicker than its constructor
                ClaimedJob,
                (job_id, decode_header(header), payload, spent + 1, max(now - ready_at, 0), False,
                 unknown_since and now - unknown_since),
            )
            for _, _, job_id, spent, ready_at, unknown_since, header, payload in rows
        ]  # fmt: skip

    def _count_moves(self, tenants: Sequence[str | None], left: State, entered: State) -> None:
        self._deltas[left] -= len(tenants)
        self._deltas[entered] += len(tenants)
        for tenant in filter(None, tenants):
            self._tenant_deltas[tenant, left] -= 1
            self._tenant_deltas[tenant, entered] += 1


class SqliteQueue(OpenQueue):
    tables_class = _Tables
    tables: _Tables

    def _settle(self, settlements: Sequence[Settlement]) -> list[str]:
        others = self.tables.succeed_first_attempts(settlements)
        return super()._settle(others) if others else []

    def _claim(self, claim: Claim) -> list[ClaimedJob]:
        is_plain = claim.limit and not claim.takes_suspect and not claim.only
        started = self.tables.start_head(claim) if is_plain else None
        return super()._claim(claim) if started is None else started
