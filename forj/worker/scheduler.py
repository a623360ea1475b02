"""Fires schedules. Every worker tries, and the one that advances a schedule's mark has its tick.

The schedules of one queue that are due together are read, and fired, in one call each.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from forj.client.dispatch import new_job
from forj.client.kinds import JobKind
from forj.client.options import resolve_terms
from forj.core.errors import QueueUnavailable, TwinPending
from forj.core.records import ENDED_STATUSES, timestamp
from forj.core.schedules import Schedule, TickMark, count_ticks, last_ticks
from forj.drivers.protocol import STEP, NewJob, Swap
from forj.queues.manager import Queue
from forj.queues.marks import StoredMark, find_marks

log = logging.getLogger("forj.worker")

_GRACE = 60_000  # a tick this late does not count as missed, so that a restart drops none
_MOST_CAUGHT_UP = 100
_RETRY_PAUSE = 0.25
_LONGEST_PAUSE = 30.0

_MISSED = "no worker was there in time"
_OVERLAP = "the last run had not ended"
_DUPLICATE = "it would have been a duplicate of a unique job"


def keep_schedules(
    kinds: list[JobKind], is_stopping: Callable[[], bool], stop: threading.Event
) -> None:
    """In a thread of its own, so that a busy event loop misses no tick."""
    look_at = dict.fromkeys(kinds, 0.0)
    while not stop.wait(max(min(look_at.values()) - time.monotonic(), 0)) and not is_stopping():
        queue, now = min(look_at, key=look_at.__getitem__).spec.queue, time.monotonic()
        due = [kind for kind in kinds if kind.spec.queue == queue and look_at[kind] <= now][:STEP]
        try:
            pauses = fire_due(due)
        except QueueUnavailable:  # the queue's lane reports it
            pauses, now = [_RETRY_PAUSE] * len(due), time.monotonic()
        for kind, pause in zip(due, pauses, strict=True):
            look_at[kind] = now + min(pause, _LONGEST_PAUSE)


def fire_due(kinds: Sequence[JobKind]) -> list[float]:
    """Blocks. Fires one tick at most for each of up to STEP jobs of one queue.

    Returns, for each, how many seconds there is nothing more to do.
    """
    if not kinds:
        return []
    queue = kinds[0].queue()
    marks, now = find_marks(queue, [kind.spec for kind in kinds])
    unfinished = _unfinished(queue, marks)
    plans = [_plan(kind, mark, now, unfinished) for kind, mark in zip(kinds, marks, strict=True)]
    postponed = _carry_out(queue, [plan for plan in plans if plan.mark != plan.stored.mark])
    return [_RETRY_PAUSE if plan.kind in postponed else plan.pause for plan in plans]


class _Plan(NamedTuple):
    kind: JobKind
    stored: StoredMark
    mark: TickMark  # to store in its place
    pause: float = 0.0
    job: NewJob | None = None


def _plan(kind: JobKind, stored: StoredMark, now: int, unfinished: set[str]) -> _Plan:
    schedule = kind.spec.schedule
    assert schedule is not None
    if (mark := stored.mark) is None:  # a new schedule has missed nothing
        return _Plan(kind, stored, TickMark(now, str(schedule)))
    if mark.schedule != str(schedule):  # nor has one that has changed
        mark = mark._replace(tick=max(mark.tick, now - _GRACE), schedule=str(schedule))

    due = last_ticks(schedule, mark.tick, now, _MOST_CAUGHT_UP if schedule.catch_up is True else 1)
    if not due:
        following = next(schedule.ticks_after(mark.tick), math.inf)
        return _Plan(kind, stored, mark, (following - now) / 1_000)

    tick, overlaps = due[0], mark.job_id in unfinished and not schedule.overlap
    if overlaps and schedule.catch_up is True:
        return _Plan(kind, stored, mark, _RETRY_PAUSE)
    mark = _skipping(schedule, mark, tick - 1, _MISSED)._replace(tick=tick - 1)
    if schedule.catch_up is False and tick <= now - _GRACE:
        return _Plan(kind, stored, _skipping(schedule, mark, tick, _MISSED))
    if overlaps:
        return _Plan(kind, stored, _skipping(schedule, mark, tick, _OVERLAP))
    terms = resolve_terms(kind.spec, {"metadata": {"scheduled_for": timestamp(tick)}})
    job = new_job(kind, terms, None)
    return _Plan(kind, stored, mark._replace(tick=tick, job_id=job.id, job_tick=tick), job=job)


def _skipping(schedule: Schedule, mark: TickMark, until: int, reason: str) -> TickMark:
    if not (count := count_ticks(schedule, mark.tick, until)):
        return mark
    return mark._replace(tick=until, skipped=mark.skipped + count, skip_reason=reason)


def _unfinished(queue: Queue, marks: list[StoredMark]) -> set[str]:
    ids = [mark.job_id for stored in marks if (mark := stored.mark) and mark.job_id]
    records = queue.store.driver.fetch(queue.physical_name, ids) if ids else []
    return {record.id for record in records if record and record.status not in ENDED_STATUSES}


def _carry_out(queue: Queue, plans: list[_Plan]) -> set[JobKind]:
    """Does nothing if another worker was first. Returns the jobs that must wait for a twin."""
    if not plans:
        return set()
    firing = [(plan, plan.job) for plan in plans if plan.job]
    swaps = [Swap(plan.stored.name, plan.stored.text, plan.mark.encode()) for plan in plans]
    try:
        twins = queue.store.driver.swap_all(queue.physical_name, swaps, [job for _, job in firing])
    except TwinPending:  # which must not hold up the others
        if half := len(plans) // 2:
            return _carry_out(queue, plans[:half]) | _carry_out(queue, plans[half:])
        return {plans[0].kind}
    if twins is None:
        return set()
    for plan in plans:
        _report_skips(plan)
    return _carry_out(queue, [_as_skipped(firing[index][0]) for index in twins])


def _as_skipped(plan: _Plan) -> _Plan:
    """For a tick whose job the store has dropped."""
    before = plan.stored.mark
    assert before is not None
    mark = plan.mark._replace(
        job_id=before.job_id,
        job_tick=before.job_tick,
        skipped=plan.mark.skipped + 1,
        skip_reason=_DUPLICATE,
    )
    return _Plan(plan.kind, plan.stored._replace(text=plan.mark.encode()), mark)


def _report_skips(plan: _Plan) -> None:
    before, mark = plan.stored.mark, plan.mark
    if before and (count := mark.skipped - before.skipped):
        name, until = plan.kind.spec.name, timestamp(mark.tick)
        if count == 1 and plan.job is None:
            log.warning("%s skips its tick at %s: %s", name, until, mark.skip_reason)
        else:
            log.warning("%s skips %d tick(s) up to %s: %s", name, count, until, mark.skip_reason)
