import csv
import io
import json

from forj.core.records import Header

HOSTILE = ["=1+1", " @x", "-2", 'a\x1b[31m\n,"b']


def test_json_with_parameters_and_a_tenant(kiosk):
    kiosk.under_test().push("007", "42", header=Header("count:up", tenant="9"), payload=b"5")
    kiosk.under_test().push("other", header=Header("count:up"), payload=b"5")
    sql = """\ufeffSELECT id, $3 AS a, $4 AS b, $5 AS c, 1 / 0.0 AS d, x'ff' AS e,\r
        now() > '2020-01-01' AS f,\r
        to_timestamp_millis(0) AS g, 1.50::decimal(5, 2) AS h, interval '1 day' AS i\r
        FROM count_up WHERE id IN ($1, $2, 'other') AND payload = 5 ORDER BY id;\r\n"""
    parameters = [
        part for value in ("007", "42", "true", "null", '"1"') for part in ("--param", value)
    ]
    shown = kiosk.app("query", "-", *parameters, "--tenant", "9", "--json", input=sql).stdout
    found = json.loads(shown)
    assert (found["row_count"], found["columns"][0]) == (2, {"name": "id", "type": "string"})
    assert list(found["rows"][0].values()) == [
        *("007", True, None, "1", "Infinity", "ff", True, "1970-01-01T00:00:00", "1.5", "P0M1DT0S")
    ]


def test_text_stays_text_in_csv_and_in_a_table(kiosk):
    kiosk.under_test().push(*HOSTILE)
    sql = 'SELECT id, -2 AS "=n", tenant FROM jobs ORDER BY id'
    assert list(csv.reader(io.StringIO(kiosk.app("query", sql, "--csv").stdout))) == [
        ["id", "'=n", "tenant"],
        *([id, "-2", ""] for id in ("' @x", "'-2", "'=1+1", HOSTILE[-1])),
    ]
    table = kiosk.app("query", sql).stdout
    assert table.splitlines()[-1].split() == ['a\\x1b[31m\\n,"b', "-2", "NULL"]


def test_the_list_of_tables_and_the_exit_statuses(kiosk):
    rows = json.loads(kiosk.app("query", "--tables", "--json").stdout)["rows"]
    assert {"table": "jobs", "column": "priority", "type": "uint8"} in rows
    assert {"table": "emails_welcome", "column": "payload.user_id", "type": "int64"} in rows
    assert "Did you mean 'jobs.id'" in kiosk.app("query", "SELECT idd FROM jobs", status=1).stderr
    missing = kiosk.spawn(
        *(kiosk.env["FORJ_PYTHON"], "-c"),
        "import sys; sys.modules['datafusion'] = None\n"
        "from kiosk.wiring.worker import main; main()",
        *("query", "SELECT 1"),
    )
    assert missing.exit_status() == 2
    assert "'datafusion>=" in missing.log
