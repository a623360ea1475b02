"""Each queue's key-value store, so that schedules, batches and the like are written only once.

The store itself reads three kinds of entry: PAUSED, a unique key's, and a limit's.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from forj.drivers.protocol.jobs import Duplicate, NewJob


class Entry(NamedTuple):
    value: str | None  # None where there is none
    now: int


class Entries(NamedTuple):
    values: list[str | None]
    now: int


class Listing(NamedTuple):
    values: dict[str, str]  # by the rest of each key after the prefix, in the order of those
    now: int


class Swap(NamedTuple):
    """A compare-and-swap of one entry. None stands for no entry."""

    key: str
    old: str | None
    new: str | None
    ttl: int = 0  # 0 is for ever
    remind_in: int = 0  # if set, this key's one `Reminder` falls due after so long
    is_durable: bool = True  # whether it has to survive a failover


class KeyValueStore(ABC):
    @abstractmethod
    def get_many(self, keys: Sequence[str]) -> Entries:
        """Read up to CHUNK_SIZE entries, and the store's clock."""

    @abstractmethod
    def scan(self, prefix: str, after: str, limit: int, backwards: bool = False) -> Listing:
        """The first entries whose keys start with `prefix` and sort after `prefix + after`.

        The prefix starts with LISTED and ends with "/". The order is that of the code points.
        With `backwards` it is the reverse, and an empty `after` begins at the last entry.
        """

    @abstractmethod
    def swap_many(
        self, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None:
        """If every entry still has its `old` value, replace them all and push the jobs, together.

        Returns what `JobQueue.push` does; or None, with nothing changed, if any entry differs.
        """

    def get(self, key: str) -> Entry:
        (value,), now = self.get_many([key])
        return Entry(value, now)

    def swap(self, swap: Swap, jobs: Sequence[NewJob] = ()) -> bool:
        """Returns whether the entry was replaced."""
        return self.swap_many([swap], jobs) is not None

    def now(self) -> int:
        return self.get_many([]).now


def scan_bounds(prefix: str, after: str, backwards: bool) -> tuple[str, str]:
    """The keys that `scan` reads sort between these two."""
    if not backwards:
        return prefix + after, end_of(prefix)
    return prefix, prefix + after if after else end_of(prefix)


def end_of(prefix: str) -> str:
    """The first text that sorts after every key with this prefix."""
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)
