"""The outbox table, as each database library presents it. Times are milliseconds."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

TABLE_NAME = "forj_outbox"
ID_LENGTH = 32
NAME_LENGTH = 255

PAGE_SIZE = 50  # the most rows that one statement names
HOLD = 5_000  # sweeps leave a row alone for this long after it is written or claimed


class Row(NamedTuple):
    """One row of the table. The fields are its columns."""

    id: str  # sorts in the order of writing
    app: str
    queue: str  # the logical name
    held_until: int
    body: str


class Backlog(NamedTuple):
    """The rows that wait for one queue."""

    app: str
    queue: str
    rows: int
    earliest_hold: int


class Period(NamedTuple):
    """A row is held while its `held_until` is in this period, both ends included."""

    start: int
    end: int


class Table(Protocol):
    """Blocking. Each call is a short transaction, so no lock is held while a store is called."""

    name: str  # of its database, for the log

    def backlogs(self) -> list[Backlog]:
        """Count the rows of each app and queue."""

    def free_ids(self, app: str, queue: str, after: str, held: Period) -> list[str]:
        """The next PAGE_SIZE ids, in order, of a queue's rows that are not held."""

    def claim(self, ids: Sequence[str], held: Period, until: int) -> list[Row]:
        """Hold those of these rows that are still not held, and return them in order."""

    def delete(self, ids: Sequence[str]) -> None:
        """Remove rows, if they are still there."""

    def release(self) -> None:
        """Between sweeps: give back the calling thread's connection, if it is from a pool."""

    def close(self) -> None:
        """Let go of the calling thread's connection. The table reconnects if it is used again."""
