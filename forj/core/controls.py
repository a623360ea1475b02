"""What a store must know of a job beyond its place in line: uniqueness, limits and follow-ups.

They are stored as one word of comma-separated terms, since Lua reads them on every transition:

    u/<digest>=<window>                     unique; for a window of 0, see `Term.started_key`
    c/<tenant>/<key>=<limit>                concurrency
    f/<template>/<tenant>/<key>=<default>   floating concurrency
    r/<period>/<tenant>/<key>=<limit>       rate
    relay=0                                 its ending must be relayed to a chain or a batch

Users' text is percent-encoded, and times are milliseconds.
"""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from forj.core.durations import to_millis
from forj.core.limits import Concurrency, LimitSpec, Rate


class Term(NamedTuple):
    key: str
    number: int

    def __str__(self) -> str:
        return f"{self.key}={self.number}"

    @property
    def is_rate(self) -> bool:
        return self.key.startswith("r/")

    @property
    def is_floating(self) -> bool:
        return self.key.startswith("f/")

    @property
    def is_unique(self) -> bool:
        return self.key.startswith("u/")

    @property
    def started_key(self) -> str:
        """Names the note of a unique job that has started, and has not ended.

        Until it starts, such a job has the note `key`, which makes its twins duplicates. Then it
        gives that up, so that one successor can be stored, and that waits for this note to go.
        """
        return f"{self.key}/started"

    @property
    def parts(self) -> list[str]:
        return [unquote(part) for part in self.key.split("/")[1:]]

    @property
    def period(self) -> int:
        return int(self.parts[0])


RELAY = Term("relay", 0)


class FloatingValue(NamedTuple):
    """A floating limit's note. The store reads its first word."""

    limit: int
    refresh_at: int = 0
    failures: int = 0
    refreshed_at: int = 0

    def __str__(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def of(cls, term: Term, note: str | None) -> "FloatingValue":
        return cls(*map(int, note.split())) if note else cls(term.number)


class Controls(NamedTuple):
    unique: Term | None
    limits: tuple[Term, ...]
    relays: bool

    @property
    def exclusive(self) -> Term | None:
        """Its unique term, if that has no window: two such twins never run side by side."""
        return self.unique if self.unique and not self.unique.number else None


def unique_term(digest: str, window: float | None) -> Term:
    return Term(f"u/{digest}", to_millis(window or 0))


def limit_term(limit: LimitSpec, tenant: str | None, key: str) -> Term:
    place = f"{quote(tenant or '', safe=':')}/{quote(key, safe=':')}"
    if isinstance(limit, Concurrency):
        return Term(f"c/{place}", limit.limit)
    if isinstance(limit, Rate):
        return Term(f"r/{to_millis(limit.per)}/{place}", limit.limit)
    return Term(f"f/{quote(limit.key, safe=':')}/{place}", limit.default)


def format_controls(terms: list[Term]) -> str:
    """Where two templates come to one key, the job takes one slot, under the lower limit."""
    lowest = {term.key: term for term in sorted(terms, reverse=True)}
    return ",".join(map(str, sorted(lowest.values())))


def parse_term(text: str) -> Term:
    key, _, number = text.rpartition("=")
    return Term(key, int(number))


@lru_cache(maxsize=1_024)
def parse_controls(text: str) -> Controls:
    terms = [parse_term(term) for term in text.split(",") if term]
    unique = next((term for term in terms if term.is_unique), None)
    return Controls(unique, tuple(t for t in terms if t not in (unique, RELAY)), RELAY in terms)
