"""The measurements. Each takes a rig and a trial, and returns figures by name."""

import json
import os
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import psutil

from benchmarks.stores import cpu_seconds, distant
from forj import Status
from forj.drivers import open_driver
from forj.drivers.protocol.inspection import InState
from forj.drivers.protocol.jobs import Claim, Retention, Settlement
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE, PAUSED
from forj.drivers.urls import parse_url
from forj.queues.heartbeats import WORKERS_KEY
from tests.support.waiting import wait_until

MILLION, BACKLOG_SAMPLE = 1_000_000, 40_000


class Trial(NamedTuple):
    measure: Callable
    library: str
    jobs: int
    concurrency: int = 32
    variant: str = ""  # of the handler, payload or client: see adapters/
    store: str = "redis"
    prepare: Callable | None = None
    flags: tuple[str, ...] = ()  # for forj's worker

    def run(self, rig):
        return self.measure(rig, self, rig.store(self.store, self.prepare), rig.scaled(self.jobs))


def drain(rig, trial, store, jobs):
    """Fills the queue, and times one worker from its first handler call to its last."""
    is_redis = trial.store == "redis"
    empty = is_redis and store.info("used_memory")
    figures = rig.produce(trial, store.url, "fill", jobs)
    if is_redis:
        figures["bytes"] = (store.info("used_memory") - empty) / jobs
    return figures | work(rig, trial, store, jobs)


def work(rig, trial, store, jobs, url=None, **watched):
    with rig.worker(trial, url or store.url, jobs) as (pid, report):
        watched["worker_us"] = pid
        if store.process:
            watched["store_us"] = store.process.pid
        first = report()
        before = {name: cpu_seconds(each) for name, each in watched.items()}
        last = report()
        cpu = {name: (cpu_seconds(watched[name]) - before[name]) / jobs * 1e6 for name in watched}
        return {"jobs_s": (jobs - 1) / (last - first), "mib": _mib(pid), **cpu}


def drain_and_forget(rig, trial, store, jobs):
    """So that every run finds the same million, and nothing that an earlier run has left."""
    figures, driver = drain(rig, trial, store, jobs), open_driver(parse_url(store.url, "", Path()))
    # The killed worker's leases would pile up, in a set that Redis searches from end to end.
    held = driver.inspector("bench.default").browse(InState("running"), (), None, CHUNK_SIZE).items
    endings = [Settlement(job.id, job.token, "succeeded") for job in held]
    driver.jobs("bench.default").exchange(endings, Claim("none", 0, 0))
    while driver.jobs("bench.default").trim(Retention(0, 0, 0)):
        pass
    driver.close()
    return figures


def distant_drain(rig, trial, store, jobs):
    rig.produce(trial, store.url, "fill", jobs)
    with distant(store) as (url, pid, added):
        figures = work(rig, trial, store, jobs, url, proxy_us=pid)
    load = figures["proxy_us"] * figures["jobs_s"] / 1e4
    return figures | {"added_ms": added * 1e3, "proxy_percent": load}


def drain_on_one_core(rig, trial, store, jobs):
    cores = os.sched_getaffinity(0)
    try:
        for pid in (0, store.process.pid):  # the worker inherits ours
            os.sched_setaffinity(pid, {min(cores)})
        return drain(rig, trial, store, jobs)
    finally:
        for pid in (0, store.process.pid):
            os.sched_setaffinity(pid, cores)


def drain_together(rig, trial, store, jobs):
    """Under --processes. The queue is paused until all have started; the store tells the end."""
    rig.produce(trial, store.url, "fill", jobs)
    with closing(open_driver(parse_url(store.url, "", Path()))) as driver:
        entries, inspector = driver.kv("bench.default"), driver.inspector("bench.default")
        entries.swap(Swap(PAUSED, None, "yes"))
        with rig.worker(trial, store.url, 0):
            processes = int(trial.flags[-1])
            wait_until(lambda: len(json.loads(entries.get(WORKERS_KEY).value or "{}")) == processes)
            entries.swap(Swap(PAUSED, "yes", None))

            def reach(count):
                give_up_at = time.monotonic() + 120
                while (done := inspector.stats().counts[Status.Succeeded]) < count:
                    assert time.monotonic() < give_up_at, f"only {done} jobs have run"
                    time.sleep(0.02)
                return done, time.monotonic(), store.process and cpu_seconds(store.process.pid)

            (early, began, cpu_before), (_, ended, cpu_after) = reach(jobs // 20), reach(jobs)
    figures = {"jobs_s": (jobs - early) / (ended - began)}
    if store.process:
        figures["store_us"] = (cpu_after - cpu_before) / (jobs - early) * 1e6
    return figures


def producing(action):
    return lambda rig, trial, store, jobs: rig.produce(trial, store.url, action, jobs)


def pickup(rig, trial, store, jobs):
    """From just before a dispatch to its handler's start, with jobs 10 ms apart."""
    rig.produce(trial, store.url, "ping", 1)
    with rig.worker(trial, store.url, 0) as (_, report):
        report()
        rig.produce(trial, store.url, "ping", jobs + 1)
        _, *waits = (report() * 1e3 for _ in range(jobs + 1))  # the first had to connect
    return {"p50_ms": median(waits), "p99_ms": quantiles(waits, n=100, method="inclusive")[-1]}


def idle(rig, trial, store, milliseconds):
    """A round trip is counted as one read by Redis."""
    rig.produce(trial, store.url, "ping", 1)
    with rig.worker(trial, store.url, 0) as (pid, report):
        report()
        time.sleep(0.5)
        before = store.info("total_reads_processed")
        time.sleep(milliseconds / 1e3)
        trips = store.info("total_reads_processed") - before - 1  # one was this question
        return {"mib": _mib(pid), "trips_s": trips / milliseconds * 1e3}


def million_waiting(rig, store):
    count = rig.scaled(MILLION)
    rig.produce(Trial(work, "forj", count), store.url, "fill", count)


def million_delayed(rig, store):
    count = rig.scaled(MILLION)
    rig.produce(Trial(work, "forj", count, variant="delayed"), store.url, "fill", count)


def million_passed(rig, store):
    lot = Trial(drain, "forj", MILLION // 4, 512, store="postgres")
    for _ in range(4):
        drain(rig, lot, store, rig.scaled(lot.jobs))


def past_retention(rig, store):
    """Leaves too many finished jobs, older than the two leases that would spare them."""
    lot = Trial(drain, "forj", 400_000, 256)
    drain(rig, lot, store, rig.scaled(lot.jobs))
    time.sleep(60 * min(rig.scale, 1))


def _mib(pid):
    """With all that it has started. Pages that processes share count for each."""
    root = psutil.Process(pid)
    return sum(each.memory_info().rss for each in (root, *root.children(recursive=True))) / 2**20
