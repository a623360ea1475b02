"""A full scan that is read as columns gives what one that is read as rows does."""

import random

from forj.core.records import Header
from forj.drivers.protocol.inspection import ColumnPage
from forj.drivers.redis.inspector import _fields
from forj.query.columns import COLUMNS
from tests.drivers.queue import AWKWARD
from tests.query.test_pushdown import fill
from tests.support.stores import on_every_store


@on_every_store
def test_every_column_equals_itself_read_by_rows(clock, kiosk, store_url):
    assert kiosk.rows("SELECT id, name, status_kind FROM jobs") == []
    fill(kiosk, clock, random.Random(1))
    queue = kiosk.under_test()
    queue.push(*(f"plain {n}" for n in range(700)))
    queue.push(AWKWARD, header=Header('é"\\:x', tenant=AWKWARD))
    names = ", ".join(COLUMNS)
    by_rows = kiosk.rows(f"SELECT {names}, parent_id FROM jobs ORDER BY id, task_group")
    assert len(by_rows) == 903
    by_columns = kiosk.rows(f"SELECT {names} FROM jobs ORDER BY id, task_group")
    assert by_columns == [row[:-1] for row in by_rows]
    assert kiosk.rows("SELECT count(*) FROM jobs") == [(903,)]
    own = kiosk.rows("SELECT count(*) FROM jobs WHERE tenant = 'acme'")
    assert kiosk.rows("SELECT count(*) FROM jobs", tenant="acme") == own


def test_a_job_that_a_store_gives_twice_counts_once(kiosk, monkeypatch):
    pages = {
        None: ColumnPage(2, {"seq": [1, 2], "id": ["a", "b"]}, "second"),
        "second": ColumnPage(1, {"seq": [2], "id": ["b"]}, "third"),
        "third": ColumnPage(2, {"seq": [1, 900], "id": ["a", "c"]}, None),
    }
    inspector = type(kiosk.under_test().inspector)
    monkeypatch.setattr(inspector, "columns", lambda _, fields, cursor, limit: pages[cursor])
    rows = kiosk.rows("SELECT id FROM jobs WHERE task_group = 'default'")
    assert rows == [("a",), ("b",), ("c",)]


def test_a_token_with_spaces_shifts_no_column_on_redis():
    lines = (
        "delayed 500000000000001 1 2 3 4 0 0 0  until 7\nwaiting 500000000000002 5 6 7 8 0 0 0  \n"
    )
    found = _fields(lines, ["due_at"])
    assert found == {"state": ["delayed", "waiting"], "seq": [1, 2], "due_at": [3, 7]}
