"""Journals, and the jobs that are suspended until theirs grows."""

import json

import pytest

from forj import Status
from forj.core.controls import decode_controls
from forj.core.records import Header, decode_history
from forj.drivers.protocol.jobs import NewJob, Retention
from forj.drivers.protocol.journal import Awaited, Delivery, NewEntry, Read, Write
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.drivers.protocol.tasks import Cancellation, TaskDone
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.stores import on_every_engine

pytestmark = on_every_engine

FLOW = AWKWARD


@pytest.fixture
def journals(queue):
    queue.push(FLOW, header=Header("a:b", tenant="acme"))
    assert queue.claim() == [FLOW]
    return queue.driver.journals(queue.name)


def entry(key):
    return NewEntry(key, json.dumps(f"{key} {AWKWARD}"))


def keys(journals, job_id=FLOW):
    return [each.key for each in journals.read([Read(job_id, 0)])[0].entries]


def deliver(journals, *names, is_urgent=False, needs_unfinished=False):
    return journals.deliver([Delivery(FLOW, entry(n), is_urgent, needs_unfinished) for n in names])


def suspend(queue, seen, length, **options):
    queue.settle(FLOW, "suspended", delay=HOUR, result=Awaited(seen, length).encode(), **options)


def test_a_write_counts_once_and_only_under_the_claim(queue, journals, clock):
    step, stray = NewJob("step", Header("a:b"), b"1"), NewJob("stray", Header("a:b"), b"1")
    held = Write(FLOW, queue.tokens[FLOW], [entry("call/1"), entry("unsent/1")], [step])
    stale = Write(FLOW, "other/1", [entry("call/2")], [stray])
    for _ in range(2):
        answers = journals.write([stale, held, stale._replace(job_id="none")])
        assert answers == [None, (2, clock.now), None]
    assert queue.claim() == ["step"]
    journals.write([held._replace(entries=[], jobs=[], erases=["unsent/1"])])
    first, missing, rest = journals.read([Read(FLOW, 0), Read("none", 0), Read(FLOW, 1)])
    assert first.entries == [(1, clock.now, *entry("call/1")), (2, clock.now, "unsent/1", "")]
    assert (missing, rest) == (([], 0, clock.now), (first.entries[1:], 2, clock.now))
    suspend(queue, 2, 3)
    assert journals.write([held]) == [None]


def test_a_job_that_is_being_cancelled_begins_no_work(queue, journals):
    queue.jobs.cancel([FLOW])
    blank, step = Write(FLOW, queue.tokens[FLOW]), NewJob("step", Header("a:b"), b"1")
    for write in (blank._replace(entries=[entry("call/1")]), blank._replace(jobs=[step])):
        assert journals.write([write]) == [None]
    assert journals.write([blank._replace(entries=[entry("took/1")])]) != [None]
    assert (keys(journals), queue.claim()) == (["took/1"], [])


def test_a_long_journal_is_read_in_pages(queue, journals):
    for start in (0, CHUNK_SIZE):
        deliver(journals, *(f"end/{n}" for n in range(start, start + CHUNK_SIZE)))
    (page,) = journals.read([Read(FLOW, 900)])
    assert [each.key for each in page.entries] == [f"end/{n}" for n in range(900, 1_900)]
    assert page.length == 2 * CHUNK_SIZE


@pytest.mark.parametrize("while_it_runs", [True, False])
@pytest.mark.parametrize(
    ("names", "is_urgent", "wakes"),
    [("a", False, False), ("aa", False, False), ("ab", False, True), ("a", True, True)],
)
def test_it_wakes_for_enough_entries_or_an_urgent_one(
    queue, journals, while_it_runs, names, is_urgent, wakes
):
    deliver(journals, "signal/seen", is_urgent=True)
    if not while_it_runs:
        suspend(queue, 1, 3)
    deliver(journals, *(f"end/{name}" for name in names), is_urgent=is_urgent)
    if while_it_runs:
        suspend(queue, 1, 3)
    status = Status.Waiting if wakes else Status.Scheduled
    assert queue.pages("tenants", "acme") == [("acme", {status: 1})]
    assert [(job.id, job.attempt) for job in queue.exchange(limit=9).claimed] == [(FLOW, 1)] * wakes
    assert queue.record(FLOW).result is None


def test_it_wakes_at_its_time_and_nothing_else_is_woken_early(queue, journals, clock):
    for outcome in ("snoozed", "retried"):
        queue.settle(FLOW, outcome, delay=5)
        deliver(journals, f"signal/{outcome}", is_urgent=True)
        assert queue.claim() == []
        clock.advance(5)
        assert queue.claim() == [FLOW]
    suspend(queue, 2, 3)
    clock.advance(HOUR)
    assert queue.claim() == [FLOW]


def test_suspensions_leave_one_line_of_history_unless_they_have_something_to_say(queue, journals):
    for detail in ("{}", "{}", '{"logs":[]}', "{}", "{}"):
        suspend(queue, 0, 0, detail=detail)
        assert queue.claim() == [FLOW]
    assert queue.history(FLOW) == [(1, "suspended")] * 2


def test_an_ended_job_takes_endings_but_no_signals(queue, journals):
    assert deliver(journals, "signal/1", needs_unfinished=True) == [("running", False)]
    queue.settle(FLOW, "failed")
    receipts = deliver(journals, "signal/1", "signal/2", needs_unfinished=True)
    assert receipts == [("failed", True), ("failed", False)]
    deliver(journals, "end/1", is_urgent=True)
    assert (keys(journals), queue.claim()) == (["signal/1", "end/1"], [])
    assert journals.deliver([Delivery("none", entry("end/1"), True)]) == [(None, False)]


def test_a_journal_goes_with_its_job(queue, journals):
    deliver(journals, "end/1")
    queue.settle(FLOW, "succeeded")
    assert queue.jobs.trim(Retention(0, 0, 0)) == 1
    queue.push(FLOW)
    assert deliver(journals, "end/1") == [("waiting", False)]
    assert journals.read([Read(FLOW, 0)])[0].length == 1


@pytest.mark.parametrize("how", ["cancelled", "cancelled as it runs", "deleted"])
def test_a_cancelled_job_leaves_a_task_with_its_calls(queue, journals, how):
    entries = [entry("call/1"), entry("took/call/1"), entry("call/2")]
    journals.write([Write(FLOW, queue.tokens[FLOW], entries)])
    if how == "cancelled as it runs":
        queue.jobs.cancel([FLOW])
    suspend(queue, 3, 4)
    queue.jobs.delete([FLOW], ["delayed"]) if how == "deleted" else queue.jobs.cancel([FLOW])
    assert (queue.exchange().next_task_in, queue.inspector.stats().continuations) == (0, 1)
    (task,) = queue.jobs.take_tasks([], 9, HOUR).taken
    assert isinstance(task, Cancellation)
    assert sorted(task.calls) == [entries[0].text, entries[2].text]
    assert queue.jobs.take_tasks([TaskDone(task.name)], 9, HOUR) == ([], None)


def test_each_failure_of_a_step_has_a_continuation_with_its_error(queue):
    queue.jobs.push(
        [NewJob(id, Header("a:b"), b"1", controls=decode_controls("relay=0")) for id in "ab"]
    )
    queue.jobs.cancel(["b"])
    for error in ("first", "second"):
        assert queue.claim() == ["a"]
        queue.settle("a", "failed", detail=json.dumps({"error": error}))
        queue.jobs.retry(["a"])
    tasks = queue.jobs.take_tasks([], 9, HOUR).taken
    seen = [
        (t.job_id, t.status, [e.error for e in decode_history(t.result.decode())]) for t in tasks
    ]
    assert sorted(seen) == [
        ("a", Status.Failed, ["first"]),
        ("a", Status.Failed, ["second"]),
        ("b", Status.Cancelled, []),
    ]
