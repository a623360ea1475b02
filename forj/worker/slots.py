"""Slots, and the loop that keeps them filled from one queue or several."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from forj.drivers.protocol import STEP
from forj.worker.attempt import Attempt, Stop
from forj.worker.lane import Lane

_FEWEST_TO_HALVE = 16  # below this, the second round trip costs what overlapping it saves


@dataclass
class Allowance:
    """What the process as a whole may still claim."""

    jobs: float = math.inf
    suspects: int = 1
    is_stopping: bool = False
    started: int = 0


class Slots:
    """Claims only as many jobs as it can start at once, so no job waits behind a long one."""

    def __init__(
        self,
        lanes: list[Lane],
        size: int,
        *,
        is_strict: bool,
        on_outcome: Callable[[Attempt], None],
        allowance: Allowance,
        on_change: Callable[[], None],
    ) -> None:
        self.lanes = lanes
        self.is_pumping = False
        self.size = self._free = size
        self.can_overlap = (
            len(lanes) == 1 and size >= _FEWEST_TO_HALVE and lanes[0].queue.store.prompt is not None
        )
        self._reserved = 0  # free, but spoken for by a claim that is under way
        self._is_serving = False
        self._help_wanted = asyncio.Event()
        self._is_strict = is_strict
        self._on_outcome = on_outcome
        self._allowance = allowance
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}

    @property
    def running(self) -> list[Attempt]:
        return list(self._tasks)

    @property
    def in_use(self) -> int:
        return self.size - self._free

    def reconsider(self) -> None:
        """Something outside has changed: a lane was woken, or the allowance has grown."""
        if min(map(self._next_turn, self.lanes)) <= time.monotonic():
            self._woken.set()

    async def pump(self) -> None:
        """Runs until it is cancelled."""
        self.is_pumping = True
        try:
            while True:
                self._woken.clear()
                self._is_serving = True
                await self._round()
                self._is_serving = False
                if not self._woken.is_set():
                    await self._rest()
        finally:
            self.is_pumping = False

    async def assist(self) -> None:
        """A second pump. In a backlog, half of the slots run while the store serves the others."""
        (lane,) = self.lanes
        while True:
            await self._help_wanted.wait()
            self._help_wanted.clear()
            if self._overlaps(lane) and not self._allowance.is_stopping:
                await self._serve(lane, self._room())
                if lane.finished or lane.unanswered or self._room():
                    self._wake()

    def set_aside(self, attempt: Attempt) -> None:
        """Take the slot of a handler that will not stop. It keeps its lease."""
        attempt.has_slot = False
        self._free += 1
        for lane in self.lanes:
            if lane.suspect is attempt:  # or no other suspect would ever run
                self._acquit(lane)
        self._woken.set()
        self._on_change()

    async def _rest(self) -> None:
        pause = min(map(self._next_turn, self.lanes)) - time.monotonic()
        if pause > 0:
            # An hour stands for "never", which a timer cannot take.
            timer = self._loop.call_later(min(pause + 0.001, 3_600), self._woken.set)
            await self._woken.wait()
            timer.cancel()

    def _overlaps(self, lane: Lane) -> bool:
        return self.can_overlap and lane.has_backlog and not lane.has_suspects

    def _wake(self) -> None:
        self._woken.set()
        if self._is_serving:
            self._help_wanted.set()

    def _acquit(self, lane: Lane) -> None:
        lane.suspect = None
        self._allowance.suspects += 1
        self._on_change()

    def _room(self) -> int:
        free = self._free - self._reserved
        return 0 if self._allowance.is_stopping else int(min(free, self._allowance.jobs))

    def _next_turn(self, lane: Lane) -> float:
        """When the lane next needs its store."""
        if lane.finished or lane.unanswered:
            return lane.retry_at
        if not self._room():
            return math.inf
        wants_suspect = lane.has_suspects and self._allowance.suspects
        return lane.retry_at if wants_suspect else max(lane.poll_at, lane.retry_at)

    async def _round(self) -> None:
        now = time.monotonic()
        due = [lane for lane in self.lanes if self._next_turn(lane) <= now]
        if not due:
            return
        if self._is_strict:
            # Ask every earlier queue too: its wake-up may still be on its way.
            ahead = self.lanes[: self.lanes.index(due[-1]) + 1]
            for lane in ahead:
                if lane.retry_at <= now and (lane in due or self._room()):
                    await self._serve(lane, self._room_after(ahead[: ahead.index(lane)]))
            return
        for index, lane in enumerate(due):
            rivals = sum(other.poll_at <= now for other in due[index + 1 :])
            if await self._serve(lane, math.ceil(self._room() / (1 + rivals))):
                self.lanes = [*(other for other in self.lanes if other is not lane), lane]

    def _room_after(self, earlier: list[Lane]) -> int:
        """Slots that came free while an earlier queue was being asked are still that queue's."""
        now = time.monotonic()
        has_work = any(lane.poll_at <= now and not lane.unanswered for lane in earlier)
        return 0 if has_work else self._room()

    async def _serve(self, lane: Lane, limit: int) -> bool:
        """One exchange. Returns whether it claimed anything."""
        if not limit and not lane.finished and not lane.unanswered:
            return False
        allowance, most = self._allowance, STEP
        if self._overlaps(lane):
            most = min((self.size + 1) // 2, STEP)
            if limit > most:
                limit = most
                self._help_wanted.set()
        # Reserved for the length of the call, since other queues' slots draw on them too.
        suspects = allowance.suspects if lane.has_suspects and limit else 0
        allowance.jobs -= limit
        allowance.suspects -= suspects
        self._reserved += limit
        try:
            claimed = await lane.exchange(limit, bool(suspects), most)
        finally:
            self._reserved -= limit
            allowance.jobs += limit
            allowance.suspects += suspects
        # Only once it is settled, or the next suspect could still take it down.
        if lane.suspect is not None and lane.suspect not in lane.held:
            self._acquit(lane)
        self._start(lane, claimed)
        if suspects or allowance.jobs < math.inf or allowance.is_stopping:
            self._on_change()
        return bool(claimed)

    def _start(self, lane: Lane, claimed: list[Attempt]) -> None:
        allowance, create_task = self._allowance, self._loop.create_task
        room, started = self._room(), 0
        for attempt in claimed:
            is_suspect = attempt.job.is_suspect
            # The worker may have begun to stop; or a repeated claim brought more than now fits.
            if started == room or (is_suspect and not allowance.suspects):
                attempt.stop(Stop.SHUTDOWN)
                attempt.give_up()
                lane.finished.append(attempt)
                continue
            if is_suspect:
                allowance.suspects -= 1
                lane.suspect = attempt
            started += 1
            self._free -= 1
            self._tasks[attempt] = create_task(self._run(lane, attempt))
        allowance.jobs -= started
        allowance.started += started

    async def _run(self, lane: Lane, attempt: Attempt) -> None:
        await attempt.run()
        del self._tasks[attempt]
        lane.finished.append(attempt)
        if (outcome := attempt.verdict.outcome) == "succeeded":
            lane.tally.succeeded += 1
        elif outcome in ("retried", "failed"):
            lane.tally.failed += 1
        self._free += attempt.has_slot
        attempt.has_slot = False
        self._wake()
        if self._allowance.is_stopping:
            self._on_change()
        self._on_outcome(attempt)
