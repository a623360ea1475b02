"""Calls the function in `push.sql`, in forj's own transactions and in an application's."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from forj.core.controls import encode_controls
from forj.core.controls.base import Control
from forj.core.controls.debounce import DebounceKey
from forj.core.controls.expiry import Expiry
from forj.core.controls.unique import UniqueKey
from forj.core.errors import DuplicatePending, Outage
from forj.core.records import decode_header
from forj.drivers.labels import labels_of
from forj.drivers.postgres.database import ENTER
from forj.drivers.postgres.errors import LOCK_TIMEOUT
from forj.drivers.postgres.session import Statement, bytea_array
from forj.drivers.protocol.jobs import Duplicate, NewJob
from forj.drivers.protocol.rules import LATEST_TTL
from forj.drivers.sql.controls import refuse_unknown
from forj.drivers.sql.turns import lane_of

# An application's open transaction may hold the same id or unique key. A push that waited for it
# would tie up a connection and a thread, so it gives up at once, and its caller tries again.
NO_WAITING: Statement = ("SET LOCAL lock_timeout = '5ms'", ())
USUAL_WAITING: Statement = ("SET LOCAL lock_timeout = '3s'", ())


def push_statements(queue: str, jobs: Sequence[NewJob], now: int | None = None) -> list[Statement]:
    sql = "SELECT forj.push(?, ?, ?, coalesce(?, forj.clock(NULL)))"
    push = (sql, (queue, *encode_jobs(jobs), now))
    return [NO_WAITING, push, USUAL_WAITING] if _may_be_duplicates(jobs) else [push]


def push_alike_statement(queue: str, jobs: Sequence[NewJob]) -> Statement | None:
    """For the fast path, if these jobs can take it."""
    ids, headers, payloads, priorities, *options = zip(*jobs, strict=True)
    header, priority = headers[0], priorities[0]
    are_alike = headers.count(header) == priorities.count(priority) == len(jobs)
    if not are_alike or header.tenant or header.metadata or header.nonce or any(map(any, options)):
        return None
    shared = (queue, header.name, priority, header.encoded)
    sql = f"SELECT forj.push_alike(?, ?, ?, ?, ?, ?, {ENTER})"
    return sql, (*shared, list(ids), bytea_array(payloads), "", "none")


def encode_jobs(jobs: Sequence[NewJob], *, pins_existing: bool = False) -> tuple[str, bytes]:
    """With `pins_existing`, a job that makes one of these a duplicate waits for the commit."""
    refuse_unknown(jobs)
    rows, parts, start = [], [], 1
    for index, (job_id, header, payload, priority, delay, at, controls) in enumerate(jobs):
        encoded = header.encoded
        labels = [label.hex() for label in labels_of(header)] if header.metadata else []
        row: list[object] = [index, job_id, header.name, header.tenant, priority, delay, at]
        row.append(encode_controls(controls) if controls else "")
        row += [start, len(encoded), len(payload), labels, header.nonce is not None]
        row.append(lane_of(header) if header.tenant else 0)
        if controls and (named := _named_controls(controls, pins_existing)):
            row.append(named)
        rows.append(row)
        parts += [encoded, payload]
        start += len(encoded) + len(payload)
    return json.dumps(rows, ensure_ascii=False, separators=(",", ":")), b"".join(parts)


def _named_controls(controls: Sequence[Control], pins_existing: bool) -> dict[str, object]:
    """What `push.sql` has to know of a job's controls."""
    named: dict[str, object] = {}
    for control in controls:
        if isinstance(control, UniqueKey):
            named |= {"unique": control.key, "window": control.window, "pins": pins_existing}
        elif isinstance(control, DebounceKey):
            named |= {"debounce": control.key, "quiet": control.quiet, "ttl": LATEST_TTL}
        elif isinstance(control, Expiry):
            named["expires"] = control.number
    if lines := [control.key for control in controls if control.has_line]:
        named["lines"] = lines
    return named


def decode_duplicates(answer: str) -> dict[int, Duplicate]:
    return {
        index: Duplicate(job_id, header and decode_header(header.encode()))
        for index, job_id, header in json.loads(answer)
    }


@contextmanager
def explaining_waits(jobs: Sequence[NewJob] | None = None) -> Iterator[None]:
    """Turn a lock timeout into `DuplicatePending`, unless none of these jobs can be a duplicate."""
    try:
        yield
    except Outage as error:
        if getattr(error.__cause__, "sqlstate", None) != LOCK_TIMEOUT:
            raise
        if jobs is not None and not _may_be_duplicates(jobs):
            raise
        raise DuplicatePending(
            "an open transaction has dispatched a job with the same id, unique or debounce key; "
            "end that transaction, or dispatch with its connection"
        ) from error


def _may_be_duplicates(jobs: Sequence[NewJob]) -> bool:
    if any(job.header.nonce for job in jobs):  # its caller chose its id
        return True
    return any(isinstance(each, UniqueKey | DebounceKey) for job in jobs for each in job.controls)
