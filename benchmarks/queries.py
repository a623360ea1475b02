"""Times indexed queries with 10,000 and with 1,000,000 stored jobs, and a full scan's memory.

Run it from the repository's root: python -m benchmarks.queries [STORE ...]
"""

import os
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil

from forj.core.records import Header
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.rules import CHUNK_SIZE
from tests.support.postgres import PostgresServer
from tests.support.projects import SHOP, Project
from tests.support.servers import RedisServer

SIZES, TENANTS, RUNS = (10_000, 1_000_000), 100, 25
QUERIES = {
    "by id": "SELECT * FROM jobs WHERE id = '0000004242'",
    "newest 50": (
        "SELECT id, enqueue_time_ms FROM jobs WHERE tenant = 't7' "
        "ORDER BY enqueue_time_ms DESC, id LIMIT 50"
    ),
    "rare value": "SELECT id FROM jobs WHERE array_contains(element_at(metadata, 'env'), 'rare')",
    "tenant_counts": "SELECT * FROM tenant_counts",
}
FULL_SCAN = "SELECT tenant, name, status_kind, count(*) AS jobs FROM jobs GROUP BY ALL"


def fill(queue, start, end):
    def header(tenant, env):
        return Header("bench:job", tenant=f"t{tenant}", metadata={"env": env})

    headers = [header(tenant, "live") for tenant in range(TENANTS)]
    for first in range(start, end, CHUNK_SIZE):
        jobs = [
            NewJob(f"{n:010}", header(0, "rare") if n < 5 else headers[n % TENANTS], b'{"id":1}')
            for n in range(first, first + CHUNK_SIZE)
        ]
        queue.jobs.push(jobs)


def milliseconds(jobs, sql):
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        assert jobs.sql(sql).rows
        times.append((time.perf_counter() - began) * 1_000)
    return median(times)


def full_scan(jobs):
    """Seconds, and the peak MiB of this process and its engine together."""
    own, peak, done = psutil.Process(), [0], threading.Event()
    processes = [own, *(c for c in own.children() if "forj.query.engine" in c.cmdline())]

    def watch():
        while not done.wait(0.05):
            peak[0] = max(peak[0], sum(each.memory_info().rss for each in processes))

    threading.Thread(target=watch).start()
    began = time.perf_counter()
    try:
        assert sum(row["jobs"] for row in jobs.sql(FULL_SCAN, timeout="5m").rows) == SIZES[-1]
    finally:
        done.set()
    return time.perf_counter() - began, peak[0] / 2**20


def measure(store, folder, new_client):
    with ExitStack() as stack:
        url = f"sqlite:///{folder}/jobs.db"
        if store != "sqlite":
            server = RedisServer(folder / store) if store == "redis" else PostgresServer()
            url = stack.enter_context(server).url
        os.environ["QUEUE_URL"] = url
        jobs, times = stack.enter_context(new_client()), []
        for start, end in zip((0, *SIZES), SIZES, strict=False):
            fill(jobs._manager().queue("default"), start, end)
            times.append({name: milliseconds(jobs, sql) for name, sql in QUERIES.items()})
        few, many = times
        for name in QUERIES:
            print(f"{store:9}{name:14}{few[name]:6.1f} ms{many[name]:6.1f} ms", end="")
            print(f"{many[name] / few[name]:6.2f}x")
        print("{:9}full GROUP BY {:6.1f} s {:6.0f} MiB".format(store, *full_scan(jobs)), flush=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        Project(folder, folder).write(SHOP).generate()
        sys.path.insert(0, name)
        from shop.wiring import SyncJobs

        for store in sys.argv[1:] or ("redis", "sqlite", "postgres"):
            measure(store, folder, SyncJobs)


if __name__ == "__main__":
    main()
