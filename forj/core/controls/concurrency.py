"""Concurrency limits: how many jobs with one key may run at once."""

from dataclasses import dataclass
from typing import Self

from forj.core.controls.base import Limit, to_flag, to_size
from forj.core.controls.templates import check_template
from forj.core.env import Env


@dataclass(frozen=True, init=False)
class Concurrency:
    """Run at most `limit` jobs with this key at once, across all workers.

        @forj.job("reports:build", limits=(forj.Concurrency("user:{user_id}", 2),))

    Braces in `key` name fields of the payload. Each tenant has its own count, unless it is
    `shared`. A job that has to wait holds no slot and spends no attempt.
    """

    key: str
    limit: int
    shared: bool

    def __init__(self, key: str, limit: int | Env, *, shared: bool = False) -> None:
        size = to_size(limit, "limit")
        vars(self).update(key=check_template(key), limit=size, shared=to_flag(shared, "shared"))


class ConcurrencyLimit(Limit):
    """`c/<tenant>/<key>=<limit>`"""

    kind = "c"
    label = "concurrency"
    declared_by = Concurrency

    @classmethod
    def of(cls, declared: Concurrency, tenant: str | None, name: str) -> Self:
        return cls.keyed(tenant=tenant, name=name, number=declared.limit)

    @staticmethod
    def describe(declared: Concurrency) -> str:
        return f"{declared.limit:,} at once"
