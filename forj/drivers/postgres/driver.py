"""The SQL driver on Postgres."""

from collections.abc import Sequence
from functools import partial

from forj.drivers.formats import FORMAT_VERSION
from forj.drivers.postgres.database import ENTER_UNLOCKED, PostgresDatabase
from forj.drivers.postgres.dialect import PostgresPages, PostgresQueue
from forj.drivers.postgres.job_queue import PostgresJobQueue, PostgresKeyValueStore
from forj.drivers.postgres.pool import Pool
from forj.drivers.postgres.push import decode_duplicates, encode_jobs
from forj.drivers.postgres.schema import in_schema
from forj.drivers.protocol import Clock
from forj.drivers.protocol.inspection import Inspector
from forj.drivers.protocol.jobs import Duplicate, JobQueue, NewJob
from forj.drivers.protocol.kv import KeyValueStore
from forj.drivers.sql.driver import SqlDriver
from forj.drivers.sql.inspector import SqlInspector
from forj.drivers.urls import StoreUrl

# Whether the schema is there; then what tells one database from every other, and any role may read.
_IDENTITY = (
    "SELECT concat_ws(' ', EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}'), "
    "extract(epoch FROM pg_postmaster_start_time()), current_database())"
)
# Bytes in and hex out, so that neither the connection's encoding nor its adapters matter.
_PUSH_IN_TRANSACTION = (
    "SELECT encode(convert_to(forj.push(convert_from(%(queue)s, 'UTF8'), "
    f"CAST(convert_from(%(rows)s, 'UTF8') AS jsonb), %(data)s, forj.clock({FORMAT_VERSION})), "
    "'UTF8'), 'hex')"
)

_RISKS = {
    "fsync": "a power cut can lose jobs",
    "synchronous_commit": "a crash can lose the last jobs that were dispatched",
    "autovacuum": "the queue's tables grow, and claims slow down, until someone vacuums them",
}


class PostgresDriver(SqlDriver):
    """It is also `Transactional`."""

    database: PostgresDatabase
    queue_class = PostgresQueue
    known_identity: str | None = None

    def __init__(self, url: StoreUrl, clock: Clock | None = None) -> None:
        self.pool = Pool(url)
        self.identity_sql = _IDENTITY.format(schema=self.pool.schema)
        super().__init__(PostgresDatabase(self.pool, clock))

    def jobs(self, queue: str) -> JobQueue:
        return PostgresJobQueue(partial(self.open, queue), self.database, queue)

    def kv(self, queue: str) -> KeyValueStore:
        return PostgresKeyValueStore(partial(self.open, queue), self.database.now)

    def inspector(self, queue: str) -> Inspector:
        return SqlInspector(partial(self.open, queue), self.database.now, PostgresPages)

    def check(self, queue: str) -> list[str]:
        super().check(queue)
        sql = f"SELECT {', '.join(['current_setting(?)'] * len(_RISKS))}"
        values = self.database.call((sql, list(_RISKS)))
        warnings = [
            f"{self.pool.name} has {setting} = off, so {risk}; set it to on"
            for (setting, risk), value in zip(_RISKS.items(), values, strict=True)
            if value == "off"
        ]
        if pending := self.database.format_status().pending:
            warnings.append(
                f"{self.pool.name} lacks this build's version of {', '.join(pending)}; "
                "run `bin/app queue:migrate`"
            )
        return warnings

    def recognises(self, identity: str) -> bool:
        (own,) = self.database.call(ENTER_UNLOCKED, (self.identity_sql, ()))
        self.known_identity = own
        return bool(own.partition(" ")[2] == identity.partition(" ")[2])

    def push_sql(self, queue: str, jobs: Sequence[NewJob]) -> tuple[str, dict[str, object]]:
        rows, data = encode_jobs(jobs, pins_existing=True)
        values: dict[str, object] = {"queue": queue.encode(), "rows": rows.encode(), "data": data}
        return in_schema(_PUSH_IN_TRANSACTION, self.pool.schema), values

    def read_duplicates(self, answer: str) -> dict[int, Duplicate]:
        return decode_duplicates(bytes.fromhex(answer).decode())
