"""Workflows, through real workers."""

import asyncio
import signal
from importlib import import_module

import pytest

import forj
from forj import Status
from forj.queues.journals.history import History
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

both_kinds = pytest.mark.parametrize("kind", ["", "sync_"])


@pytest.fixture
def names(mill):
    return import_module("mill.jobs")


def history(mill, handle, queue="default"):
    return History.read(mill.queue(queue), handle.id)


def wait_at(mill, handle, name, key=None):
    """Until the workflow is suspended at this call."""

    def is_there():
        calls = [(call.name, call.key) for call in history(mill, handle).calls.values()]
        return (name, key) in calls and handle.status() is Status.Scheduled

    wait_until(is_there, lambda: f"{name}: {mill.show(handle)}")


def step_ids(mill, handle):
    return [step[0] for call in history(mill, handle).calls.values() for step in call.steps()]


@both_kinds
@on_durable_stores
def test_a_workflow_runs_sleeps_waits_and_gathers_on_one_slot(mill, names, kind):
    mill.worker("-c", "1")
    handle = getattr(mill.jobs, f"flows_{kind}order").dispatch(["a", "far b", "c"], 600)
    wait_at(mill, handle, "approval")
    assert mill.counts() == {Status.Scheduled: 1, Status.Succeeded: 1}
    assert handle.signal(names.APPROVAL, names.Approval(by="ops")) is True
    assert handle.result(30) == ["CHARGE", "ops", "A", "FAR B", "C"]
    assert sorted(mill.journal()) == ["a", "c", "charge", "far b"]
    assert mill.outcomes(handle) == [(1, "suspended"), (1, "succeeded")]
    with pytest.raises(forj.JobEnded, match="has succeeded"):
        handle.signal(names.APPROVAL, names.Approval(by="late"))


@both_kinds
def test_a_wait_times_out(mill, kind):
    mill.worker()
    with pytest.raises(forj.JobFailed, match="not approved"):
        getattr(mill.jobs, f"flows_{kind}order").dispatch([], 0.05).result(30)
    assert mill.journal() == ["charge", "refund"]


@on_durable_stores
def test_signals_are_kept_in_order_checked_and_told_apart_by_id(mill, names):
    from mill.wiring import Jobs

    handle = mill.jobs.flows_votes.dispatch(3)
    send = Jobs().flows_votes.handle(handle.id).signal
    assert asyncio.run(send(names.APPROVAL, names.Approval(by="a"), id="1")) is True
    assert handle.signal(names.APPROVAL, names.Approval(by="again"), id="1") is False
    handle.signal(names.APPROVAL, names.Approval(by="b"))
    with pytest.raises(forj.InvalidPayload, match='the signal "approval"'):
        handle.signal(names.APPROVAL, {"by": 7})
    with pytest.raises(forj.InvalidOption, match="has no signal"):
        handle.signal(names.VETO)
    with pytest.raises(forj.JobNotFound):
        mill.jobs.flows_votes.handle("none").signal(names.APPROVAL, names.Approval(by="a"))
    mill.burst()
    assert handle.status() is Status.Scheduled
    handle.signal(names.APPROVAL, names.Approval(by="c"))
    mill.burst()
    assert handle.result(0) == ["a", "b", "c"]
    assert handle.signal(names.APPROVAL, names.Approval(by="a"), id="1") is False


def test_steps_and_child_workflows_cross_stores_and_outlast_retention(
    mill, redis_server, monkeypatch
):
    monkeypatch.setenv("QUEUE_FAR_URL", redis_server.url)
    mill.worker()
    handle = mill.jobs.flows_parent.dispatch(["one", "far two", "three gated"])
    mill.wait_for_note("three gated")
    (child,) = [step[0] for c in history(mill, handle, "far").calls.values() for step in c.steps()]
    one, two, _ = step_ids(mill, mill.jobs.flows_series.handle(child))
    assert mill.queue().jobs.delete([one], ["succeeded"]) == [one]
    assert mill.queue("far").jobs.delete([two], ["succeeded"]) == [two]
    mill.open_gate("three gated")
    assert handle.result(30) == ["ONE", "FAR TWO", "THREE GATED"]
    assert mill.journal() == ["one", "far two", "three gated"]


def test_branches_go_on_by_themselves(mill):
    mill.worker()
    handle = mill.jobs.flows_branches.dispatch()
    mill.wait_for_note("right again")
    mill.open_gate("left gated")
    assert handle.result(30) == ["LEFT GATEDLEFT AGAIN", "RIGHTRIGHT AGAIN"]
    assert len(mill.journal()) == 4


@pytest.mark.parametrize("is_early", [True, False])
def test_a_race_has_the_same_winner_in_every_replay(mill, names, is_early):
    handle = mill.jobs.flows_race.dispatch()
    handle.signal(names.VETO)
    if not is_early:
        mill.worker()
        mill.wait_for_note("vetoed gated")
    handle.signal(names.APPROVAL, names.Approval(by="ops"))
    mill.open_gate("vetoed gated")
    mill.burst()
    assert handle.result(30) == ["vetoed", "VETOED GATED"]


@both_kinds
def test_a_suspension_is_neither_swallowed_nor_taken_for_a_failure(mill, kind):
    job = getattr(mill.jobs, f"flows_{kind}careless")
    ways = ["passes", "cleans up", "compensates", "returns", "raises"]
    handles = [job.dispatch(way) for way in ways]
    mill.burst()
    assert [handle.result(0) for handle in handles] == ["WORK"] * 5
    notes = mill.journal()
    assert [notes.count(each) for each in ("work", "clean up")] == [5, 1]
    # What was done after a suspension had been caught is rolled back, and nothing else is.
    rollbacks = ["rollback Permanent", "rollback WorkflowError"]
    assert sorted(n for n in notes if n not in ("work", "clean up", "commit")) == rollbacks


@pytest.mark.parametrize("how", ["the workflow", "its step", "the workflow, its step forgotten"])
@on_durable_stores
def test_a_retry_resumes_a_failed_workflow(mill, how):
    mill.worker()
    handle = mill.jobs.flows_series.dispatch(["one", "far broken", "three"])
    for times in (1, 2):
        mill.wait_for_note("far broken", times)
        with pytest.raises(forj.JobFailed, match="far broken, until it is mended"):
            handle.result(30)
        failed = step_ids(mill, handle)[1]
        if times == 2:
            mill.open_gate("far broken")
        if how.endswith("forgotten"):
            assert mill.queue("far").jobs.delete([failed], ["failed"]) == [failed]
        if how == "its step":
            wait_until(lambda: mill.queue("far").jobs.retry([failed]))  # noqa: B023
        else:
            mill.retry(handle)
        if how == "its step" and times == 1:
            wait_until(lambda: len(history(mill, handle).endings(failed)) == 2)  # noqa: B023
    mill.wait_for_status(handle, Status.Succeeded)
    assert handle.result(0) == ["ONE", "FAR BROKEN", "THREE"]
    assert mill.journal() == ["one", *["far broken"] * 3, "three"]


def test_a_failure_that_has_been_acted_on_stays_one(mill):
    handle = mill.jobs.flows_saga.dispatch()
    mill.burst()
    mill.open_gate("ship broken")
    mill.retry(handle)
    mill.burst()
    assert (handle.status(), mill.journal()) == (Status.Failed, ["ship broken", "refund"])


@on_durable_stores
def test_a_gather_fails_at_the_first_failure_or_collects_all(mill):
    mill.worker()
    labels = ["a gated", "far b broken", "c"]
    eager, patient = (mill.jobs.flows_fan.dispatch(labels, collects) for collects in (False, True))
    with pytest.raises(forj.JobFailed, match="far b broken"):
        eager.result(30)
    wait_at(mill, patient, "all")
    mill.open_gate("a gated")
    assert patient.result(30) == ["A GATED", "JobFailed", "C"]
    mill.open_gate("far b broken")
    mill.retry(eager)
    assert eager.result(30) == ["A GATED", "FAR B BROKEN", "C"]
    assert [mill.journal().count(label) for label in labels] == [2, 3, 2]
    assert mill.jobs.flows_fan.dispatch([], False).result(30) == []


@on_durable_stores
def test_cancelling_or_deleting_a_workflow_cancels_its_steps_and_theirs(mill):
    mill.worker()
    handle = mill.jobs.flows_parent.dispatch(["one", "two gated"])
    deleted = mill.jobs.flows_fan.dispatch(["far gated"], False)
    mill.wait_for_note("two gated")
    mill.wait_for_note("far gated")
    wait_at(mill, deleted, "all")
    assert handle.cancel() is True
    assert mill.queue().jobs.delete([deleted.id], ["delayed"]) == [deleted.id]
    wait_until(lambda: mill.counts() == {Status.Succeeded: 1, Status.Cancelled: 2})
    wait_until(lambda: mill.counts("far") == {Status.Cancelled: 2})
    assert history(mill, deleted).length == 0


# Each kills the worker once, after a store's call has succeeded.
_DYING = """
    import os, signal
    from forj.worker.flows import recorder
    from forj.worker.maintenance import workflow_steps
    original, calls = {target}, []
    def die():
        calls.append(1)
        if len(calls) == {at}:
            os.kill(os.getpid(), signal.SIGKILL)
    def dying(*arguments):
        original(*arguments)
        die()
    async def dying_async(*arguments, **options):
        await original(*arguments, **options)
        die()
    {target} = dying_async if "Recorder" in "{target}" else dying
"""


@pytest.mark.parametrize(
    ("target", "at"),
    [
        ("recorder.Recorder._write", 1),
        ("recorder.send_once", 1),
        ("recorder.Recorder._write", 2),
        ("workflow_steps._deliver", 1),
    ],
)
def test_whatever_crashes_the_first_call_fixes_the_steps_and_each_is_sent_once(mill, target, at):
    handle = mill.jobs.flows_fickle.dispatch(1_005)
    lease = {"QUEUE_LEASE": "1s"}
    patch = _DYING.format(target=target, at=at)
    if "deliver" in target:
        mill.worker("--queue", "default")
    queue = "far" if "deliver" in target else "default"
    assert (
        mill.start_patched(patch, "worker", "--queue", queue, env=lease).exit_status()
        == -signal.SIGKILL
    )
    mill.worker()
    results = handle.result(60)
    stamp = results[0].split()[0]
    assert results == [f"{stamp} {n}" for n in range(1_005)]
    assert set(mill.journal()) == set(results)
    wait_until(lambda: mill.counts("far") == {Status.Succeeded: 1_005})
    assert not history(mill, handle).unsent()


@on_durable_stores
def test_a_wide_gather_is_replayed_once(mill):
    handle = mill.jobs.flows_wide.dispatch(2_500)
    mill.burst()
    assert handle.result(0) == [2 * n for n in range(2_500)]
    assert len(mill.journal()) <= 2


@both_kinds
def test_a_long_workflow_is_not_replayed_for_each_step_and_needs_one_slot(mill, kind):
    handle = getattr(mill.jobs, f"flows_{kind}long").dispatch(300)
    mill.burst("-c", "1")
    assert handle.result(0) == 300 * 299
    assert len(mill.journal()) < 150


def test_breaking_a_rule_fails_the_workflow_whatever_it_catches(mill):
    twice, wide = mill.jobs.flows_twice.dispatch([1, 1, 2]), mill.jobs.flows_wide.dispatch(10**9)
    mill.burst()
    with pytest.raises(forj.JobFailed, match="\"steps:double\" with the key '1' is used twice"):
        twice.result(0)
    assert mill.outcomes(twice) == [(1, "suspended"), (1, "failed")]
    with pytest.raises(forj.JobFailed, match="may have 100,000 steps"):
        wide.result(0)
    assert mill.counts() == {Status.Succeeded: 1, Status.Failed: 2}


def test_steps_have_the_workflows_tenant_unless_they_have_their_own(mill):
    handle = mill.jobs.flows_tenant.dispatch(tenant="acme")
    mill.burst()
    assert handle.result(0) == [["acme", handle.id], ["own", handle.id]]


def test_an_added_step_is_skipped_by_workflows_that_are_past_it(mill, names):
    before, past = (mill.jobs.flows_growing.dispatch() for _ in range(2))
    past.signal(names.VETO)
    mill.burst()
    mill.open_gate("deployed")
    for handle in (before, before, past):
        handle.signal(names.VETO)
    mill.worker()
    assert past.result(30) == "done"
    mill.wait_for_note("check")
    answers = [
        [c.is_taken for c in history(mill, h).calls.values() if c.kind == "added"]
        for h in (before, past)
    ]
    assert answers == [[True], [False]]


def test_an_ordered_workflow_keeps_its_place_while_it_waits_and_never_waits_for_itself(mill):
    for label in ("first", "second"):
        mill.jobs.flows_in_line.dispatch(1, label, 2)
    mill.burst()
    assert mill.journal() == ["first begins", "first ends", "second begins", "second ends"]
    stuck = mill.jobs.flows_in_line.dispatch(1, "third", 1)
    mill.burst()
    with pytest.raises(forj.JobFailed, match="same Ordered key as its workflow"):
        stuck.result(0)


def test_the_timeout_counts_no_waiting(mill):
    mill.worker()
    assert mill.jobs.flows_patient.dispatch().result(60) is None


def test_a_workflow_whose_journal_redis_has_lost_fails_and_repeats_no_step(
    mill, redis_server, monkeypatch, names
):
    monkeypatch.setenv("QUEUE_URL", redis_server.url)
    handle = mill.jobs.flows_order.dispatch([], 600)
    mill.worker()
    wait_at(mill, handle, "approval")
    redis_server.client.delete(*redis_server.client.keys("*:journal:*"))
    handle.signal(names.APPROVAL, names.Approval(by="ops"))
    with pytest.raises(forj.JobFailed, match="has lost part of this workflow's record"):
        handle.result(30)
    assert mill.journal() == ["charge"]
