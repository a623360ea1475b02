"""Handlers that hang, and background tasks of the worker that die."""

import pytest

from forj import Status
from tests.support.waiting import wait_until

BREAK = """
    from forj.drivers.sql.driver import SqlDriver
    from forj.drivers.sql.job_queue import SqlJobQueue
    from forj.worker.watchdog import Watchdog

    def die(*arguments):
        raise {error}("a bug")

    {target} = die
"""


def test_more_hung_handlers_than_slots_keep_their_leases_and_later_jobs_run(lab, step):
    hung = lab.jobs.stuck_gate.dispatch_many(["free"] * 40, timeout="200ms", retries=1, backoff=0)
    later = lab.jobs.step_low.dispatch(step(), priority=99)
    lab.worker("-q", "low", env={"QUEUE_LOW_WORKERS": "20", "QUEUE_LEASE": "1500ms"})
    later.result(timeout=30)
    lab.wait_for_note("start stuck", times=40)
    assert lab.counts("low") == {Status.Running: 40, Status.Succeeded: 1}
    assert (lab.journal().count("start stuck"), lab.outcomes(hung[0])) == (40, [])

    lab.open_gate("free")
    wait_until(lambda: Status.Running not in lab.counts("low") and len(lab.outcomes(hung[-1])) == 2)
    assert [lab.outcomes(handle)[0] for handle in hung] == [(1, "retried")] * 40


def test_a_loop_that_is_stuck_past_a_timeout_fails_only_the_offender(lab, step):
    neighbour = lab.jobs.step_async.dispatch(step(gate="never"), timeout="1s")
    offender = lab.jobs.stuck_loop.dispatch(600, timeout="100ms")
    log = lab.app("worker", status=1).stderr
    assert lab.outcomes(offender) == [(1, "failed")]
    assert "TimeoutError" in lab.show(offender)["error"]
    assert (neighbour.status(), lab.outcomes(neighbour)) == (Status.Waiting, [(1, "interrupted")])
    assert f"stuck:loop (job {offender.id}) has blocked the event loop" in log


@pytest.mark.parametrize(
    ("task", "target", "error"),
    [
        ("slots", "SqlJobQueue.trim", "RuntimeError"),
        ("slots", "SqlJobQueue.trim", "SystemExit"),
        ("leases", "SqlJobQueue.renew", "RuntimeError"),
        ("listener", "SqlDriver.listen", "SystemExit"),
        ("watchdog", "Watchdog.watch", "RuntimeError"),
    ],
)
def test_a_worker_that_loses_a_background_task_exits(lab, step, task, target, error):
    handle = lab.jobs.step_async.dispatch(step(gate="never"))
    patch = BREAK.format(target=target, error=error)
    worker = lab.start_patched(patch, "worker", env={"QUEUE_SHUTDOWN_TIMEOUT": "0"})
    assert (worker.exit_status(), handle.status()) == (1, Status.Waiting)
    assert f'background task "{task}" has died: {error}: a bug' in worker.log


@pytest.mark.parametrize("prefix", ["forj-slots", ""])
def test_a_worker_whose_tasks_a_handler_cancels_exits(lab, prefix):
    handle = lab.jobs.loop_cancel.dispatch(prefix)
    log = lab.app("worker", "-q", "default", status=1).stderr
    assert "ERROR" in log
    assert len(lab.outcomes(handle)) == 1
