"""Finds when a `--burst` worker has nothing left to do."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from forj.core.errors import QueueUnavailable
from forj.core.records import Status
from forj.queues.waits import has_work_waiting
from forj.worker.fetching.consumer import QueueConsumer
from forj.worker.fetching.slots import ClaimBudget
from forj.worker.maintenance.outbox import Sweeper

_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.05
_RETRY_WAIT = 60_000  # a burst stays for a retry that is due within this many milliseconds


async def until_done(
    consumers: list[QueueConsumer], budget: ClaimBudget, sweepers: Collection[Sweeper]
) -> None:
    """Return once the queues are empty, and a sweep of the outbox has brought them nothing."""
    await _until_empty(consumers, budget)
    while sweepers:
        started = budget.started
        await asyncio.gather(*(sweeper.sweep_all() for sweeper in sweepers))
        await _until_empty(consumers, budget)
        if budget.started == started:  # or else a job may have written rows of its own
            return


async def _until_empty(consumers: list[QueueConsumer], budget: ClaimBudget) -> None:
    """Return once no unpaused queue has a job that can run, a continuation or a retry due soon."""
    pause = _FIRST_PAUSE
    while True:
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
        if any(map(_is_busy, consumers)):
            continue
        started = budget.started
        with suppress(QueueUnavailable):  # the consumers log the outage
            # A job or a continuation may fill a queue that was just found empty. So check each
            # queue twice, and require that no job has started meanwhile.
            is_empty = all([await _is_empty(consumer) for consumer in consumers * 2])
            if is_empty and budget.started == started:
                return


def _is_busy(consumer: QueueConsumer) -> bool:
    is_working = any(attempt.has_slot for attempt in consumer.held.copy())
    # A hook may dispatch more jobs.
    is_working |= consumer.reporter.is_busy and not consumer.reporter.is_hanging
    return is_working or consumer.has_pending_exchange or consumer.maintenance.is_busy


async def _is_empty(consumer: QueueConsumer) -> bool:
    queue = consumer.queue
    stats = await queue.store.call(queue.inspector.stats)
    if stats.is_paused:
        return True
    # Waiting for our own hung handlers, or for continuations that fail here, would never end.
    hung = sum(not attempt.has_slot and attempt.is_running for attempt in consumer.held.copy())
    is_running = stats.counts[Status.Running] > hung
    has_continuations = stats.continuations > len(consumer.maintenance.stuck)
    has_retry = stats.next_retry_in is not None and stats.next_retry_in <= _RETRY_WAIT
    if is_running or has_continuations or has_retry:
        return False
    return not await queue.store.call(partial(has_work_waiting, queue, stats))
