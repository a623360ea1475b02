"""`--metrics-port`: real workers, scraped over loopback."""

import http.client
import json
import os
import signal
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

import forj
from forj.core.records import Header
from forj.drivers.protocol.jobs import Claim, NewJob
from tests.support.servers import RedisServer, free_port
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


class Port:
    def __init__(self):
        self.number = free_port()
        self.flags = ("--metrics-port", str(self.number))

    def get(self, path):
        connection = http.client.HTTPConnection("127.0.0.1", self.number, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def total(self, name, **labels):
        """The sum of the matching series, or None if there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def wait_for(self, name, value, **labels):
        wait_until(lambda: self.total(name, **labels) == value, lambda: self.get("/metrics")[1])

    def health(self):
        return self.get("/healthz")[0], self.get("/readyz")[0]


@pytest.fixture
def port():
    return Port()


def test_a_worker_tells_what_it_has_done_and_what_is_left(lab, step, port):
    queue = lab.queue()
    abandoned = lab.jobs.step_async.dispatch(step())
    queue.jobs.exchange([], Claim("dead/1", 1, 0))
    queue.jobs.push([NewJob("stranger", Header("nobody:knows"), b"null")])
    queue.jobs.push([NewJob("old", Header("step:former"), step().model_dump_json().encode())])
    lab.jobs.step_async.dispatch(step(raises=["error", "error"]), retries=1)
    lab.jobs.step_low.dispatch_many([step(gate="go")] * 3)
    lab.jobs.step_low.dispatch(step(), delay="1h")
    worker = lab.worker(*port.flags, env={"QUEUE_SHUTDOWN_TIMEOUT": "1h"})

    for outcome, count in {"succeeded": 2, "retried": 1, "failed": 1}.items():
        port.wait_for("forj_attempts_total", count, job_name="step:async", outcome=outcome)
    port.wait_for("forj_slots_in_use", 1, queue="low")
    assert abandoned.result(timeout=30) == step().label
    assert port.total("forj_attempts_total", job_name="unknown", outcome="deferred") >= 1
    assert "nobody" not in port.get("/metrics")[1]
    assert port.total("forj_attempts_total", job_name="step:sync", outcome="failed") == 0
    assert port.total("forj_run_seconds_count") == 4
    assert port.total("forj_run_seconds_bucket", le="3600.0") == 4
    assert port.total("forj_wait_seconds_count", queue="default") >= 5
    assert port.total("forj_wait_seconds_sum", queue="default") > 0
    assert port.total("forj_lost_leases_total", queue="default") == 1
    assert port.total("forj_slots", queue="high") == 2
    for status, count in {"waiting": 2, "running": 1, "scheduled": 1, "failed": 0}.items():
        assert port.total("forj_queue_jobs", queue="low", status=status) == count
    assert port.total("forj_queue_oldest_waiting_seconds", queue="low") > 0
    assert port.total("python_info") == 1
    assert (port.health(), port.get("/")[0]) == ((200, 200), 404)

    worker.send(signal.SIGTERM)
    worker.wait_for("stopping: 1 running")
    assert port.health() == (200, 503)
    assert "is stopping" in json.loads(port.get("/readyz")[1])["reason"]
    lab.open_gate("go")
    assert worker.exit_status() == 0


def test_counters_outlive_their_processes_and_gauges_do_not(lab, step, port):
    flags = ("-q", "low", "-q", "default", "-c", "1", "--processes", "2", "--max-jobs", "2")
    held = lab.jobs.process_hold.dispatch(step(gate="never"))
    supervisor = lab.worker(*flags, *port.flags, env={"QUEUE_LEASE": "1h"})
    lab.wait_for_note(f"start {step().label}")
    lab.jobs.step_async.dispatch_many([step()] * 3)  # so the other process is recycled

    port.wait_for("forj_attempts_total", 3)
    port.wait_for("forj_slots", 2, queue="*")
    port.wait_for("forj_slots_in_use", 1)
    assert port.health() == (200, 200)
    assert port.total("forj_queue_jobs", status="running") == 1, lab.show(held)

    (holder,) = [int(line[4:]) for line in lab.journal() if line.startswith("pid ")]
    os.kill(holder, signal.SIGKILL)
    supervisor.wait_for("died of signal 9")
    assert port.total("forj_slots_in_use") == 0
    port.wait_for("forj_worker_processes", 2)
    assert port.total("forj_attempts_total") == port.total("forj_run_seconds_count") == 3
    assert supervisor.stop() == 0


def test_a_scrape_and_the_probes_answer_while_a_store_is_frozen(lab, port, tmp_path):
    with RedisServer(tmp_path) as redis:
        lab.worker(*port.flags, env={"QUEUE_LOW_URL": redis.url})
        port.wait_for("forj_store_up", 1, queue="low")
        redis.freeze()
        try:
            assert port.total("forj_store_up", queue="low") == 0
            assert port.total("forj_queue_jobs", queue="low") is None
            port.wait_for("forj_queue_jobs", 0, queue="high")
            wait_until(lambda: port.health() == (200, 503))
        finally:
            redis.thaw()
        port.wait_for("forj_queue_jobs", 0, queue="low")


@pytest.mark.parametrize("flags", [(), ("--processes", "2")])
def test_a_port_in_use_is_refused_before_any_claim(lab, step, port, flags):
    handle = lab.jobs.step_async.dispatch(step())
    with socket.create_server(("127.0.0.1", port.number)):
        (error,) = lab.burst(*port.flags, *flags, status=2).stderr.splitlines()
    assert f"127.0.0.1:{port.number}: the port is in use" in error
    assert lab.outcomes(handle) == []


def test_a_missing_extra_is_named(lab, port):
    hide = "import sys; sys.modules['prometheus_client'] = None"
    worker = lab.start_patched(hide, "worker", *port.flags)
    assert worker.exit_status() == 2
    assert "prometheus-client>=" in worker.log and "Traceback" not in worker.log


def test_the_skipped_ticks_of_run_time_schedules_are_summed_for_their_job(depot, order, port):
    step = depot.jobs.order_plain.step(order(gate="never"))
    for id in ("first-one", "second-one"):
        depot.jobs.schedules.set(id, forj.Every("100ms"), step)
    depot.worker("-q", "default", *port.flags)
    wait_until(lambda: (port.total("forj_skipped_ticks_total", job_name="order:plain") or 0) > 3)
    assert "first-one" not in port.get("/metrics")[1]


@on_durable_stores
def test_the_queues_are_measured_with_no_worker(lab, step, port):
    server = lab.start("metrics", "--port", str(port.number))
    server.wait_for("/metrics is on")
    port.wait_for("forj_queue_demand", 0)
    lab.jobs.step_low.dispatch_many([step()] * 2)
    lab.jobs.step_low.dispatch(step(), delay="1h")
    lab.jobs.step_high.dispatch(step(), delay="10ms")
    port.wait_for("forj_queue_demand", 2, queue="low")
    port.wait_for("forj_queue_demand", 1, queue="high")
    wait_until(lambda: port.total("forj_queue_oldest_waiting_seconds", queue="low"))
    lab.app("queue:pause", "low")
    port.wait_for("forj_queue_demand", 0, queue="low")
    port.wait_for("forj_queue_jobs", 2, queue="low", status="waiting")
    # Zeros for a worker's own series would be taken for a worker's.
    assert port.total("forj_attempts_total") is port.total("forj_worker_processes") is None
    refused = lab.app("metrics", "--port", str(port.number), status=2).stderr
    assert "its own --port" in refused
    assert (port.health(), server.stop(), lab.journal()) == ((200, 200), 0, [])
