"""The thread that holds deadlines, so that a handler which blocks the loop cannot outlast them."""

import asyncio
import math
import sys
import threading
import time
import traceback
from collections.abc import Callable

from forj.worker.attempt import STOP_GRACE, Attempt, Stop
from forj.worker.keeper import hand_back
from forj.worker.slots import Slots

_TICK = 0.05


class Watchdog:
    def __init__(
        self,
        groups: list[Slots],
        on_hung_handler: Callable[[Attempt], None],
        on_hung_loop: Callable[[str], None],
        *,
        owns_loop: bool,
    ) -> None:
        self.drain_deadline = math.inf
        self.is_on_duty = True  # until the teardown, which has a budget of its own
        self._groups = groups
        self._on_hung_handler = on_hung_handler
        self._on_hung_loop = on_hung_loop
        self._owns_loop = owns_loop
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._asked_at = math.inf  # when the loop was asked for a sign of life that it still owes

    def watch(self, stop: threading.Event) -> None:
        last_tick = time.monotonic()
        while not stop.wait(_TICK) and self.is_on_duty:
            now = time.monotonic()
            if now - last_tick > STOP_GRACE / 2:
                self._asked_at = math.inf  # the whole process stood still, not just its loop
            last_tick = now
            overdue = []
            for slots in self._groups:
                for attempt in slots.running:
                    if attempt.subprocesses is not None:
                        attempt.subprocesses.forget_ended()
                    if now >= attempt.deadline:
                        attempt.stop(Stop.TIMEOUT)
                    if attempt.stop_reason is not None:
                        self._press(slots, attempt, now)
                        overdue.append(attempt)
            if not overdue and now < self.drain_deadline:
                continue
            if self._asked_at == math.inf:
                self._asked_at = now
                self._loop.call_soon_threadsafe(self._answer)
            elif now - self._asked_at > STOP_GRACE and self._is_hopeless(overdue, now):
                self._give_up(now)
                return

    def _answer(self) -> None:
        self._asked_at = math.inf

    def _press(self, slots: Slots, attempt: Attempt, now: float) -> None:
        attempt.press(now)
        if now >= attempt.stopped_at + STOP_GRACE and attempt.has_slot and self._asked_at > now:
            self._loop.call_soon_threadsafe(self._set_aside, slots, attempt)

    def _set_aside(self, slots: Slots, attempt: Attempt) -> None:
        if attempt.has_slot:
            slots.set_aside(attempt)
            self._on_hung_handler(attempt)

    def _offender(self) -> Attempt | None:
        blocking = asyncio.current_task(self._loop)
        running = (attempt for slots in self._groups for attempt in slots.running)
        return next((attempt for attempt in running if blocking and attempt.task is blocking), None)

    def _is_hopeless(self, overdue: list[Attempt], now: float) -> bool:
        """A handler may block the loop for as long as its own timeout allows."""
        if now >= self.drain_deadline + STOP_GRACE:
            return True
        offender = self._offender()
        if offender is None and not self._owns_loop:
            return False  # the program that hosts the worker may stall as it likes
        suspects = [offender] if offender else [a for s in self._groups for a in s.running]
        return bool(overdue) and all(now >= a.deadline + STOP_GRACE for a in suspects)

    def _give_up(self, now: float) -> None:
        offender = self._offender()
        frame = sys._current_frames().get(self._loop_thread)
        where = "".join(traceback.format_stack(frame, limit=4))
        for slots in self._groups:
            for attempt in slots.running:
                attempt.stop(Stop.TIMEOUT if now >= attempt.deadline else Stop.SHUTDOWN)
                if offender and attempt is not offender and attempt.stop_reason is Stop.TIMEOUT:
                    attempt.stop_reason = Stop.SHUTDOWN  # it timed out through no fault of its own
            hand_back(slots.lanes)
        who = offender or "something"
        self._on_hung_loop(
            f"{who} has blocked the event loop past its deadline, so this worker has given up its "
            "jobs; blocking code belongs in a `def` handler or a thread. It is here:\n"
            + where.rstrip()
        )
