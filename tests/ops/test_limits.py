"""Each limit's own holders and waiters, however many jobs and keys there are."""

import json

import pytest

import forj
from forj.core.controls import decode_controls
from forj.core.records import Header
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.kv import Swap
from forj.ops.limits import find_limit, limits_in_use, show_limit
from tests.support.stores import on_durable_stores


def push(queue, ids, controls, name="order:limited"):
    for start in range(0, len(ids), 1_000):
        queue.push(*ids[start : start + 1_000], controls=controls, header=Header(name))


def claim_all(queue):
    claimed = []
    while some := queue.claim(1_000):
        claimed += some
    return claimed


@on_durable_stores
def test_a_quiet_key_is_not_hidden_by_a_busy_one(clock, manager, queue):
    target, busy_ids = queue(), [f"busy {n}" for n in range(1_301)]
    push(target, [f"plain {n}" for n in range(1_100)], "")
    claim_all(target)
    for ids, controls, name in (
        (busy_ids, "c//busy=1", "a:b"),
        (["q0", "q1", "q2"], "c//quiet=1", "c:d"),
    ):
        push(target, ids[:1], controls, name)
        claim_all(target)
        push(target, ids[1:], controls, name)
        claim_all(target)
    clock.advance(5_000)

    busy, quiet = limits_in_use(manager.queues())["limits"]
    assert (busy["waiters"], quiet["waiters"]) == (1_300, 2)
    assert (quiet["holder_ids"], quiet["waiter_ids"]) == (["q0"], ["q1", "q2"])
    assert (quiet["first_holder"]["name"], quiet["first_holder"]["for_s"]) == ("c:d", 5)

    seen, after = [], None
    while after is not None or not seen:
        page = show_limit(manager.queue("default"), busy["id"], after, limit=300)
        seen, after = seen + [job["id"] for job in page["waiting"]], page["next"]
        assert (page["waiters"], [job["id"] for job in page["holding"]]) == (1_300, busy_ids[:1])
    assert seen == busy_ids[1:]


@on_durable_stores
def test_every_key_is_counted_and_can_be_reached(manager, queue):
    target, keys = queue(), [f"user:{n:04}" for n in range(1_100)]
    for suffix in ("holder", "waiter"):
        jobs = [
            NewJob(
                f"{key} {suffix}", Header("a:b"), b"1", controls=decode_controls(f"c/acme/{key}=1")
            )
            for key in keys
        ]
        target.jobs.push(jobs[:1_000])
        target.jobs.push(jobs[1_000:])
        claim_all(target)
    push(target, ["one more"], "c/acme/user:1099=1")
    claim_all(target)
    queues = [manager.queue("default")]
    first, last = (limits_in_use(queues, page=number) for number in (1, 99))
    assert (first["total"], first["waiters"], first["pages"], last["page"]) == (
        1_100,
        1_101,
        22,
        22,
    )
    assert [each["key"] for each in first["limits"][:2]] == ["user:1099", "user:0000"]
    assert last["limits"][-1]["waiter_ids"] == ["user:1098 waiter"]
    assert limits_in_use(queues, search="R:077")["total"] == 10
    assert limits_in_use(queues, tenant="zeta")["total"] == 0


@on_durable_stores
def test_the_size_is_the_one_that_the_store_enforces(clock, manager, queue):
    def sizes():
        return {each["key"]: each["size"] for each in limits_in_use(manager.queues())["limits"]}

    target = queue()
    push(target, [*"abcde"], "c//raised=1")
    push(target, [*"fg"], "f/api//api=1")
    assert claim_all(target) == ["a", "f"]
    assert sizes() == {"raised": 1, "api": 1}
    clock.advance(10)
    push(target, ["newer"], "c//raised=3")
    assert claim_all(target) == ["b", "c"]
    target.jobs.cancel(["newer"])  # so that no job is left which has that size
    target.kv.swap(Swap("f/api//api", None, "7 0 0 0"))
    assert sizes() == {"raised": 3, "api": 7}
    holders = show_limit(manager.queue("default"), "c//raised", holders_page=2, limit=2)
    assert ([job["id"] for job in holders["holding"]], holders["holders"]) == (["c"], 3)


def test_an_ordered_key_is_held_from_its_first_attempt(clock, manager, queue):
    target = queue()
    push(target, [*"abc"], "o//line=1")
    assert claim_all(target) == ["a"]
    clock.advance(2_000)
    target.settle("a", "retried", delay=60_000)
    clock.advance(1_000)
    found = show_limit(manager.queue("default"), "o//line")
    assert [(job["status"], job["for_s"]) for job in found["holding"]] == [("Scheduled", 3)]
    assert [job["id"] for job in found["waiting"]] == ["b", "c"]


def test_the_commands_and_their_mistakes(depot, manager, queue):
    for tenant in ("acme", "zeta"):
        push(queue(), [f"{tenant} {n}" for n in range(4)], f"c/{tenant}/user%207=1")
    claim_all(queue())
    listed = depot.app("limit:list", "-l", "1")
    assert "user 7" in listed.stdout and "page 1 of 2, of 2 keys" in listed.stderr
    shown = depot.app("limit:show", "user 7", "--tenant", "zeta", "-l", "2")
    assert "1 at once" in shown.stdout and "zeta 2" in shown.stdout and "zeta 3" not in shown.stdout
    after = shown.stderr.split()[-1]
    rest = depot.app("limit:show", "c/zeta/user%207", "--after", after, "--json").stdout
    assert [job["id"] for job in json.loads(rest)["waiting"]] == ["zeta 3"]

    with pytest.raises(forj.InvalidOption, match=r"2 limits have the key.*c/acme/user%207 in"):
        find_limit(manager.queues(), "user 7", None)
    with pytest.raises(forj.ForjError, match="no job holds or waits"):
        find_limit(manager.queues(), "user 8", None)
    with pytest.raises(forj.InvalidOption, match="belongs to another list"):
        show_limit(manager.queue("default"), "c/acme/user%207", after)
    for bad in ("c", "c/x", "r/soon//x", "u/1/2", "c//a b", "c//\0"):
        with pytest.raises(forj.InvalidOption, match="is no limit's id"):
            show_limit(manager.queue("default"), bad)
