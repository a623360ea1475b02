"""Pushing a query down makes it read less, and changes none of its rows."""

import random
from dataclasses import replace

import pytest

from forj.core.controls import decode_controls
from forj.core.records import Header
from forj.drivers.protocol.jobs import NewJob
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.stores import on_every_store

TENANTS = ["acme", "acme2", AWKWARD, None]
VALUES = ["us-east", "us-west", "us_", "US-1", "us%", "eu\\x", "", "é" * 200, "é" * 200 + "x"]
STATUSES = ["Waiting", "Scheduled", "Running", "Succeeded", "Failed", "Cancelled"]
IDS = [f"{letter}{n}" for letter in "aZé" for n in range(40)]
NEWEST = "SELECT id FROM jobs WHERE tenant = 'acme' ORDER BY enqueue_time_ms DESC, id"
REGION = "element_at(metadata, 'region')"


def fill(kiosk, clock, rng):
    def new_job(id):
        tenant = rng.choice(TENANTS)
        metadata = {key: rng.choice(VALUES) for key in ("region", "env") if rng.random() < 0.6}
        header = Header(rng.choice(["count:up", "a:b"]), tenant=tenant, metadata=metadata)
        controls = rng.choice(["", "", "c/acme/key=1"]) if tenant == "acme" else ""
        delay = rng.choice([0, 0, 0, 1, HOUR])
        payload, priority = b"%d" % rng.randrange(3), rng.choice([1, 50])
        return NewJob(id, header, payload, priority, delay, 0, decode_controls(controls))

    for queue in map(kiosk.under_test, ("default", "emails")):
        ids = rng.sample(IDS, 100)
        for start in range(0, 100, 20):
            queue.jobs.push(list(map(new_job, ids[start : start + 20])))
            for id in queue.claim(10 * (start < 80))[2:]:
                outcome = rng.choice(["succeeded", "failed", "retried", "cancelled"])
                queue.settle(id, outcome, delay=rng.choice([1, HOUR]))
                clock.advance(1)
        queue.push("last", delay=2)
        clock.advance(2)


def literal(value):
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"


def condition(rng, alias, depth=2):
    if depth and rng.random() < 0.65:
        left, right = (condition(rng, alias, depth - 1) for _ in range(2))
        joined = rng.choice(
            ["{} AND {}"] * 4 + ["{} OR {}"] * 2 + ["NOT {} AND {}", "NOT ({} OR {})"]
        )
        return f"({joined.format(left, right)})"
    column, values = rng.choice(
        [("id", IDS), ("tenant", TENANTS), ("tenant", TENANTS), ("status_kind", STATUSES)] * 2
        + [("task_group", ["emails"]), ("shard_id", ["kiosk.default"]), ("name", ["a:b"])]
    )
    column, found = f"{alias}.{column}", f"element_at({alias}.metadata, 'region')"
    some = ", ".join(map(literal, rng.choices(values, k=rng.choice([2, 5, 30]))))
    value, other = rng.sample(VALUES, 2)
    one = rng.choice([f"array_any_value({found})", f"{found}[1]", f"{alias}.metadata['region']"])
    pattern = rng.choice(["us-%", "us_%", "us\\_%", "us\\%", "%t", "u%t", "eu\\\\%", "eu\\x", "é%"])
    return rng.choice(
        [f"({column} = {literal(rng.choice(values))})", f"({column} IN ({some}))"] * 4
        + [
            f"({column} {rng.choice(['<>', '>', '<=>'])} {literal(rng.choice(values))})",
            f"({column} NOT IN ({some}))",
            f"({column} IS NULL)",
            f"array_contains({found}, {literal(value)})",
            f"array_contains({found}, {literal(value)})",
            f"({one} = {literal(value)})",
            f"({one} IN ({literal(value)}, {literal(other)}))",
            f"starts_with({one}, {literal(value[: rng.choice([2, 3, 199])])})",
            f"({one} {rng.choice(['LIKE', 'LIKE', 'NOT LIKE', 'ILIKE'])} '{pattern}')",
        ]
    )


def random_query(rng, now):
    a, b = condition(rng, "a"), condition(rng, "b")
    join = rng.choice(["JOIN", "LEFT JOIN", "FULL JOIN"])
    page = f"LIMIT {rng.choice([1, 5, 500])} OFFSET {rng.choice([0, 0, 3])}"
    newest = "ORDER BY enqueue_time_ms DESC, id"
    time = f"start_time_ms {rng.choice(['>', '>=', '<', '<=', '='])} {rng.choice(now)}"
    tenant = f"tenant = {literal(rng.choice(TENANTS))}"
    return rng.choice(
        [
            f"SELECT a.id, a.status_kind, a.current_attempt FROM jobs a WHERE {a}",
            f"SELECT count(*) FROM jobs a WHERE {a}",
            f"SELECT a.id, a.payload FROM count_up a WHERE {a} AND payload > 0",
            f"SELECT a.id, b.id FROM jobs a {join} jobs b ON a.id = b.id AND {b} WHERE {a}",
            f"SELECT a.id, b.id FROM jobs a {join} jobs b ON a.tenant = b.tenant WHERE {a} AND {b}",
            f"SELECT a.id FROM jobs a WHERE {a} UNION ALL SELECT b.id FROM jobs b WHERE {b}",
            f"SELECT a.id FROM jobs a WHERE {a} AND a.id {rng.choice(['IN', 'NOT IN'])} "
            f"(SELECT b.id FROM jobs b WHERE {b})",
            f"SELECT a.id FROM jobs a WHERE {a} AND EXISTS "
            f"(SELECT 1 FROM jobs b WHERE b.tenant = a.tenant AND {b})",
            f"SELECT a.id, (SELECT max(b.id) FROM jobs b WHERE {b}) FROM jobs a WHERE {a}",
            f"SELECT id FROM jobs WHERE id = 'a1' OR id = (SELECT min(b.id) FROM jobs b WHERE {b})",
            f"SELECT a.id FROM (SELECT * FROM jobs ORDER BY id, shard_id LIMIT 50) a WHERE {a}",
            "SELECT id FROM (SELECT id, name AS tenant FROM jobs) WHERE tenant = 'a:b'",
            f"SELECT t.job_id, t.start_time_ms FROM tasks t JOIN jobs a ON a.id = t.job_id "
            f"WHERE {a} AND {time}",
            f"SELECT * FROM tasks WHERE task_group = 'emails' AND {time} AND {tenant}",
            f"SELECT * FROM attempts WHERE {tenant} OR job_id IN ('a1', 'a2')",
            f"SELECT * FROM attempts t JOIN jobs a ON a.id = t.job_id WHERE t.{tenant} AND {a}",
            f"SELECT * FROM tenant_counts WHERE {rng.choice(['', 'NOT'])} {tenant}",
            f"SELECT id, enqueue_time_ms FROM jobs WHERE {tenant} {newest} {page}",
            f"SELECT upper(id) FROM jobs a WHERE {tenant} AND {a} {newest} {page}",
            f"SELECT id FROM jobs WHERE {tenant} {newest} {rng.choice(['', 'DESC', 'OFFSET 4'])}",
            f"SELECT id, priority AS enqueue_time_ms FROM jobs WHERE {tenant} {newest} {page}",
        ]
    )


@on_every_store
def test_every_query_equals_itself_on_a_full_scan(clock, kiosk, store_url):
    rng, answered = random.Random(store_url.partition(":")[0]), 0
    fill(kiosk, clock, rng)
    times = [time for (time,) in kiosk.rows("SELECT start_time_ms FROM tasks ORDER BY 1")]
    for _ in range(100):
        sql, tenant = random_query(rng, times), rng.choice([None] * 5 + ["acme"])
        pushed, full = (
            replace(kiosk.jobs._query(sql, [], tenant, 60, 512), pushes_down=pushes).run().rows
            for pushes in (True, False)
        )
        if "ORDER BY enqueue" not in sql:
            pushed, full = (sorted(map(repr, rows)) for rows in (pushed, full))
        assert pushed == full, sql
        answered += bool(full)
    assert answered > 40


@pytest.mark.parametrize(
    ("sql", "shown"),
    [
        ("jobs WHERE status_kind = 'Failed' AND id = $1", "jobs: path=ExactId"),
        (
            f"jobs WHERE id IN ('a', 'b', 'c', 'd', $1) AND array_contains({REGION}, 'x')",
            "=ExactId",
        ),
        (f"jobs WHERE status_kind = 'Failed' AND array_contains({REGION}, $1)", "=MetadataExact"),
        (f"jobs WHERE starts_with(array_any_value({REGION}), $1)", "=MetadataPrefix"),
        (f"jobs WHERE tenant = $1 AND array_any_value({REGION}) LIKE 'us-%'", "=MetadataPrefix"),
        ("jobs WHERE tenant = $1 AND status_kind IN ('Failed', 'Running')", "=StatusIndex"),
        ("jobs WHERE metadata['region'] = $1", "=MetadataExact"),
        ("jobs WHERE metadata['region'] IN ('a', 'b', 'c', 'd', $1)", "=MetadataExact"),
        (f"jobs WHERE {REGION}[1] = $1 OR array_contains({REGION}, 'x')", "=MetadataExact"),
        ("jobs WHERE metadata.region LIKE 'us-%'", "=MetadataPrefix"),
        ("jobs WHERE metadata['region'] = $1 OR metadata['env'] = $1", "=FullScan"),
        ("jobs WHERE tenant = $1", "=EnqueueTimeIndex"),
        ("jobs WHERE tenant = $1 OR id = $1", "=FullScan"),
        ("emails_welcome WHERE payload.user_id = 1 AND id = $1", "emails_welcome: path=ExactId"),
        ("attempts WHERE job_id = $1", "attempts: path=ExactId"),
        ("tenant_counts WHERE tenant = $1", "path=Counters tenant=['acme']"),
        (
            "tasks WHERE task_group = $1 AND start_time_ms BETWEEN 5 AND 9",
            "path=TaskRange task_group=['acme'] start_time_ms=5..9",
        ),
    ],
)
def test_explain_names_the_path(kiosk, sql, shown):
    parameters = ["acme"] if "$1" in sql else []
    assert shown in kiosk.plan(f"SELECT * FROM {sql}", *parameters)


@pytest.mark.parametrize(
    ("where", "path"),
    [
        ("tenant = $1", "EnqueueTimeIndex"),
        ("metadata['region'] = $1", "MetadataExact"),
        (f"array_contains({REGION}, $1)", "MetadataExact"),
        (f"starts_with(array_any_value({REGION}), $1)", "MetadataPrefix"),
        ("starts_with(metadata['region'], $1)", "MetadataPrefix"),
    ],
)
def test_a_number_that_stands_for_text_is_text(kiosk, where, path):
    for id in ("42", "words"):
        kiosk.under_test().push(id, header=Header("count:up", tenant=id, metadata={"region": id}))
    sql = f"SELECT id FROM jobs WHERE {where}"
    assert kiosk.rows(sql, 42) == [("42",)]
    assert f"path={path}" in kiosk.plan(sql, 42)
    assert f"path={path}" in kiosk.plan(f"ANALYZE {sql}", 42)


def test_a_prefix_ends_at_its_first_wildcard(kiosk):
    for value in ("us-east", "us_", "us%"):
        kiosk.under_test().push(value, header=Header("count:up", metadata={"region": value}))
    sql = "SELECT id FROM jobs WHERE metadata['region'] LIKE $1 ORDER BY id"
    assert kiosk.rows(sql, "us_") == [("us%",), ("us_",)]
    assert kiosk.rows(sql, "u_-%") == [("us-east",)]
    assert kiosk.rows(sql, "us\\_%") == [("us_",)]


@pytest.fixture
def reads(kiosk, monkeypatch):
    """The parts and the number of rows of each page that is read from 3,000 jobs of acme's."""
    queue, reads = kiosk.under_test(), []
    for page in range(3):
        ids = (f"{page}-{n}" for n in range(1_000))
        queue.push(*ids, header=Header("count:up", tenant="acme"))
    queue.push("rare", header=Header("count:up", metadata={"region": "moon"}))
    browse, columns = type(queue.inspector).browse, type(queue.inspector).columns

    def spy(name, path, parts, cursor, limit):
        page = browse(name, path, parts, cursor, limit)
        reads.append((set(parts), len(page.items)))
        return page

    def spy_on_columns(name, fields, cursor, limit):
        page = columns(name, fields, cursor, limit)
        reads.append((set(), page.size))
        return page

    monkeypatch.setattr(type(queue.inspector), "browse", spy)
    monkeypatch.setattr(type(queue.inspector), "columns", spy_on_columns)
    return reads


@pytest.mark.parametrize(
    ("sql", "most"),
    [
        (f"{NEWEST} LIMIT 50", 50),
        (f"{NEWEST} LIMIT 50 OFFSET 50", 100),
        ("SELECT id FROM jobs LIMIT 5", 100),
        ("SELECT id FROM jobs WHERE id = '1-1'", 1),
        (f"SELECT id FROM jobs WHERE array_contains({REGION}, 'moon')", 1),
        ("SELECT id FROM jobs WHERE status_kind <> '' AND status_kind = 'Failed'", 0),
        ("SELECT * FROM tenant_counts", 0),
        ("SELECT job_id FROM tasks WHERE task_group = 'emails'", 0),
        (f"SELECT job_id FROM tasks WHERE start_time_ms > {2**50}", 0),
        ("SELECT a.id FROM jobs a, jobs b WHERE a.id = 'rare' AND b.id = '0-0'", 4),
    ],
)
def test_a_query_reads_what_it_needs(kiosk, reads, sql, most):
    kiosk.rows(sql)
    assert sum(rows for _, rows in reads) <= most
    assert not any("payload" in parts for parts, _ in reads)


def test_a_full_scan_goes_by_pages_and_the_newest_need_no_sort(kiosk, reads):
    assert kiosk.rows("SELECT count(payload) FROM jobs") == [(3_001,)]
    assert max(rows for _, rows in reads) <= 1_000
    plan = kiosk.plan(f"{NEWEST} LIMIT 50 OFFSET 50")
    assert ("order=index limit=100" in plan, "Sort" in plan) == (True, False)
    assert "Sort" in kiosk.plan(f"{NEWEST} DESC LIMIT 50")
    assert "path=EnqueueTimeIndex" in kiosk.plan("ANALYZE SELECT id FROM jobs", tenant="acme")
