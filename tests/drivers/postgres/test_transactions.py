"""Dispatch in the application's own transaction."""

import asyncio
import inspect
import itertools
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing

import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as async_sqlalchemy

import forj
from forj import Status
from forj.core.controls import decode_controls
from forj.core.errors import DuplicatePending
from forj.core.records import Header
from forj.drivers.protocol.jobs import NewJob, Retention
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.waiting import wait_until

KINDS = ["psycopg", "sqlalchemy", "session", "scoped session"]


async def settled(value):
    return await value if inspect.isawaitable(value) else value


@asynccontextmanager
async def opened(kind, is_async, url):
    if kind == "psycopg":
        # Neither its placeholders nor its rows are the usual ones.
        raw = psycopg.AsyncRawCursor if is_async else psycopg.RawCursor
        connect = psycopg.AsyncConnection.connect if is_async else psycopg.connect
        connection = await settled(connect(url, row_factory=dict_row, cursor_factory=raw))
        yield connection
        await settled(connection.close())
        return
    url = url.replace("postgresql", "postgresql+psycopg")
    if is_async:
        engine = async_sqlalchemy.create_async_engine(url)
        sessions = async_sqlalchemy.async_sessionmaker(engine)
        scoped = async_sqlalchemy.async_scoped_session(sessions, asyncio.current_task)
    else:
        engine = sqlalchemy.create_engine(url)
        sessions = orm.sessionmaker(engine)
        scoped = orm.scoped_session(sessions)
    make = {"sqlalchemy": engine.connect, "session": sessions, "scoped session": lambda: scoped}
    connection = await settled(make[kind]())
    yield connection
    await settled(connection.close())
    await settled(engine.dispose())


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_job_shares_the_fate_of_its_transaction(lab, step, store_url, queue, kind, is_async):
    from lab.wiring import Jobs

    job = (Jobs() if is_async else lab.jobs).step_async

    async def main():
        async with opened(kind, is_async, store_url) as connection:

            async def dispatch(**options):
                return await settled(job.dispatch(step(), connection=connection, **options))

            async def execute(sql):
                await settled(
                    connection.execute(sql if kind == "psycopg" else sqlalchemy.text(sql))
                )

            await dispatch(id="rolled back")
            await settled(connection.rollback())

            kept = await dispatch(tenant=AWKWARD, metadata={":q": "%(rows)s"})
            await execute("SAVEPOINT trial")
            await dispatch(id="undone")
            await execute("ROLLBACK TO trial")
            assert not (await dispatch(id=AWKWARD)).duplicate
            assert (await dispatch(id=AWKWARD)).duplicate
            assert (queue.claim(), queue.counts(), queue.record(kept.id)) == ([], {}, None)
            await settled(connection.commit())
            return kept.id

    kept = asyncio.run(main())
    assert queue.counts() == {Status.Waiting: 2}
    assert queue.claim() == [kept, AWKWARD]
    header = queue.record(kept).header
    assert (header.tenant, header.metadata) == (AWKWARD, {":q": "%(rows)s"})


@pytest.mark.parametrize("is_async", [False, True])
def test_a_connection_that_gives_text_as_bytes_is_joined(lab, step, store_url, queue, is_async):
    from lab.wiring import Jobs

    dispatch = (Jobs() if is_async else lab.jobs).step_async.dispatch

    async def main():
        url = f"{store_url}?client_encoding=SQL_ASCII"
        async with opened("psycopg", is_async, url) as connection:
            await settled(dispatch(step(), id="é😀", connection=connection))
            twin = await settled(dispatch(step(), id="é😀", connection=connection))
            await settled(connection.commit())
            return twin.id, twin.duplicate

    assert asyncio.run(main()) == ("é😀", True)
    assert queue.claim() == ["é😀"]


def test_once_a_connection_is_known_a_dispatch_needs_no_other(lab, step, use, proxy, connection):
    use(f"{proxy.url}?schema=forj_jobs")
    lab.jobs.step_async.dispatch(step(), connection=connection)
    proxy.go_silent()
    lab.jobs.step_async.dispatch(step(), connection=connection)
    assert connection.execute("SELECT count(*) FROM forj_jobs.jobs").fetchone() == (2,)
    connection.rollback()
    connection.execute("DROP SCHEMA forj_jobs CASCADE")


DJANGO = """
    import django, forj
    from django.conf import settings

    postgres = dict(NAME="postgres", USER="postgres", HOST="127.0.0.1", PORT={port})
    postgres["ENGINE"] = "django.db.backends.postgresql"
    settings.configure(DATABASES=dict(
        default=postgres,
        bound=dict(postgres, OPTIONS=dict(server_side_binding=True)),
        other=dict(ENGINE="django.db.backends.sqlite3", NAME=":memory:"),
    ))
    django.setup()
    from django.db import connection, connections, transaction
    from forj.integrations.django import on_commit
    from lab.models import Step
    from lab.wiring import SyncJobs

    job = SyncJobs().step_async
    for alias, joined in [("default", connection), ("bound", connections["bound"])]:
        with transaction.atomic(alias):
            handle = job.dispatch(Step(), id=alias, connection=joined)
            with transaction.atomic(alias):
                job.dispatch(Step(), id="undone", connection=joined)
                transaction.set_rollback(True, alias)
            try:
                handle.status()
            except forj.JobNotFound:
                print("unseen")
    with transaction.atomic():
        on_commit(job.step(Step()))
    try:
        job.dispatch(Step(), connection=connections["other"])
    except forj.ConfigError as error:
        print(error)
"""


def test_djangos_connection_is_joined(lab, queue, postgres_server):
    *unseen, refusal = lab.python(DJANGO.format(port=postgres_server.port)).stdout.splitlines()
    assert unseen == ["unseen"] * 2
    assert "this connection is to sqlite" in refusal
    *joined, _on_commit = queue.claim()
    assert joined == ["default", "bound"]


def test_many_jobs_and_a_chain_are_all_or_nothing(lab, step, connection):
    lab.jobs.step_async.dispatch_many([step()] * (CHUNK_SIZE + 1), connection=connection)
    connection.rollback()
    chain = lab.jobs.chain(lab.jobs.text_repeat.step(3)).then(lab.jobs.stuck_until)
    lab.open_gate("xxx")
    handle = chain.dispatch(connection=connection)
    assert lab.counts() == {}
    connection.commit()
    lab.burst("-q", "default")
    assert (handle.status(), lab.counts()) == (Status.Succeeded, {Status.Succeeded: 2})


def test_an_open_transaction_stalls_no_worker_and_no_producer(queue, connection):
    """Any wait for it would last for ever, and so would fail."""
    queue.push("spent", controls="u/window=1")
    assert queue.claim() == ["spent"]
    queue.run("ended", "succeeded")
    wait_until(lambda: queue.kv.get("u/window").value is None)
    jobs = [
        NewJob(id, Header("a:b"), b"{}", controls=decode_controls(controls))
        for id, controls in [("p", ""), ("w", "u/window=0"), ("l", "c//key=1,r/9//key=9,u/k=0")]
    ]
    connection.execute(*queue.driver.push_sql(queue.name, jobs))

    queue.push("plain")
    queue.push("limited", "parked", controls="c//key=1,r/9//key=9")
    assert queue.claim() == ["plain", "limited"]
    for id in ("spent", "plain", "limited"):
        queue.settle(id, "succeeded")
    assert queue.jobs.cancel(["parked", "p"]) == ["parked"]
    assert queue.kv.swap(Swap("note", None, "text"))
    assert queue.jobs.trim(Retention(0, 0, 0)) == 5
    assert queue.counts() == {}

    connection.commit()
    assert queue.counts() == {Status.Waiting: 3}
    assert queue.claim() == ["p", "w", "l"]


def test_a_unique_key_that_is_pending_holds_up_only_what_needs_it(queue, connection):
    queue.push("failed", controls="u/key=0")
    queue.claim()
    queue.settle("failed", "failed")
    twin = [NewJob("twin", Header("a:b"), b"{}", controls=decode_controls("u/key=0"))]
    connection.execute(*queue.driver.push_sql(queue.name, twin))
    for blocked in (
        lambda: queue.push("late", controls="u/key=0"),
        lambda: queue.push("late", controls="c//key=1,u/key=0"),
        lambda: queue.jobs.retry(["failed"]),
        lambda: queue.kv.swap(Swap("tick", None, "1"), twin),
    ):
        with pytest.raises(DuplicatePending):
            blocked()
    connection.commit()
    assert queue.push("late", controls="u/key=0")[0].id == "twin"
    assert queue.kv.get("tick").value is None


@pytest.mark.parametrize(("ending", "is_duplicate"), [("commit", True), ("rollback", False)])
def test_a_duplicate_waits_for_the_outcome_and_its_neighbours_do_not(
    lab, step, connection, ending, is_duplicate
):
    from lab.wiring import Jobs

    async def main():
        job = Jobs().step_async
        twin = asyncio.create_task(job.dispatch(step(), id="one"))
        await asyncio.gather(*(job.dispatch(step()) for _ in range(20)))
        assert not twin.done()
        getattr(connection, ending)()
        return await twin

    lab.jobs.step_async.dispatch(step(), id="one", connection=connection)
    assert asyncio.run(main()).duplicate is is_duplicate
    assert lab.counts() == {Status.Waiting: 21}


def test_a_duplicate_does_not_wait_for_ever(lab, step, connection, monkeypatch):
    monkeypatch.setattr("forj.client.dispatch.DUPLICATE_TIMEOUT", 0.05)
    lab.jobs.step_async.dispatch(step(), id="one", connection=connection)
    with pytest.raises(forj.QueueUnavailable, match="an open transaction has dispatched a job"):
        lab.jobs.step_async.dispatch(step(), id="one")


def test_a_slow_push_dates_a_unique_job_after_the_end_of_its_forerunner(
    queue, connection, store_url, postgres_server
):
    def push(connection, **keys):
        jobs = [
            NewJob(id, Header("a:b"), b"1", controls=decode_controls(f"u/{key}=0"))
            for id, key in keys.items()
        ]
        connection.execute(*queue.driver.push_sql(queue.name, jobs))

    queue.push("old", controls="u/shared=0")
    push(connection, obstacle="other")
    with psycopg.connect(store_url, autocommit=True) as slow, ThreadPoolExecutor(1) as threads:
        pushing = threads.submit(push, slow, held_up="other", new="shared")
        waits = "SELECT 1 FROM pg_locks WHERE waitstart < clock_timestamp() - interval '2ms'"
        wait_until(lambda: postgres_server.run(waits))
        queue.jobs.cancel(["old"])
        connection.rollback()
        pushing.result()
    old, new = queue.inspector.fetch(["old", "new"])
    assert (old.status, new.status) == (Status.Cancelled, Status.Waiting)
    assert new.enqueued_at >= old.changed_at


def test_racing_transactions_store_one_of_each_id(lab, step, store_url):
    def race(_):
        with psycopg.connect(store_url) as connection:
            for n in range(20):
                yield lab.jobs.step_async.dispatch(step(), id=str(n), connection=connection)
                connection.commit()

    with ThreadPoolExecutor(6) as threads:
        handles = [handle for each in threads.map(list, map(race, range(6))) for handle in each]
    assert sorted(int(handle.id) for handle in handles if not handle.duplicate) == list(range(20))
    assert lab.counts() == {Status.Waiting: 20}


def test_a_commit_notifies_once_however_many_jobs_it_has(lab, step, connection, store_url):
    with psycopg.connect(store_url, autocommit=True) as listener:
        listener.execute('LISTEN "forj.wake"')
        for _ in range(5):
            lab.jobs.step_async.dispatch(step(), connection=connection)
        connection.commit()
        connection.execute("NOTIFY \"forj.wake\", 'the end'")
        connection.commit()
        heard = [each.payload for each in listener.notifies(stop_after=2, timeout=30)]
    assert heard == ["lab.default", "the end"]


def test_a_listener_looks_again_for_the_commits_that_kept_quiet(queue):
    wakes, stop = [], threading.Event()
    listener = threading.Thread(target=queue.driver.listen, args=([queue.name], wakes.append, stop))
    listener.start()
    wait_until(lambda: wakes)
    queue.push("a")
    wait_until(lambda: len(wakes) >= 3)
    stop.set()
    listener.join()


@pytest.mark.parametrize("place", ["sqlite", "another database"])
def test_a_queue_that_lives_elsewhere_is_refused(lab, step, use, postgres_server, place):
    url = postgres_server.url
    if place == "sqlite":
        use(f"sqlite:///{lab.scratch}/jobs.db")
    else:
        url = url.removesuffix("postgres") + "template1"
    with psycopg.connect(url) as connection:
        with pytest.raises(forj.ConfigError, match="not this connection's Postgres database"):
            lab.jobs.step_async.dispatch(step(), connection=connection)
        assert connection.execute("SELECT 'still usable'").fetchone() == ("still usable",)
    assert lab.counts() == {}


def test_what_is_no_suitable_connection_is_refused(lab, step, connection):
    from lab.wiring import Jobs

    engine = sqlalchemy.create_engine("sqlite://")
    with closing(sqlite3.connect(":memory:")) as sqlite:
        for wrong in (engine, sqlite, "default", connection.cursor()):
            with pytest.raises(forj.ForjError, match="SyncJobs takes a psycopg Connection"):
                lab.jobs.step_async.dispatch(step(), connection=wrong)
    with pytest.raises(forj.ForjError, match=r"cannot take a psycopg\.Connection here"):
        asyncio.run(Jobs().step_async.dispatch(step(), connection=connection))
    with orm.Session(engine) as session, pytest.raises(forj.ConfigError, match="is to sqlite"):
        lab.jobs.step_async.dispatch(step(), connection=session)
    engine.dispose()
    assert lab.counts() == {}


def test_the_harness_takes_a_job_whatever_its_connection(lab, step, connection):
    from lab.wiring.testing import harness

    with harness() as test:
        lab.jobs.step_async.dispatch(step(label="seen"), connection=connection)
        assert len(test.dispatched(test.sync_jobs.step_async)) == 1
    connection.commit()
    assert lab.counts() == {}


def test_a_connections_own_encoding_changes_nothing(lab, step, store_url, queue):
    with psycopg.connect(store_url, client_encoding="LATIN1") as connection:
        handles = [
            lab.jobs.step_async.dispatch(step(), id="😀", connection=connection) for _ in "ab"
        ]
    assert ([handle.duplicate for handle in handles], queue.claim()) == ([False, True], ["😀"])


def test_a_slow_commit_is_not_taken_for_a_duplicate(queue, postgres_server):
    queue.claim()
    postgres_server.run(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "ASSERT current_setting('lock_timeout') = '3s'; RETURN NULL; END $$; "
        "CREATE CONSTRAINT TRIGGER patient AFTER INSERT ON forj.deltas INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION refuse()"
    )
    assert queue.push("a", controls="u/key=0") == {}


def test_an_open_transaction_does_not_silence_the_others(lab, step, connection, queue, store_url):
    connection.execute("SET CONSTRAINTS ALL IMMEDIATE")
    lab.jobs.step_async.dispatch(step(), connection=connection)
    ids = map(str, itertools.count())
    with psycopg.connect(store_url, autocommit=True) as listener:
        listener.execute('LISTEN "forj.wake"')
        wait_until(lambda: queue.push(next(ids)) or list(listener.notifies(timeout=0.02)))


def push_unique_in(connection, queue, job_id):
    return push_in(connection, queue, job_id, "u/key=0")


@pytest.mark.parametrize("is_retry", [False, True])
def test_the_job_that_absorbs_a_duplicate_starts_after_the_commit(queue, connection, is_retry):
    queue.push("first", controls="u/key=0")
    if is_retry:
        queue.claim()
        queue.settle("first", "retried")
    queue.push("other")
    assert push_unique_in(connection, queue, "second")[0].id == "first"
    assert (queue.claim(), queue.claim()) == (["other"], [])
    connection.commit()
    assert wait_until(queue.claim) == ["first"]
    assert queue.history("first") == [(1, "retried")] * is_retry


def test_a_successor_outlives_a_first_job_that_ends_before_the_commit(queue, connection):
    queue.push("first", controls="u/key=0")
    queue.claim()
    assert push_unique_in(connection, queue, "second") == {}
    queue.settle("first", "succeeded")
    connection.commit()
    assert queue.claim() == ["second"]


def test_a_stale_snapshot_takes_no_running_job_for_a_waiting_one(queue, connection):
    queue.push("first", controls="u/key=0")
    queue.claim()
    queue.settle("first", "retried")
    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    connection.execute("SELECT 1")
    assert queue.claim() == ["first"]
    with pytest.raises(psycopg.errors.SerializationFailure):
        push_unique_in(connection, queue, "second")


def push_in(connection, queue, job_id, controls, **options):
    job = NewJob(
        job_id, Header("a:b"), job_id.encode(), controls=decode_controls(controls), **options
    )
    (answer,) = connection.execute(*queue.driver.push_sql(queue.name, [job])).fetchone()
    return queue.driver.read_duplicates(answer)


@pytest.mark.parametrize("commits", [True, False])
def test_a_debounced_dispatch_counts_at_its_commit(queue, connection, commits):
    queue.push("first", payload=b"first", controls="d/0/key=1")
    assert push_in(connection, queue, "second", "d/0/key=1")[0].id == "first"
    queue.push("other")
    assert (queue.claim(), queue.claim()) == (["other"], [])
    with pytest.raises(DuplicatePending):
        queue.push("third", controls="d/0/key=1")
    connection.commit() if commits else connection.rollback()
    (job,) = wait_until(lambda: queue.exchange(limit=5).claimed)
    assert (job.id, job.payload) == ("first", b"second" if commits else b"first")


def test_a_claim_puts_off_a_job_that_a_transaction_has_debounced(queue, connection):
    queue.push("first", controls=f"d/0/key={HOUR}")
    push_in(connection, queue, "second", f"d/0/key={HOUR}")
    connection.commit()
    assert (queue.claim(), queue.counts()) == ([], {Status.Scheduled: 1})


def test_an_ordered_job_that_commits_late_waits_for_the_one_that_has_started(queue, connection):
    queue.push("made the tables", delay=HOUR)
    push_in(connection, queue, "late", "o//key=1")
    queue.push("started", "last", controls="o//key=1")
    assert queue.claim() == ["started"]
    connection.commit()
    queue.settle("started", "retried")
    assert queue.claim() == ["started"]
    queue.settle("started", "succeeded")
    assert queue.claim() == ["late"]


def test_a_job_from_a_transaction_expires_although_no_claim_reaches_it(queue, connection):
    queue.push("ahead")
    push_in(connection, queue, "late", "x=1")
    connection.commit()
    assert wait_until(lambda: queue.exchange().expired) == ["late"]
