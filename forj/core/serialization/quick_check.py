"""A quick check that a value is small and simple, so that encoding can skip the full scan.

It runs at every dispatch, which is why it is one flat loop that compares exact types.
"""

from collections.abc import Collection
from datetime import date, datetime, timedelta, timezone
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import UUID

from pydantic import BaseModel, RootModel
from pydantic_core import TzInfo

# Types whose JSON is always short.
SHORT = frozenset({bool, float, type(None), date, timedelta, UUID})

_OFFSETS = (type(None), timezone, TzInfo)
_UNUSUAL = -1


def room_left(values: Collection[Any], room: int, levels: int = 6) -> int:
    """Subtract the values' rough size from `room`.

    The answer is negative if they need the full scan: they are too large or too deep, or hold
    something that needs a sidecar.
    """
    room -= len(values)
    if room < 0 or not levels:
        return _UNUSUAL
    for value in values:
        kind: Any = type(value)
        if kind is str:
            room -= len(value)
        elif kind is int:
            if value.bit_length() > 64:
                return _UNUSUAL
        elif kind in SHORT:
            continue
        elif kind is datetime:
            if value.fold or type(value.tzinfo) not in _OFFSETS:
                return _UNUSUAL
        else:
            if kind is list or kind is tuple:
                room = room_left(value, room, levels - 1)
            elif kind is dict:
                room = room_left(value.keys(), room, levels - 1)
                room = room_left(value.values(), room, levels - 1)
            elif has_only_fields(kind):
                if len(value.__pydantic_fields_set__) != len(value.__dict__):
                    return _UNUSUAL
                room = room_left(value.__dict__.values(), room, levels - 1)
            elif isinstance(value, Enum):
                room = room_left([value.value], room + 1, levels - 1)
            else:
                return _UNUSUAL
            if room < 0:
                return _UNUSUAL
    return room


@lru_cache(maxsize=1_024)
def has_only_fields(kind: Any) -> bool:
    """Whether it is a model whose `__dict__` is all that is stored."""
    if not issubclass(kind, BaseModel) or issubclass(kind, RootModel):
        return False
    return bool(kind.model_config.get("extra") != "allow")
