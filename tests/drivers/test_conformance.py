"""What every driver must do."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from forj import Backoff, Status
from forj.core.bounds import MAX_HISTORY
from forj.core.durations import now_millis
from forj.core.records import Header, compact_json
from forj.drivers.protocol.inspection import Latest
from forj.drivers.protocol.jobs import Duplicate, Lease, NewJob, Retention, Settlement
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.queues.paging import browse
from tests.drivers.queue import AWKWARD, HOUR, QueueUnderTest
from tests.support.stores import on_every_engine
from tests.support.waiting import wait_until

pytestmark = on_every_engine


def test_a_job_comes_back_as_it_was_pushed(queue):
    header = Header("a:b", 3, Backoff(2, factor=3), 1.5, AWKWARD, {AWKWARD: AWKWARD}, (("key", 0),))
    payload = b'{"n":123456789012345678901234567890,"l":[],\n"d":1.10,"z":"\\u0000"}'
    assert queue.push(AWKWARD, header=header, payload=payload, priority=7) == {}

    record = queue.record(AWKWARD)
    assert (record.header, record.payload, record.priority) == (header, payload, 7)
    assert (record.status, record.history, record.result) == (Status.Waiting, [], None)
    (job,) = queue.exchange(limit=5).claimed
    assert (job.id, job.header, job.payload, job.attempt) == (AWKWARD, header, payload, 1)
    assert queue.record(AWKWARD).status is Status.Running


def test_fetch_keeps_the_order_of_ids_and_omits_payloads(queue):
    queue.push("a", "b")
    b, missing, a = queue.inspector.fetch(["b", "nope", "a"])
    assert (a.id, b.id, missing, a.payload) == ("a", "b", None, None)


def test_claims_go_by_priority_then_dispatch_order(queue):
    queue.push("z", "y", priority=50)
    queue.push("last", priority=99)
    queue.push("first", priority=0)
    queue.push("x", priority=50)
    queue.push("second", priority=9)
    assert queue.claim(3) == ["first", "second", "z"]
    assert queue.claim(10) == ["y", "x", "last"]
    assert queue.claim(10) == []


@pytest.mark.parametrize("names", [("a", "b"), ("}a", "%7Da"), (AWKWARD, "a}:jobs")])
def test_queues_are_separate(driver, names):
    one, other = (QueueUnderTest(driver, name) for name in names)
    one.push("job")
    assert (other.claim(), other.record("job"), other.push("job")) == ([], None, {})
    assert one.claim() == ["job"]


def test_a_taken_id_is_a_duplicate_also_within_one_push(queue):
    first = Header("first:name", tenant="acme")
    queue.push("a", header=first, payload=b"1")
    second = Header("second:name")
    jobs = [NewJob(id, second, payload) for id, payload in [("b", b"2"), ("a", b"3"), ("b", b"4")]]
    duplicates = queue.jobs.push(jobs)
    assert duplicates == {1: Duplicate("a", first), 2: Duplicate("b", second)}
    assert [job.payload for job in queue.exchange(limit=9).claimed] == [b"1", b"2"]


def test_a_store_takes_the_time_from_its_own_clock(queue):
    began = now_millis()
    queue.push("soon", delay=30)
    assert wait_until(queue.claim) == ["soon"]
    soon = queue.record("soon")
    assert began <= soon.enqueued_at == soon.due_at - 30 <= soon.changed_at - 30 <= now_millis()


def test_a_delayed_job_is_never_claimed_early(queue, clock):
    queue.push("later", delay=2 * HOUR)
    queue.push("soon", delay=HOUR)
    queue.push("past", at=1)
    assert queue.record("later").status is Status.Scheduled
    clock.advance(HOUR - 1)
    assert queue.claim(lease=2 * HOUR) == ["past"]
    clock.advance(1)
    assert queue.claim() == ["soon"]
    soon = queue.record("soon")
    assert soon.changed_at == soon.due_at == soon.enqueued_at + HOUR


def test_a_job_is_due_at_its_time(queue):
    queue.push("clock", delay=HOUR)
    at = queue.record("clock").due_at + 1
    queue.push("a", at=at)
    assert (queue.record("a").status, queue.record("a").due_at) == (Status.Scheduled, at)


def test_a_due_job_is_waiting_before_any_worker_looks(queue, clock):
    queue.push("a", delay=HOUR)
    clock.advance(HOUR)
    assert queue.record("a").status is Status.Waiting
    assert queue.counts() == {Status.Waiting: 1}


def test_an_exchange_says_when_to_come_back(queue, clock):
    assert queue.exchange().next_due_in is None
    queue.push("later", delay=HOUR)
    assert queue.exchange().next_due_in == HOUR
    queue.push("a", "b")
    assert queue.exchange(limit=1, lease=HOUR // 2).next_due_in == 0
    clock.advance(1)
    assert queue.exchange(limit=1).next_due_in == HOUR // 2 - 1


def test_one_exchange_settles_and_claims(queue):
    queue.push("a", "b", "c")
    queue.claim(2)
    done = [Settlement(id, queue.tokens[id], "succeeded", result=b'"ok"') for id in "ab"]
    result = queue.exchange(done, limit=2)
    assert ([job.id for job in result.claimed], result.refused) == (["c"], [])
    assert queue.record("a").result == b'"ok"'
    assert queue.counts() == {Status.Succeeded: 2, Status.Running: 1}


@pytest.mark.parametrize(
    ("outcome", "status", "spent"),
    [
        ("succeeded", Status.Succeeded, 1),
        ("failed", Status.Failed, 1),
        ("retried", Status.Scheduled, 1),
        ("snoozed", Status.Scheduled, 0),
        ("deferred", Status.Scheduled, 0),
        ("cancelled", Status.Cancelled, 0),
    ],
)
def test_outcomes(queue, outcome, status, spent):
    queue.run("a", outcome, delay=HOUR)
    record = queue.record("a")
    assert (record.status, record.attempts_spent) == (status, spent)
    assert (queue.counts(), queue.claim()) == ({status: 1}, [])
    next_retry_in = queue.inspector.stats().next_retry_in
    assert (next_retry_in is not None) == (outcome == "retried")


def test_a_job_that_is_handed_back_keeps_its_place_and_its_attempts(queue):
    queue.push("a", "b")
    queue.claim(1)
    queue.settle("a", "interrupted")
    assert [(j.id, j.attempt) for j in queue.exchange(limit=2).claimed] == [("a", 1), ("b", 1)]


def test_history_holds_each_attempt(queue):
    error = f"{AWKWARD} \x00 \ud800"
    queue.run("a", "retried", detail=compact_json({"error": error, "traceback": "here"}))
    assert queue.exchange(limit=1).claimed[0].attempt == 2
    assert queue.record("a").error == error
    queue.settle("a", "succeeded")
    first, second = queue.record("a").history
    assert (first.attempt, first.error, first.traceback, first.worker) == (
        1,
        error,
        "here",
        "worker",
    )
    assert first.started_at <= first.ended_at <= second.started_at <= second.ended_at
    assert (second.attempt, second.outcome, queue.record("a").error) == (2, "succeeded", None)


def test_history_keeps_only_the_latest(queue):
    queue.push("a")
    for _ in range(MAX_HISTORY + 3):
        queue.claim()
        queue.settle("a", "retried")
    assert [attempt for attempt, _ in queue.history("a")] == list(range(4, MAX_HISTORY + 4))


def test_a_hundred_snoozes_spend_nothing(queue):
    queue.push("a")
    for _ in range(100):
        assert [job.attempt for job in queue.exchange(limit=1).claimed] == [1]
        queue.settle("a", "snoozed")


def test_a_deferred_job_knows_for_how_long_it_has_been_unknown(queue, clock):
    queue.run("a", "deferred", delay=HOUR)
    clock.advance(HOUR)
    assert queue.exchange(limit=1).claimed[0].unknown_for == HOUR
    queue.settle("a", "deferred", delay=HOUR)
    clock.advance(HOUR)
    assert queue.exchange(limit=1).claimed[0].unknown_for == 2 * HOUR
    queue.settle("a", "snoozed")
    assert queue.exchange(limit=1).claimed[0].unknown_for == 0


def test_an_expired_lease_is_taken_back_and_its_token_is_refused(queue):
    queue.push("a")
    queue.claim(lease=0)
    stale = queue.tokens["a"]
    result = queue.exchange(limit=1)
    assert (result.lost, result.claimed[0].attempt) == (["a"], 1)

    assert queue.jobs.renew([Lease("a", stale)], HOUR).refused == [Lease("a", stale)]
    assert queue.exchange([Settlement("a", stale, "failed")]).refused == ["a"]
    assert queue.settle("a", "succeeded").refused == []
    assert queue.history("a") == [(1, "lost"), (1, "succeeded")]


def test_a_lease_ends_at_its_time(queue, clock):
    queue.push("a")
    queue.claim(lease=HOUR)
    clock.advance(HOUR - 1)
    assert queue.exchange().lost == []
    clock.advance(1)
    assert queue.exchange().lost == ["a"]


def test_a_renewal_keeps_a_job(queue):
    queue.push("a")
    queue.claim(lease=0)
    leases = [Lease("a", queue.tokens["a"]), Lease("nope", "worker/0")]
    assert queue.jobs.renew(leases, HOUR) == (leases[1:], [])
    assert (queue.claim(), queue.record("a").status) == ([], Status.Running)


def test_a_late_settlement_counts_if_nobody_took_the_job_back(queue):
    queue.push("a")
    queue.claim(lease=0)
    assert queue.settle("a", "succeeded").refused == []
    assert queue.history("a") == [(1, "succeeded")]


def test_a_repeated_exchange_changes_nothing_more(queue):
    queue.push("a", "b", "c", "d")
    queue.claim(1)
    settlements = [Settlement("a", queue.tokens["a"], "retried", HOUR)]
    first = queue.exchange(settlements, limit=2, lease=0, token="worker/x")
    repeat = queue.exchange(settlements, limit=2, token="worker/x", is_repeat=True)
    assert (repeat.claimed, repeat.lost) == (
        [job._replace(waited=None) for job in first.claimed],
        [],
    )
    assert (queue.history("a"), queue.history("b")) == ([(1, "retried")], [])
    assert queue.claim(token="worker/never-arrived", is_repeat=True) == ["d"]


def test_suspects_are_claimed_singly_and_a_killer_fails(queue):
    queue.push("killer", "bystander")
    for _ in range(2):
        assert queue.claim(lease=0) == ["killer", "bystander"]
    result = queue.exchange(limit=9)
    assert (result.claimed, result.has_suspects) == ([], True)
    assert queue.counts() == {Status.Waiting: 2}

    for _ in range(2):
        (job,) = queue.exchange(limit=9, lease=0, takes_suspect=True).claimed
        assert (job.id, job.is_suspect) == ("killer", True)
    assert queue.claim(takes_suspect=True) == ["bystander"]
    assert queue.record("killer").status is Status.Failed
    assert "kills its process" in queue.record("killer").error

    queue.settle("bystander", "retried")
    assert queue.exchange(limit=1).claimed[0].is_suspect is False


def test_cancel(queue):
    queue.run("done", "succeeded")
    queue.push("running")
    queue.claim()
    queue.push("waiting")
    queue.push("delayed", delay=HOUR)
    ids = ["done", "running", "waiting", "waiting", "delayed", "nope"]
    assert queue.jobs.cancel(ids) == ["running", "waiting", "delayed"]
    assert queue.counts() == {Status.Succeeded: 1, Status.Running: 1, Status.Cancelled: 2}

    lease = Lease("running", queue.tokens["running"])
    assert queue.jobs.renew([lease], HOUR) == ([], [lease])
    queue.settle("running", "retried")
    assert (queue.record("running").status, queue.claim()) == (Status.Cancelled, [])


def test_a_cancelled_job_whose_worker_dies_does_not_run_again(queue):
    queue.push("a")
    queue.claim(lease=0)
    queue.jobs.cancel(["a"])
    assert (queue.claim(), queue.record("a").status) == ([], Status.Cancelled)


def test_retry_gives_a_failed_job_a_fresh_budget(queue):
    queue.run("done", "succeeded")
    queue.run("a", "failed")
    assert queue.jobs.retry(["a", "a", "done", "nope"]) == ["a"]
    assert [(job.id, job.attempt) for job in queue.exchange(limit=9).claimed] == [("a", 1)]
    assert queue.history("a") == [(1, "failed")]


def test_retention_by_age_spares_failed_and_unfinished_jobs(queue):
    for outcome in ("succeeded", "cancelled", "failed", "retried"):
        queue.run(outcome, outcome, delay=HOUR, result=b"1")
    queue.push("waiting")
    assert queue.jobs.trim(Retention(HOUR, 10, 0)) == 0
    assert queue.jobs.trim(Retention(0, 10, HOUR)) == 2
    assert queue.counts() == {Status.Failed: 1, Status.Scheduled: 1, Status.Waiting: 1}
    assert queue.jobs.trim(Retention(0, 0, 0, failed_age=0)) == 1
    assert queue.counts() == {Status.Scheduled: 1, Status.Waiting: 1}
    assert queue.push("succeeded") == {}
    assert queue.record("succeeded").result is None


def test_retention_by_count_takes_the_oldest_and_spares_the_recent(queue, clock):
    outcomes = ["succeeded", "cancelled", "succeeded", "succeeded", "cancelled"]
    for number, outcome in enumerate(outcomes):
        queue.run(str(number), outcome)
        clock.advance(1)
    assert queue.jobs.trim(Retention(HOUR, 2, spared_age=HOUR)) == 0
    assert queue.jobs.trim(Retention(HOUR, 2, spared_age=0)) == 3
    assert [id for id in "01234" if queue.record(id)] == ["3", "4"]


def test_large_amounts_move_in_bounded_steps(queue, clock):
    for step in range(3):
        queue.push(*(f"{step}-{n}" for n in range(CHUNK_SIZE)), delay=1)
    clock.advance(1)
    assert queue.counts() == {Status.Waiting: 3 * CHUNK_SIZE}
    settlements, seen = [], set()
    for _ in range(4):
        claimed = queue.exchange(settlements, limit=CHUNK_SIZE).claimed
        seen |= {job.id for job in claimed}
        settlements = [Settlement(j.id, queue.tokens[j.id], "succeeded", 0, b"1") for j in claimed]
    assert (len(seen), queue.counts()) == (3 * CHUNK_SIZE, {Status.Succeeded: 3 * CHUNK_SIZE})
    removed = [queue.jobs.trim(Retention(0, 0, 0)) for _ in range(4)]
    assert (removed, queue.counts()) == ([CHUNK_SIZE, CHUNK_SIZE, CHUNK_SIZE, 0], {})


def test_the_latest_failures_come_first(queue, clock):
    for id in "bdac":
        queue.run(id, "failed")
        clock.advance(1)
    pages = browse(queue.inspector, Latest("failed"), size=3)
    assert [[row.id for row in rows] for rows in pages] == [["c", "a", "d"], ["b"]]


def test_delete_takes_only_the_states_asked_for_and_frees_their_keys(queue):
    queue.run("failed", "failed")
    queue.push("running", "parked", "next", controls="c//key=1")
    queue.claim()
    queue.push("unique", controls="u/key=0", delay=HOUR)
    ids = ["running", "parked", "parked", "unique", "failed", "nope"]
    assert queue.jobs.delete(ids, ["parked", "delayed"]) == ["parked", "unique"]
    assert queue.jobs.delete(ids, ["failed"]) == ["failed"]
    assert queue.counts() == {Status.Running: 1, Status.Waiting: 1}
    queue.settle("running", "succeeded")
    assert (queue.push("twin", controls="u/key=0"), queue.claim()) == ({}, ["next", "twin"])


def test_the_longest_wait_looks_past_newer_jobs_of_a_better_priority(queue, clock):
    def longest_wait():
        return queue.inspector.stats().longest_wait

    queue.push("later", delay=HOUR)
    assert longest_wait() is None
    queue.push("old", priority=99)
    clock.advance(100)
    queue.push(*map(str, range(50)), priority=1)
    assert longest_wait() == 100


@pytest.mark.parametrize("at_once", [1, 3])  # the fast paths take first attempts alone
def test_a_claim_says_how_long_each_job_has_been_ready(queue, clock, at_once):
    queue.push("old", priority=1)
    queue.push("delayed", delay=50)
    queue.push("retried", priority=0)
    assert queue.claim(1) == ["retried"]
    clock.advance(120)
    queue.settle("retried", "retried")
    clock.advance(5)
    claims = [queue.exchange(limit=at_once).claimed for _ in range(3)]
    waited = {job.id: job.waited for claimed in claims for job in claimed}
    assert waited == {"old": 125, "delayed": 75, "retried": 5}


def test_queues_are_listed_by_their_exact_names(driver):
    names = sorted([AWKWARD, "%7B", "shop.emails"])
    for name in names:
        QueueUnderTest(driver, name).push("a")
    assert driver.queues() == names


def test_a_queue_that_has_only_entries_is_listed(driver):
    QueueUnderTest(driver, "both").push("a")
    for name in ("both", "entries", "more entries"):
        driver.kv(name).swap_many([Swap(key, None, "1") for key in "ab"])
    assert driver.queues() == ["both", "entries", "more entries"]


def test_competing_claims_never_share_a_job(queue):
    queue.push(*map(str, range(400)))

    def drain(_):
        return [id for batch in iter(lambda: queue.claim(7), []) for id in batch]

    with ThreadPoolExecutor(8) as pool:
        claimed = [id for batch in pool.map(drain, range(8)) for id in batch]
    assert sorted(claimed, key=int) == list(map(str, range(400)))


@pytest.mark.parametrize("delay", [0, HOUR])
def test_a_listener_hears_of_new_work(queue, delay):
    heard, stop = [], threading.Event()
    arguments = ([queue.name, "other"], heard.append, stop)
    listener = threading.Thread(target=queue.driver.listen, args=arguments)
    listener.start()
    try:
        # Whatever is heard for the other queue shows that the listener has begun.
        QueueUnderTest(queue.driver, "other").push("a")
        wait_until(lambda: "other" in heard)
        heard.clear()
        queue.push("a", delay=delay)
        wait_until(lambda: queue.name in heard)
    finally:
        stop.set()
        listener.join()


def test_a_closed_driver_reconnects(queue):
    queue.push("a")
    queue.driver.close()
    assert queue.claim() == ["a"]


def test_fetch_reads_any_number_of_jobs_in_the_order_asked(queue):
    ids = [str(number) for number in range(1_001)]
    queue.push(*ids[:1_000])
    queue.push(ids[-1])
    asked = ["absent", *reversed(ids), "7"]
    found = queue.inspector.fetch(asked)
    assert [record and record.id for record in found] == [None, *asked[1:]]
