"""Failures by cause, searches that find their job, and acting on many jobs, on every store."""

import json
import threading

import pytest

import forj
from forj import Status
from forj.core.records import Header
from forj.core.tracebacks import place_of
from forj.ops import bulk, bulk_runs, listing
from forj.ops.bulk_runs import BulkRun
from forj.ops.failure_groups import group_failures, show_group
from forj.ops.filters import JobFilter
from forj.ops.listing import list_jobs
from tests.drivers.queue import HOUR
from tests.support.stores import on_durable_stores, on_every_store
from tests.support.waiting import wait_until


def ids(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def selected(manager, action, picked=(), **filters):
    selection, _ = bulk.select(manager.queues(), action, JobFilter(**filters), picked)
    return selection, bulk.survey(manager, selection)


def test_a_place_is_the_innermost_line_of_the_applications_own():
    def place(function):
        with pytest.raises(BaseException) as caught:
            function()
        return place_of(caught.value).rpartition(".<locals>.")[2]

    def parse():
        return json.loads("{")

    def wrap(wrapper):
        try:
            parse()
        except ValueError as error:
            raise wrapper(error) from None

    wrappers = (forj.Permanent, lambda error: ExceptionGroup("tasks", [error]))
    places = {place(parse), *(place(lambda w=wrapper: wrap(w)) for wrapper in wrappers)}
    assert places == {'parse: return json.loads("{")'}
    assert place(lambda: wrap(KeyError)) == "wrap: raise wrapper(error) from None"
    assert place_of(ValueError("never raised")) is None


@on_durable_stores
def test_a_workers_failures_are_one_group_in_the_commands_too(depot, manager, order):
    def ask(*arguments):
        return json.loads(depot.app("queue:failed", *arguments, "--json").stdout)

    labels = [*(f"user {n}" for n in range(60)), *["cus_Nf3FeUfNV2"] * 3]
    depot.jobs.order_plain.dispatch_many([order(label, fails_until="go") for label in labels])
    depot.jobs.order_plain.dispatch(order(), tenant="banned")
    depot.burst("-q", "default")
    many, one = groups = group_failures(manager.queues())["groups"]
    assert (many["count"], many["message_count"], one["count"]) == (63, 61, 1)
    assert many["raised_in"] == 'depot.jobs.perform: raise ValueError(f"{order.label} broke")'
    assert ask("--groups") == groups
    first = show_group(manager.queue("default"), many["cause"])
    rest = show_group(manager.queue("default"), many["cause"], first["cursor"])
    messages = ask("--groups", "--cause", many["cause"], "-l", "99")
    assert (messages, rest["cursor"]) == (first["messages"] + rest["messages"], None)
    assert (messages[0]["error"], messages[0]["count"]) == ("ValueError: cus_Nf3FeUfNV2 broke", 3)
    assert [job["id"] for job in ask("--tenant", "banned")] == [one["last_id"]]

    refused = depot.app("queue:flush", "--cause", many["cause"], status=2).stderr
    assert "63 failed job(s), with 61 distinct" in refused and "cus_Nf3FeUfNV2" in refused
    removed = depot.app("queue:flush", "--message", messages[0]["message"], "-f")
    assert removed.stdout == "Removed 3 failed job(s).\n"
    retried = depot.app("queue:retry", "--all", "--cause", many["cause"])
    assert retried.stdout == "Retried 60 of 61 failed job(s).\n"


@on_every_store
def test_a_rare_job_is_found_behind_many_newer_ones(clock, manager, queue, fail, monkeypatch):
    rare = Header("order:whole", tenant="small", metadata={"k": "rare"})
    fail("failed", header=rare, error="Rare: one")
    queue().push("cancelled", "scheduled", header=rare, delay=2 * HOUR)
    queue().jobs.cancel(["cancelled"])
    clock.advance(1)
    common = Header("order:plain", tenant="large")
    for prefix in "ab":
        fail(*ids(prefix, 600), header=common)
    queue().push(*ids("c", 1_000), header=common, delay=HOUR)
    queue().push(*ids("d", 100), header=common, delay=HOUR)
    queue().jobs.cancel(ids("d", 100))

    def found(**filters):
        page = list_jobs(manager, JobFilter(**filters), None)
        assert page["cursor"] is None
        return sorted(job["id"] for job in page["jobs"]), page["examined"]

    for by in ({"name": "order:whole"}, {"tenant": "small"}, {"metadata": ("k", "rare")}):
        assert found(**by)[0] == ["cancelled", "failed", "scheduled"]
        for status in (Status.Scheduled, Status.Cancelled):
            assert found(status=status, **by)[0] == [status.lower()]
        only, examined = found(status=Status.Failed, **by)
        assert (only, examined <= 3) == (["failed"], True)
    assert found(status=Status.Succeeded, tenant="large") == ([], 0)
    assert [group["count"] for group in group_failures(manager.queues())["groups"]] == [1_200, 1]

    monkeypatch.setattr(listing, "MOST_EXAMINED", 100)
    wanted, cursor, seen = JobFilter(name="order:whole"), None, []
    while (page := list_jobs(manager, wanted, cursor))["cursor"]:
        cursor, seen = page["cursor"], seen + page["jobs"]
    assert sorted(job["id"] for job in seen + page["jobs"]) == ["cancelled", "failed", "scheduled"]


@on_every_store
def test_an_action_takes_what_was_counted_and_nothing_newer(clock, manager, queue, fail):
    acme = Header("order:plain", tenant="acme")
    fail("a", "b", error="E: code 40001")
    fail("c", error="E: code 23505", header=acme)
    fail("elsewhere", error="F", on="other")
    cause = group_failures(manager.queues())["groups"][0]["cause"]
    selection, survey = selected(manager, "forget", cause=cause)
    assert (survey.counts, survey.message_count) == ({"Failed": 3}, 2)
    assert [(each["error"], each["count"]) for each in survey.messages] == [
        ("E: code 40001", 2),
        ("E: code 23505", 1),
    ]
    for filters in ({"tenant": "acme"}, {"message": survey.messages[1]["message"]}):
        narrow = selected(manager, "retry", **filters)[1]
        assert (narrow.total, [each["error"] for each in narrow.messages]) == (1, ["E: code 23505"])
    assert selected(manager, "cancel", cause=cause)[1].total == 0

    clock.advance(1)
    queue().jobs.retry(["b"])
    fail("unseen", error="E: code 1")  # and "b" fails again
    assert sum(bulk.apply(manager, selection)) == 2
    assert (queue().counts(), queue("other").counts()) == ({Status.Failed: 2}, {Status.Failed: 1})


@on_every_store
def test_cancelling_and_deleting_reach_every_state(clock, manager, queue, fail):
    fail("failed")
    queue().push("running")
    queue().claim()
    queue().push(*ids("line", 1_000), controls="o//k=1")
    queue().push(*ids("more", 200), controls="o//k=1")
    queue().push("scheduled", delay=HOUR)
    selection, survey = selected(manager, "cancel")
    assert survey.counts == {"Scheduled": 1, "Waiting": 1_200, "Running": 1}
    clock.advance(1)
    queue().push("newer")
    assert [sum(bulk.apply(manager, selection)) for _ in range(2)] == [1_202, 0]

    picked = [("default", id) for id in ("running", "failed", "newer", "gone")]
    selection, survey = selected(manager, "delete", picked)
    assert (survey.counts, sum(bulk.apply(manager, selection))) == ({"Waiting": 1, "Failed": 1}, 2)
    selection, survey = selected(manager, "delete", name="a:b")
    assert survey.total == sum(bulk.apply(manager, selection)) == 1_201
    assert queue().counts() == {Status.Running: 1}


@on_every_store
def test_a_run_starts_once_and_can_be_stopped_and_taken_up(
    clock, manager, queue, fail, monkeypatch
):
    def reaches(stage):
        return wait_until(lambda: (state := run.state()).stage == stage and state)

    turns, starts = threading.Semaphore(0), []

    def apply(*arguments, real=bulk.apply):
        starts.append(1)
        for changed in real(*arguments):
            yield changed
            turns.acquire()

    monkeypatch.setattr(bulk, "apply", apply)
    monkeypatch.setattr(bulk_runs, "_QUICK", 0)
    for name in ("default", "other", "partner"):
        fail("a", "b", on=name)
    run = BulkRun.propose(manager, "retry", JobFilter(), (), "/jobs")
    assert (reaches("asking").survey.total, queue().counts()) == (6, {Status.Failed: 2})
    for _ in range(2):
        BulkRun(manager, run.home, run.id).go_on("asking")
    wait_until(lambda: run.state().progress == 2)
    run.stop()
    turns.release()
    wait_until(lambda: run.state().progress == 4)  # the chunk that it was at
    run.go_on("asking")
    assert (run.state().stage, len(starts)) == ("stopped", 1)

    run.go_on("stopped")
    wait_until(lambda: run.state().progress == 6)
    clock.advance(bulk_runs.SILENCE + 1)  # as if its process had died
    assert "gone silent" in reaches("stopped").error
    run.go_on("stopped")
    turns.release(9)
    assert reaches("done").progress == 6
    clock.advance(bulk_runs.LIFETIME)
    assert run.state() is None
