"""What one worker shows of itself: its health to its host, and its entry to its queues."""

import asyncio
import threading
import time
from contextlib import suppress
from functools import partial

from forj.core.durations import format_duration
from forj.queues.roster import Entry, Registration, stay_registered
from forj.queues.settings import Settings
from forj.worker.beacon import Beacon
from forj.worker.health import Report, process_report
from forj.worker.parts import Parts
from forj.worker.slots import Allowance, Slots

_PULSE = 0.5
_SHORTEST_STALL = 2.0


class Presence:
    def __init__(
        self, name: str, settings: Settings, groups: list[Slots], allowance: Allowance, parts: Parts
    ) -> None:
        self.failure: BaseException | None = None
        self._allowance = allowance
        self._parts = parts
        self._lanes = [lane for slots in groups for lane in slots.lanes]
        self._queues = [lane.queue.name for lane in self._lanes]
        self._registrations = [
            Registration(lane.queue, name, settings.lease, partial(self._entry, slots), lane.tally)
            for slots in groups
            for lane in slots.lanes
        ]
        self._beacon = Beacon(settings.app, self.health)
        self._longest_stall = max(settings.lease, _SHORTEST_STALL)
        self._pulsed_at = time.monotonic()
        self._leave = threading.Event()
        self._registrars: list[asyncio.Event] = []  # each is set once its thread has left

    def health(self) -> Report:
        """Any thread may call this. It does no I/O."""
        dead = unready = None
        if self.failure is not None:
            dead = "has failed, and is stopping; see its log"
        elif (stall := time.monotonic() - self._pulsed_at) > self._longest_stall:
            dead = f"has had its event loop blocked for {format_duration(round(stall))}"
        if self._allowance.is_stopping:
            unready = "is stopping"
        elif not self._registrars:
            unready = "is starting"
        elif away := self._stores_away():
            unready = f"cannot use the store at {', '.join(away)}"
        return process_report("worker", self._queues, dead=dead, unready=unready)

    def open(self) -> None:
        self._parts.start_task("pulse", self._pulse())
        self._beacon.open()

    def register(self) -> None:
        """Once the worker is about to claim jobs."""
        loop = asyncio.get_running_loop()

        def keep(registrations: list[Registration], has_left: asyncio.Event, _: object) -> None:
            stay_registered(registrations, self._leave)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(has_left.set)

        for store in {lane.queue.store for lane in self._lanes}:
            registrations = [each for each in self._registrations if each.queue.store is store]
            self._registrars.append(has_left := asyncio.Event())
            self._parts.start_thread("roster", partial(keep, registrations, has_left))

    async def leave(self, timeout: float) -> None:
        """A store that is away is not worth a long wait, since the entries expire."""
        self._leave.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                for has_left in self._registrars:
                    await has_left.wait()

    def close(self) -> None:
        self._leave.set()
        self._beacon.close()

    async def _pulse(self) -> None:
        while True:
            self._pulsed_at = time.monotonic()
            await asyncio.sleep(_PULSE)

    def _stores_away(self) -> list[str]:
        """A lane with no free slot asks its store nothing, but its registration does."""
        queues = [lane.queue for lane in self._lanes if lane.is_failing]
        queues += [each.queue for each in self._registrations if each.is_refused]
        return sorted({str(queue.store.url) for queue in queues})

    def _entry(self, slots: Slots) -> Entry:
        return {
            "queues": self._queues,
            "slots": slots.size,
            "slots_in_use": slots.in_use,
            "stopping": self._allowance.is_stopping,
        }
