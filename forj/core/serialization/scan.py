"""Scans a value before pydantic writes it.

pydantic cannot be stopped once it has begun, so a value that is far too large or too deep has to
be refused first. The same pass collects what the sidecar needs.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from io import IOBase
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl, BaseModel, RootModel

from forj.core.bounds import MAX_NESTING, too_deep, too_large
from forj.core.errors import InvalidPayload
from forj.core.serialization.marks import step_of, time_marks, unset_marks
from forj.core.serialization.members import SECRETS, members
from forj.core.serialization.quick_check import SHORT
from forj.core.serialization.sidecar import Marks

# How many times the limit a value may measure, and still be written.
_SLACK = 2  # so that the error for one that is near the limit can give its size
_MOST_SHRINKAGE = 64  # for a value whose own serializers may make it fit
_LONGEST_NUMBER = 14_300  # bits: the 4,300 digits that Python and pydantic will read


class ValueScan:
    """One pass over one value. `visit` returns its marks, and raises once it is past a limit.

    It also collects the value's bytes, and drains its iterators. `may_shrink` says that the type
    has serializers or excluded fields, so that what is written may be much less than what is here.
    """

    def __init__(self, what: str, max_bytes: int, may_shrink: bool = False) -> None:
        self.blobs: list[bytes | bytearray] = []
        self.drained: dict[int, list[object]] = {}  # what each iterator gave, by its id
        self._what = what
        self._max_bytes = max_bytes
        self._room = max_bytes * (_MOST_SHRINKAGE if may_shrink else _SLACK)
        self._may_shrink = may_shrink
        self._depth = 0
        # By id: each container, its size and its marks. One that appears twice is scanned once.
        self._seen: dict[int, tuple[object, int, Marks | None]] = {}

    def visit(self, value: Any) -> Marks | None:
        reader, is_container = _reader(type(value))  # type: ignore[arg-type]
        key = id(value)
        if not is_container:
            marks = reader(self, value)
        elif key in self._seen:
            _, size, marks = self._seen[key]
            self._room -= size
        elif self._depth > MAX_NESTING:
            if self._may_shrink:
                return None
            raise too_deep(self._what)
        else:
            self._seen[key] = (value, 0, None)  # pydantic refuses a cycle that it has to write
            room = self._room
            self._depth += 1
            marks = reader(self, value)
            self._depth -= 1
            self._seen[key] = (value, room - self._room, marks)
        if self._room < 0:
            raise too_large(self._what, self._max_bytes)
        return marks

    def _members(self, count: int, pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Marks]:
        """Charge for a container's members, and return the marks of those that have any."""
        if count > self._room:
            raise too_large(self._what, self._max_bytes)
        found = {}
        size = 2 * count  # a character and a comma, at the least
        for key, member in pairs:
            kind = type(member)
            if kind is str:
                size += len(member)
            elif kind in SHORT or (kind is int and member.bit_length() <= 64):
                continue
            elif marks := self.visit(member):
                found[key] = marks
        self._room -= size
        if self._room < 0:
            raise too_large(self._what, self._max_bytes)
        return found

    def _model(self, model: BaseModel) -> Marks | None:
        names, values = _stored_names(type(model)), model.__dict__
        if len(values) != len(names):
            values = {name: values.get(name) for name in names}
        marks = unset_marks(type(model), frozenset(model.__pydantic_fields_set__))
        found = self._members(len(values), values.items())
        if model.__pydantic_extra__:
            found |= (self._mapping(model.__pydantic_extra__) or {}).get("at", {})
        return {**marks, "at": found} if found else marks

    def _dataclass(self, value: object) -> Marks | None:
        fields = members(value) or {}
        return _at(self._members(len(fields), fields.items()))

    def _sequence(self, items: list[Any]) -> Marks | None:
        found = self._members(len(items), enumerate(items))
        if len(found) == len(items) > 1 and all(each == found[0] for each in found.values()):
            return {"each": found[0]}
        return _at(found)

    def _set(self, items: set[Any]) -> Marks | None:
        return _at(self._members(len(items), zip(items, items, strict=True)))

    def _mapping(self, mapping: Mapping[Any, Any]) -> Marks | None:
        found = self._members(len(mapping), mapping.items())
        marks = _at(found) if found else None
        try:
            self._room -= sum(map(str.__len__, mapping))
        except TypeError:  # not all keys are text
            keys = self._set(mapping.keys())  # type: ignore[arg-type]
            if keys:
                return {**(marks or {}), "keys": keys["at"]}
        return marks

    def _iterator(self, iterator: Iterator[Any]) -> None:
        if self._may_shrink and isinstance(iterator, IOBase):
            return  # its own serializer will read it
        items = self.drained[id(iterator)] = []
        for item in iterator:
            items.append(item)
            self._members(1, [(0, item)])

    def _root(self, model: RootModel[Any]) -> Marks | None:
        self._depth -= 1  # it is no level of the JSON
        marks = self.visit(model.root)
        self._depth += 1
        return marks

    def _secret(self, secret: Any) -> Marks | None:
        return self.visit(secret.get_secret_value())

    def _text(self, text: str) -> None:
        self._room -= len(text)

    def _bytes(self, blob: bytes) -> None:
        self._room -= len(blob)
        self.blobs.append(blob)

    def _number(self, number: int) -> None:
        if number.bit_length() > _LONGEST_NUMBER and not self._may_shrink:
            raise InvalidPayload(
                f"{self._what} holds a number of over 4,300 digits; send it as text or bytes"
            )
        self._room -= number.bit_length() // 4

    def _time(self, moment: datetime | time) -> Marks | None:
        return time_marks(moment)

    def _printed(self, value: object) -> None:
        self._room -= len(str(value))

    def _enum(self, member: Enum) -> None:
        if isinstance(member.value, str):
            self._text(member.value)

    def _other(self, value: object) -> None:
        pass


def _at(found: dict[Any, Marks]) -> Marks | None:
    return {"at": {step_of(key): marks for key, marks in found.items()}} if found else None


@lru_cache(maxsize=1_024)
def _stored_names(model: type[BaseModel]) -> list[str]:
    return [name for name, field in model.model_fields.items() if not field.exclude]


@lru_cache(maxsize=1_024)
def _reader(kind: type) -> tuple[Callable[[ValueScan, Any], Marks | None], bool]:
    """The method that scans a value of this class, and whether the value is a container."""
    readers: list[tuple[Any, Callable[[ValueScan, Any], Marks | None], bool]] = [
        (Enum, ValueScan._enum, False),
        (str, ValueScan._text, False),
        (int, ValueScan._number, False),
        (bytes | bytearray, ValueScan._bytes, False),
        (datetime | time, ValueScan._time, False),
        (Decimal | PurePath | AnyUrl, ValueScan._printed, False),
        (SECRETS, ValueScan._secret, False),
        (RootModel, ValueScan._root, True),
        (BaseModel, ValueScan._model, True),
        (list | tuple | deque, ValueScan._sequence, True),
        (set | frozenset, ValueScan._set, True),
        (Mapping, ValueScan._mapping, True),
        (Iterator, ValueScan._iterator, True),
    ]
    for base, reader, is_container in readers:
        if issubclass(kind, base):
            return reader, is_container
    return (ValueScan._dataclass, True) if is_dataclass(kind) else (ValueScan._other, False)
