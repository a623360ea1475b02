"""A quick look that spares the usual value a survey."""

from collections.abc import Collection
from datetime import date, datetime, timedelta, timezone
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import UUID

from pydantic import BaseModel, RootModel
from pydantic_core import TzInfo

SHORT = frozenset({bool, float, type(None), date, timedelta, UUID})

_OFFSETS = (type(None), timezone, TzInfo)
_UNUSUAL = -1


def room_after(values: Collection[Any], room: int, levels: int = 6) -> int:
    """Negative unless the values are small and shallow, and hold nothing that needs a mark."""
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
                room = room_after(value, room, levels - 1)
            elif kind is dict:
                room = room_after(value.values(), room_after(value, room, levels - 1), levels - 1)
            elif has_only_fields(kind):
                if len(value.__pydantic_fields_set__) != len(value.__dict__):
                    return _UNUSUAL
                room = room_after(value.__dict__.values(), room, levels - 1)
            elif isinstance(value, Enum):
                room = room_after([value.value], room + 1, levels - 1)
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
