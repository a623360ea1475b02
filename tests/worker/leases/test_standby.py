"""A handler that holds the GIL in C code, so that no thread of its worker can renew a lease."""

import signal

import psutil
import pytest

from tests.support.processes import has_ended
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

LEASE = {"QUEUE_LEASE": "2s"}


@on_durable_stores
@pytest.mark.parametrize("flags", [(), ("--processes", "1")])
def test_it_and_its_neighbours_keep_their_leases(lab, step, flags):
    lab.worker("-q", "default", *flags, env=LEASE)
    neighbours = lab.jobs.step_async.dispatch_many([step(gate="go")] * 9)
    lab.wait_for_note("start job", times=9)
    handle = lab.jobs.gil_hold.dispatch(7)
    lab.wait_for_note("start gil")
    lab.start("worker", "-q", "default", env=LEASE)
    lab.open_gate("go")
    for each in (handle, *neighbours):
        each.result(timeout=30)
        assert lab.outcomes(each) == [(1, "succeeded")]


@pytest.mark.parametrize("fate", ["past its timeout", "SIGSTOP", "SIGKILL"])
def test_it_loses_its_lease(lab, use, redis_server, connect, fate):
    use(redis_server.url)
    handle = lab.jobs.gil_hold.dispatch(600, timeout="1s" if fate == "past its timeout" else 0)
    worker = lab.worker("-q", "default", env=LEASE)
    lab.wait_for_note("start gil")
    (standby,) = psutil.Process(worker.popen.pid).children()
    if fate.startswith("SIG"):
        worker.send(signal.Signals[fate])
    assert wait_until(connect(redis_server.url, "lab.default").claim) == [handle.id]
    worker.kill_group()
    wait_until(lambda: has_ended(standby.pid))


def test_a_standby_that_dies_is_replaced(lab):
    worker = lab.worker("-q", "default")
    (standby,) = psutil.Process(worker.popen.pid).children()
    standby.kill()
    (successor,) = wait_until(lambda: set(psutil.Process(worker.popen.pid).children()) - {standby})
    assert (worker.stop(), has_ended(successor.pid)) == (0, True)


def test_on_sqlite_no_lease_runs_out_while_a_stalled_process_has_the_lock(connect, store_url):
    queue = connect(store_url)
    queue.push("a")
    queue.claim(lease=600)
    with queue.driver.database.transaction("write") as stalled:
        wait_until(lambda: connect(store_url).driver.kv(queue.name).now() > stalled.now + 900)
    assert queue.exchange().lost == []
