"""The pages of workflows, chains, batches, limits and dead letters."""

import html
import re
import socket

import pytest

from forj import Status
from forj.cli.lists import end_list
from forj.core.errors import QueueUnavailable
from forj.ops.messages import messages_of
from forj.ops.workflow_lists import list_batches
from forj.queues import store
from forj.queues.batch_states import Ending
from tests.dashboard.test_browser import HOSTILE
from tests.dashboard.test_tenants import text_of
from tests.dashboard.test_workflows import visit
from tests.dashboard.visiting import health_of, press
from tests.ops.test_limits import claim_all, push
from tests.support.waiting import wait_until


def follow(visitor, page, label):
    link = re.findall(rf'href="([^"]*)"[^>]*>{re.escape(label)}</a>', page.text)[-1]
    return visitor.get(html.unescape(link))


def action_of(page, path):
    return html.unescape(re.search(rf'action="({path}\?[^"]*)', page.text)[1])


def test_a_search_leads_to_a_batch_and_on_to_the_member_that_hangs(depot, order):
    jobs, visitor = depot.jobs, visit(depot)
    batch = jobs.batch([jobs.order_plain.step(order())] * 75).dispatch(id=HOSTILE)
    key = batch._record.key
    batch._record.record([Ending(n, Status.Succeeded) for n in range(1, 76) if n != 17])
    jobs.chain(jobs.order_plain.step(order())).then(jobs.order_label).dispatch(id="report-7")

    page = visitor.get("jobs", params={"id": HOSTILE})
    assert page.url.path == "/batches" and "<img src=x" not in page.text
    assert "25 of 75 members" in text_of(follow(visitor, page, "Next page"))
    member = follow(visitor, follow(visitor, page, "Pending 1"), "order:plain")
    assert member.url.params["id"] == f"{key}-17"
    assert follow(visitor, visitor.get(f"job?id={key}-70"), "All 75 members").url.path == "/batches"
    assert follow(visitor, visitor.get("batches"), "order:plain").url.params["id"] == HOSTILE
    assert "not dispatched" in visitor.get("jobs?id=report-7").text
    assert visitor.get("chains?id=nope").status_code == 404

    cancel = action_of(page, "/batch/cancel")
    assert "cancels 1 pending member" in visitor.submit(cancel).text
    assert "Cancelled the batch" in visitor.submit(cancel, confirmed="yes").text
    assert jobs.order_plain.handle(f"{key}-17").status() is Status.Cancelled


def test_the_list_of_workflows_says_what_each_waits_for(mill):
    handle, visitor = mill.jobs.flows_votes.dispatch(1), visit(mill)
    mill.burst()
    page = visitor.get("workflows?status=Scheduled")
    assert 'it waits for the signal "approval"' in text_of(page)
    assert follow(visitor, page, "flows:votes").url.params["id"] == handle.id
    assert "No workflow matches" in visitor.get("workflows?status=Failed").text
    for bad in (
        "workflows?status=Faild",
        "workflows?after=x",
        "chains?status=Waiting",
        "limits?id=x&queue=far",
    ):
        assert visitor.get(bad).status_code == 400


def test_a_key_has_a_page_with_its_holders_and_every_waiter(depot, queue):
    push(queue(), [f"job {n}" for n in range(61)], "c//%3Cb%3E=1")
    claim_all(queue())
    visitor = visit(depot)
    page = follow(visitor, visitor.get("limits?search=B"), "60 jobs")
    assert "It allows 1 at once" in text_of(page) and ">job 0<" in page.text
    rest = follow(visitor, page, "Next page")
    assert ">job 60<" in rest.text and ">job 50<" not in rest.text and "Next page" not in rest.text


def test_one_dead_letter_is_found_and_sent_back_or_deleted(depot, manager):
    with messages_of(manager.settings) as client:
        client.publish_many("orders", [f"order {n}." for n in range(120)])
        client.nack("orders", [m.ack_id for m in client.receive("orders", 120)], requeue=False)
        visitor = visit(depot)
        page = visitor.get("messages?name=orders")
        last = follow(visitor, follow(visitor, page, "Next page"), "Next page")
        assert "20 shown" in last.text and "order 0." in last.text
        assert "120 messages will be" in visitor.submit(action_of(page, "/messages/redrive")).text

        page = visitor.get("messages?name=orders&search=order 77.")
        assert "Redrive all" not in page.text
        redrive = action_of(page, "/message/redrive")
        after = visitor.submit(redrive)
        assert "Sent it back" in after.text and after.url.params["search"] == "order 77."
        assert "no longer a dead letter" in visitor.submit(redrive).text

        delete = action_of(visitor.get("messages?name=orders&search=order 5."), "/message/delete")
        assert "Delete dead letter?" in visitor.submit(delete).text
        assert "Deleted it" in visitor.submit(delete, confirmed="yes").text
        assert [message.body for message in client.peek("orders")] == ["order 77."]
        assert client.queue_stats("orders").dead == 118
    assert "/message/" not in visit(depot, read_only=True).get("messages?name=orders").text


def test_with_one_store_down_nothing_is_said_of_what_it_holds(depot, order, monkeypatch, capsys):
    jobs = depot.jobs
    jobs.batch([jobs.order_plain.step(order()), jobs.order_other.step(order())]).dispatch(id="both")
    jobs.chain(jobs.order_plain.step(order())).then(jobs.order_label).dispatch(id="across")
    jobs.batch([jobs.order_other.step(order())]).dispatch(id="away")
    depot.burst()
    monkeypatch.setattr(store, "_PATIENCE", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("QUEUE_OTHER_URL", f"redis://127.0.0.1:{deaf.getsockname()[1]}")
        visitor = visit(depot)
        for path in ("batches?status=Failed", "chains?tenant=x", "limits"):
            text = text_of(visitor.get(path))
            assert "Unknown for other" in text and "No " not in text, path
        both, across = (visitor.get(f"jobs?id={id}").text for id in ("both", "across"))
        assert "its job is out of reach" in both and "not stored" not in both
        assert ">unknown<" in across and "no longer stored" not in across
        away = visitor.get("batches?id=away")
        assert away.status_code == 503 and "it is unknown whether" in away.text

        found = list_batches(type(jobs)()._manager())
        assert [batch["id"] for batch in found["batches"]] == ["both"]
        with pytest.raises(QueueUnavailable, match=str(deaf.getsockname()[1])):
            end_list("the batches", found)
        assert "the batches of other are unknown" in capsys.readouterr().err


def act_on_all(visitor, page, action):
    """Tick every box of the page, and confirm. Returns the page that tells the outcome."""
    boxes = re.findall(r'form="selection" name="([^"]*)"', page.text)
    label = f"{action.capitalize()} the selected jobs"
    question = press(visitor, page, label, action=action, **dict.fromkeys(boxes, "on"))
    run = str(question.url)
    wait_until(lambda: "/bulk/start" in visitor.get(run).text)
    visitor.submit(action_of(visitor.get(run), "/bulk/start"))
    wait_until(lambda: "/bulk/stop" not in visitor.get(run).text)
    return visitor.get(run)


def test_members_steps_and_waiters_can_be_selected(depot, order, queue):
    jobs, visitor = depot.jobs, visit(depot)
    jobs.batch([jobs.order_plain.step(order()), jobs.order_other.step(order())]).dispatch(id="b")
    done = act_on_all(visitor, visitor.get("batches?id=b&status=pending"), "cancel")
    assert "Cancelled 2 jobs" in text_of(done)
    assert follow(visitor, done, "Back to the list").url.params["status"] == "pending"

    jobs.chain(jobs.order_plain.step(order())).then(jobs.order_label).dispatch(id="c")
    assert "Cancelled 1 job" in text_of(act_on_all(visitor, visitor.get("chains?id=c"), "cancel"))

    push(queue(), ["holder", "first", "second"], "c//key=1")
    claim_all(queue())
    page = follow(visitor, visitor.get("limits"), "2 jobs")
    assert "Deleted 2 jobs" in text_of(act_on_all(visitor, page, "delete"))
    assert queue().record("holder").status is Status.Running
    assert 'class="pick"' not in visit(depot, read_only=True).get("batches?id=b").text


def test_workflows_and_a_gathers_members_can_be_selected(mill):
    handle, visitor = mill.jobs.flows_fickle.dispatch(3), visit(mill)
    mill.jobs.flows_votes.dispatch(1)
    mill.burst("-q", "default")
    page = visitor.get(f"job?id={handle.id}")
    assert "Run now" not in page.text  # it would be refused
    members = follow(visitor, page, "All 3 members")
    assert "Cancelled 3 jobs" in text_of(act_on_all(visitor, members, "cancel"))

    assert "All that match" not in visitor.get("workflows").text  # that would be every job
    page = visitor.get("workflows?name=flows:votes")
    assert "name=flows%3Avotes" in action_of(page, "/bulk/propose")
    assert "Cancelled 1 job" in text_of(act_on_all(visitor, page, "cancel"))


def test_a_workflow_says_that_it_cannot_reach_its_steps(mill, monkeypatch):
    handle = mill.jobs.flows_fickle.dispatch(3)
    mill.burst("-q", "default")
    monkeypatch.setattr(store, "_PATIENCE", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("QUEUE_FAR_URL", f"redis://127.0.0.1:{deaf.getsockname()[1]}")
        page = visit(mill).get(f"job?id={handle.id}")
        assert health_of(page) == "Partial" and "Cannot reach far" in page.text
        patch = "import forj.queues.store; forj.queues.store._PATIENCE = 0"
        shown = mill.start_patched(patch, "job:show", handle.id)
        assert shown.exit_status() == 1 and "the steps of far are unknown" in shown.log
