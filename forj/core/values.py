"""Looks inside payloads and results: for what pydantic's JSON drops, and for what has changed."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from forj.core.members import SCALARS, SECRETS, is_record, members
from forj.core.records import MASK, JsonPath
from forj.core.text import shorten


class Repair:
    """Puts secrets and infinities back into a value's JSON form, and notes where the secrets are.

    With `omits_defaults` it also takes out each unset field whose default is a constant.
    """

    def __init__(self, *, by_alias: bool, omits_defaults: bool) -> None:
        self.secrets: list[JsonPath] = []
        self._by_alias = by_alias
        self._omits_defaults = omits_defaults

    def of(self, plain: Any, original: Any, path: JsonPath = ()) -> Any:
        if type(original) in SCALARS:
            return plain
        if isinstance(original, SECRETS):
            self.secrets.append(path)
            if plain not in (MASK, str(original)):  # the model has a serializer for it
                return plain
            return to_jsonable_python(original.get_secret_value(), by_alias=self._by_alias)
        if isinstance(original, float):
            return original if plain is None and not math.isfinite(original) else plain
        if isinstance(original, RootModel):
            return self.of(plain, original.root, path)
        if not isinstance(plain, dict | list):
            return plain

        parts = members(original) or {}
        if isinstance(original, set | frozenset):
            parts = dict(enumerate(original))
        elif isinstance(original, BaseModel) and isinstance(plain, dict):
            parts = self._fields(plain, original, dict(parts))
        keys = list(plain) if isinstance(plain, dict) else range(len(plain))
        if isinstance(original, Mapping) and len(keys) == len(parts):
            parts = dict(zip(keys, parts.values(), strict=True))  # its keys have become text
        for key in keys:
            if key in parts:
                plain[key] = self.of(plain[key], parts[key], (*path, key))
        return plain

    def _fields(self, plain: dict[str, Any], model: BaseModel, parts: dict[str, Any]) -> Any:
        """The model's members, by their keys in the JSON."""
        keys = {}
        for name, field in type(model).model_fields.items():
            keys[name] = (self._by_alias and field.serialization_alias) or name
            is_constant = name not in model.model_fields_set and field.default_factory is None
            if self._omits_defaults and is_constant and parts[name] == field.default:
                plain.pop(keys[name], None)
        return {keys.get(name, name): part for name, part in parts.items()}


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
        if (id(sent), id(received)) in passed:  # through a field that is not stored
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
            f"make it a {becomes}, or annotate it as exactly {was}"
        )


def _class_of(value: object) -> type:
    """`Page(...)` is as good as `Page[int](...)`."""
    origin = isinstance(value, BaseModel) and value.__pydantic_generic_metadata__["origin"]
    return origin or type(value)


def _compared_parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, BaseModel) and value.model_extra:
        # A field that was not read as one becomes an extra, which must not stand in for it.
        fields = {name: vars(value).get(name) for name in type(value).model_fields}
        return fields | {
            f"{key} (extra)" if key in fields else key: extra
            for key, extra in value.model_extra.items()
        }
    if (parts := members(value)) is not None:
        return parts
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__ and not callable(value):
        # It equals only itself, so its copy is judged by its attributes.
        return members(object.__getstate__(value))
    return None


def member_at(value: Any, path: tuple[str, ...]) -> Any:
    """Raises KeyError where there is no such field. Everything within None is None."""
    for name in path:
        if value is not None:
            value = (members(value.root if isinstance(value, RootModel) else value) or {})[name]
    return value


def canonical(value: Any) -> Any:
    """A JSON form that equal values share in every process, with a digest in place of a secret."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, SECRETS):
        return hashlib.sha256(repr(canonical(value.get_secret_value())).encode()).hexdigest()[:32]
    if isinstance(value, set | frozenset):
        return sorted(map(canonical, value), key=repr)
    if isinstance(value, RootModel):
        return canonical(value.root)
    if (parts := members(value)) is not None:
        return {str(key): canonical(member) for key, member in parts.items()}
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    if isinstance(value, Decimal):
        value = value.normalize(Context(prec=MAX_PREC))  # 1.10 is 1.1
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return to_jsonable_python(value, bytes_mode="hex", fallback=str)


def _is_equal(sent: Any, received: Any) -> bool:
    if (
        isinstance(sent, datetime)
        and isinstance(received, datetime)
        and sent.tzinfo
        and received.tzinfo
    ):
        # In the hour that daylight saving repeats, a time equals none in another zone.
        return sent == received or sent.astimezone(UTC) == received.astimezone(UTC)
    if type(sent) is not type(received) and is_record(sent):
        return False
    answer = sent == received
    is_equal = answer.all() if hasattr(answer, "all") else answer  # arrays compare item by item
    return bool(is_equal) or (isinstance(sent, float) and math.isnan(sent) and received != received)
