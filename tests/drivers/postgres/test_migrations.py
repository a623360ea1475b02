"""Migrations beside an application's own transactions, roles and publications."""

import json
import re
import signal

import psycopg
import pytest

from forj import Status
from forj.core.records import Header
from forj.drivers.formats import FORMAT_VERSION
from forj.drivers.protocol.jobs import Retention
from tests.stored.samples import FOLDER, dump_postgres


@pytest.fixture
def old_schema(postgres_server):
    postgres_server.run((FOLDER / "format-1.postgres.sql").read_text())


def test_a_migration_waits_out_a_long_transaction_and_holds_up_no_reader(
    lab, old_schema, connection, queue
):
    connection.execute("SELECT * FROM forj.format")
    migrations = [lab.start("queue:migrate") for _ in range(2)]
    while not any(re.search(r"to end \(([6-9]|\d\d)s\)", each.log) for each in migrations):
        assert queue.counts()[Status.Succeeded] == 2
        assert [each.popen.poll() for each in migrations] == [None, None], migrations[0].log
    connection.commit()
    assert [each.exit_status() for each in migrations] == [0, 0]
    lab.app("queue:migrate", "--check")


@pytest.fixture
def slow_ddl(postgres_server, old_schema, connection):
    """A migration stops halfway, with its locks, until `connection` commits."""
    postgres_server.run(
        "CREATE FUNCTION public.stall() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN "
        "WHILE NOT pg_try_advisory_xact_lock(7) LOOP PERFORM pg_sleep(0.02); END LOOP; END $$; "
        "CREATE EVENT TRIGGER stall ON ddl_command_end WHEN TAG IN ('CREATE INDEX') "
        "EXECUTE FUNCTION public.stall()"
    )
    connection.execute("SELECT pg_advisory_xact_lock(7)")


def test_a_slow_migration_reports_progress_and_succeeds(lab, slow_ddl, connection):
    migration = lab.start("queue:migrate").wait_for("still migrating")
    connection.commit()
    assert migration.exit_status() == 0
    assert f"has been migrated, and is in format {FORMAT_VERSION}" in migration.log


def test_a_migration_that_is_killed_halfway_changes_nothing(
    lab, slow_ddl, connection, postgres_server
):
    before = dump_postgres(postgres_server)
    lab.start("queue:migrate").wait_for("still migrating").send(signal.SIGKILL)
    assert dump_postgres(postgres_server) == before  # which also waits for its locks to go
    connection.commit()
    lab.app("queue:migrate")
    lab.app("queue:migrate", "--check")


def test_a_mended_function_reaches_an_existing_database(lab, queue, postgres_server):
    queue.push("a")
    postgres_server.run(
        "CREATE OR REPLACE FUNCTION forj.wake(for_queue text) RETURNS void LANGUAGE plpgsql "
        "AS $$ BEGIN END $$"
    )
    (store,) = json.loads(lab.app("queue:migrate", "--check", "--json", status=1).stdout)
    assert store["pending"] == ["the function wake"]
    assert "lacks this build's version of the function wake" in queue.driver.check(queue.name)[0]
    lab.app("queue:migrate")
    assert queue.driver.check(queue.name) == []


def test_a_role_keeps_its_rights_when_the_owner_migrates(
    lab, step, use, old_schema, postgres_server
):
    postgres_server.run("CREATE ROLE shop LOGIN PASSWORD 'secret'")
    try:
        for right in ("USAGE ON", "ALL ON ALL TABLES IN", "USAGE ON ALL SEQUENCES IN"):
            postgres_server.run(f"GRANT {right} SCHEMA forj TO shop")
        url = postgres_server.url.replace("postgres@", "shop:secret@")
        assert "owner" in lab.app("queue:migrate", env={"QUEUE_URL": url}, status=1).stderr
        lab.app("queue:migrate")
        use(url)
        lab.app("queue:migrate")
        handle = lab.jobs.step_async.dispatch(step(), id="chosen")
        lab.burst("-q", "default")
        assert handle.result(timeout=0) == "job"
    finally:
        postgres_server.run("DROP OWNED BY shop; DROP ROLE shop")


def test_a_role_gains_no_rights_by_a_migration(lab, old_schema, postgres_server):
    postgres_server.run("CREATE ROLE analyst; GRANT SELECT ON forj.jobs TO analyst")
    try:
        lab.app("queue:migrate")
        sql = "SELECT table_name FROM information_schema.table_privileges WHERE grantee = 'analyst'"
        assert postgres_server.run(sql) == [("jobs",)]
    finally:
        postgres_server.run("DROP OWNED BY analyst; DROP ROLE analyst")


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_a_publication_for_all_tables_stops_nothing(
    lab, connect, postgres_server, request, is_upgrade
):
    if is_upgrade:
        request.getfixturevalue("old_schema")
    with psycopg.connect(postgres_server.url, autocommit=True) as owner:
        owner.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        try:
            lab.app("queue:migrate")
            queue = connect(postgres_server.url, "lab.published")
            queue.push("a", header=Header("a:b", tenant="t", metadata={"k": "v"}, nonce="n"))
            queue.settle(*queue.claim(), "succeeded")
            assert queue.jobs.trim(Retention(60_000, 0, 0)) == 1
            unidentified = owner.execute(
                "SELECT relname FROM pg_class WHERE relnamespace = 'forj'::regnamespace "
                "AND relkind = 'r' AND relreplident = 'd' "
                "AND oid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary)"
            )
            assert unidentified.fetchall() == []
        finally:
            owner.execute("DROP PUBLICATION everything")
