"""Stores a workflow's new calls, and dispatches each of their steps once.

A few steps in the workflow's own queue are pushed in the write that records their call. Any others
are first written to the journal, and sent from there. So whichever attempt comes after a crash
sends the same steps, and only those that are left.

Where a failover can undo a write that others have seen, every step goes the second way. Or else it
might run, be undone together with its call, and then be dispatched again under another id.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from forj.client.dispatch import in_chunks
from forj.client.hooks import announce, has_dispatch_hooks
from forj.client.kinds import JobKind
from forj.client.workflows.follow_ups import release, send_once
from forj.core.records import JobRecord, Status
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.journal import NewEntry, Read, Write
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE, FAILING, FAILURE_CHECK
from forj.queues.journals.entries import unsent_entry, unsent_jobs
from forj.queues.manager import Queue
from forj.queues.store import CHUNK_BYTES, with_retries
from forj.worker.flows.journals import SharedJournals
from forj.worker.flows.replay import Replay, Unsaved
from forj.worker.wiring.application import Application

T = TypeVar("T")


class BlockingRunner(Protocol):
    """Calls a function in a thread."""

    async def __call__(self, function: Callable[[], T], /) -> T: ...


class WriteRefused(Exception):
    """The store has refused a write."""

    def __init__(self) -> None:
        super().__init__("the workflow has been cancelled, or this attempt has lost its lease")


class Recorder:
    def __init__(
        self,
        replay: Replay,
        blank: Write,
        journals: SharedJournals,
        application: Application,
        in_thread: BlockingRunner,
    ) -> None:
        """`blank` has the job's id and the claim's token."""
        self._replay = replay
        self._history = replay.history
        self._blank = blank
        self._journals = journals
        self._application = application
        self._in_thread = in_thread
        self._entries: list[NewEntry] = []  # of the next write
        self._jobs: list[NewJob] = []
        self._size = 0
        self.written_at = 0  # by the store's clock

    @property
    def is_behind(self) -> bool:
        return bool(self._replay.unsaved or self._entries or self._history.unsent())

    def look_for_steps(self) -> None:
        self._journals.look_for_jobs()

    async def read(self) -> None:
        """Bring the history up to date."""
        is_whole = False
        while not is_whole:
            page = await self._journals.read(Read(self._blank.job_id, self._history.length))
            is_whole = self._history.add_page(page)

    async def read_first(self) -> None:
        """Read the history that the attempt begins with."""
        await self.read()
        history = self._history
        # The attempt that recorded the failure may have died before it could fail the workflow.
        # Then nobody has asked for a retry, and the steps must not run again.
        if history.stopped and history.stopped_by and not history.is_mended():
            outcomes = await self._outcomes()
            if outcomes.get(history.stopped_by) != "failed":
                history.stopped.clear()

    async def has_failed_before(self) -> bool:
        return "failed" in (await self._outcomes()).values()

    async def catch_up(self) -> None:
        """Unlike a read, a write waits for the deliveries that are under way, and so sees them."""
        seen_at = self._history.now
        await self._write()
        self.written_at = max(self.written_at, seen_at)  # even if the store's clock has gone back

    async def save(self) -> None:
        unsaved, self._replay.unsaved = self._replay.unsaved, []
        for each in unsaved:
            await self._add(each)
        # Steps that an earlier attempt has left may not have reached the replicas. A write waits.
        if self._entries or (self._journals.shows_unconfirmed_writes and self._history.unsent()):
            await self._write()
        for key, stored in self._history.unsent().items():
            await self._send(key, stored["queue"], unsent_jobs(stored))

    async def remind_of_failure(self) -> None:
        """A retried step that succeeds from now on may find the workflow not yet failed."""
        key = f"{FAILING}{self._blank.token} {self._blank.job_id}"
        reminder = Swap(key, None, None, remind_in=FAILURE_CHECK, is_durable=False)
        await self._in_thread(partial(with_retries, self._journals.queue.kv.swap, reminder))

    async def _add(self, unsaved: Unsaved) -> None:
        by_queue: dict[str, list[NewJob]] = defaultdict(list)
        for kind, jobs in _by_kind(unsaved.steps).items():
            by_queue[kind.declared.queue] += await self._announced(kind, jobs)
        chunks = [(queue, chunk) for queue, jobs in by_queue.items() for chunk in in_chunks(jobs)]
        is_near = [queue for queue, _ in chunks] == [self._journals.queue.name]
        if unsaved.is_retry:
            for queue, chunk in chunks:
                await self._in_thread(
                    partial(_retry, self._application.manager.queue(queue), chunk)
                )
        elif is_near and not self._journals.shows_unconfirmed_writes:
            await self._append(unsaved.entry, chunks[0][1])
            return
        else:  # the call goes last, so that a crash before it leaves nothing that counts
            for number, (queue, chunk) in enumerate(chunks):
                await self._append(unsent_entry(unsaved.call, number, queue, chunk))
        await self._append(unsaved.entry)

    async def _announced(self, kind: JobKind, jobs: list[NewJob]) -> list[NewJob]:
        work = partial(announce, kind, jobs)
        if not has_dispatch_hooks(kind):
            return work()
        return await self._in_thread(partial(self._application.call_blocking, work))

    async def _append(self, entry: NewEntry, jobs: Sequence[NewJob] = ()) -> None:
        """Add to the next write, after making the one before if it is full."""
        is_full = len(self._entries) == CHUNK_SIZE or len(self._jobs) + len(jobs) > CHUNK_SIZE
        if is_full or self._size >= CHUNK_BYTES:
            await self._write()
        self._entries.append(entry)
        self._jobs += jobs
        self._size += len(entry.text) + sum(len(job.payload) for job in jobs)

    async def _send(self, key: str, queue_name: str, jobs: list[NewJob]) -> None:
        if queue_name == self._journals.queue.name:
            self._jobs = jobs
            await self._write(erases=[key])
        else:
            queue = self._application.manager.queue(queue_name)
            await self._in_thread(partial(send_once, queue, jobs))
            ids = [job.id for job in jobs]
            try:
                await self._write(erases=[key])
            except WriteRefused:
                await self._in_thread(partial(self._take_back, queue, ids))
                raise
            await self._in_thread(partial(release, queue, ids))
        self._history.mark_sent(key)

    def _take_back(self, queue: Queue, ids: list[str]) -> None:
        """The workflow's cancellation may have looked for these steps before they came. Blocks."""
        job = self._fetch_job()
        if job is None or job.status is Status.Cancelled:
            with_retries(queue.jobs.cancel, ids)

    async def _outcomes(self) -> dict[str | None, str]:
        """Of the workflow's recent attempts, by their claims' tokens."""
        job = await self._in_thread(self._fetch_job)
        return {each.token: each.outcome for each in (job.history if job else ())}

    def _fetch_job(self) -> JobRecord | None:
        (job,) = with_retries(self._journals.queue.inspector.fetch, [self._blank.job_id])
        return job

    async def _write(self, erases: Sequence[str] = ()) -> None:
        history, entries, jobs = self._history, self._entries, self._jobs
        self._entries, self._jobs, self._size = [], [], 0
        written = await self._journals.write(
            self._blank._replace(entries=entries, jobs=jobs, erases=erases)
        )
        if written is None:
            raise WriteRefused
        self.written_at = written.now
        if written.length != history.length + len(entries):  # others have added to it too
            await self.read()
            return
        history.length, history.now = written
        for entry in entries:
            history.add_own(entry)


def _by_kind(steps: Sequence[tuple[JobKind, NewJob]]) -> dict[JobKind, list[NewJob]]:
    groups = defaultdict(list)
    for kind, job in steps:
        groups[kind].append(job)
    return groups


def _retry(queue: Queue, jobs: list[NewJob]) -> None:
    """Run steps again, whether they have failed, were cancelled or have been removed. Blocks."""
    ids = [job.id for job in jobs]
    with_retries(queue.jobs.retry, ids)
    with_retries(queue.jobs.delete, ids, ["cancelled"])
    with_retries(queue.jobs.push, jobs)  # which drops those that are stored
