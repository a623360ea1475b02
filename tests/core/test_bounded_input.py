"""Bad input is refused with our errors, in memory and words that do not grow with it."""

import itertools
import tracemalloc
import zlib
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    SecretStr,
    create_model,
)

import forj
from forj.client.options import resolve_options
from forj.core.manifest import JobSpec
from forj.core.serialization.codec import Codec
from forj.messages.envelopes import encode_messages

LIMIT = 2**14
LONG = "x" * 20_000_000


def doubled(wrap=lambda pair: pair):
    value = []
    for _ in range(40):
        value = wrap([value, value])
    return value


class Holder(BaseModel):
    value: Any


def peak_of_refusal(call, message):
    tracemalloc.start()
    try:
        with pytest.raises(forj.InvalidPayload, match=message):
            call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


HUGE = {
    "doubled lists": (Any, doubled),
    "doubled models": (Holder, lambda: doubled(lambda pair: Holder(value=pair))),
    "text": (str, lambda: LONG),
    "a field": (Holder, lambda: Holder(value=LONG)),
    "a key": (dict[str, int], lambda: {LONG: 1}),
    "a secret": (SecretStr, lambda: SecretStr(LONG)),
    "bytes": (Base64Bytes, LONG.encode),
    "one text many times": (list[str], lambda: ["x" * 10_000] * 2_000),
    "one path many times": (list[Path], lambda: [Path("x" * 10_000)] * 2_000),
    "an endless iterator": (Iterable[int], itertools.count),
}


@pytest.mark.parametrize("name", HUGE)
def test_encoding_stops_at_the_limit(name):
    annotation, make = HUGE[name]
    codec, value = Codec(annotation, "it"), make()
    peak = peak_of_refusal(lambda: codec.encode_loosely(value, LIMIT), "over the limit of 16,384")
    assert peak < 100 * LIMIT


@pytest.mark.parametrize("name", ["doubled lists", "text", "a field", "an endless iterator"])
def test_so_does_publishing(name):
    body = HUGE[name][1]()
    peak = peak_of_refusal(
        lambda: encode_messages([body], 0, 0, None, LIMIT), "over the limit of 16,384"
    )
    assert peak < 100 * LIMIT


def test_a_number_that_could_not_be_read_is_not_written():
    with pytest.raises(forj.InvalidPayload, match="a number of over 4,300 digits"):
        Codec(list[int], "it").encode([1 << 10**7], LIMIT)


def test_only_what_is_written_counts():
    packed = Annotated[
        str,
        PlainSerializer(lambda text: zlib.compress(text.encode()).hex()),
        BeforeValidator(lambda text: zlib.decompress(bytes.fromhex(text)).decode()),
    ]
    assert len(Codec(packed, "it").encode("x" * 10 * LIMIT, LIMIT).data) < LIMIT
    cached = create_model("Cached", cache=(str, Field("", exclude=True)))
    assert Codec(cached, "it").encode_loosely(cached(cache=LONG), LIMIT).data == b"{}"


@pytest.mark.parametrize(
    "option", ["retries", "priority", "delay", "at", "timeout", "backoff", "tenant", "metadata"]
)
def test_a_bad_option_is_quoted_briefly(option):
    spec = JobSpec(name="a:b", handler="a:b")
    for value in (10**5_000, -(10**5_000), LONG, doubled(), OrderedDict(key=doubled())):
        with pytest.raises(forj.InvalidOption) as caught:
            resolve_options(spec, {option: value})
        assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    "declare",
    [
        lambda bad: forj.Backoff(1, factor=bad),
        lambda bad: forj.Backoff(1, jitter=bad),
        lambda bad: forj.Concurrency("key", bad),
        lambda bad: forj.Unique(by=bad),
        lambda bad: forj.Every(bad),
        lambda bad: forj.Snooze(bad),
        lambda bad: encode_messages([1], bad, 0, None, LIMIT),
    ],
)
def test_so_is_a_bad_argument(declare):
    with pytest.raises(forj.InvalidOption, match="a number of about 5,000 digits"):
        declare(10**5_000)


def test_a_field_error_quotes_a_bounded_part_of_a_key_or_a_tag():
    one, other = (create_model(tag, kind=Literal[tag]) for tag in "ab")
    tagged = Annotated[one | other, Field(discriminator="kind")]
    long = "x" * 100_000
    for annotation, text in ((dict[str, int], {long: "?"}), (tagged, {"kind": long})):
        with pytest.raises(forj.InvalidPayload) as caught:
            Codec(annotation, "it").parse(str(text).replace("'", '"'))
        assert len(str(caught.value)) < 1_000
