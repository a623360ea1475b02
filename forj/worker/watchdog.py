"""Enforces attempts' timeouts and the shutdown budget.

It runs in a thread, so that it also works while a handler blocks the event loop. The lease renewer
never tires, so without this a hung handler would keep its job for ever.
"""

import asyncio
import math
import sys
import threading
import time
import traceback
from collections.abc import Callable

from forj.worker.execution.attempt import Attempt
from forj.worker.execution.stopping import STOP_GRACE, Stop
from forj.worker.fetching.slots import SlotPool, running_in
from forj.worker.leases.renewer import hand_back

_TICK = 0.05


class Watchdog:
    def __init__(
        self,
        pools: list[SlotPool],
        on_hung_handler: Callable[[Attempt], None],
        on_hung_loop: Callable[[str], None],
        *,
        owns_loop: bool,
    ) -> None:
        self.drain_deadline = math.inf
        self.is_active = True  # until the teardown, which has a budget of its own
        self._pools = pools
        self._on_hung_handler = on_hung_handler
        self._on_hung_loop = on_hung_loop
        self._owns_loop = owns_loop
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._pinged_at = math.inf  # when the loop was sent a ping that it has not answered

    def watch(self, stop: threading.Event) -> None:
        last_tick = time.monotonic()
        while not stop.wait(_TICK) and self.is_active:
            now = time.monotonic()
            if now - last_tick > STOP_GRACE / 2:
                self._pinged_at = math.inf  # the whole process was frozen, not just its loop
            last_tick = now
            has_overdue = self._enforce_deadlines(now)
            if not has_overdue and now < self.drain_deadline:
                continue
            # Something should be ending, which needs the event loop. See whether that responds.
            if self._pinged_at == math.inf:
                self._pinged_at = now
                self._loop.call_soon_threadsafe(self._pong)
            elif now - self._pinged_at > STOP_GRACE and self._must_give_up(has_overdue, now):
                self._give_up(now)
                return

    def _pong(self) -> None:
        self._pinged_at = math.inf

    def _enforce_deadlines(self, now: float) -> bool:
        """Returns whether any attempt has been told to stop, and is still running."""
        has_overdue = False
        for pool in self._pools:
            for attempt in pool.running:
                if attempt.subprocesses is not None:
                    attempt.subprocesses.forget_ended()
                if now >= attempt.deadline:
                    attempt.stop(Stop.TIMEOUT)
                if attempt.stop_reason is None:
                    continue
                has_overdue = True
                attempt.escalate(now)
                # While the loop is blocked no handler can end, so none is taken for hung.
                is_hung = now >= attempt.stopped_at + STOP_GRACE and self._pinged_at == math.inf
                if is_hung and attempt.has_slot:
                    self._loop.call_soon_threadsafe(self._take_slot, pool, attempt)
        return has_overdue

    def _take_slot(self, pool: SlotPool, attempt: Attempt) -> None:
        if attempt.has_slot:
            pool.take_slot_from(attempt)
            self._on_hung_handler(attempt)

    def _offender(self) -> Attempt | None:
        """The attempt whose task is blocking the loop, if it is an attempt's."""
        blocking = asyncio.current_task(self._loop)
        for attempt in running_in(self._pools):
            if blocking and attempt.task is blocking:
                return attempt
        return None

    def _must_give_up(self, has_overdue: bool, now: float) -> bool:
        """The loop is blocked. A handler may do that for as long as its own timeout allows."""
        if now >= self.drain_deadline + STOP_GRACE:
            return True
        offender = self._offender()
        if offender is None and not self._owns_loop:
            return False  # the program that hosts the worker may stall as it likes
        candidates = [offender] if offender else running_in(self._pools)
        return has_overdue and all(now >= each.deadline + STOP_GRACE for each in candidates)

    def _give_up(self, now: float) -> None:
        """Hand every job back from this thread, and report where the loop is stuck."""
        offender = self._offender()
        frame = sys._current_frames().get(self._loop_thread)
        where = "".join(traceback.format_stack(frame, limit=4))
        for pool in self._pools:
            for attempt in pool.running:
                attempt.stop(Stop.TIMEOUT if now >= attempt.deadline else Stop.SHUTDOWN)
                if offender and attempt is not offender and attempt.stop_reason is Stop.TIMEOUT:
                    attempt.stop_reason = Stop.SHUTDOWN  # it timed out through no fault of its own
            hand_back(pool.consumers)
        who = offender or "something"
        self._on_hung_loop(
            f"{who} has blocked the event loop past its deadline, so this worker has given up its "
            "jobs; blocking code belongs in a `def` handler or a thread. It is here:\n"
            + where.rstrip()
        )
