"""Lost replies, crashes, silence, a frozen worker, and a pooler in between."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from forj import Status
from forj.core.errors import Outage
from forj.drivers.protocol.jobs import Lease
from forj.drivers.semaphore import FairSemaphore
from forj.drivers.sql.transitions import Job
from tests.drivers.queue import HOUR
from tests.support.load import Load
from tests.support.postgres import PgBouncer, PostgresServer
from tests.support.waiting import wait_until


def test_a_push_whose_reply_is_lost_stores_one_job(lab, step, use, proxy, queue):
    use(proxy.url)
    proxy.drop_next_reply(request=b"step:async")
    handle = lab.jobs.step_async.dispatch(step(), id="chosen")
    assert (proxy.dropped_replies, handle.duplicate, queue.claim()) == (1, False, ["chosen"])


@pytest.mark.parametrize(
    "lost", [{"reply": b"step:async"}, {"request": b'{"chosen"}'}], ids=["claim", "settle"]
)
def test_an_exchange_whose_reply_is_lost_makes_one_transition(lab, step, use, proxy, lost):
    use(proxy.url)
    handle = lab.jobs.step_async.dispatch(step(), id="chosen")
    proxy.drop_next_reply(**lost)
    log = lab.burst("-q", "default", env={"QUEUE_LEASE": "1h"}).stderr
    assert proxy.dropped_replies == 1
    assert (lab.journal(), lab.outcomes(handle)) == (["start job", "end job"], [(1, "succeeded")])
    assert "lost its lease" not in log


def test_work_and_joined_dispatches_go_on_through_crashes(lab, step, use):
    def dispatch_joined():
        with psycopg.connect(server.url) as connection:
            return lab.jobs.text_repeat.dispatch(2, connection=connection)

    with PostgresServer() as server:
        use(server.url)
        worker = lab.worker("-q", "default")
        with Load(lab, step) as load:
            for _ in range(3):
                joined = dispatch_joined()
                server.kill()
                server.start()
                load.wait_for_progress()
                assert joined.result(timeout=60) == "xx"
        load.wait_for_success(load.handles)
        assert set(load.runs().values()) == {1}
        assert worker.stop() == 0
        assert "Traceback" not in worker.log


def test_silence_is_an_outage_and_the_next_call_connects_anew(connect, proxy, monkeypatch):
    queue = connect(proxy.url)
    queue.push("before")
    proxy.go_silent()
    with monkeypatch.context() as patch:
        patch.setattr("forj.drivers.postgres.session.SILENCE", 0.1)
        with pytest.raises(Outage, match="no answer"):
            queue.claim()
        proxy.resume()
    assert queue.claim() == ["before"]

    def go_silent(queue):
        monkeypatch.setattr("forj.drivers.postgres.session.SILENCE", 0.1)
        proxy.go_silent()

    monkeypatch.setattr("forj.drivers.postgres.database._PING_INTERVAL", 0.01)
    with pytest.raises(Outage, match="no answer"):
        queue.driver.listen([queue.name], go_silent, threading.Event())


def test_a_connection_to_a_demoted_primary_is_let_go(queue):
    queue.push("before")
    with queue.driver.pool.session() as session:
        session.run([("SET default_transaction_read_only = on", ())])
    with pytest.raises(Outage, match="read-only"):
        queue.push("refused")
    queue.push("after")
    assert queue.claim() == ["before", "after"]


def test_a_process_that_freezes_with_a_queues_lock_loses_it(
    connect, queue, store_url, postgres_server
):
    queue.push("held", "a")
    queue.claim(1)
    frozen = connect(store_url).driver.database.transaction("write", queue.name)
    frozen.__enter__()
    renewal = queue.jobs.renew([Lease("held", queue.tokens["held"])], 2 * HOUR)
    assert renewal.refused == []
    assert postgres_server.run("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == [
        (1,)
    ]
    assert queue.claim() == ["a"]
    with pytest.raises(Outage):
        frozen.__exit__(None, None, None)


def test_many_threads_share_a_few_connections(connect, store_url, postgres_server):
    queue = connect(f"{store_url}?application_name=crowd")
    with ThreadPoolExecutor(60) as threads:
        list(threads.map(queue.push, map(str, range(240))))
    assert queue.counts() == {Status.Waiting: 240}
    crowd = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'crowd'"
    assert 1 <= postgres_server.run(crowd)[0][0] <= 4


def test_busy_threads_keep_no_other_from_a_connection(queue):
    """Each goes on until all have had their turns, so one that starves fails."""
    turns, failed = [0] * 12, threading.Event()

    def keep_busy(n):
        try:
            while min(turns) < 20 and not failed.is_set():
                queue.record("a")
                turns[n] += 1
        except Outage:
            failed.set()

    with ThreadPoolExecutor(len(turns)) as threads:
        list(threads.map(keep_busy, range(len(turns))))
    assert min(turns) >= 20


def test_a_thread_that_gives_up_waiting_takes_no_turn_with_it():
    turns = FairSemaphore(1)
    assert [turns.acquire(0), turns.acquire(0.01)] == [True, False]
    turns.release()
    assert [turns.acquire(0), turns.acquire(0)] == [True, False]


def test_everything_works_through_pgbouncer_in_transaction_mode(lab, step, use, postgres_server):
    with PgBouncer(postgres_server) as bouncer:
        use(bouncer.url)
        workers = [lab.worker("-q", "default") for _ in range(2)]
        with Load(lab, step) as load, psycopg.connect(bouncer.url) as connection:
            handles = []
            for n in range(10):  # more often than psycopg takes to prepare a statement
                failing = step(label=f"joined {n}", raises=["snooze"])
                handles.append(lab.jobs.step_async.dispatch(failing, connection=connection))
                connection.commit()
            load.wait_for_progress()
        load.wait_for_success(load.handles)
        wait_until(lambda: {handle.status() for handle in handles} == {Status.Succeeded})
        assert set(load.runs().values()) == {1}
        assert [worker.stop() for worker in workers] == [0, 0]
        assert not any("unavailable" in worker.log for worker in workers)
        locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"
        assert postgres_server.run(locks) == [(0,)]


def test_a_cancel_keeps_a_renewal_that_was_made_beside_it(queue, monkeypatch):
    queue.push("a")
    queue.claim(lease=1)
    cancel = Job.cancel

    def cancel_after_a_renewal(job, now):  # the job has been read, and is yet to be saved
        queue.jobs.renew([Lease("a", queue.tokens["a"], "3/4")], HOUR)
        return cancel(job, now)

    monkeypatch.setattr(Job, "cancel", cancel_after_a_renewal)
    assert queue.jobs.cancel(["a"]) == ["a"]
    assert (queue.exchange().lost, queue.record("a").progress) == ([], (3, 4))
    assert queue.jobs.renew([Lease("a", queue.tokens["a"])], HOUR).cancelled
