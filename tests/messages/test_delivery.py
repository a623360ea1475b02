"""What holds on every store."""

import asyncio
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import forj
from forj.messages import Messages
from tests.drivers.queue import AWKWARD
from tests.messages.conftest import bodies, drain
from tests.support.stores import on_stores
from tests.support.waiting import wait_until

pytestmark = on_stores("memory", "sqlite", "redis", "cluster", "postgres")


def test_priority_delay_and_headers(mq):
    began, body = time.time(), {"text": AWKWARD + "\0", "n": [10**30, 0.1, None, [], True]}
    mq.publish("orders", "last", priority=9)
    mq.publish("orders", "later", priority=0, delay_seconds=3_600)
    ids = mq.publish_many("orders", [body, None], headers={AWKWARD: "x"})
    mq.publish("orders", "first", priority=0)
    assert bodies(mq.peek("orders", 3)) == ["first", body, None]
    first, second, *rest = mq.receive("orders", count=9)
    assert bodies([first, second, *rest]) == ["first", body, None, "last"]
    assert (second.id, uuid.UUID(second.id).version, second.queue) == (ids[0], 4, "orders")
    assert (second.headers, second.priority, second.consumer_group) == ({AWKWARD: "x"}, 5, None)
    assert (second.attempts, second.max_retries, second.delay_until) == (1, 3, None)
    assert began <= second.timestamp <= time.time()
    assert mq.ack("orders", [first.ack_id, first.ack_id, second.ack_id]) == 2
    assert mq.ack("orders", first.ack_id) == 0
    stats = mq.queue_stats("orders")
    assert (stats.depth, stats.in_flight, stats.delayed, stats.dead) == (0, 2, 1, 0)
    assert (stats.consumers, stats.throughput) == (1, round(2 / 60, 3))

    mq.publish("orders", "soon", delay_seconds=0.1)
    (soon,) = mq.receive("orders", timeout=30)
    assert soon.timestamp + 0.099 <= soon.delay_until <= time.time() + 0.001


def test_each_group_gets_what_came_after_it(mq, client):
    mq.create_queue("orders", consumer_groups=["billing"])
    mq.publish("orders", 1)
    client().create_queue("orders", consumer_groups=["audit"])
    mq.publish("orders", 2)
    mq.publish("orders", 3, consumer_group="billing")
    assert bodies(mq.peek("orders")) == [1, 2, 3]
    assert (drain(mq, group="billing"), drain(mq, group="audit")) == ([1, 2, 3], [2])
    with pytest.raises(forj.ConfigError, match="name one of them: audit, billing"):
        drain(mq)
    for action in (mq.receive, lambda queue, **group: mq.publish(queue, 1, **group)):
        with pytest.raises(forj.ConfigError, match='did you mean "audit"'):
            action("orders", consumer_group="audti")

    mq.publish("orders", 4)
    assert client().delete_queue("orders", "audit")
    mq.publish("orders", 5)
    mq.create_queue("orders", consumer_groups=["audit"])
    assert (drain(mq, group="billing"), drain(mq, group="audit")) == ([4, 5], [])


def test_expiries_are_retries_and_end_in_the_dead_letters(clock, client):
    hasty, mq = client(visibility_timeout=0.01), client()
    mq.create_queue("orders", max_retries=5)  # more than a job may lose leases
    mq.publish("orders", {"id": 7}, headers={"a": "b"})
    deliveries = []
    for _ in range(6):
        deliveries += hasty.receive("orders", timeout=0)
        clock.advance(11)
    assert [message.attempts for message in deliveries] == [1, 2, 3, 4, 5, 6]
    assert hasty.ack("orders", deliveries[0].ack_id) == 0
    (dead,) = mq.dead_letter("orders")
    assert (dead.queue, dead.body, dead.headers) == ("dlq:lab:orders", {"id": 7}, {"a": "b"})
    assert "visibility timeout" in dead.error
    assert (mq.redrive("orders"), mq.dead_letter("orders")) == (1, [])
    (again,) = hasty.receive("orders")
    assert again.attempts == 1

    clock.advance(11)
    assert hasty.ack("orders", again.ack_id) == 0, "though nobody has looked since it expired"


def test_messages_that_die_together_are_listed_as_they_were_published(mq):
    mq.publish_many("orders", range(20))
    received = mq.receive("orders", 20)
    assert mq.nack("orders", [each.ack_id for each in received], requeue=False) == 20
    assert bodies(mq.dead_letter("orders", 20)) == list(range(20))


def test_rejections(mq):
    mq.create_queue("orders", max_retries=1)
    mq.create_queue("careless", dead_letter_enabled=False)
    for queue, requeue, deliveries in [
        ("orders", True, 2),
        ("orders", False, 1),
        ("careless", False, 1),
    ]:
        mq.publish(queue, requeue)
        for _ in range(deliveries):
            assert mq.nack(queue, mq.receive(queue)[0].ack_id, requeue) == 1
        assert drain(mq, queue) == []
    assert bodies(mq.dead_letter("orders")) == [True, False]
    assert (mq.dead_letter("careless"), mq.queue_stats("careless").dead) == ([], 0)
    assert (mq.purge("orders"), mq.purge("orders", dead=True), mq.redrive("orders")) == (0, 2, 0)


def test_max_size_is_exact_and_a_refusal_reaches_no_group(mq, client, store_url):
    mq.create_queue("orders", max_size=30, consumer_groups=["a", "b"])

    def try_to(publish):
        try:
            return bool(publish("orders", 0))
        except forj.QueueFull:
            return False

    async def together():
        shared = Messages(store_url, "lab")
        calls = [shared.publish("orders", 0) for _ in range(25)]
        return [type(each) for each in await asyncio.gather(*calls, return_exceptions=True)]

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(try_to, [client().publish for _ in range(8)] * 6)) == 30
    drain(mq, group="a")
    held = mq.receive("orders", 10, consumer_group="b")
    assert not try_to(mq.publish)
    mq.ack("orders", [message.ack_id for message in held])
    with pytest.raises(forj.QueueFull, match="max_size of 30"):
        mq.publish_many("orders", [0] * 11)
    assert asyncio.run(together()) == [str] * 10 + [forj.QueueFull] * 15
    assert [group.depth for group in mq.queue_stats("orders").groups.values()] == [10, 30]


def test_a_receive_is_woken_and_consumers_compete(mq, client, monkeypatch):
    monkeypatch.setattr("forj.messages.consumers._POLL_INTERVAL", 3_600)
    mq.create_queue("orders")
    with ThreadPoolExecutor(3) as threads:
        waiting = [threads.submit(client().receive, "orders", 1, 100) for _ in range(3)]
        wait_until(lambda: mq.queue_stats("orders").consumers == 3)
        mq.publish_many("orders", [1, 2, 3])
        assert sorted(each.result(30)[0].body for each in waiting) == [1, 2, 3]


def test_a_filter_leaves_the_others_untouched(mq):
    for kind in "abab":
        mq.publish_many("orders", [kind] * 150, headers={"kind": kind, "other": "x"})
    seen = []
    subscription = mq.subscribe("orders", seen.append, headers={"kind": "b"}, max_in_flight=100)
    wait_until(lambda: len(seen) == 300)
    mq.publish("orders", "b", headers={"kind": "b"})
    wait_until(lambda: len(seen) == 301)
    assert mq.unsubscribe(subscription)
    rest = mq.receive("orders", 1_000, 0)
    assert (set(bodies(seen)), bodies(rest)) == ({"b"}, ["a"] * 300)
    assert {message.attempts for message in rest} == {1}


def test_purge_and_delete(mq, client):
    def fill():
        mq.publish_many("orders", [0] * 1_000)
        mq.publish("orders", 0, delay_seconds=60)
        failed, held = mq.receive("orders", 2)
        mq.nack("orders", failed.ack_id, requeue=False)
        return held.ack_id

    held = fill()
    assert (mq.purge("orders"), mq.ack("orders", held), drain(mq)) == (1_000, 0, [])
    assert (mq.list_queues(), mq.queue_stats("orders").dead) == (["orders"], 1)
    mq.create_queue("orders", max_size=5_000)
    held, physical = fill(), mq._broker.group_to_read(("orders", None)).queue
    assert [client().delete_queue("orders") for _ in "ab"] == [True, False]
    assert (mq.list_queues(), mq.ack("orders", held), drain(mq)) == ([], 0, [])
    assert not any(physical.inspector.stats().counts.values())
    mq.publish("orders", "anew")
    assert (drain(mq), mq.queue_stats("orders").max_size) == (["anew"], None)


def test_max_queues_is_exact(client):
    def create(name):
        try:
            return client(max_queues=3).publish(name, 0)
        except forj.ConfigError as error:
            assert "max_queues is 3" in str(error)

    with ThreadPoolExecutor(8) as threads:
        assert len(list(filter(None, threads.map(create, "abcdefgh")))) == 3
    assert len(client().list_queues()) == 3
