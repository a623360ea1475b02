"""`on_dispatch` hooks, and the parent of a job that another dispatches."""

import asyncio
import json
import os
from collections import Counter

import pytest
from starlette.testclient import TestClient

import forj
import forj.testing
from forj.client.outbox.entries import OutboxEntry
from forj.client.outbox.outgoing import prepare
from forj.client.outbox.sender import Sender
from forj.dashboard import create_app
from tests.support.stores import on_durable_stores, on_stores
from tests.support.waiting import wait_until

TICKING = """
    import os, time
    import forj

    def note(line: str) -> None:
        with open("journal", "a") as journal:
            journal.write(line + "\\n")

    @forj.on_dispatch
    def track(job: forj.Dispatching) -> None:
        note(f"dispatch {job.id}")
        time.sleep(0.02)  # so that the other worker comes to the same tick meanwhile
        job.metadata["seen"] = job.id

    @forj.job("do:tick", schedule=forj.Every("100ms", overlap=True))
    def tick(ctx: forj.Context) -> None:
        note(f"run {ctx.metadata['seen']}")
"""


def test_every_way_to_dispatch_shows_each_job_once_under_its_id(tracker):
    from tracker.wiring import Jobs

    async def dispatch_async():
        async with Jobs() as jobs:
            await jobs.do_echo.dispatch("async")
            await jobs.batch([jobs.do_echo.step("async member")]).dispatch()

    jobs, step = tracker.jobs, tracker.jobs.do_echo.step
    asyncio.run(dispatch_async())
    jobs.do_echo.dispatch("chosen", id="mine", tenant="acme", metadata={"a": "b"})
    jobs.do_echo.dispatch_many(["bulk 1", "bulk 2"])
    chain = jobs.chain(step("link")).then(jobs.do_echo).dispatch()
    jobs.batch([step("member")], then=step("then")).dispatch()
    tracker.app("job:dispatch", "do:echo", "--payload", '"command"')
    for work in (
        step("row"),
        jobs.chain(step("row link")),
        jobs.batch([step("a")], then=step("b")),
    ):
        outgoing = prepare(work, is_async=False)
        entries = [OutboxEntry.from_row(row) for row in outgoing.rows()]
        assert Sender(outgoing.manager, pytest.fail).send(entries)  # as a sweeper would
    tracker.burst()

    seen, ran = tracker.seen("dispatch"), tracker.seen("outcome")
    assert len(seen) == 14
    assert Counter((each["id"], each["payload"]) for each in seen) == Counter(
        (each["id"], each["payload"]) for each in ran
    )
    elsewhere = {each["payload"] for each in seen if each["pid"] != os.getpid()}
    assert elsewhere == {"command", "link!"}
    for each in ran:
        assert each["metadata"]["root"] == (chain.id if each["payload"] == "link!" else each["id"])
    (chosen,) = tracker.seen("dispatch", jobs.do_echo.handle("mine"))
    assert (chosen["queue"], chosen["tenant"], chosen["metadata"]) == ("other", "acme", {"a": "b"})


def test_a_hook_that_raises_or_adds_bad_metadata_stops_the_dispatch(tracker):
    with pytest.raises(LookupError, match="no request"):
        tracker.jobs.do_act.dispatch_many(["a", "b"], tenant="refused")
    with pytest.raises(forj.InvalidOption, match=r"hook tracker.hooks:track, .* must be text"):
        tracker.jobs.do_act.dispatch("a", tenant="numeric")
    assert tracker.counts() == {}


def test_a_hook_that_raises_in_a_worker_does_not_stop_the_chain(tracker, caplog):
    from tracker.wiring.testing import harness

    with harness() as test:
        jobs = test.sync_jobs
        handle = jobs.chain(jobs.do_echo.step("a", tenant="fragile")).then(jobs.do_echo).dispatch()
        test.drain()
    assert handle.result() == "a!!"
    assert "an on_dispatch hook failed for do:echo" in caplog.text


@on_stores("sqlite", "redis")
def test_of_two_workers_one_shows_each_tick(shop, store_url):
    shop.write({"shop/jobs.py": TICKING, "journal": ""}).generate()
    workers = [shop.start("worker", env={"QUEUE_URL": store_url}) for _ in range(2)]
    for worker in workers:
        worker.wait_for("Waiting for jobs")
    before = shop.read("journal").count("run")
    wait_until(lambda: shop.read("journal").count("run") > before + 5)
    lines = [line.split() for line in shop.read("journal").splitlines()]
    seen = [job_id for what, job_id in lines if what == "dispatch"]
    ran = [job_id for what, job_id in lines if what == "run"]
    assert len(seen) == len(set(seen)) and set(ran) <= set(seen)
    wait_until(lambda: all(f"run {job_id}" in shop.read("journal") for job_id in seen))


@on_durable_stores
def test_a_job_records_the_job_that_dispatched_it(tracker):
    parent, planner = tracker.jobs.do_act.dispatch_many(["spawn", "chain"])
    tracker.burst()
    child = tracker.jobs.do_echo.handle(parent.result())

    assert tracker.show(parent)["parent_id"] is None
    assert tracker.seen("start", child)[0]["parent_id"] == parent.id
    assert tracker.show(child)["metadata"] == {"root": parent.id}
    sql = "SELECT payload FROM do_echo WHERE parent_id = $1 ORDER BY payload"
    rows = tracker.jobs.sql(sql, [planner.id]).rows
    assert [row["payload"] for row in rows] == ["one", "one!", "three", "two"]
    dashboard = create_app(type(tracker.jobs), authorize=lambda request: True)
    page = TestClient(dashboard, base_url="http://localhost").get(f"/job?id={child.id}").text
    assert f"queue=default&amp;id={parent.id}" in page


def test_the_commands_show_the_parent_and_the_dashboard_the_hooks(tracker):
    with forj.testing.as_current(forj.testing.context(id="mother", queue="other")):
        child = tracker.jobs.do_act.dispatch("fine")
    assert forj.current() is None
    assert "parent id mother" in " ".join(tracker.app("job:show", child.id).stdout.split())
    shown = json.loads(tracker.app("job:show", child.id, "--json").stdout)
    assert (shown["parent_id"], shown["parent_queue"]) == ("mother", "other")
    dashboard = create_app(type(tracker.jobs), authorize=lambda request: True)
    page = TestClient(dashboard, base_url="http://localhost").get("/wiring").text
    for source in ("tracker.hooks:track", "tracker.jobs:check", "tracker.jobs:record"):
        assert source in page
