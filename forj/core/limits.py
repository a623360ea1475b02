"""Uniqueness and limits, as declarations state them."""

import re
import string
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

from forj.core.bounds import check_count, check_key
from forj.core.durations import Duration, to_seconds
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted

MAX_LIMIT = 1_000_000
MAX_LIMITS = 16  # of one job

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


def _template(key: object) -> str:
    parse_template(checked := check_key(key, "a limit's key"))
    return checked


def _period(value: Duration, what: str) -> float:
    if (seconds := to_seconds(value, what)) < 0.001:
        raise InvalidOption(f"{what} must be at least 1ms, not {quoted(value)}")
    return seconds


@dataclass(frozen=True, init=False)
class Unique:
    """One such job at a time: by the fields `by`, or else by the whole payload.

    It holds until the job ends or, with a `window`, for that long after its dispatch.
    """

    by: tuple[str, ...]
    window: float | None

    def __init__(self, *, by: tuple[str, ...] = (), window: Duration | None = None) -> None:
        if not isinstance(by, tuple | list):
            raise InvalidOption(
                f'by must be a tuple of field names, such as ("user_id",), not {quoted(by)}'
            )
        names = tuple(".".join(field_path(name)) for name in by)
        vars(self).update(by=names, window=None if window is None else _period(window, "window"))


@dataclass(frozen=True, init=False)
class Concurrency:
    """At most `limit` jobs with this key run at once. The key is a template over the payload."""

    key: str
    limit: int

    def __init__(self, key: str, limit: int) -> None:
        vars(self).update(key=_template(key), limit=check_count(limit, "limit", 1, MAX_LIMIT))


@dataclass(frozen=True, init=False)
class Rate:
    """At most `limit` jobs with this key start in any period of the length `per`."""

    key: str
    limit: int
    per: float

    def __init__(self, key: str, limit: int, *, per: Duration) -> None:
        limit = check_count(limit, "limit", 1, MAX_LIMIT)
        vars(self).update(key=_template(key), limit=limit, per=_period(per, "per"))


@dataclass(frozen=True, kw_only=True)
class FloatingSpec:
    """A `Floating` without its function, as a manifest holds it."""

    key: str
    default: int
    every: float


@dataclass(frozen=True, init=False)
class Floating:
    """A concurrency limit that starts at `default`, and that `refresh` sets anew `every` so often.

    `refresh` is a module-level function. Its `str` parameter gets the key, its `int` parameter the
    current limit, and the others are injected.
    """

    spec: FloatingSpec
    refresh: Callable[..., int | Awaitable[int]] = field(compare=False)

    def __init__(
        self,
        key: str,
        *,
        default: int,
        refresh: Callable[..., int | Awaitable[int]],
        every: Duration = "1m",
    ) -> None:
        default = check_count(default, "default", 1, MAX_LIMIT)
        spec = FloatingSpec(key=_template(key), default=default, every=_period(every, "every"))
        vars(self).update(spec=spec, refresh=refresh)


LimitSpec: TypeAlias = Concurrency | Rate | FloatingSpec


def to_unique(value: object) -> Unique | None:
    if not isinstance(value, bool | Unique):
        raise InvalidOption(f"unique must be True, False or forj.Unique(...), not {quoted(value)}")
    return value if isinstance(value, Unique) else Unique() if value else None


def to_limits(value: object) -> tuple[LimitSpec, ...]:
    if not isinstance(value, tuple | list) or len(value) > MAX_LIMITS:
        raise InvalidOption(f"limits must be a tuple of at most {MAX_LIMITS}: write limits=(one,)")
    if not all(isinstance(limit, Concurrency | Rate | Floating) for limit in value):
        raise InvalidOption("limits must hold forj.Concurrency, forj.Rate or forj.Floating values")
    return tuple(limit.spec if isinstance(limit, Floating) else limit for limit in value)
