"""What the outbox promises, under each library, with real processes."""

import json
import time

import pytest

from forj.client.outbox.table import PAGE_SIZE
from tests.support.postgres import PostgresServer
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

BEFORE_SEND, BEFORE_DELETE = "killed before the send", "killed before the delete"
EVERY_KIND = (
    'ring("job"), jobs.chain(ring("chain")).then(jobs.till_mail), '
    'jobs.batch([ring("member"), mail("member")], then=ring("then")), '
    'jobs.batch([], then=ring("empty"))'
)
EVERY_RUN = ["chain", "empty", "job", "mail chain!", "mail member", "member", "then"]
ON_POSTGRES = [
    "django:postgresql",
    "sqlalchemy:postgresql+psycopg",
    "sqlalchemy:postgresql+asyncpg",
]
ON_SQLITE = ["django:sqlite", "sqlalchemy:sqlite", "sqlalchemy:sqlite+aiosqlite"]


def using(*setups):
    return pytest.mark.parametrize("till", setups, indirect=True)


def let_holds_end(till):
    till.sql("UPDATE forj_outbox SET held_until = held_until - 10000")


@using(*ON_SQLITE, *ON_POSTGRES)
def test_a_commit_sends_at_once_and_a_rollback_sends_nothing(till):
    till.commit(EVERY_KIND, "rollback")
    till.commit(EVERY_KIND)
    assert till.rows() == 0
    till.burst()
    assert sorted(till.runs()) == EVERY_RUN


@using(*ON_SQLITE, *ON_POSTGRES)
def test_a_burst_sends_what_a_killed_producer_did_not(till):
    till.commit(EVERY_KIND, BEFORE_SEND)
    assert till.rows() == 5
    till.burst()
    assert (sorted(till.runs()), till.rows()) == (EVERY_RUN, 0)


@on_durable_stores
@using("django:sqlite", "sqlalchemy:sqlite+aiosqlite")
def test_a_row_that_was_sent_and_not_deleted_runs_nothing_twice(till):
    till.commit(EVERY_KIND, BEFORE_DELETE)
    till.sql("CREATE TABLE copy AS SELECT * FROM forj_outbox")
    till.burst()
    assert (sorted(till.runs()), till.rows()) == (EVERY_RUN, 0)
    # As if the worker too had died before its delete, and the jobs had ended since.
    till.sql("INSERT INTO forj_outbox SELECT * FROM copy")
    assert "from the outbox" in till.burst().stderr
    assert (sorted(till.runs()), till.rows()) == (EVERY_RUN, 0)


@using("django:sqlite")
def test_a_burst_sends_what_an_earlier_hook_kept_back_even_in_its_own_jobs(till):
    till.commit('jobs.till_forward.step("forwarded")', "earlier hook raises")
    assert till.rows() == 1
    till.burst()
    assert (till.runs(), till.rows()) == (["forwarded"], 0)


@using("django:postgresql", "sqlalchemy:sqlite+aiosqlite")
def test_a_store_that_is_down_fails_no_commit_and_holds_up_no_other_queue(till, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        till.env["QUEUE_EMAILS_URL"] = redis.url
        worker = till.worker()
        redis.kill()
        told = till.commit('mail("late"), ring("at once")').stderr
        assert "1 job(s) stay in the outbox" in told
        till.commit('ring("swept")', BEFORE_SEND)
        let_holds_end(till)
        worker.wait_for('keeps rows for the queue "emails"')
        wait_until(lambda: till.runs() == ["at once", "swept"] and till.rows() == 1)
        redis.start()
        wait_until(lambda: "mail late" in till.runs() and till.rows() == 0)
        assert worker.stop() == 0


@using("django:sqlite")
def test_a_transaction_waits_for_a_silent_store_only_once(till, redis_server):
    proxy = Proxy(redis_server.port).start()
    try:
        proxy.go_silent()
        till.commit('*map(ring, "abc")', env={"QUEUE_URL": f"redis://127.0.0.1:{proxy.port}"})
        assert (proxy.accepted, till.rows()) == (1, 3)
    finally:
        proxy.close()


@pytest.mark.parametrize("setup", ON_POSTGRES)
def test_a_worker_outlasts_an_outage_of_the_database(new_till, setup):
    library, driver = setup.split(":")
    with PostgresServer() as server:
        till = new_till(library, server.url.replace("postgresql", driver, 1))
        till.commit('ring("before")', BEFORE_SEND)
        let_holds_end(till)
        server.kill()
        assert "cannot be swept" in till.burst().stderr
        worker = till.worker().wait_for("cannot be swept")
        server.start()
        wait_until(lambda: till.runs() == ["before"])
        worker.wait_for("can be swept again")
        server.kill()
        wait_until(lambda: worker.log.count("cannot be swept") == 2)
        server.start()
        wait_until(lambda: worker.log.count("can be swept again") == 2)
        assert worker.stop() == 0


@using("django:sqlite", "django:postgresql", "sqlalchemy:sqlite", "sqlalchemy:postgresql+asyncpg")
def test_several_workers_share_a_backlog_and_run_each_job_once(till):
    till.commit("*(ring(str(n)) for n in range(600))", BEFORE_SEND)
    till.sql("ALTER TABLE forj_outbox RENAME TO hidden")
    workers = [till.start("worker") for _ in range(3)]
    for worker in workers:
        worker.wait_for("Waiting for jobs")
    till.sql("ALTER TABLE hidden RENAME TO forj_outbox")
    let_holds_end(till)
    wait_until(lambda: till.rows() == 0 and len(till.runs()) >= 600)
    assert [worker.stop() for worker in workers] == [0, 0, 0]
    till.burst()
    assert sorted(map(int, till.runs())) == list(range(600))


@using("django:sqlite", "sqlalchemy:sqlite")
def test_rows_that_cannot_be_sent_are_kept_and_reported_and_block_nothing(till):
    till.commit(f'*(ring("newer") for _ in range({PAGE_SIZE + 1}))', BEFORE_SEND)
    till.sql("""UPDATE forj_outbox SET body = replace(body, '"format":1', '"format":2')""")
    till.sql(
        "INSERT INTO forj_outbox (id, app, queue, held_until, body) VALUES "
        "('0', 'till', 'default', 0, 'torn'), ('1', 'till', 'gone', 0, ''), "
        "('2', 'another', 'default', 0, '')"
    )
    till.commit('jobs.batch([ring("homeless")], then=mail("")), ring("good")', BEFORE_SEND)
    till.sql("""UPDATE forj_outbox SET body = replace(body, '"home":"emails"', '"home":"lost"')""")
    log = till.burst().stderr
    assert (till.runs(), till.rows()) == (["good"], PAGE_SIZE + 5)
    for problem in ("newer forj", "the row 0,", 'queue "gone"', 'app "another"', 'queue "lost"'):
        assert log.count(problem) == 1, log


@using("django:sqlite", "sqlalchemy:sqlite")
def test_a_worker_leaves_held_rows_alone_unless_the_hold_is_from_a_wrong_clock(till):
    worker = till.worker()
    till.commit('ring("held"), ring("skewed")', BEFORE_SEND)
    till.sql("UPDATE forj_outbox SET held_until = held_until * 2 WHERE body LIKE '%skewed%'")

    def has_swept_while_held():
        soon = int(time.time() * 1_000) + 5_000
        till.sql(f"UPDATE forj_outbox SET held_until = {soon} WHERE body NOT LIKE '%skewed%'")
        return "sent 1 job(s)" in worker.log

    wait_until(has_swept_while_held)
    assert till.rows() == 1
    wait_until(lambda: till.runs() == ["skewed", "held"])


@using("django:postgresql")
def test_a_worker_gives_djangos_pool_its_connection_back(till):
    pool = '\nDATABASES["default"]["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 1}}\nINSTALLED'
    till.edit("till/db.py", "\nINSTALLED", pool)
    till.commit('jobs.till_forward.step("written by a handler")', BEFORE_SEND)
    let_holds_end(till)
    till.worker().wait_for("sent 1 job(s)")
    wait_until(lambda: till.sql("SELECT 1 FROM forj_outbox WHERE body LIKE '%%till:ring%%'"))


def test_a_job_is_linked_to_the_trace_of_its_commit_whoever_sends_it(till):
    source = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        from till.db import commit
        from till.wiring import SyncJobs

        provider = TracerProvider()
        provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
        trace.set_tracer_provider(provider)
        with trace.get_tracer("till").start_as_current_span("request") as request:
            commit(SyncJobs().till_ring.step("sent"))
            print(trace.format_trace_id(request.context.trace_id))
            commit(SyncJobs().till_ring.step("swept"), fault="killed before the send")
    """
    printed = till.python(source, status=-9).stdout
    assert '"name": "send default"' in printed
    assert printed.split()[-2] in till.sql("SELECT body FROM forj_outbox")[0][0]


def test_a_worker_sends_nothing_to_a_queue_that_it_does_not_serve(till):
    till.commit('ring("another\'s"), mail("own")', BEFORE_SEND)
    till.app("worker", "--burst", "--queue", "emails")
    assert (till.runs(), till.rows()) == (["mail own"], 1)


def test_a_delay_does_not_start_over_at_the_sweep(till):
    ids = till.commit('ring("due", delay="1h"), ring("not yet", delay="3h")', BEFORE_SEND).stdout
    till.sql(
        "UPDATE forj_outbox SET body = json_set(body, '$.written_at', "
        "json_extract(body, '$.written_at') - 7200000)"
    )
    till.burst()
    assert till.runs() == ["due"]
    assert (
        json.loads(till.app("job:show", ids.split()[1], "--json").stdout)["status"] == "Scheduled"
    )


def test_a_sweep_keeps_unique_keys_and_the_order_of_a_transaction(till):
    till.commit('once("a"), once("a"), *map(ring, "bcdefgh")', BEFORE_SEND)
    till.app("worker", "--burst", "--concurrency", "1")
    assert (till.runs(), till.rows()) == (["once a", *"bcdefgh"], 0)


@using("django:postgresql", "sqlalchemy:sqlite")
def test_a_large_batch_is_split_into_rows_and_ends_once(till):
    members = '[ring("é" * 100_000)] * 4 + [ring("small")] * 1_200'
    till.commit(f'jobs.batch({members}, then=mail("done"))', BEFORE_SEND)
    assert till.rows() == 4
    till.burst()
    assert (len(till.runs()), till.runs()[-1]) == (1_205, "mail done")


@using("django:sqlite", "sqlalchemy:sqlite+aiosqlite")
def test_a_commit_debounces_and_a_row_that_is_resent_runs_the_latest_payload(till):
    def edit(text, fault=None):
        step = f"jobs.till_latest.step(7, {text!r})"
        return till.commit(step, fault, then="print(handles[0].id)").stdout.split()[-1]

    edit("resent", BEFORE_SEND)
    assert edit("first") == edit("latest")
    edit("rolled back", "rollback")
    let_holds_end(till)
    till.worker()
    wait_until(lambda: len(till.runs()) == 2)
    assert till.runs() == ["latest", "latest"]


@using("django:sqlite", "sqlalchemy:sqlite")
def test_a_commit_keeps_its_jobs_order_and_expiry(till):
    steps = [f"jobs.till_ordered.step('{n}', priority={9 - n})" for n in range(5)]
    till.commit(", ".join([*steps, "ring('late', expires='1ms')"]))
    assert "till:ring expired" in till.burst().stderr
    assert till.runs() == [*"01234"]
