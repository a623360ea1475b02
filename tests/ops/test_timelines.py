"""What the commands and SQL show of workflows, and `job:signal`."""

import json
import re

import pytest

import forj
from forj import Status
from forj.ops import timelines
from forj.ops.filters import JobFilter
from forj.ops.jobs import show_job
from forj.ops.listing import list_jobs
from forj.ops.signals import check_signal
from forj.ops.timelines import StepsPage
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


def shown(mill, handle, **page):
    return show_job(mill.jobs._manager(), handle.id, None, StepsPage(**page))


def waiting(mill, handle, text):
    def is_there():
        job = shown(mill, handle)
        return job if job["waiting"] and text in job["waiting"]["text"] else None

    wait_until(is_there, lambda: str(shown(mill, handle)))
    return is_there()


def rows(mill, sql, **options):
    return [tuple(row.values()) for row in mill.jobs.sql(sql, **options).rows]


def test_an_order_is_followed_and_signalled_from_the_shell(mill):
    mill.worker()
    order = mill.jobs.flows_order.dispatch(["a", "far gated"], 600, id="order 1")
    job = waiting(mill, order, 'for the signal "approval"')
    assert job["due_at"] and job["waiting"]["reason"] == "signal"
    text = mill.app("job:show", order.id).stdout
    assert re.search(r"1 .* run +steps:near +Succeeded +\w{32}", text), text
    assert re.search(r"3 .* wait +approval +Pending +until 2", text)
    assert "job:signal 'order 1' approval [JSON]" in text

    send = "job:signal", order.id, "approval"
    assert mill.app(*send, '{"by": "first"}', "--id", "7").stdout == "Sent.\n"
    assert "came before" in mill.app(*send, '{"by": "again"}', "--id", "7").stdout
    mill.app(*send, "-", input='{"by": "s3cret"}')
    waiting(mill, order, 'for 1 of the 2 steps of "labels"')
    wait_until(lambda: shown(mill, order)["steps"][3]["members"][1]["status"] == "Running")
    text = mill.app("job:show", order.id, "--json").stdout
    job = json.loads(text)
    assert [(step["kind"], step["status"]) for step in job["steps"]] == [
        *[(kind, "Succeeded") for kind in ("run", "sleep", "wait")],
        ("gather", "Pending"),
    ]
    assert [signal["name"] for signal in job["signals"]] == ["approval"]
    assert not re.search("s3cret|CHARGE", text)
    step = show_job(mill.jobs._manager(), job["steps"][3]["members"][1]["id"])
    assert step["workflow"] == {"queue": "default", "id": order.id}
    mill.open_gate("far gated")
    assert order.result(30)[1] == "first"
    assert "has succeeded" in mill.app(*send, '{"by": "late"}', status=1).stderr


def test_a_signal_is_checked_before_it_is_sent(mill):
    race, plain = mill.jobs.flows_race.dispatch(), mill.jobs.steps_double.dispatch(1)
    for handle, name, text, error, message in [
        (race, "aproval", "{}", forj.InvalidOption, 'no signal .*did you mean "approval"'),
        (race, "approval", None, forj.InvalidPayload, "needs a value"),
        (race, "approval", '{"by": 1}', forj.InvalidPayload, "by"),
        (race, "approval", "{", forj.InvalidPayload, "JSON"),
        (race, "veto", "1", forj.InvalidPayload, "veto"),
        (plain, "veto", None, forj.InvalidOption, "is no workflow"),
    ]:
        with pytest.raises(error, match=message):
            check_signal(mill.jobs._manager(), handle.id, None, name, text, None)
    assert check_signal(mill.jobs._manager(), race.id, None, "veto", None, None).send()
    assert shown(mill, race)["signal_count"] == 1
    assert "steps" not in shown(mill, plain)


@on_durable_stores
def test_a_wait_with_no_deadline_has_no_due_time_anywhere(mill):
    mill.worker()
    race = mill.jobs.flows_race.dispatch()
    job = waiting(mill, race, 'for the signal "veto", and for the signal "approval"')
    assert (job["due_at"], job["waiting"]["signals"]) == (None, ["approval", "veto"])
    (listed,) = list_jobs(mill.jobs._manager(), JobFilter(Status.Scheduled), None)["jobs"]
    assert (listed["due_at"], listed["attempts"]) == (None, 0)
    assert rows(mill, "SELECT start_time_ms, wait_reason, wait_key FROM tasks") == [
        (None, "signal", "veto")
    ]
    assert rows(mill, "SELECT next_attempt_starts_after_ms FROM jobs") == [(None,)]
    race.cancel()
    assert {step["status"] for step in shown(mill, race)["steps"]} == {"Abandoned"}


def test_every_call_and_every_member_is_on_some_page(mill, monkeypatch):
    monkeypatch.setattr(timelines, "PAGE_SIZE", 4)
    labels = [*"abcdefgh", "broken"]
    long, fan = mill.jobs.flows_long.dispatch(9), mill.jobs.flows_fan.dispatch(labels, True)
    mill.burst()
    assert [step["key"] for step in shown(mill, long)["steps"]] == ["8"]
    assert [step["position"] for step in shown(mill, long, number=2)["steps"]] == [5, 6, 7, 8]
    assert len(shown(mill, long, is_whole=True)["steps"]) == 9

    (gather,) = shown(mill, fan)["steps"]
    assert gather["counts"] == {
        "total": 9,
        "succeeded": 8,
        "failed": 1,
        "cancelled": 0,
        "pending": 0,
    }
    assert [member["number"] for member in gather["members"]] == [1, 2, 3, 4, 9]
    assert "until it is mended" in gather["members"][-1]["error"]
    pages = [shown(mill, fan, gather=1, number=number)["steps"][0] for number in (1, 2, 3)]
    assert [member["number"] for page in pages for member in page["members"]] == [*range(1, 10)]
    assert "#7" in mill.app("job:show", fan.id, "--gather", "1").stdout
    with pytest.raises(forj.InvalidOption, match="the pages 1 to 3"):
        shown(mill, long, number=4)
    with pytest.raises(forj.InvalidOption, match="call 1 is no gather"):
        shown(mill, long, gather=1)


def test_the_table_of_steps(mill):
    mill.jobs.flows_order.dispatch([], 0, id="order", tenant="acme")
    fan = mill.jobs.flows_fan.dispatch(["a", "far broken"], True, tenant="zeta")
    stuck = mill.jobs.flows_series.dispatch(["gated"])
    mill.worker()
    mill.wait_for_status(mill.jobs.flows_order.handle("order"), Status.Failed)
    fan.result(30)
    (step,) = waiting(mill, stuck, "for the step")["steps"]

    sql = "SELECT position, member, kind, status, job_task_group FROM steps {} ORDER BY 1, 2"
    assert rows(mill, sql.format("WHERE workflow_id = 'order'")) == [
        (1, None, "run", "Succeeded", "default"),
        (2, None, "sleep", "Succeeded", None),
        (3, None, "wait", "TimedOut", None),
        (4, None, "run", "Succeeded", "far"),
    ]
    assert rows(mill, sql.format(""), tenant="zeta") == [
        (1, 1, "gather", "Succeeded", "default"),
        (1, 2, "gather", "Failed", "far"),
    ]
    assert rows(mill, sql.format("WHERE workflow_id = 'order'"), tenant="zeta") == []
    assert "ExactId" in str(rows(mill, "EXPLAIN SELECT * FROM steps WHERE workflow_id = 'order'"))
    joined = "SELECT count(*) FROM steps s JOIN jobs j ON j.id = s.job_id"
    assert rows(mill, joined) == [(5,)]
    assert rows(mill, "SELECT wait_reason, ahead_id FROM tasks") == [("step", step["id"])]
