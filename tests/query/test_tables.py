"""What each table holds."""

import asyncio
import json
import re
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from pydantic import BaseModel

import forj
from forj.core.records import MASK, Header
from forj.drivers.protocol.kv import Swap
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.projects import REPOSITORY
from tests.support.stores import on_every_store, on_stores
from tests.support.waiting import wait_until

ACME = Header("count:up", tenant="acme", metadata={"env": "live"})


@pytest.fixture
def queue(clock, kiosk):
    """A job of acme's in each state, named for it, and one of nobody's."""
    queue = kiosk.under_test()
    error = json.dumps({"error": "ValueError: no \ud800", "traceback": "here"})
    for id, outcome, options in [
        ("succeeded", "succeeded", {"result": b'"done"'}),
        ("failed", "failed", {"detail": error}),
        ("retrying", "retried", {"detail": error, "delay": HOUR}),
    ]:
        queue.push(id, header=ACME, payload=b"1")
        queue.claim()
        queue.settle(id, outcome, **options)
    queue.push(
        "running",
        header=ACME,
        controls="c/acme/user:4%2F5=1,f/api/acme/api=3,r/9999999/acme/smtp=1",
    )
    queue.claim()
    queue.push("parked", header=ACME, controls="c/acme/user:4%2F5=1", priority=7)
    queue.push("throttled", header=ACME, controls="r/9999999/acme/smtp=1")
    queue.push("cancelled", "waiting", header=ACME)
    queue.jobs.cancel(["cancelled"])
    queue.push("delayed", header=ACME, delay=HOUR)
    queue.push("due", header=ACME, delay=1)
    queue.push("nobody's", delay=1)
    clock.advance(1)
    return queue


@on_stores("memory", "sqlite", "redis", "cluster", "postgres")
def test_every_table(kiosk, queue):
    shown = "id, status_kind, current_attempt, next_attempt_starts_after_ms - enqueue_time_ms"
    jobs = {id: rest for id, *rest in kiosk.rows(f"SELECT {shown} FROM jobs")}
    assert jobs.pop("retrying")[:2] == ["Scheduled", 2]
    assert jobs == {
        "succeeded": ["Succeeded", None, None],
        "failed": ["Failed", None, None],
        "running": ["Running", None, None],
        "cancelled": ["Cancelled", None, None],
        **{id: ["Waiting", 1, 0] for id in ("parked", "throttled", "waiting")},
        **{id: ["Waiting", 1, 1] for id in ("due", "nobody's")},
        "delayed": ["Scheduled", 1, HOUR],
    }
    record = queue.record("succeeded")
    assert kiosk.jobs.sql("SELECT * FROM jobs WHERE id = 'succeeded'").rows == [
        {
            "shard_id": "kiosk.default",
            "tenant": "acme",
            "id": "succeeded",
            "priority": 50,
            "enqueue_time_ms": record.enqueued_at,
            "payload": "1",
            "status_kind": "Succeeded",
            "status_changed_at_ms": record.changed_at,
            "task_group": "default",
            "current_attempt": None,
            "next_attempt_starts_after_ms": None,
            "metadata": {"env": "live"},
            "name": "count:up",
            "error": None,
            "result": '"done"',
            "parent_id": None,
            "has_expired": False,
        }
    ]
    assert kiosk.rows("SELECT id, error FROM jobs WHERE error IS NOT NULL ORDER BY id") == [
        (id, "ValueError: no \\ud800") for id in ("failed", "retrying")
    ]
    attempts = "SELECT job_id, attempt, outcome, worker, traceback, duration_ms >= 0 FROM attempts"
    assert kiosk.rows(f"{attempts} ORDER BY 1") == [
        ("failed", 1, "failed", "worker", "here", True),
        ("retrying", 1, "retried", "worker", "here", True),
        ("succeeded", 1, "succeeded", "worker", None, True),
    ]
    assert kiosk.rows("SELECT job_id, attempt, variant_type FROM tasks ORDER BY 1") == [
        ("delayed", 1, "RunAttempt"),
        ("due", 1, "RunAttempt"),
        ("nobody's", 1, "RunAttempt"),
        ("parked", 1, "RequestTicket"),
        ("retrying", 2, "RunAttempt"),
        ("throttled", 1, "CheckRateLimit"),
        ("waiting", 1, "RunAttempt"),
    ]
    assert kiosk.rows("SELECT * EXCEPT (shard_id, timestamp_ms) FROM queues ORDER BY 2, 3") == [
        ("acme", "api", "holder", "running", None, None),
        ("acme", "user:4/5", "holder", "running", None, None),
        ("acme", "user:4/5", "requester", "parked", "parked", 7),
    ]
    assert kiosk.rows("SELECT * FROM queue_counts ORDER BY queue_name") == [
        ("kiosk.default", "acme", "api", 1, 0),
        ("kiosk.default", "acme", "user:4/5", 1, 1),
    ]
    counted = "SELECT shard_id, tenant, status_kind, count(*) FROM jobs GROUP BY ALL ORDER BY 2, 3"
    assert kiosk.rows("SELECT * FROM tenant_counts ORDER BY 2, 3") == kiosk.rows(counted)
    waiting = "SELECT cnt FROM tenant_counts WHERE tenant = 'acme' AND status_kind = 'Waiting'"
    assert kiosk.rows(waiting) == [(4,)]

    refreshes = "SELECT * EXCEPT (shard_id, task_id) FROM floating_refresh_tasks"
    assert kiosk.rows(refreshes) == [("default", "acme", "api", None, 3, 0)]
    assert queue.kv.swap(Swap("f/api/acme/api", None, f"8 {2**50} 0 1234"))
    assert kiosk.rows(refreshes) == [("default", "acme", "api", 2**50, 8, 1234)]


def test_the_columns_types(kiosk):
    columns = dict(kiosk.jobs.sql("SELECT * FROM jobs").columns)
    assert [columns[name] for name in ("id", "priority", "current_attempt", "metadata")] == [
        *("string", "uint8", "uint32", "map<string, string>")
    ]
    tables = {name for _, _, name, _ in kiosk.rows("SHOW TABLES")}
    assert {"jobs", "workers", "emails_welcome", "do_nothing"} <= tables
    assert ("cnt", "Int64", "YES") in kiosk.rows("DESCRIBE tenant_counts")


@on_every_store
def test_a_tenant_sees_only_its_own_in_every_table(kiosk, queue):
    queue.push("other", header=Header("count:up", tenant=AWKWARD), controls="c/other/key=0")
    for table in (
        "jobs",
        "tasks",
        "attempts",
        "queues",
        "tenant_counts",
        "queue_counts",
        "count_up",
    ):
        sql = f"SELECT DISTINCT tenant FROM {table}"
        assert kiosk.rows(sql, tenant="acme") == [("acme",)]
        assert kiosk.rows(sql, tenant="nobody") == []
    assert kiosk.rows("SELECT * FROM floating_refresh_tasks", tenant="other") == []
    reaching = "SELECT id FROM jobs WHERE id IN ('other', 'waiting') OR tenant IS NULL"
    assert kiosk.rows(reaching, tenant=AWKWARD) == [("other",)]
    assert kiosk.rows("SELECT (SELECT count(*) FROM jobs)", tenant=AWKWARD) == [(1,)]
    assert kiosk.rows("SELECT id FROM jobs WHERE tenant = 'acme'", tenant=AWKWARD) == []


def test_one_query_spans_drivers(kiosk, redis_server, monkeypatch):
    monkeypatch.setenv("QUEUE_EMAILS_URL", redis_server.url)
    for name in ("default", "emails"):
        kiosk.under_test(name).push("same", header=ACME)
    sql = "SELECT a.task_group, b.task_group FROM jobs a JOIN jobs b USING (id)"
    sql += " WHERE a.shard_id < b.shard_id"
    assert kiosk.jobs.sql(sql).rows == [{"task_group": "default", "task_group_2": "emails"}]
    assert len(redis_server.client.hkeys("forj:{kiosk.emails}:bodies")) == 1


def test_workers_and_a_typed_view_with_its_secrets(kiosk):
    from kiosk.jobs import Welcome

    payload = Welcome(
        user_id=7,
        plan="paid",
        score=float("inf"),
        price="9.90",
        at=datetime(2030, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))),
        born=date(2000, 2, 29),
        addresses=[{"city": "Åre", "code": "hunter2"}],
        extras={"a": 1},
        either="x",
        thread={"reply": {}},
        password="hunter2",
        pin=987654321,
    )
    handle = kiosk.jobs.emails_welcome.dispatch(payload)
    kiosk.jobs.count_up.dispatch(7)
    worker = kiosk.worker("-q", "emails")
    handle.result(timeout=30)
    assert kiosk.rows("SELECT id, payload FROM emails_welcome WHERE payload.user_id = $1", 7) == [
        (
            handle.id,
            {
                "user_id": 7,
                "plan": "paid",
                "score": float("inf"),
                "is_new": True,
                "price": Decimal("9.9"),
                "at": datetime(2030, 1, 1, tzinfo=UTC),
                "born": date(2000, 2, 29),
                "addresses": [{"city": "Åre", "code": MASK}],
                "extras": {"a": 1},
                "either": '"x"',
                "thread": {"reply": '{"reply":null}'},
                "password": MASK,
                "pin": None,
            },
        )
    ]
    assert kiosk.rows("SELECT payload + 1 FROM count_up") == [(8,)]
    assert kiosk.rows("SELECT count(*) FROM Do_Nothing") == [(0,)]
    ((payload, result),) = kiosk.rows("SELECT payload, result FROM jobs WHERE id = $1", handle.id)
    assert payload == result
    assert (payload.count(MASK), "hunter2" in payload, "987654321" in payload) == (3, False, False)

    sql = "SELECT task_group, pid, slots, stopping FROM workers"
    assert wait_until(lambda: kiosk.rows(sql)) == [("emails", worker.popen.pid, 10, False)]
    assert kiosk.rows(sql, tenant="acme") == []


def test_a_view_has_the_jobs_of_former_names_queues_and_shapes(kiosk):
    queue = kiosk.under_test("default")
    for id, payload in {
        "1": b'{"user_id":1,"gone":true}',
        "2": b'{"user_id":"two","plan":3,"price":"1e99","at":"soon","addresses":{}}',
        "3": b'{"user_id":99999999999999999999,"plan":"\\ud800"}',
        "4": b"[no JSON",
    }.items():
        queue.push(id, header=Header("emails:hello"), payload=payload)
    assert kiosk.rows("SELECT payload.user_id, payload.plan FROM emails_welcome ORDER BY id") == [
        *[(1, None), (None, None), (None, "\\ud800"), (None, None)]
    ]


def test_parameters_are_values_and_never_sql(kiosk):
    kiosk.under_test().push("42", AWKWARD)
    values = [True, -(2**63), 1.5, AWKWARD, b"\0\xff", None, forj.Status.Failed]
    assert kiosk.rows("SELECT $1, $2, $3, $4, $5, $6, $7", *values) == [tuple(values)]
    find = "SELECT id FROM jobs WHERE id = $1"
    assert kiosk.rows(find, AWKWARD) == [(AWKWARD,)]
    assert kiosk.rows(find, 42) == [("42",)]
    for nothing in ("' OR '1' = '1", None, "4\0"):
        assert kiosk.rows(find, nothing) == []
    assert len(kiosk.rows("SELECT id FROM jobs WHERE priority > $1 LIMIT $2", 9, 1)) == 1


def test_a_number_that_meets_text_in_a_subquery_is_explained(kiosk):
    kiosk.under_test().push("a")
    with pytest.raises(forj.QueryError, match="pass it as text"):
        kiosk.rows("SELECT (SELECT count(*) FROM jobs WHERE id = $1)", 42)


def test_times_survive_the_trip(kiosk):
    moment = "to_timestamp_nanos(1500)"
    sql = f"SELECT interval '1234567.891 seconds', interval '1 microsecond', map(['a'], [{moment}])"
    assert kiosk.rows(sql) == [
        ("P0M0DT1234567.891S", "P0M0DT0.000001S", {"a": datetime(1970, 1, 1, microsecond=1)})
    ]


def test_typed_rows_from_the_async_client_and_under_the_harness(kiosk):
    from kiosk.jobs import Welcome
    from kiosk.wiring import Jobs
    from kiosk.wiring.testing import harness

    class Mail(BaseModel):
        status_kind: forj.Status
        payload: Welcome

    with harness():
        kiosk.jobs.emails_welcome.dispatch(Welcome(user_id=3))
        found = asyncio.run(Jobs().sql("SELECT * FROM emails_welcome", into=Mail))
        with pytest.raises(
            forj.QueryError, match="row 1 does not fit Mail: status_kind: Field req"
        ):
            kiosk.jobs.sql("SELECT id FROM jobs", into=Mail)
    assert (found.row_count, found.rows[0].payload.user_id) == (1, 3)
    assert found.rows[0].status_kind is forj.Status.Waiting


def test_the_manuals_queries_run(kiosk, queue):
    page = (REPOSITORY / "docs/operating/sql.md").read_text()
    blocks = "".join(re.findall(r"(?s)```sql\n(.*?);?\n```", page)).replace("$1--", "1;--")
    typed, *others = blocks.replace("payload.email", "payload.plan").split(";")
    assert kiosk.rows(typed) == []
    assert [len(kiosk.rows(sql.replace("OFFSET 50", ""))) for sql in others] == [10, 1, 2]
