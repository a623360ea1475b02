"""Jobs that one build cannot run are kept for another."""

import pytest

import forj
from forj import Status
from tests.support.stores import on_durable_stores


def test_an_unknown_name_fails_only_after_15_minutes_and_can_be_retried(lab, step, monkeypatch):
    from lab.wiring.testing import harness

    with harness() as test:
        test.drain()
        handle = lab.jobs.step_async.dispatch(step())
        with monkeypatch.context() as old_build:
            old_build.delitem(test._stepper._application.handlers, "step:async")
            for duration in ("0s", "7m", "7m"):
                test.advance(duration)
                test.drain()
                assert handle.status() is Status.Scheduled
            test.advance("1m")
            with pytest.raises(forj.JobFailed, match=r'no handler for "step:async".* 15m'):
                test.drain()
        assert lab.outcomes(handle) == [(1, "deferred")] * 3 + [(1, "failed")]

        lab.retry(handle)
        test.drain()
        assert handle.result(timeout=0) == "job"


@on_durable_stores
def test_a_payload_that_no_longer_validates_fails_unseen_and_can_be_retried(lab):
    from lab.models import Order

    handle = lab.jobs.order_place.dispatch(Order(quantity=7), retries=3)
    lab.burst("-q", "default", env={"LAB_FAULT": "stricter model"})
    assert (lab.outcomes(handle), lab.journal()) == ([(1, "failed")], [])
    assert "quantity: Value error, is too many" in lab.show(handle)["error"]
    lab.retry(handle)
    lab.burst("-q", "default")
    assert handle.result(timeout=0) == 7
