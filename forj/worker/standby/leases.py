"""Renews a stalled worker's leases. The store knows which they are, so a job costs nothing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from forj.core.durations import to_millis
from forj.core.errors import ForjError
from forj.core.records import decode_header
from forj.drivers import open_driver
from forj.drivers.browsing import ById, InState, Part, Path, Row
from forj.drivers.protocol import STEP, Driver, Lease
from forj.drivers.urls import DriverName, StoreUrl

_Queue = tuple[Driver, str]


@cache
def open_queues(places: tuple[tuple[DriverName, str, str], ...]) -> list[_Queue]:
    drivers = {url: open_driver(StoreUrl(driver, url)) for driver, url, _ in set(places)}
    return [(drivers[url], name) for _, url, name in places]


def renew_unless_overdue(queues: list[_Queue], plan: Mapping[str, Any]) -> bool:
    """There is no telling which job holds the GIL, so all are kept while any is within its timeout.

    Returns True if it is sure that none is.
    """
    held: dict[_Queue, list[Row]] = {}
    is_in_time, is_sure = False, True
    for queue in queues:
        try:
            running = _rows(queue, InState("running"), ())
            own = tuple(row.id for row, _ in running if row.token.startswith(f"{plan['worker']}/"))
            for row, now in _rows(queue, ById(own), ("header",)) if own else ():
                held.setdefault(queue, []).append(row)
                is_in_time |= _is_in_time(row, now, plan)
        except ForjError:  # the worker reports it, once it can
            is_sure = False
    for (driver, name), rows in held.items() if is_in_time else ():
        leases = [Lease(row.id, row.token) for row in rows if row.token.startswith(plan["worker"])]
        for start in range(0, len(leases), STEP):
            with suppress(ForjError):
                driver.renew(name, leases[start : start + STEP], to_millis(plan["lease"]))
    return is_sure and not is_in_time


def _is_in_time(row: Row, now: int, plan: Mapping[str, Any]) -> bool:
    header = decode_header(row.header)
    timeout = header.timeout
    if timeout is None:
        timeout = plan["timeouts"].get(header.name, plan["default_timeout"])
    return not timeout or now < row.changed_at + to_millis(timeout)


def _rows(queue: _Queue, path: Path, parts: tuple[Part, ...]) -> Iterator[tuple[Row, int]]:
    """Each with the store's time."""
    (driver, name), cursor = queue, None
    while True:
        rows, cursor, now = driver.browse(name, path, parts, cursor, STEP)
        yield from ((row, now) for row in rows)
        if cursor is None:
            return
