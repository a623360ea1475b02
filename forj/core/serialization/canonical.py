"""Reads a payload's fields in a canonical form, from which unique keys and limit keys are made."""

import hashlib
from datetime import UTC, datetime
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from pydantic import RootModel
from pydantic_core import to_jsonable_python

from forj.core.serialization.members import SCALARS, SECRETS, members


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
    parts = members(value)
    if parts is not None:
        return {str(key): canonical(member) for key, member in parts.items()}
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    if isinstance(value, Decimal):
        value = value.normalize(Context(prec=MAX_PREC))  # 1.10 is 1.1
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return to_jsonable_python(value, bytes_mode="hex", fallback=str)
