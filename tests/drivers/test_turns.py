"""Tenants take turns, in a queue and at a limit that they share; and one can be paused."""

from collections import Counter
from itertools import chain

import pytest

from forj import Status
from forj.core.records import Header
from forj.drivers.protocol.inspection import Waiters
from forj.drivers.protocol.jobs import NewJob, Settlement
from forj.drivers.protocol.rules import CHUNK_SIZE, FEWEST_LANES, LARGE_CLAIM
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.stores import on_every_engine

pytestmark = on_every_engine

# Jobs with a control take the state machine, and the others a fast path.
on_both_paths = pytest.mark.parametrize("controls", ["", "c//roomy=1000000"])


def fill(queue, tenant, count, *, fifo=False, start=0, **options):
    ids = [f"{tenant}-{n}" for n in range(start, start + count)]
    queue.push(*ids, header=Header("a:b", tenant=tenant, fifo=fifo), **options)
    return ids


def tenants_of(ids):
    return [id.rpartition("-")[0] for id in ids]


@on_both_paths
@pytest.mark.parametrize("limit", [1, 3, 4, 7, LARGE_CLAIM - 1])
def test_each_round_has_every_tenant_once_and_each_keeps_its_order(queue, controls, limit):
    sizes = {"a": 9, "ab": 1, AWKWARD: 5, None: 9}
    ids = {str(t): fill(queue, t, size, controls=controls) for t, size in sizes.items()}
    claims = list(iter(lambda: queue.claim(limit), []))
    assert all(len(claim) == limit for claim in claims[:-1])
    order = list(chain(*claims))
    for tenant, own in ids.items():
        assert [id for id in order if tenants_of([id]) == [tenant]] == own
    rounds = [int(id.rpartition("-")[2]) for id in order]
    assert rounds == sorted(rounds)


@pytest.mark.parametrize("lanes", [1, FEWEST_LANES])
@pytest.mark.parametrize("limit", [LARGE_CLAIM, 23, 100])
def test_large_claims_are_full_keep_each_tenants_order_and_come_round_to_all(queue, limit, lanes):
    sizes = {None: 150, "lone": 1, "few": 5} | {f"t{n}": 150 for n in range(8)}
    ids = {str(tenant): fill(queue, tenant, size) for tenant, size in sizes.items()}
    urgent = fill(queue, "urgent", 3, priority=0)
    claims = list(iter(lambda: queue.claim(limit, fewest_lanes=lanes), []))
    assert claims[0][:3] == urgent
    assert all(len(claim) == limit for claim in claims[:-1])
    order = list(chain(*claims))
    for tenant, own in ids.items():
        assert [id for id in order if tenants_of([id]) == [tenant]] == own
    assert set(tenants_of(chain(*claims[: len(sizes)]))) == {*ids, "urgent"}


@pytest.mark.parametrize("lanes", [1, FEWEST_LANES])
def test_a_large_claim_is_shared_between_as_few_tenants_as_it_says(queue, lanes):
    for number in range(8):
        fill(queue, f"t{number}", 20)
    assert len(set(tenants_of(queue.claim(LARGE_CLAIM, fewest_lanes=lanes)))) == lanes


@on_both_paths
def test_a_newcomer_waits_for_one_job_of_each_busy_tenant(queue, controls):
    for tenant in ("noisy", "loud", None):
        fill(queue, tenant, 300, controls=controls)
    for newcomer in "abcxyz":
        queue.claim(1)
        (id,) = fill(queue, newcomer, 1, controls=controls)
        assert id in chain(*(queue.claim(1) for _ in range(4)))


@on_both_paths
def test_priority_comes_before_turns_and_does_not_upset_them(queue, controls):
    for tenant in "abc":
        fill(queue, tenant, 4, priority=99, controls=controls)
    served = []
    for n in range(6):
        urgent = fill(queue, "b", 1, start=10 + n, priority=0, controls=controls)
        plain = fill(queue, None, 1, start=n, priority=1, controls=controls)
        *first, last = queue.claim(3)
        assert first == urgent + plain
        served.append(last)
    assert Counter(tenants_of(served)) == dict.fromkeys("abc", 2)


def test_retries_and_delayed_jobs_keep_their_place_within_their_tenant(queue, clock):
    later = fill(queue, "a", 3, delay=5)
    now = fill(queue, "a", 2, start=3)
    assert queue.claim(1) == now[:1]
    queue.settle(now[0], "retried", delay=5)
    other = fill(queue, "b", 1)
    clock.advance(5)
    order = queue.claim()
    assert order.index(other[0]) < 2
    assert [id for id in order if id not in other] == later + now


def test_jobs_that_take_no_turns_go_in_the_order_of_dispatch(queue):
    ids = fill(queue, "z", 3, fifo=True) + fill(queue, None, 2) + fill(queue, "a", 3, fifo=True)
    assert queue.claim(2) == ids[:2]
    queue.settle(ids[0], "interrupted")
    assert queue.claim() == [ids[0], *ids[2:]]


def test_many_tenants_are_all_served_and_the_longest_wait_is_seen(queue, clock):
    fill(queue, "first", 1)
    clock.advance(7)
    jobs = [NewJob(str(n), Header("a:b", tenant=f"t{n % 400}"), b"1") for n in range(800)]
    queue.jobs.push(jobs)
    assert queue.inspector.stats().longest_wait == 7
    first_round = [id for limit in [15] * 26 + [11] for id in queue.claim(limit)]
    assert sorted(first_round) == sorted(["first-0", *map(str, range(400))])
    assert len(queue.claim(CHUNK_SIZE)) == 400
    assert queue.exchange().next_due_in == HOUR


@pytest.mark.parametrize("limit", ["c/*/partner=1", "r/10/*/partner=1"])
def test_tenants_take_turns_at_a_shared_limit(queue, clock, limit):
    fill(queue, "noisy", 1, controls=limit)
    (running,) = queue.claim()
    fill(queue, "noisy", 50, start=1, controls=limit)
    quiet = fill(queue, AWKWARD, 2, controls=limit) + fill(queue, None, 2, controls=limit)
    assert len(queue.ids(Waiters(limit.partition("=")[0]), limit=7)) == 54
    served = []
    for _ in range(6):
        queue.settle(running, "succeeded")
        clock.advance(11)
        (running,) = queue.claim()
        served.append(running)
    assert set(served) == {*quiet, "noisy-1", "noisy-2"}


@pytest.mark.parametrize(
    ("old", "new"), [("c//k=2", "c//k=4"), (f"r/{HOUR}//k=2", f"r/{HOUR}//k=4")]
)
def test_raising_a_limit_wakes_the_oldest_waiters_at_once(queue, clock, old, new):
    queue.push("a", "b", controls=old)
    assert queue.claim() == ["a", "b"]
    queue.push("c", "d", "e", controls=old)
    clock.advance(1)
    queue.push("f", "g", controls=new)
    assert queue.claim() == ["c", "d"]
    assert queue.ids(Waiters(old[:-2])) == ["e", "f", "g"]


@on_both_paths
@pytest.mark.parametrize("fifo", [False, True])
def test_a_paused_tenant_waits_and_delays_no_other(clock, queue, controls, fifo):
    queue.jobs.set_paused(AWKWARD, True)
    queue.jobs.set_paused("other", True)
    queue.jobs.set_paused("other", False)
    paused = fill(queue, AWKWARD, CHUNK_SIZE, controls=controls, fifo=fifo)
    paused += fill(queue, AWKWARD, 20, start=CHUNK_SIZE, controls=controls, fifo=fifo)
    others = fill(queue, "other", 2, fifo=fifo)
    assert queue.claim() + queue.claim() == others
    assert queue.exchange().next_due_in == HOUR
    assert queue.inspector.stats().paused_tenants == [AWKWARD]
    assert queue.counts() == {Status.Waiting: len(paused), Status.Running: 2}

    queue.jobs.set_paused(AWKWARD, False)
    assert queue.claim(CHUNK_SIZE) + queue.claim() == paused
    assert queue.inspector.stats().paused_tenants == []


@pytest.mark.parametrize("tenant", [None, "a"])
def test_retries_that_go_ahead_do_not_hide_the_longest_wait(queue, clock, tenant):
    header, retried = Header("a:b", tenant=tenant), list(map(str, range(50)))
    queue.push(*retried, header=header)
    clock.advance(1_000)
    queue.push("patient", header=header)
    assert queue.claim(50) == retried
    clock.advance(60_000)
    queue.exchange([Settlement(id, queue.tokens[id], "retried") for id in retried])
    assert queue.inspector.stats().longest_wait == 60_000
    in_lanes = {"a": clock.now - 60_000} if tenant else {}
    assert queue.inspector.ready_since(["a", "b"]) == (in_lanes, clock.now)
