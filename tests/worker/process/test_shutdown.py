"""SIGTERM and SIGINT."""

import signal

import pytest

from forj import Status
from tests.support.stores import on_durable_stores


@on_durable_stores
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_short_jobs_finish_and_long_ones_are_handed_back(lab, step, number):
    jobs = lab.jobs
    short = jobs.step_async.dispatch(step(label="short", gate="short"))
    long = [
        job.dispatch(step(label="long", gate="long")) for job in (jobs.step_async, jobs.step_sync)
    ]
    worker = lab.worker(env={"QUEUE_SHUTDOWN_TIMEOUT": "1500ms"})
    lab.wait_for_note("start long", times=2)
    worker.send(number)
    worker.wait_for("stopping: 3 running")
    late = jobs.step_async.dispatch(step(label="late"))
    lab.open_gate("short")

    assert worker.exit_status() == 0
    assert (short.status(), late.status()) == (Status.Succeeded, Status.Waiting)
    # A claim that was already under way may have brought it, only to hand it back.
    assert lab.outcomes(late) in ([], [(1, "interrupted")])
    assert "start late" not in lab.journal()
    assert [handle.status() for handle in long] == [Status.Waiting] * 2
    assert (lab.journal().count("cancelled long"), lab.journal()[-1]) == (2, "close config")
    lab.open_gate("long")
    lab.burst()
    assert [lab.outcomes(handle) for handle in long] == [[(1, "interrupted"), (1, "succeeded")]] * 2


def test_a_second_signal_hands_back_at_once(lab, step):
    handle = lab.jobs.step_async.dispatch(step(gate="never"))
    worker = lab.worker(env={"QUEUE_SHUTDOWN_TIMEOUT": "1h"})
    lab.wait_for_note("start job")
    worker.send(signal.SIGTERM)
    worker.wait_for("stopping: 1 running")
    assert (worker.stop(), lab.outcomes(handle)) == (0, [(1, "interrupted")])


def test_a_handler_that_cannot_be_stopped_neither_blocks_the_exit_nor_loses_its_providers(lab):
    handle = lab.jobs.stuck_call.dispatch()
    worker = lab.worker("-q", "low", env={"QUEUE_SHUTDOWN_TIMEOUT": "0"})
    lab.wait_for_note("start stuck")
    assert (worker.stop(), handle.status()) == (0, Status.Waiting)
    assert lab.journal() == ["open config", "open cache", "start stuck"]


def test_a_blocked_loop_does_not_outlast_the_shutdown_budget(lab):
    handle = lab.jobs.stuck_loop.dispatch(600, timeout=0)
    worker = lab.worker(env={"QUEUE_SHUTDOWN_TIMEOUT": "0"})
    lab.wait_for_note("start stuck")
    assert (worker.stop(), lab.outcomes(handle)) == (1, [(1, "interrupted")])
    assert "in block_the_loop" in worker.log


@pytest.mark.parametrize("loop", ["uvloop", "asyncio"])
def test_signals_are_heard_whatever_a_handler_does_to_the_loop(lab, tmp_path, loop):
    if loop == "asyncio":
        (tmp_path / "uvloop.py").write_text("raise ImportError")
    worker = lab.worker(env={"PYTHONPATH": str(tmp_path)})
    lab.wait_for_status(lab.jobs.loop_meddle.dispatch(), Status.Failed)
    assert worker.stop() == 0
    assert "handing back" not in worker.log
