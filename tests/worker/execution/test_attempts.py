"""What becomes of one job, in a real worker process."""

import json

import pytest

import forj
from forj import Status
from forj.core.records import Header
from forj.drivers.protocol.jobs import NewJob
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


def push_raw(lab, job_id, name, payload, queue="default"):
    queue = lab.queue(queue)
    queue.jobs.push([NewJob(job_id, Header(name), payload)])
    return lab.jobs.step_async.handle(job_id)


@on_durable_stores
@pytest.mark.parametrize("job", ["step_async", "step_sync"])
def test_outcomes(lab, step, job):
    cases = [
        ([], 0, [(1, "succeeded")], None),
        (["error"], 0, [(1, "failed")], "ValueError: it broke"),
        (["error"] * 2, 2, [(1, "retried"), (2, "retried"), (3, "succeeded")], None),
        (["error"] * 2, 1, [(1, "retried"), (2, "failed")], "ValueError: it broke"),
        (["permanent"], 5, [(1, "failed")], "KeyError: 'gone'"),
        (["hopeless"], 5, [(1, "failed")], "Hopeless: listed"),
        (["retry"], 1, [(1, "retried"), (2, "succeeded")], None),
        (["snooze"] * 2, 0, [(1, "snoozed"), (1, "snoozed"), (1, "succeeded")], None),
        (["timeout"], 0, [(1, "failed")], "TimeoutError: its own"),
        (["cancelled"], 0, [(1, "failed")], "CancelledError"),
        (
            ["malformed"],
            1,
            [(1, "failed")],
            "AttributeError: 'Malformed' object has no attribute 'duration'",
        ),
        (["exit"], 0, [(1, "failed")], "SystemExit: 3"),
    ]
    dispatch = getattr(lab.jobs, job).dispatch
    handles = [dispatch(step(raises=raises), retries=retries) for raises, retries, *_ in cases]
    worker = lab.worker("-q", "default")
    for handle, (*_, outcomes, error) in zip(handles, cases, strict=True):
        lab.wait_for_status(handle, Status.Failed if error else Status.Succeeded)
        assert (lab.outcomes(handle), lab.show(handle)["error"]) == (outcomes, error)
    assert worker.stop() == 0
    assert "will retry in 300ms" in worker.log
    assert "in finish" in lab.show(handles[1])["attempts"][0]["traceback"]


def test_a_dispatch_overrides_the_backoff_and_a_burst_waits_only_for_near_retries(lab, step):
    dispatch = lab.jobs.step_async.dispatch
    near = dispatch(step(raises=["retry"]), retries=1)
    far = dispatch(step(raises=["error"]), retries=1, backoff="2m")
    snoozed, delayed = dispatch(step(raises=["long snooze"])), dispatch(step(), delay=30)
    lab.burst()
    assert near.status() is Status.Succeeded
    assert [job.status() for job in (far, snoozed, delayed)] == [Status.Scheduled] * 3


def test_the_context_and_the_log(lab):
    handle = lab.jobs.context_show.dispatch(tenant="acme", metadata={"k": "v"})
    log = lab.burst().stderr
    seen = handle.result().context
    assert 3_500 < seen.pop("seconds_left") <= 3_600
    assert seen == {
        "id": handle.id,
        "name": "context:show",
        "queue": "default",
        "attempt": 1,
        "retries": 2,
        "tenant": "acme",
        "metadata": {"k": "v"},
        "cancelled": False,
    }
    assert "context:show succeeded: queue=default attempt=1/3 duration=" in log
    assert f"context:show {handle.id}: hello\n    \\x1b[31mthere" in log


def test_json_logs_carry_the_context(lab):
    lab.jobs.context_show.dispatch(tenant="acme")
    lines = [json.loads(line) for line in lab.burst("--log-format", "json").stderr.splitlines()]
    own, outcome = (line for line in lines if line.get("job") == "context:show")
    assert (own["own"], own["tenant"], own["queue"]) == (1, "acme", "default")
    assert (outcome["outcome"], outcome["attempt"]) == ("succeeded", 1)


@on_durable_stores
def test_timeouts(lab, step):
    jobs = lab.jobs
    slow = [
        jobs.step_async.dispatch(step(label="async", gate="never"), retries=1),
        jobs.step_sync.dispatch(step(label="sync", gate="never")),
        jobs.stuck_python.dispatch(),
    ]
    unlimited = jobs.step_async.dispatch(step(gate="late"), timeout=0)
    lab.worker("--timeout", "200ms")
    for handle in slow:
        with pytest.raises(forj.JobFailed, match="TimeoutError: the attempt took more than 200ms"):
            handle.result(timeout=30)
    assert lab.outcomes(slow[0]) == [(1, "retried"), (2, "failed")]
    assert "in perform" in lab.show(slow[0])["attempts"][0]["traceback"]
    assert {"cancelled async", "cancelled sync"} <= set(lab.journal())
    lab.open_gate("late")
    assert unlimited.result(timeout=30) == "job"


@on_durable_stores
def test_a_running_job_is_cancelled(lab, step):
    handles = [
        job.dispatch(step(gate="never"), retries=3)
        for job in (lab.jobs.step_async, lab.jobs.step_sync)
    ]
    lab.worker()
    lab.wait_for_note("start job", times=2)
    for handle in handles:
        assert handle.cancel()
    for handle in handles:
        lab.wait_for_status(handle, Status.Cancelled)
        assert lab.outcomes(handle) == [(1, "cancelled")]


def test_a_blocked_loop_times_out_no_neighbour_that_has_finished_or_not_begun(lab, step):
    handles = [
        lab.jobs.step_sync.dispatch(step(), timeout=1),
        lab.jobs.stuck_loop.dispatch(1.5),
        lab.jobs.step_async.dispatch(step(), timeout=1),
    ]
    lab.burst()
    assert [lab.outcomes(handle) for handle in handles] == [[(1, "succeeded")]] * 3


@pytest.mark.parametrize("arguments", [["--burst"], ["--max-jobs", "1"]])
def test_a_hung_handler_does_not_keep_a_finished_worker_alive(lab, arguments):
    handle = lab.jobs.stuck_call.dispatch(timeout="10ms")
    lab.app("worker", *arguments, env={"QUEUE_SHUTDOWN_TIMEOUT": "1h"})
    assert "TimeoutError" in lab.show(handle)["error"]


def test_too_large_a_result_fails_the_job_without_a_retry(lab):
    handle = lab.jobs.text_repeat.dispatch(2**20, retries=3)
    lab.burst()
    assert lab.outcomes(handle) == [(1, "failed")]
    assert "1,048,578 bytes, over the limit of 1,048,576" in lab.show(handle)["error"]


@on_durable_stores
def test_stored_jobs_from_another_build(lab):
    invalid = push_raw(lab, "invalid", "step:async", b'{"label": 5}')
    renamed = push_raw(lab, "renamed", "step:former", b'{"label": "renamed"}')
    unknown = push_raw(lab, "unknown", "from:tomorrow", b"{}")
    moved = push_raw(lab, "moved", "step:high", b'{"label": "moved"}')
    log = lab.burst("-q", "default").stderr
    assert "label: Input should be a valid string" in lab.show(invalid)["error"]
    assert (invalid.status(), renamed.result()) == (Status.Failed, "renamed")
    assert lab.outcomes(unknown)[0] == (1, "deferred")
    assert "ERROR   from:tomorrow is unknown" in log
    assert lab.outcomes(moved) == [(1, "succeeded")]
    assert sorted(line for line in lab.journal() if "start" in line) == [
        "start moved",
        "start renamed",
    ]


def test_secrets_reach_the_handler_and_are_masked_when_shown(lab):
    from lab.models import Login

    login = Login(user="u", password="hunter2")
    handle = lab.jobs.login_echo.dispatch(login)
    lab.burst()
    assert (handle.result(), "password hunter2" in lab.journal()) == (login, True)
    shown = lab.show(handle)
    assert shown["payload"] == shown["result"] == {"user": "u", "password": "**********"}


@on_durable_stores
def test_a_worker_applies_retention(lab, step):
    done, failed = lab.jobs.step_brief.dispatch_many([step(), step(raises=["error"])])
    lab.worker("-q", "brief")
    queue = lab.queue("brief")
    wait_until(lambda: queue.inspector.fetch([done.id]) == [None])
    assert ("end job" in lab.journal(), failed.status()) == (True, Status.Failed)


@on_durable_stores
def test_progress_and_the_cancel_command(depot):
    done, cancelled = depot.jobs.work_report.dispatch_many([None, None])
    assert done.progress() is None
    depot.worker("-q", "default")
    wait_until(lambda: done.progress() == cancelled.progress() == (1, 3))
    assert "asked to stop" in depot.app("job:cancel", cancelled.id).stdout
    depot.wait_for_status(cancelled, Status.Cancelled)
    depot.open_gate("report")
    done.result(timeout=30)
    assert json.loads(depot.app("job:show", done.id, "--json").stdout)["progress"] == {
        "done": 3,
        "total": 3,
    }
    assert "it has already succeeded" in depot.app("job:cancel", done.id, status=1).stderr
