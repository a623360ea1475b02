"""What the SQL driver needs of a database."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from forj.drivers.formats import FormatStatus, Report

# A "durable" commit survives a power cut. Losing a plain "write" only repeats an attempt.
# A "dispatch" is durable too, and is the first to be refused when space runs short.
Access = Literal["read", "write", "durable", "dispatch"]


class NoStore(Exception):
    """A read has found that nothing was ever stored. It has created nothing."""


class Transaction(Protocol):
    now: int

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]: ...

    def execute(self, sql: str, parameters: Sequence[object]) -> None:
        """A change, which may wait to travel with the next query or the commit."""

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def look_up(self, sql: str, queue: str, keys: Collection[str]) -> list[Any]:
        """The row that each key finds, if any. `sql` takes the queue, and tests a key at `{}`."""

    def among(self, seqs: Sequence[int]) -> tuple[str, Sequence[object]]:
        """The SQL that tests the column before it for any of these, and its parameters."""


class Database(Protocol):
    def transaction(self, access: Access, queue: str = "") -> AbstractContextManager[Transaction]:
        """Those that change one queue's jobs go one at a time. A read may raise `NoStore`."""

    def format_status(self) -> FormatStatus: ...

    def migrate(self, report: Report) -> None: ...

    def notify(self, transaction: Transaction, queue: str) -> None:
        """Wake the queue's listeners once the transaction commits."""

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None: ...

    def close(self) -> None: ...
