"""Refreshes floating limits by calling the application's functions."""

import asyncio
import inspect
import logging
from functools import partial

from forj.core.backoff import Backoff
from forj.core.bounds import check_count
from forj.core.controls import decode_control
from forj.core.controls.base import MAX_LIMIT
from forj.core.controls.floating import FloatingLimit, FloatingValue
from forj.core.durations import format_duration, to_millis
from forj.core.outcomes import describe
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.tasks import Refresh
from forj.queues.manager import Queue
from forj.worker.execution.environment import Environment
from forj.worker.execution.threads import HandlerThreads
from forj.worker.wiring.handlers import Refresher

log = logging.getLogger("forj.worker")

MOST_AT_ONCE = 100
_IDLE_LIFETIME = 3_600.0  # an unused limit keeps its value this long, and then costs nothing


async def refresh(task: Refresh, queue: Queue, environment: Environment) -> int | None:
    """Ask for one limit's size, and store it.

    Returns in how many milliseconds to do it again, or None to wait until a job uses the limit.
    """
    control, store = decode_control(task.name), queue.store
    assert isinstance(control, FloatingLimit)
    text, now = await store.call(partial(queue.kv.get, control.key))
    value = control.value(text)
    refresher = environment.application.refreshers.get(control.declared_key)
    timeout = environment.application.settings.lease / 2  # so that it ends within the task's lease
    if refresher is None:  # the declaration has gone, or is a newer build's
        return to_millis(timeout) if task.is_in_use else None
    if now < value.refresh_at:
        return value.refresh_at - now

    every = refresher.spec.every
    try:
        async with asyncio.timeout(timeout):
            limit = await _ask(refresher, control, value.limit, environment.threads)
        wait = every
        new = FloatingValue(limit, now + to_millis(wait), refreshed_at=now)
    except (Exception, SystemExit) as error:
        failures = value.failures + 1
        wait = Backoff(min(1, every), maximum=max(every, 60)).delay(failures)
        new = value._replace(refresh_at=now + to_millis(wait), failures=failures)
        log.warning(
            'the floating limit "%s" stays at %d, and is asked again in %s: %s',
            control.name,
            value.limit,
            format_duration(wait),
            describe(error),
        )
    swap = Swap(control.key, text, str(new), to_millis(wait + _IDLE_LIFETIME))
    await store.call(partial(queue.kv.swap, swap))
    return to_millis(wait) if task.is_in_use else None


async def _ask(
    refresher: Refresher, control: FloatingLimit, current: int, threads: HandlerThreads
) -> int:
    ask = partial(refresher.call, control.name, current)

    def ask_in_thread() -> object:
        try:
            return ask()
        finally:
            refresher.in_threads.remove(control.key)

    if inspect.iscoroutinefunction(ask):
        answer = await ask()
    elif control.key in refresher.in_threads or len(refresher.in_threads) >= MOST_AT_ONCE:
        # A thread cannot be cancelled, so a function that hangs would otherwise pile them up.
        raise TimeoutError("earlier calls have not returned")
    else:
        refresher.in_threads.add(control.key)
        answer = await threads.run(ask_in_thread)
    return check_count(answer, "what its refresh function returns", 0, MAX_LIMIT)
