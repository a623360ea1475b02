"""The measurements. Each takes a rig and a trial, and returns figures by name."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import psutil

from benchmarks.stores import cpu_seconds, distant
from forj.drivers import open_driver
from forj.drivers.browsing import InState
from forj.drivers.protocol import STEP, Claim, Retention, Settlement
from forj.drivers.urls import parse_url

MILLION, BACKLOG_SAMPLE = 1_000_000, 40_000


class Trial(NamedTuple):
    measure: Callable
    library: str
    jobs: int
    concurrency: int = 32
    variant: str = ""  # of the handler, payload or client: see adapters/
    store: str = "redis"
    prepare: Callable | None = None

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
    held = driver.browse("bench.default", InState("running"), (), None, STEP).items
    endings = [Settlement(job.id, job.token, "succeeded") for job in held]
    driver.exchange("bench.default", endings, Claim("none", 0, 0))
    while driver.trim("bench.default", Retention(0, 0, 0)):
        pass
    driver.close()
    return figures


def distant_drain(rig, trial, store, jobs):
    rig.produce(trial, store.url, "fill", jobs)
    with distant(store) as (url, pid, added):
        figures = work(rig, trial, store, jobs, url, proxy_us=pid)
    load = figures["proxy_us"] * figures["jobs_s"] / 1e4
    return figures | {"added_ms": added * 1e3, "proxy_percent": load}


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
    return psutil.Process(pid).memory_info().rss / 2**20
