"""What every driver must do for controls, key-value entries and maintenance tasks."""

import pytest

from forj import ConfigError, Progress, Status
from forj.core.controls import decode_controls
from forj.core.records import Header
from forj.drivers.protocol.jobs import Lease, NewJob, Retention, Settlement
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE, PAUSED
from forj.drivers.protocol.tasks import Continuation, Refresh, TaskDone
from forj.drivers.redis.keys import key_of
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.stores import on_every_engine
from tests.support.waiting import wait_until

pytestmark = on_every_engine

UNIQUE = "u/digest=0"
ONE = "c//key=1"
FOR_EVER = Retention(0, 0, 0, 0)


def end(queue, id, how):
    """End a running job in each way that there is."""
    if how == "lost":
        queue.jobs.cancel([id])
        queue.jobs.renew([Lease(id, queue.tokens[id])], 0)
        queue.exchange()
    else:
        queue.settle(id, how, delay=HOUR)


@pytest.mark.parametrize("how", ["succeeded", "failed", "cancelled", "lost"])
def test_a_unique_job_that_is_running_gets_one_successor(queue, how):
    duplicates = queue.push("first", "second", controls=UNIQUE)
    assert duplicates == {1: ("first", Header("a:b"))}
    assert queue.claim() == ["first"]
    assert queue.push("next", "third", controls=UNIQUE) == {1: ("next", Header("a:b"))}
    assert queue.claim() == []
    queue.settle("first", "retried")
    assert (queue.claim(), queue.claim()) == (["first"], [])
    end(queue, "first", how)
    assert queue.claim() == ["next"]
    end(queue, "next", how)
    assert (queue.push("fourth", controls=UNIQUE), queue.claim()) == ({}, ["fourth"])
    assert queue.record("second") is queue.record("third") is None


def test_a_unique_job_that_will_start_again_needs_no_successor(queue):
    queue.push("first", controls=UNIQUE)
    queue.claim()
    queue.settle("first", "retried", delay=HOUR)
    assert queue.push("second", controls=UNIQUE)[0].id == "first"
    queue.jobs.cancel(["first"])
    assert (queue.push("third", controls=UNIQUE), queue.claim()) == ({}, ["third"])


def test_a_successor_that_is_cancelled_makes_room_for_another(queue):
    queue.push("first", controls=UNIQUE)
    queue.claim()
    queue.push("second", controls=UNIQUE)
    queue.claim()
    queue.jobs.cancel(["second"])
    assert (queue.push("third", controls=UNIQUE), queue.claim()) == ({}, [])
    queue.settle("first", "succeeded")
    assert queue.claim() == ["third"]


def test_a_window_admits_no_successor(queue):
    queue.push("first", controls=f"u/key={HOUR}")
    queue.claim()
    assert queue.push("second", controls=f"u/key={HOUR}")[0].id == "first"


@pytest.mark.parametrize("controls", ["", UNIQUE])
def test_a_chosen_id_stays_taken_for_the_whole_retention(queue, controls):
    chosen = Header("a:b", tenant="t", nonce="first")
    queue.push(AWKWARD, header=chosen)
    queue.push("random")
    for id in queue.claim():
        queue.settle(id, "succeeded")
    assert queue.jobs.trim(Retention(HOUR, 0, 0)) == 2
    assert queue.record(AWKWARD) is None

    again = Header("a:b", nonce="second")
    assert queue.push(AWKWARD, header=again, controls=controls) == {0: (AWKWARD, chosen)}
    assert queue.push("random", header=again, controls=controls) == {}
    assert queue.jobs.trim(Retention(HOUR, 0, 0)) == 0
    assert queue.jobs.trim(FOR_EVER) == 1
    assert queue.push(AWKWARD, header=again) == {}


def test_entries_are_swapped_all_or_none(queue, clock):
    swap_many, job = queue.kv.swap_many, NewJob("a", Header("a:b"), b"{}")
    assert swap_many([Swap("x", None, "1"), Swap("y", "0", "2")], [job]) is None
    assert (queue.kv.get_many(["x", "y"]).values, queue.counts()) == ([None] * 2, {})
    duplicates = swap_many([Swap("x", None, "1"), Swap("y", None, "2", remind_in=HOUR)], [job] * 2)
    assert duplicates == {1: ("a", Header("a:b"))}
    assert queue.kv.get_many(["y", "z", "x"]) == (["2", None, "1"], clock.now)
    assert queue.jobs.take_tasks([], 9, HOUR) == ([], HOUR)
    clock.advance(HOUR)
    (reminder,) = queue.jobs.take_tasks([], 9, HOUR).taken
    assert (reminder.key, queue.inspector.stats().continuations) == ("y", 0)


def test_a_window_holds_a_unique_key_past_the_end_of_its_job_and_no_longer(queue, clock):
    queue.push("long", controls=f"u/long={HOUR}")
    queue.claim()
    queue.settle("long", "succeeded")
    queue.jobs.trim(FOR_EVER)
    assert queue.push("twin", controls=f"u/long={HOUR}") == {0: ("long", None)}

    clock.advance(HOUR - 1)
    assert queue.push("late", controls=f"u/long={HOUR}") == {0: ("long", None)}
    clock.advance(1)
    assert queue.push("next", controls=f"u/long={HOUR}") == {}


def test_a_failed_job_is_not_retried_beside_its_duplicate(queue):
    queue.push("first", controls=UNIQUE)
    queue.claim()
    queue.settle("first", "failed")
    queue.push("second", controls=UNIQUE)
    assert queue.jobs.retry(["first"]) == []
    queue.jobs.cancel(["second"])
    assert queue.jobs.retry(["first"]) == ["first"]
    assert queue.push("third", controls=UNIQUE)[0].id == "first"


@pytest.mark.parametrize("how", ["succeeded", "failed", "retried", "snoozed", "cancelled", "lost"])
def test_every_ending_frees_a_slot(queue, how):
    queue.push("a", AWKWARD, controls=ONE)
    assert (queue.claim(), queue.claim()) == (["a"], [])
    assert queue.counts() == {Status.Running: 1, Status.Waiting: 1}
    end(queue, "a", how)
    assert queue.claim() == [AWKWARD]


def test_waiters_are_woken_by_priority_then_age(queue):
    queue.push("holder", controls=ONE)
    order = queue.claim()
    queue.push("old", "new", controls=ONE)
    queue.push("urgent", controls=ONE, priority=1)
    for _ in range(3):
        queue.settle(order[-1], "succeeded")
        order += queue.claim()
    assert order == ["holder", "urgent", "old", "new"]


def test_a_waiter_that_cannot_use_its_turn_passes_it_on(queue):
    queue.push("x", controls="c//x=1")
    queue.push("y", controls="c//y=1")
    queue.push("both", controls="c//x=1,c//y=1")
    queue.push("next", "cancelled", "last", controls="c//x=1")
    assert queue.claim() == ["x", "y"]
    queue.settle("x", "succeeded")
    assert queue.claim() == ["next"]  # "both" has moved over to wait for y
    queue.settle("next", "succeeded")
    queue.jobs.cancel(["cancelled"])
    assert queue.claim() == ["last"]


def test_a_backlog_makes_use_of_a_limit_that_has_been_raised(queue):
    queue.push("old-1", "old-2", controls=ONE)
    running = queue.claim()
    queue.push(*map(str, range(20)), controls="c//key=4")
    for _ in range(8):
        running += queue.claim()
        queue.settle(running.pop(0), "succeeded")
    assert (len(running + queue.claim()), queue.record("old-2").status) == (4, Status.Succeeded)


def test_a_backlog_on_one_key_is_stepped_over_once(queue):
    for step in range(3):
        queue.push(*(f"{step}-{n}" for n in range(CHUNK_SIZE)), controls=ONE)
    queue.push("other", controls="c//other=1")
    claims = [queue.claim(10) for _ in range(4)]
    assert (claims[0], [id for ids in claims[1:] for id in ids]) == (["0-0"], ["other"])

    queue.push(*(f"late-{n}" for n in range(CHUNK_SIZE)), controls=ONE)
    queue.push("at once", controls="c//third=1")
    result = queue.exchange(limit=1)
    assert ([job.id for job in result.claimed], result.next_due_in > 0) == (["at once"], True)


def test_a_rate_holds_in_every_window_and_spends_no_attempts(queue, clock):
    ids = [str(n) for n in range(8)]
    queue.push(ids[0], controls="r/80//key=3")
    claims = [queue.claim()]
    queue.push(*ids[1:], controls="r/80//key=3")
    for millis in (30, 50, 1, 29, 1, 81):
        clock.advance(millis)
        claims.append("".join(queue.claim()))
    assert claims == [["0"], "12", "", "3", "", "45", "67"]
    assert [queue.history(id) for id in ids] == [[]] * 8


def test_a_throttled_queue_says_when_to_come_back(queue, clock):
    queue.push("a", "b", controls=f"r/{HOUR // 2}//key=1")
    result = queue.exchange(limit=9)
    assert len(result.claimed) == 1
    assert result.next_due_in == HOUR // 2 + 1


def test_a_floating_limit_asks_to_be_refreshed_and_takes_its_new_value(queue):
    key = "f/template//key"
    queue.push(*"abcd", controls=f"{key}=1")
    result = queue.exchange(limit=9)
    assert (len(result.claimed), result.next_task_in) == (1, 0)
    assert queue.jobs.take_tasks([], 9, HOUR).taken == [Refresh(f"{key}=1", is_in_use=True)]
    queue.kv.swap(Swap(key, None, "3 and more"))
    assert queue.jobs.take_tasks([TaskDone(f"{key}=1", HOUR)], 9, HOUR).taken == []
    assert queue.claim() == ["b", "c"]

    queue.kv.swap(Swap(key, "3 and more", "0"))
    for id in "abc":
        queue.settle(id, "succeeded")
    assert queue.claim() == []

    # Its refresh cannot be ended while "d" waits.
    assert queue.jobs.take_tasks([TaskDone(f"{key}=1")], 9, HOUR).taken == [(f"{key}=1", True)]
    queue.jobs.cancel(["d"])
    assert queue.jobs.take_tasks([TaskDone(f"{key}=1")], 9, HOUR) == ([], None)


def test_an_entry_is_swapped_together_with_a_push(queue, clock):
    job = NewJob("tick", Header("a:b"), b"null")
    assert queue.kv.get(AWKWARD).value is None
    assert not queue.kv.swap(Swap(AWKWARD, "wrong", "new"), [job])
    assert queue.record("tick") is None
    assert queue.kv.swap(Swap(AWKWARD, None, AWKWARD), [job])
    text, now = queue.kv.get(AWKWARD)
    assert (text, now >= queue.record("tick").enqueued_at) == (AWKWARD, True)
    assert queue.kv.swap(Swap(AWKWARD, AWKWARD, "brief", ttl=20))
    clock.advance(19)
    assert queue.kv.get(AWKWARD).value == "brief"
    clock.advance(1)
    assert queue.kv.get(AWKWARD).value is None


def test_a_paused_queue_settles_but_gives_out_nothing(queue):
    queue.push("a", "b")
    queue.claim(1)
    queue.kv.swap(Swap(PAUSED, None, "yes"))
    result = queue.exchange([Settlement("a", queue.tokens["a"], "succeeded")], limit=9)
    assert (result.claimed, result.refused, result.next_due_in) == ([], [], None)
    assert queue.inspector.stats().is_paused
    queue.kv.swap(Swap(PAUSED, "yes", None))
    assert (queue.claim(), queue.inspector.stats().is_paused) == (["b"], False)


def test_a_continuation_outlives_its_job_and_returns_until_it_is_finished(clock, queue):
    header = Header("a:b", follow_up={"chain": []})
    queue.push("done", "cancelled", header=header, controls="relay=0")
    queue.claim(1)
    assert queue.settle("done", "succeeded", result=b'"\\n"').next_task_in == 0
    queue.jobs.cancel(["cancelled"])
    queue.jobs.trim(FOR_EVER)
    continuations = {
        Continuation("succeeded done", None, Status.Succeeded, b'"\\n"'),
        Continuation(f"cancelled:{clock.now}.0 cancelled", None, Status.Cancelled, b""),
    }
    for lease in (0, HOUR):
        taken = queue.jobs.take_tasks([], 9, lease).taken
        assert {task._replace(header=None) for task in taken} == continuations
        assert taken[0].header == header
    assert (queue.jobs.take_tasks([], 9, HOUR).taken, queue.inspector.stats().continuations) == (
        [],
        2,
    )
    assert queue.jobs.take_tasks([TaskDone(task.name) for task in taken], 9, HOUR) == (
        [],
        None,
    )
    assert queue.inspector.stats().continuations == 0


def test_progress_is_stored_only_by_the_holder(queue):
    queue.push("a")
    queue.claim()
    token = queue.tokens["a"]
    queue.jobs.renew([Lease("a", token, "1/3"), Lease("a", "stale/1", "9/9")], HOUR)
    queue.jobs.renew([Lease("a", token)], HOUR)
    assert queue.record("a").progress == Progress(1, 3)


@pytest.mark.parametrize("with_entry", [False, True])
def test_a_control_that_the_store_does_not_know_is_refused_and_nothing_is_stored(queue, with_entry):
    jobs = [
        NewJob("known", Header("a:b"), b"{}", controls=decode_controls(UNIQUE)),
        NewJob("unknown", Header("a:b"), b"{}", controls=decode_controls(f"{ONE},z/key=1")),
    ]
    with pytest.raises(ConfigError, match=r"nothing was stored: .* does not know.*\(z/key\)"):
        queue.kv.swap(Swap("x", None, "1"), jobs) if with_entry else queue.jobs.push(jobs)
    assert (queue.counts(), queue.kv.get("x").value) == ({}, None)
    assert queue.push("next", controls=UNIQUE) == {}


def test_a_stored_job_with_an_unknown_control_fails_and_holds_up_no_other(queue, store_url):
    queue.push("newer", controls=f"{UNIQUE},c//key=7")
    queue.push("plain")
    if store_url.startswith("redis"):
        key = key_of(queue.name, "jobs")
        node = queue.driver.server._topology.node(key)
        node.ask("HSET", key, "newer", node.ask("HGET", key, "newer").replace(b"c//", b"z//"))
    else:
        with queue.driver.database.transaction("write", queue.name) as transaction:
            transaction.execute(
                "UPDATE forj_jobs SET controls = replace(controls, 'c//', 'z//')", ()
            )
    assert queue.claim() == ["plain"]
    newer = queue.record("newer")
    assert (newer.status, newer.attempts_spent) == (Status.Failed, 0)
    assert "this forj does not know" in newer.error
    assert queue.push("next", controls=UNIQUE) == {}


def test_a_tenant_is_never_taken_for_a_kind_of_control(queue):
    assert queue.push("a", "b", controls="c/eu/u=1,c/relay/r=2") == {}
    assert (queue.claim(), queue.inspector.stats().continuations) == (["a"], 0)


def what_is_stored(driver, store_url):
    if store_url.startswith("redis"):
        return {key.rpartition(":")[2] for key in driver.server.keys("forj:*")} - {"meta"}
    with driver.database.transaction("read") as transaction:
        tables = transaction.query(
            "SELECT 'forj' || '_' || tablename FROM pg_tables WHERE schemaname = 'forj'"
            if store_url.startswith("postgres")
            else "SELECT name FROM sqlite_master WHERE type = 'table'"
        )
        used = {name for (name,) in tables if transaction.query(f"SELECT 1 FROM {name}")}
    return used - {"forj_format", "forj_counts", "forj_wakeups", "forj_totals"}


def test_idle_keys_and_finished_jobs_leave_nothing_behind(queue, store_url, clock):
    for n in range(200):
        limits = f"c//{n % 50}=1,r/5//{n % 70}=1,u/{n}={n % 2 * 5}"
        queue.push(str(n), controls=limits)

    def has_drained():
        clock.advance(6)
        for id in queue.claim():
            queue.jobs.renew([Lease(id, queue.tokens[id], "1/1")], HOUR)
            queue.settle(id, "succeeded", result=b"1")
        queue.jobs.trim(FOR_EVER)
        return not what_is_stored(queue.driver, store_url)

    wait_until(has_drained, lambda: what_is_stored(queue.driver, store_url))
