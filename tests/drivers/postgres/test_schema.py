"""URLs, roles, the schema, and servers that will not do."""

from pathlib import Path

import pytest

import forj
from forj import QueueUnavailable, Status
from forj.core.errors import InvalidOption, Outage
from forj.drivers.urls import parse_postgres_url, parse_url


@pytest.mark.parametrize(
    ("url", "conninfo", "schema"),
    [
        ("postgres://u:p%40@h:1/d", "postgresql://u:p%40@h:1/d", "forj"),
        ("postgresql://a,[::1]:2/d?schema=jobs", "postgresql://a,[::1]:2/d", "jobs"),
        (
            "postgresql:///d?host=/run&schema=user&port=3",
            "postgresql:///d?host=/run&port=3",
            "user",
        ),
    ],
)
def test_urls(url, conninfo, schema):
    assert parse_postgres_url(url, "QUEUE_URL") == (conninfo, schema)


@pytest.mark.parametrize(
    "rest",
    [
        "u:hunter2/x@h/d",
        "u:hunter2%@h",
        "u:hun@ter2@h",
        "h:port/d",
        "h/d?schema=a;b",
        "?schema=public",
    ],
)
def test_a_bad_url_is_named_without_its_password(rest):
    with pytest.raises(InvalidOption, match="QUEUE_URL") as caught:
        parse_url(f"postgresql://{rest}", "QUEUE_URL", Path.cwd())
    assert "ter2" not in str(caught.value)


@pytest.fixture
def role(postgres_server):
    """The URL of a role that may log in, and nothing else."""
    postgres_server.run("CREATE ROLE \"The App\" LOGIN PASSWORD 'hunter2'")
    yield postgres_server.url.replace("postgres@", "The%20App:hunter2@")
    postgres_server.run('DROP OWNED BY "The App"; DROP ROLE "The App"')


def test_a_role_that_may_not_run_ddl_works_with_the_printed_sql(
    lab, step, use, role, postgres_server
):
    use(role)
    with pytest.raises(QueueUnavailable, match="queue:schema --grant ROLE"):
        lab.jobs.step_async.dispatch(step())
    sql = lab.app("queue:schema", "--grant", "The App").stdout
    for _ in range(2):
        postgres_server.run(sql)
    handle = lab.jobs.step_async.dispatch(step(raises=["error"]), retries=1)
    lab.burst("-q", "default")
    assert handle.result(timeout=0) == "job"


def test_only_postgres_has_a_schema_to_print(lab):
    refusal = lab.app("queue:schema", env={"QUEUE_URL": "memory://"}, status=2).stderr
    assert "set QUEUE_URL to a postgresql:// URL" in refusal


def test_what_a_server_refuses_is_no_outage(connect, role):
    for url, message in {
        role.replace("hunter2", "hunter3"): "password authentication failed",
        f"{role}x": 'database "postgresx" does not exist',
    }.items():
        with pytest.raises(QueueUnavailable, match=message) as caught:
            connect(url).counts()
        assert not isinstance(caught.value, Outage)
        assert "hunter" not in str(caught.value)
    with pytest.raises(forj.ConfigError, match='query parameter: "shema"'):
        connect(f"{role}?shema=jobs").counts()


def test_schemas_are_apart_and_forj_keeps_to_its_own(connect, queue, store_url, postgres_server):
    other = connect(f"{store_url}?schema=user", queue.name)
    queue.push("a")
    other.run("b", "succeeded")
    assert (queue.counts(), other.counts()) == ({Status.Waiting: 1}, {Status.Succeeded: 1})
    places = "SELECT DISTINCT schemaname FROM pg_stat_user_tables ORDER BY 1"
    assert postgres_server.run(places) == [("forj",), ("user",)]
    postgres_server.run('DROP SCHEMA "user" CASCADE; CREATE SCHEMA "user" CREATE TABLE jobs ()')
    with pytest.raises(QueueUnavailable, match="give forj a schema of its own"):
        connect(f"{store_url}?schema=user").claim()
    postgres_server.run('DROP SCHEMA "user" CASCADE')


def test_a_schema_that_was_dropped_is_made_again(lab, step, connection, postgres_server):
    lab.jobs.step_async.dispatch(step())
    postgres_server.run("DROP SCHEMA forj CASCADE")
    lab.jobs.step_async.dispatch(step())
    assert lab.counts() == {Status.Waiting: 1}


def test_a_newer_format_stops_those_who_are_already_connected(queue, postgres_server):
    queue.push("a")
    postgres_server.run("UPDATE forj.format SET version = 99")
    for call in (queue.claim, queue.counts, lambda: queue.push("b")):
        with pytest.raises(forj.ConfigError, match=r"newer forj \(format 99;"):
            call()


def test_a_roles_own_defaults_change_nothing(connect, store_url):
    options = "-c default_transaction_isolation=serializable -c search_path=pg_catalog"
    options += " -c standard_conforming_strings=off -c bytea_output=escape"
    queue = connect(f"{store_url}?options={options.replace(' ', '%20').replace('=', '%3D')}")
    queue.run("a\\b", "succeeded", result=b'"\\n"')
    assert (queue.record("a\\b").result, queue.history("a\\b")) == (b'"\\n"', [(1, "succeeded")])


def test_a_setting_that_can_lose_jobs_is_warned_of(connect, queue, store_url):
    assert queue.driver.check(queue.name) == []
    risky = connect(f"{store_url}?options=-csynchronous_commit%3Doff")
    (warning,) = risky.driver.check(queue.name)
    assert "has synchronous_commit = off" in warning


def test_a_database_that_cannot_hold_every_id_is_refused(connect, store_url, postgres_server):
    postgres_server.run("CREATE DATABASE postgres1 ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(forj.ConfigError, match="stores text as LATIN1"):
        connect(f"{store_url}1").counts()


def test_the_missing_extra_is_named(lab):
    worker = lab.start_patched("import sys; sys.modules['psycopg'] = None", "worker")
    assert worker.exit_status() == 2
    assert "'psycopg[binary]>=" in worker.log
