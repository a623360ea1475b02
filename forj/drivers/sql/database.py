"""What the shared SQL needs of a database."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from forj.drivers.formats import FormatStatus, Report

# A "durable" commit survives a power cut. Losing a plain "write" only repeats an attempt.
# A "dispatch" is durable too, and is the first to be refused when space runs short.
Access = Literal["read", "write", "durable", "dispatch"]

FOREVER = 2**62


class NoStore(Exception):
    """A read has found that nothing was ever stored. It has created nothing."""


class Transaction(Protocol):
    now: int
    is_outdated: bool  # whether it reads a store that has yet to be migrated
    seeks_to_seq: bool  # whether comparing a pair that ends in `seq` uses both in an index

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]: ...

    def execute(self, sql: str, parameters: Sequence[object]) -> None:
        """A change, which may wait to travel with the next query or the commit."""

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def look_up(self, sql: str, queue: str, keys: Collection[str]) -> list[Any]:
        """The row that each key finds, if any. `sql` takes the queue, and tests a key at `{}`."""

    def among(self, seqs: Sequence[int]) -> tuple[str, Sequence[object]]:
        """The SQL that tests the column before it for any of these, and its parameters."""

    def notify(self, queue: str) -> None:
        """Wake the queue's listeners once the transaction commits."""


class Database(Protocol):
    def transaction(self, access: Access, queue: str = "") -> AbstractContextManager[Transaction]:
        """Those that change one queue's jobs go one at a time. A read may raise `NoStore`."""

    def now(self) -> int:
        """The time, for a read that has found no store to ask."""

    def format_status(self) -> FormatStatus: ...

    def migrate(self, report: Report) -> None: ...

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None: ...

    def close(self) -> None: ...


class QueueRows:
    """The base of what reads and writes one queue's rows within one transaction."""

    def __init__(self, transaction: Transaction, queue: str) -> None:
        self.transaction = transaction
        self.queue = queue
        self.now = transaction.now

    def read(self, sql: str, *parameters: object) -> list[Any]:
        """The statement's first parameter is the queue, and these are the rest."""
        return self.transaction.query(sql, (self.queue, *parameters))

    def write(self, sql: str, *parameters: object) -> None:
        self.transaction.execute(sql, (self.queue, *parameters))

    def next_due_in(self, table: str) -> int | None:
        ((due_at,),) = self.read(f"SELECT min(due_at) FROM {table} WHERE queue = ?")
        return None if due_at is None else max(int(due_at) - self.now, 0)
