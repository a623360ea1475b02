"""A worker's main loop: it keeps its slots filled with jobs, one attempt in each."""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.worker.background import wait_again
from forj.worker.execution.attempt import Attempt
from forj.worker.fetching.consumer import QueueConsumer
from forj.worker.flows.tasks import makes_plain_tasks

_FEWEST_TO_OVERLAP = 16  # with fewer slots, the second round trip costs what overlapping saves
_MOST_LENT = 100  # since each may hold a thread, and polls the store
_TAKE_BACK_PAUSE = 0.001
_COUNTED = ("succeeded", "retried", "failed")


@dataclass
class ClaimBudget:
    """What the worker may still claim, across all of its pools."""

    jobs: float = math.inf  # what is left of `--max-jobs`
    # A suspect is a job that has lost two leases in a row, and may be killing its workers. A
    # process runs one at a time, so that the next crash shows which job is to blame.
    suspects: int = 1
    is_stopping: bool = False
    is_retiring: bool = False  # it will stop once its jobs have ended
    started: int = 0  # jobs so far


class SlotPool:
    """A number of slots, filled from one queue or several.

    It claims only as many jobs as it can start at once, so no job waits behind a long one while
    another worker is idle. Several queues take turns; or, if it `is_strict`, earlier ones go first.
    """

    def __init__(
        self,
        consumers: list[QueueConsumer],
        size: int,
        *,
        on_outcome: Callable[[Attempt], None],
        budget: ClaimBudget,
        on_change: Callable[[], None],
        is_strict: bool = False,
    ) -> None:
        self.consumers = consumers
        self.is_running = False
        self.size = self._free = size
        self.can_overlap = (
            len(consumers) == 1
            and size >= _FEWEST_TO_OVERLAP
            and consumers[0].queue.store.non_blocking is not None
        )
        self._reserved = 0  # free, but promised to a claim that is under way
        self._lent = 0  # by workflows that wait in memory
        self._wanted_back = 0  # of those, which no new claim may take
        for consumer in consumers:
            consumer.slots = self
        self._is_exchanging = False
        self._overlap_wanted = asyncio.Event()
        self._is_strict = is_strict
        self._on_outcome = on_outcome
        self._budget = budget
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()
        self._running: dict[Attempt, asyncio.Task[None] | None] = {}  # which keeps the tasks alive

    @property
    def running(self) -> list[Attempt]:
        return list(self._running)

    @property
    def in_use(self) -> int:
        return self.size - self._free

    def reconsider(self) -> None:
        """Something outside has changed: a queue has new jobs, or the budget has grown."""
        if min(map(self._next_turn, self.consumers)) <= time.monotonic():
            self._woken.set()

    async def run(self) -> None:
        """The main loop: make the exchanges that are due, then sleep. Cancel it to end it."""
        self.is_running = True
        try:
            while True:
                self._woken.clear()
                self._is_exchanging = True
                await self._serve_due_queues()
                self._is_exchanging = False
                if not self._woken.is_set():
                    next_turn = min(map(self._next_turn, self.consumers))
                    if next_turn > time.monotonic():
                        await wait_again(self._woken, next_turn)
        finally:
            self.is_running = False

    async def run_overlapping(self) -> None:
        """A second loop beside `run`, for throughput in a backlog.

        Each loop then claims for half of the slots, so that one half runs its jobs while the store
        answers the other.
        """
        (consumer,) = self.consumers
        while True:
            await self._overlap_wanted.wait()
            self._overlap_wanted.clear()
            if self._overlaps(consumer) and not self._budget.is_stopping:
                await self._serve(consumer, self._room())
                if consumer.finished or consumer.unanswered or self._room():
                    self._wake()

    def take_slot_from(self, attempt: Attempt) -> None:
        """Free the slot of a handler that will not stop. Its job keeps its lease."""
        attempt.has_slot = False
        self._free += 1
        for consumer in self.consumers:
            if consumer.suspect is attempt:  # or no other suspect would ever run
                self._release_suspect(consumer)
        self._woken.set()
        self._on_change()

    def lend(self) -> bool:
        if self._lent >= _MOST_LENT:
            return False
        self._lent += 1
        self._free += 1
        self._wake()
        return True

    async def pause(self, seconds: float, give_up_at: float) -> bool:
        if time.monotonic() >= give_up_at:
            return False
        await asyncio.sleep(seconds)
        return True

    async def take_back(self, give_up_at: float) -> bool:
        self._wanted_back += 1
        try:
            while self._free <= self._reserved:
                if time.monotonic() >= give_up_at or self._budget.is_stopping:
                    return False
                await asyncio.sleep(_TAKE_BACK_PAUSE)
            self._free -= 1
            return True
        finally:
            self._lent -= 1
            self._wanted_back -= 1
            self._woken.set()

    def _overlaps(self, consumer: QueueConsumer) -> bool:
        return self.can_overlap and consumer.has_backlog and not consumer.has_suspects

    def _wake(self) -> None:
        self._woken.set()
        if self._is_exchanging:
            self._overlap_wanted.set()

    def _release_suspect(self, consumer: QueueConsumer) -> None:
        consumer.suspect = None
        self._budget.suspects += 1
        self._on_change()

    def _room(self, *, is_claimed: bool = False) -> int:
        """How many jobs may be claimed now; or, once they are, started."""
        free = self._free - self._reserved
        if not is_claimed:
            free = 0 if self._budget.is_retiring else max(free - self._wanted_back, 0)
        return 0 if self._budget.is_stopping else int(min(free, self._budget.jobs))

    def _next_turn(self, consumer: QueueConsumer) -> float:
        """When the consumer should next make an exchange."""
        if consumer.finished or consumer.unanswered:
            return consumer.retry_at
        if not self._room():
            return math.inf
        wants_suspect = consumer.has_suspects and self._budget.suspects
        return consumer.retry_at if wants_suspect else max(consumer.poll_at, consumer.retry_at)

    async def _serve_due_queues(self) -> None:
        now = time.monotonic()
        due = [consumer for consumer in self.consumers if self._next_turn(consumer) <= now]
        if due and self._is_strict:
            await self._serve_in_order(due, now)
            return
        for index, consumer in enumerate(due):
            # Share the room evenly with the queues that have yet to be asked.
            others = sum(other.poll_at <= now for other in due[index + 1 :])
            if await self._serve(consumer, math.ceil(self._room() / (1 + others))):
                # It has had its turn, so it goes last.
                self.consumers = sorted(self.consumers, key=lambda each: each is consumer)

    async def _serve_in_order(self, due: list[QueueConsumer], now: float) -> None:
        """Ask every queue ahead of a due one too, since its wake-up may still be on its way."""
        queues = self.consumers[: self.consumers.index(due[-1]) + 1]
        for index, consumer in enumerate(queues):
            if consumer.retry_at <= now and (consumer in due or self._room()):
                await self._serve(consumer, self._room_after(queues[:index]))

    def _room_after(self, earlier: list[QueueConsumer]) -> int:
        """No room is left for a later queue while an earlier one may have more jobs."""
        now = time.monotonic()
        has_work = any(each.poll_at <= now and not each.unanswered for each in earlier)
        return 0 if has_work else self._room()

    async def _serve(self, consumer: QueueConsumer, limit: int) -> bool:
        """Make one exchange, and start what it claims. Returns whether that was anything."""
        if not limit and not consumer.finished and not consumer.unanswered:
            return False
        budget, most = self._budget, CHUNK_SIZE
        if self._overlaps(consumer):
            most = min((self.size + 1) // 2, CHUNK_SIZE)
            if limit > most:
                limit = most
                self._overlap_wanted.set()
        # Other pools draw on the same budget, so reserve our share for the length of the call.
        suspects = budget.suspects if consumer.has_suspects and limit else 0
        budget.jobs -= limit
        budget.suspects -= suspects
        self._reserved += limit
        try:
            claimed = await consumer.exchange(limit, bool(suspects), most)
        finally:
            self._reserved -= limit
            budget.jobs += limit
            budget.suspects += suspects
        # Wait until a suspect is settled in the store, or the next one's crash could still lose it.
        if consumer.suspect is not None and consumer.suspect not in consumer.held:
            self._release_suspect(consumer)
        self._start(consumer, claimed)
        if suspects or budget.jobs < math.inf or budget.is_stopping or budget.is_retiring:
            self._on_change()
        return bool(claimed)

    def _start(self, consumer: QueueConsumer, claimed: list[Attempt]) -> None:
        budget, room = self._budget, self._room(is_claimed=True)
        starting: list[Attempt] = []
        for attempt in claimed:
            is_suspect = attempt.job.is_suspect
            # The worker may have begun to stop; or a repeated claim brought more than now fits.
            if len(starting) == room or (is_suspect and not budget.suspects):
                attempt.hand_back()
                consumer.finished.append(attempt)
                continue
            if is_suspect:
                budget.suspects -= 1
                consumer.suspect = attempt
            starting.append(attempt)
        self._free -= len(starting)
        budget.jobs -= len(starting)
        budget.started += len(starting)
        running, start_task = self._running, _task_starter(self._loop)
        running.update(dict.fromkeys(starting))
        for attempt in starting:
            task = start_task(self._run_attempt(consumer, attempt))
            if attempt in running:
                running[attempt] = task

    async def _run_attempt(self, consumer: QueueConsumer, attempt: Attempt) -> None:
        await attempt.run()
        del self._running[attempt]
        consumer.finished.append(attempt)
        attempt.took = time.monotonic() - attempt.started_at
        outcome = attempt.verdict.outcome
        if outcome in _COUNTED:
            tally = consumer.counts.by_name[attempt.context.name]
            tally.add(attempt.job.waited, attempt.took, outcome != "succeeded")
        if attempt.has_slot:
            attempt.has_slot = False
            self._free += 1
        self._on_outcome(attempt)
        self._wake()
        if self._budget.is_stopping:
            self._on_change()


def _task_starter(
    loop: asyncio.AbstractEventLoop,
) -> Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]:
    """An eager task runs at once, so one that never waits costs the loop nothing."""
    if sys.version_info >= (3, 12) and makes_plain_tasks(loop):
        return partial(asyncio.Task, loop=loop, eager_start=True)
    return loop.create_task


def running_in(pools: list[SlotPool]) -> list[Attempt]:
    return [attempt for pool in pools for attempt in pool.running]
