"""`queue:migrate`, and what happens before it has run."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import forj
from forj import Status
from forj.drivers.formats import FORMAT_VERSION
from tests.support.postgres import postgres_program
from tests.support.stores import on_durable_stores, on_stores

READS = [
    ["about"],
    ["queue:list"],
    ["queue:failed"],
    ["queue:verify"],
    ["queue:tenants"],
    ["schedule:list"],
    ["message:list_queues"],
    ["query", "SELECT count(*) FROM jobs"],
]


def checked(lab, status):
    (found,) = json.loads(lab.app("queue:migrate", "--check", "--json", status=status).stdout)
    return found["format"], found["pending"]


@on_durable_stores
def test_reading_creates_no_store(lab, store):
    for command in READS:
        lab.app(*command)
    assert "no job 'a'" in lab.app("job:show", "a", status=1).stderr
    assert checked(lab, status=0) == (None, [])
    assert not store.contents()
    assert not list(lab.scratch.glob("jobs.db*"))


@on_durable_stores
def test_reading_an_older_format_works_and_changes_nothing(lab, store):
    store.load(1)
    before = store.contents()
    for command in [*READS, ["message:peek", "orders"]]:
        lab.app(*command)
    assert "Succeeded" in lab.app("job:show", "succeeded").stdout
    assert checked(lab, status=1) == (1, ["migration 2"])
    assert store.contents() == before


@on_stores("redis", "postgres")
def test_a_server_is_migrated_only_when_asked(lab, store, step):
    store.load(1)
    before = store.contents()
    with pytest.raises(forj.QueueUnavailable, match=r"is in format 1.*queue:migrate"):
        lab.jobs.step_async.dispatch(step())
    assert "queue:migrate" in lab.app("worker", status=1).stderr
    assert store.contents() == before
    lab.app("queue:migrate")
    assert lab.jobs.step_async.dispatch(step()).status() is Status.Waiting


@on_durable_stores
def test_migrating_is_safe_to_run_beside_itself_and_again(lab, store):
    store.load(1)
    migrations = [lab.start("queue:migrate") for _ in range(4)]
    assert [each.exit_status() for each in migrations] == [0] * 4
    assert any("applying migration 2" in each.log for each in migrations)
    after = store.contents()
    assert f"is up to date, in format {FORMAT_VERSION}" in lab.app("queue:migrate").stdout
    assert (checked(lab, status=0), store.contents()) == ((FORMAT_VERSION, []), after)


def schema_of(store):
    if store.kind == "postgres":
        options = ["--schema=forj", "--schema-only", "--no-owner", store.server.url]
        dump = subprocess.check_output([postgres_program("pg_dump"), *options], text=True)
        return [line for line in dump.splitlines() if not line.startswith("\\")]
    with closing(sqlite3.connect(store.path)) as database:
        return sorted(database.execute("SELECT name, sql FROM sqlite_master WHERE sql NOT NULL"))


@on_stores("sqlite", "postgres")
def test_the_migrations_add_up_to_a_fresh_schema(lab, store):
    store.load(1)
    released = schema_of(store)
    lab.app("queue:migrate")
    migrated = schema_of(store)
    store.server.empty() if store.kind == "postgres" else store.path.unlink()
    lab.app("job:dispatch", "step:async", "--payload", "{}")
    assert released != migrated == schema_of(store)


def test_a_sqlite_file_upgrades_itself_for_many_processes_at_once(lab, store):
    store.load(1)
    producers = [lab.start("job:dispatch", "step:async", "--payload", "{}") for _ in range(8)]
    assert [each.exit_status() for each in producers] == [0] * 8
    assert checked(lab, status=0) == (FORMAT_VERSION, [])


def test_a_sqlite_migration_that_is_killed_halfway_changes_nothing(lab, store):
    store.load(1)
    dies_at_the_stamp = """
        import os, sqlite3
        connect = sqlite3.connect

        def traced(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.set_trace_callback(lambda sql: "UPDATE forj_format" in sql and os._exit(9))
            return connection

        sqlite3.connect = traced
    """
    before = schema_of(store)
    assert lab.start_patched(dies_at_the_stamp, "queue:migrate").exit_status() == 9
    assert (checked(lab, status=1)[0], schema_of(store)) == (1, before)
    lab.app("queue:migrate")


@on_stores("redis")
def test_a_redis_that_is_half_migrated_is_finished_and_other_apps_are_left(lab, store, store_url):
    store.load(1)
    store.stamp(FORMAT_VERSION, FORMAT_VERSION)  # the jobs' queue, and not yet the messages'
    store.server.client.hset("forj:{other.default}:meta", "format", 1)
    assert checked(lab, status=1)[0] == 1
    lab.app("queue:migrate")
    old = [key for key, fields in store.contents().items() if fields.get("format") == "1"]
    assert old == ["forj:{other.default}:meta"]
    assert store.contents()["forj:{lab.high}:meta"]["format"] == "2"  # which held nothing
    lab.run(sys.executable, "-m", "forj", "migrate", store_url, "--check", status=1)
    lab.forj("migrate", store_url)
    assert store.server.client.hget(old[0], "format") == b"2"
