"""What stands between a schedule's next tick and a run of its job."""

from typing import NamedTuple, Self

from forj.core.durations import to_millis
from forj.core.manifest import JobSpec
from forj.core.records import ENDED_STATUSES, Status
from forj.core.schedules import Schedule, TickMark
from forj.drivers.protocol.rules import PAUSED
from forj.queues.heartbeats import registered_workers
from forj.queues.manager import Queue
from forj.queues.store import with_retries
from forj.queues.waits import read_paused_tenants

NO_WORKER = "no worker of its queue is running, so it does not fire"
QUEUE_PAUSED = "its queue is paused, so its job will wait"
TENANT_PAUSED = "its tenant is paused, so its job will wait"
SKIPS = "it will be skipped, unless the last run ends first"
WAITS = "it will wait until the last run has ended"
DUPLICATE = "it will be skipped as a duplicate, unless the last run starts first"
WITHIN_WINDOW = "it will be skipped as a duplicate, since the last run is within its unique window"


class Outlook(NamedTuple):
    """How one queue stands, as far as that bears on its schedules."""

    has_worker: bool
    is_paused: bool
    paused_tenants: set[str]

    @classmethod
    def of(cls, queue: Queue) -> Self:
        has_worker = any(
            not worker["stopping"] and worker.get("fires_schedules", True)
            for worker in registered_workers(queue).values()
        )
        is_paused = with_retries(queue.kv.get, PAUSED).value is not None
        return cls(has_worker, is_paused, read_paused_tenants(queue))

    def obstacles(self, tenant: str | None) -> list[str]:
        found = [] if self.has_worker else [NO_WORKER]
        if self.is_paused:
            found.append(QUEUE_PAUSED)
        elif tenant in self.paused_tenants:
            found.append(TENANT_PAUSED)
        return found


def clash_with_last_run(
    job: JobSpec, schedule: Schedule, mark: TickMark, last_status: Status | None, tick: int
) -> str | None:
    """How the schedule's last job keeps this tick from making another, if it does."""
    window = job.unique.window if job.unique else None
    if window and mark.job_tick and tick < mark.job_tick + to_millis(window):
        return WITHIN_WINDOW
    if last_status is None or last_status in ENDED_STATUSES:
        return None
    if not schedule.overlap:
        return WAITS if schedule.catch_up is True else SKIPS
    if job.unique and not window and last_status is not Status.Running:
        return DUPLICATE
    return None
