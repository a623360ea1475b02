"""Rate limits: how many jobs with one key may start in a period."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from forj.core.controls.base import Limit, to_flag, to_interval, to_size
from forj.core.controls.templates import check_template
from forj.core.durations import Duration, format_duration, to_millis
from forj.core.env import Env


@dataclass(frozen=True, init=False)
class Rate:
    """Start at most `limit` jobs with this key in any period of length `per`, across all workers.

        @forj.job("emails:send", limits=(forj.Rate("smtp", 100, per="1m"),))

    Braces in `key` name fields of the payload. Each tenant has its own count, unless it is
    `shared`, as for an outside API's quota. Retries count as starts. A job that has to wait holds
    no slot and spends no attempt.
    """

    key: str
    limit: int
    per: float
    shared: bool

    def __init__(
        self, key: str, limit: int | Env, *, per: Duration | Env, shared: bool = False
    ) -> None:
        limit = to_size(limit, "limit")
        vars(self).update(
            key=check_template(key),
            limit=limit,
            per=to_interval(per, "per"),
            shared=to_flag(shared, "shared"),
        )


class RateLimit(Limit):
    """`r/<period>/<tenant>/<key>=<limit>`"""

    kind = "r"
    label = "rate"
    declared_by = Rate
    holds_slot = False

    @classmethod
    def of(cls, declared: Rate, tenant: str | None, name: str) -> Self:
        return cls.keyed(
            str(to_millis(declared.per)), tenant=tenant, name=name, number=declared.limit
        )

    @staticmethod
    def describe(declared: Rate) -> str:
        return f"{declared.limit:,} in any {format_duration(declared.per)}"

    @cached_property
    def period(self) -> int:
        return int(self.parts[0])
