"""Reads a SQLite database's stamp, and runs the migrations that it lacks."""

import sqlite3
from pathlib import Path

from forj.drivers.causes import failure_keys
from forj.drivers.formats import FORMAT_VERSION, OLDEST_COMPATIBLE, Stamp
from forj.drivers.sql.turns import hash_of

_FOLDER = Path(__file__).parent


def read_stamp(connection: sqlite3.Connection) -> Stamp:
    if not (rows := connection.execute("SELECT * FROM forj_format").fetchall()):
        raise sqlite3.DatabaseError("it does not say which format it has")
    return Stamp.of(*rows[0])


def find_stamp(connection: sqlite3.Connection) -> Stamp | None:
    found = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'forj_format'")
    return read_stamp(connection) if found.fetchall() else None


def migrate(connection: sqlite3.Connection) -> None:
    """In one transaction. The caller keeps other writers out."""
    stamp = find_stamp(connection)
    numbers = range(stamp.format + 1 if stamp else 1, FORMAT_VERSION + 1)
    if numbers:
        files = [f"format-{number}.sql" for number in numbers]
        if 2 in numbers:
            files.insert(numbers.index(2) + 1, "failures.sql")
        restamp = (
            f"UPDATE forj_format SET version = {OLDEST_COMPATIBLE}, latest = {FORMAT_VERSION};"
        )
        run_script(connection, *files, then=restamp)


def run_script(connection: sqlite3.Connection, *files: str, then: str = "") -> None:
    connection.create_function("hash_of", 1, hash_of)
    connection.create_function("cause_key", 2, lambda *job: failure_keys(*map(str, job))[0])
    connection.create_function("message_key", 2, lambda *job: failure_keys(*map(str, job))[1])
    script = "\n".join((_FOLDER / file).read_text(encoding="utf-8") for file in files)
    with connection:  # rolls back after an error
        connection.executescript(f"BEGIN IMMEDIATE; {script} {then} COMMIT;")
