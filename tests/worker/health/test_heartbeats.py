"""Workers register with their queues, and leave or expire."""

import asyncio
import socket
import threading

from forj.drivers.protocol.kv import KeyValueStore
from forj.ops.workers import live_workers
from forj.queues.heartbeats import WORKERS_KEY, Registration
from tests.support.stores import on_durable_stores, on_every_store
from tests.support.waiting import wait_until


def pids(lab, queue):
    return [worker["pid"] for worker in live_workers(lab.queue(queue))]


@on_durable_stores
def test_workers_register_leave_and_expire(lab, step):
    stopped = lab.worker("-q", "high", "-q", "low")
    queue = lab.queue("high")
    (entry,) = wait_until(lambda: live_workers(queue))
    assert entry["name"].split(":")[1] == str(entry["pid"]) == str(stopped.popen.pid)
    assert (entry["host"], entry["queues"]) == (socket.gethostname(), ["high", "low"])
    assert (entry["slots"], entry["slots_in_use"], entry["stopping"]) == (2, 0, False)
    wait_until(lambda: pids(lab, "low"))
    assert pids(lab, "default") == []
    assert stopped.stop() == 0
    assert pids(lab, "high") == pids(lab, "low") == []

    killed = lab.worker("-q", "high", env={"QUEUE_LEASE": "2s"})
    lab.jobs.step_high.dispatch(step(label="a", gate="never"))
    (entry,) = wait_until(
        lambda: [
            worker
            for worker in live_workers(queue)
            if worker["slots_in_use"] == 1 and worker["last_seen_at"] > worker["started_at"]
        ]
    )
    assert entry["pid"] == killed.popen.pid
    killed.kill_group()
    wait_until(lambda: queue.kv.get(WORKERS_KEY).value is None)
    assert live_workers(queue) == []


@on_every_store
def test_workers_that_register_at_once_do_not_overwrite_each_other(lab):
    queue = lab.queue("default")
    entry = {"queues": ["default"], "slots": 1, "slots_in_use": 0, "stopping": False}
    crowd = [Registration(queue, f"worker-{n}", 30, lambda: entry) for n in range(8)]

    def names():
        return {worker["name"] for worker in live_workers(queue)}

    def join(registration, name):
        wait_until(lambda: registration.renew() or name in names())

    def at_once(calls):
        threads = [threading.Thread(target=call, args=arguments) for call, *arguments in calls]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    at_once((join, each, f"worker-{n}") for n, each in enumerate(crowd))
    assert len(names()) == 8
    at_once((each.withdraw,) for each in crowd[2:])
    assert names() == {"worker-0", "worker-1"}


def test_jobs_cost_the_heartbeats_nothing(lab, monkeypatch):
    from lab.wiring import Jobs
    from lab.wiring.worker import running

    swaps, swap = [], KeyValueStore.swap
    monkeypatch.setattr("forj.queues.heartbeats._LONGEST_PAUSE", 600)
    monkeypatch.setenv("QUEUE_LEASE", "1h")
    monkeypatch.setattr(
        KeyValueStore, "swap", lambda *given: swaps.append(given[1]) or swap(*given)
    )

    async def work():
        async with running(["default"]), Jobs() as jobs:
            for handle in await jobs.text_repeat.dispatch_many(range(50)):
                await handle.result(30)

    asyncio.run(work())
    written = [each.key.partition("/")[0] for each in swaps]
    assert written == [WORKERS_KEY, "throughput", "timings", WORKERS_KEY]
    assert swaps[-1].new is None
