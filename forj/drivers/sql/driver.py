"""The storage protocol on a SQL database: load rows, apply transitions, save them."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from forj.core.records import (
    JobRecord,
    State,
    decode_header,
    decode_history,
    decode_progress,
    status_of,
)
from forj.drivers.browsing import LimitUse, Page, Part, Path, PendingRefresh, Row, TenantCount
from forj.drivers.formats import FormatStatus, Report
from forj.drivers.notes import NoteStore
from forj.drivers.protocol import (
    PAUSED,
    REMINDER,
    ChoreDone,
    Chores,
    Claim,
    Duplicate,
    Exchange,
    Lease,
    NewJob,
    Notes,
    Renewal,
    Retention,
    Settlement,
    Spread,
    SpreadOutcome,
    Stats,
    Swap,
    count_by_status,
)
from forj.drivers.sql.browser import Browser
from forj.drivers.sql.database import Access, Database, NoStore, Transaction
from forj.drivers.sql.operations import OpenQueue
from forj.drivers.sql.sqlite.memory import empty_database
from forj.drivers.sql.tables import queue_names
from forj.drivers.sql.transitions import Job


class SqlDriver(NoteStore):
    queue_class = OpenQueue
    browser_class = Browser

    def __init__(self, database: Database) -> None:
        self._database = database

    def check(self, queue: str) -> list[str]:
        with self._open(queue, "write"):
            return []

    def format_status(self, queues: Sequence[str]) -> FormatStatus:
        return self._database.format_status()

    def migrate(self, queues: Sequence[str], report: Report) -> None:
        self._database.migrate(report)

    def push(self, queue: str, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        with self._open(queue, "dispatch") as opened:
            return opened.push(jobs)

    def exchange(self, queue: str, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        with self._open(queue, "write") as opened:
            return opened.exchange(settlements, claim)

    def renew(self, queue: str, leases: Sequence[Lease], lease: int) -> Renewal:
        with self._open(queue, "write") as opened:
            jobs = opened.tables.by_id([held.id for held in leases])
            renewal = Renewal([], [])
            for held in leases:
                job = jobs.get(held.id)
                if job is None or not job.is_held_by(held.token):
                    renewal.refused.append(held)
                    continue
                job.position, job.progress = opened.now + lease, held.progress or job.progress
                opened.tables.save([job])
                if job.cancelling:
                    renewal.cancelled.append(held)
            return renewal

    def fetch(
        self, queue: str, ids: Sequence[str], *, payloads: bool = False
    ) -> list[JobRecord | None]:
        with self._open(queue, "read") as opened:
            jobs = list(opened.tables.by_id(ids).values())
            bodies = opened.tables.bodies(jobs, payloads=payloads)
        records = {
            job.id: JobRecord(
                id=job.id,
                header=decode_header(body.header),
                status=status_of(job.state, is_due=job.due_at <= opened.now),
                priority=job.priority,
                attempts_spent=job.attempts,
                enqueued_at=job.enqueued_at,
                changed_at=job.changed_at,
                due_at=job.due_at,
                history=decode_history(job.history),
                payload=body.payload,
                result=body.result,
                progress=decode_progress(job.progress),
            )
            for job, body in zip(jobs, bodies, strict=True)
        }
        return [records.get(job_id) for job_id in ids]

    def browse(
        self, queue: str, path: Path, parts: Collection[Part], cursor: str | None, limit: int
    ) -> Page[Row]:
        with self._browser(queue) as browser:
            return browser.browse(path, parts, cursor, limit)

    def tenants(self, queue: str, tenant: str | None, cursor: str | None) -> Page[TenantCount]:
        with self._browser(queue) as browser:
            return browser.tenants(tenant, cursor)

    def limits(self, queue: str, cursor: str | None) -> Page[LimitUse]:
        with self._browser(queue) as browser:
            return browser.limits(cursor)

    def refreshes(self, queue: str, cursor: str | None) -> Page[PendingRefresh]:
        with self._browser(queue) as browser:
            return browser.refreshes(cursor)

    def latest(self, queue: str, state: State, offset: int, limit: int) -> list[str]:
        with self._open(queue, "read") as opened:
            return opened.tables.last_ids(state, offset, limit)

    def queues(self) -> list[str]:
        with self._transaction("read", "") as (transaction, _):
            return queue_names(transaction)

    def cancel(self, queue: str, ids: Sequence[str]) -> list[str]:
        return self._apply(lambda opened, job: job.cancel(opened.now), queue, ids)

    def replay(self, queue: str, ids: Sequence[str]) -> list[str]:
        def replay(opened: OpenQueue, job: Job) -> bool:
            take_key = opened.controller.take_unique_key
            if can_replay := job.state == "failed" and take_key(job.id, job.controls) == job.id:
                job.replay(opened.now)
            return can_replay

        return self._apply(replay, queue, ids)

    def delete(self, queue: str, ids: Sequence[str], states: Collection[State]) -> list[str]:
        with self._open(queue, "durable") as opened:
            jobs = [job for job in opened.tables.in_order(ids) if job.state in states]
            opened.controller.save([job for job in jobs if job.cancel(opened.now)])
            opened.tables.delete(jobs)
            return [job.id for job in jobs]

    def notes(self, queue: str, names: Sequence[str]) -> Notes:
        with self._open(queue, "read") as opened:
            opened.registers.load_notes(names)
            return Notes([opened.registers.note(name) for name in names], opened.now)

    def swap_all(
        self, queue: str, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None:
        with self._open(queue, "durable") as opened:
            registers = opened.registers
            registers.load_notes(swap.name for swap in swaps)
            if any(registers.note(swap.name) != swap.old for swap in swaps):
                return None
            for swap in swaps:
                registers.set_note(swap.name, swap.new, swap.lifetime)
                if swap.remind_in:
                    registers.add_chore(REMINDER + swap.name, swap.remind_in)
                opened.tables.has_new_work |= swap.name == PAUSED
            return opened.push(jobs)

    def spread(self, home: str, spread: Spread, jobs: Sequence[NewJob]) -> SpreadOutcome:
        with self._database.transaction("dispatch", home) as transaction:
            opened = self.queue_class(transaction, home)
            opened.lock()
            targets = {queue: self.queue_class(transaction, queue) for queue in spread.queues}
            has_changed = opened.registers.note(spread.note) != spread.text
            is_full = spread.capacity and any(
                each.count_unfinished() + len(jobs) > spread.capacity for each in targets.values()
            )
            if has_changed or is_full:
                is_repeat = any(each.tables.by_id([jobs[0].id]) for each in targets.values())
                return "stored" if is_repeat else "changed" if has_changed else "full"
            for queue, target in targets.items():
                target.insert(jobs)
                self._finish(transaction, queue, target)
            return "stored"

    def chores(self, queue: str, done: Sequence[ChoreDone], limit: int, lease: int) -> Chores:
        # Durable, because a relay must not act on an ending that a power cut could undo.
        with self._open(queue, "durable") as opened:
            return opened.chores(done, limit, lease)

    def stats(self, queue: str) -> Stats:
        with self._open(queue, "read") as opened:
            tables = opened.tables
            due = tables.count_due("delayed") + tables.count_due("retrying")
            next_retry = tables.heads(["retrying"]).get("retrying")
            return Stats(
                count_by_status(tables.counts().items(), due),
                None if next_retry is None else max(next_retry - opened.now, 0),
                opened.registers.note(PAUSED) is not None,
                opened.registers.count_relays(),
                opened.longest_wait(),
            )

    def trim(self, queue: str, retention: Retention) -> int:
        with self._open(queue, "write") as opened:
            return opened.trim(retention)

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None:
        self._database.listen(queues, wake, stop)

    def close(self) -> None:
        self._database.close()

    def _apply(
        self, transition: Callable[[OpenQueue, Job], bool], queue: str, ids: Sequence[str]
    ) -> list[str]:
        with self._open(queue, "durable") as opened:
            changed = [job for job in opened.tables.in_order(ids) if transition(opened, job)]
            opened.controller.save(changed)
            return [job.id for job in changed]

    @contextmanager
    def _browser(self, queue: str) -> Iterator[Browser]:
        with self._transaction("read", queue) as (transaction, dialect):
            yield dialect.browser_class(transaction, queue)

    @contextmanager
    def _open(self, queue: str, access: Access) -> Iterator[OpenQueue]:
        with self._transaction(access, queue) as (transaction, dialect):
            opened = dialect.queue_class(transaction, queue)
            yield opened
            self._finish(transaction, queue, opened)

    @contextmanager
    def _transaction(
        self, access: Access, queue: str
    ) -> Iterator[tuple[Transaction, type["SqlDriver"]]]:
        """Where there is no store yet, a read is answered by an empty one, in plain SQLite."""
        with ExitStack() as stack:
            try:
                begun = stack.enter_context(self._database.transaction(access, queue)), type(self)
            except NoStore:
                begun = stack.enter_context(empty_database.transaction("read")), SqlDriver
            yield begun

    def _finish(self, transaction: Transaction, queue: str, opened: OpenQueue) -> None:
        opened.tables.save_counts()
        if opened.tables.has_new_work:
            self._database.notify(transaction, queue)
