"""The pages of jobs and failures: what they say, and what their forms do."""

import html
import re
import socket

import pytest
from playwright.sync_api import expect

import forj
from forj import Status
from forj.core.records import Header
from forj.ops import listing
from forj.ops.job_changes import delete_job
from forj.queues import store
from forj.queues.manager import QueueManager
from tests.dashboard.test_browser import HOSTILE, TOKEN, page  # noqa: F401
from tests.dashboard.test_rules import visit  # noqa: F401
from tests.dashboard.test_tenants import text_of
from tests.drivers.queue import HOUR
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


def action_of(response, path):
    found = re.search(rf'action="/a/b/({path}[^"]*)', response.text)
    return html.unescape(found[1])


@on_durable_stores
def test_selecting_and_picking_a_message_in_a_browser(page, queue, fail):  # noqa: F811
    def press(name, role="button"):
        page.get_by_role(role, name=name, exact=True).first.click()

    def shows(text):
        expect(page.locator("main")).to_contain_text(text)
        page.wait_for_load_state()

    odd_id = f"a:b %41\n{HOSTILE}"
    fail(*map(str, range(60)), error="E: code 40001")
    fail("x", odd_id, error=f"E: {HOSTILE}")
    page.set_extra_http_headers({"authorization": f"Bearer {TOKEN}"})
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto("/failures")
    press("Forget order:plain")
    shows("Forget 62 jobs?")
    shows("2 distinct messages")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    press(f"Forget only E: {HOSTILE}")
    shows("Forget 2 jobs?")
    press("Go back", "link")
    press("List 2 messages", "link")
    press("List 2 jobs", "link")
    shows("2 jobs, the latest")
    page.get_by_label("This page").check()
    page.get_by_label("Select x").uncheck()
    shows("1 selected")
    press("Delete the selected jobs")
    page.get_by_role("button", name="Delete 1 job").dblclick()
    shows("Deleted 1 job")
    page.reload()
    shows("Deleted 1 job")
    assert (queue().record(odd_id), queue().counts()) == (None, {Status.Failed: 61})

    page.goto("/jobs?status=Failed")
    page.get_by_label("All that match").check()
    press("Retry the selected jobs")
    press("Retry 61 jobs")
    page.clock.fast_forward(3_000)
    shows("61 jobs")
    page.go_back()
    page.reload()
    expect(page.get_by_role("button", name="Retry 61 jobs")).to_have_count(0)
    wait_until(lambda: queue().counts() == {Status.Waiting: 61})


def test_a_long_search_goes_on_by_itself(visit, queue, monkeypatch):  # noqa: F811
    monkeypatch.setattr(listing, "MOST_EXAMINED", 51)
    queue().push("rare", header=Header("order:plain"))
    queue().push(*map(str, range(60)))
    visitor = visit()
    first = visitor.get("jobs?name=order:plain")
    assert "Searching" in first.text
    assert "Select rare" in visitor.get(first.headers["refresh"].partition("/a/b/")[2]).text
    assert visitor.get("jobs", params={"id": " rare\t"}).url.params["id"] == "rare"


def test_a_second_click_does_not_retry_a_job_that_has_failed_again(clock, visit, queue, fail):  # noqa: F811
    fail("a")
    visitor = visit()
    action = action_of(visitor.get("job?id=a"), "job/retry")
    assert "Retried the job." in visitor.submit(action).text
    clock.advance(1)
    (raw := queue()).claim(token="web-1:7:ab/1")
    running = text_of(visitor.get("job?id=a"))
    assert re.search(r"Attempt 1 failed.*fresh budget Attempt 2 running.* on web-1:7:ab", running)
    raw.settle("a", "failed")
    assert "nothing more was done" in visitor.submit(action).text
    assert queue().counts() == {Status.Failed: 1}


def test_a_job_is_expedited_cancelled_restarted_and_deleted(visit, queue):  # noqa: F811
    def do(verb):
        action = action_of(visitor.get("job?id=a"), f"job/{verb}")
        return text_of(visitor.submit(action, confirmed="yes"))

    queue().push("a", delay=HOUR)
    visitor = visit()
    assert "Made the job due" in do("expedite")
    (raw := queue()).claim()
    assert "Being cancelled" in do("cancel")
    assert "being cancelled" in visitor.get("jobs").text
    raw.settle("a", "cancelled")
    assert "Restarted the job" in do("restart")
    assert queue().counts() == {Status.Waiting: 1}
    assert "Deleted the job" in do("delete")
    assert queue().counts() == {}
    assert "no job was selected" in visitor.submit("bulk/propose", action="delete").text
    assert visitor.submit("bulk/propose?all=yes", action="drop").status_code == 400
    assert visitor.get(f"bulk?queue=default&id={'0' * 32}").status_code == 404


def test_a_step_that_was_forgotten_is_told_from_one_that_is_to_come(visit, depot, order, queue):  # noqa: F811
    jobs = depot.jobs
    first = jobs.order_plain.step(order())
    chain = jobs.chain(first).then(jobs.order_other).then(jobs.order_label).dispatch()
    depot.burst("-q", "default")
    assert queue("other").jobs.delete([f"{chain.id}-2"], ["waiting"])
    text = text_of(visit().get(f"job?id={chain.id}"))
    assert "order:other no longer stored" in text and "order:label not dispatched" in text


def test_what_a_store_that_is_down_holds_is_unknown(visit, depot, order, queue, monkeypatch):  # noqa: F811
    jobs = depot.jobs
    chain = jobs.chain(jobs.order_plain.step(order())).then(jobs.order_label).dispatch()
    depot.burst("-q", "default")
    unstarted = jobs.chain(jobs.order_plain.step(order())).then(jobs.order_label).dispatch()
    monkeypatch.setattr(store, "_PATIENCE", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("QUEUE_OTHER_URL", f"redis://127.0.0.1:{deaf.getsockname()[1]}")
        visitor = visit()
        for path in ("failures", "jobs?id=nope", "jobs?status=Failed", "jobs?tenant=acme"):
            text = text_of(visitor.get(path))
            assert "Unknown for other" in text, path
            assert not re.search("No (failed|stored|job)", text), path
        missing = visitor.get("job?id=nope")
        assert (missing.status_code, "may be in other" in missing.text) == (503, True)
        assert "order:label unknown" in text_of(visitor.get(f"job?id={chain.id}"))
        assert "order:label not dispatched" in text_of(visitor.get(f"job?id={unstarted.id}"))
        question = text_of(visitor.submit("bulk/propose?all=yes", action="cancel"))
        assert "This leaves out other" in question
        manager = QueueManager.for_app(type(jobs)._app)
        with pytest.raises(forj.QueueUnavailable, match="give --queue default"):
            delete_job(manager, chain.id, None)
