"""Lists of workflows, chains and batches, and what their commands say."""

import json

import pytest

import forj
from forj import Status
from forj.ops import workflow_lists
from forj.ops.jobs import show_job
from forj.ops.timelines import StepsPage
from forj.ops.workflow_lists import ListFilter, list_batches, list_chains, list_workflows
from forj.ops.workflows import show_batch, show_chain
from forj.queues.batch_states import Ending
from tests.support.stores import on_durable_stores


def listed(read, manager, wanted, after="", **options):
    page = read(manager, after, 2, wanted, **options)
    ids = [each["id"] for each in page[read.__name__.removeprefix("list_")]]
    return ids + (listed(read, manager, wanted, page["next"], **options) if page["next"] else [])


@on_durable_stores
def test_workflows_are_found_among_other_jobs(mill):
    jobs, manager = mill.jobs, mill.jobs._manager()
    for number in range(3):
        jobs.flows_votes.dispatch(1, id=f"votes {number}", tenant=f"t{number}")
    jobs.flows_parent.dispatch(["broken"], id="parent")
    mill.burst()
    jobs.steps_double.dispatch_many(range(300))
    jobs.flows_race.dispatch(id="race")

    def ids(**wanted):
        found = listed(list_workflows, manager, ListFilter(**wanted))
        assert sorted(found) == sorted(
            listed(list_workflows, manager, ListFilter(**wanted), patience=0.001)
        )
        return sorted(found)

    assert len(ids()) == 6
    assert ids(status="scheduled") == ["votes 0", "votes 1", "votes 2"]
    assert (ids(status="Waiting"), ids(tenant="t1")) == (["race"], ["votes 1"])
    assert ids(name="flows:parent", status="failed") == ids(queue="far") == ["parent"]
    (row,) = list_workflows(manager, wanted=ListFilter(tenant="t1"))["workflows"]
    assert row["waiting"].startswith('it waits for the signal "approval"')
    with pytest.raises(forj.InvalidOption, match="no workflow is named 'steps:double'"):
        ids(name="steps:double")


@on_durable_stores
def test_chains_and_batches_come_newest_first_and_are_filtered(depot, manager, order, monkeypatch):
    monkeypatch.setattr(workflow_lists, "PAGE_SIZE", 2)
    jobs, keys = depot.jobs, {list_chains: [], list_batches: []}
    for number in range(7):
        step = (jobs.order_other if number % 2 else jobs.order_plain).step(
            order(), tenant=f"t{number}"
        )
        keys[list_chains].append(jobs.chain(step).then(jobs.order_label).dispatch().id)
        keys[list_batches].append(jobs.batch([step]).dispatch().id)
    for read, ids in keys.items():
        assert listed(read, manager, ListFilter()) == sorted(ids, reverse=True)
        assert listed(read, manager, ListFilter(tenant="t0"), patience=0) == ids[:1]
        assert read(manager, wanted=ListFilter(tenant="t0"), patience=0)["is_cut_short"]
        assert sorted(listed(read, manager, ListFilter(name="order:other"))) == sorted(ids[1::2])
        assert listed(read, manager, ListFilter(status="failed")) == []


def test_a_cancelled_member_is_no_failure(depot, manager, order):
    batch = depot.jobs.batch([depot.jobs.order_plain.step(order())] * 3).dispatch(id="three")
    depot.jobs.order_plain.handle(member := f"{batch._record.key}-2").cancel()
    depot.burst()
    found = show_batch(manager, "three")
    assert (found["status"], found["counts"]["failed"], found["counts"]["cancelled"]) == (
        "Cancelled",
        0,
        1,
    )
    assert "2 succeeded, 0 failed, 1 cancelled, 0 pending" in depot.app("job:show", member).stdout
    assert (
        batch.counts().failed == 1
    )  # as the first release promised: total = succeeded + failed + pending


def test_a_member_far_into_a_large_batch_is_one_read_away(depot, manager):
    batch = depot.jobs.batch(depot.jobs.text_length.step("") for _ in range(3_000)).dispatch()
    batch._record.record([Ending(n, Status.Succeeded) for n in range(1, 3_001) if n != 2_917])
    (member,) = show_batch(manager, batch.id, "Pending")["members"]
    assert (member["id"], member["status"]) == (f"{batch.id}-2917", "Waiting")


def test_a_forgotten_step_is_told_from_one_that_was_never_dispatched(depot, manager, order):
    jobs = depot.jobs
    chain = jobs.chain(jobs.order_plain.step(order(fails_until="never"))).then(jobs.order_label)
    chain.dispatch(id="broken")
    depot.burst()
    first, _ = show_chain(manager, "broken")["steps"]
    assert depot.queue().jobs.delete([first["id"]], ["failed"])
    found = show_chain(manager, "broken")
    assert found["status"] == "Failed"
    assert [step["absence"] for step in found["steps"]] == ["no longer stored", "not dispatched"]


def test_a_gathers_members_are_picked_by_status(mill):
    handle = mill.jobs.flows_fan.dispatch(["a", "b broken", "c", "d broken"], True)
    mill.burst()
    page = StepsPage(gather=1, status="failed")
    (gather,) = show_job(mill.jobs._manager(), handle.id, page=page)["steps"]
    assert [member["number"] for member in gather["members"]] == [2, 4]
    assert "of one gather" in mill.app("job:show", handle.id, "--status", "failed", status=2).stderr
    assert "flows:fan" in mill.app("workflow:list", "--status", "succeeded").stdout


def test_the_commands(depot, order):
    jobs = depot.jobs
    steps = [jobs.order_plain.step(order(), delay="1h" if n > 2 else 0) for n in range(1, 6)]
    jobs.batch(steps, then=jobs.text_length.step("")).dispatch(id="export 9")
    jobs.chain(steps[0]).then(jobs.order_label).dispatch(id="report-7")
    depot.burst()

    assert "batch:show 'export 9'" in depot.app("job:show", "export 9", status=1).stderr
    shown = depot.app("batch:show", "export 9", "--status", "pending", "-l", "2")
    assert "5 total, 2 succeeded, 0 failed, 0 cancelled, 3 pending" in shown.stdout
    assert "not dispatched" in shown.stdout and shown.stderr.endswith("--after 4\n")
    assert "--force" in depot.app("batch:cancel", "export 9", status=2).stderr
    assert "3 member(s)" in depot.app("batch:cancel", "export 9", "-f").stdout
    depot.burst()
    (batch,) = json.loads(depot.app("batch:list", "--json").stdout)["batches"]
    assert (batch["status"], batch["counts"]["cancelled"]) == ("Cancelled", 3)
    assert "2 of 2" in depot.app("chain:list").stdout
    assert depot.app("chain:show", "report-7").stdout.count("Succeeded") == 3


def test_a_workflow_is_still_listed_after_its_job_has_moved_to_another_queue(shop):
    source = """
        import forj

        @forj.job("orders:wait", queue="emails")
        async def wait(flow: forj.Flow) -> None:
            await flow.sleep("a while", "1h")
    """
    shop.write({"shop/jobs.py": source}).generate().app("job:dispatch", "orders:wait")
    shop.app("worker", "--burst")
    shop.edit("shop/jobs.py", ', queue="emails"', "")
    (row,) = json.loads(shop.generate().app("workflow:list", "--json").stdout)["workflows"]
    assert (row["name"], row["queue"]) == ("orders:wait", "emails")
