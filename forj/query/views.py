"""The columns of a job's own view, and the list of all tables."""

from collections.abc import Callable, Mapping
from typing import Any

from forj.core.manifest import App, JobSpec
from forj.core.tables import TABLES, Columns, Type
from forj.query.result import QueryColumn, QueryResult

_SCALARS = {"integer": "int64", "number": "double", "boolean": "bool", "string": "string"}
_FORMATS = {"date-time": "timestamp", "date": "date32", "decimal": "decimal"}
_DEEPEST = 8


def view_columns(payload: object) -> Columns:
    """Those of `jobs`, with the payload as its annotation types it."""
    from forj.core.serialization.json_schema import NotJson, schema_of

    try:
        schema = schema_of(payload)
    except NotJson:
        schema = {}
    return {**TABLES["jobs"], "payload": _type_of(schema, schema.get("$defs", {}), ())}


def list_tables(app: App, payload_type: Callable[[JobSpec], object]) -> QueryResult[dict[str, Any]]:
    """Each table's columns. A view has those of `jobs`, so only its payload's are listed."""
    rows = [
        {"table": table, "column": column, "type": type_name(kind)}
        for table, columns in TABLES.items()
        for column, kind in columns.items()
    ]
    for job in app.jobs:
        match view_columns(payload_type(job))["payload"]:
            case ("struct", fields):
                columns = {f"payload.{name}": kind for name, kind in fields.items()}
            case kind:
                columns = {"payload": kind}
        rows += [{"table": job.view, "column": c, "type": type_name(t)} for c, t in columns.items()]
    return QueryResult([QueryColumn(name, "string") for name in rows[0]], rows)


def type_name(kind: Type) -> str:
    match kind:
        case ("struct", fields):
            return f"struct<{', '.join(f'{n}: {type_name(t)}' for n, t in fields.items())}>"
        case ("map", item):
            return f"map<string, {type_name(item)}>"
        case ("list", item):
            return f"list<{type_name(item)}>"
    return str(kind)


def _type_of(schema: Any, definitions: Mapping[str, Any], within: tuple[str, ...]) -> Type:
    """The column type for a JSON Schema. What is recursive, or has several shapes, stays JSON."""
    if not isinstance(schema, dict):
        return "json"

    def inner(part: object) -> Type:
        return _type_of(part, definitions, within)

    name = schema.get("$ref", "").rpartition("/")[2]
    if name:
        if name in within or len(within) >= _DEEPEST:
            return "json"
        return _type_of(definitions.get(name), definitions, (*within, name))
    choices = schema.get("anyOf") or schema.get("oneOf")
    if choices:
        return _common([inner(choice) for choice in choices if choice.get("type") != "null"])
    kind = schema.get("type")
    if kind == "array":
        items = [*schema.get("prefixItems", ()), *([schema["items"]] if "items" in schema else [])]
        return "list", _common(list(map(inner, items)))
    if schema.get("properties"):
        return "struct", {name: inner(field) for name, field in schema["properties"].items()}
    if "keys" in schema:
        return "map", inner(schema["additionalProperties"])
    return _FORMATS.get(schema.get("format", "")) or _SCALARS.get(str(kind), "json")


def _common(types: list[Type]) -> Type:
    if types and all(each == types[0] for each in types):
        return types[0]
    return "double" if types and all(each in ("int64", "double") for each in types) else "json"
