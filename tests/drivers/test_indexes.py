"""What the indexes cost: little to read, and nothing once their jobs have gone."""

import sqlite3
from contextlib import closing

import pytest

from forj.core.records import Header
from forj.drivers.protocol.inspection import ByLabel, Everything, InState, Newest
from forj.drivers.protocol.jobs import Retention
from forj.drivers.protocol.rules import CHUNK_SIZE
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.stores import on_durable_stores


@on_durable_stores
def test_nothing_outlasts_its_jobs(queue, store_url, redis_server, postgres_server):
    def in_use():
        if store_url.startswith("redis"):
            return {key.decode().rpartition(":")[2] for key in redis_server.client.scan_iter()}
        tables = ["labels", "parked", "tenant_counts", "failures", "causes", "cause_messages"]
        if store_url.startswith("postgres"):
            tables += ["tenant_totals", "tenant_deltas"]
            return {name for name in tables if postgres_server.run(f"SELECT 1 FROM forj.{name}")}
        with closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))) as database:
            return {t for t in tables if database.execute(f"SELECT 1 FROM forj_{t}").fetchall()}

    queue.run("plain", "succeeded")
    baseline = in_use()
    assert baseline <= {"meta", "jobs", "bodies", "succeeded"}
    header = Header("a:b", tenant=AWKWARD, metadata={"k": "é" * 99, "empty": ""})
    queue.push("done", "retrying", header=header)
    queue.push("holder", "parked", header=header, controls="c//k=1")
    queue.push("delayed", header=header, delay=HOUR)
    queue.push("labelled", header=Header("a:b", metadata={"k": "v"}), delay=HOUR)
    queue.claim()
    queue.settle("done", "succeeded")
    queue.settle("retrying", "retried", delay=HOUR)
    assert "labels" in in_use()
    idle = ["retrying", "parked", "delayed"]
    assert len(queue.jobs.delete([*idle, "labelled"], idle)) == 4
    queue.settle("holder", "failed")
    assert queue.jobs.trim(Retention(0, 0, 0, 0)) == 3
    assert in_use() == baseline & {"meta"}


def test_sqlite_reads_no_more_of_a_large_queue_than_of_a_small_one(connect):
    header = Header("a:b", tenant="big", metadata={"k": "v"})

    def steps(size):
        queue, ticks = connect("memory://", f"lab.{size}"), []
        ids = [f"{n:04}" for n in range(size)]
        queue.push(*ids, header=header)
        queue.push(*(f"later {id}" for id in ids), header=header, delay=HOUR)
        paths = [Everything(), Newest("big"), ByLabel("k", "v"), InState("waiting")]
        cursors = [queue.inspector.browse(p, (), None, size - 5).cursor for p in paths]
        queue.driver.database._connection.set_progress_handler(lambda: ticks.append(1), 1)
        queue.browse_a_little("big", *ids[:3])
        for path, cursor in zip(paths, cursors, strict=True):
            assert len(queue.inspector.browse(path, (), cursor, 2).items) == 2
        return len(ticks)

    assert 0 < steps(CHUNK_SIZE) < 1.2 * steps(20)


@pytest.mark.parametrize("controls", ["", "c/*/key=99"])
@pytest.mark.parametrize("limit", [3, 32])
def test_a_claim_on_sqlite_reads_no_more_of_long_lanes(connect, controls, limit):
    def steps(tenants, each):
        queue, ticks = connect("memory://", f"lab.{tenants}.{each}"), []
        for tenant in map(str, range(tenants)):
            ids = (f"{tenant}.{n}" for n in range(each))
            queue.push(*ids, header=Header("a:b", tenant=tenant), controls=controls)
        queue.driver.database._connection.set_progress_handler(lambda: ticks.append(1), 1)
        assert len(queue.claim(limit)) == limit
        queue.inspector.stats()
        return len(ticks)

    assert 0 < steps(40, 200) < 1.2 * steps(40, 10)
