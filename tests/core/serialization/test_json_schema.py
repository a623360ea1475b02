"""`json_schema` overrides one private method of pydantic's. These fail if it stops being called."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from forj.core.serialization.json_schema import NotJson, schema_of


def record(kind, annotation):
    base = {"model": BaseModel, "dataclass": object, "typed dict": TypedDict}[kind]

    class Record(base):
        value: annotation

    return dataclass(Record) if kind == "dataclass" else Record


pytestmark = pytest.mark.parametrize("kind", ["model", "dataclass", "typed dict"])


def test_a_fields_aliases_are_listed(kind):
    schema = schema_of(record(kind, Annotated[int, Field(validation_alias="former")]))
    assert schema["properties"]["value"]["aliases"] == ["former"]


def test_a_field_with_no_json_form_is_named(kind):
    with pytest.raises(NotJson, match='the field "value" holds a class'):
        schema_of(record(kind, type[int]))
