"""Key templates such as "user:{user_id}", and the payload fields that they name."""

import re
import string
from functools import cache
from typing import TypeAlias

from forj.core.bounds import check_key
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted

FieldPath: TypeAlias = tuple[str, ...]

_FIELD = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*")


def field_path(name: object) -> FieldPath:
    if not isinstance(name, str) or not _FIELD.fullmatch(name):
        raise InvalidOption(
            f'{quoted(name)} must name a payload field, such as "user_id" or "user.id"'
        )
    return tuple(name.split("."))


@cache
def parse_template(template: str) -> tuple[str | FieldPath, ...]:
    """A key's pieces: plain text, and the payload fields between braces."""
    pieces: list[str | FieldPath] = []
    try:
        for text, name, format_spec, conversion in string.Formatter().parse(template):
            if format_spec or conversion:
                raise ValueError("a field takes no format")
            pieces += [text] if name is None else [text, field_path(name)]
    except ValueError as error:
        raise InvalidOption(
            f'the key {quoted(template)} must look like "user:{{user_id}}": {error}'
        ) from None
    return tuple(pieces)


def check_template(key: object) -> str:
    template = check_key(key, "a limit's key")
    parse_template(template)
    return template


def field_names(by: object) -> tuple[str, ...]:
    """Check a `by=` option."""
    if not isinstance(by, tuple | list):
        raise InvalidOption(
            f'by must be a tuple of field names, such as ("user_id",), not {quoted(by)}'
        )
    return tuple(".".join(field_path(name)) for name in by)
