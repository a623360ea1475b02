"""Which steps a workflow's retry runs again, and what it says of those that it does not."""

from collections import Counter

import pytest

import forj
from forj import Status
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until
from tests.worker.flows.test_workflows import history, step_ids


def error_of(handle):
    with pytest.raises(forj.JobFailed) as failure:
        handle.result(30)
    return str(failure.value)


def wait_for_steps(mill, handle):
    wait_until(lambda: all(map(history(mill, handle).ending, step_ids(mill, handle))))


def mend_and_retry(mill, handle, labels):
    wait_for_steps(mill, handle)
    for label in labels:
        mill.open_gate(label)
    mill.retry(handle)


@pytest.mark.parametrize("how", ["gather", "group"])
@on_durable_stores
def test_one_retry_runs_all_that_failed_side_by_side(mill, how):
    labels = ["a", "b broken", "c broken", "far broken"]
    handle = mill.jobs.flows_side_by_side.dispatch(labels, how)
    mill.worker("--queue", "default")
    error_of(handle)
    mill.worker("--queue", "far")  # so that step fails after its workflow has
    mend_and_retry(mill, handle, labels)
    assert handle.result(30) == [label.upper() for label in labels]
    assert [mill.journal().count(label) for label in labels] == [1, 2, 2, 2]


def test_a_failure_that_one_branch_has_gone_on_from_stays(mill):
    labels = ["optional broken", "far a broken", "far b broken"]
    handle = mill.jobs.flows_side_by_side.dispatch(labels, "gather")
    mill.worker("--queue", "default")
    mill.wait_for_note("fallback")
    mill.worker("--queue", "far")
    error_of(handle)
    mend_and_retry(mill, handle, labels)
    assert handle.result(30) == ["FALLBACK", "FAR A BROKEN", "FAR B BROKEN"]
    assert [mill.journal().count(label) for label in [*labels, "fallback"]] == [1, 2, 2, 1]


def test_the_loser_of_a_race_is_not_run_again(mill):
    handle = mill.jobs.flows_side_by_side.dispatch(["a", "far broken"], "race")
    mill.worker("--queue", "default")
    error_of(handle)
    mill.worker("--queue", "far")
    mend_and_retry(mill, handle, ["far broken", "last broken"])
    assert handle.result(30) == ["LAST BROKEN"]
    assert history(mill, handle).ending(step_ids(mill, handle)[1]).status is Status.Failed


@pytest.mark.parametrize("cleanup", ["cleanup gated", "cleanup broken"])
def test_after_a_cleanup_a_retry_runs_no_earlier_step_and_says_why(mill, cleanup):
    labels = ["a broken", "far broken"]
    handle = mill.jobs.flows_side_by_side.dispatch(labels, cleanup)
    mill.worker("--queue", "default")
    mill.wait_for_note(cleanup)
    mill.worker("--queue", "far")
    if cleanup.endswith("gated"):  # the second failure then reaches a task that nobody awaits
        wait_until(lambda: history(mill, handle).ending(step_ids(mill, handle)[1]))
        mill.open_gate(cleanup)
    assert "the retry" not in error_of(handle)
    mend_and_retry(mill, handle, [*labels, cleanup])
    error = error_of(handle)
    assert "a broken, until it is mended; the retry did not run the step" in error
    assert "\"member\" with the key 'a broken' again" in error
    assert 'went on to "cleanup"' in error and "dispatch a new workflow" in error
    assert Counter(mill.journal()) == Counter(labels) + Counter(
        {cleanup: 1 + ("broken" in cleanup)}
    )


def test_a_retry_says_that_a_wait_stays_timed_out(mill):
    mill.worker()
    handle = mill.jobs.flows_sync_order.dispatch([], 0.01)
    error_of(handle)
    mill.retry(handle)
    assert 'not approved; the retry did not wait for the signal "approval"' in error_of(handle)
