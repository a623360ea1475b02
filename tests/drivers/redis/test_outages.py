"""Lost replies, restarts, silence, demotion, and a Redis that is full."""

import asyncio
import socket
import threading
import time
from contextlib import suppress

import pytest
import uvloop

from forj import ConfigError, QueueUnavailable, Status
from forj.core.errors import Outage
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.messages import SyncMessages
from forj.queues.inline import Inline
from tests.support.load import Load
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
GONE, BACK = "is unavailable", "is available again"


@pytest.mark.parametrize("options", [{}, {"id": "chosen"}])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_push_whose_reply_is_lost_stores_one_job(
    lab, step, use, proxy, connect, is_async, options
):
    from lab.wiring import Jobs

    use(proxy.url)
    queue = connect(proxy.url, "lab.default")
    queue.push("loads the script")
    proxy.drop_next_reply(request=b"step:async")
    if is_async:
        handle = asyncio.run(Jobs().step_async.dispatch(step(), **options))
    else:
        handle = lab.jobs.step_async.dispatch(step(), **options)
    assert (proxy.dropped_replies, handle.duplicate) == (1, False)
    assert queue.claim() == ["loads the script", handle.id]


@pytest.mark.parametrize(
    "lost",
    [{"reply": b"step:async"}, {"request": b"succeeded\r\n$1\r\n0"}],
    ids=["claim", "settle"],
)
def test_an_exchange_whose_reply_is_lost_makes_one_transition(lab, step, use, proxy, lost):
    use(proxy.url)
    handle = lab.jobs.step_async.dispatch(step())
    proxy.drop_next_reply(**lost)
    log = lab.burst("-q", "default", env={"QUEUE_LEASE": "1h"}).stderr
    assert proxy.dropped_replies == 1
    assert (lab.journal(), lab.outcomes(handle)) == (["start job", "end job"], [(1, "succeeded")])
    assert "lost its lease" not in log


def test_a_job_that_ends_during_an_outage_is_settled_after_it(lab, step, use, start):
    server = start(*DURABLE)
    with Proxy(server.port) as proxy:
        use(f"redis://127.0.0.1:{proxy.port}")
        worker = lab.worker()
        handles = [
            job.dispatch(step(gate="go")) for job in (lab.jobs.step_async, lab.jobs.step_high)
        ]
        lab.wait_for_note("start job", times=2)
        server.kill()
        lab.open_gate("go")
        lab.wait_for_note("end job", times=2)
        worker.wait_for(GONE)
        tries = proxy.accepted
        with pytest.raises(QueueUnavailable):  # the outage lasts as long as a dispatch's patience
            lab.jobs.step_async.dispatch(step())
        assert proxy.accepted - tries < 500, "a worker that spins makes thousands"
        server.start()
        worker.wait_for(BACK)
        assert [lab.outcomes(handle) for handle in handles] == [[(1, "succeeded")]] * 2
        assert lab.journal().count("start job") == 2
        assert worker.stop() == 0
    assert worker.log.count(GONE) == worker.log.count(BACK) == 1


def test_work_goes_on_through_restarts_and_a_flushed_script_cache(lab, step, use, start):
    server = start(*DURABLE)
    use(server.url)
    worker = lab.worker("-q", "default")
    with Load(lab, step) as load:
        load.wait_for_progress()
        for _ in range(3):
            server.kill()
            server.start()
            load.wait_for_progress()
        server.client.script_flush()
        load.wait_for_progress()
    load.wait_for_success(load.handles)
    assert set(load.runs().values()) == {1}
    assert worker.stop() == 0


def test_work_goes_on_when_connections_go_silent(lab, step, use, proxy):
    use(f"{proxy.url}?socket_timeout=0.5")
    worker = lab.worker("-q", "default")
    with Load(lab, step) as load:
        load.wait_for_progress()
        proxy.go_silent()
        worker.wait_for(GONE)
        proxy.resume()
        load.wait_for_progress()
    load.wait_for_success(load.handles)
    assert set(load.runs().values()) == {1}


def test_a_silent_subscription_is_noticed(connect, proxy, monkeypatch):
    monkeypatch.setattr("forj.drivers.redis.transport.nonblocking._HEARTBEAT_INTERVAL", 0.01)
    driver = connect(f"{proxy.url}?socket_timeout=0.5").driver
    with pytest.raises(Outage, match="Timeout"):
        driver.listen(["shop.emails"], lambda queue: proxy.go_silent(), threading.Event())


@pytest.mark.parametrize("fault", ["go_silent", "close"])
def test_sigterm_works_during_an_outage(lab, step, use, redis_server, fault):
    with Proxy(redis_server.port) as proxy:
        use(f"redis://127.0.0.1:{proxy.port}?socket_timeout=0.5")
        worker = lab.worker(env={"QUEUE_SHUTDOWN_TIMEOUT": "100ms", "QUEUE_LEASE": "1h"})
        lab.jobs.step_async.dispatch(step(gate="never"))
        lab.wait_for_note("start job")
        getattr(proxy, fault)()
        worker.wait_for(GONE)
        assert worker.stop() == 0
    assert "cancelled job" in lab.journal()
    assert "Traceback" not in worker.log


def test_work_follows_an_address_from_a_demoted_primary_to_the_new_one(lab, step, use, start):
    old = start("--repl-diskless-sync-delay", "0")
    new = start("--replicaof", "127.0.0.1", str(old.port))
    with Proxy(old.port) as proxy:
        use(f"redis://127.0.0.1:{proxy.port}")
        worker = lab.worker("-q", "default")
        with Load(lab, step) as load:
            load.wait_for_progress()
            wait_until(lambda: old.client.info().get("slave0", {}).get("state") == "online")
            old.client.execute_command("FAILOVER")  # which waits for the replica to catch up
            worker.wait_for("is a read-only replica")
            proxy.target_port = new.port
            load.wait_for_progress()
        load.wait_for_success(load.handles)
    assert set(load.runs().values()) == {1}


def test_a_full_redis_refuses_dispatches_and_is_still_drained(lab, step, use, start):
    server = start()
    use(server.url)
    server.client.config_set("maxmemory", server.client.info()["used_memory"] + 1_000_000)
    with pytest.raises(QueueUnavailable, match=r"is full \(maxmemory\)") as caught:
        lab.jobs.step_async.dispatch_many([step(label="x" * 200)] * 5 * CHUNK_SIZE)
    confirmed, uncertain = caught.value.confirmed, caught.value.uncertain
    stored = {job_id.decode() for job_id in server.client.hkeys("forj:{lab.default}:bodies")}
    assert stored == set(confirmed) != set()
    assert len(set(uncertain) - stored) == CHUNK_SIZE

    server.client.config_set("maxmemory", 1)
    lab.burst("-q", "default", "--log-level", "warning")
    assert server.client.zcard("forj:{lab.default}:succeeded") == len(confirmed)


def test_a_redis_that_cannot_write_to_its_disk_is_named(connect, start):
    server = start("--save", "3600 1")
    (server.folder / "dump.rdb").mkdir()
    server.client.bgsave()
    wait_until(lambda: server.client.info()["rdb_last_bgsave_status"] == "err")
    with pytest.raises(QueueUnavailable, match="cannot write to its disk"):
        connect(server.url).push("a")


SKEWED_CLOCK = """
import time

real = time.time_ns
time.time_ns = lambda: real() + {seconds} * 10**9
time.time = lambda: time.time_ns() / 10**9
"""
PRODUCER = """
    import time
    from lab.models import Step
    from lab.wiring import SyncJobs

    for label, delay in {"later": "5m", "soon": "100ms"}.items():
        SyncJobs().step_async.dispatch(Step(label=label, gate="go"), id=label, delay=delay)
    print(time.time())
"""


@pytest.mark.parametrize("skew", [-600, 600])
def test_a_clock_ten_minutes_off_changes_no_delay_or_lease(
    lab, use, redis_server, connect, tmp_path, skew
):
    def clock(seconds):
        (folder := tmp_path / f"clock{seconds}").mkdir()
        (folder / "sitecustomize.py").write_text(SKEWED_CLOCK.format(seconds=seconds))
        return {"PYTHONPATH": str(folder)}

    use(redis_server.url)
    queue = connect(redis_server.url, "lab.default")
    queue.push("held elsewhere")
    queue.claim(lease=300_000)
    producers_time = float(lab.python(PRODUCER, env=clock(skew)).stdout)
    assert producers_time - redis_server.client.time()[0] == pytest.approx(skew, abs=60)

    lab.worker("-q", "default", env=clock(-skew))
    lab.wait_for_note("start soon")
    lease_ends_at = redis_server.client.zscore("forj:{lab.default}:running", "soon") / 1_000
    assert 0 < lease_ends_at - redis_server.client.time()[0] <= 31
    lab.open_gate("go")
    wait_until(lambda: queue.history("soon") == [(1, "succeeded")])
    assert queue.record("later").status is Status.Scheduled
    assert (queue.record("held elsewhere").status, queue.history("held elsewhere")) == (
        Status.Running,
        [],
    )


def test_an_awaited_push_that_fails_halfway_is_not_taken_for_stored(lab, step, use, start):
    from lab.wiring import Jobs

    use((server := start()).url)

    async def main():
        async with Jobs() as jobs:
            await jobs.step_async.dispatch(step())  # so that the next goes from the loop
            server.client.execute_command("ACL", "SETUSER", "default", "-zadd")
            with pytest.raises(QueueUnavailable, match="extend the user's ACL"):
                await jobs.step_async.dispatch(step())

    asyncio.run(main())
    assert server.client.hlen("forj:{lab.default}:bodies") == 1


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_reply_that_keeps_coming_outlasts_the_timeout_and_a_blocked_loop(run):
    class Trickle:
        timeout, received = 0.5, b""

        def read(self):
            with suppress(BlockingIOError):
                self.received += ours.recv(100)
            return self.received if self.received.endswith(b".") else None

        def close(self):
            ours.close()

    async def main():
        loop = asyncio.get_running_loop()
        loop.call_soon(time.sleep, 0.6)
        for number, byte in enumerate(b"slowly.", 1):
            loop.call_later(number * 0.15, theirs.send, bytes([byte]))
        return await Inline(reply, bytes.decode).answer()

    (ours, theirs), reply = socket.socketpair(), Trickle()
    ours.setblocking(False)
    reply.socket = ours.fileno()
    with theirs:
        assert run(main()) == "slowly."


def test_a_publish_to_a_group_of_a_newer_format_is_refused_for_all(start):
    server = start()
    with SyncMessages(url=server.url, app="shop") as mq:
        mq.create_queue("orders", consumer_groups=["audit", "billing"])
        mq.publish("orders", 1)
        groups = server.client.keys("*}#*:meta")
        server.client.hset(max(groups), "format", 99)
        with pytest.raises(ConfigError, match="newer forj"):
            mq.publish("orders", 2)
    assert [server.client.hlen(meta.replace(b":meta", b":bodies")) for meta in groups] == [1, 1]
