import asyncio
import subprocess
import sys
import threading

import pytest

import forj
from forj.messages import Messages, deliveries
from tests.messages.conftest import bodies, drain
from tests.support.stores import on_durable_stores, on_every_store
from tests.support.waiting import wait_until


@pytest.fixture
def run(store_url):
    async def within(test, options):
        async with asyncio.timeout(60), Messages(store_url, "lab", **options) as amq:
            await test(amq)

    return lambda test, **options: asyncio.run(within(test, options))


async def until(condition):
    return await asyncio.to_thread(wait_until, condition)


def test_a_return_acknowledges_and_an_exception_rejects(mq, run):
    seen = []

    async def handle(message):
        seen.append(message.body)
        if message.body == "bad":
            raise ValueError("it is bad")

    async def test(amq):
        subscription = await amq.subscribe("orders", handle)  # before the queue exists
        await amq.publish_many("orders", ["good", "bad"])
        (dead,) = await until(lambda: mq.dead_letter("orders"))
        assert (dead.error, mq.queue_stats("orders").consumers) == ("ValueError: it is bad", 1)
        assert [await amq.unsubscribe(subscription) for _ in "ab"] == [True, False]

    run(test)
    stats = mq.queue_stats("orders")
    assert (seen, stats.in_flight, stats.consumers) == (["good"] + ["bad"] * 4, 0, 0)


def test_it_is_bounded_keeps_its_messages_and_loses_none(mq, client, run):
    started, gate = [], asyncio.Event()

    async def handle(message):
        started.append(message.body)
        await (gate.wait() if message.body == 0 else asyncio.Future())

    async def test(amq):
        await amq.publish_many("orders", range(5))
        subscription = await amq.subscribe("orders", handle, max_in_flight=3)
        await until(lambda: len(started) == 3)
        await amq.publish("clock", "two visibility timeouts on", delay_seconds=1.2)
        await amq.receive("clock", timeout=30)
        assert (started, mq.queue_stats("orders").in_flight) == ([0, 1, 2], 3)
        asyncio.get_running_loop().call_soon(gate.set)
        await amq.unsubscribe(subscription, timeout=0.1)

    run(test, visibility_timeout=0.6)
    assert [(each.body, each.attempts) for each in mq.receive("orders", 9)] == [
        (n, 1) for n in (1, 2, 3, 4)
    ]


def test_iterating(mq, run):
    async def test(amq):
        await amq.publish_many("orders", range(6))
        subscription = await amq.subscribe("orders")
        assert [(await anext(subscription)).body for _ in "ab"] == [0, 1]
        await amq.unsubscribe(subscription)  # so 1 goes back
        assert [message async for message in subscription] == []
        async with await amq.subscribe("orders", into=int) as subscription:
            assert (await anext(subscription)).body == 1
        with pytest.raises(KeyError):
            async with await amq.subscribe("orders") as subscription:
                async for _ in subscription:
                    raise KeyError

    run(test)
    assert [(each.body, each.attempts) for each in mq.receive("orders", 2)] == [(2, 2), (3, 1)]


def test_a_cancelled_receive_takes_nothing(mq, run):
    async def test(amq):
        await amq.publish("orders", 1)
        receiving = asyncio.create_task(amq.receive("orders", ack_mode="auto"))
        await asyncio.sleep(0)
        receiving.cancel()
        await asyncio.wait([receiving])

    run(test)
    assert [(each.body, each.attempts) for each in mq.receive("orders", timeout=0)] == [(1, 1)]


def test_an_idle_receive_does_not_spin(mq, monkeypatch):
    mq.create_queue("orders")
    job_queue, calls = type(mq._broker.store.driver.jobs("any")), []
    exchange = job_queue.exchange
    monkeypatch.setattr(job_queue, "exchange", lambda *given: calls.append(1) or exchange(*given))
    assert mq.receive("orders", timeout=0.3) == []
    assert 1 <= len(calls) <= 5


def test_blocking_callbacks_run_side_by_side_and_may_unsubscribe(mq):
    together = threading.Barrier(8)

    def handle(message):
        if together.wait(30) == 0:
            mq.unsubscribe(subscription)

    subscription = mq.subscribe("orders", handle, max_in_flight=8)
    mq.publish_many("orders", range(8))
    subscription.wait()
    stats = mq.queue_stats("orders")
    assert (stats.depth, stats.in_flight, mq.subscriptions) == (0, 0, {})


def test_blocking_iteration_ends_with_its_group(mq, monkeypatch):
    monkeypatch.setattr("forj.messages.consumers._POLL_INTERVAL", 0.01)
    mq.create_queue("orders", consumer_groups=["a", "b"])
    mq.publish_many("orders", [1, 2])
    subscription = mq.subscribe("orders", consumer_group="a")
    assert bodies([next(subscription), next(subscription)]) == [1, 2]
    mq.delete_queue("orders", "a")
    with pytest.raises(forj.ConfigError, match='no consumer group "a"'):
        next(subscription)
    assert drain(mq, group="b") == [1, 2]


@on_every_store
@pytest.mark.parametrize("ack_mode", ["manual", "auto"])
def test_a_receive_cancelled_at_its_last_step_takes_nothing(mq, run, monkeypatch, ack_mode):
    async def test(amq):
        def deliver(*given, **options):
            loop.call_soon_threadsafe(receiving.cancel)
            return deliveries.deliver(*given, **options)

        monkeypatch.setattr("forj.messages.asynchronous.deliver", deliver)
        await amq.publish_many("orders", [1, 2], priority=2, headers={"k": "v"})
        loop = asyncio.get_running_loop()
        receiving = asyncio.create_task(amq.receive("orders", 2, ack_mode=ack_mode, into=int))
        await asyncio.wait([receiving])
        assert receiving.cancelled()

    mq.publish("orders", 3, priority=3)
    run(test)
    first, *rest = mq.receive("orders", 3, timeout=0)
    assert (first.body, first.attempts, first.headers, bodies(rest)) == (1, 1, {"k": "v"}, [2, 3])


async def fail_in_a_task_group(message):
    async def fail():
        raise KeyError

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(fail())


@pytest.mark.parametrize("handle", [fail_in_a_task_group, lambda message: next(iter(()))])
def test_awkward_exceptions_reject_too(mq, handle):
    mq.publish("orders", 1)
    mq.subscribe("orders", handle)
    assert bodies(wait_until(lambda: mq.dead_letter("orders"))) == [1]


def test_a_coroutine_may_end_its_blocking_subscription(mq):
    async def handle(message):
        mq.unsubscribe(subscription)

    subscription = mq.subscribe("orders", handle)
    mq.publish("orders", 1)
    subscription.wait()
    stats = mq.queue_stats("orders")
    assert (stats.depth, stats.in_flight) == (0, 0)


def test_another_event_loop_may_close_it(run):
    async def test(amq):
        await amq.subscribe("orders", print)
        await asyncio.to_thread(asyncio.run, amq.close())
        assert await until(lambda: not amq.subscriptions)

    run(test)


FORKS_AND_EXITS = """
import os, sys, threading, time
from forj.messages import SyncMessages

mq, began = SyncMessages(sys.argv[1], "lab"), threading.Barrier(3)

def handle(message):
    began.wait()
    while not threading._SHUTTING_DOWN:
        time.sleep(0.01)
    # The first holds up the exit, while the other's place is free.
    while message.body == 0 and not subscription._inner._stop_at:
        time.sleep(0.01)

subscription = mq.subscribe("orders", handle, max_in_flight=2)
if not (child := os.fork()):
    subscription.close()
    os._exit(0)
os.waitpid(child, 0)
mq.publish_many("orders", range(5))
began.wait()
"""


@on_durable_stores
def test_a_fork_and_an_exit_cost_no_message(mq, store_url):
    subprocess.run([sys.executable, "-c", FORKS_AND_EXITS, store_url], check=True, timeout=60)
    left = [(each.body, each.attempts) for each in mq.receive("orders", 9, timeout=0)]
    assert (sorted(left), mq.queue_stats("orders").in_flight) == ([(2, 1), (3, 1), (4, 1)], 3)
