import asyncio
from contextlib import suppress

import pytest

from forj import QueueUnavailable, Status
from forj.core.errors import Outage
from forj.queues.store import with_retries
from tests.support.load import Load
from tests.support.servers import RedisCluster
from tests.support.stores import on_the_cluster
from tests.support.waiting import wait_until

pytestmark = on_the_cluster


def meta(queue):
    return f"forj:{{{queue}}}:meta"


def test_queues_spread_over_the_primaries_and_are_all_found(connect, redis_cluster):
    names = [f"shop.queue{number}" for number in range(10)]
    for name in names:
        connect(redis_cluster.url, name).push("a")
    assert all(node.client.dbsize() for node in redis_cluster.nodes)
    assert connect(redis_cluster.url).driver.queues() == names


def test_warnings_name_the_primaries_at_fault(connect, redis_cluster):
    careless = redis_cluster.nodes[2]
    careless.client.config_set("maxmemory-policy", "allkeys-lru")
    try:
        persistence, eviction = connect(redis_cluster.url).driver.check("shop.emails")
    finally:
        careless.client.config_set("maxmemory-policy", "noeviction")
    assert f"(on 127.0.0.1:{careless.port}) has the eviction policy" in eviction
    assert all(str(node.port) in persistence for node in redis_cluster.nodes)


def test_a_plain_url_is_told_that_it_names_a_cluster(connect, redis_cluster):
    other = next(
        n for n in redis_cluster.nodes if n is not redis_cluster.owner(meta("shop.emails"))
    )
    with pytest.raises(QueueUnavailable, match=r"is a cluster; use a redis\+cluster://"):
        connect(other.url).counts()


def test_no_script_starts_at_any_point_of_a_slot_move(connect, redis_cluster):
    queue, unaware = connect(redis_cluster.url), connect(redis_cluster.url)
    queue.run("done", "succeeded", result=b"1")
    unaware.push("a", "b")
    refusals = 0
    for _ in redis_cluster.move_slot(meta(queue.name)):
        with pytest.raises(Outage, match="moving this queue's hash slot"):
            queue.claim()
        refusals += 1
    assert refusals > 5
    assert unaware.claim() == ["a", "b"]


def test_every_job_runs_once_while_its_slot_moves_under_load(lab, step, use, redis_cluster):
    use(redis_cluster.url)
    workers = [lab.worker("-q", "default") for _ in range(2)]
    with Load(lab, step) as load:
        load.wait_for_progress()
        for _ in range(3):
            for _ in redis_cluster.move_slot(meta("lab.default")):
                wait_until(lambda: any("hash slot" in worker.log for worker in workers))
            load.wait_for_progress()
    load.wait_for_success(load.handles)
    assert load.runs() == dict.fromkeys(load.handles, 1)


def test_a_promoted_replica_is_found_though_the_only_listed_member_is_dead(connect, start):
    quick = ["--cluster-node-timeout", "1000", "--repl-diskless-sync-delay", "0"]
    cluster = start(*quick, "--repl-ping-replica-period", "1", kind=RedisCluster)
    primary = cluster.owner(meta("shop.emails"))
    replica = cluster.add_replica(primary)
    queue = connect(f"redis+cluster://127.0.0.1:{primary.port}")
    with_retries(lambda: queue.push("a"))
    wait_until(replica.client.dbsize)
    primary.kill()

    def claim():
        with suppress(Outage):
            return queue.claim()

    assert wait_until(claim) == ["a"]


def test_a_silent_primary_does_not_hold_up_the_queues_of_others(
    lab, step, use, redis_cluster, monkeypatch
):
    from lab.wiring import Jobs

    silent = redis_cluster.owner(meta("lab.default"))
    elsewhere = next(name for name in "abcdef" if redis_cluster.owner(meta(name)) is not silent)
    monkeypatch.setenv("QUEUE_HIGH_NAME", elsewhere)
    use(f"{redis_cluster.url},127.0.0.1:{redis_cluster.owner(meta(elsewhere)).port}")

    async def dispatch_to_both():
        jobs = Jobs()
        stuck = asyncio.ensure_future(jobs.step_async.dispatch(step()))
        await asyncio.sleep(0)  # so that it is ahead
        handle = await jobs.step_high.dispatch(step())
        assert await handle.status() is Status.Waiting
        assert not stuck.done()
        silent.thaw()
        await stuck

    silent.freeze()
    try:
        asyncio.run(dispatch_to_both())
    finally:
        silent.thaw()
