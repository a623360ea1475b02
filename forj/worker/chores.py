"""What a queue's store leaves to its workers: relays, silent batches, and floating limits."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from forj.client.tally import NOTE_PREFIX, Tally
from forj.core.durations import to_millis
from forj.core.errors import ForjError, QueueUnavailable
from forj.core.outcomes import describe
from forj.drivers.protocol import PAGE, ChoreDone, Refresh, Relay, Reminder
from forj.queues.manager import Queue, QueueManager
from forj.worker.application import Application
from forj.worker.floating import MOST_AT_ONCE, refresh
from forj.worker.relays import SentStep, relay, release_all
from forj.worker.threads import HandlerThreads

log = logging.getLogger("forj.worker")

_RETRY_PAUSE = 1.0


class Chores:
    def __init__(
        self,
        queue: Queue,
        manager: QueueManager,
        application: Application,
        threads: HandlerThreads,
        on_rest: Callable[[], None],
    ) -> None:
        self.beyond_us: set[str] = set()  # relays that have failed here, and not for an outage
        self._queue = queue
        self._manager = manager
        self._application = application
        self._threads = threads
        self._on_rest = on_rest
        self._lease = manager.settings.lease
        self._due_at = math.inf
        self._is_working = False
        self._woken = asyncio.Event()
        self._done: list[ChoreDone] = []
        self._sent: dict[str, SentStep] = {}  # by the relays among those
        self._refreshing: set[asyncio.Task[None]] = set()
        self._last_problem = ""

    @property
    def is_busy(self) -> bool:
        return self._is_working or self._due_at <= time.monotonic()

    def expect(self, wait: int | None) -> None:
        """Look for chores within this many milliseconds."""
        if wait is not None and (due_at := time.monotonic() + wait / 1_000) < self._due_at:
            self._due_at = due_at
            self._woken.set()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        try:
            while True:
                while (pause := self._due_at - time.monotonic()) > 0:
                    self._on_rest()
                    self._woken.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(min(pause + 0.001, 3_600)):
                            await self._woken.wait()
                self._is_working, self._due_at = True, math.inf
                try:
                    await self._round()
                except QueueUnavailable:  # the queue's lane reports it
                    self.expect(to_millis(_RETRY_PAUSE))
                self._is_working = False
        finally:
            for task in self._refreshing:
                task.cancel()

    async def catch_up(self) -> bool:
        """In place of `run`: do what is due, refreshes included. Returns whether there was any."""
        had_chores = False
        while await self._round():
            had_chores = True
            await asyncio.gather(*self._refreshing)
        self._due_at = math.inf
        return had_chores

    async def _round(self) -> bool:
        store, done = self._queue.store, self._done[:PAGE]
        lease = to_millis(self._lease)
        taken, next_due_in = await store.call(
            partial(store.driver.chores, self._queue.physical_name, done, PAGE, lease)
        )
        del self._done[: len(done)]
        if sent := [self._sent.pop(name) for name, _ in done if name in self._sent]:
            await self._threads.run(partial(release_all, sent, self._manager))
        for chore in taken:
            if isinstance(chore, Refresh) and len(self._refreshing) >= MOST_AT_ONCE:
                # Put back, so that slow refreshes never hold up the relays behind them.
                self._done.append(ChoreDone(chore.name, to_millis(_RETRY_PAUSE)))
            elif isinstance(chore, Refresh):
                self._refreshing.add(task := asyncio.create_task(self._refresh(chore)))
                task.add_done_callback(self._refreshing.discard)
            elif isinstance(chore, Reminder):
                self._done.append(await self._threads.run(partial(self._check_batch, chore)))
        if relays := [chore for chore in taken if isinstance(chore, Relay)]:
            await self._relay(relays)
        self.expect(0 if self._done else next_due_in)
        return bool(taken)

    async def _relay(self, relays: list[Relay]) -> None:
        work = partial(relay, relays, self._manager, self._application.kind_named)
        failures, sent = await self._threads.run(work)
        self._sent |= sent
        for name in (each.name for each in relays):
            error = failures.get(name)
            self._done.append(ChoreDone(name, None if error is None else to_millis(_RETRY_PAUSE)))
            self.beyond_us.discard(name)
            if error is not None and not isinstance(error, QueueUnavailable):
                self.beyond_us.add(name)
        if failures:
            self._report(next(iter(failures.values())))

    def _check_batch(self, reminder: Reminder) -> ChoreDone:
        """Blocks."""
        tally = Tally(self._manager, self._queue.name, reminder.note.removeprefix(NOTE_PREFIX))
        try:
            return ChoreDone(reminder.name, tally.fail_if_silent())
        except ForjError as error:
            self._report(error)
            return ChoreDone(reminder.name, to_millis(_RETRY_PAUSE))

    def _report(self, error: Exception) -> None:
        if (problem := describe(error)) != self._last_problem:
            self._last_problem = problem
            log.warning("a chain or batch cannot go on yet, and will be tried again: %s", problem)

    async def _refresh(self, chore: Refresh) -> None:
        refreshers, timeout = self._application.refreshers, self._lease / 2
        try:
            again_in = await refresh(chore, self._queue, refreshers, self._threads, timeout)
        except QueueUnavailable:
            again_in = to_millis(_RETRY_PAUSE)
        self._done.append(ChoreDone(chore.name, again_in))
        self.expect(0)
