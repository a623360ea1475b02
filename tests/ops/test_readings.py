"""What the dashboard asks of forj.ops, on every store."""

import pytest

from forj import BatchCounts, InvalidOption, Status
from forj.core.records import Header
from forj.ops import listing
from forj.ops.filters import JobFilter
from forj.ops.limits import limits_in_use
from forj.ops.listing import list_jobs
from forj.ops.overview import overview
from forj.ops.workflows import workflow_of
from forj.queues.batch_states import Ending
from forj.queues.throughput import AttemptCounts
from tests.drivers.queue import HOUR
from tests.support.stores import on_every_store

pytestmark = on_every_store


def listed(manager, cursor=None, **filters):
    page = list_jobs(manager, JobFilter(**filters), cursor)
    ids = [job["id"] for job in page["jobs"]]
    return ids + listed(manager, page["cursor"], **filters) if page["cursor"] else ids


def test_each_filter_finds_each_of_its_jobs_once(manager, queue, fail, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 3)
    owned = Header("order:other", tenant="acme", metadata={"k": "v"})
    fail(*"abcd")
    fail(*"efg", header=owned, on="other")
    queue().push(*"hi", header=owned)
    queue().push(*"jk", delay=HOUR)
    for ids, filters in [
        ("abcdefghijk", {}),
        ("abcdefg", {"status": Status.Failed}),
        ("hi", {"status": Status.Waiting}),
        ("jk", {"status": Status.Scheduled}),
        ("efg", {"queue": "other"}),
        ("efghi", {"name": "order:other"}),
        ("efghi", {"tenant": "acme"}),
        ("efg", {"tenant": "acme", "status": Status.Failed}),
        ("hi", {"metadata": ("k", "v"), "status": Status.Waiting}),
        ("", {"metadata": ("k", "w")}),
        ("f", {"id": "f"}),
    ]:
        assert "".join(sorted(listed(manager, **filters))) == ids, filters

    first = list_jobs(manager, JobFilter(status=Status.Failed, queue="default"), None)
    assert [job["id"] for job in first["jobs"]] == [*"dcb"]
    queue().claim()
    fail("newer")
    assert listed(manager, first["cursor"], status=Status.Failed, queue="default") == ["a"]
    with pytest.raises(InvalidOption, match="other filters"):
        list_jobs(manager, JobFilter(), first["cursor"])


def test_a_search_by_name_is_bounded_and_can_go_on(manager, queue, monkeypatch):
    monkeypatch.setattr(listing, "MOST_EXAMINED", 51)
    queue().push("rare", header=Header("order:plain"))
    queue().push(*map(str, range(60)))
    page = list_jobs(manager, JobFilter(name="order:plain"), None)
    assert (page["jobs"], page["examined"], page["is_cut_short"]) == ([], 51, True)
    assert listed(manager, page["cursor"], name="order:plain") == ["rare"]


def test_limits_and_totals(manager, queue):
    queue().push(*"abc", controls="c/acme/user%201=1")
    queue("other").push(*"de", controls="r/60000//smtp=1")
    assert queue().claim() + queue("other").claim() == ["a", "d"]
    keys = ("key", "tenant", "size", "holders", "waiters", "holder_ids", "waiter_ids")
    assert [[each[key] for key in keys] for each in limits_in_use(manager.queues())["limits"]] == [
        ["user 1", "acme", 1, 1, 2, ["a"], ["b", "c"]],
        ["smtp", None, 1, 0, 1, [], ["e"]],
    ]
    for each in manager.queues():
        counts = AttemptCounts()
        for name in "ab":
            counts.by_name[name].add(0, 0, has_failed=True)
        counts.save(each)
    found = overview(manager.queues())
    assert (found["total"]["waiting"], found["total"]["running"]) == (3, 2)
    assert [sum(p.failed for p in each) for each in found["throughput"].values()] == [8, 8]


def test_a_job_knows_its_chain_or_batch(depot, manager, order, queue):
    def steps(job_id, queue):
        found = workflow_of(manager, job_id, queue)
        return [(step["place"], step["name"], step["status"]) for step in found["steps"]]

    jobs = depot.jobs
    chain = jobs.chain(jobs.order_plain.step(order())).then(jobs.order_label).dispatch()
    assert steps(chain.id, "default") == [
        ("1", "order:plain", "Waiting"),
        ("2", "order:label", None),
    ]
    queue("other").push(f"{chain.id}-2", header=Header("order:label"))
    assert [status for *_, status in steps(f"{chain.id}-2", "other")] == ["Waiting"] * 2

    batch = jobs.batch([jobs.order_plain.step(order()) for _ in range(30)]).dispatch()
    batch._record.record([Ending(1, Status.Succeeded), Ending(25, Status.Failed)])
    counts = workflow_of(manager, f"{batch.id}-2", "default")["counts"]
    assert counts == vars(BatchCounts(total=30, succeeded=1, failed=1, pending=28))
    assert [place for place, *_ in steps(f"{batch.id}-2", "default")][-2:] == ["10", "25"]
    assert workflow_of(manager, jobs.order_plain.dispatch(order()).id, "default") is None
