"""What every driver must do for uniqueness, limits, notes and chores."""

import pytest

from forj import Progress, Status
from forj.core.records import Header
from forj.drivers.protocol import (
    PAUSED,
    STEP,
    ChoreDone,
    Lease,
    NewJob,
    Refresh,
    Relay,
    Retention,
    Settlement,
    Swap,
)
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
        queue.driver.cancel(queue.name, [id])
        queue.driver.renew(queue.name, [Lease(id, queue.tokens[id])], 0)
        queue.exchange()
    else:
        queue.settle(id, how, delay=HOUR)


@pytest.mark.parametrize("how", ["succeeded", "failed", "cancelled", "lost"])
def test_a_unique_job_that_is_running_gets_one_successor(queue, how):
    twins = queue.push("first", "second", controls=UNIQUE)
    assert twins == {1: ("first", Header("a:b"))}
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
    queue.driver.cancel(queue.name, ["first"])
    assert (queue.push("third", controls=UNIQUE), queue.claim()) == ({}, ["third"])


def test_a_successor_that_is_cancelled_makes_room_for_another(queue):
    queue.push("first", controls=UNIQUE)
    queue.claim()
    queue.push("second", controls=UNIQUE)
    queue.claim()
    queue.driver.cancel(queue.name, ["second"])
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
    assert queue.driver.trim(queue.name, Retention(HOUR, 0, 0)) == 2
    assert queue.record(AWKWARD) is None

    again = Header("a:b", nonce="second")
    assert queue.push(AWKWARD, header=again, controls=controls) == {0: (AWKWARD, chosen)}
    assert queue.push("random", header=again, controls=controls) == {}
    assert queue.driver.trim(queue.name, Retention(HOUR, 0, 0)) == 0
    assert queue.driver.trim(queue.name, FOR_EVER) == 1
    assert queue.push(AWKWARD, header=again) == {}


def test_notes_are_swapped_all_or_none(queue):
    swap_all, job = queue.driver.swap_all, NewJob("a", Header("a:b"), b"{}")
    assert swap_all(queue.name, [Swap("x", None, "1"), Swap("y", "0", "2")], [job]) is None
    assert (queue.driver.notes(queue.name, ["x", "y"]).texts, queue.counts()) == ([None] * 2, {})
    twins = swap_all(
        queue.name, [Swap("x", None, "1"), Swap("y", None, "2", remind_in=1)], [job] * 2
    )
    assert twins == {1: ("a", Header("a:b"))}
    assert queue.driver.notes(queue.name, ["y", "z", "x"]).texts == ["2", None, "1"]
    (reminder,) = wait_until(lambda: queue.driver.chores(queue.name, [], 9, HOUR).taken)
    assert (reminder.note, queue.driver.stats(queue.name).relays) == ("y", 0)


def test_a_window_holds_a_unique_key_past_the_end_of_its_job_and_no_longer(queue):
    queue.push("long", controls=f"u/long={HOUR}")
    queue.claim()
    queue.settle("long", "succeeded")
    queue.driver.trim(queue.name, FOR_EVER)
    assert queue.push("twin", controls=f"u/long={HOUR}") == {0: ("long", None)}

    queue.push("short", controls="u/short=20")
    wait_until(lambda: queue.push("next", controls="u/short=20") == {})


def test_a_failed_job_is_not_replayed_beside_its_twin(queue):
    queue.push("first", controls=UNIQUE)
    queue.claim()
    queue.settle("first", "failed")
    queue.push("second", controls=UNIQUE)
    assert queue.driver.replay(queue.name, ["first"]) == []
    queue.driver.cancel(queue.name, ["second"])
    assert queue.driver.replay(queue.name, ["first"]) == ["first"]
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
    queue.driver.cancel(queue.name, ["cancelled"])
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
        queue.push(*(f"{step}-{n}" for n in range(STEP)), controls=ONE)
    queue.push("other", controls="c//other=1")
    claims = [queue.claim(10) for _ in range(4)]
    assert (claims[0], [id for ids in claims[1:] for id in ids]) == (["0-0"], ["other"])

    queue.push(*(f"late-{n}" for n in range(STEP)), controls=ONE)
    queue.push("at once", controls="c//third=1")
    result = queue.exchange(limit=1)
    assert ([job.id for job in result.claimed], result.next_due_in > 0) == (["at once"], True)


def test_a_rate_holds_in_every_window_and_spends_no_attempts(queue):
    ids = [str(n) for n in range(12)]
    queue.push(*ids, controls="r/80//key=3")
    order = []
    wait_until(lambda: order.extend(queue.claim()) or len(order) == 12)
    starts = [queue.record(id).changed_at for id in ids]
    assert order == ids
    assert min(later - earlier for earlier, later in zip(starts, starts[3:], strict=False)) > 80
    assert [queue.history(id) for id in ids] == [[]] * 12


def test_a_throttled_queue_says_when_to_come_back(queue):
    queue.push("a", "b", controls=f"r/{HOUR // 2}//key=1")
    result = queue.exchange(limit=9)
    assert len(result.claimed) == 1
    assert HOUR // 2 - 60_000 < result.next_due_in <= HOUR // 2 + 1


def test_a_floating_limit_asks_to_be_refreshed_and_takes_its_new_value(queue):
    driver, key = queue.driver, "f/template//key"
    queue.push(*"abcd", controls=f"{key}=1")
    result = queue.exchange(limit=9)
    assert (len(result.claimed), result.next_chore_in) == (1, 0)
    assert driver.chores(queue.name, [], 9, HOUR).taken == [Refresh(f"{key}=1", is_in_use=True)]
    driver.swap(queue.name, Swap(key, None, "3 and more"))
    assert driver.chores(queue.name, [ChoreDone(f"{key}=1", HOUR)], 9, HOUR).taken == []
    assert queue.claim() == ["b", "c"]

    driver.swap(queue.name, Swap(key, "3 and more", "0"))
    for id in "abc":
        queue.settle(id, "succeeded")
    assert queue.claim() == []

    # Its refresh cannot be ended while "d" waits.
    assert driver.chores(queue.name, [ChoreDone(f"{key}=1")], 9, HOUR).taken == [(f"{key}=1", True)]
    driver.cancel(queue.name, ["d"])
    assert driver.chores(queue.name, [ChoreDone(f"{key}=1")], 9, HOUR) == ([], None)


def test_a_note_is_swapped_together_with_a_push(queue):
    driver, job = queue.driver, NewJob("tick", Header("a:b"), b"null")
    assert driver.note(queue.name, AWKWARD).text is None
    assert not driver.swap(queue.name, Swap(AWKWARD, "wrong", "new"), [job])
    assert queue.record("tick") is None
    assert driver.swap(queue.name, Swap(AWKWARD, None, AWKWARD), [job])
    text, now = driver.note(queue.name, AWKWARD)
    assert (text, now >= queue.record("tick").enqueued_at) == (AWKWARD, True)
    assert driver.swap(queue.name, Swap(AWKWARD, AWKWARD, "brief", lifetime=20))
    wait_until(lambda: driver.note(queue.name, AWKWARD).text is None)


def test_a_paused_queue_settles_but_gives_out_nothing(queue):
    queue.push("a", "b")
    queue.claim(1)
    queue.driver.swap(queue.name, Swap(PAUSED, None, "yes"))
    result = queue.exchange([Settlement("a", queue.tokens["a"], "succeeded")], limit=9)
    assert (result.claimed, result.refused, result.next_due_in) == ([], [], None)
    assert queue.driver.stats(queue.name).is_paused
    queue.driver.swap(queue.name, Swap(PAUSED, "yes", None))
    assert (queue.claim(), queue.driver.stats(queue.name).is_paused) == (["b"], False)


def test_a_relay_outlives_its_job_and_returns_until_it_is_finished(queue):
    driver, header = queue.driver, Header("a:b", follow_up={"chain": []})
    queue.push("done", "cancelled", header=header, controls="relay=0")
    queue.claim(1)
    assert queue.settle("done", "succeeded", result=b'"\\n"').next_chore_in == 0
    driver.cancel(queue.name, ["cancelled"])
    driver.trim(queue.name, FOR_EVER)
    relays = {
        Relay("succeeded done", None, Status.Succeeded, b'"\\n"'),
        Relay("cancelled cancelled", None, Status.Cancelled, b""),
    }
    for lease in (0, HOUR):
        taken = driver.chores(queue.name, [], 9, lease).taken
        assert {relay._replace(header=None) for relay in taken} == relays
        assert taken[0].header == header
    assert (driver.chores(queue.name, [], 9, HOUR).taken, driver.stats(queue.name).relays) == (
        [],
        2,
    )
    assert driver.chores(queue.name, [ChoreDone(relay.name) for relay in taken], 9, HOUR) == (
        [],
        None,
    )
    assert driver.stats(queue.name).relays == 0


def test_progress_is_stored_only_by_the_holder(queue):
    queue.push("a")
    queue.claim()
    token = queue.tokens["a"]
    queue.driver.renew(queue.name, [Lease("a", token, "1/3"), Lease("a", "stale/1", "9/9")], HOUR)
    queue.driver.renew(queue.name, [Lease("a", token)], HOUR)
    assert queue.record("a").progress == Progress(1, 3)


def what_is_stored(driver, store_url):
    if store_url.startswith("redis"):
        return {key.rpartition(":")[2] for key in driver._server.keys("forj:*")} - {"meta"}
    with driver._database.transaction("read") as transaction:
        tables = transaction.query(
            "SELECT 'forj' || '_' || tablename FROM pg_tables WHERE schemaname = 'forj'"
            if store_url.startswith("postgres")
            else "SELECT name FROM sqlite_master WHERE type = 'table'"
        )
        used = {name for (name,) in tables if transaction.query(f"SELECT 1 FROM {name}")}
    return used - {"forj_format", "forj_counts", "forj_wakeups", "forj_totals"}


def test_idle_keys_and_finished_jobs_leave_nothing_behind(queue, store_url):
    for n in range(200):
        limits = f"c//{n % 50}=1,r/5//{n % 70}=1,u/{n}={n % 2 * 5}"
        queue.push(str(n), controls=limits)

    def has_drained():
        for id in queue.claim():
            queue.driver.renew(queue.name, [Lease(id, queue.tokens[id], "1/1")], HOUR)
            queue.settle(id, "succeeded", result=b"1")
        queue.driver.trim(queue.name, FOR_EVER)
        return not what_is_stored(queue.driver, store_url)

    wait_until(has_drained, lambda: what_is_stored(queue.driver, store_url))
