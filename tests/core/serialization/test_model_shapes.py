"""Seeded properties of the codec, over random models."""

import random
import re
from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel, TypeAdapter

from forj.core.masking.mask import masked_json
from forj.core.serialization.codec import Codec
from forj.core.serialization.members import members
from tests.core.serialization.shapes import Shapes

SEEDS = range(150)


def hidden_traits(value):
    """What `==` overlooks: which fields are set, and zones."""
    own = None
    if isinstance(value, BaseModel):
        own = sorted(value.model_fields_set)
    elif isinstance(value, datetime):
        own = getattr(value.tzinfo, "key", None)
    return own, {key: hidden_traits(part) for key, part in (members(value) or {}).items()}


def pydantic_carries(annotation, value):
    adapter = TypeAdapter(annotation)
    for by_alias in (True, False):
        with suppress(ValueError):
            text = adapter.dump_json(value, by_alias=by_alias, warnings=False)
            if adapter.validate_json(text) == value:
                return True
    return False


def carried(seed, annotation, value):
    codec = Codec(annotation, f"the value of seed {seed}")
    encoded = codec.encode(value, 2**20)
    received = codec.decode(encoded.data)
    assert (received, hidden_traits(received)) == (value, hidden_traits(value)), seed
    return codec, encoded


def test_whatever_pydantic_carries_arrives_whole():
    tried = 0
    for seed in SEEDS:
        annotation, make = Shapes(random.Random(seed), beyond_pydantic=False).model(3)
        if pydantic_carries(annotation, value := make()):
            carried(seed, annotation, value)
            tried += 1
    assert tried > len(SEEDS) / 3


def test_so_do_bytes_secrets_and_infinities_and_the_type_alone_finds_each_secret():
    secrets = 0
    for seed in SEEDS:
        annotation, make = Shapes(random.Random(seed), beyond_pydantic=True).model(3)
        codec, encoded = carried(seed, annotation, make())
        by_header = masked_json(encoded.data, encoded.secrets)
        by_type = masked_json(encoded.data, (), codec.shape.secrets_in)
        assert not re.search("hunter2|aHVudGVy", by_header + by_type), seed
        secrets += len(encoded.secrets)
    assert secrets > len(SEEDS) / 10
