"""One query in DataFusion, on tables whose rows are pulled from the parent as they are needed."""

import itertools
import re
import threading
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import pyarrow as pa
import pyarrow.dataset
from datafusion import (
    Expr,
    LogicalPlan,
    RuntimeEnvBuilder,
    SessionConfig,
    SessionContext,
    SQLOptions,
)

from forj.core.tables import TABLES
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.query.engine.arrow import arrow_type, payload_array, to_array, to_values, type_name
from forj.query.engine.parameters import text_parameters
from forj.query.engine.plans import BARRIER, Analysis, limit_of
from forj.query.protocol import Chunk, Done, Failed, Pull, Request, Rows
from forj.query.result import QueryColumn
from forj.query.scans import LONG_COLUMNS, Scan

_READ_ONLY = SQLOptions().with_allow_ddl(False).with_allow_dml(False).with_allow_statements(False)
_LONG_ROWS_AT_ONCE = 32
_ROW_WEIGHT, _CELL_WEIGHT = 240, 90  # what Python adds to a value's own bytes


class _Table(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """A table whose batches come from a function.

    DataFusion takes a pyarrow dataset, which cannot be built on a function that is told the
    columns. So this plays the dataset, its one fragment and its scanner, with the methods that
    DataFusion calls. Every query fails if it comes to call others.
    """

    def __init__(self, schema: Any, read: Callable[[Any], Iterator[Any]]) -> None:
        self.projected_schema = schema
        self._read = read

    @property
    def schema(self) -> Any:
        return self.projected_schema

    def get_fragments(self, filter: object = None) -> list["_Table"]:
        return [self]

    def scanner(self, *_: object, columns: list[str] | None = None, **__: object) -> "_Table":
        names = self.schema.names if columns is None else columns
        return _Table(pa.schema([self.schema.field(name) for name in names]), self._read)

    def to_batches(self) -> Iterator[Any]:
        return self._read(self.schema)


class Session:
    """Runs one request, and sends its rows to the parent."""

    def __init__(self, request: Request, pipe: Connection) -> None:
        self._request = request
        self._pipe = pipe
        self._pipe_lock = threading.Lock()  # DataFusion reads tables from threads of its own
        self._is_over = False
        self._streams = itertools.count()
        self._analysis: Analysis | None = None

    def answer(self) -> None:
        last: Done | Failed
        try:
            last = Done(self._run())
        except BaseException as error:  # a panic in Rust is no Exception
            text = re.sub(r"^(DataFusion error: |.*\ncaused by\n)+", "", str(error).strip())
            last = Failed(re.sub(r'^SQL error: \w+\("(.*)"\)$', r"syntax error: \1", text))
        with self._pipe_lock:
            self._is_over = True
            self._pipe.send(last)

    def _run(self) -> list[QueryColumn]:
        context = self._context()
        frame = self._bound(context)
        plan = frame.logical_plan()
        is_explain, is_analyze = (plan.display() == word for word in ("Explain", "Analyze"))
        if is_explain:
            frame = context.create_dataframe_from_logical_plan(plan.inputs()[0])
        analysis = self._analysis = Analysis(frame.optimized_logical_plan(), self._request.tenant)
        if any(LONG_COLUMNS.intersection(scan.columns) for scan in analysis.scans):
            # A filter buffers rows until they fill a batch, so large rows need small batches.
            context.sql(f"SET datafusion.execution.batch_size = {_LONG_ROWS_AT_ONCE}")
            frame = context.create_dataframe_from_logical_plan(frame.logical_plan())
        if analysis.above_sort and self._request.pushes_down:
            frame = _without_sort(context, analysis.above_sort)

        if is_explain or is_analyze:
            if is_analyze:
                text = frame.to_pydict()["plan"][0]
            else:
                text = frame.execution_plan().display_indent()
            tables = self._request.tables  # a recursive query also scans itself
            lines = (line for line in text.splitlines() if f"fetch={BARRIER}" not in line)
            rows = [("scan", str(scan)) for scan in analysis.scans if scan.table in tables]
            self._send(Rows([*rows, ("physical_plan", "\n".join(lines))], 0))
            return [QueryColumn("plan_type", "string"), QueryColumn("plan", "string")]
        for batch in (each.to_pyarrow() for each in frame.execute_stream()):
            overhead = _ROW_WEIGHT + _CELL_WEIGHT * batch.num_columns
            weight = batch.nbytes + batch.num_rows * overhead
            self._send(Rows(list(zip(*map(to_values, batch.columns), strict=True)), weight))
        return _columns(frame.schema())

    def _context(self) -> SessionContext:
        config = SessionConfig().with_information_schema(True)
        # One partition keeps an index's order, and leaves the other cores to the workers.
        config = config.with_target_partitions(1).with_batch_size(CHUNK_SIZE)
        runtime = RuntimeEnvBuilder().with_disk_manager_disabled()
        context = SessionContext(config, runtime.with_greedy_memory_pool(self._request.memory))
        for name, columns in self._request.tables.items():
            schema = pa.schema({column: arrow_type(kind) for column, kind in columns.items()})
            context.register_dataset(name, _Table(schema, partial(self._read, name)))
            view = context.table(name).limit(BARRIER)
            context.deregister_table(name)
            context.register_view(name, view)
        return context

    def _bound(self, context: SessionContext) -> Any:
        sql, values = self._request.sql, dict(enumerate(self._request.parameters, 1))
        if any(type(value) in (int, float) for value in values.values()):
            # Bind a number as text where it meets text. Otherwise `tenant = $1` with 42 would cast
            # every tenant to a number, and fail on the first that is none.
            for number in text_parameters(context.sql(sql, _READ_ONLY).logical_plan()):
                if type(values.get(number)) in (int, float):
                    values[number] = str(values[number])
        return context.sql(sql, _READ_ONLY, {str(n): value for n, value in values.items()})

    def _read(self, table: str, schema: Any) -> Iterator[Any]:
        assert self._analysis is not None
        names, kinds = tuple(schema.names), self._request.tables[table]
        scans = self._analysis.scans_of(table, names)
        if not self._request.pushes_down:
            scans = [Scan(table, names)]
        pull = Pull(next(self._streams), scans, names)
        while (chunk := self._pull(pull)).size:
            arrays = []
            for name, values in zip(names, chunk.columns, strict=True):
                is_typed_payload = name == "payload" and table not in TABLES
                convert = payload_array if is_typed_payload else to_array
                arrays.append(convert(values, kinds[name]))
            if arrays:
                yield pa.record_batch(arrays, schema=schema)
            else:  # only the number of rows is wanted
                yield pa.record_batch({"": pa.nulls(chunk.size)}).select([])

    def _pull(self, pull: Pull) -> Chunk:
        with self._pipe_lock:
            if self._is_over:
                return Chunk(0, [])
            self._pipe.send(pull)
            chunk: Chunk = self._pipe.recv()
            return chunk

    def _send(self, rows: Rows) -> None:
        with self._pipe_lock:
            self._pipe.send(rows)


def _without_sort(context: SessionContext, nodes: list[LogicalPlan]) -> Any:
    """Rebuild the plan without its sort, the last of `nodes`, so that a LIMIT can end the read."""
    *above, sort = nodes
    frame = context.create_dataframe_from_logical_plan(sort.inputs()[0])
    fetch = sort.to_variant().get_fetch_val()
    if fetch is not None:
        frame = frame.limit(fetch)
    for node in reversed(above):
        limit = limit_of(node)
        if limit:
            skip, fetch = limit
            frame = frame.limit(fetch, skip)
        else:
            frame = frame.select(*map(Expr, node.to_variant().projections()))
    return frame


def _columns(schema: Any) -> list[QueryColumn]:
    """A row is a dict, so of two columns called `id` the second becomes `id_2`."""
    columns: dict[str, QueryColumn] = {}
    for field in schema:
        others = (f"{field.name}_{n}" for n in itertools.count(2))
        free = (name for name in others if name not in columns and name not in schema.names)
        name = next(free) if field.name in columns else field.name
        columns[name] = QueryColumn(name, type_name(field.type))
    return list(columns.values())
