"""Cron expressions: rewrites the spellings that cronsim lacks, and refuses misleading ones."""

import re
from functools import lru_cache
from typing import NamedTuple

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAYS = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"
_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_WEEKS = {"1-7": 1, "8-14": 2, "15-21": 3, "22-28": 4}
_TERM = re.compile(r"(?:\*|(?P<start>[0-9]{1,2})(?:-(?P<end>[0-9]{1,2}))?)(?:/(?P<step>[0-9]+))?")


class _Field(NamedTuple):
    name: str
    first: int
    last: int
    cycle: int  # how many distinct values it has; 7 for weekdays, where 0 and 7 are both Sunday
    unit: str = ""  # as a duration spells it, for suggesting `Every`
    names: str = ""


_DAY = _Field("day-of-month", 1, 31, 31, "d")
_WEEKDAY = _Field("day-of-week", 0, 7, 7, "d", _WEEKDAYS)
_FIELDS = (
    _Field("minute", 0, 59, 60, "m"),
    _Field("hour", 0, 23, 24, "h"),
    _DAY,
    _Field("month", 1, 12, 12, names=_MONTHS),
    _WEEKDAY,
)


class _Term(NamedTuple):
    """One item of a field's list."""

    values: list[int]
    step: int
    wraps: bool  # round the end of its field, as SAT-SUN does
    is_endless: bool  # it has no end, or covers the whole field, so it reads as "every N"


@lru_cache(maxsize=256)
def for_cronsim(expression: str) -> str:
    """The expression with nicknames, names and wrapping ranges written out as numbers."""
    written = []
    for field, text in zip(_FIELDS, _split(expression), strict=True):
        items = _numbered(field, text).split(",")
        written.append(",".join(_unwrapped(field, item) for item in items))
    return " ".join(written)


def check_steps(expression: str) -> None:
    """Raise `ValueError` for a step that would not give the interval that it names."""
    for field, text in zip(_FIELDS, _split(expression), strict=True):
        for item in _numbered(field, text).split(","):
            if re.match("LW?/", item):
                raise ValueError(f"the last day takes no step; write {item.partition('/')[0]}")
            term = _read_term(field, item)
            if term and _misleads(field, term):
                listed = ",".join(map(str, term.values))
                interval = f', or for an even interval use forj.Every("{term.step}{field.unit}")'
                raise ValueError(
                    f"a step starts again with each round of its field, so {item} means only "
                    f"the {field.name} {listed}; write {listed}{interval if field.unit else ''}"
                )


def check_days(expression: str) -> None:
    """Raise `ValueError` where cron fires on either day field, and Celery only on both."""
    minute, hour, days, month, weekdays = _split(expression)
    if days in ("*", "*/1") or weekdays in ("*", "*/1"):
        return
    by_day = f'"{minute} {hour} {days} {month} *"'
    by_weekday = f'"{minute} {hour} * {month} {weekdays}"'
    both = f"{by_day}, and return early from the handler on other weekdays"
    terms = [_read_term(_WEEKDAY, item) for item in _numbered(_WEEKDAY, weekdays).split(",")]
    if days in _WEEKS and all(terms):
        numbers = dict.fromkeys(value % 7 for term in terms if term for value in term.values)
        nth = ",".join(f"{_WEEKDAYS.split()[number][:3]}#{_WEEKS[days]}" for number in numbers)
        both = f'"{minute} {hour} * {month} {nth}"'
    raise ValueError(
        "it restricts both the day of the month and the weekday, which schedulers read in two "
        f"ways; for the days that match both, write {both}; for those that match either, "
        f"schedule two jobs, with {by_day} and {by_weekday}"
    )


def _split(expression: str) -> list[str]:
    fields = _NICKNAMES.get(expression.strip().lower(), expression).upper().split()
    if len(fields) != len(_FIELDS):
        raise ValueError(
            'it needs five fields, such as "0 3 * * *" (minute, hour, day, month, weekday)'
        )
    return fields


def _numbered(field: _Field, text: str) -> str:
    """Replace the names of months and weekdays by numbers. Three letters of one are enough."""

    def number(word: re.Match[str]) -> str:
        for value, name in enumerate(field.names.split(), field.first):
            if name.startswith(word[0]):
                return str(value)
        return word[0]

    return re.sub("[A-Z]{3,}", number, text)


def _unwrapped(field: _Field, item: str) -> str:
    term = _read_term(field, item)
    return ",".join(map(str, term.values)) if term and term.wraps else item


def _read_term(field: _Field, item: str) -> _Term | None:
    """Parse a number, range or step. None for anything else, which is left to cronsim."""
    match = _TERM.fullmatch(item)
    if not match:
        return None
    start, step = int(match["start"] or field.first), int(match["step"] or 1)
    default_end = start if match["start"] and not match["step"] else field.last
    end = int(match["end"] or default_end)
    if not (step and field.first <= start <= field.last and field.first <= end <= field.last):
        return None
    if start <= end:
        span = list(range(start, end + 1))
    else:
        span = [*range(start, field.first + field.cycle), *range(field.first, end + 1)]
    is_endless = not match["end"] or len(span) >= field.cycle
    return _Term(span[::step], step, start > end, is_endless)


def _misleads(field: _Field, term: _Term) -> bool:
    """Whether a step fires at quite another interval than it names, as */45 and */90 do.

    A small step that leaves one short gap in each round, such as */7, is customary and allowed.
    """
    if term.step == 1 or (term.step == field.cycle and field is not _DAY):
        return False
    return len(term.values) == 1 or (term.is_endless and term.step * 2 > field.cycle)
