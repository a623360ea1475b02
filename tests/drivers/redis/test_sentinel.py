import pytest

from forj import QueueUnavailable, Status
from tests.support.load import Load
from tests.support.servers import Sentinel, free_port
from tests.support.waiting import wait_until

JOBS = "forj:{lab.default}:bodies"


def url_of(*ports):
    return f"redis+sentinel://{','.join(f'127.0.0.1:{port}' for port in ports)}/jobs"


def primary_port(sentinel):
    return int(sentinel.client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "jobs")[1])


@pytest.fixture
def trio(start):
    primary = start("--repl-diskless-sync-delay", "0")
    replica = start("--replicaof", "127.0.0.1", str(primary.port))
    wait_until(lambda: replica.client.info()["master_link_status"] == "up")
    sentinel = start(primary.port, kind=Sentinel)
    wait_until(
        lambda: any(
            known.get("master-link-status") == "ok"
            for known in sentinel.client.sentinel_slaves("jobs")
        )
    )
    return primary, replica, sentinel


def test_a_failover_to_a_replica_that_lagged_loses_no_dispatch(lab, step, use, trio):
    primary, replica, sentinel = trio
    use(url_of(free_port(), sentinel.port))
    worker = lab.worker("-q", "default", env={"QUEUE_LEASE": "2s"})
    with Load(lab, step) as load:
        load.wait_for_progress()
        replica.freeze()
        primary.client.set("ballast", b"x" * 2**25)  # more than the sockets between them hold
        (failure, *_) = wait_until(lambda: load.failures)
        primary.kill()
        replica.thaw()
        sentinel.client.sentinel_set("jobs", "down-after-milliseconds", 500)
        wait_until(lambda: primary_port(sentinel) == replica.port)
        load.wait_for_progress()  # on a primary that has no replica
    assert "0 of 1 replica(s) confirmed" in str(failure)
    assert (failure.confirmed, len(failure.uncertain)) == ([], 1)
    load.wait_for_success(load.handles)
    assert worker.stop() == 0


def test_a_failover_that_is_asked_for_loses_no_dispatch(lab, step, use, trio):
    _, replica, sentinel = trio
    use(url_of(sentinel.port))
    with Load(lab, step) as load:
        wait_until(lambda: len(load.handles) > 20)
        sentinel.client.sentinel_failover("jobs")
        wait_until(lambda: primary_port(sentinel) == replica.port)
        wait_until(lambda: replica.client.hexists(JOBS, list(load.handles.values())[-1].id))
        before = len(load.handles)
        wait_until(lambda: len(load.handles) > before + 300)
    stored = set(map(bytes.decode, replica.client.hkeys(JOBS)))
    assert {handle.id for handle in load.handles.values()} <= stored


def test_a_replaced_primary_is_left_while_it_still_accepts_writes(connect, start):
    old, new = start(), start()
    sentinel = start(old.port, kind=Sentinel)
    queue = connect(url_of(sentinel.port))
    queue.push("a")
    sentinel.client.sentinel_remove("jobs")
    sentinel.client.sentinel_monitor("jobs", "127.0.0.1", new.port, 1)
    wait_until(lambda: queue.counts() == {})
    assert connect(old.url).counts() == {Status.Waiting: 1}


def test_work_needs_one_sentinel_at_first_and_none_later(connect, start, redis_server, monkeypatch):
    monkeypatch.setattr("forj.drivers.redis.transport.topologies._RECHECK_INTERVAL", 0)
    silent, good = (start(redis_server.port, kind=Sentinel) for _ in range(2))
    silent.freeze()
    queue = connect(url_of(silent.port, good.port))
    queue.push("a")
    good.kill()
    assert queue.claim() == ["a"]


def test_a_sentinel_with_a_stale_answer_is_not_asked_for_ever(connect, start, redis_server):
    stale, good = start(free_port(), kind=Sentinel), start(redis_server.port, kind=Sentinel)
    queue = connect(url_of(stale.port, good.port))
    with pytest.raises(QueueUnavailable, match="cannot reach"):
        queue.push("a")
    assert queue.push("a") == {}


def test_sentinels_have_credentials_of_their_own(connect, start):
    primary = start(password="data")
    sentinel = start(primary.port, "sentinel auth-pass jobs data", kind=Sentinel, password="watch")
    url = f"redis+sentinel://:{{}}@127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/jobs/2{{}}"
    connect(url.format("data", "?sentinel_password=watch")).push("a")
    assert list(primary.client.info("keyspace")) == ["db2"]
    with pytest.raises(QueueUnavailable, match=r"sentinels that refused.*sentinel_password"):
        connect(url.format("data", "")).counts()
    with pytest.raises(
        QueueUnavailable, match=r"password=\*\*\* refused the user name or password"
    ):
        connect(url.format("wrong", "?sentinel_password=watch")).counts()


def test_a_primary_that_is_cut_off_from_replica_and_sentinels_takes_no_dispatch(connect, trio):
    _, replica, sentinel = trio
    queue = connect(url_of(sentinel.port))
    queue.push("a")
    sentinel.kill()
    replica.kill()
    for _ in range(3):
        with pytest.raises(QueueUnavailable):
            queue.push("b")
