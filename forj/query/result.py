"""What a query takes and returns."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from forj.core.errors import QueryError

Row = TypeVar("Row")
Model = TypeVar("Model")

Parameter: TypeAlias = bool | int | float | str | bytes | None

DEFAULT_TIMEOUT = "1m"
DEFAULT_MEMORY_MIB = 512


class QueryColumn(NamedTuple):
    """A column of a query's result."""

    name: str
    type: str  # as Arrow writes it: "string", "int64", "map<string, string>"


@dataclass(frozen=True)
class QueryResult(Generic[Row]):
    """The answer to `jobs.sql(...)`.

    Example:
        ```python
        found = await jobs.sql("SELECT name, count(*) AS n FROM jobs GROUP BY name")
        for row in found.rows:
            print(row["name"], row["n"])
        ```
    """

    columns: list[QueryColumn]
    """The `name` and `type` of each column, in order."""
    rows: list[Row]
    """Dicts by column name, or instances of the type that was given as `into`."""

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.rows)

    def as_json(self) -> dict[str, Any]:
        """What `bin/app query --json` prints. Bytes become hex, and decimals and times text."""
        from pydantic_core import from_json, to_json

        return {
            "columns": [column._asdict() for column in self.columns],
            "rows": from_json(to_json(self.rows, bytes_mode="hex", inf_nan_mode="strings")),
            "row_count": self.row_count,
        }


def rows_into(model: type[Model], found: QueryResult[Row]) -> QueryResult[Model]:
    """Validate each row as `model`. Raises `QueryError` at the first that does not fit."""
    from pydantic import TypeAdapter, ValidationError

    from forj.core.serialization.codec import field_errors

    adapter, rows = TypeAdapter(model), []
    for number, row in enumerate(found.rows, 1):
        try:
            rows.append(adapter.validate_python(row, by_alias=True, by_name=True))
        except ValidationError as error:
            raise QueryError(
                f"row {number} does not fit {model.__name__}: {field_errors(error)}; "
                f"the columns are {', '.join(column.name for column in found.columns)}"
            ) from None
    return QueryResult(found.columns, rows)
