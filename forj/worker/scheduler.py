"""Fires schedules. Every worker tries, and the one that advances a schedule's mark has its tick."""

import logging
import math
import threading
import time
from collections.abc import Callable

from forj.client.dispatch import new_job
from forj.client.kinds import JobKind
from forj.client.options import resolve_terms
from forj.core.errors import QueueUnavailable
from forj.core.records import ENDED_STATUSES, timestamp
from forj.core.schedules import TickMark, last_ticks
from forj.drivers.protocol import NewJob, Swap
from forj.queues.marks import find_mark

log = logging.getLogger("forj.worker")

_GRACE = 60_000  # a tick this late still fires, so that a restart does not miss it
_MOST_CAUGHT_UP = 100
_RETRY_PAUSE = 0.25
_LONGEST_PAUSE = 30.0


def keep_schedules(
    kinds: list[JobKind], is_stopping: Callable[[], bool], stop: threading.Event
) -> None:
    """In a thread of its own, so that a busy event loop misses no tick."""
    look_at = dict.fromkeys(kinds, 0.0)
    while not stop.wait(max(min(look_at.values()) - time.monotonic(), 0)) and not is_stopping():
        kind = min(look_at, key=look_at.__getitem__)
        try:
            pause = fire_if_due(kind)
        except QueueUnavailable:  # the queue's lane reports it
            pause = _RETRY_PAUSE
        look_at[kind] = time.monotonic() + min(pause, _LONGEST_PAUSE)


def fire_if_due(kind: JobKind) -> float:
    """Blocks. Deals with one tick at most, and returns how long there is nothing more to do."""
    schedule, queue = kind.spec.schedule, kind.queue()
    assert schedule is not None
    driver = queue.store.driver
    name, (text, now) = find_mark(queue, kind.spec)
    if text is None:  # a new schedule has missed nothing
        driver.swap(queue.physical_name, Swap(name, None, TickMark(now, str(schedule)).encode()))
        return 0

    mark = TickMark.decode(text)
    # A schedule that has changed has missed none of its ticks either.
    catches_up = schedule.catch_up and mark.schedule == str(schedule)
    since = mark.tick if catches_up else max(mark.tick, now - _GRACE)
    due = last_ticks(schedule, since, now, _MOST_CAUGHT_UP if catches_up else 1)
    if not due:
        return (next(schedule.ticks_after(since), math.inf) - now) / 1_000

    if schedule.overlap or not _is_unfinished(kind, mark.job_id):
        job = _job_for(kind, due[0])
        driver.swap(
            queue.physical_name,
            Swap(name, text, TickMark(due[0], str(schedule), job.id, due[0]).encode()),
            [job],
        )
    elif schedule.catch_up:
        return _RETRY_PAUSE
    elif driver.swap(queue.physical_name, Swap(name, text, mark._replace(tick=due[0]).encode())):
        log.warning(
            "%s skips its tick at %s: the last run has not ended", kind.spec.name, timestamp(due[0])
        )
    return 0


def _is_unfinished(kind: JobKind, job_id: str | None) -> bool:
    queue = kind.queue()
    records = queue.store.driver.fetch(queue.physical_name, [job_id]) if job_id else []
    return any(record and record.status not in ENDED_STATUSES for record in records)


def _job_for(kind: JobKind, tick: int) -> NewJob:
    terms = resolve_terms(kind.spec, {"metadata": {"scheduled_for": timestamp(tick)}})
    return new_job(kind, terms, None)
