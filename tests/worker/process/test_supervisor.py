"""`--processes`."""

import os
import re
import signal

import pytest

from forj import Status
from tests.support.processes import has_ended
from tests.support.servers import free_port
from tests.support.waiting import wait_until


def pids(lab, count):
    def noted():
        return [int(line[4:]) for line in lab.journal() if line.startswith("pid ")]

    wait_until(lambda: len(noted()) >= count, lambda: f"{count} pids in {lab.journal()}")
    return noted()


def test_a_signal_to_the_whole_group_counts_once_and_a_second_hands_back(lab, step):
    short, long = lab.jobs.process_hold.dispatch_many([step(gate="go"), step(gate="never")])
    supervisor = lab.start("run", "--processes", "2", env={"QUEUE_SHUTDOWN_TIMEOUT": "1h"})
    assert len({supervisor.popen.pid, *pids(lab, 2)}) == 3
    os.killpg(supervisor.popen.pid, signal.SIGINT)  # as a terminal does
    wait_until(lambda: supervisor.log.count("stopping: 1 running") == 2)
    lab.open_gate("go")
    supervisor.wait_for("] stopped")
    assert (lab.outcomes(short), long.status()) == ([(1, "succeeded")], Status.Running)

    assert (supervisor.stop(), lab.outcomes(long)) == (0, [(1, "interrupted")])
    assert supervisor.log.count("Waiting for jobs") == lab.journal().count("service starts") == 1
    assert lab.journal().count("close config") == 2


def test_processes_drain_and_end_when_their_supervisor_is_killed(lab, step):
    handles = lab.jobs.process_hold.dispatch_many([step(gate="go")] * 2)
    supervisor = lab.start("worker", "--processes", "2", env={"QUEUE_SHUTDOWN_TIMEOUT": "1h"})
    children = pids(lab, 2)
    supervisor.send(signal.SIGKILL)
    wait_until(lambda: supervisor.log.count("stopping: 1 running") == 2)
    lab.open_gate("go")
    wait_until(lambda: all(map(has_ended, children)))
    assert [handle.status() for handle in handles] == [Status.Succeeded] * 2
    assert lab.journal().count("close config") == 2


def test_a_dead_process_is_replaced_with_backoff_until_one_starts(lab):
    supervisor = lab.start("run", "--processes", "1")
    first = lab.jobs.process_pid.dispatch().result(timeout=30)
    lab.open_gate("no database")
    os.kill(first, signal.SIGKILL)
    supervisor.wait_for("it exited with status 1")
    (lab.scratch / "gate-no database").unlink()
    assert lab.jobs.process_pid.dispatch().result(timeout=30) != first
    assert (supervisor.stop(), lab.journal().count("service starts")) == (0, 2)
    assert "it died of signal 9" in supervisor.log
    pauses = re.findall(r"will be replaced in (\d+)ms", supervisor.log)
    assert int(pauses[0]) < int(pauses[1])


def test_a_burst_recycles_its_processes_and_ends_when_all_have(lab):
    handles = [lab.jobs.process_pid.dispatch() for _ in range(5)]
    log = lab.burst("--processes", "2", "--max-jobs", "2").stderr
    used = [handle.result(timeout=0) for handle in handles]
    assert max(map(used.count, used)) <= 2
    assert "is being replaced" in log
    assert (log.count("Running the jobs"), "ERROR" in log) == (1, False)


@pytest.mark.parametrize(
    ("env", "status", "message"),
    [
        ({"QUEUE_LEASE": "soon"}, 2, "QUEUE_LEASE"),
        ({"QUEUE_HIGH_URL": "memory://"}, 2, 'the queue "high" is in memory://'),
        ({"QUEUE_URL": "redis://127.0.0.1:{port}"}, 1, "ERROR"),
        ({"LAB_FAULT": "open fails"}, 1, "cannot open the providers"),
    ],
)
def test_a_mistake_at_start_is_reported_once(lab, env, status, message):
    env = {name: value.format(port=free_port()) for name, value in env.items()}
    log = lab.app("worker", "--processes", "4", env=env, status=status).stderr
    assert (log.count(message), "replaced" in log) == (1, False)


def test_a_service_that_fails_ends_every_process(lab):
    lab.open_gate("crash service")
    log = lab.app("run", "--processes", "2", status=1).stderr
    assert (log.count("ticker failed"), "replaced" in log) == (1, False)


def test_a_process_that_outlasts_both_budgets_is_killed(lab):
    budgets = {"QUEUE_SHUTDOWN_TIMEOUT": "0", "APP_SHUTDOWN_TIMEOUT": "0", "QUEUE_LEASE": "1h"}
    lab.jobs.stuck_gil.dispatch()
    supervisor = lab.start("worker", "--processes", "1", env=budgets)
    (child,) = pids(lab, 1)
    assert (supervisor.stop(), has_ended(child)) == (1, True)
    assert "has outlasted the shutdown budgets" in supervisor.log


def test_a_handler_that_will_not_stop_costs_its_process_and_one_attempt(lab, step):
    stuck = lab.jobs.stuck_gate.dispatch("free", timeout="1s", retries=1)
    short, long = lab.jobs.step_async.dispatch_many([step(gate="short"), step(gate="free")])
    supervisor = lab.start("worker", "--processes", "1", env={"QUEUE_SHUTDOWN_TIMEOUT": "2s"})
    supervisor.wait_for("stopping: 2 running")
    lab.open_gate("short")
    wait_until(lambda: lab.outcomes(stuck))
    lab.open_gate("free")
    for handle in (stuck, long):
        handle.result(timeout=30)
    assert [lab.outcomes(handle) for handle in (stuck, short, long)] == [
        [(1, "retried"), (2, "succeeded")],
        [(1, "succeeded")],
        [(1, "interrupted"), (1, "succeeded")],
    ]
    assert len({attempt["worker"] for attempt in lab.show(stuck)["attempts"]}) == 2


def test_a_process_whose_gil_is_held_ends_also_without_its_supervisor(lab):
    handle = lab.jobs.stuck_gil.dispatch(timeout="1s")
    supervisor = lab.start("worker", "--processes", "1", env={"QUEUE_LEASE": "500ms"})
    _, second = pids(lab, 2)
    assert lab.outcomes(handle) == [(1, "lost")]
    assert "holds the GIL" in supervisor.log
    assert "in hold_the_gil" in supervisor.log
    supervisor.send(signal.SIGKILL)
    wait_until(lambda: has_ended(second))


def test_a_process_past_its_memory_finishes_its_jobs_and_is_replaced(lab, step):
    neighbour = lab.jobs.step_async.dispatch(step(gate="neighbour"))
    leak = lab.jobs.process_leak.dispatch(step(gate="go"))
    flags = ("--processes", "1", "--max-memory", "0.25GiB")
    supervisor = lab.worker(*flags, env={"QUEUE_SHUTDOWN_TIMEOUT": "0"})
    supervisor.wait_for("and --max-memory is 256 MiB")
    lab.open_gate("neighbour")
    neighbour.result(timeout=30)  # so no claim from before the warning is still under way
    after = lab.jobs.process_pid.dispatch()
    lab.open_gate("go")
    assert leak.result(timeout=30) != after.result(timeout=30)
    assert lab.outcomes(leak) == lab.outcomes(after) == [(1, "succeeded")]
    assert (supervisor.stop(), supervisor.log.count("is being replaced")) == (0, 1)


@pytest.mark.parametrize(
    ("size", "message"),
    [("2MiB", "before its first job; raise the limit"), ("512", 'such as "512MiB"')],
)
def test_a_memory_limit_that_no_job_fits_in_is_refused(lab, size, message):
    handle = lab.jobs.process_pid.dispatch()
    log = lab.app("worker", "--processes", "2", "--max-memory", size, status=2).stderr
    assert (log.count(message), lab.outcomes(handle)) == (1, [])
