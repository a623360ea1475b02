"""What earlier versions stored still opens, and what later ones stored is left alone."""

import pytest

import forj
from forj import Status
from forj.core.controls import decode_controls
from forj.core.records import Header
from forj.drivers.formats import FORMAT_VERSION
from forj.drivers.protocol.jobs import NewJob
from forj.messages import SyncMessages
from forj.ops.verify import stored_jobs
from tests.stored.samples import FULL_HEADER
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

pytestmark = on_durable_stores

RUNNABLE = ["waiting", "suspect", "retrying", "snoozed", "running", "parked"]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_opens_whole_and_drains(lab, store, version):
    store.load(version)
    handle, queue = lab.jobs.step_async.handle, lab.jobs._manager().queue("default")
    assert (handle("succeeded").result(), handle("cancelled").status()) == (
        "done",
        Status.Cancelled,
    )
    (attempt,) = lab.show(handle("failed"))["attempts"]
    assert (attempt["error"], attempt["traceback"]) == ("ValueError: it broke", "Traceback: here")
    assert queue.inspector.fetch(["detailed"])[0].header == FULL_HEADER
    assert lab.show(handle("waiting"))["priority"] == 7
    assert handle("running").progress() == (1, 3)
    lab.app("queue:migrate")
    twin = NewJob("twin", FULL_HEADER, b"{}", controls=decode_controls("u/digest=0"))
    assert queue.jobs.push([twin])[0].id == "delayed"

    assert queue.jobs.retry(["failed"]) == ["failed"]
    lab.burst("-q", "default")
    assert [handle(id).result(timeout=0) for id in (*RUNNABLE, "failed")] == [*RUNNABLE, "failed"]
    assert lab.outcomes(handle("retrying")) == [(1, "retried"), (2, "succeeded")]
    assert lab.outcomes(handle("suspect")) == [(1, "lost"), (1, "lost"), (1, "succeeded")]
    assert [handle(id).status() for id in ("cancelling", "delayed")] == ["Cancelled", "Scheduled"]
    assert lab.jobs.context_show.handle("chained").status() is Status.Succeeded
    assert "password hunter2" in lab.journal()
    if version >= 2:
        ids = ("first in line", "second in line", "debounced", "expiring", "paused")
        statuses = [handle(id).status() for id in ids]
        assert statuses == [*["Succeeded"] * 3, "Cancelled", "Waiting"]


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_every_formats_batches_chains_and_schedules_go_on(lab, store, version):
    store.load(version)
    lab.app("queue:migrate")
    schedule = lab.jobs.schedules.get("monthly")
    assert schedule.schedule == forj.Cron("0 8 1 * *", tz="Asia/Tokyo")
    assert (schedule.payload.label, schedule.tenant, schedule.paused) == ("tick", "acme", True)
    assert [each.id for each in lab.jobs.schedules.list(tenant="acme")] == ["monthly"]

    queue = lab.queue()
    stored = stored_jobs(queue.store, queue.physical_name)
    assert len(queue.jobs.expedite([job.id for job in stored if b'"late"' in job.payload])) == 2
    lab.burst("-q", "default")
    assert list(lab.jobs.batches.get("half done").results(timeout=0)) == ["early", "late"]
    assert lab.jobs.chains.get("waiting chain").result(timeout=0).user == "late"
    assert lab.journal().count("end then") == 1


def test_jobs_from_format_1_take_turns(lab, store, store_url, connect):
    store.load(1)
    store.copy_waiting("detailed", 2_500)  # acme's, and more than a migration moves at once
    lab.app("queue:migrate")
    queue = connect(store_url, "lab.default")
    queue.push("newcomer", header=Header("a:b", tenant="other"))
    queue.push("acme's latest", header=Header("a:b", tenant="acme"))
    assert "newcomer" in queue.claim(6)
    rest = [id for claim in iter(lambda: queue.claim(1_000), []) for id in claim]
    assert rest[-2:] == ["copy-2499", "acme's latest"]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_formats_messages_are_delivered(lab, store, store_url, version):
    store.load(version)
    lab.app("queue:migrate")
    with SyncMessages(store_url, "lab") as mq:
        stats = mq.queue_stats(*mq.list_queues())
        assert (stats.max_size, stats.max_retries, stats.delayed) == (9, 2, 2)
        assert [message.body for message in mq.dead_letter("orders")] == ["dead"]
        assert len(mq.receive("orders", 9, consumer_group="audit")) == 3
        billed = wait_until(lambda: len(found := mq.peek("orders", 9, "billing")) == 2 and found)
    assert [(each.body, each.attempts) for each in billed] == [("in flight", 1), ({"é": [1]}, 0)]
    assert (billed[0].priority, billed[0].headers) == (3, {"type": "paid"})


def test_a_store_for_newer_builds_is_refused_by_name_and_untouched(lab, store, step):
    store.load(FORMAT_VERSION)
    store.stamp(newer := FORMAT_VERSION + 1, newer)
    before, message = store.contents(), f"was written by a newer forj (format {newer};"
    with pytest.raises(forj.ConfigError, match="upgrade forj-jobs"):
        lab.jobs.step_async.dispatch(step())
    for command in (["worker"], ["job:show", "waiting"], ["queue:migrate"]):
        assert message in lab.app(*command, status=2).stderr
    assert store.contents() == before


def test_a_newer_format_that_only_adds_is_used_and_keeps_its_stamp(lab, store, step):
    store.load(FORMAT_VERSION)
    store.stamp(FORMAT_VERSION, FORMAT_VERSION + 1)
    handle = lab.jobs.step_async.dispatch(step())
    lab.burst("-q", "default")
    assert handle.result(timeout=0) == "job"
    lab.app("queue:migrate")
    driver, name = lab.driver()
    assert driver.format_status([name]) == ((FORMAT_VERSION, FORMAT_VERSION + 1), [])
