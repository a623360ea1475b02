"""Where the shared SQL differs on Postgres.

A queue's lock keeps other workers out, but not a dispatch. So whatever a dispatch writes (a job, a
unique key, a count) is written here in a way that is safe beside one that has yet to commit.
"""

from collections.abc import Sequence
from typing import Any

from forj.core.controls.debounce import DebounceKey
from forj.core.controls.unique import UniqueKey
from forj.drivers.postgres.controls import PostgresDebounceRule, PostgresUniqueRule
from forj.drivers.postgres.push import decode_duplicates, push_statements
from forj.drivers.protocol.jobs import Duplicate, NewJob
from forj.drivers.sql.controls import RULES
from forj.drivers.sql.job_table import SELECT_JOBS, Ended, JobTable
from forj.drivers.sql.kv_table import KeyValueTable
from forj.drivers.sql.open_queue import OpenQueue
from forj.drivers.sql.pages import Pages
from forj.drivers.sql.task_table import TaskTable
from forj.drivers.sql.transitions import Job

FOLD_COUNTS = "SELECT forj.fold_counts(?)"

_RULES = {**RULES, UniqueKey: PostgresUniqueRule, DebounceKey: PostgresDebounceRule}


class _JobTable(JobTable):
    add_to_count = "INSERT INTO forj.deltas VALUES (?, ?, ?)"
    select_by_id = SELECT_JOBS + " seq = (SELECT seq FROM forj.bodies WHERE queue = ? AND id {})"
    _has_deleted = False

    def delete(self, jobs: Sequence[Job | Ended]) -> None:
        super().delete(jobs)
        self._has_deleted |= bool(jobs)

    def _update(self, jobs: Sequence[Job]) -> None:
        # A job that stays running is being cancelled. Only that flag is written, because a renewal
        # takes no lock, and may have changed the rest of the row since it was read.
        flags = [(job.cancelling, job.seq) for job in jobs if job.state == "running"]
        self.transaction.execute_many("UPDATE forj.jobs SET cancelling = ? WHERE seq = ?", flags)
        super()._update([job for job in jobs if job.state != "running"])

    def _count_tenants(self, changes: Sequence[tuple[Any, ...]]) -> None:
        self.transaction.execute_many("INSERT INTO forj.tenant_deltas VALUES (?, ?, ?, ?)", changes)
        if self._has_deleted:  # so that a tenant's rows go with its last job
            self.write(FOLD_COUNTS)


class _KeyValueTable(KeyValueTable):
    select_expired = f"{KeyValueTable.select_expired} FOR UPDATE SKIP LOCKED"


class _TaskTable(TaskTable):
    def _change(self, sql: str, parameters: tuple[object, ...], names: Sequence[str]) -> None:
        # One statement for all of them, in a form whose every plan finds each by its key.
        place = "SELECT ctid FROM forj.chores WHERE queue = ? AND name = wanted"
        places = f"ARRAY(SELECT ({place}) FROM unnest(?::text[]) AS wanted)"
        self.transaction.execute(
            f"{sql} WHERE ctid = ANY({places})", (*parameters, self.queue, list(names))
        )


class PostgresPages(Pages):
    index_table = "forj.bodies"
    tenant_table = "forj.tenant_totals"
    json_array = "array_to_json(array_agg({}))::text"
    jobs_after = (
        "forj.jobs WHERE seq = ANY(ARRAY("
        "SELECT seq FROM forj.bodies WHERE queue = ? AND id > ? ORDER BY id LIMIT ?"
        "))"
    )


class PostgresQueue(OpenQueue):
    job_table = _JobTable
    kv_table = _KeyValueTable
    task_table = _TaskTable
    rules = _RULES

    def insert(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        for sql, parameters in push_statements(self.name, jobs, self.now):
            if parameters:
                ((answer,),) = self.transaction.query(sql, parameters)
            else:
                self.transaction.execute(sql, ())
        self.lock()
        return decode_duplicates(answer)

    def lock(self) -> None:
        self.transaction.execute("SELECT forj.enter(?, NULL, 'alone')", (self.name,))
