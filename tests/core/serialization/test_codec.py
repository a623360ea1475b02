import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import uuid4

import pytest
from pydantic import (
    Base64Bytes,
    BaseModel,
    Field,
    PrivateAttr,
    SecretStr,
    field_serializer,
    field_validator,
)

from forj import InvalidPayload
from forj.core.serialization.codec import Codec

LIMIT = 2**20


class Aliased(BaseModel):
    user_id: int = Field(alias="userId")
    mail: str = Field(validation_alias="in", serialization_alias="out")


class Account(BaseModel):
    token: SecretStr
    ratio: float | None = None


class Nested(BaseModel):
    accounts: dict[str, list[Account]]


class Binary(BaseModel):
    data: Base64Bytes


class Animal(BaseModel):
    name: str
    _visits: object = PrivateAttr(default_factory=object)


class Dog(Animal):
    breed: str


class Shouting(BaseModel):
    text: str

    @field_validator("text")
    @classmethod
    def shout(cls, text):
        return text + "!"


@dataclass
class Point:
    x: int
    secret: SecretStr


def round_trip(annotation, value):
    codec = Codec(annotation, "the payload")
    return codec.decode(codec.encode(value, LIMIT).data)


@pytest.mark.parametrize(
    "value",
    [
        Aliased(**{"userId": 1, "in": "a"}),
        Account(token=SecretStr("hunter2"), ratio=-math.inf),
        Nested(accounts={"a": [Account(token=SecretStr("x"), ratio=math.inf)]}),
        Binary(data=b"//4="),
        Point(1, SecretStr("s")),
        SecretStr("bare"),
        10**30,
        Decimal("1.10"),
        datetime(2026, 1, 1, tzinfo=UTC),
        uuid4(),
        "nul \x00",
        math.inf,
        {"in any": [math.inf]},
        None,
    ],
)
def test_values_arrive_equal(value):
    assert round_trip(type(value), value) == value


def test_nan_and_private_attributes_are_no_change():
    assert math.isnan(round_trip(list[float], [math.nan])[0])
    assert round_trip(Animal, Animal(name="a")).name == "a"


def test_the_paths_of_secrets_are_recorded():
    value = Nested(accounts={"a": [Account(token=SecretStr("x"))]})
    assert Codec(Nested, "it").encode(value, LIMIT).secrets == (("accounts", "a", 0, "token"),)


def mutated():
    animal = Animal(name="a")
    animal.name = 5
    return animal


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Animal, Dog(name="a", breed="b"), "sent as Dog and would arrive as Animal"),
        (Animal, {"name": "a"}, "sent as dict and would arrive as Animal"),
        (Animal, mutated(), "name: Input should be a valid string"),
        (Animal, None, "Input should be an object"),
        (dict[str, Any], {"when": datetime.now(UTC)}, '"when" is sent as datetime'),
        (dict[str, Any], {"o": object()}, "cannot be written as JSON"),
        (Shouting, Shouting(text="hi"), '"text" comes back from JSON as another value'),
        (str, "\ud800", "cannot be written as JSON"),
    ],
)
def test_what_would_change_is_refused(annotation, value, message):
    with pytest.raises(InvalidPayload, match=message):
        round_trip(annotation, value)


def test_a_result_need_only_be_valid():
    loose = Codec(dict[str, Any], "it").encode_loosely({"pair": (1, 2)}, LIMIT)
    assert (loose.data, '"pair" is sent as tuple' in loose.change) == (b'{"pair":[1,2]}', True)
    assert Codec(Iterable[int], "it").encode_loosely(iter([1, 2]), LIMIT).data == b"[1,2]"
    with pytest.raises(InvalidPayload):
        Codec(int, "it").encode_loosely("text", LIMIT)


class ById(BaseModel, frozen=True):
    id: int
    ratio: float | str | None = None

    def __eq__(self, other):
        return self.id == other.id

    def __hash__(self):
        return self.id


@dataclass
class Uncompared:
    password: SecretStr = field(compare=False)
    others: frozenset[ById] = frozenset([ById(id=1)])


def test_a_class_cannot_hide_a_change_behind_its_own_equality():
    assert round_trip(ById, ById(id=1, ratio=math.inf)).ratio == math.inf
    assert round_trip(Uncompared, Uncompared(SecretStr("s"))).password.get_secret_value() == "s"


def test_a_secret_that_its_model_reveals_is_still_recorded():
    class Revealing(BaseModel):
        password: SecretStr

        @field_serializer("password", when_used="json")
        def reveal(self, secret):
            return secret.get_secret_value()

    encoded = Codec(Revealing, "it").encode(Revealing(password="s"), LIMIT)
    assert encoded[:2] == (b'{"password":"s"}', (("password",),))


def test_too_large_a_value_is_refused_with_its_size_and_the_limit():
    with pytest.raises(InvalidPayload, match=r"1,048,578 bytes, over the limit of 1,048,576"):
        round_trip(str, "x" * LIMIT)
    with pytest.raises(InvalidPayload, match="over the limit"):
        round_trip(SecretStr, SecretStr("x" * LIMIT))


def test_errors_name_fields_and_never_values():
    with pytest.raises(InvalidPayload, match="ratio: ") as caught:
        Codec(Account, "it").decode(b'{"token": "hunter2", "ratio": "hunter2"}')
    assert "hunter2" not in str(caught.value)


def test_a_type_that_json_cannot_carry():
    with pytest.raises(InvalidPayload, match="the payload has a type that JSON cannot carry"):
        Codec(type("Opaque", (), {}), "the payload")
