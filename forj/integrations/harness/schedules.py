"""The harness's schedules, declared and set at run time, which fire as its clock is moved."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from forj.client.kinds import JobKind
from forj.client.schedules.reading import read, walk
from forj.client.schedules.records import Stored
from forj.core.schedules import Schedule, last_ticks, next_tick
from forj.integrations.harness.store import RecordingDriver
from forj.queues.manager import QueueManager
from forj.worker.maintenance.scheduler import fire_due
from forj.worker.maintenance.stored_schedules import StoredSchedules
from forj.worker.wiring.registry import Registry


class _Active(NamedTuple):
    schedule: Schedule
    fire: Callable[[], bool]  # deals with one tick, and returns whether another may be due


class HarnessSchedules:
    def __init__(
        self, driver: RecordingDriver, manager: QueueManager, registry: Registry[Any]
    ) -> None:
        self.is_stopped = False
        self._driver = driver
        self._manager = manager
        self._kinds = {
            spec.name: JobKind(spec, registry.jobs_by_name[spec.name].types, lambda: manager)
            for spec in manager.settings.app.jobs
        }

    def next_ticks(self) -> list[int]:
        now = self._driver.clock.now
        return list(filter(None, (next_tick(each.schedule, now) for each in self._active())))

    def fire(self) -> bool:
        """Fire what is due now. Returns whether that has dispatched anything."""
        count = len(self._driver.pushed)
        for each in list(self._active()):
            self._fire(each)
        return len(self._driver.pushed) > count

    def fire_until(self, end: int) -> None:
        """Move the clock to each schedule's last tick up to `end` in turn, and fire it there."""
        clock = self._driver.clock
        passed = [
            (tick, each)
            for each in self._active()
            for tick in last_ticks(each.schedule, clock.now, end, 1)
        ]
        for tick, each in sorted(passed, key=lambda pair: pair[0]):
            clock.now = tick
            self._fire(each)

    def _active(self) -> Iterator[_Active]:
        if self.is_stopped:
            return
        for kind in self._kinds.values():
            yield from (
                _Active(each, partial(_fire_declared, kind)) for each in kind.spec.schedules
            )
        for stored in walk(self._manager.queues()):
            if not stored.record.is_paused:
                yield _Active(stored.record.schedule, partial(self._fire_stored, stored))

    def _fire(self, active: _Active) -> None:
        is_due = True
        while is_due:
            # A schedule reads its previous job's status, which must not pass for a stuck wait.
            self._driver.reset_wait_detection()
            is_due = active.fire()

    def _fire_stored(self, stored: Stored) -> bool:
        record, queue = stored.record, stored.queue
        tick = next_tick(record.schedule, record.mark.tick)
        if tick is None or tick > self._driver.clock.now:
            return False
        before, _ = read(queue, [record.id])
        StoredSchedules(queue, self._manager, self._kinds.__getitem__).fire([record.id])
        return read(queue, [record.id])[0] != before


def _fire_declared(kind: JobKind) -> bool:
    return fire_due([kind]) == [0]
