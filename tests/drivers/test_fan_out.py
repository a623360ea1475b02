"""What every driver must do for messages: `fan_out`, and a claim's `max_attempts` and `only`."""

import pytest

from forj import Status
from forj.core.records import Header
from forj.drivers.protocol.jobs import FanOut, Lease, NewJob
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import EXPIRED_ERROR, FAIL_AFTER_LOSSES
from tests.drivers.queue import HOUR, QueueUnderTest
from tests.support.stores import on_every_engine

pytestmark = on_every_engine

HOME = "mq:shop:orders"


@pytest.fixture
def groups(driver):
    assert driver.kv(HOME).swap(Swap("settings", None, "1"))
    return [QueueUnderTest(driver, f"{HOME}#{name}") for name in "ab"]


def spread(groups, *ids, text="1", capacity=0):
    where = FanOut("settings", text, [group.name for group in groups], capacity)
    return (
        groups[0].driver.jobs(HOME).fan_out(where, [NewJob(id, Header("a:b"), b"{}") for id in ids])
    )


def test_a_fan_out_reaches_every_queue_once_while_its_entry_holds(groups):
    assert spread(groups, "x", text="2") == "changed"
    assert [spread(groups, "y", "z") for _ in "ab"] == ["stored"] * 2
    assert spread(groups, "y", "z", text="2", capacity=1) == "stored"  # a repeat is known first
    assert [group.claim() for group in groups] == [["y", "z"]] * 2


def test_one_full_queue_refuses_a_fan_out_for_all(groups):
    first, second = groups
    assert spread([second], "x") == "stored"
    assert second.claim() == ["x"]
    assert spread(groups, "y", "z", capacity=2) == "full"
    assert first.counts() == {}
    second.settle("x", "failed")
    assert spread(groups, "y", "z", capacity=2) == "stored"


def test_a_lost_lease_spends_one_of_max_attempts(queue):
    most = FAIL_AFTER_LOSSES + 1
    queue.push("x")
    for attempt in range(1, most + 1):
        (job,) = queue.exchange(limit=1, max_attempts=most).claimed
        assert job.attempt == attempt
        queue.jobs.renew([Lease("x", queue.tokens["x"])], 0)
        assert queue.exchange(max_attempts=most).lost == ["x"]
    assert queue.counts() == {Status.Failed: 1}
    assert queue.record("x").history[-1].error == EXPIRED_ERROR


def test_only_claims_those_named_that_wait(queue):
    queue.push(*"abcde")
    queue.push("later", delay=HOUR)
    assert queue.claim(only=["b"]) == ["b"]
    assert queue.claim(2, only=["gone", "b", "later", "c", "d", "e"]) == ["c", "d"]
    assert queue.claim(only=["b"]) == []
    assert queue.claim() == ["a", "e"]
