"""Plain values into Arrow, and back."""

import json
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Context, Decimal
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
        return pa.array(_without_surrogates(values), arrow_type(kind))


def payload_array(texts: list[str | None], kind: Type) -> Any:
    """A stored payload may be of an older shape. Whatever does not fit its type is NULL."""
    return to_array([_fitted(_parsed(text), kind) for text in texts], kind)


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


def _fitted(value: Any, kind: Type) -> object:
    if value is None:
        return None
    match kind, value:
        case ("list", item), list():
            return [_fitted(each, item) for each in value]
        case ("map", item), dict():
            return [(key, _fitted(each, item)) for key, each in value.items()]
        case ("struct", fields), dict():
            return {name: _fitted(value.get(name), field) for name, field in fields.items()}
        case str(name), _:
            try:
                return _READERS[name](value)
            except (ValueError, TypeError, ArithmeticError):
                pass
    return None


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: _without_surrogates(each) for key, each in value.items()}
    return type(value)(map(_without_surrogates, value)) if type(value) in (list, tuple) else value


def to_values(array: Any) -> list[Any]:
    kind = _pythonic(array.type)
    values: list[Any] = array.cast(kind, safe=False).to_pylist(maps_as_pydicts="lossy")
    is_plain = not any(word in str(kind) for word in ("interval", "decimal"))
    return values if is_plain else [_plain(value) for value in values]


def _pythonic(kind: Any) -> Any:
    """Python's times have no nanoseconds."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if pa.types.is_duration(kind):
        return pa.duration("us")
    if pa.types.is_time64(kind):
        return pa.time64("us")
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_pythonic(kind.value_type)))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_pythonic(field.type)) for field in kind])
    return kind


def _plain(value: Any) -> Any:
    match value:
        case pa.MonthDayNano(months, days, nanoseconds):
            return f"P{months}M{days}DT{nanoseconds / 1e9:g}S"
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
