import json
import signal
from datetime import datetime
from itertools import accumulate

import pytest

import forj
from forj import Status
from forj.ops.limits import limits_in_use
from forj.ops.workers import live_workers
from tests.support.stores import on_durable_stores, on_every_store
from tests.support.waiting import wait_until

DISPATCH_TAGGED = """
    from depot.jobs import Order
    from depot.wiring import SyncJobs

    print(SyncJobs().order_whole.dispatch(Order(tags=set("abcdefgh"))).id)
"""


def most_at_once(depot):
    steps = [{"start": 1, "end": -1}.get(line.split()[0], 0) for line in depot.journal()]
    return max(accumulate(steps))


@on_every_store
def test_a_duplicate_returns_the_first_jobs_handle(depot, order):
    job = depot.jobs.order_whole
    first, twin, different = job.dispatch_many([order("a"), order("a"), order("b")])
    assert (twin.id, twin.duplicate, first.duplicate) == (first.id, True, False)
    assert not different.duplicate
    assert not job.dispatch(order("a"), tenant="acme").duplicate
    first.cancel()
    assert not job.dispatch(order("a")).duplicate


def test_equal_payloads_are_twins_across_processes_and_secrets_tell_them_apart(depot, order):
    ids = {depot.python(DISPATCH_TAGGED, env={"PYTHONHASHSEED": seed}).stdout for seed in "12"}
    assert len(ids) == 1
    handles = depot.jobs.order_whole.dispatch_many(order(token=token) for token in "aba")
    assert [handle.duplicate for handle in handles] == [False, False, True]


def test_a_window_goes_by_fields_and_outlasts_the_job(depot, order):
    from depot.wiring.testing import harness

    with harness() as test:
        job = test.sync_jobs.order_windowed
        first = job.dispatch(order("first", customer=1))
        test.drain()
        assert job.dispatch(order("second", customer=1)).result().label == "first"
        assert not job.dispatch(order(customer=2)).duplicate
        test.advance("1h")
        assert job.dispatch(order(customer=1)).id != first.id


@on_durable_stores
def test_a_limit_holds_across_eight_processes(depot, order):
    depot.worker("-q", "default", "--processes", "8")
    wait_until(lambda: len(live_workers(depot.jobs._manager().queue("default"))) == 8, timeout=60)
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


def test_a_key_never_holds_a_secret_and_has_a_bounded_length(depot, order):
    assert "hunter2" not in depot.jobs.order_paired.step(order(token="hunter2"))._job.controls
    with pytest.raises(forj.InvalidPayload, match="comes to 256 characters"):
        depot.jobs.order_paired.dispatch(order("x" * 256))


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
def test_a_floating_limit_follows_its_function_and_survives_its_failures(depot, order):
    def allow(text):
        (depot.scratch / "next").write_text(text)
        (depot.scratch / "next").replace(depot.scratch / "allowed")

    def running():
        return sum(handle.status() is Status.Running for handle in handles)

    handles = depot.jobs.order_floating.dispatch_many([order(customer=7, gate="go")] * 6)
    worker = depot.worker("-q", "partner")
    worker.wait_for('the floating limit "api:7" stays at 1')
    assert running() == 1
    allow("3")
    depot.wait_for_note("asked api:7 3")
    wait_until(lambda: running() == 3)
    allow("-1")
    worker.wait_for('the floating limit "api:7" stays at 3')

    allow("0")
    depot.wait_for_note("asked api:7 0")
    depot.open_gate("go")
    depot.wait_for_note("end job", times=3)
    depot.wait_for_note("asked api:7 0", times=depot.journal().count("asked api:7 0") + 2)
    assert depot.journal().count("start job") == 3
    allow("1")
    handles[-1].result(timeout=30)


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


@on_durable_stores
def test_progress_and_the_cancel_command(depot):
    done, cancelled = depot.jobs.work_report.dispatch_many([None, None])
    assert done.progress() is None
    depot.worker("-q", "default")
    wait_until(lambda: done.progress() == cancelled.progress() == (1, 3))
    assert "asked to stop" in depot.app("job:cancel", cancelled.id).stdout
    depot.wait_for_status(cancelled, Status.Cancelled)
    depot.open_gate("report")
    done.result(timeout=30)
    assert json.loads(depot.app("job:show", done.id, "--json").stdout)["progress"] == {
        "done": 3,
        "total": 3,
    }
    assert "it has already succeeded" in depot.app("job:cancel", done.id, status=1).stderr


@on_durable_stores
def test_an_edit_during_the_run_gets_one_more_run_afterwards(depot, order):
    depot.worker("-q", "default")
    first = depot.jobs.order_whole.dispatch(order(gate="go"))
    depot.wait_for_note("start job")
    second, third = (depot.jobs.order_whole.dispatch(order(gate="go")) for _ in range(2))
    assert (second.duplicate, third.duplicate, third.id) == (False, True, second.id)
    depot.jobs.text_length.dispatch("later").result(timeout=30)
    assert limits_in_use(depot.jobs._manager().queues())["limits"] == []
    assert depot.jobs.sql("SELECT * FROM queue_counts").rows == []
    assert (first.status(), second.status()) == (Status.Running, Status.Waiting)
    depot.open_gate("go")
    second.result(timeout=30)
    assert depot.journal() == ["start job", "end job"] * 2
