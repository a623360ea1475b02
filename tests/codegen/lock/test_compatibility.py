"""Which changes of a type are breaking."""

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    UUID4,
    AfterValidator,
    AliasChoices,
    AnyUrl,
    AwareDatetime,
    Base64Bytes,
    Base64UrlBytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    HttpUrl,
    SecretStr,
    create_model,
)

from forj import InvalidPayload
from forj.codegen.lock.compatibility import mismatches
from forj.core.serialization.codec import Codec
from forj.core.serialization.json_schema import NotJson, schema_of


def model(title="Model", /, extra=None, **fields):
    fields = {
        name: spec if isinstance(spec, tuple) else (spec, ...) for name, spec in fields.items()
    }
    config = ConfigDict(extra=extra, arbitrary_types_allowed=True)
    return create_model(title, __config__=config, **fields)


def limited(annotation, **rules):
    return Annotated[annotation, Field(**rules)]


def colours(*names):
    return enum.Enum("Colour", {name: name for name in names})


def tree(value_type):
    class Node(BaseModel):
        children: "list[Node]" = []
        value: value_type

    return Node


def found(old, new):
    return [f"it{each}" for each in mismatches(schema_of(old), schema_of(new))]


@dataclass
class Point:
    x: int


Cat, Dog = model("Cat", kind=Literal["cat"]), model("Dog", kind=Literal["dog"], age=int)
Validated = Annotated[int, AfterValidator(abs)]
Bird = model("Bird", kind=Literal["bird"])
IDS = (list[int] | None, None)
Flags = model("Flags", is_urgent=(bool, False))
RENAMED = 'is new and "ids" is gone'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (model(a=int), model(a=int, b=(str, ""))),
        (model(a=int), model(a=(int, 0))),
        (model(a=int, b=int), model(a=int)),
        (model(a=int), model(a=int, extra="forbid")),
        (model(ids=IDS), model(note=(str | None, None))),
        (model(ids=IDS), model(ids=IDS, doc_ids=IDS)),
        (model(ids=IDS), model(docs=(limited(IDS[0], alias="ids"), None), tags=IDS)),
        (model(a=model("Old", x=int)), model("Renamed", a=model("New", x=int))),
        (model(old=int), model(new=limited(int, validation_alias="old"))),
        (model(old=int), model(new=limited(int, validation_alias=AliasChoices("new", "old")))),
        (model(a=limited(int, alias="x")), model(a=limited(int, alias="y"))),
        (model(default=int, title=str), model(default=float, title=str)),
        (Point, model(x=int)),
        (model(a=int), dict[str, int]),
        (int, float),
        (int, Decimal),
        (int, int | None),
        (int | str, str | None | float),
        (model(a=int), Any),
        (bool, Literal[True, False]),
        (Literal["a"], str),
        (Literal["ab"], limited(str, max_length=2, pattern="^a")),
        (colours("red"), colours("red", "blue")),
        (colours("red"), Literal["red"]),
        (limited(int, gt=0), limited(int, ge=1)),
        (limited(int, ge=1, le=5), limited(float, gt=0, lt=6)),
        (limited(int, multiple_of=4), limited(int, multiple_of=2)),
        (limited(str, max_length=5, pattern="x"), limited(str, max_length=6)),
        (limited(Decimal, max_digits=4), limited(Decimal, max_digits=5)),
        (limited(Validated, gt=3), limited(Validated, gt=2)),
        (str, SecretStr),
        (str, Path),
        (UUID4, UUID),
        (UUID, str),
        (date, datetime),
        (AwareDatetime, datetime),
        (HttpUrl, AnyUrl),
        (list[int], set[int]),
        (tuple[int, int], list[float]),
        (dict[int, str], dict[str, str | None]),
        (limited(Cat | Dog, discriminator="kind"), limited(Dog | Bird | Cat, discriminator="kind")),
        (tree(int), tree(float)),
    ],
)
def test_harmless(old, new):
    assert found(old, new) == []


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (model(a=int), model(a=int, b=str), "it.b is a new required field"),
        (model(a=(int, 0)), model(a=int), "it.a is now required"),
        (model(ids=IDS), model(documents=IDS), f"it.documents {RENAMED}"),
        (model(ids=int), model(count=(float, 0)), RENAMED),
        (model(ids=IDS), model(doc_id=(str, "")), RENAMED),
        (model(ids=IDS), model(anything=(Any, None)), RENAMED),
        (model(ids=IDS), model(docs=IDS, extra="allow"), RENAMED),
        (model(codes=IDS, ids=IDS), model(doc_ids=IDS), RENAMED),
        (model(a=list[model(ids=IDS)]), model(a=list[model(docs=IDS)]), f"it.a[].docs {RENAMED}"),
        (model(ids=IDS) | Flags, model(docs=IDS) | Flags, RENAMED),
        (model(title=int), model(title=str), "it.title has changed from integer to string"),
        (
            model(a=int, b=int),
            model(a=int, extra="forbid"),
            "it.b is gone from a model that forbids",
        ),
        (model(extra="allow"), model(extra="forbid"), "it now forbids the extra keys"),
        (
            model(items=list[dict[str, model("Line", n=int) | None]]),
            model(items=list[dict[str, model("Item", n=int, price=int) | None]]),
            "it.items[][].price is a new required field",
        ),
        (None, model(a=(int, 0)), "it has changed from null to Model"),
        (float, int, "it has changed from number to integer"),
        (bool, str, "it has changed from boolean to string"),
        (Any, int, "it has changed from any value to integer"),
        (int | None, int, "it no longer accepts null"),
        (int | str, int, "it no longer accepts string"),
        (str, Literal["a", "b"], 'it has changed from string to "a" | "b"'),
        (Literal[1], Literal[True], "it has changed from 1 to true"),
        (colours("red", "blue"), colours("red"), 'it no longer accepts "blue"'),
        (Cat | Dog, Cat, "it no longer accepts Dog"),
        (Cat | Dog, Cat | model("Dog", kind=Literal["dog"], age=str), "it.age has changed"),
        (int, limited(int, gt=0), "constraint exclusiveMinimum 0"),
        (limited(float, ge=0), limited(float, gt=0), "constraint exclusiveMinimum 0"),
        (limited(int, le=9), limited(int, le=8), "constraint maximum 8 (it was 9)"),
        (int, limited(int, multiple_of=2), "constraint multipleOf 2"),
        (float, FiniteFloat, "constraint finite"),
        (str, limited(str, min_length=1), "constraint minLength 1"),
        (limited(str, pattern="a"), limited(str, pattern="b"), 'constraint pattern "b"'),
        (Decimal, limited(Decimal, decimal_places=2), "constraint maxDecimalPlaces 2"),
        (Decimal, limited(Decimal, ge=0), "constraint minimum 0"),
        (datetime, AwareDatetime, 'constraint timeZone "aware"'),
        (date, limited(date, ge=date(2026, 1, 1)), 'constraint minimum "2026-01-01"'),
        (timedelta, limited(timedelta, le=timedelta(1)), "constraint maximum 86400"),
        (str, UUID, "it has changed from string to uuid"),
        (datetime, date, "it has changed from date-time to date"),
        (list[int], limited(list[int], max_length=3), "constraint maxItems 3"),
        (tuple[int, str], tuple[int, int], "it[1] has changed from string to integer"),
        (tuple[int], tuple[int, int], "constraint minItems 2"),
        (dict[str, int], dict[int, int], "it (its keys) has changed from string to integer"),
        (dict[str, Any], model(a=int), "it.a is a new required field"),
        (AnyUrl, HttpUrl, "constraint"),
        (tree(float), tree(int), "it.value has changed from number to integer"),
    ],
)
def test_breaking(old, new, problem):
    assert problem in found(old, new)[0]


def test_many_models_that_refer_to_each_other_are_compared_once_each():
    def web(last_type):
        links = {f"to_{n}": {"$ref": f"#/$defs/M{n}"} for n in range(25)}
        models = {f"M{n}": {"type": "object", "properties": dict(links)} for n in range(25)}
        models["M24"]["properties"]["leaf"] = {"type": last_type}
        return {"$defs": models, "$ref": "#/$defs/M0"}

    assert mismatches(web("integer"), web("number")) == []
    assert mismatches(web("number"), web("integer"))[0].path.endswith(".to_24.leaf")


class Opaque: ...


@pytest.mark.parametrize(
    ("annotation", "problem"),
    [
        (model(inner=model(handle=Opaque)), 'the field "inner.handle" holds a Opaque'),
        (model(either=int | Opaque), 'the field "either" holds a Opaque'),
        (Callable[[], None], "it holds a callable"),
        (type[Opaque], "it holds a class"),
        (Iterable[int], "use a list"),
        (dict[tuple[int, int], int], "collections as keys"),
        (model(a=limited(int, exclude=True)), "required, but excluded"),
    ],
)
def test_types_that_json_cannot_carry(annotation, problem):
    with pytest.raises(NotJson, match=problem):
        schema_of(annotation)


def test_a_validator_may_build_any_type():
    built = Annotated[Opaque, BeforeValidator(lambda _: Opaque())]
    assert schema_of(model(a=built))["properties"] == {"a": {}}


def test_prose_and_defaults_are_left_out():
    described = model(a=(int, Field(default=2, description="Changed.", title="A", examples=[1])))
    described.__doc__ = "Changed."
    assert schema_of(described) == schema_of(model(a=(int, 1)))


# Each type comes with the values that it admits.
LEAVES = [
    (int, st.integers(-3, 3)),
    (limited(int, gt=0), st.integers(1, 3)),
    (float, st.sampled_from([-0.5, 0.0, 2.5])),
    (str, st.sampled_from(["", "a", "long"])),
    (limited(str, max_length=1), st.sampled_from(["", "b"])),
    (Literal["a"], st.just("a")),
    (type(None), st.none()),
]


def _model_of(fields, extra):
    built = model(extra=extra, **{name: type_ for name, (type_, _) in fields.items()})
    values = st.fixed_dictionaries({name: values for name, (_, values) in fields.items()})
    return built, values.map(lambda found: built(**found))


TYPES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        inner.map(lambda one: (list[one[0]], st.lists(one[1], max_size=2))),
        st.tuples(inner, inner).map(lambda two: (two[0][0] | two[1][0], two[0][1] | two[1][1])),
        st.builds(
            _model_of,
            st.dictionaries(st.sampled_from("ab"), inner),
            st.sampled_from([None, "forbid"]),
        ),
    ),
    max_leaves=3,
)


@settings(max_examples=300)
@given(TYPES, TYPES, st.data())
def test_what_is_called_harmless_really_loads(old, new, data):
    assert found(old[0], old[0] | None) == []
    if not found(old[0], new[0]):
        try:
            stored = Codec(old[0], "it").encode(data.draw(old[1]), 2**20).data
        except InvalidPayload:
            return  # an ambiguous union, which the dispatch refuses
        Codec(new[0], "it").decode(stored)


@pytest.mark.parametrize("encoded", [Base64Bytes, Base64UrlBytes])
def test_plain_bytes_cannot_read_what_was_stored_as_base64(encoded):
    assert list(mismatches(schema_of(model(blob=encoded)), schema_of(model(blob=bytes))))
