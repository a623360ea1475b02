"""Finds how far a Postgres schema is behind this build, and brings it up to date."""

import json
import time
from contextlib import suppress

import psycopg

from forj.drivers.formats import FORMAT_VERSION, Report, Stamp, pending_migrations
from forj.drivers.postgres.schema import function_bodies, in_schema, migration
from forj.drivers.postgres.session import BEGIN, COMMIT, Session

_STAMP = "SELECT to_jsonb(stamp)::text FROM forj.format AS stamp"
_FUNCTIONS = (
    "SELECT proname::text, prosrc FROM pg_proc "
    "WHERE pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1)"
)
_SETTINGS = (
    # All who want a table line up behind a migration that waits for it, so it soon steps back.
    "SET LOCAL lock_timeout = '500ms'",
    "SET LOCAL statement_timeout = 0",
    # So that one which is killed, or freezes, lets go of its locks.
    "SET LOCAL idle_in_transaction_session_timeout = '10s'",
    "SET LOCAL client_connection_check_interval = '1s'",
)
_PAUSE_FOR_OTHERS = 1.0


def find_stamp(session: Session, schema: str) -> Stamp | None:
    try:
        (((text,),),) = session.run([(in_schema(_STAMP, schema), ())])
    except psycopg.errors.UndefinedTable:
        return None
    stored = json.loads(text)
    return Stamp.of(stored["version"], stored.get("latest"))


def find_pending(session: Session, schema: str, stamp: Stamp | None) -> list[str]:
    """A function can be mended with no new format, so each is compared with this build's."""
    if stamp is None or stamp.format != FORMAT_VERSION:
        return pending_migrations(stamp)
    stored = dict(session.run([(_FUNCTIONS, (schema,))])[0])
    return [
        f"the function {name}"
        for name, body in function_bodies(schema).items()
        if stored.get(name, "").split() != body.split()
    ]


def create(session: Session, schema: str) -> None:
    session.run([BEGIN, (migration(schema, only_creates=True), ()), COMMIT])


def migrate(session: Session, schema: str, report: Report) -> None:
    """In one transaction, which is tried until it gets its locks."""
    began = time.monotonic()

    def say(doing: str) -> None:
        report(f"{doing} ({time.monotonic() - began:.0f}s)")

    statements = [BEGIN, *((sql, ()) for sql in (*_SETTINGS, migration(schema)))]
    while True:
        with suppress(psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            session.run(statements, on_silence=lambda: say("still migrating"))
            session.run([COMMIT], on_silence=lambda: say("committing"))
            return
        session.run([("ROLLBACK", ())])
        say("waiting for a transaction that uses forj's tables to end")
        time.sleep(_PAUSE_FOR_OTHERS)
