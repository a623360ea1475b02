"""Decides which of a schedule's ticks fire and which are skipped, by `catch_up` and `overlap`."""

import hashlib
import logging
from collections.abc import Iterable
from typing import NamedTuple

from forj.client.schedules.reading import statuses_of
from forj.core.records import ENDED_STATUSES, timestamp
from forj.core.schedules import Schedule, TickMark, count_ticks, last_ticks, next_tick
from forj.queues.manager import Queue

log = logging.getLogger("forj.worker")

GRACE = 60_000  # a tick this late does not count as missed, so that a restart drops none
_MOST_CAUGHT_UP = 100

_MISSED = "no worker was there in time"
_OVERLAP = "the last run had not ended"
_DUPLICATE = "it would have been a duplicate of a unique job"


class Decision(NamedTuple):
    mark: TickMark  # to store, once `fired` has added the job if there is one
    tick: int | None = None  # to fire now
    waits_since: int | None = None  # a tick that is due, and must wait for the last job to end


def decide(
    schedule: Schedule, mark: TickMark, now: int, unfinished: set[str], present_since: int
) -> Decision:
    """Deal with at most one tick. `present_since` is when the worker began on what is now due."""
    first = next_tick(schedule, mark.tick)
    if first is None or first > now:
        return Decision(mark)
    tick, second = first, next_tick(schedule, first)
    if second is not None and second <= now:
        most = _MOST_CAUGHT_UP if schedule.catch_up is True else 1
        tick = last_ticks(schedule, mark.tick, now, most)[0]

    overlaps = mark.job_id in unfinished and not schedule.overlap
    if overlaps and schedule.catch_up is True:  # this tick must not be skipped
        return Decision(mark, waits_since=tick)
    if tick > first:  # the earlier ones are too old to catch up on
        mark = _skipping(mark, count_ticks(schedule, mark.tick, tick - 1), _MISSED)
    mark = mark._replace(tick=tick)
    if schedule.catch_up is False and tick <= present_since - GRACE:
        return Decision(_skipping(mark, 1, _MISSED))
    if overlaps:
        return Decision(_skipping(mark, 1, _OVERLAP))
    return Decision(mark, tick)


def fired(mark: TickMark, job_id: str) -> TickMark:
    return mark._replace(job_id=job_id, job_tick=mark.tick)


def as_duplicate(before: TickMark, after: TickMark) -> TickMark:
    """Count a tick as skipped after all, since the store has dropped its job."""
    return _skipping(after._replace(job_id=before.job_id, job_tick=before.job_tick), 1, _DUPLICATE)


def tick_id(key: str, tick: int) -> str:
    """The id of a tick's job, on which all workers agree."""
    return f"{tick:012x}{hashlib.sha256(key.encode()).hexdigest()[:20]}"


def unfinished_jobs(queue: Queue, marks: Iterable[TickMark]) -> set[str]:
    """The ids of the schedules' last jobs, of those that have not ended. Blocks."""
    statuses = statuses_of((queue, mark.job_id) for mark in marks)
    return {job_id for job_id, status in statuses.items() if status not in ENDED_STATUSES}


def log_skips(subject: str, before: TickMark, after: TickMark) -> None:
    count, until = after.skipped - before.skipped, timestamp(after.tick)
    if count == 1 and after.job_tick != after.tick:
        log.warning("%s skips its tick at %s: %s", subject, until, after.skip_reason)
    elif count:
        log.warning("%s skips %d tick(s) up to %s: %s", subject, count, until, after.skip_reason)


def _skipping(mark: TickMark, count: int, reason: str) -> TickMark:
    return mark._replace(skipped=mark.skipped + count, skip_reason=reason)
