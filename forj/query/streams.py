"""Answers the engine's pulls, a bounded chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any

from forj.core.manifest import JobSpec
from forj.core.records import decode_header
from forj.drivers.protocol.inspection import Part
from forj.drivers.protocol.rules import CHUNK_SIZE, PAGE_BYTES
from forj.query.columns import can_read_columns, column_chunks
from forj.query.jobs import JOB_COLUMNS, JOB_PARTS, ScannedJob, StoreReader
from forj.query.protocol import Chunk, Pull
from forj.query.scans import LONG_COLUMNS, Scan
from forj.query.sources import SOURCES

_FIRST_CHUNK = 100


def chunks(
    reader: StoreReader, pull: Pull, view: JobSpec | None, tenant: str | None
) -> Iterator[Chunk]:
    """The rows for one pull, in chunks that double in size.

    The `tenant` filter is enforced here, so that it never depends on how the engine read the query.
    """
    if tenant is None and can_read_columns(pull):
        yield from column_chunks(reader, pull)
        return
    scans = list(pull.scans)
    items: Iterable[Any]
    getters: list[Callable[[Any], Any]]
    if scans[0].table in SOURCES:
        source = SOURCES[scans[0].table]
        items = (row for row in source(reader, scans) if tenant in (None, row["tenant"]))
        getters = [itemgetter(column) for column in pull.columns]
    else:
        items = _jobs(reader, scans, pull.columns, view, tenant)
        getters = [JOB_COLUMNS[column] for column in pull.columns]

    long = [index for index, column in enumerate(pull.columns) if column in LONG_COLUMNS]
    size, weight, rows = min(scans[0].wanted or _FIRST_CHUNK, CHUNK_SIZE), 0, []
    for item in items:
        row = [get(item) for get in getters]
        rows.append(row)
        for index in long:
            weight += len(row[index] or "")
        if len(rows) == size or weight >= PAGE_BYTES:
            yield _chunk(rows)
            size, weight, rows = min(2 * size, CHUNK_SIZE), 0, []
    if rows:
        yield _chunk(rows)


def _jobs(
    reader: StoreReader,
    scans: list[Scan],
    columns: Iterable[str],
    view: JobSpec | None,
    tenant: str | None,
) -> Iterator[ScannedJob]:
    parts: set[Part] = {part for column in columns for part in JOB_PARTS.get(column, ())}
    jobs = reader.jobs(scans, parts | {"header"} if view else parts)
    if tenant is not None:
        jobs = (job for job in jobs if job.row.tenant == tenant)
    if view:
        names = {view.name, *view.aliases}
        jobs = (job for job in jobs if decode_header(job.row.header).name in names)
    return jobs


def _chunk(rows: list[list[Any]]) -> Chunk:
    return Chunk(len(rows), [list(column) for column in zip(*rows, strict=True)])
