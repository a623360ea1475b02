"""Sizes: bytes as a number, or text such as "4MiB"."""

import re

_UNITS = {"": 1, "b": 1}
_UNITS |= {f"{prefix}b": 1_000**power for power, prefix in enumerate("kmg", 1)}
_UNITS |= {f"{prefix}ib": 1_024**power for power, prefix in enumerate("kmg", 1)}


def parse_size(text: str) -> int:
    """The number of bytes, or 0 if the text is no size."""
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,3})?) ?([a-z]*)", text.lower())
    return int(float(match[1]) * _UNITS.get(match[2], 0)) if match else 0


def format_size(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"
