"""Copies what can still be read of a corrupt SQLite file into a new one, which takes its place.

SQLite's own `.recover` is no help: most distributions build it without what that needs.
"""

import shutil
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import NamedTuple

from forj.core.controls import decode_controls
from forj.core.controls.ordered import OrderedKey
from forj.core.errors import StoreCorrupt
from forj.core.records import ENDED_STATES, decode_header
from forj.drivers.labels import labels_of
from forj.drivers.sql.turns import lane_of
from forj.drivers.sqlite import corruption, schema
from forj.drivers.sqlite.locks import WriteLock
from forj.drivers.sqlite.memory import LOCK_TIMEOUT
from forj.drivers.sqlite.pages import rows_in_pages

# The others only count or index these. A page does not say whose it is, but its rows do: by their
# length, and by the types of their first and last values. An INTEGER PRIMARY KEY is stored as NULL.
_TABLES: dict[str, tuple[type, type | UnionType]] = {
    "forj_jobs": (NoneType, str),
    "forj_bodies": (NoneType, bytes),
    "forj_notes": (str, int | None),
    "forj_chores": (str, bytes | None),
    "forj_taken_ids": (str, bytes),
    "forj_journal": (int, str),
}
_JOB_COLUMNS = 20  # of format 1. A later row has its lane too, which the job's header gives again.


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
                recovered, known = _salvage(damaged, path, new)
        if not recovered and (known or not _is_a_queue(path)):
            new_path.unlink()
            raise StoreCorrupt(
                f"no job can be read from {path}, so it has been left as it is; restore a backup, "
                "or move the file away to start with an empty queue"
            )
        shutil.copymode(path, new_path)
        shutil.copy(path, kept)
        for suffix in ("-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").rename(f"{kept}{suffix}")
        new_path.replace(path)
        corruption.marker_of(path).unlink(missing_ok=True)
    return Recovery(recovered, known - recovered, kept)


def _is_sound(damaged: sqlite3.Connection, path: Path) -> bool:
    with suppress(sqlite3.DatabaseError):
        schema.read_stamp(damaged).refuse_if_too_new(str(path))
    try:
        corruption.check(damaged, indexes_too=True)
    except sqlite3.DatabaseError:
        return False
    return True


def _is_a_queue(path: Path) -> bool:
    with closing(sqlite3.connect(path)) as damaged, suppress(sqlite3.DatabaseError):
        return bool(_number(damaged, "SELECT count(*) FROM sqlite_master WHERE name = 'forj_jobs'"))
    return False


def _salvage(damaged: sqlite3.Connection, path: Path, new: sqlite3.Connection) -> tuple[int, int]:
    """Returns how many jobs have been saved, and how many there are known to have been."""

    def insert(table: str, row: Sequence[object]) -> None:
        if table == "forj_jobs":
            row = [*row[:_JOB_COLUMNS], 0]
        new.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    schema.migrate(new)
    with new:
        broken = set(_TABLES)
        for table in _TABLES:
            with suppress(sqlite3.DatabaseError):
                for row in damaged.execute(f"SELECT * FROM {table}"):
                    insert(table, row)
                broken.remove(table)
        with suppress(sqlite3.DatabaseError):
            damaged.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # so that the pages are current
        lengths = {t: len(new.execute(f"PRAGMA table_info({t})").fetchall()) for t in broken}
        lengths["forj_jobs"] = _JOB_COLUMNS
        for rowid, (first, *rest) in (found for found in rows_in_pages(path) if found[1]):
            if first is None and len(rest) == _JOB_COLUMNS:
                rest.pop()
            for table in broken:
                first_type, last_type = _TABLES[table]
                is_shaped = len(rest) + 1 == lengths[table] and isinstance(rest[-1], last_type)
                if is_shaped and isinstance(first, first_type):
                    insert(table, [rowid if first is None else first, *rest])
        known = [
            _number(new, f"SELECT count(*) FROM {table}") for table in ("forj_jobs", "forj_bodies")
        ]
        _index_headers(new)
    schema.run_script(new, "recovered.sql", "failures.sql")
    with suppress(sqlite3.DatabaseError):
        known.append(_number(damaged, "SELECT coalesce(sum(jobs), 0) FROM forj_counts"))
    return _number(new, "SELECT count(*) FROM forj_jobs"), max(known)


def _index_headers(new: sqlite3.Connection) -> None:
    """SQLite cannot tell that the inside of a value is damaged, so this also drops such jobs."""
    garbled = []
    sql = "SELECT seq, queue, header, controls, state FROM forj_jobs JOIN forj_bodies USING (seq)"
    for seq, queue, encoded, controls, state in new.execute(sql).fetchall():
        try:
            header = decode_header(encoded)
            labels = [(seq, label, queue) for label in labels_of(header)]
            new.executemany("INSERT INTO forj_labels VALUES (?, ?, ?)", labels)
            if header.tenant:
                new.execute("UPDATE forj_jobs SET lane = ? WHERE seq = ?", (lane_of(header), seq))
            for control in decode_controls(controls):
                is_halting = isinstance(control, OrderedKey) and control.halts and state == "failed"
                if control.has_line and (state not in ENDED_STATES or is_halting):
                    line = (queue, control.key, seq, seq)
                    new.execute("INSERT INTO forj_lines VALUES (?, ?, ?, ?)", line)
        except (ValueError, TypeError, KeyError):
            garbled.append((seq,))
    new.executemany("DELETE FROM forj_bodies WHERE seq = ?", garbled)


def _number(connection: sqlite3.Connection, sql: str) -> int:
    return int(connection.execute(sql).fetchall()[0][0])
