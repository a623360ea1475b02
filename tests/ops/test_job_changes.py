"""Expediting, restarting and deleting a job, alone or as part of something."""

import pytest

import forj
from forj import Status
from forj.drivers.protocol.inspection import Latest
from forj.ops.job_changes import delete_job, expedite_job, restart_job
from forj.ops.jobs import show_job
from tests.drivers.queue import HOUR
from tests.ops.test_timelines import waiting
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


def test_the_commands_say_what_they_did_or_why_not(depot, order, queue, fail):
    def refused(*arguments):
        return depot.app(*arguments, status=1).stderr

    fail("failed")
    handle = depot.jobs.order_whole.dispatch(order(), delay="1h")
    assert "is Scheduled, not Cancelled" in refused("job:restart", handle.id)
    assert depot.app("job:expedite", handle.id).stdout == "It is due now.\n"
    assert "due already" in depot.app("job:expedite", handle.id).stdout
    assert "only a Scheduled job" in refused("job:expedite", "failed")
    handle.cancel()
    twin = depot.jobs.order_whole.dispatch(order())
    assert "unique key" in refused("job:restart", handle.id)
    assert depot.app("job:delete", twin.id).stdout == "Deleted. It was Waiting.\n"
    assert depot.app("job:restart", handle.id).stdout == "Restarted.\n"
    assert queue().claim(token="web-1:7:ab/1") == [handle.id]
    assert "is Running; cancel it" in refused("job:delete", handle.id)
    handle.cancel()
    shown = depot.app("job:show", f" {handle.id}\n").stdout
    assert "asked to cancel it" in shown and "Attempt 1: running, started" in shown
    assert "on web-1:7:ab" in shown


def test_attempts_go_on_counting_after_a_retry_or_a_restart(manager, queue):
    (raw := queue()).run("a", "snoozed")
    for outcome, delay in [("failed", 0), ("retried", HOUR)]:
        raw.settle(*raw.claim(), outcome, delay=delay)
        queue().jobs.retry(["a"])
    queue().jobs.cancel(["a"])
    restart_job(manager, "a", None)
    job = show_job(manager, "a")
    keys = ("number", "attempt", "is_resumed", "has_fresh_budget")
    assert [tuple(map(each.get, keys)) for each in [*job["attempts"], job["next_attempt"]]] == [
        (1, 1, False, False),
        (1, 1, True, False),
        (2, 1, False, True),
        (3, 1, False, True),
    ]


@on_durable_stores
def test_a_chain_or_batch_goes_on_unless_it_was_cancelled_as_a_whole(depot, manager, order):
    jobs, step = depot.jobs, depot.jobs.order_plain.step
    chain, stopped_chain = (
        jobs.chain(step(order(label))).then(jobs.order_label).dispatch() for label in ("on", "off")
    )
    batch, stopped_batch, short_batch = (
        jobs.batch([step(order(), delay="1h")], then=step(order(label))).dispatch()
        for label in ("then", "never", "never")
    )
    member, stopped_member, deleted = (
        f"{each.id}-1" for each in (batch, stopped_batch, short_batch)
    )
    manager.queue("default").jobs.cancel([chain.id, member])
    stopped_chain.cancel()
    stopped_batch.cancel()
    delete_job(manager, deleted, None)
    depot.burst("-q", "default", "-q", "other")
    assert short_batch.counts().cancelled == 1
    for job_id in (stopped_chain.id, f"{stopped_chain.id}-2", stopped_member):
        with pytest.raises(forj.ForjError, match="was cancelled as a whole"):
            restart_job(manager, job_id, None)
    for job_id in (chain.id, member):
        restart_job(manager, job_id, None)
    depot.worker("-q", "default", "-q", "other")
    assert chain.result(30) == "on"
    depot.wait_for_note("end then")
    assert (batch.counts().succeeded, batch.counts().cancelled) == (1, 0)


@on_durable_stores
def test_a_restarted_workflow_repeats_only_the_steps_that_were_cancelled_with_it(mill):
    manager = mill.jobs._manager()
    mill.worker()
    handle = mill.jobs.flows_parent.dispatch(["one", "two gated", "three"])
    votes = mill.jobs.flows_votes.dispatch(1)
    waiting(mill, votes, "approval")
    with pytest.raises(forj.ForjError, match="would only wait again"):
        expedite_job(manager, votes.id, None)

    def restarts():
        try:
            restart_job(manager, handle.id, None)
        except forj.ForjError as error:
            assert "still being cancelled" in str(error)
            return False
        return True

    for times in (1, 2):
        mill.wait_for_note("two gated", times)
        handle.cancel()
        wait_until(lambda: mill.counts().get(Status.Cancelled) == 2)
        step = mill.queue().inspector.browse(Latest("cancelled"), (), None, 1).items[0]
        with pytest.raises(forj.ForjError, match="its workflow was cancelled; restart that"):
            restart_job(manager, step.id, None)
        wait_until(restarts)
    mill.wait_for_note("two gated", 3)
    mill.open_gate("two gated")
    assert handle.result(30) == ["ONE", "TWO GATED", "THREE"]
    assert [mill.journal().count(label) for label in ("one", "three")] == [1, 1]
