"""Fires declared schedules. There is no leader: every worker tries, and one wins each tick.

Each schedule's state is a key-value entry. A worker advances it by compare-and-swap, and the same
write pushes the tick's job. The schedules of one queue that are due together share each call.
"""

import math
import operator
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from forj.client.hooks import has_dispatch_hooks
from forj.client.kinds import JobKind
from forj.client.schedules.tick_jobs import Template, tick_job_or_failing
from forj.core.errors import DuplicatePending, QueueUnavailable
from forj.core.schedules import TickMark, next_tick
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.queues.manager import Queue
from forj.queues.schedule_states import ScheduleEntry, read_schedule_states
from forj.worker.maintenance import ticks
from forj.worker.maintenance.dispatch_hooks import announce_in_worker
from forj.worker.wiring.registry import BlockingCall

_RETRY_PAUSE = 0.25
_RESERVATION = 10_000  # how long a tick waits for the worker that is showing it to the hooks
_LONGEST_PAUSE = 30.0


def run_scheduler(
    kinds: list[JobKind],
    is_stopping: Callable[[], bool],
    stop: threading.Event,
    call: BlockingCall = operator.call,
) -> None:
    """Fire these jobs' schedules. It has a thread, so that a busy event loop misses no tick."""
    look_at = dict.fromkeys(kinds, 0.0)
    while True:
        first = min(look_at, key=look_at.__getitem__)
        if stop.wait(max(look_at[first] - time.monotonic(), 0)) or is_stopping():
            return
        now = max(time.monotonic(), look_at[first])  # in case the wait ended a little early
        same_queue = (kind for kind in kinds if kind.spec.queue == first.spec.queue)
        due = [kind for kind in same_queue if look_at[kind] <= now][:CHUNK_SIZE]
        try:
            pauses = call(partial(fire_due, due))
        except QueueUnavailable:  # the queue's consumer logs the outage
            pauses, now = [_RETRY_PAUSE] * len(due), time.monotonic()
        for kind, pause in zip(due, pauses, strict=True):
            look_at[kind] = now + min(pause, _LONGEST_PAUSE)


def fire_due(kinds: Sequence[JobKind]) -> list[float]:
    """Fire at most one tick for each schedule of 1 to CHUNK_SIZE jobs of one queue. Blocks.

    Returns, for each job, the seconds until there is more to do.
    """
    queue, by_name = kinds[0].queue(), {kind.spec.name: kind for kind in kinds}
    entries, now = read_schedule_states(queue, [kind.spec for kind in kinds])
    unfinished = ticks.unfinished_jobs(queue, filter(None, (entry.state for entry in entries)))
    plans = [_plan(by_name[entry.job.name], entry, now, unfinished) for entry in entries]
    changes = [plan for plan in plans if plan.state != plan.stored.state]
    carry_out = _carry_out_with_hooks if has_dispatch_hooks(kinds[0]) else _carry_out
    postponed: set[JobKind] = set()
    for start in range(0, len(changes), CHUNK_SIZE):
        postponed |= carry_out(queue, changes[start : start + CHUNK_SIZE])
    pauses = dict.fromkeys(kinds, math.inf)
    for plan in plans:
        pauses[plan.kind] = min(pauses[plan.kind], plan.pause)
    return [_RETRY_PAUSE if kind in postponed else pauses[kind] for kind in kinds]


class _Plan(NamedTuple):
    """What to do about one schedule now: a new state, and perhaps a job."""

    kind: JobKind
    stored: ScheduleEntry
    state: TickMark  # to store in its place
    pause: float = 0.0
    job: NewJob | None = None


def _plan(kind: JobKind, stored: ScheduleEntry, now: int, unfinished: set[str]) -> _Plan:
    schedule, state = stored.schedule, stored.state
    if state is None:  # a new schedule has missed nothing
        return _Plan(kind, stored, TickMark(now, str(schedule)))
    if state.schedule != str(schedule):  # nor has one that has changed
        state = state._replace(tick=max(state.tick, now - ticks.GRACE), schedule=str(schedule))
    state = state._replace(tick=max(state.tick, stored.resumed_at))  # nor one that was paused

    following = next_tick(schedule, now if stored.is_paused else state.tick) or math.inf
    if following > now:
        return _Plan(kind, stored, state, (following - now) / 1_000)
    state, tick, waits_since = ticks.decide(schedule, state, now, unfinished, now)
    if tick is None:
        return _Plan(kind, stored, state, _RETRY_PAUSE if waits_since else 0)
    job = tick_job_or_failing(kind, Template.declared(schedule), tick, now)
    return _Plan(kind, stored, ticks.fired(state, job.id), job=job)


def _carry_out_with_hooks(queue: Queue, plans: list[_Plan]) -> set[JobKind]:
    """As `_carry_out`, for an app whose hooks must see each tick's job once, before it is stored.

    So a worker reserves the tick first, and the others wait. If it dies, the reservation expires,
    and the hooks see the job again, under the same id.
    """
    postponed = _carry_out(queue, [plan for plan in plans if plan.job is None])
    for plan in plans:
        if plan.job is None:
            continue
        job_id = ticks.tick_id(plan.stored.key, plan.state.tick)
        if queue.kv.swap_many([Swap(f"tick/{job_id}", None, "reserved", _RESERVATION)]) is None:
            postponed.add(plan.kind)
            continue
        job = announce_in_worker(plan.kind, plan.job._replace(id=job_id), {})
        announced = plan._replace(job=job, state=plan.state._replace(job_id=job_id))
        postponed |= _carry_out(queue, [announced])
    return postponed


def _carry_out(queue: Queue, plans: list[_Plan]) -> set[JobKind]:
    """Store the new states and push the jobs. It does nothing if another worker was first.

    Returns the jobs that must wait, because an open transaction holds their unique key.
    """
    if not plans:
        return set()
    firing = [(plan, plan.job) for plan in plans if plan.job]
    swaps = [Swap(plan.stored.key, plan.stored.text, plan.state.encode()) for plan in plans]
    try:
        duplicates = queue.kv.swap_many(swaps, [job for _, job in firing])
    except DuplicatePending:
        if len(plans) == 1:
            return {plans[0].kind}
        # One job must not hold up the others, so halve the plans until it is alone.
        half = len(plans) // 2
        return _carry_out(queue, plans[:half]) | _carry_out(queue, plans[half:])
    if duplicates is None:
        return set()
    for plan in plans:
        ticks.log_skips(plan.kind.spec.name, plan.stored.state or plan.state, plan.state)
    return _carry_out(queue, [_as_skipped(firing[index][0]) for index in duplicates])


def _as_skipped(plan: _Plan) -> _Plan:
    """A plan that counts a tick as skipped, after the store dropped its job as a duplicate."""
    before = plan.stored.state
    assert before is not None
    state = ticks.as_duplicate(before, plan.state)
    return _Plan(plan.kind, plan.stored._replace(text=plan.state.encode()), state)
