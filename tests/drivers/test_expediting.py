"""Making a job due now: one that is scheduled, or one that was cancelled."""

from forj import Status
from forj.core.records import Header
from forj.drivers.protocol.journal import Awaited, Delivery, NewEntry
from tests.drivers.queue import HOUR
from tests.support.stores import on_every_store

pytestmark = on_every_store
ACME = Header("a:b", tenant="acme")


def test_only_what_waits_for_its_time_is_expedited(clock, queue):
    queue.push("backoff", "workflow", "woken", header=ACME)
    queue.claim()
    queue.settle("backoff", "retried", delay=HOUR)
    for id in ("workflow", "woken"):
        queue.settle(id, "suspended", delay=HOUR, result=Awaited(0, 1).encode())
    queue.driver.journals(queue.name).deliver([Delivery("woken", NewEntry("k", "{}"), True)])
    queue.push("later", header=ACME, delay=HOUR)
    queue.push("ready", header=ACME)
    ids = ["backoff", "workflow", "later", "ready", "nope"]
    assert (queue.jobs.expedite(ids), queue.jobs.expedite(ids)) == (["backoff", "later"], [])
    assert queue.record("backoff").attempts_spent == 1
    clock.advance(2 * HOUR)  # past the times that they had, which must count no longer
    assert queue.pages("tenants", "acme") == [("acme", {Status.Waiting: 5})]
    assert queue.claim() == ["backoff", "workflow", "woken", "later", "ready"]
    assert queue.pages("tenants", "acme") == [("acme", {Status.Running: 5})]


def test_limits_and_lines_still_hold(queue):
    queue.push("holder", controls="c//k=1")
    queue.push("limited", controls="c//k=1", delay=HOUR)
    queue.push("first", "second", controls="o//k=1", delay=HOUR)
    queue.jobs.expedite(["limited", "second"])
    assert queue.claim() == ["holder"]
    queue.jobs.expedite(["first"])
    assert queue.claim() == ["first"]
    queue.settle("first", "succeeded")
    queue.settle("holder", "succeeded")
    assert queue.claim() == ["limited", "second"]


def test_a_debounce_is_cut_short_until_the_next_dispatch(clock, queue):
    debounced = f"d/0/digest={HOUR}"
    queue.push("a", controls=debounced, delay=HOUR)
    queue.jobs.expedite(["a"])
    assert queue.push("b", controls=debounced, delay=HOUR, payload=b"2")[0].id == "a"
    assert queue.claim() == []
    queue.jobs.cancel(["a"])
    queue.jobs.restart(["a"])
    assert [job.payload for job in queue.exchange(limit=9).claimed] == [b"2"]
    queue.settle("a", "succeeded")
    queue.push("c", controls=debounced, delay=HOUR)
    queue.jobs.expedite(["c"])
    assert queue.claim() == ["c"]


def test_expiry_counts_from_the_new_time(clock, queue):
    queue.push("expedited", controls="x=100", delay=HOUR)
    queue.push("restarted", "expired", controls="x=100")
    queue.jobs.cancel(["restarted"])
    clock.advance(500)
    assert queue.exchange().expired == ["expired"]
    queue.jobs.expedite(["expedited"])
    assert queue.jobs.restart(["restarted", "expired"]) == ["restarted", "expired"]
    clock.advance(99)
    assert not queue.exchange().expired
    clock.advance(1)
    assert sorted(queue.exchange().expired) == ["expedited", "restarted"]
    queue.jobs.cancel(["expired"])
    assert [queue.record(id).has_expired for id in ("restarted", "expired")] == [True, False]


def test_a_restart_has_a_fresh_budget_its_unique_key_and_its_place_in_line(queue):
    queue.run("spent", "retried", delay=HOUR)
    queue.push("unique", controls="u/k=0")
    queue.push("1", "2", "3", controls="o//k=0")
    queue.jobs.cancel(["spent", "unique", "1"])
    queue.push("twin", controls="u/k=0", delay=HOUR)
    assert queue.claim() == ["2"]
    assert queue.jobs.restart(["spent", "unique", "1", "2"]) == ["spent", "1"]
    assert [(job.id, job.attempt) for job in queue.exchange(limit=9).claimed] == [("spent", 1)]
    queue.settle("2", "succeeded")
    assert queue.claim() == ["1"]
    queue.jobs.cancel(["twin"])
    assert queue.jobs.restart(["unique", "twin"]) == ["unique"]


def test_a_running_job_shows_its_worker_and_a_pending_cancel(queue):
    queue.push("a")
    queue.claim(token="web-1:7:ab/1")
    queue.jobs.cancel(["a"])
    assert (queue.record("a").worker, queue.record("a").is_cancelling) == ("web-1:7:ab", True)
    queue.settle("a", "cancelled")
    assert (queue.record("a").worker, queue.record("a").is_cancelling) == (None, False)
