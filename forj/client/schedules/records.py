"""A run-time schedule as it is stored: key-value entries in the queue of its job.

    listed/schedule/<id>          the record, whose reminder falls due at its next tick
    listed/tenant/<digest>/<id>   lists it under its tenant
    listed/skipped/<job>          counts the ticks that all of a job's schedules have skipped

The reminder moves only in the write that changes the record, so the two always agree.
"""

import hashlib
import json
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

from forj.core.durations import LONGEST, to_millis
from forj.core.records import JsonPath, compact_json
from forj.core.schedules import Cron, Every, Schedule, TickMark, next_tick
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import LISTED, SCHEDULE
from forj.queues.manager import Queue

SKIPPED = f"{LISTED}skipped/"

_NEVER = to_millis(LONGEST)
MOVE_TIME = 1_000  # after which a worker finishes a move, in case its mover has died


class Move(NamedTuple):
    """A schedule's way to another queue. It does not fire until it is there."""

    queue: str
    token: str


@dataclass(frozen=True)
class ScheduleRecord:
    """The fields' names are stored names."""

    id: str
    schedule: Schedule
    name: str  # its job's, when it was set
    payload: str  # as the codec wrote it
    secrets: tuple[JsonPath, ...]
    options: dict[str, Any]  # those that the step overrode, as JSON
    mark: TickMark
    set_at: int
    is_paused: bool = False
    move: Move | None = None
    last_queue: str | None = None  # of the mark's job, from a move until the next job

    @classmethod
    def decode(cls, schedule_id: str, text: str) -> Self:
        """Keys that it does not know are ignored, since a newer build may have written them."""
        stored = {name: value for name, value in json.loads(text).items() if name in _STORED}
        timing = stored["schedule"]
        stored["schedule"] = Every(**timing) if "interval" in timing else Cron(**timing)
        stored["secrets"] = tuple(map(tuple, stored["secrets"]))
        stored["mark"] = TickMark(*stored["mark"][: len(TickMark._fields)])
        stored["move"] = stored["move"] and Move(*stored["move"])
        return cls(schedule_id, **stored)

    def encode(self) -> str:
        stored = {name: getattr(self, name) for name in _STORED}
        timing = {name: value for name, value in vars(self.schedule).items() if name != "payload"}
        return compact_json(stored | {"schedule": timing})

    @property
    def tenant(self) -> str | None:
        return self.options.get("tenant")

    def due_in(self, now: int) -> int:
        """The milliseconds until a worker should look at it."""
        if self.move:
            return MOVE_TIME
        tick = None if self.is_paused else next_tick(self.schedule, self.mark.tick)
        return _NEVER if tick is None else max(tick - now, 1)


_STORED = [field.name for field in fields(ScheduleRecord) if field.name != "id"]


class Stored(NamedTuple):
    """A record as it was read: where, as what text, and when by that store's clock."""

    record: ScheduleRecord
    queue: Queue
    text: str
    now: int


def tenant_prefix(tenant: str) -> str:
    return f"{LISTED}tenant/{hashlib.sha256(tenant.encode()).hexdigest()[:32]}/"


def swaps_for(old: Stored | None, new: ScheduleRecord | None, remind_in: int = 0) -> list[Swap]:
    """The swaps that put one record in the place of another. None stands for no record."""
    record = new or (old and old.record)
    assert record
    swaps = [
        Swap(
            SCHEDULE + record.id,
            old.text if old else None,
            new.encode() if new else None,
            remind_in=remind_in,
        )
    ]
    old_tenant = old.record.tenant if old else None
    new_tenant = new.tenant if new else None
    if old_tenant and old_tenant != new_tenant:
        swaps.append(Swap(tenant_prefix(old_tenant) + record.id, "1", None))
    if new_tenant and old_tenant != new_tenant:
        swaps.append(Swap(tenant_prefix(new_tenant) + record.id, None, "1"))
    return swaps
