"""Sweeps the outbox: sends the rows that their producers left, by dying or in an outage."""

import asyncio
import logging
import random
import threading
import time
from collections.abc import Collection
from contextlib import closing

from forj.client.outbox.entries import OutboxEntry
from forj.client.outbox.sender import Sender
from forj.client.outbox.table import HOLD, Backlog, Period, Row, Table
from forj.core.durations import now_millis
from forj.core.outcomes import describe
from forj.queues.manager import QueueManager

log = logging.getLogger("forj.worker")

_INTERVAL = 2.0
_LOG_AGAIN_AFTER = 300.0  # seconds before a problem that lasts is logged again
_ABANDONED = 60_000  # milliseconds after which another app's rows seem to have no worker
_NO_HOLDS = Period(0, 0)


class Sweeper:
    """Sweeps one table, for the worker's own queues: it may lack the URLs of the others.

    Workers share the rows out by holding a page for a few seconds, which needs no lock of the
    database's. A hold only saves work: it is the jobs' fixed ids that prevent duplicates.
    """

    def __init__(self, manager: QueueManager, table: Table, queues: Collection[str]) -> None:
        self._manager = manager
        self._queues = queues
        self._table = table
        self.stopping = threading.Event()
        self._is_sweeping = threading.Lock()
        self._reported_at: dict[object, float] = {}

    def run(self, closed: threading.Event) -> None:
        """Sweep now, and then every few seconds until `stopping` or `closed` is set. Blocks."""
        with closing(self._table):
            while not closed.is_set() and not self.stopping.is_set():
                self._sweep(respects_holds=True)
                self.stopping.wait(_INTERVAL * random.uniform(0.75, 1.25))

    async def sweep_all(self) -> None:
        """Sweep once, held rows too: a burst cannot wait to learn whether their holder has died."""

        def sweep() -> None:
            with closing(self._table):
                self._sweep(respects_holds=False)

        await asyncio.to_thread(sweep)

    def _sweep(self, *, respects_holds: bool) -> None:
        with self._is_sweeping:
            sender = Sender(self._manager, self._report_unsent)
            try:
                for backlog in self._table.backlogs():
                    if self._is_ours(backlog):
                        self._send_backlog(backlog, sender, respects_holds)
            except Exception as error:  # each library has errors of its own
                self._table.close()
                reason = describe(error).splitlines()[0]
                self._report("database", f"cannot be swept, and will be tried again: {reason}")
            else:
                self._table.release()
                if self._reported_at.pop("database", None):
                    log.warning("the outbox in %s can be swept again", self._table.name)

    def _is_ours(self, backlog: Backlog) -> bool:
        settings = self._manager.settings
        app, queue, rows, earliest_hold = backlog
        if app != settings.app.name:
            if earliest_hold < now_millis() - _ABANDONED:
                problem = (
                    f'keeps {rows} row(s) of the app "{app}", which no worker is sending; start '
                    "one of that app's, or correct their column app if it was renamed"
                )
                self._report((app, queue), problem)
            return False
        if queue not in settings.queues:
            problem = (
                f'keeps {rows} row(s) for the queue "{queue}", which this build does not have; '
                "deploy one that does, or correct their column queue"
            )
            self._report((app, queue), problem)
        return queue in self._queues

    def _send_backlog(self, backlog: Backlog, sender: Sender, respects_holds: bool) -> None:
        store = self._manager.queue(backlog.queue).store
        after, sent_jobs = "", 0
        while store not in sender.outages and not self.stopping.is_set():
            # A hold that ends later than this was set by a wrong clock, so it is ignored.
            held = Period(now_millis(), now_millis() + 2 * HOLD) if respects_holds else _NO_HOLDS
            ids = self._table.free_ids(backlog.app, backlog.queue, after, held)
            if not ids:
                break
            rows = self._table.claim(ids, held, now_millis() + HOLD)
            sent = sender.send(self._readable(rows))
            if sent:
                self._table.delete([entry.id for entry in sent])
                sent_jobs += sum(len(entry.jobs) for entry in sent)
            after = ids[-1]
        if sent_jobs:
            log.info('sent %d job(s) from the outbox to the queue "%s"', sent_jobs, backlog.queue)

    def _readable(self, rows: list[Row]) -> list[OutboxEntry]:
        entries = []
        for row in rows:
            try:
                entries.append(OutboxEntry.from_row(row))
            except Exception as error:
                problem = f"keeps the row {row.id}, which cannot be read: {describe(error)}"
                self._report((row.queue, "unreadable", type(error)), problem)
        return entries

    def _report_unsent(self, entry: OutboxEntry, error: Exception) -> None:
        problem = f'keeps rows for the queue "{entry.queue}", to be tried again: {describe(error)}'
        self._report((entry.queue, type(error)), problem)

    def _report(self, subject: object, problem: str) -> None:
        reported_at = self._reported_at.get(subject)
        if reported_at is None or time.monotonic() - reported_at >= _LOG_AGAIN_AFTER:
            self._reported_at[subject] = time.monotonic()
            log.warning("the outbox in %s %s", self._table.name, problem)
