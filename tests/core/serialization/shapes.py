"""Random model shapes, each with a way to make random values of it."""

import dataclasses
import math
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    SecretBytes,
    SecretStr,
    WrapSerializer,
    WrapValidator,
    model_validator,
)
from typing_extensions import TypedDict


class Shape(NamedTuple):
    annotation: Any
    make: Callable[[], Any]


class Colour(Enum):
    RED = "red"
    BLUE = 2


ZONES = [UTC, None, ZoneInfo("Europe/Berlin"), ZoneInfo("America/New_York")]


class Shapes:
    """With `beyond_pydantic`, values also hold what pydantic's own JSON loses."""

    def __init__(self, random, beyond_pydantic):
        self.random = random
        self.beyond_pydantic = beyond_pydantic
        self.count = 0

    def leaf(self):
        pick = self.random.choice
        leaves = [
            Shape(int, lambda: pick([0, 1, -7, 2**70])),
            Shape(str, lambda: pick(["", "a", "two\nlines", "base64:AAAA", "é😀"])),
            Shape(float, lambda: pick([0.1, -2.0, 1e300])),
            Shape(bool, lambda: pick([True, False])),
            Shape(bytes, lambda: pick([b"", b"text", b"base64:AAAA"])),
            Shape(Decimal, lambda: Decimal("1.10")),
            Shape(UUID, lambda: UUID(int=self.random.getrandbits(128))),
            Shape(date, lambda: date(2026, 2, 28)),
            Shape(time, lambda: time(9, 30)),
            Shape(timedelta, lambda: timedelta(days=400, microseconds=1)),
            Shape(datetime, lambda: datetime(2026, 3, 28, 12, tzinfo=pick(ZONES))),
            Shape(Colour, lambda: pick(list(Colour))),
            Shape(Path, lambda: Path("/a/b")),
            Shape(Any, lambda: pick([None, 1, "a", [1, {"b": None}]])),
        ]
        if self.beyond_pydantic:
            leaves += [
                Shape(bytes, lambda: self.random.randbytes(6)),
                Shape(bytes, lambda: self.random.randbytes(6)),
                Shape(float, lambda: -math.inf),
                Shape(SecretStr, lambda: SecretStr("hunter2")),
                Shape(SecretBytes, lambda: SecretBytes(b"hunter2" + self.random.randbytes(3))),
            ]
        return pick(leaves)

    def any(self, depth):
        if depth == 0 or self.random.random() < 0.3:
            return self.leaf()
        kinds = [self.model] * 3 + [self.collection] * 2 + [self.union, self.record, self.wrapped]
        return self.random.choice(kinds)(depth)

    def collection(self, depth):
        inner, make = self.any(depth - 1)
        root = RootModel[list[inner]]
        return self.random.choice(
            [
                Shape(list[inner], lambda: [make() for _ in range(self.random.randrange(4))]),
                Shape(tuple[int, inner], lambda: (1, make())),
                Shape(tuple[inner, ...], lambda: (make(), make())),
                Shape(dict[str, inner], lambda: {"k": make(), "0": make()}),
                Shape(dict[int, inner], lambda: {7: make()}),
                Shape(inner | None, lambda: self.random.choice([None, make()])),
                Shape(root, lambda: root.model_construct([make()])),
            ]
        )

    def wrapped(self, depth):
        inner, make = self.any(depth - 1)
        wrapper = self.random.choice([WrapValidator, WrapValidator, WrapSerializer])
        return Shape(Annotated[inner, wrapper(lambda value, handler: handler(value))], make)

    def union(self, depth):
        one, other = self.model(depth, tag="one"), self.model(depth, tag="other")
        annotation = one.annotation | other.annotation
        if self.random.random() < 0.5:
            annotation = Annotated[annotation, Field(discriminator="kind")]
        return Shape(annotation, lambda: self.random.choice([one, other]).make())

    def record(self, depth):
        inner, make = self.any(depth - 1)
        aliased = Annotated[inner, Field(alias="Only")]
        name = self.name()
        kind = self.random.choice(
            [
                dataclasses.make_dataclass(name, [("only", inner)], frozen=True),
                dataclasses.make_dataclass(name, [("only", aliased)]),
                TypedDict(name, {"only": aliased}),
                NamedTuple(name, [("only", inner)]),
            ]
        )
        return Shape(kind, lambda: kind(only=make()))

    def model(self, depth, tag=None):
        shapes = {name: self.any(depth - 1) for name in "abc"[: self.random.randint(1, 3)]}
        space = {"__annotations__": {}, "__module__": __name__}
        optional = {name for name in shapes if self.random.random() < 0.4}
        constants = {}
        style = self.random.choice(["none", "alias", "alias", "split", "choices", "path", "shift"])
        for name, (annotation, make) in shapes.items():
            space["__annotations__"][name] = annotation
            default = {}
            if name in optional and self.random.random() < 0.5:
                default = {"default_factory": make}
            elif name in optional:
                constants[name] = make()
                default = {"default": constants[name]}
            space[name] = Field(**_aliases(style, name), **default)
        if tag:
            space["__annotations__"]["kind"] = Literal[tag]
        space["model_config"] = ConfigDict(
            extra=self.random.choice(["ignore", "ignore", "forbid", "allow"]),
            frozen=self.random.random() < 0.2,
            validate_by_name=self.random.random() < 0.2,
            serialize_by_alias=self.random.random() < 0.2,
        )
        space |= self.random.choice([dict, dict, _wrap, _after, _own_init])()
        kind = type(BaseModel)(self.name(), (BaseModel,), space)

        def make():
            values = {name: shape.make() for name, shape in shapes.items()}
            values |= {"kind": tag} if tag else {}
            unset = {name for name in sorted(optional) if self.random.random() < 0.5}
            model = kind.model_construct(values.keys() - unset)
            vars(model).update(
                values | {name: constants[name] for name in unset & constants.keys()}
            )
            return model

        return Shape(kind, make)

    def name(self):
        self.count += 1
        return f"Shape{self.count}"


def _aliases(style, name):
    return {
        "none": {},
        "alias": {"alias": name.upper()},
        "split": {"validation_alias": f"in_{name}", "serialization_alias": f"out_{name}"},
        "choices": {"validation_alias": AliasChoices(f"new_{name}", name)},
        "path": {"validation_alias": AliasPath("deep", "abc".index(name), "value")},
        "shift": {"alias": chr(ord(name) + 1)},  # the next field's name
    }[style]


def _wrap():
    return {"check": model_validator(mode="wrap")(lambda cls, data, handler: handler(data))}


def _after():
    return {"check": model_validator(mode="after")(lambda self: self)}


def _own_init():
    def init(self, /, **data):
        pydantic.BaseModel.__init__(self, **data)

    return {"__init__": init}
