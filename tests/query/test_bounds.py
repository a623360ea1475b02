"""A query can only read, and cannot run away."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

import forj
from forj.query import process
from tests.support.waiting import wait_until

ENDLESS = "SELECT max(value % 7) FROM generate_series(1, 9000000000000000)"


def engines():
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):  # it has ended since it was listed
            if child.status() != "zombie" and "forj.query.engine" in child.cmdline():
                found.add(child.pid)
    return found


def test_nothing_but_reading_runs(kiosk, tmp_path):
    kiosk.under_test().push("a")
    (source := tmp_path / "source.csv").write_text("a\n1\n")
    for sql in [
        "DELETE FROM jobs",
        "UPDATE jobs SET priority = 1",
        "INSERT INTO jobs SELECT * FROM jobs",
        "EXPLAIN ANALYZE DELETE FROM jobs",
        "DROP VIEW jobs",
        "CREATE TABLE copy AS SELECT 1",
        "SELECT 1 INTO copy",
        f"CREATE EXTERNAL TABLE file STORED AS CSV LOCATION '{source}'",
        f"COPY jobs TO '{tmp_path}/out.csv'",
        f"EXPLAIN ANALYZE COPY jobs TO '{tmp_path}/out.csv'",
        "SET datafusion.execution.batch_size = 1",
    ]:
        with pytest.raises(forj.QueryError, match="queries are read-only"):
            kiosk.rows(sql)
    for sql in (f"SELECT * FROM '{source}'", f"SELECT * FROM read_csv('{source}')"):
        with pytest.raises(forj.QueryError, match=r"no table|not found"):
            kiosk.rows(sql)
    assert (kiosk.rows("SELECT id FROM jobs"), list(tmp_path.glob("out*"))) == ([("a",)], [])


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELEC 1", "syntax error: Expected: an SQL statement, found: SELEC at Line: 1"),
        ("SELECT idd FROM jobs", "No field named idd. Did you mean 'jobs.id'?"),
        ("SELECT * FROM job", 'there is no table "job"; did you mean "jobs"?'),
        ("SELECT payload.user FROM emails_welcome", "user not found.*double quotes"),
        ("SELECT payload.user_id FROM jobs", "fields only in its job's own view"),
        ("SELECT payload->>'user_id' FROM jobs", "fields only in its job's own view"),
        ("SELECT id FROM jobs WHERE priority > now()", "^Error during planning: Cannot infer"),
        ("SELECT 1; SELECT 2", "single SQL statement"),
        ("SELECT $1", r"\$1"),
        ("", "No SQL statements"),
        ("SELECT 1 / (count(*) - count(*)) FROM jobs", "Divide by zero"),
        ("SELECT '\ud800'", "surrogate"),
        ("SELECT CAST(2000000000 AS DATE)", "days=2000000000"),
    ],
)
def test_a_wrong_query_gets_the_engines_hint(kiosk, sql, message):
    with pytest.raises(forj.QueryError, match=message.replace("?", r"\?")):
        kiosk.rows(sql)


@pytest.mark.parametrize(
    ("sql", "unused"), [("SELECT 1", 1), ("SELECT $1", 2), ("SELECT $2", 1), ("SELECT $1, $20", 2)]
)
def test_a_parameter_that_would_filter_nothing_is_refused(kiosk, sql, unused):
    with pytest.raises(forj.QueryError, match=rf"the query has no \${unused};"):
        kiosk.jobs.sql(sql, ["acme", "Failed"])


@pytest.mark.parametrize(
    "options",
    [
        {"parameters": "acme"},
        {"parameters": [["a"]]},
        {"parameters": [2**64]},
        {"tenant": ""},
        {"timeout": 0},
        {"memory_mib": 0},
    ],
)
def test_a_wrong_argument_is_named(kiosk, options):
    with pytest.raises(forj.InvalidOption, match="must"):
        kiosk.jobs.sql("SELECT $1", **options)


@pytest.mark.parametrize(
    ("sql", "limit"),
    [
        (ENDLESS, "time"),
        ("SELECT value FROM generate_series(1, 9000000000000000)", "memory"),
        ("SELECT array_agg(value) FROM generate_series(1, 9000000000000000)", "memory"),
        ("SELECT cardinality(range(60000000))", "memory"),
    ],
    ids=["endless", "rows", "state", "one value"],
)
def test_a_runaway_is_stopped(kiosk, sql, limit):
    with pytest.raises(forj.QueryError, match=f"stopped at its {limit} limit"):
        kiosk.rows(sql, timeout=0.2 if limit == "time" else 20, memory_mib=48)
    assert engines() == {engine._process.pid for engine in process._idle}


def test_memory_that_an_engine_has_kept_does_not_fail_a_small_query(kiosk):
    kiosk.rows("SELECT 1")
    engine = process._idle[-1]
    engine._resting_memory -= 60 * 2**20 - engine.growth
    assert engine.is_reusable
    assert kiosk.rows("SELECT 1", memory_mib=56) == [(1,)]


def test_large_payloads_pass_a_filter_in_less_memory_than_they_take(kiosk):
    kiosk.under_test().push(*map(str, range(400)), payload=b'"%s"' % (b"x" * 300_000))
    sql = "SELECT min(length(payload)) FROM jobs WHERE priority > 0"
    assert kiosk.rows(sql, memory_mib=110) == [(300_002,)]


def test_an_engine_ends_with_its_parent(kiosk):
    parent = kiosk.spawn(
        *(kiosk.env["FORJ_PYTHON"], "-m", "kiosk.wiring", "query", ENDLESS, "--timeout", "1h")
    )
    (engine,) = wait_until(psutil.Process(parent.popen.pid).children)
    try:
        wait_until(lambda: engine.cpu_times().user > 1.5)  # past its start, and into the query
        parent.popen.kill()
        with suppress(psutil.NoSuchProcess):
            wait_until(lambda: engine.status() == "zombie")
    finally:
        with suppress(psutil.NoSuchProcess):
            engine.kill()


def test_an_engine_that_is_cancelled_or_dies_is_replaced(kiosk):
    from kiosk.wiring import Jobs

    async def interrupted(how):
        kiosk.rows("SELECT 1")
        engine = process._idle[-1]._process
        asking = asyncio.create_task(Jobs().sql(ENDLESS))
        await asyncio.to_thread(
            wait_until, lambda: not any(e._process is engine for e in process._idle)
        )
        asking.cancel() if how == "cancel" else engine.kill()
        (error,) = await asyncio.gather(asking, return_exceptions=True)
        await asyncio.to_thread(wait_until, lambda: engine.pid not in engines())
        return error

    assert isinstance(asyncio.run(interrupted("cancel")), asyncio.CancelledError)
    assert "the SQL engine ended with status -9" in str(asyncio.run(interrupted("kill")))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_queries_work_from_threads_and_after_a_fork(kiosk, monkeypatch):
    monkeypatch.setattr(process, "_slots", process.threading.BoundedSemaphore(2))
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda n: kiosk.rows("SELECT $1 + 0", n), range(24)))
    assert answers == [[(n,)] for n in range(24)]
    assert len(engines()) <= 2
    if (child := os.fork()) == 0:
        try:
            is_right = kiosk.rows("SELECT 'child'") == [("child",)]
            process._end_idle()
        finally:
            os._exit(0 if is_right else 1)
    assert kiosk.rows("SELECT 'parent'") == [("parent",)]
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    "clause",
    ["TABLESAMPLE BERNOULLI (10)", "j tablesample/**/(5 ROWS)", "j SAMPLE 0.1", "j PREWHERE false"],
)
def test_a_clause_that_the_engine_would_ignore_is_refused(kiosk, clause):
    with pytest.raises(forj.QueryError, match="is not supported; use"):
        kiosk.jobs.sql(f"SELECT id FROM jobs {clause}")


def test_such_words_may_still_be_names_and_text(kiosk):
    sql = (
        "WITH sample (a) AS (SELECT 'tablesample (1)') SELECT a AS sample1 FROM sample -- prewhere"
    )
    assert kiosk.jobs.sql(sql).rows == [{"sample1": "tablesample (1)"}]
