"""Options whose values are set at deploy time, by environment variables.

An `Env` sits in a job's declaration where its value belongs. When the settings load, `resolve`
puts the value in its place, so nothing past `Settings.app` ever meets one.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, is_dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

from forj.core.errors import InvalidOption
from forj.core.quoting import quoted

T = TypeVar("T")


@dataclass(frozen=True, init=False)
class Env:
    """A number, a duration, a cron expression or a time zone that is set at deploy time.

    It is read from the environment or `.env` when a worker, a command or a client starts. A bad
    value is a `ConfigError` that names the variable. `bin/app about` lists the values in force.
    A schedule does not fire if one of its variables is `off`.

    Example:
        ```python
        @forj.job(
            "billing:sync",
            retries=forj.Env("SYNC_RETRIES", default=5),
            schedule=forj.Cron(forj.Env("SYNC_CRON", default="5 * * * *")),
        )
        ```

    Args:
        name: The variable's name.
        default: The value if it is unset or empty. Without one, the variable is required.
    """

    name: str
    default: float | str | None
    check: Callable[[Any], object] | None = field(compare=False, repr=False)  # of its place

    def __init__(self, name: str, *, default: float | str | timedelta | None = None) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise InvalidOption(
                f'{quoted(name)} is no name for a variable; use one like "SYNC_CRON"'
            )
        if isinstance(default, timedelta):
            default = default.total_seconds()
        if not isinstance(default, int | float | str | None):
            raise InvalidOption(f"the default of {name} must be a number or text")
        vars(self).update(name=name, default=default, check=None)

    def __str__(self) -> str:
        return f"${self.name}"

    def __format__(self, spec: str) -> str:
        return str(self)  # where a number would have been written, as in f"{limit:,}"


def from_env(name: str, *, default: float | str | None = None) -> Any:
    """An `Env` for a manifest, in a field whose type is that of the resolved value."""
    return Env(name, default=default)


def check_or_defer(value: object, check: Callable[[Any], T]) -> T:
    """Check an option. An `Env` has its default checked now, and its value when that is known."""
    if not isinstance(value, Env):
        return check(value)
    if value.default is not None:
        check(value.default)
    placed = Env(value.name, default=value.default)
    vars(placed).update(check=check)
    return cast(T, placed)


def variables_in(value: object) -> Iterator[Env]:
    """Each `Env` in an option's value."""
    if isinstance(value, Env):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from variables_in(item)
    elif is_dataclass(value):
        yield from variables_in(tuple(vars(value).values()))


def resolve(value: Any, read: Callable[[Env], object]) -> Any:
    """An option's value, with what `read` gives for each `Env` in it."""
    if isinstance(value, Env):
        return read(value)
    if not any(variables_in(value)):
        return value
    if isinstance(value, tuple):
        return tuple(resolve(item, read) for item in value)
    return type(value)(**{name: resolve(part, read) for name, part in vars(value).items()})
