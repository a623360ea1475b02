"""Statistics for each job's name and each tenant: in ops, the commands and the dashboard."""

import json
import random
from statistics import quantiles

import pytest

from forj.core.records import Header
from forj.dashboard import create_app
from forj.ops import statistics
from forj.ops.statistics import format_roughly, format_share, job_statistics, tenant_backlogs
from forj.queues.throughput import AttemptCounts, read_throughput
from tests.dashboard.test_rules import Visitor
from tests.dashboard.test_tenants import text_of
from tests.drivers.queue import AWKWARD
from tests.support.stores import on_durable_stores, on_every_store

MINUTE = 60_000


@on_every_store
def test_workers_figures_add_up_and_age_out(clock, manager):
    queue, noise = manager.queue("default"), random.Random(1)
    waits = [round(noise.lognormvariate(6, 2)) + 1 for _ in range(2_000)]
    runs = [noise.lognormvariate(-2, 1) for _ in waits]
    workers = [AttemptCounts(), AttemptCounts()]
    for number, (waited, ran) in enumerate(zip(waits, runs, strict=True)):
        workers[number % 2].by_name[AWKWARD].add(waited, ran, has_failed=number < 500)
        if number % 500 > 497:
            workers[number % 2].save(queue)
            clock.advance(2 * MINUTE)

    (found,) = job_statistics([queue], 60)["jobs"]
    assert (found["name"], found["attempts"], found["failure_share"]) == (AWKWARD, 2_000, 0.25)
    assert 2_000 / 65 <= found["per_minute"] <= 2_000 / 60
    for what, seconds in (("wait", [each / 1_000 for each in waits]), ("run", runs)):
        for percent in (50, 95):
            exact = quantiles(seconds, n=100)[percent - 1]
            assert found[f"{what}_p{percent}_s"] == pytest.approx(exact, rel=0.11)
    assert sum(period.succeeded for period in read_throughput(queue)["hour"]) == 1_500

    clock.advance(10 * MINUTE)
    assert job_statistics([queue], 5)["jobs"] == []
    assert job_statistics([queue], 60)["jobs"][0]["attempts"] == 2_000


@on_every_store
def test_a_tenants_oldest_wait_is_found_wherever_its_job_stands(clock, manager, queue, monkeypatch):
    def push(tenant, *ids, **options):
        queue().push(*ids, header=Header("order:plain", tenant=tenant), **options)
        clock.advance(MINUTE)

    push("done", "a")
    worker = queue()
    worker.settle(*worker.claim(), "succeeded")
    push("parked", "b", "c", controls="c/parked/key=1")
    assert queue().claim() == ["b"]
    push(AWKWARD, "d", priority=99)
    push("due", "e", delay=MINUTE)
    push("later", "f", delay=60 * MINUTE)
    push(AWKWARD, *map(str, range(30)), priority=0)
    push(None, "g")

    def shown(**page):
        rows = tenant_backlogs(manager.queues(), **page)["tenants"]
        return [(row["tenant"], row["waiting"], row["oldest_waiting_s"]) for row in rows]

    assert shown() == [(AWKWARD, 31, 300), ("due", 1, 180), ("parked", 1, 360), ("later", 0, None)]
    assert shown(offset=1, limit=2) == shown()[1:3]
    monkeypatch.setattr(statistics, "_PATIENCE", -1)
    rows = tenant_backlogs(manager.queues())["tenants"]
    assert [row["is_exact"] for row in rows] == [False, False, False, True]


@on_durable_stores
def test_the_commands_and_the_page_show_a_real_workers_figures(depot, order):
    depot.jobs.order_plain.dispatch_many([order()] * 3)
    depot.burst()
    for number in range(51):
        depot.jobs.order_plain.dispatch(order(), tenant=f"<t{number:02}>")
    (job,) = json.loads(depot.app("job:stats", "--json").stdout)
    assert (job["name"], job["attempts"], job["failed"]) == ("order:plain", 3, 0)
    assert job["wait_p95_s"] > 0
    assert "1 more, from --offset 50" in depot.app("queue:tenants").stdout

    app = create_app(type(depot.jobs), authorize=lambda request: True)
    visitor = Visitor(app, base_url="http://localhost/")
    first, second = (text_of(visitor.get(f"statistics?offset={n}")) for n in (0, 50))
    assert "order:plain in default 3" in first and "<t49> in default 1" in first
    assert "<t50>" not in first and "<t50> in default 1" in second
    assert visitor.get("statistics?minutes=61").status_code == 400


def test_figures_are_rounded_without_hiding_anything():
    shares = map(format_share, (0, 1e-6, 0.25, 0.99999, 1))
    assert list(shares) == ["0%", "<0.1%", "25.0%", "99.9%", "100%"]
    lengths = map(format_roughly, (0.0004, 0.0123, 1.26, 90.4, 7_290))
    assert list(lengths) == ["<1ms", "12ms", "1.3s", "1m30s", "2h2m"]
