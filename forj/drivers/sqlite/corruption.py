"""Finds that a SQLite file is damaged, and says so to every process that uses it.

SQLite notices damage only in the pages that it reads, so a producer could go on storing jobs that
no worker can reach. Whoever finds damage leaves a marker beside the file, which all writers heed.
"""

import sqlite3
from pathlib import Path

from forj.core.errors import StoreCorrupt


def marker_of(database: Path) -> Path:
    return Path(f"{database}-corrupt")


def is_corruption(error: Exception) -> bool:
    return error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def error_code(error: Exception) -> int:
    """SQLite's primary result code, or 0."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def check(connection: sqlite3.Connection, *, indexes_too: bool) -> None:
    """Reads the whole file, and raises at the first damage as any statement would."""
    pragma = "integrity_check" if indexes_too else "quick_check"
    ((verdict,),) = connection.execute(f"PRAGMA {pragma}(1)").fetchall()
    if verdict != "ok":
        error = sqlite3.DatabaseError(verdict.splitlines()[-1])
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise error


def corrupt(database: Path, cause: Exception) -> StoreCorrupt:
    return StoreCorrupt(
        f"the SQLite queue at {database} is corrupt, or is no database ({cause}); stop every "
        "process that uses it, run `bin/app queue:recover` or restore a backup, and start them "
        "again"
    )
