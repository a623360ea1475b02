"""The `Driver` that SQLite's and Postgres's drivers extend."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from forj.drivers.formats import FormatStatus, Report
from forj.drivers.protocol.inspection import Inspector
from forj.drivers.protocol.jobs import JobQueue
from forj.drivers.protocol.journal import Journals
from forj.drivers.protocol.kv import KeyValueStore
from forj.drivers.sql.database import Access, Database, NoStore
from forj.drivers.sql.inspector import SqlInspector
from forj.drivers.sql.job_queue import SqlJobQueue
from forj.drivers.sql.journals import SqlJournals
from forj.drivers.sql.kv import SqlKeyValueStore
from forj.drivers.sql.open_queue import OpenQueue

# A queue that has never held a job has no counts, but may have entries, such as schedules. There
# can be very many of those, so this seeks from each queue's to the next queue's.
_QUEUES = """
WITH RECURSIVE with_entries (queue) AS (
    SELECT min(queue) FROM forj_notes
    UNION ALL
    SELECT (SELECT min(note.queue) FROM forj_notes AS note WHERE note.queue > with_entries.queue)
    FROM with_entries WHERE queue IS NOT NULL
)
SELECT queue FROM with_entries WHERE queue IS NOT NULL UNION SELECT queue FROM forj_counts
"""


class SqlDriver:
    queue_class = OpenQueue

    def __init__(self, database: Database) -> None:
        self.database = database

    def jobs(self, queue: str) -> JobQueue:
        return SqlJobQueue(partial(self.open, queue))

    def kv(self, queue: str) -> KeyValueStore:
        return SqlKeyValueStore(partial(self.open, queue), self.database.now)

    def journals(self, queue: str) -> Journals:
        return SqlJournals(partial(self.open, queue), self.database.now)

    def inspector(self, queue: str) -> Inspector:
        return SqlInspector(partial(self.open, queue), self.database.now)

    def queues(self) -> list[str]:
        with suppress(NoStore), self.database.transaction("read") as transaction:
            rows = transaction.query(_QUEUES)
            return sorted(name for (name,) in rows)
        return []

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None:
        self.database.listen(queues, wake, stop)

    def check(self, queue: str) -> list[str]:
        with self.open(queue, "write"):
            return []

    def format_status(self, queues: Sequence[str]) -> FormatStatus:
        return self.database.format_status()

    def migrate(self, queues: Sequence[str], report: Report) -> None:
        self.database.migrate(report)

    def close(self) -> None:
        self.database.close()

    @contextmanager
    def open(self, queue: str, access: Access) -> Iterator[OpenQueue]:
        with self.database.transaction(access, queue) as transaction:
            opened = self.queue_class(transaction, queue)
            yield opened
            opened.jobs.finish()
