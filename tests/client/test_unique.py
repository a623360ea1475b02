"""Unique jobs, and the keys that a dispatch works out."""

import pytest

import forj
from forj import Status
from forj.ops.limits import limits_in_use
from tests.support.stores import on_durable_stores, on_every_store

DISPATCH_TAGGED = """
    from depot.jobs import Order
    from depot.wiring import SyncJobs

    print(SyncJobs().order_whole.dispatch(Order(tags=set("abcdefgh"))).id)
"""


@on_every_store
def test_a_duplicate_returns_the_first_jobs_handle(depot, order):
    job = depot.jobs.order_whole
    first, second, different = job.dispatch_many([order("a"), order("a"), order("b")])
    assert (second.id, second.duplicate, first.duplicate) == (first.id, True, False)
    assert not different.duplicate
    assert not job.dispatch(order("a"), tenant="acme").duplicate
    first.cancel()
    assert not job.dispatch(order("a")).duplicate


def test_equal_payloads_are_duplicates_across_processes_and_secrets_tell_them_apart(depot, order):
    ids = {depot.python(DISPATCH_TAGGED, env={"PYTHONHASHSEED": seed}).stdout for seed in "12"}
    assert len(ids) == 1
    handles = depot.jobs.order_whole.dispatch_many(order(token=token) for token in "aba")
    assert [handle.duplicate for handle in handles] == [False, False, True]


def test_a_window_goes_by_fields_and_outlasts_the_job(depot, order):
    from depot.wiring.testing import harness

    with harness() as test:
        job = test.sync_jobs.order_windowed
        first = job.dispatch(order("first", customer=1))
        test.drain()
        assert job.dispatch(order("second", customer=1)).result().label == "first"
        assert not job.dispatch(order(customer=2)).duplicate
        test.advance("1h")
        assert job.dispatch(order(customer=1)).id != first.id


def test_a_key_never_holds_a_secret_and_has_a_bounded_length(depot, order):
    assert "hunter2" not in repr(depot.jobs.order_paired.step(order(token="hunter2"))._job.controls)
    with pytest.raises(forj.InvalidPayload, match="comes to 256 characters"):
        depot.jobs.order_paired.dispatch(order("x" * 256))


@on_durable_stores
def test_an_edit_during_the_run_gets_one_more_run_afterwards(depot, order):
    depot.worker("-q", "default")
    first = depot.jobs.order_whole.dispatch(order(gate="go"))
    depot.wait_for_note("start job")
    second, third = (depot.jobs.order_whole.dispatch(order(gate="go")) for _ in range(2))
    assert (second.duplicate, third.duplicate, third.id) == (False, True, second.id)
    depot.jobs.text_length.dispatch("later").result(timeout=30)
    assert limits_in_use(depot.jobs._manager().queues())["limits"] == []
    assert depot.jobs.sql("SELECT * FROM queue_counts").rows == []
    assert (first.status(), second.status()) == (Status.Running, Status.Waiting)
    depot.open_gate("go")
    second.result(timeout=30)
    assert depot.journal() == ["start job", "end job"] * 2
