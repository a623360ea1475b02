"""Runs the shared SQL on Postgres, and carries wake-ups."""

import itertools
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any

from forj.core.durations import now_millis
from forj.drivers.formats import FORMAT_VERSION, FormatStatus, Report
from forj.drivers.postgres import migrations
from forj.drivers.postgres.bulk import merged
from forj.drivers.postgres.pool import Pool
from forj.drivers.postgres.schema import in_schema, quote
from forj.drivers.postgres.session import BEGIN, COMMIT, Session, Statement
from forj.drivers.protocol import Clock
from forj.drivers.sql.database import Access, Transaction

ENTER = f"forj.enter(?, {FORMAT_VERSION}, ?)"  # takes the queue, and how to lock it
ENTER_UNLOCKED: Statement = (f"SELECT {ENTER}", ("", "none"))

_BEGIN_READ = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ())

# Of commits that overlap only the first notifies, so a listener looks again after these pauses.
_ECHOES = (0.025, 0.25)
_STOP_CHECK = 0.1
_PING_INTERVAL = 10.0
_POOLED_POLL_INTERVAL = 0.5


@lru_cache(maxsize=1_024)
def _translate(sql: str, schema: str) -> str:
    """From the shared SQL's `?` and `forj_jobs` to Postgres's `$1` and `forj.jobs`."""
    numbers = itertools.count(1)
    numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
    # A `forj_` after a quote is left alone: there it begins the name of a user's schema.
    return in_schema(re.sub(r"""(?<![\w'"])forj_""", "forj.", numbered), schema)


class _Transaction:
    seeks_to_seq = True

    now: int

    def __init__(self, session: Session, schema: str, opening: list[Statement]) -> None:
        self._session = session
        self._schema = schema
        self._unsent = opening
        self.is_outdated = not session.is_schema_current

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        statements, self._unsent = [*merged(self._unsent), (sql, parameters)], []
        translated = [(_translate(each, self._schema), values) for each, values in statements]
        return self._session.run(translated)[-1]

    def execute(self, sql: str, parameters: Sequence[object]) -> None:
        self._unsent.append((sql, parameters))

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._unsent += zip(itertools.repeat(sql), rows)

    def look_up(self, sql: str, queue: str, keys: Collection[str]) -> list[Any]:
        # Not `= ANY`, for which a plan made while the table was small reads the whole queue.
        one = sql.format("= wanted")
        each = f"SELECT found.* FROM unnest(?::text[]) AS wanted, LATERAL ({one} LIMIT 1) AS found"
        return self.query(each, (list(keys), queue)) if keys else []

    def among(self, seqs: Sequence[int]) -> tuple[str, Sequence[object]]:
        return "= ANY(?)", [list(seqs)]

    def notify(self, queue: str) -> None:
        self.execute("SELECT forj.wake(?)", (queue,))


class PostgresDatabase:
    def __init__(self, pool: Pool, clock: Clock | None) -> None:
        self._pool = pool
        self._clock = clock

    @contextmanager
    def transaction(self, access: Access, queue: str = "") -> Iterator[Transaction]:
        with self._pool.session() as session:
            self._pool.prepare(session, writes=access != "read")
            opening = self._opening(_BEGIN_READ if access == "read" else BEGIN)
            transaction = _Transaction(session, self._pool.schema, opening)
            # A dispatch may have to wait for a duplicate, so it takes the queue's lock after that.
            lock = "none" if access in ("read", "dispatch") else "alone"
            ((transaction.now,),) = transaction.query(f"SELECT {ENTER}", (queue, lock))
            yield transaction
            transaction.query(*COMMIT)

    def call(self, *statements: Statement) -> list[Any]:
        """A whole transaction that may write, in one round trip. Returns its last row."""
        schema = self._pool.schema
        translated = [(_translate(sql, schema), parameters) for sql, parameters in statements]
        with self._pool.session() as session:
            self._pool.prepare(session, writes=True)
            answers = session.run([*self._opening(BEGIN), *translated, COMMIT])
        last_rows = next(filter(None, reversed(answers)))
        return list(last_rows[-1])

    def now(self) -> int:
        return (self._clock or now_millis)()

    def format_status(self) -> FormatStatus:
        with self._pool.session() as session:
            if stamp := migrations.find_stamp(session, self._pool.schema):
                stamp.refuse_if_too_new(self._pool.name)
            return FormatStatus(stamp, migrations.find_pending(session, self._pool.schema, stamp))

    def migrate(self, report: Report) -> None:
        with self._pool.session() as session:
            migrations.migrate(session, self._pool.schema, report)

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None:
        with self._pool.translating(), closing(self._pool.connect()) as session:
            if not session.is_pooled:
                self._hear(session, queues, wake, stop)
        # Behind a pooler LISTEN does not work, so the workers are woken at intervals instead.
        while not stop.wait(_POOLED_POLL_INTERVAL):
            for queue in queues:
                wake(queue)

    def close(self) -> None:
        self._pool.close()

    def _opening(self, begin: Statement) -> list[Statement]:
        if self._clock is None:
            return [begin]
        return [begin, ("SELECT set_config('injected.now', $1, true)", (self._clock(),))]

    def _hear(
        self,
        session: Session,
        queues: Sequence[str],
        wake: Callable[[str], None],
        stop: threading.Event,
    ) -> None:
        listen = (f"LISTEN {quote(in_schema('forj.wake', self._pool.schema))}", ())
        due = {queue: [0.0] for queue in queues}  # at once, for what came while nobody listened
        ping_at = 0.0
        while not stop.is_set():
            if (now := time.monotonic()) >= ping_at:
                session.run([listen])  # saying it again shows that the server is still there
                ping_at = now + _PING_INTERVAL
            for queue, times in due.items():
                if times and times[0] <= now:
                    due[queue] = [at for at in times if at > now]
                    wake(queue)
            wait = min([_STOP_CHECK, *(times[0] - now for times in due.values() if times)])
            for queue in due.keys() & session.notifications(wait):
                heard_at = time.monotonic()
                due[queue] = [heard_at + pause for pause in (0.0, *_ECHOES)]
