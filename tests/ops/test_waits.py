"""Why a job waits, in `job:show` and in SQL; and pausing a tenant."""

import json

import pytest

from forj import ForjError
from forj.core.records import Header
from forj.ops import tenants
from forj.ops.jobs import show_job
from forj.ops.limits import limits_in_use
from forj.ops.queues import set_paused
from forj.ops.waits import describe_wait
from forj.queues.waits import read_paused_tenants
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.stores import on_every_store


def of(tenant):
    return Header("order:plain", tenant=tenant)


@on_every_store
def test_every_reason_with_its_key_and_who_is_ahead(clock, depot, manager, queue):
    queue, other = queue(), queue("other")
    keys = {
        "concurrency": "c//user%201=1",
        "floating": "f/api//api=1",
        "rate": f"r/{HOUR}//smtp=1",
        "ordered": "o//endpoint=1",
        "halted": "o//ledger=0",
        "unique": "u/digest=0",
        "debounced": "d/0/digest=10",
    }
    for reason, controls in keys.items():
        queue.push(f"{reason} 1", controls=controls)
    queue.push("retry")
    clock.advance(10)  # the quiet time
    queue.claim()
    queue.settle("halted 1", "failed")
    queue.settle("retry", "retried", delay=HOUR)
    for reason, controls in keys.items():
        queue.push(f"{reason} 2", controls=controls)
    clock.advance(10)
    queue.push("concurrency 3", controls=keys["concurrency"])
    queue.push("ordered 3", controls=keys["ordered"], priority=0)
    queue.push("not_due", delay=HOUR, controls="x=1000")
    queue.push("quiet", delay=10, controls="d/0/another=10")
    queue.jobs.set_paused(AWKWARD, True)
    queue.push("tenant_paused", header=of(AWKWARD))
    queue.push("backlog 1", header=of("zeta"), priority=1)
    queue.push("backlog 2", header=of("zeta"))
    queue.push("backlog 3", "backlog 4", header=of("acme"))
    other.push("queue_paused")
    set_paused(manager.queue("other"), True)

    expected = {  # the key, the job that it waits for, and the others that are ahead
        "concurrency 2": ("user 1", "concurrency 1"),
        "concurrency 3": ("user 1", "concurrency 1", "concurrency 2"),
        "floating 2": ("api", "floating 1"),
        "rate 2": ("smtp", None),
        "ordered 2": ("endpoint", "ordered 1"),
        "ordered 3": ("endpoint", "ordered 1", "ordered 2"),
        "halted 2": ("ledger", "halted 1"),
        "unique 2": (None, "unique 1"),
        "debounced 2": (None, "debounced 1"),
        "backlog 2": (None, None, "backlog 1"),
        "backlog 4": (None, None, "backlog 1", "backlog 3"),
        **dict.fromkeys(
            ["retry", "not_due", "quiet", "tenant_paused", "queue_paused"], (None,) * 2
        ),
    }
    found = depot.jobs.sql("SELECT job_id, wait_reason, wait_key, ahead_id FROM tasks").rows
    rows = {row.pop("job_id"): tuple(row.values()) for row in found}
    for id, (key, *ahead) in expected.items():
        reason, wait = id.split()[0], show_job(manager, id)["waiting"]
        assert (wait["reason"], wait["key"]) == (reason, key)
        assert [job["id"] for job in wait["ahead"]] == [*filter(None, ahead)], id
        assert rows[id] == (reason, key, ahead[0])
    assert show_job(manager, "not_due")["waiting"]["expires_at"]
    assert show_job(manager, "ordered 1")["waiting"] is None

    limits = {each["key"]: each for each in limits_in_use([manager.queue("default")])["limits"]}
    shown = ("holder_ids", "waiter_ids", "is_halted")
    assert [limits["ledger"][each] for each in shown] == [["halted 1"], ["halted 2"], True]
    assert limits["endpoint"]["waiter_ids"] == ["ordered 2", "ordered 3"]


def test_a_long_line_is_counted_only_so_far(manager, queue):
    for start in (0, 600):
        queue().push(*map(str, range(start, start + 600)), controls="o//key=1")
    near, far = (describe_wait(manager.queue("default"), id) for id in ("9", "1199"))
    assert (near["ahead_count"], near["is_partial"]) == (9, False)
    assert (far["ahead_count"], far["is_partial"]) == (1_000, True)
    assert [job["id"] for job in far["ahead"]] == [*"01234"]


@on_every_store
def test_other_tenants_turns_count_at_a_shared_limit(manager, queue):
    queue = queue()
    for id in ("holder", "a1", "b1", "a2", "b2", "a3", "c1"):
        queue.push(id, header=of(id[0]), controls="c/*/partner=1")
        queue.claim()
    waits = {id: describe_wait(manager.queue("default"), id) for id in ("a3", "a2", "c1")}
    assert [(each["ahead_count"], each["is_partial"]) for each in waits.values()] == [
        (6, False),
        (4, True),
        (1, True),
    ]
    started = ["holder"]
    while started[-1] != "a3":
        queue.settle(started[-1], "succeeded")
        started += queue.claim()
    assert sorted(started) == ["a1", "a2", "a3", "b1", "b2", "c1", "holder"]


def test_a_query_for_one_tenant_learns_no_id_of_another(depot, queue):
    for tenant in ("zeta", "acme"):
        queue().push(tenant, header=of(tenant), controls="o/*/key=1")
    sql = "SELECT * FROM tasks WHERE wait_reason = 'ordered'"
    assert [row["ahead_id"] for row in depot.jobs.sql(sql).rows] == ["zeta"]
    assert [row["ahead_id"] for row in depot.jobs.sql(sql, tenant="acme").rows] == [None]


def test_the_commands(saas):
    first, second = (saas.jobs.hooks_send.dispatch(7, label, tenant="acme") for label in "ab")
    shown = saas.app("job:show", second.id).stdout
    assert 'an earlier job with the ordered key "endpoint:7" has not ended' in shown
    assert f"Ahead of it: 1 job(s)\n  {first.id}  hooks:send  Waiting  acme" in shown

    assert "now paused in default, fifo" in saas.app("queue:pause", "--tenant", "acme").stdout
    assert "already paused" in saas.app("queue:pause", "fifo", "--tenant", "acme").stdout
    saas.app("queue:pause", "fifo", "--tenant", AWKWARD)
    listed = saas.app("queue:list").stdout
    assert "paused tenants in default: acme\n" in listed and "\x1b" not in listed
    assert "2 tenant(s) are still paused" in saas.app("queue:resume", "fifo").stderr
    saas.app("queue:resume", "--tenant", "acme")
    listed = json.loads(saas.app("queue:list", "--json").stdout)
    assert [each["paused_tenants"] for each in listed] == [[], [AWKWARD]]
    assert "or --tenant" in saas.app("queue:pause", status=2).stderr
    assert "the tenant" in saas.app("queue:pause", "fifo", "--tenant", "", status=2).stderr


def test_a_queue_has_only_so_many_paused_tenants(manager, monkeypatch):
    monkeypatch.setattr(tenants, "MOST_PAUSED", 2)
    queues = [manager.queue("default"), manager.queue("other")]
    for tenant in "abb":
        tenants.set_tenant_paused(queues[1:], tenant, True)
    with pytest.raises(ForjError, match='"other" already has 2 paused tenants'):
        tenants.set_tenant_paused(queues, "c", True)
    assert [*map(read_paused_tenants, queues)] == [set(), {"a", "b"}]
    assert tenants.set_tenant_paused(queues, "a", False) == ["other"]
