"""Whether a new schema's rules for one value (bounds, pattern, format) admit an old one's."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

# Formats that any text satisfies, and what else each format can read.
_ANY_TEXT = {None, "binary", "password", "path"}
_ENCODED = ("base64", "base64url")
_READS = {
    "date-time": {"date"},
    "uuid": {f"uuid{version}" for version in range(1, 9)},
    "ipvanyaddress": {"ipv4", "ipv6"},
}
_LEAST_COUNTS = ("minLength", "minItems", "minProperties")
_MOST_COUNTS = ("maxLength", "maxItems", "maxProperties", "maxDigits", "maxDecimalPlaces")
_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")  # lower, then upper
_EXACT_RULES = ("timeZone", "relativeToNow", "finite", "contentMediaType")
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}


def of_constant(value: object) -> Schema:
    """The narrowest schema of one value, so that it can be held against rules like any other."""
    schema: Schema = {"const": value, "type": _TYPE_NAMES.get(type(value), "null")}
    if isinstance(value, str):
        return schema | {"minLength": len(value), "maxLength": len(value)}
    if isinstance(value, int | float) and not isinstance(value, bool):
        return schema | {"minimum": value, "maximum": value, "finite": True}
    return schema


def describe(schema: Schema) -> str:
    if "const" in schema:
        return json.dumps(schema["const"], ensure_ascii=False)
    return str(schema.get("title") or schema.get("format") or schema.get("type") or "any value")


def is_same_kind(old: Schema, new: Schema) -> bool:
    """Whether the new type and format can read the old, leaving rules such as bounds aside."""
    if "const" in new:
        return "const" in old and (old["type"], old["const"]) == (new["type"], new["const"])
    kinds = old.get("type"), new.get("type")
    old_format, new_format = old.get("format"), new.get("format")
    if old_format in _ENCODED and new_format == "binary":
        return False  # it would be read without an error, and not be decoded
    if new_format == "decimal":
        return old_format == "decimal" or kinds[0] in ("integer", "number")
    if old_format == "decimal" and kinds[1] == "number":
        return True
    if kinds[0] != kinds[1] and kinds != ("integer", "number"):
        return False
    return new_format in (*_ANY_TEXT, old_format) or old_format in _READS.get(str(new_format), ())


def tightened_rules(old: Schema, new: Schema) -> Iterator[str]:
    """Each rule of the new schema that some value of the old one would break."""
    broken = [key for key in _LEAST_COUNTS if new.get(key, 0) > old.get(key, 0)]
    broken += [key for key in _MOST_COUNTS if new.get(key, math.inf) < old.get(key, math.inf)]
    rules = old | ({"finite": True} if old.get("type") == "integer" else {})
    broken += [key for key in _EXACT_RULES if key in new and new[key] != rules.get(key)]
    broken += [key for key in _BOUNDS if key in new and _is_past(old, new, key)]
    if "pattern" in new and not _matches(old, new["pattern"]):
        broken.append("pattern")
    if "multipleOf" in new:
        step = old.get("const", old.get("multipleOf", 1 if old.get("type") == "integer" else None))
        if step is None or abs(math.remainder(step, new["multipleOf"])) > 1e-9:
            broken.append("multipleOf")
    if "schemes" in new and not set(old.get("schemes", ["any"])) <= set(new["schemes"]):
        broken.append("schemes")
    for key in broken:
        was = f" (it was {json.dumps(old[key])})" if key in old and "const" not in old else ""
        yield f"{key} {json.dumps(new[key])}{was}"


def _is_past(old: Schema, new: Schema, key: str) -> bool:
    """Whether the old values may lie beyond the new bound `key`."""
    lower = key in _BOUNDS[:2]
    inclusive, exclusive = _BOUNDS[:2] if lower else _BOUNDS[2:]
    bounds = [(old[name], name == exclusive) for name in (inclusive, exclusive) if name in old]
    if old.get("type") == "integer" and exclusive in old:  # > 0 is >= 1
        edge = math.floor(old[exclusive]) + 1 if lower else math.ceil(old[exclusive]) - 1
        bounds.append((edge, False))
    for bound, is_open in bounds:
        if isinstance(bound, str) != isinstance(new[key], str):  # a date against a number
            continue
        is_inside = bound > new[key] if lower else bound < new[key]
        if is_inside or (bound == new[key] and (is_open or key == inclusive)):
            return False
    return True


def _matches(old: Schema, pattern: str) -> bool:
    """Whether every old value surely matches the pattern."""
    if old.get("pattern") == pattern:
        return True
    try:
        return isinstance(old.get("const"), str) and bool(re.search(pattern, old["const"]))
    except re.error:  # pydantic's patterns are in Rust's dialect, which `re` may not know
        return False
