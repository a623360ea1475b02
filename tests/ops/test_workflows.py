"""Lists of chains and batches, and a batch's members by their status."""

import pytest

import forj
from forj.ops.workflow_lists import list_batches, list_chains
from forj.ops.workflows import show_batch, show_chain
from tests.support.stores import on_durable_stores


@on_durable_stores
def test_chains_and_batches_are_listed_across_queues(depot, order):
    jobs, manager = depot.jobs, depot.jobs._manager()
    steps = [jobs.order_plain.step(order()), jobs.order_other.step(order(fails_until="never"))]
    for number, step in enumerate(steps * 2):
        jobs.chain(step).then(jobs.order_label).dispatch(id=f"chain-{number}")
        jobs.batch([step]).dispatch(id=f"batch-{number}")
    depot.burst()
    for kind, read in (("chains", list_chains), ("batches", list_batches)):
        first = read(manager, limit=3)
        rest = read(manager, first["next"], limit=3)
        listed = sorted(first[kind] + rest[kind], key=lambda each: each["id"])
        assert [each["status"] for each in listed] == ["Succeeded", "Failed"] * 2
        assert rest["next"] is None

    failed, unsent = show_chain(manager, "chain-1")["steps"]
    assert (failed["status"], unsent["name"], unsent["status"]) == ("Failed", "order:label", None)
    depot.queue("other").jobs.retry([failed["id"]])
    statuses = {each["id"]: each["status"] for each in list_chains(manager)["chains"]}
    assert (statuses["chain-1"], statuses["chain-3"]) == ("Running", "Failed")


def test_every_member_is_reachable_by_its_status(depot, order):
    jobs, manager = depot.jobs, depot.jobs._manager()
    late = jobs.chain(jobs.order_plain.step(order())).then(jobs.order_label, delay="1h")
    steps = [jobs.text_length.step("a"), jobs.order_plain.step(order(fails_until="never")), late]
    batch = jobs.batch(steps * 3, on_failure=jobs.text_length.step("")).dispatch()
    jobs.order_plain.handle(f"{batch.id}-9").cancel()
    depot.burst()

    def members(status, after=0):
        page = show_batch(manager, batch.id, status, after, limit=2)
        shown = [(each["id"].removeprefix(batch.id), each["status"]) for each in page["members"]]
        return shown + (members(status, page["next"]) if page["next"] else [])

    assert members("succeeded") == [(f"-{n}", "Succeeded") for n in (1, 4, 7)]
    assert members("failed") == [(f"-{n}", "Failed") for n in (2, 5, 8)]
    assert members("pending") == [("-3-2", "Scheduled"), ("-6-2", "Scheduled")]
    assert (members("cancelled"), len(members(None))) == ([("-9", "Cancelled")], 9)
    assert [each["place"] for each in show_batch(manager, batch.id)["follow_ups"]] == ["on-failure"]
    with pytest.raises(forj.InvalidOption, match="one of succeeded, failed, cancelled, pending"):
        members("lost")

    sql = "SELECT id, name, status_kind, total, succeeded, failed, cancelled, pending FROM batches"
    (row,) = jobs.sql(sql).rows
    assert list(row.values()) == [batch.id, "text:length", "Running", 9, 3, 3, 1, 2]
    assert jobs.sql(sql, tenant="acme").rows == []
