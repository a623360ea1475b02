"""What travels beside the JSON: bytes, the fields that were set, and zones."""

import json
import random
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import count
from typing import Annotated, Any, Generic, TypeVar
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    Base64Bytes,
    BaseModel,
    Field,
    Json,
    PlainSerializer,
    PlainValidator,
    Secret,
    SecretBytes,
    create_model,
    model_validator,
)

from forj import InvalidPayload
from forj.core.masking.mask import masked
from forj.core.serialization.codec import Codec
from tests.core.serialization.test_codec import LIMIT, round_trip

BERLIN = ZoneInfo("Europe/Berlin")
EVE = datetime(2026, 3, 28, 12, tzinfo=BERLIN)  # the clocks change that night
T = TypeVar("T")


def stored(value, annotation=None):
    return Codec(annotation or type(value), "it").encode(value, LIMIT).data


def read(annotation, data):
    return Codec(annotation, "it").decode(data)


class File(BaseModel):
    data: bytes = Field(max_length=16)


def test_random_bytes_arrive_unchanged():
    codec, generator = Codec(File, "it"), random.Random(0)
    for _ in range(1_000):
        file = File(data=generator.randbytes(generator.randrange(17)))
        assert codec.decode(codec.encode(file, LIMIT).data) == file


class Mixed(BaseModel, strict=True):
    raw: Annotated[bytes, AfterValidator(lambda data: data if data[0] == 0xFF else 1 / 0)]
    text: bytes
    encoded: Base64Bytes
    day: date
    pair: tuple[int, int]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (bytes, b"\xff"),
        (bytes, bytes(700_000)),
        (str | bytes, b"text"),
        (dict[str, Any], {"text": b"a", "like base64": b"base64:AAAA", "str": "base64:AAAA"}),
        (dict[bytes, dict[bytes, bytes]], {b"\xff": {b"\xfe": b"\xfd", b"a": b""}}),
        (set[bytes], {b"\xff", b"\xfe"}),
        (deque[bytes], deque([b"\xff"])),
        (SecretBytes, SecretBytes(b"\xff")),
        (Mixed, Mixed(raw=b"\xff", text=b"a", encoded=b"//4=", day=date.min, pair=(1, 2))),
    ],
    ids=lambda each: type(each).__name__,
)
def test_bytes_travel_wherever_they_are(annotation, value):
    assert round_trip(annotation, value) == value


def test_an_operator_can_read_bytes_and_give_them_back():
    assert stored(File(data=b"text")) == b'{"data":"text"}'
    shown = masked(stored(File(data=b"\xff\xfe")), ())
    assert shown == {"data": "base64://4="}
    assert Codec(File, "it").parse(json.dumps(shown, indent=2)).data == b"\xff\xfe"
    assert Codec(str, "it").parse('"base64://4="') == "base64://4="


def test_a_secret_under_a_key_of_bytes_is_masked():
    encoded = Codec(dict[bytes, SecretBytes], "it").encode({b"\xff": SecretBytes(b"s")}, LIMIT)
    assert masked(encoded.data, encoded.secrets) == {"base64:/w==": "**********"}


def test_what_the_first_release_stored_has_the_same_values():
    old = create_model("Old", plain=bytes, encoded=Base64Bytes, at=datetime, n=(int, 0))
    data = b'{"plain":"base64://4=","encoded":"//4=","at":"2026-03-28T12:00:00+01:00","n":0}'
    assert vars(read(old, data)) == {
        "plain": b"base64://4=",
        "encoded": b"\xff\xfe",
        "at": EVE,
        "n": 0,
    }


class Patch(BaseModel, frozen=True):
    id: int
    name: str | None = None
    serial: int = Field(default_factory=count().__next__)


class Patches(BaseModel):
    same: list[Patch]
    mixed: tuple[Patch, ...]
    by_day: dict[date, Patch]
    unordered: frozenset[Patch]
    note: str = ""


def test_the_fields_that_were_set_travel_and_a_factorys_value_stays():
    bare, named = Patch(id=1), Patch(id=2, name=None)
    assert round_trip(Patch, named).model_dump(exclude_unset=True) == {"id": 2, "name": None}
    sent = Patches(
        same=[bare, bare], mixed=(named, bare), by_day={date.min: bare}, unordered={bare, named}
    )
    received = round_trip(Patches, sent)
    assert received == sent
    options = {"exclude_unset": True, "exclude": {"unordered"}}
    assert received.model_dump(**options) == sent.model_dump(**options)
    assert {each.id: each.model_fields_set for each in received.unordered} == {
        1: {"id"},
        2: {"id", "name"},
    }


def test_an_unset_field_keeps_the_default_of_its_dispatch_also_when_renamed():
    before = create_model("Before", old=(int, 1))
    after = create_model("After", new=(int, Field(2, validation_alias=AliasChoices("new", "old"))))
    received = read(after, stored(before()))
    assert (received.new, received.model_fields_set) == (1, set())


class OneOf(BaseModel):
    name: str = None  # may be left out, but not be null
    age: int | None = None
    serial: int = Field(default_factory=count().__next__)

    @model_validator(mode="after")
    def check(self):
        assert len(self.model_fields_set & {"name", "age"}) == 1
        return self


def test_a_partial_update_that_is_valid_only_as_it_was_given():
    received = round_trip(OneOf, sent := OneOf(age=None))
    assert (received, received.model_fields_set) == (sent, {"age"})


def test_a_long_chain_of_models_with_unset_fields():
    class Link(BaseModel):
        next: "Link | None" = None
        note: str = ""

    chain = Link()
    for _ in range(150):
        chain = Link(next=chain)
    assert round_trip(Link, chain).model_dump(exclude_unset=True) == chain.model_dump(
        exclude_unset=True
    )


@dataclass(frozen=True, slots=True)
class Meeting:
    at: datetime


@pytest.mark.parametrize(
    ("annotation", "wrap", "unwrap"),
    [
        (datetime, lambda at: at, lambda at: at),
        (Meeting, Meeting, lambda meeting: meeting.at),
        (tuple[int, datetime], lambda at: (1, at), lambda pair: pair[1]),
        (set[datetime], lambda at: {at}, min),
        (dict[datetime, int], lambda at: {at: 1}, min),
        (Secret[datetime], Secret[datetime], Secret.get_secret_value),
    ],
)
def test_a_day_later_is_the_same_hour_across_a_clock_change(annotation, wrap, unwrap):
    received = unwrap(round_trip(annotation, wrap(EVE)))
    assert (received + timedelta(days=1)).isoformat() == "2026-03-29T12:00:00+02:00"


@pytest.mark.parametrize(
    "value",
    [
        datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN),
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=BERLIN),
        datetime(2026, 3, 29, 2, 30, tzinfo=BERLIN),  # which the clocks skip
        datetime(2026, 10, 25, 2, 30, fold=1),
        time(9, tzinfo=BERLIN),
    ],
)
def test_awkward_times_arrive_exactly(value):
    assert repr(round_trip(type(value), value)) == repr(value)


def test_a_validator_that_chooses_a_zone_has_the_last_word():
    in_utc = Annotated[datetime, AfterValidator(lambda at: at.astimezone(UTC))]
    assert read(in_utc, stored(EVE)).tzinfo is UTC


def test_the_instant_holds_when_a_zones_rules_differ_and_an_unknown_zone_is_named():
    moved = read(datetime, stored(EVE).replace(b"Europe/Berlin", b"Asia/Tokyo"))
    assert moved.isoformat() == "2026-03-28T20:00:00+09:00"
    with pytest.raises(InvalidPayload, match=r"Europe/Atlantis.*tzdata"):
        read(datetime, stored(EVE).replace(b"Berlin", b"Atlantis"))


class Wrapped(BaseModel):
    user_id: int = Field(0, alias="userId")

    @model_validator(mode="wrap")
    @classmethod
    def check(cls, data, handler):
        return handler(data)


class ReadsItsAlias(BaseModel):
    user_id: int = Field(alias="userId")

    @model_validator(mode="before")
    @classmethod
    def check(cls, data):
        return {"userId": int(data["userId"])}


@pytest.mark.parametrize("model", [Wrapped, ReadsItsAlias])
def test_a_model_that_needs_its_aliases_is_still_stored_by_name(model):
    data = stored(model(userId=7))
    assert (masked(data, ()), read(model, data).user_id) == ({"user_id": 7}, 7)


@pytest.mark.parametrize("text", ['{"user_id": 7}', '{"userId": 7}'])
def test_a_person_may_write_names_or_aliases(text):
    assert Codec(Wrapped, "it").parse(text).user_id == 7


class Money:
    def __init__(self, cents):
        self.cents = cents


class Page(BaseModel, Generic[T]):
    item: T


class Tree(BaseModel):
    children: list["Tree"] = []
    parent: Any = Field(None, exclude=True)

    @model_validator(mode="after")
    def adopt(self):
        for child in self.children:
            child.parent = self
        return self


def test_other_models_that_pydantic_carries():
    def money(cents):
        return Annotated[Money, PlainValidator(Money), PlainSerializer(cents)]

    assert round_trip(money(lambda each: each.cents), Money(5)).cents == 5
    with pytest.raises(InvalidPayload, match='"cents" comes back from JSON as another value'):
        round_trip(money(lambda each: each.cents // 2), Money(5))

    assert round_trip(Page[SecretBytes], Page(item=SecretBytes(b"s"))).item == SecretBytes(b"s")
    tree = round_trip(Tree, Tree(children=[Tree()]))
    assert tree.children[0].parent is tree
    inner = ReadsItsAlias(userId=7)
    assert round_trip(Json[ReadsItsAlias], inner) == inner
