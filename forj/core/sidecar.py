"""A stored value is a line of JSON. A second line, its sidecar, says what that cannot."""

from typing import Literal, TypedDict

from forj.core.records import JsonPath

SEPARATOR = b"\n"  # compact JSON holds none


class Marks(TypedDict, total=False):
    """What is put back after validation. It has the shape of the value, where that has any."""

    unset: list[str]  # a model's fields that were left to their defaults
    zone: str
    fold: int  # of a naive datetime; an aware one's offset tells it
    at: dict[str, "Marks"]  # of members, by name, key or position; in a set, by value
    each: "Marks"  # of every member of a list
    keys: dict[str, "Marks"]  # of a mapping's keys themselves


class Sidecar(Marks, total=False):
    """The rest is needed before validation."""

    bytes: list[JsonPath]  # where text stands for bytes
    byte_keys: list[JsonPath]  # likewise, of the last key in each path
    # The JSON has fields' names, but the type must be "given" aliases; or those are "stored".
    aliases: Literal["given", "stored"]


def json_of(stored: bytes) -> bytes:
    return stored.partition(SEPARATOR)[0]
