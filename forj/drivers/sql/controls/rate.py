"""Rate limits, as a sliding window. Starts are numbered, so that counting them is a subtraction."""

from functools import cached_property
from typing import NamedTuple

from forj.core.controls.rate import RateLimit
from forj.drivers.sql.controls.limits import DeclaredSizeRule
from forj.drivers.sql.transitions import Job


class _Window(NamedTuple):
    """The starts within a limit's period: the numbers and the times of the first and the last."""

    first: int = 1
    first_at: int = 0
    last: int = 0
    last_at: int = 0

    @property
    def starts(self) -> int:
        return self.last - self.first + 1


class RateRule(DeclaredSizeRule[RateLimit]):
    def room(self, limit: RateLimit, enqueued_at: int = 0) -> int:
        return self.size(limit, enqueued_at) - self._window(limit).starts

    def hold_back(self, control: RateLimit, job: Job) -> bool:
        is_parked = super().hold_back(control, job)
        if is_parked:
            self._set_timer_after(control, self._window(control).first_at)
        return is_parked

    def start(self, control: RateLimit, job: Job) -> None:
        first, first_at, last, last_at = self._window(control)
        at = max(last_at, self.now)  # never before the last, even if the clock has been set back
        self._windows[control.key] = _Window(first, first_at or at, last + 1, at)
        self.write("INSERT INTO forj_starts VALUES (?, ?, ?, ?)", control.key, at, last + 1)
        self._set_timer_after(control, self.now)

    def on_timer(self, control: RateLimit, budget: int) -> int:
        woken = super().on_timer(control, budget)
        window = self._window(control)
        # Waiters can go on once the first start leaves the window. If no job waits, the timer only
        # has to clean up, once the last start has left it.
        if window.starts and self.has_waiters(control):
            self._set_timer_after(control, window.first_at)
        elif window.starts:
            self._set_timer_after(control, window.last_at)
        return woken

    def _set_timer_after(self, limit: RateLimit, started_at: int) -> None:
        """For the moment when that start leaves the window."""
        self.set_timer(limit, started_at + limit.period + 1)

    @cached_property
    def _windows(self) -> dict[str, _Window]:
        return {}

    def _window(self, limit: RateLimit) -> _Window:
        if limit.key not in self._windows:
            rows = "FROM forj_starts WHERE queue = ? AND key = ?"
            self.write(f"DELETE {rows} AND at < ?", limit.key, self.now - limit.period)
            select = f"SELECT number, at {rows} ORDER BY"
            first = self.read(f"{select} at, number LIMIT 1", limit.key)
            last = first and self.read(f"{select} at DESC, number DESC LIMIT 1", limit.key)
            self._windows[limit.key] = _Window(*first[0], *last[0]) if first else _Window()
        return self._windows[limit.key]
