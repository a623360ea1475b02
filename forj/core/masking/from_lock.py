"""Finds secrets by the schemas in `forj.lock`, for when the types themselves cannot be imported."""

import json
from collections.abc import Iterator
from typing import Any

from forj.core.manifest import App
from forj.core.records import JsonPath
from forj.core.text import decode_file


def locked_schema(app: App, job_name: str, role: str) -> dict[str, Any] | None:
    """The locked schema of a job's payload or result. None if it is missing or unreadable."""
    if app.root is None:
        return None
    try:
        lock = json.loads(decode_file((app.root / "forj.lock").read_bytes()))
        return dict(lock["apps"][app.script]["jobs"][job_name][role])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def secrets_by(schema: dict[str, Any], plain: Any) -> Iterator[JsonPath]:
    """The paths in parsed JSON where the schema has a secret."""
    return _secrets(plain, [schema], schema.get("$defs", {}), ())


def _secrets(plain: Any, schemas: list[Any], defs: Any, path: JsonPath) -> Iterator[JsonPath]:
    choices = list({id(each): each for each in _choices(schemas, defs)}.values())
    keys = _choices([each.get("keys") for each in choices], defs)
    if any(each.get("format") == "password" for each in (*choices, *keys)):
        yield path
    elif choices and isinstance(plain, dict | list):
        for key in plain if isinstance(plain, dict) else range(len(plain)):
            inner = [member for each in choices for member in _members(each, key)]
            yield from _secrets(plain[key], inner, defs, (*path, key))


def _choices(schemas: list[Any], defs: Any) -> Iterator[dict[str, Any]]:
    """The schemas, and all that their references and unions lead to."""
    for schema in schemas:
        if isinstance(schema, dict):
            yield schema
            target = defs.get(schema.get("$ref", "").rpartition("/")[2])
            yield from _choices([target, *schema.get("anyOf", ()), *schema.get("oneOf", ())], defs)


def _members(schema: dict[str, Any], key: str | int) -> list[Any]:
    """The schemas that may apply to what is at this key or position."""
    if isinstance(key, int):
        return schema.get("prefixItems", [])[key : key + 1] or [schema.get("items")]
    fields = [
        field
        for name, field in schema.get("properties", {}).items()
        if key == name or key in field.get("aliases", ())
    ]
    return fields or [schema.get("additionalProperties")]
