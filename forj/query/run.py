"""One query, from its text to its rows, within its limits."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from forj.core.bounds import check_count, check_key
from forj.core.durations import Duration, format_duration, to_seconds
from forj.core.errors import InvalidOption, QueryError
from forj.core.extras import require_extra
from forj.core.manifest import JobSpec
from forj.core.masking.finders import Masks
from forj.core.tables import TABLES, Columns
from forj.core.text import suggest
from forj.query.clauses import refuse_ignored_clauses
from forj.query.jobs import StoreReader
from forj.query.protocol import Chunk, Done, Failed, Pull, Request, Rows
from forj.query.result import Parameter, QueryResult
from forj.query.streams import chunks
from forj.query.views import view_columns
from forj.queues.manager import QueueManager

if TYPE_CHECKING:
    from forj.query.process import Engine

MAX_SQL_LENGTH = 1_000_000


def require_engine() -> None:
    require_extra("sql", "datafusion", "SQL over jobs")


@dataclass
class Query:
    """One query and its limits. `run` blocks; setting `cancelled` from another thread ends it."""

    manager: QueueManager
    payload_type: Callable[[JobSpec], object]  # called only for the views that the query names
    masks: Masks
    sql: str
    parameters: Sequence[Parameter]
    tenant: str | None
    timeout: Duration
    memory_mib: int
    pushes_down: bool = True  # False reads everything, to show that pushing down changes nothing
    cancelled: threading.Event = field(default_factory=threading.Event)

    def run(self) -> QueryResult[dict[str, Any]]:
        require_engine()
        from forj.query.process import borrowed_engine

        request = self._request()
        self._ends_at, self._weight = time.monotonic() + request.timeout, 0
        with borrowed_engine(request.memory, lambda: self._check(request)) as engine:
            self._ends_at = time.monotonic() + request.timeout  # an engine's start is not counted
            answer = self._serve(engine, request)
        if isinstance(answer, Failed):
            raise self._explained(answer.message)
        return answer

    def _request(self) -> Request:
        if not isinstance(self.sql, str) or len(self.sql) > MAX_SQL_LENGTH:
            raise InvalidOption(f"a query is text, of up to {MAX_SQL_LENGTH:,} characters")
        if not isinstance(self.parameters, list | tuple):
            raise InvalidOption('parameters must be a list, such as ["acme"], for $1, $2 and so on')
        for number, value in enumerate(self.parameters, 1):
            if not isinstance(value, bool | int | float | str | bytes | None):
                raise InvalidOption(
                    f"the parameter ${number} must be a boolean, a number, text, bytes or None, "
                    f"not {type(value).__name__}"
                )
            if isinstance(value, int) and not -(2**63) <= value < 2**63:
                raise InvalidOption(f"the parameter ${number} must fit in 64 bits; pass it as text")
        refuse_ignored_clauses(self.sql)
        named = set(re.findall(r"\$\d+", self.sql))
        for number in range(1, len(self.parameters) + 1):
            if f"${number}" not in named:
                raise QueryError(f"the query has no ${number}; use that parameter, or leave it out")
        timeout = to_seconds(self.timeout, "the time limit")
        if not timeout:
            raise InvalidOption("the time limit must be above 0")
        return Request(
            str.__str__(self.sql),
            [_plain(value) for value in self.parameters],
            self._tables(),
            None if self.tenant is None else check_key(self.tenant, "tenant"),
            timeout,
            check_count(self.memory_mib, "the memory limit, in MiB,", 1, 2**20) * 2**20,
            self.pushes_down,
        )

    def _views(self) -> dict[str, JobSpec]:
        return {job.view: job for job in self.manager.settings.app.jobs if job.view not in TABLES}

    def _tables(self) -> dict[str, Columns]:
        """The tables whose names appear in the SQL. A false match only costs a little time."""
        words = set(re.findall(r"\w+", self.sql.lower()))
        lists_all = not words.isdisjoint(("information_schema", "show"))
        tables = {name: TABLES[name] for name in TABLES if lists_all or name in words}
        for name, job in self._views().items():
            if lists_all or name in words:
                tables[name] = view_columns(self.payload_type(job))
        return tables

    def _serve(self, engine: "Engine", request: Request) -> QueryResult[dict[str, Any]] | Failed:
        """Send the request, then answer the engine's pulls and collect its rows until it ends."""

        def check() -> None:
            self._check(request, engine.growth)

        reader, views = StoreReader(self.manager, self.masks, check, request.tenant), self._views()
        streams: dict[int, Iterator[Chunk]] = {}
        rows: list[tuple[Any, ...]] = []
        engine.send(request)
        while True:
            match engine.receive(check):
                case Pull(number, scans) as pull:
                    if number not in streams:
                        view = views.get(scans[0].table)
                        streams[number] = chunks(reader, pull, view, request.tenant)
                    engine.send(next(streams[number], Chunk(0, [])))
                case Rows(more, weight):
                    rows += more
                    self._weight += weight
                case Done(columns):
                    names = [column.name for column in columns]
                    return QueryResult(columns, [dict(zip(names, r, strict=True)) for r in rows])
                case Failed() as failure:
                    return failure

    def _check(self, request: Request, growth: int = 0) -> None:
        if self.cancelled.is_set():
            raise QueryError("the query was cancelled")
        if time.monotonic() > self._ends_at:
            raise QueryError(
                f"the query was stopped at its time limit of {format_duration(request.timeout)}; "
                "narrow it (EXPLAIN shows what it reads), or raise timeout= or --timeout"
            )
        if growth + self._weight > request.memory:
            raise self._out_of_memory()

    def _out_of_memory(self) -> QueryError:
        return QueryError(
            f"the query was stopped at its memory limit of {self.memory_mib:,} MiB; add a LIMIT, "
            "select fewer columns, or raise memory_mib= or --memory-mib"
        )

    def _explained(self, message: str) -> QueryError:
        """Turn DataFusion's message into an error that says what to do."""
        if "Resources exhausted" in message:
            return self._out_of_memory()
        missing = re.search(r"table '(?:datafusion\.public\.)?(.*)' not found", message)
        if missing:
            hint = suggest(missing[1], [*TABLES, *self._views()])
            return QueryError(f'there is no table "{missing[1]}"; {hint}')
        if re.search("(DDL|DML|Statement) not supported", message):
            return QueryError(f"queries are read-only, so only SELECT and EXPLAIN run. {message}")
        if re.search("type Utf8 is not Struct|Operator ->>? is not|function 'json", message):
            return QueryError(f"{message}\nA payload has fields only in its job's own view.")
        if "not found in struct" in message:
            return QueryError(
                f"{message}; a field with capitals needs double quotes; --tables lists the fields"
            )
        has_numbers = any(type(value) in (int, float) for value in self.parameters)
        if has_numbers and "Cannot cast string" in message:
            return QueryError(
                f"{message}\nIf a parameter is compared with text, pass it as text: "
                """"42", or --param '"42"'."""
            )
        return QueryError(message)


def _plain(value: Parameter) -> Parameter:
    """Reduce an enum member to its plain value, since the engine could not import its class."""
    if isinstance(value, str):
        return str.__str__(value)
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value
