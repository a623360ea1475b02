"""What passes between a query's process and its engine."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from forj.core.tables import Columns
from forj.query.result import Parameter, QueryColumn
from forj.query.scans import Scan

IDLE_LIFE = 60.0  # after which an engine ends by itself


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
    weight: int  # about what they take in memory


class Done(NamedTuple):
    columns: list[QueryColumn]


class Failed(NamedTuple):
    message: str
