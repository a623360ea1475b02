"""Workflows, where two things happen at nearly the same time."""

import signal

import pytest

import forj
from forj import Status
from forj.drivers.protocol.journal import Delivery, NewEntry
from tests.ops.test_timelines import shown
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until
from tests.worker.flows.test_workflows import history, step_ids, wait_at

_SHORT_LEASE = {"QUEUE_LEASE": "1s"}


def test_a_task_at_other_work_reaches_its_step_before_the_workflow_is_suspended(mill):
    from mill.jobs import VETO

    handles = {way: mill.jobs.flows_busy.dispatch(way) for way in ("gather", "group", "itself")}
    mill.burst()
    assert sorted(mill.journal()) == ["ask 0"] * 3 + ["ask 1"] * 3
    for handle in handles.values():
        assert not any(attempt["logs"] for attempt in mill.show(handle)["attempts"])
        handle.signal(VETO)
    mill.burst()
    assert [handle.result(0) for handle in handles.values()] == list(handles)


def test_a_task_that_never_ends_is_named_and_keeps_no_slot(mill):
    handle = mill.jobs.flows_restless.dispatch()
    mill.burst()
    (attempt,) = mill.show(handle)["attempts"]
    assert attempt["outcome"] == "suspended"
    assert "its task restless.<locals>.for_ever has waited" in attempt["logs"][0]["message"]


def test_a_crash_just_before_a_workflow_fails_does_not_retry_its_step(mill):
    dying = """
        import os, signal
        from forj.worker.flows.run import WorkflowRun
        original = WorkflowRun.finish
        async def finish(self, **options):
            await original(self, **options)
            os.kill(os.getpid(), signal.SIGKILL)
        WorkflowRun.finish = finish
    """
    handle = mill.jobs.flows_series.dispatch(["broken"])
    assert mill.start_patched(dying, "worker", env=_SHORT_LEASE).exit_status() == -signal.SIGKILL
    assert history(mill, handle).stopped
    mill.worker()
    with pytest.raises(forj.JobFailed, match="until it is mended"):
        handle.result(30)
    assert mill.journal() == ["broken"]
    mill.open_gate("broken")
    mill.retry(handle)
    assert handle.result(30) == ["BROKEN"]


def test_a_step_that_is_mended_before_its_workflow_has_heard_resumes_it(mill):
    handle = mill.jobs.flows_series.dispatch(["far broken"])
    mill.burst("--queue", "default")
    mill.burst("--queue", "far")
    mill.open_gate("far broken")
    assert mill.queue("far").jobs.retry(step_ids(mill, handle))
    mill.burst("--queue", "far")
    mill.burst()
    assert (handle.result(0), mill.journal()) == (["FAR BROKEN"], ["far broken"] * 2)


@on_durable_stores
def test_a_step_that_is_mended_just_before_its_workflow_fails_resumes_it(mill):
    stalling = """
        import asyncio
        from forj.worker.flows.run import WorkflowRun
        from mill.jobs import is_open
        original = WorkflowRun.finish
        async def finish(self, **options):
            await original(self, **options)
            while not is_open("fail"):
                await asyncio.sleep(0.005)
        WorkflowRun.finish = finish
    """
    mill.start_patched(stalling, "worker")
    handle = mill.jobs.flows_series.dispatch(["broken"])
    wait_until(lambda: history(mill, handle).stopped)
    mill.open_gate("broken")
    assert mill.queue().jobs.retry(step_ids(mill, handle))
    wait_until(lambda: history(mill, handle).is_mended())
    mill.open_gate("fail")
    mill.wait_for_status(handle, Status.Succeeded)
    assert (handle.result(0), mill.journal()) == (["BROKEN"], ["broken"] * 2)


def test_a_gather_that_collects_counts_a_step_that_was_mended_while_it_waited(mill):
    mill.worker()
    handle = mill.jobs.flows_fan.dispatch(["a broken", "b broken", "c gated"], True)
    wait_at(mill, handle, "all")
    mended, late, _ = step_ids(mill, handle)
    wait_until(lambda: all(map(history(mill, handle).ending, (mended, late))))
    mill.open_gate("a broken")
    mill.queue().jobs.retry([mended])
    wait_until(lambda: len(history(mill, handle).endings(mended)) == 2)
    mill.open_gate("c gated")
    assert handle.result(30) == ["A BROKEN", "JobFailed", "C GATED"]

    # A replay must give the same answer, so a later success changes nothing.
    mill.open_gate("b broken")
    mill.queue().jobs.retry([late])
    wait_until(lambda: len(history(mill, handle).endings(late)) == 2)
    counts = shown(mill, handle)["steps"][0]["counts"]
    assert (counts["succeeded"], counts["failed"]) == (2, 1)


@on_durable_stores
def test_a_running_workflow_begins_no_step_once_it_has_been_cancelled(mill):
    deaf = """
        from forj.worker.execution.stopping import Stoppable
        Stoppable.stop = lambda self, reason: None
    """
    mill.start_patched(deaf, "worker")
    handle = mill.jobs.flows_dawdling.dispatch()
    mill.wait_for_note("deciding gated")
    assert handle.cancel() is True
    mill.open_gate("deciding gated")
    mill.wait_for_status(handle, Status.Cancelled)
    assert (mill.counts("far"), history(mill, handle).calls) == ({}, {})


def test_a_step_that_is_sent_after_its_workflows_cancellation_is_cancelled(mill):
    stalling = """
        import time
        from forj.worker.flows import recorder
        from mill.jobs import is_open, note
        original = recorder.send_once
        def send_once(*arguments):
            note("sending")
            while not is_open("sending"):
                time.sleep(0.005)
            original(*arguments)
        recorder.send_once = send_once
    """
    mill.start_patched(stalling, "worker", "--queue", "default")
    handle = mill.jobs.flows_series.dispatch(["far charge"])
    mill.wait_for_note("sending")
    assert mill.queue().jobs.delete([handle.id], ["running"]) == [handle.id]
    mill.open_gate("sending")
    wait_until(lambda: mill.counts("far") == {Status.Cancelled: 1})


@on_durable_stores
def test_deleting_a_failed_workflow_cancels_the_steps_that_ran_on(mill):
    mill.worker()
    handle = mill.jobs.flows_fan.dispatch(["broken", "far gated"], False)
    mill.wait_for_status(handle, Status.Failed)
    assert mill.queue().jobs.delete([handle.id], ["failed"]) == [handle.id]
    wait_until(lambda: mill.counts("far") == {Status.Cancelled: 1})


def test_a_signal_that_a_read_has_missed_still_beats_a_later_deadline(mill):
    from mill.jobs import VETO

    # As on Postgres, where a read does not wait for a delivery that is being committed.
    short_sighted = """
        from forj.worker.flows.journals import SharedJournals
        original = SharedJournals._read
        def read_once(self, reads):
            (page,) = original(self, reads)
            return [page._replace(entries=page.entries[:2], length=2, now=page.now + 10**9)]
        reads = [read_once]
        SharedJournals._read = lambda self, asked: (reads.pop() if reads else original)(self, asked)
    """
    handle = mill.jobs.flows_deadline.dispatch(600)
    mill.burst()
    handle.signal(VETO)
    mill.start_patched(short_sighted, "worker")
    assert handle.result(30) == "vetoed"


def test_a_wait_that_has_timed_out_spends_no_retries(mill):
    mill.worker()
    handle = mill.jobs.flows_hopeful.dispatch()
    with pytest.raises(forj.JobFailed, match='no signal "veto" came'):
        handle.result(30)
    assert mill.outcomes(handle)[-1] == (1, "failed")


def test_a_result_that_this_build_cannot_read_is_left_to_a_newer_one(mill):
    handle = mill.jobs.flows_series.dispatch(["far"])
    mill.burst("--queue", "default")
    (step,) = step_ids(mill, handle)
    newer = f'{{"step":"{step}","status":"Succeeded","result":"[1]"}}'
    mill.queue().journals.deliver([Delivery(handle.id, NewEntry("end/1", newer), True)])
    mill.burst("--queue", "default")
    last = mill.show(handle)["attempts"][-1]
    assert last["outcome"] == "deferred"
    assert (
        "the stored result of the step \"steps:far\" with the key 'far' cannot be" in last["error"]
    )

    impatient = """
        from forj.worker.execution import workflow_attempt
        workflow_attempt.UNKNOWN_PATIENCE = 0
    """
    mill.start_patched(impatient, "worker", "--queue", "default")
    with pytest.raises(forj.JobFailed, match="cannot be read"):
        handle.result(30)
    assert mill.outcomes(handle)[-1] == (1, "failed")
