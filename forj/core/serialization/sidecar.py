"""The stored form of a value: one line of JSON, and sometimes a second line, the sidecar.

The sidecar holds what JSON cannot express: which fields were unset, each time's zone, and which
text stands for bytes. Only the codec reads it.
"""

from typing import Any, Literal, TypedDict

from forj.core.records import JsonPath

SEPARATOR = b"\n"  # compact JSON holds none


class Marks(TypedDict, total=False):
    """What is restored after validation. Marks nest as the value does, where it has any."""

    unset: list[str]  # a model's fields that were left to their defaults
    zone: str
    fold: int  # of a naive datetime; an aware one's offset tells it
    at: dict[str, "Marks"]  # of members, by name, key or position; in a set, by value
    each: "Marks"  # of every member of a list
    keys: dict[str, "Marks"]  # of a mapping's keys themselves


class Sidecar(Marks, total=False):
    """A whole value's marks, and what has to be known before validation."""

    bytes: list[JsonPath]  # where text stands for bytes
    byte_keys: list[JsonPath]  # likewise, of the last key in each path
    # For a type that reads only aliases. "given": the JSON has the fields' names, which become
    # aliases before validation. "stored": the JSON has the aliases.
    aliases: Literal["given", "stored"]


def json_of(stored: bytes) -> bytes:
    """The stored value without its sidecar."""
    return stored.partition(SEPARATOR)[0]


def locate(root: list[Any], path: JsonPath) -> tuple[Any, Any]:
    """The container and the key that a path leads to.

    The value comes in a list of one, so that the empty path has a container too.
    """
    *steps, last = (0, *path)
    holder: Any = root
    for step in steps:
        holder = holder[step]
    return holder, last
