"""The `query` command: read-only SQL over the jobs."""

import csv
import json
import re
import sys
from contextlib import redirect_stdout, suppress
from typing import Annotated, Any

import typer

from forj.cli.invocation import AppContext
from forj.cli.output import JsonFlag, show, show_json, tell
from forj.cli.terminal import show_table
from forj.core.errors import InvalidOption
from forj.core.manifest import JobSpec
from forj.core.text import decode_file, printable, shorten
from forj.query.result import DEFAULT_MEMORY_MIB, DEFAULT_TIMEOUT, QueryResult

_LONGEST_CELL = 200
# The start of a cell that a spreadsheet would take for a formula.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def query(
    context: AppContext,
    sql: Annotated[str | None, typer.Argument(metavar="SQL", help="Or - for stdin.")] = None,
    params: Annotated[
        list[str] | None,
        typer.Option("--param", metavar="VALUE", help="For $1, $2 and so on. Repeatable."),
    ] = None,
    tenant: Annotated[str | None, typer.Option(help="See only this tenant's rows.")] = None,
    tables: Annotated[bool, typer.Option("--tables", help="List tables and columns.")] = False,
    as_json: JsonFlag = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    timeout: Annotated[str, typer.Option(metavar="DURATION")] = DEFAULT_TIMEOUT,
    memory_mib: Annotated[int, typer.Option(metavar="MIB")] = DEFAULT_MEMORY_MIB,
) -> None:
    """Ask read-only SQL of the jobs in every queue.

    \b
    Examples:
      bin/app query "SELECT name, count(*) FROM jobs WHERE status_kind = 'Failed' GROUP BY 1"
      bin/app query 'SELECT * FROM attempts WHERE job_id = $1' --param 01a2b3 --json
      bin/app query --tables
    """
    from forj.ops.masks import masks_of
    from forj.query.run import Query
    from forj.query.views import list_tables

    def payload_type(job: JobSpec) -> object:
        return invocation.registry.jobs_by_name[job.name].payload

    if as_json and as_csv:
        raise InvalidOption("give --json or --csv, not both")
    if (sql is None) != tables:
        raise InvalidOption("give a query, or --tables to see what there is to ask")
    invocation = context.obj
    if sql is None:
        found = list_tables(invocation.app, payload_type)
    else:
        invocation.select(None)
        if sql == "-":
            sql = _read_stdin()
        values = list(map(_parameter, params or ()))
        masks = masks_of(invocation.app)
        with redirect_stdout(sys.stderr):  # importing the jobs' types may print
            found = Query(
                invocation.manager, payload_type, masks, sql, values, tenant, timeout, memory_mib
            ).run()
        if masks.notice:
            tell(f"note: {masks.notice}")
    if as_json:
        show_json(found.as_json())
    elif as_csv:
        _show_csv(found)
    else:
        _show_rows(found)


def _read_stdin() -> str:
    try:
        return decode_file(sys.stdin.buffer.read())
    except UnicodeError:
        raise InvalidOption("the query on stdin is not text; save it as UTF-8") from None


def _parameter(text: str) -> Any:
    """A `--param` as a JSON scalar, where that loses nothing. So `007` and `1e5` stay text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text, parse_constant=str)
        if isinstance(value, str) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
            return value if text.startswith('"') else text
        if not isinstance(value, list | dict) and json.dumps(value) == text:
            return value
    return text


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _show_rows(found: QueryResult[dict[str, Any]]) -> None:
    names, rows = [column.name for column in found.columns], found.as_json()["rows"]
    if names == ["plan_type", "plan"]:  # the answer to EXPLAIN
        show("\n".join(_text(row["plan"]) for row in rows))
        return

    def cell(value: object) -> object:
        if type(value) is int:
            return value
        return "NULL" if value is None else shorten(_text(value), _LONGEST_CELL)

    show_table([printable(name) for name in names], [list(map(cell, row.values())) for row in rows])
    tell(f"{found.row_count:,} row(s)")


def _show_csv(found: QueryResult[dict[str, Any]]) -> None:
    def cell(original: object, value: object) -> str:
        text = "" if value is None else _text(value)
        if isinstance(original, str) and _FORMULA.match(text):
            text = f"'{text}"
        return printable(text, keep="\n") if is_terminal else text

    is_terminal, writer = sys.stdout.isatty(), csv.writer(sys.stdout)
    writer.writerow(cell(column.name, column.name) for column in found.columns)
    for row, plain in zip(found.rows, found.as_json()["rows"], strict=True):
        writer.writerow(map(cell, row.values(), plain.values()))
