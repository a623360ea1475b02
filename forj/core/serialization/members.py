"""One way to read and to change what a model, a dataclass or a collection holds."""

import copy
import dataclasses
from collections import deque
from collections.abc import Mapping, MutableMapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

SECRETS = (Secret, SecretStr, SecretBytes)
SCALARS = frozenset({str, int, bool, type(None)})


def is_record(value: object) -> bool:
    return isinstance(value, BaseModel) or (
        dataclasses.is_dataclass(value) and not isinstance(value, type)
    )


def members(value: Any) -> Mapping[Any, Any] | None:
    """A value's members by name, key or position. None for a scalar, and for a set."""
    if isinstance(value, BaseModel):
        fields = {name: vars(value).get(name) for name in type(value).model_fields}
        return fields | (value.model_extra or {})
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if is_record(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value if isinstance(value, Mapping) else None


def assign(value: Any, changed: Mapping[Any, Any]) -> Any:
    """Set some members, with no validation. Only a tuple or a read-only mapping is made anew."""
    if isinstance(value, tuple):
        items = [changed.get(index, item) for index, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)  # a named tuple has `_make`
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return {**value, **changed}
    for key, member in changed.items():
        if isinstance(value, BaseModel):
            extra = value.model_extra or {}
            holder = extra if key in extra else vars(value)
            holder[key] = member
        elif is_record(value):
            object.__setattr__(value, key, member)  # it may be frozen
        else:
            value[key] = member
    return value


def rekeyed(mapping: Mapping[Any, Any], keys: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Replace some keys, and keep the order and the class."""
    items = {keys.get(key, key): item for key, item in mapping.items()}
    if not isinstance(mapping, dict):
        return items
    mapping.clear()
    mapping.update(items)
    return mapping


def substituted(value: Any, substitutes: Mapping[int, object]) -> Any:
    """Copy a value, replacing the objects that have these ids. Unchanged parts are shared."""
    done: dict[int, tuple[object, object]] = {}  # holds each original, so that its id is not reused

    def visit(part: Any) -> Any:
        if type(part) in SCALARS:
            return part
        if id(part) not in done:
            done[id(part)] = (part, part)  # so that a cycle ends here
            done[id(part)] = (part, rebuild(substitutes.get(id(part), part)))
        return done[id(part)][1]

    def changed(parts: Mapping[Any, Any]) -> dict[Any, Any]:
        return {key: new for key, old in parts.items() if (new := visit(old)) is not old}

    def rebuild(part: Any) -> Any:
        if isinstance(part, SECRETS):
            hidden = part.get_secret_value()
            return part if visit(hidden) is hidden else type(part)(visit(hidden))
        if isinstance(part, set | frozenset):
            return type(part)(map(visit, part)) if changed(dict(enumerate(part))) else part
        new_members = changed(members(part) or {})
        new_keys = changed({key: key for key in part}) if isinstance(part, Mapping) else {}
        if not new_members and not new_keys:
            return part
        is_odd_mapping = isinstance(part, Mapping) and not isinstance(part, dict)
        clone = assign(dict(part) if is_odd_mapping else copy.copy(part), new_members)
        return rekeyed(clone, new_keys) if new_keys else clone

    return visit(value)
