"""Ordered jobs: those with one key run one at a time, in the order of their dispatch."""

from dataclasses import dataclass
from typing import Literal, Self

from forj.core.controls.base import Limit, to_flag
from forj.core.controls.templates import check_template
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted


@dataclass(frozen=True, init=False)
class Ordered:
    """Run the jobs with this key one at a time, in the order of their dispatch.

        @forj.job("webhooks:send", retries=8, limits=(forj.Ordered("endpoint:{endpoint_id}"),))

    A job keeps its place through delays, retries and crashes, whatever the priorities. The jobs
    behind it hold no slot and spend no attempt, and other keys are not delayed.

    Args:
        key: Braces name fields of the payload.
        on_failure: What happens once a job has failed for good. With "continue" the next one runs.
            With "halt" the rest wait until the failed one is retried or forgotten.
        shared: One order for all tenants. Otherwise each has its own.
    """

    key: str
    on_failure: Literal["continue", "halt"]
    shared: bool

    def __init__(
        self,
        key: str,
        *,
        on_failure: Literal["continue", "halt"] = "continue",
        shared: bool = False,
    ) -> None:
        if on_failure not in ("continue", "halt"):
            raise InvalidOption(
                f'on_failure must be "continue" or "halt", not {quoted(on_failure)}'
            )
        shared = to_flag(shared, "shared")
        vars(self).update(key=check_template(key), on_failure=on_failure, shared=shared)


class OrderedKey(Limit):
    """`o/<tenant>/<key>=<0 if a failure halts the key, and 1 if not>`"""

    kind = "o"
    label = "ordered"
    declared_by = Ordered
    has_line = True

    @classmethod
    def of(cls, declared: Ordered, tenant: str | None, name: str) -> Self:
        return cls.keyed(tenant=tenant, name=name, number=int(declared.on_failure == "continue"))

    @staticmethod
    def describe(declared: Ordered) -> str:
        return "one at a time, in order" + (
            "" if declared.on_failure == "continue" else "; halting"
        )

    @property
    def halts(self) -> bool:
        return self.number == 0

    @property
    def size(self) -> int:
        return 1
