"""Renews a stalled worker's leases, from the standby process.

It asks the store which jobs the worker holds, so the worker need not report each one.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

from forj.core.durations import to_millis
from forj.core.errors import ForjError
from forj.core.records import decode_header
from forj.drivers import open_driver
from forj.drivers.protocol.inspection import ById, Inspector, InState, Part, Path, Row, pages
from forj.drivers.protocol.jobs import JobQueue, Lease
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.drivers.urls import DriverName, StoreUrl

_Queue = tuple[JobQueue, Inspector]


@cache
def open_queues(places: tuple[tuple[DriverName, str, str], ...]) -> list[_Queue]:
    """Each place is a driver's name, a URL and a physical queue."""
    drivers = {url: open_driver(StoreUrl(driver, url)) for driver, url, _ in set(places)}
    return [(drivers[url].jobs(name), drivers[url].inspector(name)) for _, url, name in places]


def renew_unless_overdue(queues: list[_Queue], config: Mapping[str, Any]) -> bool:
    """Renew all of the worker's leases, as long as any of its jobs is within its timeout.

    That is because there is no telling which job holds the GIL. Returns True if it is sure that
    every job is overdue.
    """
    held: dict[JobQueue, list[Lease]] = {}
    is_in_time, is_sure = False, True
    own_tokens = f"{config['worker']}/"
    for jobs, inspector in queues:
        try:
            running = _rows(inspector, InState("running"), ())
            ids = tuple(row.id for row, _ in running if row.token.startswith(own_tokens))
            if not ids:
                continue
            for row, now in _rows(inspector, ById(ids), ("header",)):
                is_in_time |= _is_in_time(row, now, config)
                if row.token.startswith(own_tokens):  # it may have been taken over just now
                    held.setdefault(jobs, []).append(Lease(row.id, row.token))
        except ForjError:  # the worker logs it, once it can
            is_sure = False
    if not is_in_time:
        return is_sure
    for jobs, leases in held.items():
        for start in range(0, len(leases), CHUNK_SIZE):
            with suppress(ForjError):
                jobs.renew(leases[start : start + CHUNK_SIZE], to_millis(config["lease"]))
    return False


def _is_in_time(row: Row, now: int, config: Mapping[str, Any]) -> bool:
    header = decode_header(row.header)
    timeout = header.timeout
    if timeout is None:
        timeout = config["timeouts"].get(header.name, config["default_timeout"])
    return not timeout or now < row.changed_at + to_millis(timeout)


def _rows(inspector: Inspector, path: Path, parts: tuple[Part, ...]) -> Iterator[tuple[Row, int]]:
    """Every row on a path, each with the store's time."""
    for rows, _, now in pages(partial(inspector.browse, path, parts, limit=CHUNK_SIZE)):
        yield from ((row, now) for row in rows)
