import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from forj import Status
from forj.ops.health import check_health
from forj.worker.health.reports import process_report, supervised_report, verdict
from forj.worker.health.sockets import HealthSocket
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until


@pytest.fixture
def folder(monkeypatch):
    """Not under tmp_path, which is too long for a socket's name."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        monkeypatch.setenv("FORJ_HEALTH_DIR", name)
        yield Path(name)


@pytest.fixture
def app(lab):
    return lab.jobs._manager().settings.app


def wait_for_reason(app, text):
    def reason():
        return check_health(app, timeout=30)["reason"] or "fine"

    wait_until(lambda: text in reason(), lambda: f"{text!r}, not {reason()!r}")
    return check_health(app, timeout=30)


def test_frozen_and_killed_workers_among_several(lab, app, folder):
    high, low = lab.worker("-q", "high"), lab.worker("-q", "low")
    # It reads no setting, so not even a wrong one matters.
    shown = lab.app("health", "--json", "--timeout", "30s", env={"QUEUE_URL": "nonsense"})
    found = json.loads(shown.stdout)
    assert (found["live"], found["ready"], found["reason"]) == (True, True, None)
    assert {each["pid"]: each["queues"] for each in found["processes"]} == {
        high.popen.pid: ["high"],
        low.popen.pid: ["low"],
    }

    lab.freeze(low)
    frozen = lab.app("health", "--live", "--timeout", "500ms", status=1)
    assert "error: not live: pid" in frozen.stderr
    assert f"{low.popen.pid} unknown - not live: gave no answer" in " ".join(frozen.stdout.split())

    low.kill_group()
    assert check_health(app, timeout=30)["ready"]
    assert check_health(app, ["low"], 30)["reason"] == "no worker on this host serves low"
    assert check_health(app, ["high", "low"], 30)["reason"] == "no worker on this host serves low"
    assert high.stop() == 0
    assert len(list(folder.glob("*/*.sock"))) == 1  # the killed one's
    assert "no worker is running" in lab.app("health", "--live", status=1).stderr
    with HealthSocket(app, dict):
        assert [path.name.split("-")[1] for path in folder.glob("*/*")] == [str(os.getpid())]


def test_an_outage_fails_readiness_alone_even_with_every_slot_busy(lab, app, step, tmp_path):
    with RedisServer(tmp_path / "redis", password="hunter2") as server:
        env = {"QUEUE_URL": server.url.replace("//", "//:hunter2@"), "QUEUE_LEASE": "6s"}
        worker = lab.worker("-q", "low", env=env)
        payload = step(label="a", gate="end").model_dump_json()
        lab.app("job:dispatch", "step:low", "--payload", payload, env=env)
        lab.wait_for_note("start a")
        server.kill()
        found = wait_for_reason(
            app, f"cannot use the store at redis://:***@127.0.0.1:{server.port}"
        )
        assert (found["live"], found["ready"]) == (True, False)
        assert "live, not ready" in lab.app("health", "--live", "--timeout", "30s").stdout
        server.start()
        wait_for_reason(app, "fine")
        lab.open_gate("end")
        assert worker.stop() == 0


def test_a_blocked_loop_is_not_live_and_a_drain_is_not_ready(lab, app, step):
    worker = lab.worker(env={"QUEUE_LEASE": "2s", "QUEUE_SHUTDOWN_TIMEOUT": "1m"})
    lab.jobs.stuck_until.dispatch("unblock")
    assert not wait_for_reason(app, "event loop blocked")["live"]
    lab.open_gate("unblock")
    wait_for_reason(app, "fine")

    lab.wait_for_status(lab.jobs.step_async.dispatch(step(label="a", gate="end")), Status.Running)
    lab.wait_for_note("start a")
    worker.send(signal.SIGTERM)
    assert wait_for_reason(app, "is stopping")["live"]
    lab.open_gate("end")
    assert worker.exit_status() == 0


def test_a_worker_that_is_opening_its_providers_is_live_and_not_ready(lab, app):
    lab.start("worker", env={"LAB_FAULT": "open hangs"})
    assert wait_for_reason(app, "is starting")["live"]


def test_a_supervisor_stays_live_while_it_has_no_worker(lab, app):
    supervisor = lab.worker("--processes", "1", "-q", "high")
    by_role = {each["role"]: each for each in check_health(app, timeout=30)["processes"]}
    assert by_role["supervisor"]["pid"] == by_role["worker"]["parent_pid"] == supervisor.popen.pid
    assert supervised_report(app, [by_role["worker"]["pid"]], 30)["ready"]
    assert not supervised_report(app, [], 30)["live"]
    lab.open_gate("no database")
    os.kill(by_role["worker"]["pid"], signal.SIGKILL)
    wait_until(lambda: (found := check_health(app, timeout=30))["live"] and not found["ready"])


def test_one_ready_worker_is_enough_for_its_queue():
    ready = process_report("worker", ["a"])
    draining = process_report("worker", ["a", "b"], unready="is stopping")
    assert verdict([ready, draining], ["a"])["ready"]
    assert not verdict([ready, draining])["ready"]


def test_a_beacon_outlives_a_cleaning_of_its_folder(app, folder):
    with HealthSocket(app, lambda: process_report("worker", ["low"])):
        shutil.rmtree(next(folder.iterdir()))
        assert wait_for_reason(app, "fine")["ready"]
    assert list(folder.glob("*/*")) == []


def test_a_forked_child_that_outlives_its_worker_is_not_taken_for_it(lab, app):
    patch = """
        import os, signal
        from forj.worker.health.presence import Presence

        register = Presence.register
        Presence.register = lambda self: register(self) if os.fork() else signal.pause()
        """
    worker = lab.start_patched(patch, "worker", "-q", "low").wait_for("Waiting for jobs")
    worker.send(signal.SIGKILL)
    worker.exit_status()
    assert check_health(app, timeout=30)["processes"] == []


def test_a_folder_that_cannot_be_written_is_only_a_warning(app, folder, monkeypatch, caplog):
    (folder / "file").touch()
    monkeypatch.setenv("FORJ_HEALTH_DIR", str(folder / "file"))
    with HealthSocket(app, dict):
        assert "set FORJ_HEALTH_DIR" in caplog.text

    monkeypatch.delenv("FORJ_HEALTH_DIR")
    monkeypatch.setattr("forj.worker.health.sockets._FOLDERS", (folder / "file", folder))
    with HealthSocket(app, lambda: process_report("worker", ["low"])):
        assert check_health(app, timeout=30)["ready"]
