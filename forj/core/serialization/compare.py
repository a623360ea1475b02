"""Compares a value with its decoded copy, and explains the first difference."""

import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from forj.core.serialization.members import SCALARS, is_record, members
from forj.core.text import shorten


def first_change(sent: Any, received: Any) -> str | None:
    """Say where two values differ.

    It goes member by member, since a class's own `==` may overlook some. NaN equals NaN here,
    and private attributes do not count.
    """
    return next(_changes(sent, received, (), {}), None)


def _changes(
    sent: Any, received: Any, path: tuple[object, ...], passed: dict[tuple[int, int], object]
) -> Iterator[str]:
    if sent is received:
        return
    is_alike = _class_of(sent) is _class_of(received)
    if is_alike and type(sent) not in SCALARS:
        if (id(sent), id(received)) in passed:  # a cycle, through a field that is not stored
            return
        before, after = _compared_parts(sent), _compared_parts(received)
        if before is not None and after is not None and before.keys() == after.keys():
            passed[id(sent), id(received)] = (sent, received)
            for key in before:
                yield from _changes(before[key], after[key], (*path, key), passed)
            return
    if _is_equal(sent, received):
        return
    where = f'"{shorten(".".join(map(str, path)), 200)}"' if path else "it"
    if is_alike:
        yield f"{where} comes back from JSON as another value; check its validators and serializers"
    else:
        was, becomes = type(sent).__name__, type(received).__name__
        yield (
            f"{where} is sent as {was} and would arrive as {becomes}; "
            f"convert it to {becomes}, or annotate it as exactly {was}"
        )


def _class_of(value: object) -> type:
    """Its class without type arguments, so that `Page(...)` matches `Page[int](...)`."""
    if isinstance(value, BaseModel):
        return value.__pydantic_generic_metadata__["origin"] or type(value)
    return type(value)


def _compared_parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, BaseModel) and value.model_extra:
        # A field that was not read as one becomes an extra, which must not stand in for it.
        fields = {name: vars(value).get(name) for name in type(value).model_fields}
        return fields | {
            f"{key} (extra)" if key in fields else key: extra
            for key, extra in value.model_extra.items()
        }
    parts = members(value)
    if parts is not None:
        return parts
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__ and not callable(value):
        # It equals only itself, so its copy is judged by its attributes.
        return members(object.__getstate__(value))
    return None


def _is_equal(sent: Any, received: Any) -> bool:
    if all(isinstance(each, datetime) and each.tzinfo for each in (sent, received)):
        # In the hour that daylight saving repeats, `==` is always false across zones.
        return bool(sent == received or sent.astimezone(UTC) == received.astimezone(UTC))
    if type(sent) is not type(received) and is_record(sent):
        return False
    answer = sent == received
    is_equal = answer.all() if hasattr(answer, "all") else answer  # arrays compare item by item
    return bool(is_equal) or (isinstance(sent, float) and math.isnan(sent) and received != received)
