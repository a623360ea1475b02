"""Refreshes floating limits by calling the application's functions."""

import asyncio
import inspect
import logging
from dataclasses import dataclass, field
from functools import partial

from forj.core.backoff import Backoff
from forj.core.bounds import check_count
from forj.core.controls import FloatingValue, Term, parse_term
from forj.core.durations import format_duration, to_millis
from forj.core.limits import MAX_LIMIT, FloatingSpec
from forj.core.outcomes import describe
from forj.drivers.protocol import Refresh, Swap
from forj.queues.manager import Queue
from forj.worker.registry import RefreshCall
from forj.worker.threads import HandlerThreads

log = logging.getLogger("forj.worker")

MOST_AT_ONCE = 100
_IDLE_LIFETIME = 3_600.0  # an unused limit keeps its value this long, and then costs nothing


@dataclass(frozen=True)
class Refresher:
    spec: FloatingSpec
    call: RefreshCall
    in_threads: set[str] = field(default_factory=set)  # the keys whose calls have not returned


async def refresh(
    chore: Refresh,
    queue: Queue,
    refreshers: dict[str, Refresher],
    threads: HandlerThreads,
    timeout: float,
) -> int | None:
    """Returns when to do it again, or None to wait until a job next uses the limit."""
    term, store = parse_term(chore.name), queue.store
    text, now = await store.call(partial(store.driver.note, queue.physical_name, term.key))
    value = FloatingValue.of(term, text)
    refresher = refreshers.get(term.parts[0])
    if refresher is None:  # the declaration has gone, or is a newer build's
        return to_millis(timeout) if chore.is_in_use else None
    if now < value.refresh_at:
        return value.refresh_at - now

    every = refresher.spec.every
    try:
        async with asyncio.timeout(timeout):
            limit, failures, wait = await _ask(refresher, term, value.limit, threads), 0, every
    except (Exception, SystemExit) as error:
        limit, failures = value.limit, value.failures + 1
        wait = Backoff(min(1, every), maximum=max(every, 60)).delay(failures)
        log.warning(
            'the floating limit "%s" stays at %d, and is asked again in %s: %s',
            term.parts[-1],
            limit,
            format_duration(wait),
            describe(error),
        )
    new = FloatingValue(
        limit, now + to_millis(wait), failures, value.refreshed_at if failures else now
    )
    swap = Swap(term.key, text, str(new), to_millis(wait + _IDLE_LIFETIME))
    await store.call(partial(store.driver.swap, queue.physical_name, swap))
    return to_millis(wait) if chore.is_in_use else None


async def _ask(refresher: Refresher, term: Term, current: int, threads: HandlerThreads) -> int:
    ask = partial(refresher.call, term.parts[-1], current)

    def ask_in_thread() -> object:
        try:
            return ask()
        finally:
            refresher.in_threads.remove(term.key)

    if inspect.iscoroutinefunction(ask):
        answer = await ask()
    elif term.key in refresher.in_threads or len(refresher.in_threads) >= MOST_AT_ONCE:
        raise TimeoutError("earlier calls have not returned")
    else:
        refresher.in_threads.add(term.key)
        answer = await threads.run(ask_in_thread)
    return check_count(answer, "what its refresh function returns", 0, MAX_LIMIT)
