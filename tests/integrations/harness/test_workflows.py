"""Workflows under the harness."""

import asyncio
from datetime import timedelta
from unittest.mock import create_autospec

import pytest

import forj
from forj import Status

both_kinds = pytest.mark.parametrize("kind", ["", "sync_"])
THREE_DAYS = 3 * 86_400


@pytest.fixture
def test(mill):
    from mill.wiring.testing import harness

    with harness() as opened:
        yield opened


@both_kinds
def test_a_workflow_waits_for_days_and_takes_a_signal(test, mill, kind):
    from mill.jobs import APPROVAL, Approval

    test.fake(test.jobs.steps_near).returns("faked")
    test.fake(test.jobs.steps_far).calls(lambda label: f"{label}!")
    order = getattr(test.sync_jobs, f"flows_{kind}order").dispatch(["a", "far b"], THREE_DAYS)
    assert test.waiting_for(order) == []
    runs = test.drain()
    assert [run.outcome for run in runs] == ["suspended", "succeeded", "suspended"]
    assert test.waiting_for(order) == ["cooling-off"]
    test.drain(over="2d")
    assert test.waiting_for(order) == ["approval"]
    order.signal(APPROVAL, Approval(by="ops"))
    test.drain()
    assert (order.result(), test.waiting_for(order)) == (["faked", "ops", "faked", "far b!"], [])
    assert test.dispatched(test.jobs.steps_near) == ["charge", "a"]
    assert test.dispatched(test.jobs.steps_far) == ["far b"]
    assert mill.journal() == []


@both_kinds
def test_a_wait_times_out_at_its_very_moment(test, mill, kind):
    order = getattr(test.sync_jobs, f"flows_{kind}order").dispatch([], THREE_DAYS)
    test.drain(over=THREE_DAYS + 0.019)
    assert order.status() is Status.Scheduled
    with pytest.raises(forj.Permanent, match="not approved"):
        test.drain(over="1ms")
    assert mill.journal() == ["charge", "refund"]


def test_a_wait_with_no_deadline_leaves_the_clock_alone(test):
    began, race = test.now, test.sync_jobs.flows_race.dispatch()
    assert len(test.drain()) == 1
    test.advance("365d")
    assert test.drain(over="365d") == []
    assert test.now - began == timedelta(days=730)
    assert test.waiting_for(race) == ["approval", "veto"]


def test_a_faked_failure_reaches_the_workflow_and_not_the_drain(test):
    test.fake(test.jobs.steps_near).fails(ConnectionError("no route"))
    fan = test.sync_jobs.flows_fan.dispatch(["a", "far b"], True)
    test.drain()
    assert fan.result() == ["JobFailed", "FAR B"]
    test.sync_jobs.flows_saga.dispatch()
    with pytest.raises(forj.JobFailed, match="ConnectionError: no route"):
        test.drain()
    assert test.dispatched(test.jobs.steps_far) == ["far b", "refund"]


def test_a_child_workflow_is_faked_like_any_job(test):
    async def reverse(labels):
        return labels[::-1]

    test.fake(test.jobs.flows_series).calls(reverse)
    parent = test.sync_jobs.flows_parent.dispatch(["a", "b"])
    test.drain()
    assert (parent.result(), test.dispatched(test.jobs.steps_near)) == (["b", "a"], [])


def test_mistakes_are_named_where_they_are_made(test):
    with pytest.raises(forj.InvalidPayload, match='the result of "steps:double"'):
        test.fake(test.jobs.steps_double).returns("two")
    with pytest.raises(forj.InvalidOption, match=r"fake\(\) takes a job of mill"):
        test.fake("steps:double")
    with pytest.raises(forj.InvalidOption, match="an exception or a message"):
        test.fake(test.jobs.steps_double).fails(ValueError)
    with pytest.raises(forj.InvalidOption, match="a workflow's handle"):
        test.waiting_for(test.sync_jobs.steps_double.dispatch(1))


@both_kinds
def test_a_long_workflow_is_not_replayed_for_each_step(test, mill, kind):
    handle = getattr(test.sync_jobs, f"flows_{kind}long").dispatch(200)
    test.drain(max_attempts=202)
    assert (handle.result(), mill.journal().count("run")) == (199 * 200, 11)


def test_a_drain_that_ends_early_leaves_a_long_workflow_stored(test):
    handle = test.sync_jobs.flows_parent.dispatch([str(number) for number in range(40)])
    with pytest.raises(forj.ForjError, match="30 of them at steps:near"):
        test.drain(max_attempts=30)
    test.drain()
    assert handle.result() == test.dispatched(test.jobs.steps_near) == [*map(str, range(40))]


def test_a_long_workflow_stops_when_a_step_cancels_it(test):
    handle = test.sync_jobs.flows_long.dispatch(40)
    test.fake(test.jobs.steps_double).calls(lambda number: int(number == 20 and handle.cancel()))
    test.drain()
    assert handle.status() is Status.Cancelled
    assert test.dispatched(test.jobs.steps_double) == list(range(21))


def test_a_handler_can_be_called_with_a_mock_for_its_flow(test):
    from mill.jobs import series

    flow = create_autospec(forj.Flow, instance=True)
    flow.run.side_effect = ["A", "B"]
    assert asyncio.run(series(["a", "b"], flow, test.jobs)) == ["A", "B"]
