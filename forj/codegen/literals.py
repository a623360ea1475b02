"""Writes constants as Python source."""

import re


def literal(value: object) -> str:
    """Like `repr`, but with the quotes that ruff's formatter would choose, and 2.0 as `2`."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    text = repr(value)
    if isinstance(value, str | bytes) and text.endswith("'"):
        prefix, _, body = text[:-1].partition("'")
        if body.count('"') <= body.count("'"):  # the formatter wants the fewest escapes
            body = re.sub(r'\\.|"', lambda m: {"\\'": "'", '"': '\\"'}.get(m[0], m[0]), body)
            return f'{prefix}"{body}"'
    return text
