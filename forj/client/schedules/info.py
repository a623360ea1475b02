"""What a client tells of a run-time schedule."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from forj.client.kinds import JobKind
from forj.client.schedules.reading import statuses_of
from forj.client.schedules.records import Stored
from forj.client.schedules.tick_jobs import Template
from forj.core.errors import ConfigError, InvalidPayload
from forj.core.records import Status
from forj.core.schedules import Cron, Every, next_tick


@dataclass(frozen=True)
class ScheduleInfo:
    """A schedule that was set at run time, as `jobs.schedules.get` and `list` found it."""

    id: str
    """The id that it was set under."""
    schedule: Cron | Every
    """When it ticks."""
    name: str
    """Its job's name."""
    queue: str
    """The queue whose workers fire it."""
    tenant: str | None
    """Its step's tenant."""
    payload: object = field(repr=False)
    """Its step's payload, or its arguments by name. None if the job can no longer read it."""
    paused: bool
    """Whether it is paused."""
    next_run: datetime | None
    """Its next tick, in UTC. None while it is paused."""
    last_run: datetime | None
    """The last tick that made a job, in UTC."""
    last_id: str | None
    """The id of that job."""
    last_status: Status | None
    """The status of that job, for as long as its queue keeps it."""
    skipped: int
    """How many of its ticks have made no job."""
    last_skip_reason: str | None
    """Why the last of those made none."""


def describe(found: Sequence[Stored], kind_named: Callable[[str], JobKind]) -> list[ScheduleInfo]:
    """Blocks."""
    statuses = statuses_of((each.queue, each.record.mark.job_id) for each in found)
    described = []
    for record, queue, _, now in found:
        name, payload, mark = record.name, None, record.mark
        with suppress(ConfigError, InvalidPayload):
            kind = kind_named(name)
            name = kind.spec.name
            payload = Template.stored(record).decode(kind.types)
        info = ScheduleInfo(
            id=record.id,
            schedule=record.schedule,
            name=name,
            queue=record.move.queue if record.move else queue.name,
            tenant=record.tenant,
            payload=payload,
            paused=record.is_paused,
            next_run=None if record.is_paused else _time(next_tick(record.schedule, now)),
            last_run=_time(mark.job_tick),
            last_id=mark.job_id,
            last_status=statuses.get(mark.job_id or ""),
            skipped=mark.skipped,
            last_skip_reason=mark.skip_reason,
        )
        described.append(info)
    return described


def _time(millis: int | None) -> datetime | None:
    return None if millis is None else datetime.fromtimestamp(millis / 1_000, UTC)
