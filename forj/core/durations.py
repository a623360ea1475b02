"""Durations: seconds as a number, a timedelta, or text such as "1h30m"."""

import re
import time
from datetime import timedelta
from typing import TypeAlias

from forj.core.env import Env
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted

Duration: TypeAlias = float | timedelta | str

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?"
_PART = re.compile(rf"({_NUMBER}) ?(ms|[dhms]) ?")
LONGEST = 36_500 * _UNITS["d"]


def to_seconds(value: object, what: str) -> float:
    """Read a duration. `what` names it in the error."""
    seconds: float | None = None
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str):
        seconds = _parse(value.strip())
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    if seconds is None:
        raise InvalidOption(
            f'{what} must be a duration such as 30, "250ms", "30s", "5m", "1h30m" or "2d", '
            f"not {quoted(value)}"
        )
    if not 0 <= seconds <= LONGEST:
        raise InvalidOption(
            f"{what} must be from 0 to {format_duration(LONGEST)}, not {quoted(value)}"
        )
    return float(seconds)


def _parse(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART.pattern}){{1,5}}", text):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


def to_millis(seconds: float) -> int:
    """Whole milliseconds, rounded up so that nothing happens early."""
    micros = round(seconds * 1_000_000)  # first, so that float noise does not round it up
    return (micros + 999) // 1_000


def format_duration(seconds: float | Env) -> str:
    """Write a duration as `to_seconds` reads it, to the millisecond."""
    if isinstance(seconds, Env):
        return str(seconds)
    left = round(seconds * 1_000)
    if 1_000 < left < 60_000:
        return f"{left / 1_000:g}s"
    text = ""
    for unit, length in _UNITS.items():
        count, left = divmod(left, round(length * 1_000))
        if count:
            text += f"{count}{unit}"
    return text or "0s"


def to_period(value: Duration, what: str) -> float:
    """Seconds, for a duration that cannot be zero."""
    seconds = to_seconds(value, what)
    if seconds < 0.001:
        raise InvalidOption(f"{what} must be at least 1ms, not {quoted(value)}")
    return seconds


def now_millis() -> int:
    """This machine's clock, in milliseconds since the epoch."""
    return time.time_ns() // 1_000_000
