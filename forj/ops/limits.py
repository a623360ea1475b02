"""The limits that are in use: who holds each, and who waits for it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from forj.core.controls import FloatingValue, Term, parse_controls, parse_term
from forj.core.records import State
from forj.drivers.browsing import InState, Row
from forj.drivers.protocol import STEP
from forj.ops.survey import first, survey
from forj.queues.manager import Queue

MOST_SHOWN = 100
_MOST_COUNTS = 10 * STEP  # that are read of one queue
_SAMPLE = 5  # of a limit's holders, and of its waiters


def limits_in_use(queues: Sequence[Queue]) -> dict[str, Any]:
    """The longest lines first. `size` and the ids come from a sample of jobs, so may be missing."""
    found, unreachable = survey(queues, _read)
    limits = [limit for each, _ in found.values() for limit in each]
    limits.sort(key=lambda limit: (-limit["waiters"], -limit["holders"], limit["key"]))
    return {
        "limits": limits[:MOST_SHOWN],
        "is_partial": len(limits) > MOST_SHOWN or any(has_more for _, has_more in found.values()),
        "unreachable": unreachable,
    }


def _read(queue: Queue) -> tuple[list[dict[str, Any]], bool]:
    driver, name = queue.store.driver, queue.physical_name
    uses, has_more = first(partial(driver.limits, name), _MOST_COUNTS)
    uses = [use for use in uses if not Term(use.key, 0).is_unique]  # a successor waits on no limit
    limits = {use.key: _blank(queue, Term(use.key, 0)) for use in uses}
    if not limits:
        return [], False
    for key, role, jobs in uses:
        limits[key][role] = jobs
    for row in (*_sample(queue, "running"), *_sample(queue, "parked")):
        holds = row.state == "running"
        for term in parse_controls(row.controls).limits:
            if limit := limits.get(term.key):
                limit["size"] = term.number
                ids = limit["holder_ids" if holds else "waiter_ids"]
                if len(ids) < _SAMPLE and (not term.is_rate if holds else term.key == row.token):
                    ids.append(row.id)
    for text, _, note in first(partial(driver.refreshes, name), _MOST_COUNTS)[0]:
        if limit := limits.get((term := parse_term(text)).key):
            limit["size"] = FloatingValue.of(term, note).limit
    return list(limits.values()), has_more


def _sample(queue: Queue, state: State) -> list[Row]:
    browse = partial(queue.store.driver.browse, queue.physical_name, InState(state), ())
    return first(lambda cursor: browse(cursor, STEP), STEP)[0]


def _blank(queue: Queue, term: Term) -> dict[str, Any]:
    *_, tenant, key = term.parts
    return {
        "queue": queue.name,
        "key": key,
        "tenant": tenant or None,
        "kind": "rate" if term.is_rate else "floating" if term.is_floating else "concurrency",
        "period_s": term.period / 1_000 if term.is_rate else None,
        "size": None,
        "holders": 0,
        "waiters": 0,
        "holder_ids": [],
        "waiter_ids": [],
    }
