"""A dispatch with `connection=` is not recorded if its transaction rolls back."""

import asyncio
from contextlib import suppress
from unittest import mock

import psycopg
import pytest
import sqlalchemy
from sqlalchemy import orm

import forj
from tests.drivers.postgres.test_transactions import KINDS, opened, settled


def labels(test):
    return [step.label for step in test.dispatched(test.jobs.step_async)]


@pytest.fixture
def engine(postgres_server):
    url = postgres_server.url.replace("postgresql", "postgresql+psycopg")
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


@pytest.fixture
def send(test, step):
    def send(label, connection, **options):
        job = test.sync_jobs.step_async
        return job.dispatch(step(label=label), connection=connection, **options)

    return send


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_connection(test, step, postgres_server, kind, is_async):
    job = (test.jobs if is_async else test.sync_jobs).step_async

    async def work():
        async with opened(kind, is_async, postgres_server.url) as connection:

            async def send(label):
                return await settled(job.dispatch(step(label=label), connection=connection))

            async def execute(sql):
                await settled(
                    connection.execute(sql if kind == "psycopg" else sqlalchemy.text(sql))
                )

            await send("rolled back")
            assert labels(test) == ["rolled back"]
            await settled(connection.rollback())

            await send("before")
            await execute("SAVEPOINT outer_one")
            await execute("SAVEPOINT inner_one")
            await send("released, then rolled back")
            await execute("RELEASE inner_one")
            await execute("ROLLBACK TO outer_one")
            await send("after")
            assert labels(test) == ["before", "after"]
            await settled(connection.commit())

            await send("aborted")
            with pytest.raises(Exception, match="division by zero"):
                await execute("SELECT 1 / 0")
            await settled(connection.commit())

            await send("refused at the commit")
            await execute("CREATE TEMP TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
            await execute("INSERT INTO once VALUES (1), (1)")
            with pytest.raises(Exception, match="duplicate key"):
                await settled(connection.commit())
            await settled(connection.rollback())

            await send("never committed")

    asyncio.run(work())
    assert labels(test) == ["before", "after"]
    assert len(test.drain()) == 2


def test_jobs_run_inside_a_tests_transaction_which_never_commits(test, send, engine):
    with engine.connect() as connection, connection.begin() as outer:
        for label in ("kept", "closed"):
            with orm.Session(connection, join_transaction_mode="create_savepoint") as session:
                send(label, session)
                with suppress(KeyError), session.begin_nested():
                    send("nested", session)
                    raise KeyError
                if label == "kept":
                    session.commit()
        assert len(test.drain()) == 1
        outer.rollback()
    assert labels(test) == ["kept"]


def test_the_same_with_psycopg(test, send, postgres_server):
    with psycopg.connect(postgres_server.url, autocommit=True) as connection:
        send("no transaction", connection)
        with connection.transaction(force_rollback=True):
            with connection.transaction():
                send("kept", connection)
            with connection.transaction(force_rollback=True):
                send("rolled back", connection)
            assert len(test.drain()) == 2
    assert labels(test) == ["no transaction", "kept"]


def test_autocommit_and_a_stand_in_are_recorded_at_once(test, send, engine):
    with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        send("autocommit", connection)
    send("mock", mock.Mock())
    assert labels(test) == ["autocommit", "mock"]


def test_an_id_is_freed_and_a_duplicates_original_stays(test, send):
    send("original", None, id="a")
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        assert send("duplicate", connection, id="a").duplicate
        gone = send("rolled back", connection, id="b")
    with pytest.raises(forj.JobNotFound):
        gone.status()
    assert not send("again", None, id="b").duplicate
    assert labels(test) == ["original", "again"]


def test_a_unique_window_and_a_chain_leave_no_trace(project):
    jobs = """
        import forj

        @forj.job("a:once", unique=forj.Unique(window="1h"))
        def once() -> None: ...

        @forj.job("a:next")
        def after() -> None: ...
    """
    project.write({"pyproject.toml": '[project]\nname = "a"', "a/__init__.py": "", "a/j.py": jobs})
    project.generate().python("""
        import sqlalchemy
        from a.wiring.testing import harness

        with harness() as test:
            jobs = test.sync_jobs
            with sqlalchemy.create_engine("sqlite://").connect() as connection:
                jobs.a_once.dispatch(connection=connection)
                jobs.chain(jobs.a_next.step()).then(jobs.a_next).dispatch(connection=connection)
            assert not jobs.a_once.dispatch().duplicate
            assert [run.name for run in test.drain(over="2h")] == ["a:once"]
            assert test.dispatched(jobs.a_next) == []
    """)


def test_djangos_connection_to_postgres(lab, postgres_server):
    lab.python(f"""
        from contextlib import suppress

        from django.conf import settings
        from django.db import DataError, connection, transaction
        from psycopg.conninfo import conninfo_to_dict

        from lab.wiring.testing import harness

        options = conninfo_to_dict({postgres_server.url!r})
        database = dict(ENGINE="django.db.backends.postgresql", NAME=options.pop("dbname"))
        settings.configure(DATABASES=dict(default=dict(database, OPTIONS=options)))

        with harness() as test:
            job = test.sync_jobs.step_async

            def fail():
                with suppress(DataError):
                    connection.cursor().execute("SELECT 1 / 0")

            step = job._kind.types.payload_type
            with transaction.atomic():
                job.dispatch(step(label="aborted"), connection=connection)
                fail()
            fail()
            with transaction.atomic():
                job.dispatch(step(label="kept"), connection=connection)
                with suppress(DataError), transaction.atomic():
                    job.dispatch(step(label="savepoint"), connection=connection)
                    connection.cursor().execute("SELECT 1 / 0")
            assert [each.label for each in test.dispatched(job)] == ["kept"]
    """)
