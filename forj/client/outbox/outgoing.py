"""The producer's side: from a step, a chain or a batch to rows, and from those to the store."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

from forj.client.dispatch import in_chunks, new_job
from forj.client.handles import Handle, SyncHandle
from forj.client.hooks import announce
from forj.client.kinds import JobKind
from forj.client.options import ResolvedOptions
from forj.client.outbox.entries import BatchPlan, OutboxEntry
from forj.client.outbox.sender import Sender
from forj.client.outbox.table import PAGE_SIZE, Row
from forj.client.steps import Step
from forj.client.tracing import send_span, with_trace_context
from forj.client.workflows.batch_handles import BatchHandle, SyncBatchHandle
from forj.client.workflows.batches import Batch, SyncBatch
from forj.client.workflows.chain_handles import ChainHandle, SyncChainHandle
from forj.client.workflows.chains import Chain, SyncChain
from forj.core.durations import now_millis
from forj.core.errors import InvalidOption, Outage
from forj.core.manifest import App
from forj.core.outcomes import describe
from forj.core.quoting import quoted
from forj.drivers.protocol.jobs import NewJob
from forj.queues.manager import QueueManager
from forj.queues.store import Store

log = logging.getLogger("forj")

_ROW_BYTES = 256 * 2**10  # the payload bytes at which a row of a batch is full

# When this process last found each store down. Django runs a callback for each `on_commit` call,
# and a transaction that made many must not wait out the store's timeout in every one.
_found_down_at: "WeakKeyDictionary[Store, int]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Outgoing:
    """What one call of `on_commit` is to dispatch."""

    manager: QueueManager
    entries: list[OutboxEntry]
    handle: Any

    @property
    def app(self) -> App:
        return self.manager.settings.app

    def rows(self) -> list[Row]:
        return [entry.to_row(self.app.name) for entry in self.entries]

    def dispatch(self) -> None:
        """Send it without the outbox table. Nothing would send it later, so a failure raises."""

        def fail(entry: OutboxEntry, error: Exception) -> None:
            raise error

        _send(Sender(self.manager, fail), [self], self.entries)


def prepare(work: object, *, is_async: bool) -> Outgoing:
    """Encode a step, a chain or a batch, and fix its ids. This reaches no store."""
    if isinstance(work, Step):
        return _prepare_step(work, is_async)
    if isinstance(work, Chain | SyncChain):
        first, plan = work._plan()
        handle_class = ChainHandle if is_async else SyncChainHandle
        return _one_job(work._first._kind, first, handle_class(plan, work._kind_named))
    if isinstance(work, Batch | SyncBatch):
        return _prepare_batch(work, is_async)
    raise InvalidOption(
        "on_commit takes a step, as jobs.<job>.step(payload) makes, or a chain or a batch that "
        f"has not been dispatched; not {quoted(work)}"
    )


def _prepare_step(step: Step[Any], is_async: bool) -> Outgoing:
    kind, draft = step._kind, step._job
    # Made anew, since a step ignores `unique` and `debounce`, and this is in no chain or batch.
    resolved = ResolvedOptions(draft.header, draft.priority, draft.delay, draft.at)
    job = new_job(kind, resolved, kind.types.payload.decode(draft.payload))
    handle_class = Handle if is_async else SyncHandle
    return _one_job(kind, job, handle_class(kind, kind.queue(), job.id))


def _one_job(kind: JobKind, job: NewJob, handle: object) -> Outgoing:
    entry = OutboxEntry(kind.spec.queue, _stamped(announce(kind, [job])))
    return Outgoing(kind.manager(), [entry], handle)


def _prepare_batch(batch: Batch | SyncBatch, is_async: bool) -> Outgoing:
    record, follow_ups, outline, members = batch._plan()
    by_queue: dict[str, list[NewJob]] = {}
    for kind, job, own in members:
        outline = outline.merged(own)
        by_queue.setdefault(kind.spec.queue, []).extend(announce(kind, [job]))
    total = sum(map(len, by_queue.values()))
    plan = BatchPlan(record.home.name, record.key, total, follow_ups, outline)
    entries = [
        OutboxEntry(queue, chunk, plan)
        for queue, jobs in by_queue.items()
        for chunk in in_chunks(_stamped(jobs), _ROW_BYTES)
    ]
    handle_class = BatchHandle if is_async else SyncBatchHandle
    handle = handle_class(record, batch._kind_named)
    return Outgoing(batch._manager(), entries or [OutboxEntry(plan.home, [], plan)], handle)


def _stamped(jobs: list[NewJob]) -> list[NewJob]:
    """Add a nonce to the jobs, as a dispatch with `id=` does.

    The store then keeps their ids taken for the whole retention, which makes a resend harmless.
    """
    nonce = os.urandom(6).hex()
    jobs = [job._replace(header=replace(job.header, nonce=nonce)) for job in jobs]
    return with_trace_context(jobs)  # in case a worker sends them


def id_pages(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """Databases limit the parameters of one statement."""
    return (ids[start : start + PAGE_SIZE] for start in range(0, len(ids), PAGE_SIZE))


def send_committed(calls: Sequence[Outgoing], committed: Iterable[str]) -> list[str]:
    """Send the rows with these ids, and return those that may now be deleted. Blocking.

    `committed` is read back from the table, because a library's commit hook cannot see every
    rollback: not that of a savepoint in plain SQL, nor of a transaction that Postgres aborted.
    """
    wanted = set(committed)
    sent: list[str] = []
    problems: Counter[str] = Counter()

    def count_problem(entry: OutboxEntry, error: Exception) -> None:
        problems[describe(error)] += len(entry.jobs)

    for manager, group in groupby(calls, lambda call: call.manager):
        own, sender = list(group), Sender(manager, count_problem)
        entries = [entry for call in own for entry in call.entries if entry.id in wanted]
        known_down = _found_down_since_written(manager, entries)
        for store in known_down:
            sender.outages[store] = Outage(f"{store.url} was unavailable just now")
        sent += _send(sender, own, entries)
        _found_down_at.update(dict.fromkeys(sender.outages.keys() - known_down, now_millis()))
    for problem, count in problems.items():
        log.warning("%d job(s) stay in the outbox, for a worker to send: %s", count, problem)
    return sent


def _found_down_since_written(manager: QueueManager, entries: list[OutboxEntry]) -> set[Store]:
    written_at = min((entry.written_at for entry in entries), default=0)
    stores = {manager.queue(entry.queue).store for entry in entries}
    return {store for store in stores if _found_down_at.get(store, 0) > written_at}


def _send(sender: Sender, calls: list[Outgoing], entries: list[OutboxEntry]) -> list[str]:
    """Returns the ids of the entries that were sent, and points duplicates' handles at the
    jobs that were already stored.
    """
    sent: list[str] = []
    for queue, group in groupby(entries, lambda entry: entry.queue):
        own = list(group)
        with send_span(queue, [job for entry in own for job in entry.jobs]):
            traced = [replace(entry, jobs=with_trace_context(entry.jobs)) for entry in own]
            sent += [entry.id for entry in sender.send(traced)]
    for call in calls:
        if existing := sender.duplicates.get(call.handle.id):
            call.handle.id, call.handle.duplicate = existing, True
    return sent


@contextmanager
def leaving_failures_to_workers() -> Iterator[None]:
    """For what follows a commit. The rows are safe, so nothing here may fail the caller."""
    try:
        yield
    except Exception as error:
        log.warning("rows stay in the outbox, for a worker to send: %s", describe(error))
