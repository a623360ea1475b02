"""Where Postgres calls a stored function, in one round trip, in place of the shared SQL."""

import random
from collections.abc import Sequence

from forj.core.controls.base import Limit
from forj.core.controls.debounce import DebounceKey
from forj.drivers.postgres.database import ENTER, ENTER_UNLOCKED, PostgresDatabase
from forj.drivers.postgres.dialect import FOLD_COUNTS
from forj.drivers.postgres.fast_path import FastPath
from forj.drivers.postgres.push import (
    decode_duplicates,
    explaining_waits,
    push_alike_statement,
    push_statements,
)
from forj.drivers.protocol.jobs import (
    Claim,
    Duplicate,
    Exchange,
    FanOut,
    FanOutResult,
    Lease,
    NewJob,
    Renewal,
    Retention,
    Settlement,
)
from forj.drivers.protocol.kv import Swap
from forj.drivers.sql.exchange import SqlExchange
from forj.drivers.sql.job_queue import SqlJobQueue
from forj.drivers.sql.kv import SqlKeyValueStore
from forj.drivers.sql.open_queue import Opener

# Each push appends rows to the counts. Workers fold them as they trim, and producers do so about
# once in this many rows, so that counting stays quick while no worker runs.
_ROWS_PER_FOLD = 500


class PostgresJobQueue(SqlJobQueue):
    def __init__(self, open_queue: Opener, database: PostgresDatabase, queue: str) -> None:
        super().__init__(open_queue)
        self._database = database
        self._queue = queue
        self._fast_path = FastPath(database, queue, self._served)

    def push(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        count_rows = len({None, *(job.header.tenant for job in jobs)})
        if random.randrange(_ROWS_PER_FOLD) < count_rows:
            self._fold_counts(self._queue)
        alike = push_alike_statement(self._queue, jobs) if jobs else None
        if alike and self._database.call(alike) == [True]:
            return {}
        with explaining_waits(jobs):
            if any(isinstance(each, Limit | DebounceKey) for job in jobs for each in job.controls):
                return super().push(jobs)  # which also parks or puts off the jobs that must wait
            (answer,) = self._database.call(ENTER_UNLOCKED, *push_statements(self._queue, jobs))
            return decode_duplicates(answer)

    def fan_out(self, targets: FanOut, jobs: Sequence[NewJob]) -> FanOutResult:
        if random.randrange(_ROWS_PER_FOLD) == 0:
            self._fold_counts(*targets.queues)
        return super().fan_out(targets, jobs)

    def exchange(self, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        answer, unsettled = self._fast_path.exchange(settlements, claim)
        if answer:
            return answer
        with self._open("write") as queue:
            exchange = SqlExchange(queue, claim, self._served)
            refused = exchange.settle(unsettled)
            # If the jobs that have ended had no controls, then probably the next have none.
            if exchange.has_settled_plain_jobs and not (claim.is_repeat or claim.only):
                answer = self._fast_path.claim_within(queue.transaction, claim)
            return answer._replace(refused=refused) if answer else exchange.go_on(refused)

    def renew(self, leases: Sequence[Lease], lease: int) -> Renewal:
        if not leases:
            return Renewal([], [])
        ordered = sorted(leases)  # as an exchange locks them, so that the two cannot deadlock
        columns = map(list, zip(*ordered, strict=True))
        sql = f"SELECT forj.renew(?, ?, ?, ?, ?, {ENTER})"
        (answers,) = self._database.call((sql, (self._queue, *columns, lease, self._queue, "none")))
        cancelling = dict(zip(ordered, answers, strict=True))
        return Renewal(
            refused=[held for held in leases if cancelling[held] is None],
            cancelled=[held for held in leases if cancelling[held]],
        )

    def retry(self, ids: Sequence[str]) -> list[str]:
        self._fast_path.forget_bookmark()
        with explaining_waits():
            return super().retry(ids)

    def restart(self, ids: Sequence[str]) -> list[str]:
        self._fast_path.forget_bookmark()
        with explaining_waits():
            return super().restart(ids)

    def expedite(self, ids: Sequence[str]) -> list[str]:
        self._fast_path.forget_bookmark()
        with explaining_waits():
            return super().expedite(ids)

    def trim(self, retention: Retention) -> int:
        self._fold_counts(self._queue)
        return super().trim(retention)

    def _fold_counts(self, *queues: str) -> None:
        self._database.call(ENTER_UNLOCKED, *((FOLD_COUNTS, [queue]) for queue in queues))


class PostgresKeyValueStore(SqlKeyValueStore):
    def swap_many(
        self, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None:
        with explaining_waits(jobs):
            return super().swap_many(swaps, jobs)
