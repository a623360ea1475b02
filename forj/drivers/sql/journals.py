"""`Journals` in SQL. Each method is one transaction."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from forj.core.records import ENDED_STATES
from forj.drivers.protocol import Clock
from forj.drivers.protocol.journal import Delivery, JournalPage, Read, Receipt, Write, Written
from forj.drivers.protocol.rules import CHUNK_SIZE, FEWEST_READ
from forj.drivers.sql.database import NoStore
from forj.drivers.sql.open_queue import Opener


class SqlJournals:
    def __init__(self, open_queue: Opener, clock: Clock) -> None:
        self._open = open_queue
        self._clock = clock

    def read(self, reads: Sequence[Read]) -> list[JournalPage]:
        with suppress(NoStore), self._open("read") as queue:
            if queue.transaction.is_outdated:  # format 1 has no journals
                raise NoStore
            jobs = queue.jobs.by_id([read.job_id for read in reads])
            queue.journal.preload(list(jobs.values()))
            alike = defaultdict(list)
            for job_id, after in reads:
                if job_id in jobs:
                    alike[after].append(jobs[job_id])
            limit, pages = max(CHUNK_SIZE // len(reads), FEWEST_READ), {}
            for after, some in alike.items():
                entries = queue.journal.entries(some, after, limit)
                for job in some:
                    length = queue.journal.lengths[job.seq]
                    pages[Read(job.id, after)] = JournalPage(entries[job.seq], length, queue.now)
            return [pages.get(read) or JournalPage([], 0, queue.now) for read in reads]
        return [JournalPage([], 0, self._clock()) for _ in reads]

    def write(self, writes: Sequence[Write]) -> list[Written | None]:
        with self._open("durable") as queue:
            jobs, journal = queue.jobs.by_id([write.job_id for write in writes]), queue.journal
            held = [
                (job, write)
                for write in writes
                if (job := jobs.get(write.job_id)) and job.is_held_by(write.token)
                if not (job.cancelling and write.begins_work)
            ]
            keys = [(job, entry.key) for job, write in held for entry in write.entries]
            journal.preload([job for job, _ in held], keys)
            for job, write in held:
                for entry in write.entries:
                    journal.add(job, entry)
                for key in write.erases:
                    journal.erase(job, key)
            if steps := [step for _, write in held for step in write.jobs]:
                queue.push(steps)
            written = {
                (job.id, job.token): Written(journal.lengths[job.seq], queue.now) for job, _ in held
            }
            return [written.get((write.job_id, write.token)) for write in writes]

    def deliver(self, deliveries: Sequence[Delivery]) -> list[Receipt]:
        with self._open("durable") as queue:
            jobs = queue.jobs.by_id(list({delivery.job_id for delivery in deliveries}))
            keys = [(jobs[d.job_id], d.entry.key) for d in deliveries if d.job_id in jobs]
            journal, receipts, woken = queue.journal, [], []
            journal.preload(list(jobs.values()), keys)
            for job_id, entry, is_urgent, needs_unfinished in deliveries:
                job = jobs.get(job_id)
                if job is None:
                    receipts.append(Receipt(None, False))
                    continue
                is_duplicate = journal.has(job, entry.key)
                receipts.append(Receipt(job.state, is_duplicate))
                if is_duplicate or (needs_unfinished and job.state in ENDED_STATES):
                    continue
                journal.add(job, entry, is_urgent=is_urgent)
                if job.wake_if_ready(journal.lengths[job.seq], is_urgent, queue.now):
                    woken.append(job)
            queue.controls.save(woken)
            return receipts

    def shows_unconfirmed_writes(self) -> bool:
        """Postgres hides a commit until its synchronous standbys have it."""
        return False
