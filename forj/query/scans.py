"""The filters that a query puts on a table, and the index that they allow a reader to use.

They only save reading: the engine still applies the whole query to every row that it is given.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

PathName = Literal[
    "ExactId",
    "MetadataExact",
    "MetadataPrefix",
    "StatusIndex",
    "EnqueueTimeIndex",
    "TaskRange",
    "Counters",
    "Registers",
    "FullScan",
]

LONG_COLUMNS = frozenset({"payload", "result", "error", "traceback"})

_ID_COLUMNS = {"tasks": "job_id", "attempts": "job_id", "steps": "workflow_id"}
_FIXED_PATHS: Mapping[str, PathName] = {
    "tenant_counts": "Counters",
    "queue_counts": "Counters",
    "queues": "StatusIndex",
    "floating_refresh_tasks": "Registers",
    "batches": "Registers",
    "workers": "Registers",
}


class Label(NamedTuple):
    """A filter on one key of the metadata."""

    is_prefix: bool
    key: str
    values: list[str]  # any of them


@dataclass
class Scan:
    """One use of a table in a query, and what holds of every row that it keeps."""

    table: str
    columns: tuple[str, ...]
    one_of: dict[str, set[str]] = field(default_factory=dict)  # by column
    labels: list[Label] = field(default_factory=list)
    earliest: int | None = None  # of `start_time_ms`
    latest: int | None = None
    is_newest_first: bool = False  # the rows must come in that order
    wanted: int | None = None  # the query may need no more rows than this

    @property
    def ids(self) -> set[str] | None:
        return self.one_of.get(_ID_COLUMNS.get(self.table, "id"))

    @property
    def label(self) -> Label:
        """The likeliest to match few jobs: an exact one before a prefix, then the longest."""
        return min(self.labels, key=lambda each: (each.is_prefix, -min(map(len, each.values))))

    @property
    def path(self) -> PathName:
        """How the table will be read, by the name that EXPLAIN shows."""
        if self.table in _FIXED_PATHS:
            return _FIXED_PATHS[self.table]
        if self.ids is not None:
            return "ExactId"
        if self.table == "tasks":
            return "TaskRange"
        if self.labels:
            return "MetadataPrefix" if self.label.is_prefix else "MetadataExact"
        if "status_kind" in self.one_of:
            return "StatusIndex"
        return "EnqueueTimeIndex" if "tenant" in self.one_of else "FullScan"

    def narrow(self, column: str, values: set[str]) -> None:
        self.one_of[column] = self.one_of.get(column, values) & values

    def __str__(self) -> str:
        facts = [f"path={self.path}"]
        facts += [
            f"{column}={sorted(self.one_of[column])}"
            for column in ("task_group", "shard_id", "tenant")
            if column in self.one_of
        ]
        if self.path == "TaskRange" and (self.earliest, self.latest) != (None, None):
            ends = ("" if end is None else str(end) for end in (self.earliest, self.latest))
            facts.append(f"start_time_ms={'..'.join(ends)}")
        if self.is_newest_first:
            facts.append(f"order=index limit={self.wanted}" if self.wanted else "order=index")
        return f"{self.table}: {' '.join(facts)} columns=[{', '.join(self.columns)}]"
