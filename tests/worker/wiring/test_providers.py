"""Providers and services, through a worker's life."""

import signal

import pytest

from forj import Status


def test_only_the_needed_providers_open_before_the_first_job_and_close_in_reverse(lab, step):
    lab.jobs.step_high.dispatch_many([step()] * 2)
    lab.burst("-q", "high", "-c", "1")
    work = ["start job", "end job"] * 2
    assert lab.journal() == ["open config", "open pool", *work, "close pool", "close config"]


@pytest.mark.parametrize("job", ["scoped_sync", "scoped_async"])
def test_job_scoped_providers_see_the_outcome_and_cannot_hide_it(lab, step, job):
    good, bad = getattr(lab.jobs, job).dispatch_many([step(), step(raises=["error"])])
    lab.burst("-q", "high", "-c", "1")
    assert good.result() is True
    assert lab.show(bad)["error"] == "ValueError: it broke"
    attempts = ["end job", "span ends", "commit", "span saw it broke", "rollback it broke"]
    assert lab.journal()[2:-2] == attempts


def test_a_failed_commit_fails_the_attempt(lab, step):
    handles = [lab.jobs.scoped_sync.dispatch(step()), lab.jobs.scoped_async.dispatch(step())]
    lab.burst(env={"LAB_FAULT": "commit fails"})
    assert [lab.show(handle)["error"] for handle in handles] == [
        "ConnectionError: commit failed"
    ] * 2


def test_a_provider_that_cannot_open_stops_the_worker_before_any_claim(lab, step):
    handle = lab.jobs.step_async.dispatch(step())
    log = lab.app("worker", env={"LAB_FAULT": "open fails"}, status=1).stderr
    assert "cannot open the providers of the job" in log
    assert "ConnectionError: no database" in log
    assert (lab.outcomes(handle), lab.journal()[-1]) == ([], "close config")


def test_a_signal_ends_a_worker_whose_provider_hangs_while_opening(lab):
    worker = lab.start("worker", env={"LAB_FAULT": "open hangs"})
    lab.wait_for_note("open pool")
    assert (worker.stop(), lab.journal()[-1]) == (0, "close config")


@pytest.mark.parametrize("fault", ["close hangs", "close blocks"])
def test_teardown_is_bounded(lab, fault):
    worker = lab.worker(env={"LAB_FAULT": fault, "APP_SHUTDOWN_TIMEOUT": "200ms"})
    assert worker.stop() == 1
    assert "did not close within 200ms" in worker.log


@pytest.mark.parametrize("command", [["run"], []])
def test_run_hosts_services_beside_the_workers(lab, step, command):
    process = lab.start(*command)
    lab.wait_for_note("service starts")
    handle = lab.jobs.step_async.dispatch(step(gate="go"))
    lab.wait_for_note("start job")
    process.send(signal.SIGTERM)
    process.wait_for("stopping: 1 running")
    lab.open_gate("go")
    assert (process.exit_status(), handle.status()) == (0, Status.Succeeded)
    assert lab.journal()[-5:-3] == ["end job", "service stops"]


@pytest.mark.parametrize(
    ("fault", "error"), [("", "RuntimeError: it broke"), ("cancelled", "Cancel")]
)
def test_a_service_that_fails_ends_the_process(lab, fault, error):
    lab.open_gate("crash service")
    log = lab.app("run", env={"LAB_FAULT": fault}, status=1).stderr
    assert f"the service lab.providers:ticker failed: {error}" in log
    assert lab.journal()[-1] == "close config"


def test_worker_hosts_no_services(lab):
    lab.burst()
    assert "service starts" not in lab.journal()
