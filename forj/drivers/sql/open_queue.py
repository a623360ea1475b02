"""One queue within one transaction: its tables, and how new jobs get into them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TypeAlias

from forj.core.controls.debounce import DebounceKey
from forj.core.records import decode_header
from forj.drivers.protocol.jobs import Duplicate, NewJob
from forj.drivers.sql.controls import RULES, Controls, refuse_unknown
from forj.drivers.sql.database import Access, Transaction
from forj.drivers.sql.job_table import JobTable
from forj.drivers.sql.journal_table import JournalTable
from forj.drivers.sql.kv_table import KeyValueTable
from forj.drivers.sql.task_table import TaskTable


class OpenQueue:
    job_table = JobTable
    kv_table = KeyValueTable
    task_table = TaskTable
    rules = RULES

    def __init__(self, transaction: Transaction, queue: str) -> None:
        self.transaction = transaction
        self.name = queue
        self.now = transaction.now
        self.jobs = self.job_table(transaction, queue)
        self.kv = self.kv_table(transaction, queue)
        self.tasks = self.task_table(transaction, queue)
        self.controls = Controls(self.rules, self.jobs, self.kv, self.tasks)

    @cached_property
    def journal(self) -> JournalTable:
        return JournalTable(self.transaction, self.name)

    def lock(self) -> None:
        """Take the queue's lock. Only Postgres has work to do: its pushes begin without it."""

    def push(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        duplicates = self.insert(jobs)
        ids = [job.id for index, job in enumerate(jobs) if job.controls and index not in duplicates]
        if ids:
            self.controls.stored(self.jobs.in_order(ids))
        absorbing = [each.id for index, each in duplicates.items() if is_debounced(jobs[index])]
        if absorbing:
            self.controls.absorbed(self.jobs.in_order(absorbing))
        return duplicates

    def insert(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        """Insert the jobs that are no duplicates, and return the others by index."""
        refuse_unknown(jobs)
        retired = self.jobs.taken_ids([job.id for job in jobs if job.header.nonce])
        taken = {*self.jobs.by_id([job.id for job in jobs]), *retired}
        admitted: list[NewJob] = []
        existing_ids = {}
        for index, job in enumerate(jobs):
            if job.id in taken:
                existing_ids[index] = job.id
                continue
            if is_debounced(job):  # the job that absorbs it may be one of these
                self.jobs.insert(admitted)
                admitted = []
            other = job.controls and (
                self.controls.admit(job.id, job.controls) or self.controls.absorb(job)
            )
            if other:
                existing_ids[index] = other
            else:
                taken.add(job.id)
                admitted.append(job)
        self.jobs.insert(admitted)
        if not existing_ids:
            return {}

        stored = list(self.jobs.by_id(list(existing_ids.values())).values())
        bodies = self.jobs.bodies(stored, payloads=False)
        encoded = {job.id: body.header for job, body in zip(stored, bodies, strict=True)} | retired
        headers = {job_id: decode_header(header) for job_id, header in encoded.items()}
        return {index: Duplicate(id, headers.get(id)) for index, id in existing_ids.items()}


def is_debounced(job: NewJob) -> bool:
    return any(isinstance(control, DebounceKey) for control in job.controls)


Opener: TypeAlias = Callable[[Access], AbstractContextManager[OpenQueue]]
