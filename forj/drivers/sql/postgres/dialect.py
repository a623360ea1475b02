"""Where the shared SQL differs on Postgres.

A queue's lock keeps other workers out, but not a dispatch. So whatever a dispatch writes (a job, a
unique key, a count) is written here in a way that is safe beside one that has yet to commit.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from forj.core.controls import parse_controls
from forj.core.errors import Outage, TwinPending
from forj.drivers.protocol import Duplicate, NewJob
from forj.drivers.sql.browser import Browser
from forj.drivers.sql.database import Transaction
from forj.drivers.sql.operations import OpenQueue
from forj.drivers.sql.postgres.errors import LOCK_TIMEOUT
from forj.drivers.sql.postgres.pushes import decode_twins, encode_jobs
from forj.drivers.sql.postgres.session import Statement
from forj.drivers.sql.registers import Registers
from forj.drivers.sql.tables import SELECT_JOBS, Ended, QueueTables
from forj.drivers.sql.transitions import Job

FOLD = "SELECT forj.fold_counts(?)"
# The waiting is done by the one dispatch that must, while it holds no lock, connection or thread.
_IMPATIENT: Statement = ("SET LOCAL lock_timeout = '5ms'", ())
_PATIENT: Statement = ("SET LOCAL lock_timeout = '3s'", ())


def push_statements(queue: str, jobs: Sequence[NewJob], now: int | None = None) -> list[Statement]:
    sql = "SELECT forj.push(?, ?, ?, coalesce(?, forj.clock(NULL)))"
    push = (sql, (queue, *encode_jobs(jobs), now))
    return [_IMPATIENT, push, _PATIENT] if may_have_twins(jobs) else [push]


def may_have_twins(jobs: Sequence[NewJob]) -> bool:
    """Whether an application's open transaction could hold one of their ids or unique keys."""
    return any(job.header.nonce or "u/" in job.controls for job in jobs)


@contextmanager
def minding_twins(jobs: Sequence[NewJob] | None = None) -> Iterator[None]:
    """Names the cause of a lock timeout, unless these jobs show that it has another."""
    try:
        yield
    except Outage as error:
        if getattr(error.__cause__, "sqlstate", None) != LOCK_TIMEOUT:
            raise
        if jobs is not None and not may_have_twins(jobs):
            raise
        raise TwinPending(
            "an open transaction has dispatched a job with the same id or unique key; "
            "end that transaction, or dispatch with its connection"
        ) from error


class _Tables(QueueTables):
    add_to_count = "INSERT INTO forj.deltas VALUES (?, ?, ?)"
    select_by_id = SELECT_JOBS + " seq = (SELECT seq FROM forj.bodies WHERE queue = ? AND id {})"
    _has_deleted = False

    def delete(self, jobs: Sequence[Job | Ended]) -> None:
        super().delete(jobs)
        self._has_deleted |= bool(jobs)

    def pinned(self, jobs: Sequence[Job]) -> set[int]:
        """A transaction that dispatched a duplicate has locked the job that is to do its work.

        If that job started now, it would not see what the transaction has written. Locking the
        others here keeps them from being pinned while they start.
        """
        seqs = [job.seq for job in jobs if job.controls and parse_controls(job.controls).exclusive]
        if not seqs:
            return set()
        sql = "SELECT seq FROM forj.jobs WHERE seq = ANY(?) FOR UPDATE SKIP LOCKED"
        return set(seqs) - {seq for (seq,) in self._transaction.query(sql, (seqs,))}

    def _update(self, jobs: Sequence[Job]) -> None:
        """One that stays running is being cancelled, and a renewal may have written the rest."""
        marks = [(job.cancelling, job.seq) for job in jobs if job.state == "running"]
        self._transaction.execute_many("UPDATE forj.jobs SET cancelling = ? WHERE seq = ?", marks)
        super()._update([job for job in jobs if job.state != "running"])

    def _count_tenants(self, changes: Sequence[tuple[Any, ...]]) -> None:
        sql = "INSERT INTO forj.tenant_deltas VALUES (?, ?, ?, ?)"
        self._transaction.execute_many(sql, changes)
        if self._has_deleted:  # so that a tenant's rows go with its last job
            self._transaction.execute(FOLD, (self._queue,))


class PostgresBrowser(Browser):
    index_table = "forj.bodies"
    tenant_table = "forj.tenant_totals"
    seeks_to_seq = True


class _Registers(Registers):
    expired_notes = f"{Registers.expired_notes} FOR UPDATE SKIP LOCKED"

    def take_note(self, name: str, text: str, lifetime: int) -> str:
        self._transaction.execute(*_IMPATIENT)
        sql = "SELECT forj.take_key(?, ?, ?, ?, ?)"
        ((holder,),) = self._read(sql, name, text, lifetime, self._now)
        self._transaction.execute(*_PATIENT)
        self._notes[name] = holder or text
        return str(holder or text)


class PostgresQueue(OpenQueue):
    tables_class = _Tables
    registers_class = _Registers

    def __init__(self, transaction: Transaction, queue: str) -> None:
        super().__init__(transaction, queue)
        self._transaction = transaction
        self._queue = queue

    def insert(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        if not jobs:
            return {}
        for sql, parameters in push_statements(self._queue, jobs, self.now):
            if parameters:
                ((answer,),) = self._transaction.query(sql, parameters)
            else:
                self._transaction.execute(sql, ())
        self.lock()
        return decode_twins(answer)

    def lock(self) -> None:
        self._transaction.execute("SELECT forj.enter(?, NULL, 'alone')", (self._queue,))
