"""Merges the changes that the shared SQL makes row by row into one statement over arrays.

Each statement costs the server and the client several times what one more row does. Only forms
whose rows cannot depend on each other are merged, and each still finds its rows by `seq`.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import itemgetter

from forj.drivers.postgres.session import Statement

_TYPES = {int: "bigint", str: "text", bytes: "bytea", type(None): ""}
_LARGEST_BYTES = 4_096  # an array has them as hex, which costs more than it saves past this

_IGNORING = r"(?P<conflict> ON CONFLICT DO NOTHING)?"
_INSERT = re.compile(
    rf"(?P<head>INSERT INTO \S+(?: \([\w, ]+\))?) VALUES \((?P<row>[?, ]+)\){_IGNORING}"
)
_COPY = re.compile(rf"(?P<head>INSERT INTO \S+) (?P<select>SELECT .* WHERE seq = \?){_IGNORING}")
_CHANGE = re.compile(
    r"(?P<head>UPDATE \S+ SET \w+ = \?(?:, \w+ = \?)*|DELETE FROM \S+) WHERE seq = \?"
)


def merged(statements: Sequence[Statement]) -> Iterator[Statement]:
    """The same changes, in the same order."""
    for sql, alike in itertools.groupby(statements, itemgetter(0)):
        rows = [parameters for _, parameters in alike]
        if len(rows) > 1 and (statement := _merge(sql, rows)):
            yield statement
        else:
            yield from zip(itertools.repeat(sql), rows)


def _merge(sql: str, rows: list[Sequence[object]]) -> Statement | None:
    if _CHANGE.fullmatch(sql):
        rows = list({row[-1]: row for row in rows}.values())  # a row's last change counts
    types, arrays = [], []
    for column in zip(*rows, strict=True):
        kind, *others = set(map(type, column))
        if (
            others
            or kind not in _TYPES
            or (kind is bytes and max(map(len, column)) > _LARGEST_BYTES)
        ):
            return None
        types.append(_TYPES[kind])
        if types[-1]:
            arrays.append(
                [f"\\x{each.hex()}" for each in column] if kind is bytes else list(column)
            )
    over_arrays = _over_arrays(sql, tuple(types))
    return (over_arrays, arrays) if over_arrays else None


@lru_cache(maxsize=256)
def _over_arrays(sql: str, types: tuple[str, ...]) -> str | None:
    """A column with no type is all nulls, and has no array."""
    names = [f"c{number}" if type else "NULL" for number, type in enumerate(types)]
    arrays = ", ".join(f"?::{type}[]" for type in types if type)
    given = f"unnest({arrays}) AS given ({', '.join(name for name in names if name != 'NULL')})"

    def filled(text: str) -> str:
        values = iter(names)
        return re.sub(r"\?", lambda _: next(values), text)

    if found := _INSERT.fullmatch(sql):
        return (
            f"{found['head']} SELECT {filled(found['row'])} FROM {given}{found['conflict'] or ''}"
        )
    if found := _COPY.fullmatch(sql):
        each = f"LATERAL ({filled(found['select'])} LIMIT 1) AS found"
        return f"{found['head']} SELECT found.* FROM {given}, {each}{found['conflict'] or ''}"
    if found := _CHANGE.fullmatch(sql):
        # The array of keys comes again, so that no plan reads more of the table than those rows.
        keys = f"${sum(map(bool, types))}::bigint[]"
        join = "FROM" if sql.startswith("UPDATE") else "USING"
        return (
            f"{filled(found['head'])} {join} {given} WHERE seq = {names[-1]} AND seq = ANY({keys})"
        )
    return None
