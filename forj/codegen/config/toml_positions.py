"""Finds a key's place in a TOML file, since tomllib keeps no positions."""

import re
import tomllib
from collections.abc import Iterator, Sequence


def position_of(keys: Sequence[str], text: str) -> tuple[int, int]:
    """The line and column of the first statement that spells out most of `keys`."""
    best, best_depth = (1, 1), 1  # matching only `tool` is no match
    header, header_depth = "", 0
    for line, statement in _statements(text):
        is_header = statement.lstrip().startswith("[")
        depth = _depth(keys, tomllib.loads(statement if is_header else header + statement))
        if is_header:
            header, header_depth = statement, depth
        if depth > best_depth:
            offset = len(statement) - len(statement.lstrip(" \t["))
            for key in keys[header_depth:depth]:  # through dotted keys and inline tables
                pattern = re.compile(rf"""(?<![\w-])["']?{re.escape(key)}["']?\s*[.=]""")
                if match := pattern.search(statement, offset):
                    offset = match.start()
            before = statement[:offset].split("\n")
            best, best_depth = (line + len(before) - 1, len(before[-1]) + 1), depth
    return best


def end_of_nearest_table(keys: Sequence[str], text: str) -> int:
    """The offset after the last table that shares most of `keys`, or else the end of the text.

    Comments that follow its last value are left to the next table, which they describe.
    """
    best, best_depth, depth, offset = len(text), 2, 0, 0  # it must share `tool.forj` at least
    for _, statement in _statements(text):
        offset += len(statement)
        content = tomllib.loads(statement)
        if statement.lstrip().startswith("["):
            depth = _depth(keys, content)
        if content and depth >= best_depth:
            best, best_depth = offset, depth
    return best


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each header or assignment, with its first line. It ends where it becomes valid TOML."""
    first, statement = 1, ""
    for number, line in enumerate(text.split("\n"), 1):
        statement += f"{line}\n"
        try:
            tomllib.loads(statement)
        except tomllib.TOMLDecodeError:
            continue
        yield first, statement
        first, statement = number + 1, ""


def _depth(keys: Sequence[str], value: object) -> int:
    """How many of `keys`, from the first, lead down through the nested tables of `value`."""
    if keys and isinstance(value, dict) and keys[0] in value:
        return 1 + _depth(keys[1:], value[keys[0]])
    return 0
