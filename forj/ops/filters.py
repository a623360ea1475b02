"""Which jobs an operator means, and the index that reaches them with the least reading."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

from forj.core.bounds import check_key, check_metadata
from forj.core.errors import InvalidOption
from forj.core.manifest import App
from forj.core.quoting import quoted
from forj.core.records import State, Status, decode_header, status_of
from forj.drivers.protocol.inspection import (
    ById,
    ByLabel,
    Failures,
    InState,
    Latest,
    Newest,
    Part,
    Path,
    Row,
)
from forj.query.jobs import TIMED
from forj.queues.manager import Queue
from forj.queues.paging import browse
from forj.queues.store import with_retries

Order: TypeAlias = Literal["changed", "enqueued", "due", "index"]

_FEW = (Status.Running, Status.Cancelled)  # as a rule, fewer than a tenant's jobs


@dataclass(frozen=True)
class JobFilter:
    """A field of None matches every job. A cause or a message matches only failed ones."""

    status: Status | None = None
    queue: str | None = None
    name: str | None = None
    tenant: str | None = None
    metadata: tuple[str, str] | None = None
    id: str | None = None
    cause: str | None = None  # the key of a group of failures
    message: str | None = None  # the key of one of its messages

    def __post_init__(self) -> None:
        for what in ("name", "tenant", "id"):
            if getattr(self, what) is not None:
                check_key(getattr(self, what), f"the {what}")
        check_metadata(dict([self.metadata] if self.metadata else []))
        for what, key in (("cause", self.cause), ("message", self.message)):
            if key is not None and not re.fullmatch("[0-9a-f]{16}", key):
                raise InvalidOption(
                    f"a {what} is given by its key of 16 hex digits, not {quoted(key)}"
                )


class Matcher:
    """A filter, for one app: its jobs may be stored under the aliases of their names."""

    def __init__(self, app: App, wanted: JobFilter) -> None:
        if (wanted.cause or wanted.message) and not wanted.status:
            wanted = replace(wanted, status=Status.Failed)
        self.wanted = wanted
        self.spec = app.jobs_by_name.get(wanted.name or "")
        self.names = [wanted.name] if wanted.name else []
        if self.spec:
            self.names = [self.spec.name, *self.spec.aliases]
        self.parts: tuple[Part, ...] = ("header",) if wanted.name or wanted.metadata else ()

    def paths(self, now: int) -> tuple[Order, list[Path]]:
        """The order of the list, and the paths through a store that reach its jobs."""
        wanted, status = self.wanted, self.wanted.status
        # Only the store knows a job's cause, so that index has to lead.
        if wanted.message:
            return "changed", [Failures("message", wanted.message)]
        if wanted.cause:
            return "changed", [Failures("cause", wanted.cause)]
        if wanted.id:
            return "changed", [ById((wanted.id,))]
        if wanted.metadata:
            return "index", [ByLabel(*wanted.metadata, tenant=wanted.tenant)]
        if status is Status.Failed and wanted.tenant:
            return "changed", [Failures("tenant", wanted.tenant)]
        if status is Status.Failed and self.names:
            return "changed", [Failures("name", name) for name in self.names]
        if wanted.tenant and status not in _FEW:
            return "enqueued", [Newest(wanted.tenant)]
        if status is Status.Scheduled:
            return "due", [InState(state, earliest=now + 1) for state in TIMED]
        return "changed", [
            InState(state, latest=now) if status and state in TIMED else Latest(state)
            for state in get_args(State)
            if status in (None, status_of(state, is_due=True))
        ]

    def keeps(self, row: Row, now: int) -> bool:
        """The row must have been read with `parts`."""
        wanted = self.wanted
        if wanted.tenant not in (None, row.tenant) or wanted.id not in (None, row.id):
            return False
        if wanted.status and wanted.status is not status_of(row.state, is_due=row.due_at <= now):
            return False
        if not self.parts:
            return True
        header = decode_header(row.header)
        has_name = not self.names or header.name in self.names
        return has_name and (not wanted.metadata or wanted.metadata in header.metadata.items())

    def at_most(self, queue: Queue) -> int:
        """How many jobs have the status and the tenant, which the store keeps counts of."""
        tenant, status = self.wanted.tenant, self.wanted.status
        if tenant:
            found = with_retries(queue.inspector.tenants, tenant, None).items
            counts = found[0].counts if found else {}
        else:
            counts = dict(with_retries(queue.inspector.stats).counts)
        return counts.get(status, 0) if status else sum(counts.values())

    def scan(self, queue: Queue, now: int, parts: Sequence[Part] = ()) -> Iterator[list[Row]]:
        """The jobs that matched at `now`, a page at a time. A page may be empty."""
        # Backwards, so that parked jobs come before those whose removal would wake them.
        for path in reversed(self.paths(now)[1]):
            for rows in browse(queue.inspector, path, [*self.parts, *parts]):
                yield [row for row in rows if self.keeps(row, now)]
