"""Paused tenants. A claim parks their jobs as it meets them, and a timer wakes them on a resume."""

from functools import lru_cache

from forj.core.controls.pause import TenantPause
from forj.drivers.protocol.rules import PAUSED_TENANTS
from forj.drivers.sql.controls.rule import Rule
from forj.drivers.sql.transitions import Job


class PauseRule(Rule[TenantPause]):
    def set_paused(self, tenant: str, is_paused: bool) -> None:
        pause = TenantPause.of(tenant)
        keys = self._keys() | {pause.key} if is_paused else self._keys() - {pause.key}
        self.kv.set(PAUSED_TENANTS, " ".join(sorted(keys)) or None)
        if not is_paused:
            self.set_timer(pause, self.now)
            self.jobs.has_new_work = True

    def parks(self, job: Job) -> bool:
        """Park the job, if its tenant is paused."""
        if job.tenant is None or self.kv.get(PAUSED_TENANTS) is None:
            return False
        key = TenantPause.of(job.tenant).key
        if key in self._keys():
            job.park(key)
        return job.state == "parked"

    def on_timer(self, control: TenantPause, budget: int) -> int:
        woken = 0 if control.key in self._keys() else self.wake(control.key, budget)
        if woken == budget:
            self.set_timer(control, self.now)
        return woken

    def _keys(self) -> frozenset[str]:
        return _split(self.kv.get(PAUSED_TENANTS) or "")


@lru_cache(maxsize=16)
def _split(entry: str) -> frozenset[str]:
    return frozenset(entry.split())
