"""Schedules, limits and workflows on the harness's clock."""

from datetime import timedelta

import pytest

import forj


@pytest.fixture
def test(depot):
    from depot.wiring.testing import harness

    with harness() as opened:
        yield opened


def count(runs, name):
    return sum(run.name == name for run in runs)


def test_a_jump_fires_each_schedule_and_runs_nothing(depot, test):
    assert test.drain() == []
    test.advance("365d")
    jobs = test.jobs.clock_nightly, test.jobs.clock_slow, test.jobs.clock_tick
    assert [len(test.dispatched(job)) for job in jobs] == [1, 1, 100]  # the last catches up
    assert depot.journal() == []


def test_a_drain_over_a_time_runs_every_tick(depot, test):
    depot.open_gate("slow")
    runs = test.drain(over="2s")
    assert (count(runs, "clock:tick"), count(runs, "clock:slow")) == (10, 10)


def test_stopped_schedules_stay_quiet(test):
    test.stop_schedules()
    start = test.now
    test.advance("2d")
    assert test.drain(over="2d") == []
    assert test.now - start == timedelta(days=4)


def test_a_rate_opens_again_after_exactly_its_period(test):
    test.stop_schedules()
    test.sync_jobs.order_throttled.dispatch_many([None] * 22)
    assert len(test.drain()) == 5
    assert test.drain(over="99ms") == []
    test.advance("1ms")
    assert len(test.drain()) == 5
    assert len(test.drain(over="200ms")) == 10


def test_a_floating_limit_is_refreshed(depot, test, order):
    (depot.scratch / "allowed").write_text("3")
    test.sync_jobs.order_floating.dispatch_many([order(), order()])
    assert len(test.drain()) == 2
    assert "asked api:0 1" in depot.journal()


def test_dispatched_sees_the_steps_of_chains_and_batches(test, order):
    jobs = test.sync_jobs
    chain = jobs.chain(jobs.order_label.step(order("four"))).then(jobs.text_length).dispatch()
    jobs.batch([jobs.order_plain.step(order())] * 2, then=jobs.order_other.step(order())).dispatch()
    assert test.dispatched(jobs.text_length) == test.dispatched(jobs.order_other) == []
    test.drain()
    assert (test.dispatched(jobs.text_length), chain.result()) == (["four"], 4)
    assert test.dispatched(jobs.order_plain) == [order(), order()]
    assert test.dispatched(jobs.order_other) == [order()]


def test_dispatched_omits_a_duplicate_and_the_rest_of_a_cancelled_chain(test, order):
    jobs = test.sync_jobs
    jobs.order_whole.dispatch_many([order(), order()])
    chain = jobs.chain(jobs.order_label.step(order())).then(jobs.text_length).dispatch()
    chain.cancel()
    assert [run.name for run in test.drain()] == ["order:whole"]
    assert (test.dispatched(jobs.order_whole), test.dispatched(jobs.text_length)) == ([order()], [])
    with pytest.raises(forj.JobCancelled):
        chain.result()
