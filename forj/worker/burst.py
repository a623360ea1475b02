"""When a burst is over."""

import asyncio
import math
from contextlib import suppress
from functools import partial

from forj.core.errors import QueueUnavailable
from forj.core.records import Status
from forj.worker.lane import Lane
from forj.worker.slots import Allowance
from forj.worker.sweeper import Sweeper

_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.05
_RETRY_WAIT = 60.0


async def until_done(lanes: list[Lane], allowance: Allowance, sweepers: list[Sweeper]) -> None:
    """Return once the queues are empty, and a sweep of the outbox has brought them nothing."""
    await _until_empty(lanes, allowance)
    while sweepers:
        started = allowance.started
        await asyncio.gather(*(sweeper.sweep_all() for sweeper in sweepers))
        await _until_empty(lanes, allowance)
        if allowance.started == started:  # or else a job may have written rows of its own
            return


async def _until_empty(lanes: list[Lane], allowance: Allowance) -> None:
    """Return once no unpaused queue has a job or a relay, nor a retry that is soon due."""
    pause = _FIRST_PAUSE
    while True:
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
        if any(map(_is_busy, lanes)):
            continue
        started = allowance.started
        with suppress(QueueUnavailable):  # the lanes report it
            # A job or a relay may fill a queue that was just seen empty. So each is seen twice,
            # and no job may have started meanwhile.
            is_empty = all([await _is_empty(lane) for lane in lanes * 2])
            if is_empty and allowance.started == started:
                return


def _is_busy(lane: Lane) -> bool:
    is_talking = lane.is_talking or lane.chores.is_busy
    return is_talking or any(a.has_slot for a in lane.held.copy())


async def _is_empty(lane: Lane) -> bool:
    store = lane.queue.store
    stats = await store.call(partial(store.driver.stats, lane.queue.physical_name))
    hung = sum(not attempt.has_slot and attempt.is_running for attempt in lane.held.copy())
    retry_in = math.inf if stats.next_retry_in is None else stats.next_retry_in / 1_000
    has_jobs = stats.counts[Status.Waiting] or stats.counts[Status.Running] > hung
    has_work = has_jobs or retry_in <= _RETRY_WAIT or stats.relays > len(lane.chores.beyond_us)
    return stats.is_paused or not has_work
