"""Limits and pauses hold across real workers."""

import signal
from datetime import datetime
from itertools import accumulate

from forj import Status
from forj.ops.workers import live_workers
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


def most_at_once(depot):
    steps = [{"start": 1, "end": -1}.get(line.split()[0], 0) for line in depot.journal()]
    return max(accumulate(steps))


@on_durable_stores
def test_a_limit_holds_across_eight_processes(depot, order):
    depot.worker("-q", "default", "--processes", "8")
    wait_until(lambda: len(live_workers(depot.queue("default"))) == 8, timeout=60)
    handles = depot.jobs.order_limited.dispatch_many(order(str(n)) for n in range(60))
    assert handles[-1].result(timeout=60).label == "59"
    assert depot.journal() == [f"{edge} {n}" for n in range(60) for edge in ("start", "end")]


@on_durable_stores
def test_a_killed_holders_slot_comes_back(depot, order):
    env = {"QUEUE_LEASE": "1s"}
    holder = depot.jobs.order_limited.dispatch(order("holder", gate="go"))
    victim = depot.worker("-q", "default", env=env)
    depot.wait_for_note("start holder")
    waiter = depot.jobs.order_limited.dispatch(order("waiter"))
    depot.worker("-q", "default", env=env)
    victim.send(signal.SIGKILL)
    depot.wait_for_note("start holder", times=2)
    assert waiter.status() is Status.Waiting
    depot.open_gate("go")
    waiter.result(timeout=30)
    assert depot.outcomes(holder) == [(1, "lost"), (1, "succeeded")]


def test_a_limit_is_for_one_key_of_one_tenant(depot, order):
    job = depot.jobs.order_limited
    job.dispatch(order(gate="never"))
    blocked = job.dispatch(order("blocked"))
    free = [job.dispatch(order(customer=2)), job.dispatch(order(), tenant="a/b=c, d")]
    depot.worker("-q", "default")
    for handle in free:
        handle.result(timeout=30)
    assert blocked.status() is Status.Waiting
    assert blocked.cancel()
    assert blocked.status() is Status.Cancelled


@on_durable_stores
def test_jobs_with_crossing_limits_all_run_and_a_burst_waits_for_them(depot, order):
    orders = [order(f"k{n % 3}", token=f"hunter{n % 4}") for n in range(60)]
    handles = depot.jobs.order_paired.dispatch_many(orders)
    depot.burst("-q", "default")
    assert {handle.status() for handle in handles} == {Status.Succeeded}
    assert 1 < most_at_once(depot) <= 3


@on_durable_stores
def test_a_rate_holds_across_processes_and_spends_nothing(depot):
    for _ in range(2):
        depot.worker("-q", "default")
    handles = depot.jobs.order_throttled.dispatch_many([None] * 40)
    for handle in handles:
        handle.result(timeout=30)
    attempts = [attempt for handle in handles for attempt in depot.show(handle)["attempts"]]
    starts = sorted(datetime.fromisoformat(attempt["started_at"]) for attempt in attempts)
    assert len(starts) == 40
    assert min(b - a for a, b in zip(starts, starts[5:], strict=False)).total_seconds() > 0.1


@on_durable_stores
def test_pause_and_resume(depot, order):
    depot.worker("-q", "default")
    running = depot.jobs.order_plain.dispatch(order("running", gate="go"))
    depot.wait_for_note("start running")
    assert depot.app("queue:pause", "default").stdout == "The queue default is now paused.\n"
    held = depot.jobs.order_plain.dispatch(order("held"))
    depot.open_gate("go")
    running.result(timeout=30)
    depot.burst()
    assert held.status() is Status.Waiting
    depot.app("queue:resume", "default")
    held.result(timeout=30)
    assert "already running" in depot.app("queue:resume", "default").stdout
