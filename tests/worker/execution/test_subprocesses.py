"""Handlers that fork, or run other programs."""

import os
import signal

import pytest

from forj import Status
from tests.support.processes import has_ended
from tests.support.waiting import wait_until

KINDS = pytest.mark.parametrize(
    ("kind", "patch"),
    [
        ("children_run", ""),
        ("children_system", ""),
        ("children_async", ""),
        ("children_async", "import sys; sys.modules['uvloop'] = None"),
    ],
    ids=["subprocess", "system", "uvloop", "asyncio"],
)
# A shell, whose own child notes its pid, is deaf to SIGTERM, and waits at the gate.
PROGRAM = """
sh -c 'trap "" TERM; echo pid $$ >> "$LAB_FOLDER/journal"
until [ -e "$LAB_FOLDER/gate-go" ]; do sleep 0.02; done'; status=$?; exit $status
"""


def pids(lab, count):
    wait_until(lambda: len(lab.journal()) >= count)
    return [int(line.split()[1]) for line in lab.journal()]


def test_a_pools_sigterm_is_not_taken_for_the_workers_own(lab):
    lab.jobs.children_pool.dispatch_many([None] * 40)
    # With this, a child is nearly sure to be signalled before the worker's own hook has run in it.
    slow_hook = "import os, time; os.register_at_fork(after_in_child=lambda: time.sleep(0.02))"
    worker = lab.start_patched(slow_hook, "worker", "-q", "default", "-c", "1", "--burst")
    assert (worker.exit_status(), "SIGTERM" in worker.log) == (0, False)
    assert lab.counts() == {Status.Succeeded: 40}


@KINDS
def test_ctrl_c_lets_a_program_finish(lab, kind, patch):
    handle = getattr(lab.jobs, kind).dispatch(PROGRAM)
    worker = lab.start_patched(patch, "worker", "-q", "default")
    pids(lab, 1)
    os.killpg(worker.popen.pid, signal.SIGINT)
    worker.wait_for("SIGINT: claiming no more jobs")
    lab.open_gate("go")
    assert (worker.exit_status(), lab.outcomes(handle)) == (0, [(1, "succeeded")])


def test_a_job_whose_forked_child_dies_of_ctrl_c_is_handed_back(lab):
    handle = lab.jobs.children_executor.dispatch()
    worker = lab.worker("-q", "default")
    lab.wait_for_note("child runs")
    os.killpg(worker.popen.pid, signal.SIGINT)
    assert (worker.exit_status(), lab.outcomes(handle)) == (0, [(1, "interrupted")])


@pytest.mark.parametrize("is_stopping", [True, False])
def test_a_program_that_is_killed_fails_its_job_unless_the_worker_stops_too(lab, is_stopping):
    handle = lab.jobs.children_run.dispatch('echo pid $$ >> "$LAB_FOLDER/journal"; exec sleep 60')
    worker = lab.worker("-q", "default")
    for pid in [*pids(lab, 1), *[worker.popen.pid] * is_stopping]:
        os.kill(pid, signal.SIGTERM)
    outcomes = wait_until(lambda: lab.outcomes(handle))
    assert outcomes == [(1, "interrupted" if is_stopping else "failed")]


@KINDS
def test_the_programs_of_an_attempt_that_timed_out_are_gone_before_its_retry(lab, kind, patch):
    handle = getattr(lab.jobs, kind).dispatch(PROGRAM, timeout="1s", retries=1)
    lab.start_patched(patch, "worker", "-q", "default")
    first, _ = pids(lab, 2)
    assert has_ended(first)
    lab.open_gate("go")
    lab.wait_for_status(handle, Status.Succeeded)


def test_the_programs_of_a_worker_that_is_killed_end_with_it(lab):
    lab.jobs.children_run.dispatch(PROGRAM)
    worker = lab.worker("-q", "default")
    (pid,) = pids(lab, 1)
    worker.kill_group()
    wait_until(lambda: has_ended(pid))


def test_what_a_job_that_succeeds_leaves_running_is_left(lab):
    lab.jobs.children_run.dispatch(f"({PROGRAM}) >/dev/null 2>&1 &")
    lab.burst("-q", "default")
    (pid,) = pids(lab, 1)
    assert not has_ended(pid)
    lab.open_gate("go")
    wait_until(lambda: has_ended(pid))
