"""Reads a full scan of `jobs` as columns, which is several times quicker than row by row.

It serves the columns that need no part of a job decoded, with the values that `jobs.py` gives them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from forj.drivers.protocol.inspection import ColumnPage, Field
from forj.query.jobs import FIRST_PAGE, STATUSES, TIMED, UNSTARTED, Given, StoreReader
from forj.query.protocol import Chunk, Pull
from forj.queues.manager import Queue
from forj.queues.store import with_retries

_LARGEST_PAGE = 8_000  # these columns are short, and each page has a fixed cost
_ONCE_DUE = {state: status for (state, is_due), status in STATUSES.items() if is_due}
_UNTIL_DUE = {state: status for (state, is_due), status in STATUSES.items() if not is_due}


class _Jobs(NamedTuple):
    """One page. `now` is the query's time, by the clock of the queue's store."""

    queue: Queue
    now: int
    size: int


class _Column(NamedTuple):
    fields: tuple[Field, ...]
    compute: Callable[..., Sequence[Any]]  # takes `_Jobs`, and the values of each field


def _stored(field: Field) -> _Column:
    return _Column((field,), lambda jobs, values: values)


def _statuses(jobs: _Jobs, states: Sequence[Any], due_times: Sequence[int]) -> list[str]:
    now = jobs.now
    return [
        _ONCE_DUE[state] if due_at <= now else _UNTIL_DUE[state]
        for state, due_at in zip(states, due_times, strict=True)
    ]


def _status_changes(jobs: _Jobs, *fields: Sequence[Any]) -> list[int]:
    return [
        due_at if state in TIMED and due_at <= jobs.now else changed_at
        for state, due_at, changed_at in zip(*fields, strict=True)
    ]


def _current_attempts(jobs: _Jobs, *fields: Sequence[Any]) -> list[int | None]:
    return [spent + 1 if state in UNSTARTED else None for state, spent in zip(*fields, strict=True)]


COLUMNS: Mapping[str, _Column] = {
    "shard_id": _Column((), lambda jobs: [jobs.queue.physical_name] * jobs.size),
    "task_group": _Column((), lambda jobs: [jobs.queue.name] * jobs.size),
    "id": _stored("id"),
    "name": _stored("name"),
    "tenant": _stored("tenant"),
    "priority": _stored("priority"),
    "enqueue_time_ms": _stored("enqueued_at"),
    "status_kind": _Column(("state", "due_at"), _statuses),
    "status_changed_at_ms": _Column(("state", "due_at", "changed_at"), _status_changes),
    "current_attempt": _Column(("state", "attempts"), _current_attempts),
}


def can_read_columns(pull: Pull) -> bool:
    is_full_scan = any(scan.table == "jobs" and scan.path == "FullScan" for scan in pull.scans)
    return is_full_scan and all(column in COLUMNS for column in pull.columns)


def column_chunks(reader: StoreReader, pull: Pull) -> Iterator[Chunk]:
    columns = [COLUMNS[name] for name in pull.columns]
    fields = {field for column in columns for field in column.fields}
    for queue, _ in reader.queues(pull.scans):
        now = reader.now(queue)
        for size, found, _ in _pages(reader, queue, fields):
            jobs = _Jobs(queue, now, size)
            values = [each.compute(jobs, *map(found.get, each.fields)) for each in columns]
            yield Chunk(size, list(map(list, values)))


def _pages(reader: StoreReader, queue: Queue, fields: set[Field]) -> Iterator[ColumnPage]:
    """No page is empty, and no job comes twice."""
    cursor, limit, given = None, FIRST_PAGE, Given()
    while True:
        reader.check()
        size, found, cursor = with_retries(queue.inspector.columns, fields, cursor, limit)
        is_new = list(map(given.add, found.get("seq", ())))
        if not all(is_new):
            size = sum(is_new)
            found = {field: list(compress(values, is_new)) for field, values in found.items()}
        if size:
            yield ColumnPage(size, found, cursor)
        if cursor is None:
            return
        limit = min(2 * limit, _LARGEST_PAGE)
