"""Floating limits. Each use asks for a refresh, and the worker that does it writes the new size."""

from forj.core.controls.floating import FloatingLimit
from forj.drivers.protocol.tasks import Refresh
from forj.drivers.sql.controls.limits import SlotRule
from forj.drivers.sql.transitions import Job


class FloatingRule(SlotRule[FloatingLimit]):
    def size(self, limit: FloatingLimit, enqueued_at: int) -> int:
        return limit.size_in_force(self.kv.get(limit.key), enqueued_at)

    def hold_back(self, control: FloatingLimit, job: Job) -> bool:
        is_parked = super().hold_back(control, job)
        if is_parked:
            self.tasks.add(str(control))
        return is_parked

    def start(self, control: FloatingLimit, job: Job) -> None:
        super().start(control, job)
        self.tasks.add(str(control))

    def task(self, control: FloatingLimit) -> Refresh:
        return Refresh(str(control), self._is_in_use(control))

    def finish_task(self, control: FloatingLimit, again_in: int | None) -> int | None:
        self.set_timer(control, self.now)  # to wake waiters, since its size may have risen
        self.jobs.has_new_work = True
        return 0 if again_in is None and self._is_in_use(control) else again_in

    def _is_in_use(self, limit: FloatingLimit) -> bool:
        return self.held(limit) > 0 or self.has_waiters(limit)
