"""What every driver must do for ordered, debounced and expiring jobs."""

import pytest

from forj import Status
from forj.core.controls import decode_controls
from forj.core.records import Header
from forj.drivers.protocol.inspection import ByLabel, InLine
from forj.drivers.protocol.jobs import NewJob, Retention
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE, EXPIRY_ERROR, PAUSED
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.stores import on_every_engine

pytestmark = on_every_engine

ORDERED, HALTING = "o//key=1", "o//key=0"


def test_ordered_jobs_keep_their_place_through_retries_crashes_and_priorities(queue, clock):
    queue.push("1", AWKWARD, priority=99, controls=ORDERED)
    queue.push("3", delay=50, controls=ORDERED)
    queue.push("4", priority=0, controls=ORDERED)
    queue.push("other", controls="o//other=1")
    assert queue.claim() == ["other", "1"]
    queue.settle("1", "retried", delay=10)
    assert queue.claim() == []
    clock.advance(10)
    assert queue.claim(lease=5) == ["1"]
    clock.advance(5)
    assert queue.claim() == ["1"]
    assert queue.ids(InLine("o//key"), limit=3) == ["1", AWKWARD, "3", "4"]
    queue.settle("1", "failed")
    assert queue.claim() == [AWKWARD]
    queue.settle(AWKWARD, "succeeded")
    assert queue.claim() == []
    clock.advance(50)
    assert queue.claim() == ["3"]
    queue.settle("3", "succeeded")
    assert queue.claim() == ["4"]
    assert queue.history("4") == []


def test_a_failed_job_that_is_retried_goes_next_but_not_beside_the_one_that_has_started(queue):
    queue.push("1", "2", "3", controls=ORDERED)
    queue.claim()
    queue.settle("1", "failed")
    assert queue.claim() == ["2"]
    queue.jobs.retry(["1"])
    queue.settle("2", "retried")
    assert queue.claim() == ["2"]
    queue.settle("2", "succeeded")
    assert queue.claim() == ["1"]


@pytest.mark.parametrize("way_out", ["retry", "delete", "retention"])
def test_a_halting_failure_holds_the_rest(queue, way_out, caplog):
    queue.push("1", "2", controls=HALTING)
    queue.claim()
    queue.settle("1", "failed")
    assert (queue.claim(), queue.counts()) == ([], {Status.Failed: 1, Status.Waiting: 1})
    if way_out == "retry":
        queue.jobs.retry(["1"])
        assert queue.claim() == ["1"]
        queue.settle("1", "succeeded")
    elif way_out == "delete":
        queue.jobs.delete(["1"], ["failed"])
    else:
        queue.jobs.trim(Retention(HOUR, 100, 0, failed_age=0))
    assert queue.claim() == ["2"]
    assert "repaired" not in caplog.text


def test_cancelling_or_expiring_the_first_lets_the_next_go(queue, clock):
    queue.push("1", "2", delay=HOUR, controls=HALTING)
    queue.push("3", controls=f"x=5,{HALTING}")
    queue.push("4", controls=HALTING)
    clock.advance(5)
    queue.jobs.cancel(["1", "2"])
    assert queue.claim() == ["4"]


def test_a_job_expires_while_the_reply_to_its_claim_is_lost(queue, clock):
    queue.push("retried", controls="x=10")
    assert queue.claim() == ["retried"]
    queue.settle("retried", "retried")
    queue.push("late", controls=f"x=10,c//k=1,{ORDERED},relay=0")
    queue.push("in time", controls="x=11")
    queue.push("next", controls=f"c//k=1,{ORDERED}")
    assert queue.claim(token="worker/lost") == ["retried", "late", "in time"]
    clock.advance(10)
    repeat = queue.exchange(limit=3, token="worker/lost", is_repeat=True)
    assert [job.id for job in repeat.claimed] == ["retried", "in time"]
    assert repeat.expired == ["late"] and queue.record("late").has_expired
    assert queue.claim() == ["next"]
    assert [task.job_id for task in queue.jobs.take_tasks([], 5, HOUR).taken] == ["late"]


def test_an_order_holds_under_a_rate_limit(queue, clock):
    queue.push(*"123", controls=f"{ORDERED},r/10//api=1")
    for id in "123":
        assert queue.claim() == [id]
        queue.settle(id, "succeeded")
        assert queue.claim() == []
        clock.advance(11)


def edit(queue, id, max_wait=0, quiet=10, beside=""):
    header = Header("a:b", tenant="acme", metadata={"edit": id})
    controls = f"{beside}d/{max_wait}/digest={quiet}"
    duplicates = queue.push(id, header=header, payload=id.encode(), delay=10, controls=controls)
    return duplicates[0].id if duplicates else id


def payloads(queue):
    return [job.payload for job in queue.exchange(limit=10).claimed]


def test_a_burst_makes_one_run_with_the_latest_payload_once_it_is_quiet(queue, clock):
    for id in "abc":
        assert edit(queue, id) == "a"
        clock.advance(9)
        assert payloads(queue) == []
    assert queue.pages("tenants", "acme") == [("acme", {Status.Scheduled: 1})]
    assert (
        queue.ids(ByLabel("edit", "", is_prefix=True)) == queue.ids(ByLabel("edit", "c")) == ["a"]
    )
    clock.advance(1)
    assert queue.pages("tenants", "acme") == [("acme", {Status.Waiting: 1})]
    assert payloads(queue) == [b"c"]


def test_max_wait_ends_a_burst_that_never_stops(queue, clock):
    for id in "abc":
        edit(queue, id, max_wait=25)
        clock.advance(8)
    assert payloads(queue) == []
    clock.advance(1)
    assert edit(queue, "d", max_wait=25) == "a"
    assert payloads(queue) == [b"d"]


def test_dispatches_during_a_run_make_one_more_after_it(queue, clock):
    edit(queue, "a")
    clock.advance(10)
    assert payloads(queue) == [b"a"]
    assert (edit(queue, "b"), edit(queue, "c")) == ("b", "b")
    queue.settle("a", "retried")
    assert payloads(queue) == [b"a"]
    clock.advance(10)
    assert payloads(queue) == []
    assert edit(queue, "d") == "b"  # which was parked
    queue.settle("a", "succeeded")
    assert payloads(queue) == []
    clock.advance(10)
    assert payloads(queue) == [b"d"]


def test_a_repeat_a_cancel_and_a_resend_lose_no_payload(queue, clock):
    controls = decode_controls("d/0/digest=10")
    jobs = [NewJob(id, Header("a:b"), id.encode(), delay=10, controls=controls) for id in "abc"]
    for _ in range(2):  # as after a lost reply
        assert {each.id for each in queue.jobs.push(jobs).values()} == {"a"}
        assert queue.record("a").payload == b"c"
    queue.jobs.cancel(["a"])
    assert (edit(queue, "d"), edit(queue, "old", quiet=0)) == ("d", "old")
    clock.advance(10)
    assert payloads(queue) == [b"d"]


def run_all(queue, clock):
    """The id and the payload of each run."""
    runs = []
    clock.advance(10)
    while claimed := queue.exchange(limit=10).claimed:
        (job,) = claimed
        runs.append((job.id, job.payload))
        queue.settle(job.id, "succeeded")
    return runs


@pytest.mark.parametrize("has_run", [False, True])
def test_a_resend_takes_the_body_of_a_later_dispatch(queue, clock, has_run):
    """Ids sort by their time."""
    assert (edit(queue, "1"), edit(queue, "4")) == ("1", "1")
    runs = run_all(queue, clock) if has_run else []
    assert (edit(queue, "3", quiet=0), edit(queue, "2", quiet=0)) == ("3", "2")
    assert sorted(queue.ids(ByLabel("edit", "4"))) == ["1", "2", "3"]
    assert runs + run_all(queue, clock) == [("1", b"4"), ("3", b"4"), ("2", b"4")]


def test_the_latest_of_several_resends_wins_in_any_order(queue, clock):
    edit(queue, "1")
    for id in "32":
        edit(queue, id, quiet=0)
    assert run_all(queue, clock) == [("1", b"1"), ("3", b"3"), ("2", b"3")]


@pytest.mark.parametrize("how", ["cancelled", "removed"])
def test_a_resend_keeps_its_body_if_the_later_job_is_gone(queue, clock, how):
    edit(queue, "2")
    queue.jobs.cancel(["2"]) if how == "cancelled" else queue.jobs.delete(["2"], ["delayed"])
    edit(queue, "1", quiet=0)
    assert run_all(queue, clock) == [("1", b"1")]


@pytest.mark.parametrize("is_in_time", [True, False])
def test_a_debounced_jobs_expiry_counts_from_its_latest_dispatch(queue, clock, is_in_time):
    edit(queue, "a", max_wait=20, beside=f"x={2 * HOUR},")
    clock.advance(3 * HOUR)  # in which no worker runs
    assert edit(queue, "b", max_wait=20, beside=f"x={2 * HOUR},") == "a"
    clock.advance(2 * HOUR + 9)
    assert not queue.exchange(limit=0).expired
    if is_in_time:
        assert payloads(queue) == [b"b"]
    else:
        clock.advance(1)
        assert queue.exchange(limit=0).expired == ["a"]


@pytest.mark.parametrize("held_by", ["nothing", "a limit", "a pause"])
def test_a_job_expires_wherever_it_waits(queue, clock, held_by):
    queue.push("holder", controls="c//k=1")
    queue.claim()
    if held_by == "a pause":
        queue.kv.swap(Swap(PAUSED, None, "1"))
    limit = ",c//k=1" if held_by == "a limit" else ""
    queue.push(AWKWARD, delay=100, controls=f"x=10{limit},relay=0")
    clock.advance(109)
    assert not queue.exchange(limit=int(held_by != "nothing")).expired
    clock.advance(1)
    answer = queue.exchange(limit=1)
    assert (answer.claimed, answer.expired, answer.next_task_in) == ([], [AWKWARD], 0)
    record = queue.record(AWKWARD)
    assert (record.status, record.error, record.has_expired) == (
        Status.Cancelled,
        EXPIRY_ERROR,
        True,
    )


def test_a_job_that_has_started_never_expires_and_leaves_no_timer(queue, clock):
    queue.push("started", "cancelled", controls="x=10")
    queue.jobs.cancel(["cancelled"])
    assert queue.exchange(limit=1).next_due_in == HOUR
    queue.settle("started", "retried", delay=50)
    clock.advance(50)
    assert queue.claim() == ["started"]


def test_none_of_a_flood_of_late_jobs_starts(queue, clock):
    for start in range(0, 2_500, 500):
        queue.push(*map(str, range(start, start + 500)), controls="x=10")
    clock.advance(10)
    answers = [queue.exchange(limit=10) for _ in range(2)]
    assert CHUNK_SIZE <= len(answers[0].expired) < 2_500
    assert [each.claimed for each in answers] == [[], []]
    assert queue.counts() == {Status.Cancelled: 2_500}
