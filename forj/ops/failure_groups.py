"""Failed jobs, grouped by job and error; retrying and forgetting a whole group."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from forj.core.records import Status, decode_header, decode_history, timestamp
from forj.drivers.browsing import InState, Latest, Path, Row
from forj.drivers.protocol import PAGE
from forj.ops.queues import count_jobs
from forj.ops.survey import pages, survey
from forj.queues.manager import Queue
from forj.queues.store import patiently

MOST_GROUPED = 2_000  # of each queue's newest failures
MOST_GROUPS = 100

# What differs between two jobs with one fault: addresses, ids and long numbers. Three digits stay,
# since they are so often a status code.
_PARTICULARS = re.compile(
    r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)*"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b0x[0-9a-f]{6,}\b|\b(?=[a-f]*\d)[0-9a-f]{8,}\b|\d+\.\d+(?:\.\d+)*|\d{4,}",
    re.IGNORECASE,
)


class Cause(NamedTuple):
    name: str
    error: str  # its first line, with "…" for the particulars

    @property
    def key(self) -> str:
        return hashlib.sha256(ascii(tuple(self)).encode()).hexdigest()[:16]


def cause_of(row: Row) -> Cause:
    errors = (entry.error for entry in reversed(decode_history(row.history or "")))
    line = next(filter(None, errors), "").strip().partition("\n")[0]
    return Cause(decode_header(row.header).name, _PARTICULARS.sub("…", line))


def group_failures(queues: Sequence[Queue]) -> dict[str, Any]:
    """The largest groups first. One that `is_partial` may have older jobs than those counted."""
    found, unreachable = survey(queues, _group)
    groups = [group for _, each in found.values() for group in each]
    groups.sort(key=lambda group: (group["count"], group["last_at"]), reverse=True)
    return {
        "groups": groups[:MOST_GROUPS],
        "groups_left_out": len(groups[MOST_GROUPS:]),
        "grouped": sum(group["count"] for group in groups),
        "total": sum(total for total, _ in found.values()),
        "is_partial": any(group["is_partial"] for group in groups),
        "unreachable": unreachable,
    }


def retry_group(queue: Queue, cause: str, until: int) -> tuple[int, int]:
    """Returns how many were retried, and how many not, as when a unique twin holds one back."""
    retried = chosen = 0
    for ids in _members(queue, cause, until):
        retried += len(patiently(partial(queue.store.driver.replay, queue.physical_name, ids)))
        chosen += len(ids)
    return retried, chosen - retried


def forget_group(queue: Queue, cause: str, until: int) -> int:
    delete = partial(queue.store.driver.delete, queue.physical_name)
    members = _members(queue, cause, until)
    return sum(len(patiently(partial(delete, ids, ["failed"]))) for ids in members)


def _group(queue: Queue) -> tuple[int, list[dict[str, Any]]]:
    total, grouped = count_jobs([queue], [Status.Failed]), 0
    groups: dict[Cause, dict[str, Any]] = {}
    for rows in _walk(queue, Latest("failed")):
        for row in rows:
            if (cause := cause_of(row)) not in groups:
                groups[cause] = cause._asdict() | {
                    "queue": queue.name,
                    "cause": cause.key,
                    "count": 0,
                    "last_id": row.id,
                    "last_at": timestamp(row.changed_at),
                    "until": row.changed_at,
                }
            groups[cause]["count"] += 1
            groups[cause]["first_at"] = timestamp(row.changed_at)
        if (grouped := grouped + len(rows)) >= MOST_GROUPED:
            break
    is_partial = MOST_GROUPED <= grouped < total
    return total, [group | {"is_partial": is_partial} for group in groups.values()]


def _members(queue: Queue, cause: str, until: int) -> Iterator[list[str]]:
    """All that had failed by `until`: not those that nobody has seen, or that fail again."""
    for rows in _walk(queue, InState("failed")):
        if ids := [r.id for r in rows if r.changed_at <= until and cause_of(r).key == cause]:
            yield ids
        if rows and rows[-1].changed_at > until:
            return


def _walk(queue: Queue, path: Path) -> Iterator[list[Row]]:
    browse = partial(queue.store.driver.browse, queue.physical_name, path, ("header", "history"))
    return (page.items for page in pages(lambda cursor: browse(cursor, PAGE)))
