"""The templates, and how they write numbers, times, JSON and errors."""

import json
import re
import time
from datetime import datetime

import jinja2

from forj.core.durations import format_duration
from forj.core.records import timestamp
from forj.core.text import shorten
from forj.ops.statistics import format_rate, format_roughly, format_share

_LONGEST_JSON = 50_000
_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))
# A line's last clause, if it names an option outside a whole command in backticks.
_FLAG_ADVICE = re.compile(r"(;|, or)(?= )[^;,`\n]* --[a-z][^;`\n]*$", re.MULTILINE)


def without_flags(message: str) -> str:
    """An error without its advice about command-line options, which a page does not have."""
    return _FLAG_ADVICE.sub("", message)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def span(seconds: float, units: int = 2) -> str:
    """A duration in its largest units, such as "3h 5m"."""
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


def since(end: str, start: str) -> str:
    return span((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds())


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
    roughly=format_roughly,
    rate=format_rate,
    share=format_share,
    relative=relative,
    since=since,
    json=as_json,
    timestamp=timestamp,
    shorten=shorten,
)
