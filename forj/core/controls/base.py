"""What all controls have in common, and what all limits have."""

import hashlib
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self
from urllib.parse import quote, unquote

from forj.core.bounds import check_count
from forj.core.durations import Duration, to_period
from forj.core.env import Env, check_or_defer
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted

MAX_LIMIT = 1_000_000
ALL_TENANTS = "*"  # in a key. A tenant's own name never comes to this, since it is percent-encoded.


def to_size(value: int | Env, what: str) -> int:
    return check_or_defer(value, lambda size: check_count(size, what, 1, MAX_LIMIT))


def to_flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidOption(f"{what} must be true or false, not {quoted(value)}")
    return value


def digest_of(identity: object) -> str:
    """A short key for a JSON value that says which jobs are equal."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


def is_shared(key: str) -> bool:
    """Whether a limit's key counts the jobs of all tenants together."""
    return f"/{ALL_TENANTS}/" in key


def to_interval(value: Duration | Env, what: str) -> float:
    return check_or_defer(value, lambda duration: to_period(duration, what))


@dataclass(frozen=True)
class Control:
    """One control of one job, stored as `<key>=<number>`. Jobs with the same key share its state.

    A key is the kind and then its parts, with slashes between them. Users' text is percent-encoded.
    """

    kind: ClassVar[str]
    has_line: ClassVar[bool] = False  # whether the jobs of one key run one by one, in order

    key: str
    number: int

    def __str__(self) -> str:
        return f"{self.key}={self.number}"

    @classmethod
    def from_parts(cls, *parts: str, number: int) -> Self:
        return cls("/".join([cls.kind, *(quote(part, safe=":") for part in parts)]), number)

    @property
    def parts(self) -> list[str]:
        return [unquote(part) for part in self.key.split("/")[1:]]


class Limit(Control, ABC):
    """A control that is declared in `limits=`. Its key ends with a tenant and the user's key."""

    declared_by: ClassVar[type]
    label: ClassVar[str]  # the kind, as operators see it
    holds_slot: ClassVar[bool] = True  # whether a job counts against it for as long as it runs

    @classmethod
    @abstractmethod
    def of(cls, declared: Any, tenant: str | None, name: str) -> Self:
        """The control for one dispatch. `name` is the declared key, with its fields filled in."""

    @staticmethod
    @abstractmethod
    def describe(declared: Any) -> str:
        """What a declaration allows, in words."""

    @classmethod
    def keyed(cls, *parts: str, tenant: str | None, name: str, number: int) -> Self:
        """`tenant` is None for a shared limit, and empty for a job that has none."""
        head, _, last = cls.from_parts(*parts, name, number=number).key.rpartition("/")
        owner = ALL_TENANTS if tenant is None else quote(tenant, safe=":")
        return cls(f"{head}/{owner}/{last}", number)

    @property
    def tenant(self) -> str | None:
        return None if is_shared(self.key) else self.parts[-2] or None

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def size(self) -> int:
        return self.number

    def size_in_force(self, entry: str | None, enqueued_at: int) -> int:
        """For a job that was dispatched then. `entry` is the key's key-value entry.

        After a deploy, that is "<size> <as of when>", and overrules the sizes of older jobs.
        """
        if entry is None:
            return self.size
        size, revised_at = map(int, entry.split())
        return size if enqueued_at <= revised_at else self.size
