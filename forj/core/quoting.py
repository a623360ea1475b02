"""Quotes a caller's value in an error, in bounded time and length."""

import reprlib
from itertools import islice
from typing import Any

from forj.core.text import shorten

_LONGEST = 300  # so that an id is quoted whole


class _Brief(reprlib.Repr):
    """A `repr` that looks at only a bounded part of any value."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxstring = self.maxother = _LONGEST

    def repr1(self, x: Any, level: int) -> str:
        # reprlib picks its method by the class's name, so it would not shorten a subclass.
        if isinstance(x, dict):
            return self.repr_dict(dict(islice(x.items(), self.maxdict + 1)), level)
        if isinstance(x, list):
            return self.repr_list(x, level)
        if isinstance(x, str | bytes | bytearray) and len(x) > _LONGEST:
            return f"{x[: _LONGEST // 3]!r}..."
        if isinstance(x, int) and x.bit_length() > 128:
            return f"a number of about {round(x.bit_length() * 0.30103):,} digits"
        return super().repr1(x, level)


def quoted(value: object) -> str:
    """Like `repr`, which could take very long, fill a log, or refuse a large number."""
    return shorten(_Brief().repr(value), _LONGEST)
