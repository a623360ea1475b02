"""Which jobs a worker takes, and how many at once."""

from forj import Status
from tests.support.stores import on_durable_stores


def started(lab):
    return [line.removeprefix("start ") for line in lab.journal() if line.startswith("start ")]


def count(handles, status):
    return sum(handle.status() is status for handle in handles)


@on_durable_stores
def test_each_queue_has_its_own_slots_and_nothing_is_claimed_ahead(lab, step):
    high = lab.jobs.step_high.dispatch_many([step(label="high", gate="go")] * 4)
    low = lab.jobs.step_low.dispatch_many([step(label="low", gate="go")] * 4)
    worker = lab.worker()
    lab.wait_for_note("start high", times=2)
    lab.wait_for_note("start low")
    assert lab.jobs.step_async.dispatch(step(label="free")).result(timeout=30) == "free"
    assert (count(high, Status.Running), count(low, Status.Running)) == (2, 1)
    assert "high     2      " in worker.log
    lab.open_gate("go")
    assert [handle.result(timeout=30) for handle in high + low] == ["high"] * 4 + ["low"] * 4


def test_sync_handlers_fill_their_slots_too(lab, step):
    lab.jobs.step_sync.dispatch_many([step(gate="go")] * 50)
    lab.worker(env={"QUEUE_DEFAULT_WORKERS": "50"})
    lab.wait_for_note("start job", times=50)


def test_only_the_named_queues_are_worked(lab, step):
    high, low = lab.jobs.step_high.dispatch(step()), lab.jobs.step_low.dispatch(step())
    lab.burst("--queue", "high")
    assert (high.status(), low.status()) == (Status.Succeeded, Status.Waiting)


@on_durable_stores
def test_shared_slots_follow_the_named_order_strictly(lab, step):
    lab.jobs.fan_out.dispatch([step(label="urgent")] * 2)
    lab.jobs.step_low.dispatch_many([step(label="low")] * 2)
    lab.jobs.step_high.dispatch_many([step(label="high")] * 2)
    lab.burst("-c", "1", "-q", "high", "-q", "low")
    assert started(lab) == ["high", "high", "urgent", "urgent", "low", "low"]


def test_shared_slots_go_by_turns_where_no_order_is_named(lab, step):
    lab.jobs.step_high.dispatch_many([step(label="high")] * 3)
    lab.jobs.step_low.dispatch_many([step(label="low")] * 3)
    lab.burst("-c", "1")
    order = started(lab)
    assert order in (["high", "low"] * 3, ["low", "high"] * 3)


def test_shared_slots_are_a_limit_across_queues(lab, step):
    handles = lab.jobs.step_high.dispatch_many([step(gate="go")] * 4)
    handles += lab.jobs.step_low.dispatch_many([step(gate="go")] * 4)
    lab.worker("-c", "3")
    lab.wait_for_note("start job", times=3)
    assert count(handles, Status.Running) == 3
    lab.open_gate("go")
    lab.wait_for_note("end job", times=8)


@on_durable_stores
def test_priority_decides_within_a_queue(lab, step):
    for priority in (50, 99, 0):
        lab.jobs.step_low.dispatch(step(label=str(priority)), priority=priority)
    lab.burst()
    assert started(lab) == ["0", "50", "99"]


def test_a_burst_stays_for_what_its_jobs_dispatch(lab, step):
    lab.jobs.fan_out.dispatch([step()] * 3)
    lab.burst()
    assert lab.journal().count("end job") == 3


@on_durable_stores
def test_max_jobs_is_exact_across_queues(lab, step):
    handles = lab.jobs.step_async.dispatch_many([step()] * 3)
    handles += lab.jobs.step_high.dispatch_many([step()] * 9)
    lab.app("worker", "--max-jobs", "7")
    assert (count(handles, Status.Succeeded), count(handles, Status.Waiting)) == (7, 5)
    assert sum(len(lab.outcomes(handle)) for handle in handles) == 7


@on_durable_stores
def test_several_workers_run_each_job_once(lab, step):
    for _ in range(3):
        lab.worker("-q", "default", "--log-level", "warning")
    handles = lab.jobs.step_async.dispatch_many(step(label=str(n)) for n in range(1_000))
    assert [handle.result(timeout=30) for handle in handles] == list(map(str, range(1_000)))
    assert len(started(lab)) == 1_000


def test_short_jobs_do_not_wait_behind_a_long_one_in_another_worker(lab, step):
    long, *short = lab.jobs.step_low.dispatch_many([step(gate="never")] + [step()] * 5)
    for _ in range(2):
        lab.start("worker", "-q", "low")
    assert [handle.result(timeout=30) for handle in short] == ["job"] * 5
    assert long.status() is Status.Running
