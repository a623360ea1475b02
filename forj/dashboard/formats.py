"""The templates, and how they write numbers, times and JSON."""

import json
import time
from datetime import datetime

import jinja2

from forj.core.durations import format_duration
from forj.core.records import timestamp
from forj.core.text import shorten

_LONGEST_JSON = 50_000
_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def span(seconds: float, units: int = 2) -> str:
    """In its largest units: "3h 5m"."""
    if seconds < 10:
        return format_duration(seconds if seconds < 1 else round(seconds, 1))
    left, parts = int(seconds), list[tuple[int, str]]()
    for unit, length in _UNITS:
        count, left = divmod(left, length)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count}{unit}" for count, unit in parts[:units] if count)


def relative(moment: str) -> str:
    ahead = round(datetime.fromisoformat(moment).timestamp() - time.time())
    if abs(ahead) < 2:
        return "now"
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead, 1)} ago"


def as_json(value: object, indent: int | None = 2) -> str:
    return shorten(json.dumps(value, indent=indent, ensure_ascii=False, default=str), _LONGEST_JSON)


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("forj.dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(
    number="{:,}".format,
    counted=counted,
    span=span,
    relative=relative,
    json=as_json,
    timestamp=timestamp,
    shorten=shorten,
)
