"""What is particular to SQLAlchemy. test_outbox.py has the rest."""

import sys
from textwrap import dedent

import pytest

from forj.codegen.diagnostics import BuildFailed
from tests.support.projects import REPOSITORY, TOOLS

on_postgres = pytest.mark.parametrize("till", ["sqlalchemy:postgresql+psycopg"], indirect=True)
on_asyncpg = pytest.mark.parametrize("till", ["sqlalchemy:postgresql+asyncpg"], indirect=True)

PRELUDE = """
import asyncio, contextlib, os
import forj, pytest
from sqlalchemy import *
from sqlalchemy.ext.asyncio import *
from sqlalchemy.orm import *
from forj.integrations.sqlalchemy import Outbox, on_commit, outbox_table
from till.db import URL, metadata, new_engine
from till.wiring import SyncJobs
from till.wiring.testing import harness

engine, jobs = new_engine(), SyncJobs()
ring = jobs.till_ring.step
"""


def run(till, source, **options):
    return till.run(
        sys.executable,
        "-W",
        "error::sqlalchemy.exc.SAWarning",
        "-c",
        PRELUDE + dedent(source),
        **options,
    )


@on_postgres
def test_only_what_commits_is_sent(till):
    source = """
        session = scoped_session(sessionmaker(engine))
        with harness() as test:
            on_commit(session, ring("outer"))
            with session.begin_nested():
                on_commit(session, ring("released"))
            with contextlib.suppress(KeyError), session.begin_nested():
                with session.begin_nested():
                    on_commit(session, ring("in a savepoint that rolls back"))
                on_commit(session, ring("never flushed"))
                raise KeyError
            session.execute(text("SAVEPOINT own"))
            on_commit(session, ring("in a savepoint of plain SQL"))
            session.flush()
            session.execute(text("ROLLBACK TO own"))
            assert test.dispatched(jobs.till_ring) == []
            session.commit()

            on_commit(session, ring("closed"))
            session.flush()
            session.close()
            on_commit(session, ring("aborted"))
            session.flush()
            with pytest.raises(Exception, match="division by zero"):
                session.execute(text("SELECT 1 / 0"))
            session.commit()

            handle = on_commit(session, ring("again", delay="1h"))
            session.commit()
            assert test.dispatched(jobs.till_ring) == ["outer", "released", "again"]
            test.drain(over="1h")
            assert handle.result() == "again!"
    """
    assert "outbox" not in run(till, source).stderr
    assert till.rows() == 0


@on_postgres
def test_a_session_in_an_outer_transaction_leaves_its_row_to_workers_but_for_a_test(till):
    source = """
        def commit_session(connection, text):
            with Session(connection, join_transaction_mode="create_savepoint") as session:
                on_commit(session, ring(text))
                session.commit()

        with engine.connect() as connection:
            commit_session(connection, "alone")
            with connection.begin() as outer:
                commit_session(connection, "rolled back")
                outer.rollback()
            with connection.begin():
                commit_session(connection, "joined")
            with harness() as test, connection.begin() as outer:
                commit_session(connection, "tested")
                assert test.dispatched(jobs.till_ring) == ["tested"]
                outer.rollback()
    """
    run(till, source)
    assert till.rows() == 1
    till.burst()
    assert sorted(till.runs()) == ["alone", "joined"]


@on_asyncpg
def test_an_async_session_gives_async_handles(till):
    source = """
        async def main():
            async with harness() as test:
                async with async_sessionmaker(engine).begin() as session:
                    first = on_commit(session, jobs.till_once.step("a"))
                    second = on_commit(session, jobs.till_once.step("a"))
                    chain = on_commit(session, test.jobs.chain(ring("b")).then(jobs.till_ring))
                    batch = on_commit(session, jobs.batch([ring("c")]))
                await test.adrain()
                assert (first.duplicate, second.duplicate, second.id) == (False, True, first.id)
                assert await first.status() is forj.Status.Succeeded
                assert await chain.result() == "b!!"
                assert (await batch.counts()).succeeded == 1

        asyncio.run(main())
    """
    run(till, source)


@on_asyncpg
def test_the_loop_runs_while_a_commit_waits_for_the_store_and_may_cancel_it(till):
    source = """
        async def main():
            seen = asyncio.Queue()
            # This store answers nothing, and can accept a connection only while the loop runs.
            store = await asyncio.start_server(lambda _, end: seen.put_nowait(end), "127.0.0.1")
            os.environ["QUEUE_URL"] = f"redis://127.0.0.1:{store.sockets[0].getsockname()[1]}"
            async with AsyncSession(engine) as session:
                on_commit(session, ring("kept"))
                commit = asyncio.create_task(session.commit())
                await seen.get()
                assert commit.cancel()
                await asyncio.wait([commit])
                assert await session.scalar(text("SELECT 1"))
            os._exit(0)

        asyncio.run(main())
    """
    assert "stay in the outbox" not in run(till, source).stderr
    till.burst()
    assert till.runs() == ["kept"]


def test_another_listener_that_raises_loses_nothing(till):
    till.commit('ring("kept")', "earlier hook raises")
    till.burst()
    assert (till.runs(), till.rows()) == (["kept"], 0)


def test_each_listed_database_is_swept_and_a_session_binds_the_table(till):
    till.edit(
        "till/db.py", "Outbox(engine)", 'Outbox(engine, create_engine("sqlite:///second.db"))'
    )
    source = """
        second = create_engine("sqlite:///second.db")
        metadata.create_all(second)
        session = Session(engine, binds={outbox_table(metadata): second})
        on_commit(session, ring("at once"))
        session.commit()
        event.listen(session, "after_commit", lambda _: os.kill(os.getpid(), 9))
        on_commit(session, ring("swept"))
        session.commit()
    """
    run(till, source, status=-9)
    assert till.rows() == 0
    assert "sent 1 job(s)" in till.burst().stderr
    assert sorted(till.runs()) == ["at once", "swept"]


@on_postgres
def test_alembic_finds_the_table_in_the_metadatas_schema(till):
    till.sql("DROP TABLE forj_outbox; DROP SCHEMA IF EXISTS shop CASCADE; CREATE SCHEMA shop")
    till.edit("till/db.py", "MetaData()", 'MetaData(schema="shop")')
    alembic = (sys.executable, "-m", "alembic")
    till.run(*alembic, "init", "migrations")
    environment = """
        from alembic import context
        from till.db import metadata, new_engine

        with new_engine().begin() as connection:
            context.configure(connection, target_metadata=metadata, include_schemas=True)
            context.run_migrations()
    """
    till.write({"migrations/env.py": environment})
    till.run(*alembic, "revision", "--autogenerate")
    till.run(*alembic, "upgrade", "head")
    till.run(*alembic, "check")
    till.commit('ring("swept")', "killed before the send")
    assert till.sql("SELECT queue FROM shop.forj_outbox") == [("default",)]
    till.burst()
    assert till.runs() == ["swept"]
    till.sql("DROP SCHEMA shop CASCADE")


def test_each_step_of_the_set_up_that_is_left_out_is_named(till):
    call = 'on_commit(Session(engine), ring(""))'
    assert "a Session or an AsyncSession" in run(till, "on_commit(engine, 1)", status=1).stderr
    assert "an Engine or an AsyncEngine" in run(till, "Outbox(Session())", status=1).stderr

    till.edit("till/db.py", "@forj.provider", '@forj.provider(scope="job")')
    with pytest.raises(BuildFailed, match="lasts for one attempt"):
        till.generate()
    till.edit("till/db.py", '@forj.provider(scope="job")', "# no provider")
    assert "Add a @forj.provider that returns" in run(till.generate(), call, status=1).stderr

    till.edit("till/db.py", "# no provider", "@forj.provider")
    till.edit("till/db.py", "\noutbox_table(metadata)", "")
    assert "table is not declared" in run(till.generate(), call, status=1).stderr
    assert "table is not declared" in till.app("worker", "--burst", status=1).stderr


def test_the_wiring_and_the_handles_have_their_types(till):
    source = """
        from typing import assert_type

        import forj
        from forj.integrations import django, sqlalchemy
        from sqlalchemy.ext.asyncio import AsyncSession
        from sqlalchemy.orm import Session
        from till.wiring import Jobs, registry

        def check(session: Session, async_session: AsyncSession, jobs: Jobs) -> None:
            step = jobs.till_ring.step("")
            chain, batch = jobs.chain(step).then(jobs.till_mail), jobs.batch([step])
            assert_type(django.on_commit(step), forj.SyncHandle[str])
            assert_type(django.on_commit(chain), forj.SyncHandle[None])
            assert_type(django.on_commit(batch), forj.SyncBatchHandle)
            assert_type(sqlalchemy.on_commit(session, step), forj.SyncHandle[str])
            assert_type(sqlalchemy.on_commit(session, batch), forj.SyncBatchHandle)
            assert_type(sqlalchemy.on_commit(async_session, chain), forj.Handle[None])
            assert_type(sqlalchemy.on_commit(async_session, batch), forj.BatchHandle)
    """
    till.write({"typed.py": source}).run(
        *(TOOLS / "mypy", "--config-file=", "--follow-imports=silent"),
        f"--cache-dir={REPOSITORY / '.mypy_cache' / 'sqlalchemy'}",
        *("typed.py", "till/wiring/registry.py"),
        env={"MYPYPATH": str(REPOSITORY)},
    )


def test_the_harness_takes_back_what_an_outer_transaction_rolls_back(till):
    till.python("""
        import os
        import sqlalchemy
        from sqlalchemy.orm import Session
        from forj.integrations.sqlalchemy import on_commit
        import till.db
        from till.wiring.testing import harness

        engine = sqlalchemy.create_engine(os.environ["DATABASE_URL"])
        with harness() as test, engine.connect() as connection:
            for end in ("commit", "rollback"):
                connection.begin()
                with Session(connection) as session:
                    on_commit(session, test.jobs.till_ring.step(end))
                    session.commit()
                assert test.dispatched(test.jobs.till_ring)[-1] == end
                getattr(connection, end)()
            assert test.dispatched(test.jobs.till_ring) == ["commit"]
    """)
