"""What a call reads does not grow with the queue, whatever the planner has been told of it."""

import pytest

from forj import Status
from forj.core.controls import decode_controls
from forj.core.records import Header
from forj.drivers.protocol.inspection import ByLabel, Everything, Failures, InState, Latest, Newest
from forj.drivers.protocol.jobs import Lease, NewJob, Retention, Settlement
from forj.drivers.protocol.rules import CHUNK_SIZE
from tests.drivers.queue import HOUR
from tests.drivers.test_failures import fail
from tests.support.waiting import wait_until

BACKLOG = 3 * CHUNK_SIZE
READ = """
    SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)
        + (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
"""
OTHERS = "SELECT FROM pg_stat_activity WHERE application_name = 'forj'"


@pytest.fixture
def rows_read(queue, postgres_server):
    def rows_read():
        queue.driver.close()  # a connection reports its statistics as it ends
        wait_until(lambda: not postgres_server.run(OTHERS))
        return postgres_server.run(READ)[0][0]

    return rows_read


def fill(queue, prefix, **options):
    for start in range(0, BACKLOG, CHUNK_SIZE):
        queue.push(*(f"{prefix}{n}" for n in range(start, start + CHUNK_SIZE)), **options)


def use_everything(queue, tag):
    ids = [f"{tag}{n}" for n in range(6)]
    queue.push(*ids[:3], priority=1)
    assert queue.claim(3) == ids[:3]
    queue.jobs.renew([Lease(id, queue.tokens[id], "1/2") for id in ids[:3]], HOUR)
    queue.settle(ids[0], "succeeded", result=b"1")
    queue.settle(ids[1], "failed")
    queue.push(*ids[3:5], priority=1, controls=f"c//{tag}=1")
    queue.jobs.push(
        [NewJob(ids[0], Header("a:b"), b"", controls=decode_controls(f"u/{tag}=0"))] * 2
    )
    assert queue.claim(1) == [ids[3]]
    queue.settle(ids[3], "succeeded")
    queue.jobs.retry([ids[1]])
    queue.jobs.cancel(ids)
    queue.inspector.fetch(ids, payloads=True)
    queue.inspector.browse(Latest("waiting"), (), None, 5)
    queue.inspector.stats()
    queue.jobs.trim(Retention(0, 0, 0))


@pytest.mark.parametrize("analysed", ["never", "when empty", "when small", "when full"])
def test_no_call_reads_the_backlog(queue, postgres_server, rows_read, analysed):
    def analyse(moment):
        if analysed == moment:
            postgres_server.run("VACUUM ANALYZE")

    queue.counts()
    analyse("when empty")
    use_everything(queue, "first")
    analyse("when small")
    before = rows_read()
    use_everything(queue, "second")  # a connection keeps the plans that it made for tiny tables
    fill(queue, "waiting")
    fill(queue, "delayed", delay=HOUR)
    others = "SELECT 'lab.default', 'c//' || n, 1 FROM generate_series(1, 10000) AS n"
    postgres_server.run(f"INSERT INTO forj.slots {others}; INSERT INTO forj.notes {others}")
    analyse("when full")
    use_everything(queue, "third")
    assert 0 < rows_read() - before < BACKLOG / 2


@pytest.mark.parametrize("analysed", ["never", "when small", "when full"])
def test_no_page_reads_the_backlog(queue, postgres_server, rows_read, analysed):
    def use(tenant):
        queue.push(tenant, header=Header("a:b", tenant=tenant, metadata={"k": tenant}), priority=0)
        queue.browse_a_little(tenant, tenant, "waiting7")
        queue.browse_a_little("big", tenant)
        queue.pages("limits")
        assert queue.claim(1) == [tenant]
        queue.settle(tenant, "succeeded")
        assert queue.jobs.trim(Retention(0, 0, 0)) == 1

    use("first")
    if analysed == "when small":
        postgres_server.run("VACUUM ANALYZE")
    before = rows_read()
    use("second")
    header = Header("a:b", tenant="big", metadata={"k": "v"})
    fill(queue, "waiting", header=header)
    fill(queue, "delayed", header=header, delay=HOUR)
    if analysed == "when full":
        postgres_server.run("VACUUM ANALYZE")
    use("third")
    assert 0 < rows_read() - before < BACKLOG / 2

    before = rows_read()
    paths = [Everything(), Newest("big"), ByLabel("k", "v"), InState("waiting")]
    rows = sum(len(queue.browse(path, limit=100)) for path in paths)
    assert rows == 7 * BACKLOG
    assert rows_read() - before < 2.5 * rows  # an index entry, and then the job


@pytest.fixture
def lasting_bookmarks(queue):
    def extend():
        queue.jobs._fast_path._bookmark.expires_at = float("inf")

    return extend


def test_a_long_transaction_does_not_make_claims_step_over_finished_jobs(
    queue, connection, rows_read, lasting_bookmarks
):
    fill(queue, "job")
    connection.execute("SELECT txid_current()")  # from here on, no dead row can be removed
    before, ids = rows_read(), queue.claim(50)
    for _ in range(BACKLOG // 50 - 2):
        lasting_bookmarks()
        done = [Settlement(id, queue.tokens[id], "succeeded") for id in ids]
        ids = [job.id for job in queue.exchange(done, limit=50).claimed]
    assert queue.counts()[Status.Waiting] == 50
    assert rows_read() - before < 15 * BACKLOG


def test_a_bookmark_keeps_priorities_and_strands_nothing(queue, connection, lasting_bookmarks):
    queue.claim()
    connection.execute(*queue.driver.push_sql(queue.name, [NewJob("late", Header("a:b"), b"")]))
    queue.push("a", "b", "c")
    assert queue.claim(1) == ["a"]
    lasting_bookmarks()
    connection.commit()
    queue.push("urgent", priority=0)
    assert queue.claim(2) == ["urgent", "b"]
    last = queue.exchange(limit=5)
    assert ([job.id for job in last.claimed], last.next_due_in) == (["c"], 0)
    assert queue.claim(5) == ["late"]


@pytest.mark.parametrize("analysed", ["never", "when small", "when full"])
def test_no_call_reads_the_failures(queue, postgres_server, rows_read, analysed):
    header = Header("a:b", tenant="big")

    def use(id):
        fail(queue, {id: "E: common", f"{id} too": f"E: {id}"}, header)
        (cause,) = queue.pages("causes")
        message = queue.inspector.messages(cause.key, None, 2).items[0]
        queue.inspector.message(message.key)
        keys = {"name": "a:b", "tenant": "big", "cause": cause.key, "message": message.key}
        for by, key in keys.items():
            assert queue.inspector.browse(Failures(by, key), (), None, 2).items
        assert queue.jobs.delete([id, f"{id} too"], ["failed"])

    use("first")
    if analysed == "when small":
        postgres_server.run("VACUUM ANALYZE")
    for start in range(0, BACKLOG, CHUNK_SIZE):
        numbers = range(start, start + CHUNK_SIZE)
        fail(queue, {str(n): f"E: {n}" if n % 2 else "E: common" for n in numbers}, header)
    postgres_server.run("VACUUM ANALYZE" if analysed == "when full" else "VACUUM")
    before = rows_read()
    use("second")
    assert 0 < rows_read() - before < BACKLOG / 4
