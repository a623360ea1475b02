"""Controls: what a store must enforce for a job, beyond its place in line.

Each kind has one module here, with the declaration that users write and the `Control` that a
dispatch makes of it. It has one more in `drivers/sql/controls/`, and one in
`drivers/redis/lua/controls/`. docs/architecture.md shows how to add a kind.

A job's controls are stored as one word, such as `u/9f86d081=0,c/acme/user:7=2`.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import TypeAlias

from forj.core.controls.base import Control, Limit
from forj.core.controls.concurrency import Concurrency, ConcurrencyLimit
from forj.core.controls.continuation import Continues
from forj.core.controls.debounce import DebounceKey
from forj.core.controls.expiry import Expiry
from forj.core.controls.floating import Floating, FloatingLimit, FloatingSpec
from forj.core.controls.ordered import Ordered, OrderedKey
from forj.core.controls.pause import TenantPause
from forj.core.controls.rate import Rate, RateLimit
from forj.core.controls.unique import UniqueKey
from forj.core.errors import InvalidOption

MAX_LIMITS = 16  # of one job

LimitSpec: TypeAlias = Concurrency | Rate | FloatingSpec | Ordered

_KINDS: dict[str, type[Control]] = {
    each.kind: each
    for each in (
        *(ConcurrencyLimit, RateLimit, FloatingLimit, OrderedKey),
        *(UniqueKey, DebounceKey, Expiry, Continues, TenantPause),
    )
}
_LIMITS = {each.declared_by: each for each in _KINDS.values() if issubclass(each, Limit)}


def limit_type(spec: LimitSpec) -> type[Limit]:
    """The control that enforces a declared limit."""
    return _LIMITS[type(spec)]


def describe_limit(spec: LimitSpec) -> str:
    text = limit_type(spec).describe(spec)
    return f"{text}, for all tenants together" if spec.shared else text


def to_limits(value: object) -> tuple[LimitSpec, ...]:
    """Check a job's `limits=` option."""
    if not isinstance(value, tuple | list) or len(value) > MAX_LIMITS:
        raise InvalidOption(f"limits must be a tuple of at most {MAX_LIMITS}: write limits=(one,)")
    specs = tuple(limit.spec if isinstance(limit, Floating) else limit for limit in value)
    if not all(type(spec) in _LIMITS for spec in specs):
        names = ", ".join(f"forj.{limit.label.title()}" for limit in _LIMITS.values())
        raise InvalidOption(f"limits must hold values of these classes: {names}")
    return specs


def encode_controls(controls: Iterable[Control]) -> str:
    return ",".join(map(str, controls))


@lru_cache(maxsize=1_024)
def decode_controls(text: str) -> tuple[Control, ...]:
    return tuple(map(decode_control, text.split(","))) if text else ()


def decode_control(text: str) -> Control:
    key, _, number = text.rpartition("=")
    return control_with_key(key, int(number))


def control_with_key(key: str, number: int = 0) -> Control:
    """A kind that this build does not know comes back as a plain `Control`, which stores refuse."""
    return _KINDS.get(key.partition("/")[0], Control)(key, number)
