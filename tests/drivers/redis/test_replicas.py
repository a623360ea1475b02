"""A write that returns is on the replicas too."""

import asyncio
from functools import partial

import pytest

import forj
from forj import QueueUnavailable, Status
from forj.core.errors import Outage
from forj.drivers.protocol.kv import Swap
from forj.messages import SyncMessages
from forj.queues.store import with_retries
from tests.support.servers import RedisCluster
from tests.support.waiting import wait_until


def wait_until_in_step(primary, replicas):
    """On one connection, since WAIT counts from that connection's last write."""
    with primary.client.client() as client:
        # The first write may arrive in the snapshot, up to a second before later ones are streamed.
        for write in range(2):
            client.set("{shop.emails}", write)
            wait_until(lambda: client.wait(replicas, 100) == replicas)


@pytest.fixture
def replicated(start):
    def replicated(count=1, program="redis-server"):
        primary = start("--repl-diskless-sync-delay", "0", program=program)
        options = ("--replicaof", "127.0.0.1", str(primary.port))
        replicas = [start(*options, program=program) for _ in range(count)]
        wait_until_in_step(primary, count)
        return primary, *replicas

    return replicated


@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
def test_a_repeat_on_another_connection_is_not_taken_for_replicated(connect, replicated, program):
    primary, replica = replicated(program=program)
    url = f"{primary.url}?socket_timeout=0.8"
    connect(primary.url).push("cancelled")
    replica.freeze()
    for write in [
        lambda queue: queue.push("a"),
        lambda queue: queue.jobs.cancel(["cancelled"]),
        lambda queue: queue.kv.swap(Swap("note", None, "text")),
    ] * 2:
        with pytest.raises(Outage, match="could lose the write in a failover"):
            write(connect(url))
    assert connect(url).claim() == ["a"]  # workers go on


def test_awaited_dispatches_and_messages_wait_too(lab, step, use, replicated):
    from lab.wiring import Jobs

    primary, replica = replicated()
    use(primary.url)

    async def main():
        async with Jobs() as jobs:
            await jobs.step_async.dispatch(step())
            replica.freeze()
            await jobs.step_async.dispatch(step())

    with SyncMessages(primary.url, "lab") as mq:
        mq.publish("orders", 1)
        with pytest.raises(QueueUnavailable, match="failover"):
            asyncio.run(main())
        with pytest.raises(QueueUnavailable, match="failover"):
            mq.publish("orders", 2)


def test_a_primary_serves_once_its_replica_has_gone(lab, step, use, replicated):
    primary, replica = replicated()
    use(primary.url)
    lab.jobs.step_async.dispatch(step())
    replica.kill()
    assert not lab.jobs.step_async.dispatch(step()).duplicate
    assert lab.counts() == {Status.Waiting: 2}


def test_one_frozen_replica_of_two_is_passed_over(connect, replicated):
    primary, frozen, healthy = replicated(2)
    queue = connect(primary.url)
    queue.push("a")
    frozen.freeze()
    with_retries(lambda: queue.push("b"))
    assert healthy.client.hexists("forj:{shop.emails}:bodies", "b")


def test_an_option_trades_the_wait_for_speed(connect, replicated):
    primary, replica = replicated()
    replica.freeze()
    assert connect(f"{primary.url}?wait_for_replicas=false").push("a") == {}
    with pytest.raises(forj.ConfigError, match="wait_for_replicas must be true or false"):
        connect(f"{primary.url}?wait_for_replicas=never")


def test_a_cluster_waits_for_the_replica_of_the_queues_primary(connect, tmp_path):
    with RedisCluster(tmp_path, "--repl-diskless-sync-delay", "0") as cluster:
        primary = cluster.owner("shop.emails")
        replica = cluster.add_replica(primary)
        wait_until_in_step(primary, 1)
        queue = connect(cluster.url)
        queue.push("a")
        replica.freeze()
        with pytest.raises(Outage, match="could lose the write in a failover"):
            queue.push("b")

        slots = partial(cluster.nodes[0].client.execute_command, "CLUSTER", "SLOTS")
        replica.thaw()
        wait_until(lambda: str(replica.port) in str(slots()))
        primary.client.execute_command("ACL", "SETUSER", "default", "-info")
        with pytest.raises(forj.ConfigError, match=r"add \+info \+wait"):
            connect(cluster.url).push("c")
