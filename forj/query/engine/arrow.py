"""Converts Python values into Arrow arrays for the engine, and its results back."""

import json
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Context, Decimal
from itertools import accumulate
from typing import Any

import pyarrow as pa

from forj.core.tables import Type

_DECIMAL_DIGITS, _DECIMAL_PLACES = 38, 12
_DECIMALS = Context(prec=_DECIMAL_DIGITS)
_NAMED = {
    "json": pa.string(),
    "decimal": pa.decimal128(_DECIMAL_DIGITS, _DECIMAL_PLACES),
    "timestamp": pa.timestamp("us", "UTC"),
}


def arrow_type(kind: Type) -> Any:
    match kind:
        case ("list", item):
            return pa.list_(arrow_type(item))
        case ("map", item):
            return pa.map_(pa.string(), arrow_type(item))
        case ("struct", fields):
            return pa.struct({name: arrow_type(field) for name, field in fields.items()})
    return _NAMED.get(str(kind)) or pa.type_for_alias(kind)


def to_array(values: list[Any], kind: Type) -> Any:
    try:
        return pa.array(values, arrow_type(kind))
    except UnicodeEncodeError:  # an error's text may hold a lone surrogate
        return pa.array(
            [text and text.encode(errors="backslashreplace").decode() for text in values]
        )


def payload_array(texts: list[str | None], kind: Type) -> Any:
    """A stored payload may be of an older shape. Whatever does not fit its type is NULL."""
    return _fitted(list(map(_parsed, texts)), kind)


def _parsed(text: str | None) -> object:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return None


def _timestamp(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _decimal(value: str | float) -> Decimal | None:
    number = Decimal(str(value)).quantize(Decimal(10) ** -_DECIMAL_PLACES, context=_DECIMALS)
    return number if number.is_finite() else None


_READERS: dict[str, Callable[[Any], object]] = {
    "json": lambda value: json.dumps(value, ensure_ascii=False, separators=(",", ":")),
    "string": lambda value: value if isinstance(value, str) else None,
    "bool": lambda value: value if isinstance(value, bool) else None,
    "int64": lambda value: value if type(value) is int and -(2**63) <= value < 2**63 else None,
    "double": float,
    "decimal": _decimal,
    "date32": date.fromisoformat,
    "timestamp": _timestamp,
}


def _fitted(values: list[Any], kind: Type) -> Any:
    """Build an array of this type, with NULL for each value that does not fit.

    A struct is built field by field, so that a NULL struct has NULL fields too: DataFusion reads a
    field without checking its struct.
    """
    if isinstance(kind, str):
        return to_array([_read(value, kind) for value in values], kind)
    outer, inner = kind
    shape = list if outer == "list" else dict
    is_null = pa.array([not isinstance(value, shape) for value in values], pa.bool_())
    whole: list[Any] = [value if isinstance(value, shape) else shape() for value in values]
    if outer == "struct":
        fields = [_fitted([each.get(name) for each in whole], inner[name]) for name in inner]
        return pa.StructArray.from_arrays(fields, list(inner), mask=is_null)
    offsets = pa.array(accumulate(map(len, whole), initial=0), pa.int32())
    members = [member for each in whole for member in each]
    if outer == "list":
        return pa.ListArray.from_arrays(offsets, _fitted(members, inner), mask=is_null)
    items = _fitted([item for each in whole for item in each.values()], inner)
    return pa.MapArray.from_arrays(offsets, to_array(members, "string"), items, mask=is_null)


def _read(value: object, kind: str) -> object:
    try:
        return None if value is None else _READERS[kind](value)
    except (ValueError, TypeError, ArithmeticError):
        return None


def to_values(array: Any) -> list[Any]:
    kind = _pythonic(array.type)
    values: list[Any] = array.cast(kind, safe=False).to_pylist(maps_as_pydicts="lossy")
    is_plain = not any(word in str(kind) for word in ("interval", "decimal"))
    return values if is_plain else [_plain(value) for value in values]


def _pythonic(kind: Any) -> Any:
    """The same type in microseconds, since Python's times have no nanoseconds."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if pa.types.is_duration(kind):
        return pa.duration("us")
    if pa.types.is_time64(kind):
        return pa.time64("us")
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(kind.value_field.with_type(_pythonic(kind.value_type)))
    if pa.types.is_map(kind):
        return pa.map_(_pythonic(kind.key_type), _pythonic(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_pythonic(field.type)) for field in kind])
    return kind


def _plain(value: Any) -> Any:
    """Write intervals as ISO 8601, and strip a decimal's trailing zeros."""
    match value:
        case pa.MonthDayNano(months, days, nanoseconds):
            return f"P{months}M{days}DT{_plain(Decimal(f'{nanoseconds}e-9')):f}S"
        case Decimal():
            whole, _, places = f"{value:f}".partition(".")
            return Decimal(f"{whole}.{places.rstrip('0')}")
        case list():
            return [_plain(each) for each in value]
        case dict():
            return {key: _plain(each) for key, each in value.items()}
    return value


def type_name(kind: Any) -> str:
    if pa.types.is_list(kind):
        return f"list<{type_name(kind.value_type)}>"
    return str(kind).replace("string_view", "string").replace("large_string", "string")
