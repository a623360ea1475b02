import json
import signal
import sys

import pytest

from forj import Status
from forj.ops.probe import probe
from forj.ops.queues import set_paused
from forj.ops.workers import live_workers
from tests.support.servers import free_port
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


@pytest.fixture
def manager(lab):
    return lab.jobs._manager()


@on_durable_stores
def test_a_probe_names_its_worker_and_leaves_nothing(lab, manager, step):
    worker = lab.worker("-q", "high", "-q", "low")
    found = json.loads(lab.app("probe", "-q", "high", "-q", "low", "--json").stdout)
    assert [(each["queue"], each["outcome"]) for each in found] == [("high", "ran"), ("low", "ran")]
    assert {each["worker"].split(":")[1] for each in found} == {str(worker.popen.pid)}
    assert all(each["ok"] and each["wait_s"] >= 0 and each["run_s"] >= 0 for each in found)
    assert lab.counts("high") == lab.counts("low") == {}

    lab.jobs.step_low.dispatch(step(label="a", gate="never"))
    lab.wait_for_note("start a")
    wait_until(lambda: live_workers(manager.queue("low")))
    set_paused(manager.queue("high"), True)
    failed = lab.app("probe", "--timeout", "200ms", status=1)
    assert "error: default: it has no live worker; start `worker --queue default`" in failed.stderr
    assert "error: high: the queue is paused; `queue:resume high`" in failed.stderr
    assert "error: low: all 1 slot(s) stayed busy" in failed.stderr
    assert lab.counts("default") == lab.counts("high") == {}
    assert lab.counts("low") == {Status.Running: 1}


def test_a_registered_worker_that_takes_nothing_is_named(lab, manager):
    worker = lab.worker("-q", "low")
    (entry,) = wait_until(lambda: live_workers(manager.queue("low")))
    worker.kill_group()
    (found,) = probe(manager, ["low"], timeout=0.05)
    assert (found["ok"], found["outcome"]) == (False, "unclaimed")
    assert entry["name"] in found["cause"]


@on_durable_stores
def test_a_held_probe_that_outlasts_the_drain_is_handed_back(lab):
    worker = lab.worker("-q", "low", env={"QUEUE_SHUTDOWN_TIMEOUT": "0"})
    prober = lab.start("probe", "-q", "low", "--hold", "1h").wait_for("holds the probe for 1h")
    assert f":{worker.popen.pid}:" in prober.log
    assert worker.stop() == 0
    assert prober.exit_status() == 1
    assert "handed back" in prober.log
    assert lab.counts("low") == {}


def test_a_held_probe_that_finishes_in_the_drain(lab, manager):
    worker = lab.worker("-q", "low", env={"QUEUE_SHUTDOWN_TIMEOUT": "1m"})
    (found,) = probe(manager, ["low"], hold=2, on_held=lambda *_: worker.send(signal.SIGTERM))
    assert (found["ok"], found["outcome"]) == (True, "drained")
    assert worker.exit_status() == 0


def test_a_probe_that_is_interrupted_takes_its_jobs_back(lab):
    lab.worker("-q", "low")
    prober = lab.start("probe", "--hold", "1h", "--timeout", "1h").wait_for("holds the probe")
    wait_until(lambda: lab.counts("high") == {Status.Waiting: 1})
    assert "can run all" in lab.app("queue:verify").stdout
    assert prober.stop() != 0
    assert "Traceback" not in prober.log
    assert lab.counts("high") == {}
    wait_until(lambda: lab.counts("low") in ({}, {Status.Cancelled: 1}))


def test_an_unreachable_store_is_one_line(lab):
    port = free_port()
    failed = lab.app("probe", env={"QUEUE_URL": f"redis://:hunter2@127.0.0.1:{port}"}, status=1)
    (line,) = (failed.stdout + failed.stderr).splitlines()
    assert f"redis://:***@127.0.0.1:{port}" in line


def test_a_probe_passes_no_middleware_and_imports_no_handler(shop):
    source = """
        import forj

        @forj.middleware
        async def refuse(ctx: forj.Context, call_next: forj.Next) -> None:
            raise RuntimeError("no job gets past this")
        """
    shop.write({"shop/jobs.py": source}).generate().worker()
    shop.write({"shop/jobs.py": "raise ImportError('half deployed')"})
    shown = shop.run(sys.executable, "-m", "shop.wiring", "probe").stdout
    assert [line.split()[:2] for line in shown.splitlines()[1:]] == [
        ["default", "ran"],
        ["emails", "ran"],
    ]
