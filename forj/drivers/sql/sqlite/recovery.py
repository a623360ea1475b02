"""Copies what can still be read of a corrupt SQLite file into a new one, which takes its place.

SQLite's own `.recover` is no help: most distributions build it without what that needs.
"""

import shutil
import sqlite3
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from forj.core.errors import StoreCorrupt
from forj.core.records import decode_header
from forj.drivers.labels import labels_of
from forj.drivers.sql.sqlite import corruption, schema
from forj.drivers.sql.sqlite.locks import WriteLock
from forj.drivers.sql.sqlite.memory import LOCK_TIMEOUT

# The others only count or index these.
_TABLES = ("forj_jobs", "forj_bodies", "forj_notes", "forj_chores", "forj_taken_ids")
_LAST_ROWID = 2**62


class Recovery(NamedTuple):
    recovered: int  # jobs and messages
    lost: int  # as far as the damaged file still tells
    damaged_copy: Path


def recover(path: Path) -> Recovery | None:
    """None if the file is sound, or is not there."""
    if not path.exists():
        return None
    new_path, kept = Path(f"{path}-recovered"), Path(f"{path}-damaged-{time.time():.0f}")
    with closing(WriteLock(path)) as lock, lock.held(LOCK_TIMEOUT):
        with closing(sqlite3.connect(path)) as damaged:
            if _is_sound(damaged, path):
                return None
            new_path.unlink(missing_ok=True)
            with closing(sqlite3.connect(new_path)) as new:
                recovered, known = _salvage(damaged, new)
        shutil.copymode(path, new_path)
        shutil.copy(path, kept)
        for suffix in ("-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").rename(f"{kept}{suffix}")
        new_path.replace(path)
        corruption.marker_of(path).unlink(missing_ok=True)
    return Recovery(recovered, known - recovered, kept)


def _is_sound(damaged: sqlite3.Connection, path: Path) -> bool:
    try:
        damaged.execute("SELECT * FROM sqlite_master").fetchall()
    except sqlite3.DatabaseError as error:
        raise StoreCorrupt(
            f"nothing can be read from {path} ({error}); restore a backup, or move the file away "
            "to start with an empty queue"
        ) from None
    with suppress(sqlite3.DatabaseError):
        schema.read_stamp(damaged).refuse_if_too_new(str(path))
    try:
        corruption.check(damaged, indexes_too=True)
    except sqlite3.DatabaseError:
        return False
    return True


def _salvage(damaged: sqlite3.Connection, new: sqlite3.Connection) -> tuple[int, int]:
    """Returns how many jobs have been saved, and how many there are known to have been."""
    schema.migrate(new)
    with new:
        for table in _TABLES:
            for row in _readable_rows(damaged, table):
                values = ", ".join("?" * len(row))
                new.execute(f"INSERT OR IGNORE INTO {table} VALUES ({values})", row)
        known = [_number(new, f"SELECT count(*) FROM {table}") for table in _TABLES[:2]]
        _index_headers(new)
    schema.run_script(new, "recovered.sql")
    with suppress(sqlite3.DatabaseError):
        known.append(_number(damaged, "SELECT coalesce(sum(jobs), 0) FROM forj_counts"))
    return _number(new, "SELECT count(*) FROM forj_jobs"), max(known)


def _index_headers(new: sqlite3.Connection) -> None:
    """SQLite cannot tell that the inside of a value is damaged, so this also drops such jobs."""
    garbled = []
    sql = "SELECT seq, queue, header FROM forj_jobs JOIN forj_bodies USING (seq)"
    for seq, queue, header in new.execute(sql):
        try:
            labels = [(seq, label, queue) for label in labels_of(decode_header(header))]
            new.executemany("INSERT INTO forj_labels VALUES (?, ?, ?)", labels)
        except (ValueError, TypeError, KeyError):
            garbled.append((seq,))
    new.executemany("DELETE FROM forj_bodies WHERE seq = ?", garbled)


def _readable_rows(damaged: sqlite3.Connection, table: str) -> Iterator[list[Any]]:
    sql = f"SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"

    def can_read(rowid: int) -> bool:
        with suppress(sqlite3.DatabaseError):
            damaged.execute(sql, (rowid,)).fetchall()
            return True
        return False

    rowid = 0
    while rowid < _LAST_ROWID:
        try:
            if not (rows := damaged.execute(sql, (rowid,)).fetchall()):
                return
            found, *row = rows[0]
            rowid = max(rowid, found) + 1
            yield row
        except sqlite3.DatabaseError:
            # Leap over the damage in growing strides, and then halve the way back to its end.
            stride = 1
            while rowid + stride < _LAST_ROWID and not can_read(rowid + stride):
                rowid, stride = rowid + stride, stride * 2
            following = range(rowid + 1, min(rowid + stride, _LAST_ROWID))
            rowid = following.start + bisect_left(following, True, key=can_read)


def _number(connection: sqlite3.Connection, sql: str) -> int:
    return int(connection.execute(sql).fetchall()[0][0])
