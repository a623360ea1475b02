"""What `on_outcome` hooks are told, and what becomes of a worker whose hooks misbehave."""

import signal
from unittest.mock import ANY

import pytest

from forj import Status
from forj.core.records import Header
from forj.drivers.protocol.jobs import Claim, NewJob
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

LOSE_A_REPLY = """
    from forj.core.errors import Outage
    from forj.drivers.sql.job_queue import SqlJobQueue

    real, lost = SqlJobQueue.exchange, []

    def exchange(queue, settlements, claim):
        answer = real(queue, settlements, claim)
        if settlements and not lost:
            lost.append(answer)
            raise Outage("the reply was lost")
        return answer

    SqlJobQueue.exchange = exchange
"""
QUICK_GRACE = "from forj.worker.execution import stopping; stopping.STOP_GRACE = 0.2"


def told(tracker, handle):
    outcomes = tracker.seen("outcome", handle)
    return [(each["kind"], each["reason"], each["error"]) for each in outcomes]


def wait_for_start(tracker, handle):
    wait_until(lambda: tracker.seen("start", handle))


def lose_lease(tracker, token):
    """Claim the next job as a worker would that then dies."""
    claim = Claim(f"dead/{token}", 1, 1, takes_suspect=True)
    wait_until(lambda: tracker.queue().jobs.exchange([], claim).claimed)


@on_durable_stores
def test_every_ending_is_told_as_the_store_has_it(tracker):
    act, broke = tracker.jobs.do_act.dispatch, "ValueError('it broke')"
    timeout = "TimeoutError('the attempt took more than 50ms')"
    fine = act("fine", tenant="acme", metadata={"a": "b"})
    bad_result = act("bad result", retries=3)
    expected = {
        fine: [("succeeded", "returned", None)],
        act("raise", retries=1): [("retrying", "raised", broke), ("failed", "raised", broke)],
        act("permanent", retries=3): [("failed", "raised", "KeyError('gone')")],
        act("snooze"): [("snoozed", "raised", None)],
        act("wait", timeout="50ms"): [("failed", "timeout", timeout)],
        bad_result: [("failed", "raised", ANY)],
        act("bad commit"): [("failed", "raised", "OSError('the commit failed')")],
        act("cancel and raise", retries=3): [("cancelled", ANY, ANY)],
    }
    waiting = act("never runs", delay="1h")
    waiting.cancel()
    tracker.burst()

    assert [told(tracker, handle) for handle in expected] == list(expected.values())
    assert told(tracker, waiting) == []
    assert "InvalidPayload" in told(tracker, bad_result)[0][2]
    (outcome,) = tracker.seen("outcome", fine)
    wanted = {"name": "do:act", "queue": "default", "attempt": 1, "tenant": "acme", "delay": None}
    wanted |= {"payload": "fine", "result": "fine", "metadata": {"a": "b", "root": fine.id}}
    assert outcome | wanted == outcome
    assert [each["delay"] for each in tracker.seen("outcome") if each["kind"] == "snoozed"] == [
        3600
    ]


def test_the_harness_calls_the_hooks_and_runs_what_they_dispatch(tracker):
    from tracker.wiring.testing import harness

    with harness() as test:
        first = test.sync_jobs.do_act.dispatch("fine", tenant="follows")
        overruled = test.sync_jobs.do_act.dispatch("cancel and raise", retries=1)
        test.drain(tolerate=ValueError)
    assert told(tracker, overruled) == [("cancelled", "raised", "ValueError('it broke')")]
    last = tracker.seen("outcome")[-1]
    assert (last["payload"], last["parent_id"]) == ("from a hook", first.id)


def test_a_cancel_an_unknown_job_and_a_shutdown_are_told_and_a_probe_is_not(tracker):
    cancelled, left = tracker.jobs.do_act.dispatch_many(["wait", "wait"])
    tracker.queue().jobs.push([NewJob("new", Header("from:the:future"), b"1")])
    worker = tracker.worker(env={"QUEUE_SHUTDOWN_TIMEOUT": "50ms"})
    wait_for_start(tracker, cancelled)
    wait_for_start(tracker, left)
    cancelled.cancel()
    tracker.wait_for_status(cancelled, Status.Cancelled)
    tracker.app("probe")
    assert worker.stop() == 0
    assert told(tracker, cancelled) == [("cancelled", "cancelled", None)]
    assert told(tracker, left) == [("retrying", "shutdown", None)]
    assert told(tracker, tracker.jobs.do_act.handle("new"))[0][:2] == ("retrying", "unknown_job")
    assert {each["name"] for each in tracker.seen("outcome")} == {"do:act", "from:the:future"}


@on_durable_stores
def test_the_worker_that_takes_a_lease_back_tells_of_it(tracker):
    doomed = tracker.jobs.do_act.dispatch("doomed")
    for token in range(4):  # the last of these leases is left for the worker to take back
        lose_lease(tracker, token)
    tracker.burst()
    assert told(tracker, doomed) == [("failed", "lost_lease", ANY)]
    assert tracker.seen("outcome", doomed)[0]["payload"] == "doomed"

    cancelled = tracker.jobs.do_act.dispatch("cancelled")
    lose_lease(tracker, 4)
    cancelled.cancel()
    tracker.burst()
    assert told(tracker, cancelled) == [("cancelled", "lost_lease", ANY)]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
def test_a_lost_lease_is_told_once_even_if_its_worker_comes_back(tracker, blow):
    handle = tracker.jobs.do_act.dispatch("wait")
    victim = tracker.worker(env={"QUEUE_LEASE": "1s"})
    wait_for_start(tracker, handle)
    if blow == signal.SIGSTOP:
        victim.freeze()
    else:
        victim.send(blow)
    tracker.open_gate("job")
    tracker.burst()
    if blow == signal.SIGSTOP:
        victim.thaw()
        assert victim.wait_for("had lost its lease").stop() == 0
    assert told(tracker, handle) == [
        ("retrying", "lost_lease", ANY),
        ("succeeded", "returned", None),
    ]


def test_a_settlement_whose_reply_is_lost_is_told_once(tracker):
    handle = tracker.jobs.do_act.dispatch("fine")
    worker = tracker.start_patched(LOSE_A_REPLY, "worker", "--burst")
    assert worker.exit_status() == 0 and "the reply was lost" in worker.log
    assert told(tracker, handle) == [("succeeded", "returned", None)]


def test_a_handler_that_hangs_is_told_as_its_worker_exits(tracker):
    handle = tracker.jobs.do_echo.dispatch("hang", timeout="50ms")
    assert tracker.start_patched(QUICK_GRACE, "worker", "--burst").exit_status() == 0
    assert handle.status() is Status.Failed
    assert told(tracker, handle) == [("failed", "timeout", ANY)]


def test_a_handler_that_blocks_the_loop_is_told_from_another(tracker):
    handle = tracker.jobs.do_act.dispatch("block the loop", timeout="50ms")
    assert tracker.start_patched(QUICK_GRACE, "worker").exit_status() == 1
    assert told(tracker, handle) == [("failed", "timeout", ANY)]


def test_a_hook_that_raises_or_hangs_harms_neither_the_job_nor_the_next_hook(tracker):
    handles = [tracker.jobs.do_act.dispatch("fine", tenant=t) for t in ("exits", "gated", "sleepy")]
    log = tracker.burst("--timeout", "500ms", "-c", "1").stderr
    assert [handle.result() for handle in handles] == ["fine"] * 3
    assert [told(tracker, each) for each in handles] == [[("succeeded", "returned", None)]] * 3
    assert "hook tracker.jobs:misbehave failed for do:act" in log and "SystemExit: 3" in log
    assert "misbehave took more than 500ms" in log and "record took more than 500ms" in log


def test_a_burst_runs_what_a_hook_dispatches(tracker):
    tracker.jobs.do_act.dispatch("fine", tenant="follows")
    tracker.burst()
    assert [each["result"] for each in tracker.seen("outcome")] == ["fine", "from a hook"]


@pytest.mark.parametrize("is_released", [True, False])
def test_shutdown_waits_for_the_hooks_within_its_budget(tracker, is_released):
    handle = tracker.jobs.do_act.dispatch("fine", tenant="gated")
    patch = "from forj.worker import worker; worker._HAND_BACK_TIMEOUT = 0.3"
    env = {"QUEUE_SHUTDOWN_TIMEOUT": "1m" if is_released else "50ms"}
    worker = tracker.start_patched(patch, "worker", env=env)
    tracker.wait_for_status(handle, Status.Succeeded)
    worker.send(signal.SIGTERM)
    worker.wait_for("claiming no more jobs")
    if is_released:
        tracker.open_gate("hook")
    assert worker.exit_status() == 0
    assert bool(told(tracker, handle)) is is_released
    assert ("dealt with 1 outcome(s)" in worker.log) is not is_released


@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
def test_slow_hooks_set_the_pace_and_stuck_ones_do_not(tracker):
    patch = "from forj.worker.outcomes import reporter; reporter._BEHIND = 5; reporter._PATIENCE = "
    arguments = ("worker", "-q", "default", "-c", "16")
    tracker.jobs.do_act.dispatch_many(["fine"] * 100, tenant="gated")
    patient = tracker.start_patched(patch + "3_600", *arguments)
    wait_until(lambda: tracker.counts().keys() == {Status.Succeeded, Status.Waiting})
    assert tracker.counts()[Status.Succeeded] < 60
    tracker.open_gate("hook")
    wait_until(lambda: len(tracker.seen("outcome")) == 100)
    assert patient.stop() == 0

    tracker.jobs.do_act.dispatch_many(["fine"] * 100, tenant="sleepy")
    tracker.start_patched(patch + "0.1", *arguments)
    wait_until(lambda: tracker.counts() == {Status.Succeeded: 200})
