"""Floating limits: concurrency limits whose size the application works out as it runs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from forj.core.controls.base import Limit, to_flag, to_interval, to_size
from forj.core.controls.templates import check_template
from forj.core.durations import Duration, format_duration
from forj.core.env import Env


@dataclass(frozen=True, init=False)
class FloatingSpec:
    """A `Floating` without its function, as the generated manifest holds it."""

    key: str
    default: int
    every: float
    shared: bool

    def __init__(
        self, *, key: str, default: int | Env, every: Duration | Env, shared: bool = False
    ) -> None:
        size, period = to_size(default, "default"), to_interval(every, "every")
        vars(self).update(
            key=check_template(key), default=size, every=period, shared=to_flag(shared, "shared")
        )


@dataclass(frozen=True, init=False)
class Floating:
    """A concurrency limit that starts at `default`, and that `refresh` resizes `every` so often.

        def seats(key: str, current: int, plans: Plans) -> int: ...

        @forj.job("crm:sync", limits=(forj.Floating("org:{org_id}", default=2, refresh=seats),))

    `refresh` is a module-level function. Its `str` parameter gets the key, its `int` parameter the
    current limit, and the others are injected. If it raises, the limit stays as it was. Each
    tenant has its own count, unless it is `shared`.
    """

    spec: FloatingSpec
    refresh: Callable[..., int | Awaitable[int]] = field(compare=False)

    def __init__(
        self,
        key: str,
        *,
        default: int | Env,
        refresh: Callable[..., int | Awaitable[int]],
        every: Duration | Env = "1m",
        shared: bool = False,
    ) -> None:
        spec = FloatingSpec(key=key, default=default, every=every, shared=shared)
        vars(self).update(spec=spec, refresh=refresh)


class FloatingValue(NamedTuple):
    """The key-value entry of a floating limit. Stores read only its first number."""

    limit: int
    refresh_at: int = 0
    failures: int = 0
    refreshed_at: int = 0

    def __str__(self) -> str:
        return " ".join(map(str, self))


class FloatingLimit(Limit):
    """`f/<declared key>/<tenant>/<key>=<default>`"""

    kind = "f"
    label = "floating"
    declared_by = FloatingSpec

    @classmethod
    def of(cls, declared: FloatingSpec, tenant: str | None, name: str) -> Self:
        return cls.keyed(declared.key, tenant=tenant, name=name, number=declared.default)

    @staticmethod
    def describe(declared: FloatingSpec) -> str:
        every = format_duration(declared.every)
        return f"{declared.default:,} at once to begin with, refreshed every {every}"

    @property
    def declared_key(self) -> str:
        return self.parts[0]

    def size_in_force(self, entry: str | None, enqueued_at: int) -> int:
        return int(entry.split()[0]) if entry else self.number

    def value(self, entry: str | None) -> FloatingValue:
        """Read the limit's key-value entry, which is missing until its first refresh."""
        return FloatingValue(*map(int, entry.split())) if entry else FloatingValue(self.number)
