"""Jobs whose workers are killed, frozen or blocked, and jobs that kill their workers."""

import signal

from forj import Status
from forj.drivers.protocol.jobs import Claim
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

SHORT_LEASE = {"QUEUE_LEASE": "1500ms"}

CLAIM_HIGH_ONCE_THE_LOOP_IS_BLOCKED = """
    import time
    from forj.worker.fetching.consumer import QueueConsumer
    from lab.journal import is_open

    def exchange(consumer, *arguments, real=QueueConsumer._exchange):
        while consumer.queue.name == "high" and not is_open("blocked"):
            time.sleep(0.005)
        return real(consumer, *arguments)

    QueueConsumer._exchange = exchange
"""


@on_durable_stores
def test_an_idle_worker_takes_over_from_a_killed_one_whatever_the_timeout(lab, step):
    handle = lab.jobs.step_async.dispatch(step(gate="go"), timeout="1h", retries=0)
    victim = lab.worker(env=SHORT_LEASE)
    lab.wait_for_note("start job")
    lab.worker()
    victim.send(signal.SIGKILL)
    victim.exit_status()
    lab.open_gate("go")
    assert handle.result(timeout=30) == "job"
    assert lab.outcomes(handle) == [(1, "lost"), (1, "succeeded")]


@on_durable_stores
def test_jobs_run_once_through_five_leases_of_a_blocked_loop(lab, step):
    jobs = lab.jobs
    handles = [
        jobs.step_async.dispatch(step(label="async", gate="go")),
        jobs.step_sync.dispatch(step(label="sync", gate="go")),
        jobs.stuck_until.dispatch("go"),
        jobs.step_high.dispatch(step(label="just claimed")),
    ]
    queues = ("-q", "default", "-q", "high")
    lab.start_patched(CLAIM_HIGH_ONCE_THE_LOOP_IS_BLOCKED, "worker", *queues, env=SHORT_LEASE)
    lab.wait_for_note("start stuck")
    lab.open_gate("blocked")
    lab.wait_for_status(handles[-1], Status.Running)
    lab.worker()
    jobs.step_low.dispatch(step(label="five leases on"), delay=5 * 1.5).result(timeout=30)
    assert "start just claimed" not in lab.journal()

    lab.open_gate("go")
    for handle in handles:
        handle.result(timeout=30)
        assert lab.outcomes(handle) == [(1, "succeeded")]
    starts = [line for line in lab.journal() if line.startswith("start")]
    assert len(starts) == len(set(starts)) == 5


@on_durable_stores
def test_a_frozen_worker_that_wakes_has_no_say_in_its_jobs(lab, step):
    handles = [
        lab.jobs.step_async.dispatch(step(label="async", gate="go")),
        lab.jobs.step_sync.dispatch(step(label="sync", gate="go")),
    ]
    sleeper = lab.worker(env=SHORT_LEASE)
    lab.wait_for_note("start sync")
    lab.freeze(sleeper)
    successor = lab.worker()
    for label in ("async", "sync"):
        lab.wait_for_note(f"start {label}", times=2)

    sleeper.thaw()
    # Where the freeze has cost it its connection, its settlements come as a repeat, unreported.
    wait_until(
        lambda: (
            sleeper.log.count("does not count") == 2
            or (
                sleeper.log.count("having lost its lease") == 2 and "available again" in sleeper.log
            )
        ),
        lambda: sleeper.log,
    )
    assert {"cancelled async", "cancelled sync"} <= set(lab.journal())
    assert [handle.status() for handle in handles] == [Status.Running] * 2
    lab.open_gate("go")
    for handle in handles:
        handle.result(timeout=30)
        assert lab.outcomes(handle) == [(1, "lost"), (1, "succeeded")]
        assert f":{successor.popen.pid}:" in lab.show(handle)["attempts"][1]["worker"]


@on_durable_stores
def test_a_job_that_kills_its_process_fails_and_its_neighbours_succeed(lab, step):
    killer = lab.jobs.process_kill.dispatch(retries=100)
    neighbours = lab.jobs.step_async.dispatch_many([step()] * 3)
    lab.burst("--processes", "1", "-q", "default", env={"QUEUE_LEASE": "1s"})
    assert (killer.status(), lab.outcomes(killer)) == (Status.Failed, [(1, "lost")] * 4)
    assert "it probably kills its process" in lab.show(killer)["error"]
    for handle in neighbours:
        assert lab.outcomes(handle) == [(1, "lost"), (1, "lost"), (1, "succeeded")]


def test_a_suspect_that_hangs_does_not_hold_up_the_next(lab, step):
    hung = lab.jobs.stuck_call.dispatch(timeout="10ms")
    following = lab.jobs.step_low.dispatch(step())
    queue = lab.queue("low")
    for number in (1, 2):
        assert len(queue.jobs.exchange([], Claim(f"ghost/{number}", 2, 0)).claimed) == 2
    lab.burst()
    assert lab.outcomes(following) == [(1, "lost"), (1, "lost"), (1, "succeeded")]
    assert "TimeoutError" in lab.show(hung)["error"]
