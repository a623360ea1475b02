"""Pushes outbox entries to their stores. It needs no handler and no payload's type."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from forj.client.dispatch import in_chunks
from forj.client.outbox.entries import OutboxEntry
from forj.client.workflows.batch_record import BatchRecord
from forj.core.errors import Outage
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import Store

T = TypeVar("T")

_QUICK_FAILURE = 0.5  # seconds


class Sender:
    """For one round of sending: once a store has failed, it is not tried again. Blocks."""

    def __init__(
        self, manager: QueueManager, on_failure: Callable[[OutboxEntry, Exception], None]
    ) -> None:
        self.outages: dict[Store, Outage] = {}
        self.duplicates: dict[str, str] = {}  # by a job's id: the job that held its unique key
        self._manager = manager
        self._on_failure = on_failure
        self._created_batches: set[str] = set()

    def send(self, entries: Sequence[OutboxEntry]) -> list[OutboxEntry]:
        """Send entries of one queue. Returns those that the store now has; reports the others."""
        ready = [entry for entry in entries if self._try(self._create_batches, [entry])]
        return self._try(self._push, ready) if ready else []

    def _try(
        self, action: Callable[[list[OutboxEntry]], None], entries: list[OutboxEntry]
    ) -> list[OutboxEntry]:
        """Returns the entries for which the action worked."""
        try:
            action(entries)
        except Exception as error:
            if len(entries) > 1 and not isinstance(error, Outage):
                # One bad entry must not hold the others back, so try each alone.
                return [entry for entry in entries if self._try(action, [entry])]
            for entry in entries:
                self._on_failure(entry, error)
            return []
        return entries

    def _create_batches(self, entries: list[OutboxEntry]) -> None:
        """A batch's record comes first, or the ending of a quick member would not be counted."""
        for entry in entries:
            batch = entry.batch
            if batch and batch.id not in self._created_batches:
                record = BatchRecord(self._manager, batch.home, batch.id)
                create = partial(record.create, batch.follow_ups, batch.outline, batch.total)
                self._call(self._manager.queue(batch.home), create)
                self._created_batches.add(batch.id)

    def _push(self, entries: list[OutboxEntry]) -> None:
        queue = self._manager.queue(entries[0].queue)
        for chunk in in_chunks([job for entry in entries for job in entry.jobs]):
            duplicates = self._call(queue, partial(queue.jobs.push, chunk))
            for index, existing in duplicates.items():
                if existing.id != chunk[index].id:  # or else an earlier try stored this very job
                    self.duplicates[chunk[index].id] = existing.id

    def _call(self, queue: Queue, call: Callable[[], T]) -> T:
        if queue.store in self.outages:
            raise Outage(str(self.outages[queue.store]))
        try:
            return _twice_if_quick(call)
        except Outage as error:
            self.outages[queue.store] = error
            raise


def _twice_if_quick(call: Callable[[], T]) -> T:
    """A quick failure may be a stale connection, which a second try replaces.

    There is no third, since the row is safe in the table and a web request may be waiting.
    """
    began = time.monotonic()
    try:
        return call()
    except Outage:
        if time.monotonic() - began > _QUICK_FAILURE:
            raise
        return call()
