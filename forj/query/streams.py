"""Answers the engine's pulls, a bounded chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any

from forj.core.manifest import JobSpec
from forj.core.records import decode_header
from forj.drivers.browsing import PAGE_BYTES, Part
from forj.drivers.protocol import STEP
from forj.query.jobs import JOB_COLUMNS, JOB_PARTS, Seen, Walker
from forj.query.messages import Chunk, Pull
from forj.query.scans import LONG_COLUMNS, Scan
from forj.query.sources import SOURCES

_FIRST_CHUNK = 100


def chunks(walker: Walker, pull: Pull, view: JobSpec | None, tenant: str | None) -> Iterator[Chunk]:
    """A `tenant` is held to here, whatever the engine has made of the query."""
    scans = list(pull.scans)
    items: Iterable[Any]
    getters: list[Callable[[Any], Any]]
    if source := SOURCES.get(scans[0].table):
        items = (row for row in source(walker, scans) if tenant in (None, row["tenant"]))
        getters = [itemgetter(column) for column in pull.columns]
    else:
        items = _jobs(walker, scans, pull.columns, view, tenant)
        getters = [JOB_COLUMNS[column] for column in pull.columns]

    long = [index for index, column in enumerate(pull.columns) if column in LONG_COLUMNS]
    size, weight, rows = min(scans[0].wanted or _FIRST_CHUNK, STEP), 0, []
    for item in items:
        rows.append(row := [get(item) for get in getters])
        for index in long:
            weight += len(row[index] or "")
        if len(rows) == size or weight >= PAGE_BYTES:
            yield _chunk(rows)
            size, weight, rows = min(2 * size, STEP), 0, []
    if rows:
        yield _chunk(rows)


def _jobs(
    walker: Walker,
    scans: list[Scan],
    columns: Iterable[str],
    view: JobSpec | None,
    tenant: str | None,
) -> Iterator[Seen]:
    parts: set[Part] = {part for column in columns for part in JOB_PARTS.get(column, ())}
    jobs = walker.jobs(scans, parts | {"header"} if view else parts)
    if tenant is not None:
        jobs = (job for job in jobs if job.row.tenant == tenant)
    if view:
        names = {view.name, *view.aliases}
        jobs = (job for job in jobs if decode_header(job.row.header).name in names)
    return jobs


def _chunk(rows: list[list[Any]]) -> Chunk:
    return Chunk(len(rows), [list(column) for column in zip(*rows, strict=True)])
