"""What passes over the pipe between a query's process and its engine.

The parent sends a `Request`. The engine then sends any number of `Pull`s, each answered by a
`Chunk`, and of `Rows`; and ends with `Done` or `Failed`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from forj.core.tables import Columns
from forj.query.result import Parameter, QueryColumn
from forj.query.scans import Scan

IDLE_LIFE = 60.0  # seconds without a query, after which an engine exits


class Request(NamedTuple):
    sql: str
    parameters: Sequence[Parameter]
    tables: Mapping[str, Columns]
    tenant: str | None
    timeout: float
    memory: int
    pushes_down: bool


class Pull(NamedTuple):
    """Asks for a stream's next `Chunk`. Its rows are those of any of the scans."""

    stream: int
    scans: Sequence[Scan]
    columns: Sequence[str]


class Chunk(NamedTuple):
    size: int  # 0 at the end
    columns: list[list[Any]]


class Rows(NamedTuple):
    rows: list[tuple[Any, ...]]
    weight: int  # roughly their bytes in memory


class Done(NamedTuple):
    columns: list[QueryColumn]


class Failed(NamedTuple):
    message: str
