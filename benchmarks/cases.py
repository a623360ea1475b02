"""What is compared with what."""

from typing import NamedTuple

from benchmarks import trials
from benchmarks.trials import BACKLOG_SAMPLE, Trial, distant_drain, drain, idle, pickup


class Row(NamedTuple):
    """One trial's figure, against the best of the trials whose labels begin with `against`."""

    title: str
    subject: str
    metric: str
    against: tuple[str, ...] = ()
    against_metric: str | None = None


class Case(NamedTuple):
    trials: dict[str, Trial]  # in the order of a round, with forj among its peers
    rows: list[Row]


def _at(measure, library, jobs, *levels, **options):
    return {f"{library} at {n}": Trial(measure, library, jobs, n, **options) for n in levels}


PEERS = ("dramatiq", "huey", "taskiq", "chasquimq", "pgqueuer", "awa", "dbos")
FORJ = Trial(drain, "forj", BACKLOG_SAMPLE)
CHASQUIMQ = _at(drain, "chasquimq", 30_000, 32)
STORES = (
    ("redis", "Redis", 40_000),
    ("sqlite", "SQLite", 30_000),
    ("postgres", "Postgres", 15_000),
)
QUIET = ("--log-level", "warning")
single, concurrent, fill, messages = map(
    trials.producing, ("single", "concurrent", "fill", "messages")
)
REALISTIC, SQLITE, POSTGRES = {"variant": "realistic"}, {"store": "sqlite"}, {"store": "postgres"}
BESIDE = FORJ._replace(measure=trials.drain_and_forget)
FRESH = Trial(drain, "forj", 30_000, **POSTGRES)

# These have trials in common, which run once when several of them are chosen.
TOGETHER = ("drain", "retention", "limits", "tls", "messages")

CASES = {
    "drain": Case(
        {
            **_at(drain, "huey", 5_000, 1),
            "forj, warnings": FORJ._replace(flags=QUIET),
            **CHASQUIMQ,
            "forj": FORJ,
            **_at(drain, "chasquimq", 30_000, 256),
            "forj, sync": Trial(drain, "forj", 30_000, variant="sync"),
            **_at(drain, "dramatiq", 5_000, 4),
        },
        [
            Row("Redis drain", "forj", "jobs_s", PEERS),
            Row("Redis drain, logging only warnings", "forj, warnings", "jobs_s", PEERS),
            Row("Redis drain, def handler", "forj, sync", "jobs_s", PEERS),
            Row("Redis drain, against pure Python", "forj", "jobs_s", ("huey", "dramatiq")),
            Row("Redis bulk dispatch", "forj", "dispatch_s", PEERS),
            Row("Redis memory for a waiting job", "forj", "bytes", PEERS),
            Row("Busy worker's memory", "forj", "mib", ("chasquimq",)),
        ],
    ),
    "retention": Case(
        {**CHASQUIMQ, "forj": FORJ._replace(prepare=trials.past_retention)},
        [Row("Redis drain, with retention at work", "forj", "jobs_s", PEERS)],
    ),
    "limits": Case(
        {
            "forj, keys in turn": Trial(drain, "forj", 30_000, variant="keys in turn"),
            "forj's drain": FORJ,
            "forj, key by key": Trial(drain, "forj", 30_000, variant="key by key"),
        },
        [
            Row(f"Concurrency limit, {order}", f"forj, {order}", "jobs_s", ("forj's",))
            for order in ("keys in turn", "key by key")
        ],
    ),
    "tls": Case(
        {"forj's drain": FORJ, "TLS": FORJ._replace(store="redis, TLS")},
        [Row("Redis drain over TLS", "TLS", "jobs_s", ("forj's",))],
    ),
    "tenants": Case(
        {
            f"{store}, {variant or 'plain'}": Trial(
                drain, "forj", jobs, variant=variant, store=store
            )
            for store, _, jobs in STORES
            for variant in ("100 tenants", "")
        },
        [
            Row(
                f"{title} drain over 100 tenants",
                f"{store}, 100 tenants",
                "jobs_s",
                (f"{store}, plain",),
            )
            for store, title, _ in STORES
        ],
    ),
    "batch": Case(
        {
            f"{store}, {variant or 'plain'}": Trial(
                drain, "forj", jobs, variant=variant, store=store
            )
            for store, _, jobs in STORES
            for variant in ("batch", "")
        },
        [
            Row(f"{title} drain of a batch", f"{store}, batch", "jobs_s", (f"{store}, plain",))
            for store, title, _ in STORES
        ],
    ),
    "messages": Case(
        {"forj's drain": FORJ, "messages": Trial(messages, "forj", 20_000)},
        [
            Row(f"Messages: {title}", "messages", metric, ("forj",), "jobs_s")
            for title, metric in (
                ("publish, receive and ack", "cycle_s"),
                ("publish", "publish_s"),
                ("receive and ack", "consume_s"),
            )
        ],
    ),
    "realistic": Case(
        {
            "forj": Trial(drain, "forj", 20_000, 256, **REALISTIC),
            **_at(drain, "chasquimq", 20_000, 256, **REALISTIC),
        },
        [Row("5 ms of I/O, 2 KB, concurrency 256", "forj", "jobs_s", PEERS)],
    ),
    "proxy": Case(
        {
            **_at(distant_drain, "forj", 20_000, 32, 256),
            **_at(distant_drain, "chasquimq", 20_000, 32, 256),
        },
        [
            Row("Redis 1 ms away, concurrency 32", "forj at 32", "jobs_s", ("chasquimq at 32",)),
            Row("Redis 1 ms away, concurrency 256", "forj at 256", "jobs_s", ("chasquimq at 256",)),
            Row("Round trip that the proxy adds", "forj at 32", "added_ms"),
        ],
    ),
    "sqlite": Case(
        {
            **_at(drain, "huey", 3_000, 1, **SQLITE),
            "forj": Trial(drain, "forj", 30_000, **SQLITE),
            **_at(drain, "huey", 3_000, 4, **SQLITE),
            "matched huey": Trial(drain, "huey", 6_000, 1, "matched", **SQLITE),
            "forj, single": Trial(single, "forj", 2_000, **SQLITE),
        },
        [
            Row("SQLite drain", "forj", "jobs_s", PEERS),
            Row("SQLite drain, huey syncing as forj does", "forj", "jobs_s", ("matched",)),
            Row("SQLite, one dispatch at a time", "forj, single", "dispatch_s", PEERS),
        ],
    ),
    "postgres": Case(
        {
            "forj at 32": FRESH,
            **_at(drain, "pgqueuer", 8_000, 32, **POSTGRES),
            **_at(drain, "forj", 20_000, 512, **POSTGRES),
            **_at(drain, "pgqueuer", 20_000, 512, **POSTGRES),
            "awa": Trial(fill, "awa", 20_000, **POSTGRES),
        },
        [
            Row("Postgres drain, concurrency 32", "forj at 32", "jobs_s", ("pgqueuer at 32",)),
            Row("Postgres drain, concurrency 512", "forj at 512", "jobs_s", ("pgqueuer at 512",)),
            Row("Postgres bulk dispatch", "forj at 512", "dispatch_s", ("awa",)),
            Row("Postgres bulk dispatch", "forj at 512", "dispatch_s", ("pgqueuer",)),
        ],
    ),
    "workflows": Case(
        {
            **_at(drain, "dbos", 500, 32, **POSTGRES),
            **_at(drain, "forj", 1_500, 32, 256, variant="workflow", **POSTGRES),
            **_at(drain, "dbos", 1_500, 256, **POSTGRES),
        },
        [
            Row(
                f"Three-step workflows on Postgres, concurrency {n}",
                f"forj at {n}",
                "jobs_s",
                (f"dbos at {n}",),
            )
            for n in (32, 256)
        ],
    ),
    "processes": Case(
        {
            f"{title} with {count}": Trial(
                trials.drain_together, "forj", jobs, store=store, flags=("--processes", str(count))
            )
            for store, title, jobs in STORES
            for count in (1, 2, 4)
        },
        [
            Row(
                f"{title} drain, {n} processes", f"{title} with {n}", "jobs_s", (f"{title} with 1",)
            )
            for _, title, _ in STORES
            for n in (2, 4)
        ],
    ),
    "core": Case(
        {
            library: Trial(trials.drain_on_one_core, library, 30_000)
            for library in ("chasquimq", "forj")
        },
        [Row("Redis drain, with Redis on the worker's core", "forj", "jobs_s", PEERS)],
    ),
    "replica": Case(
        {
            "no replica": Trial(single, "forj", 4_000),
            "replica": Trial(single, "forj", 4_000, store="redis, replicated"),
            "in bulk, no replica": Trial(fill, "forj", 30_000),
            "in bulk, replica": Trial(fill, "forj", 30_000, store="redis, replicated"),
        },
        [
            Row("One dispatch at a time, with a replica", "replica", "dispatch_s", ("no replica",)),
            Row(
                "Bulk dispatch, with a replica", "in bulk, replica", "dispatch_s", ("in bulk, no",)
            ),
        ],
    ),
    "dispatch": Case(
        {
            "huey": Trial(single, "huey", 4_000),
            "forj": Trial(single, "forj", 4_000),
            "chasquimq, async": Trial(single, "chasquimq", 4_000),
            "forj, 64 coroutines": Trial(concurrent, "forj", 20_000, variant="async client"),
            "chasquimq, 64 coroutines": Trial(concurrent, "chasquimq", 20_000),
            "forj, async": Trial(single, "forj", 4_000, variant="async client"),
        },
        [
            Row("One dispatch at a time", "forj", "dispatch_s", ("huey",)),
            Row("One awaited dispatch at a time", "forj, async", "dispatch_s", ("chasquimq, a",)),
            Row(
                "64 coroutines dispatching", "forj, 64 coroutines", "dispatch_s", ("chasquimq, 64",)
            ),
        ],
    ),
    "pickup": Case(
        {
            "chasquimq": Trial(pickup, "chasquimq", 500),
            "taskiq": Trial(pickup, "taskiq", 500),
            "forj": Trial(pickup, "forj", 500),
            "huey": Trial(pickup, "huey", 500, 4),
        },
        [
            Row(f"Pick-up, {rank}", "forj", f"{rank}_ms", (peer,))
            for peer in ("chasquimq", "taskiq", "huey")
            for rank in ("p50", "p99")
        ],
    ),
    "idle": Case(
        {
            "forj": Trial(idle, "forj", 5_000),
            **_at(idle, "dramatiq", 100, 4),
            **_at(idle, "huey", 100, 4),
        },
        [
            Row("Idle worker's memory", "forj", "mib", PEERS),
            Row("Idle worker's round trips", "forj", "trips_s"),
        ],
    ),
    "backlog": Case(
        {
            "a million waiting": BESIDE._replace(prepare=trials.million_waiting),
            "forj with 40,000": FORJ,
            "a million delayed": BESIDE._replace(prepare=trials.million_delayed),
        },
        [
            Row(f"{title} 1,000,000 {state}", f"a million {state}", metric, ("forj",))
            for title, metric in (("Drain with", "jobs_s"), ("Memory with", "mib"))
            for state in ("waiting", "delayed")
        ],
    ),
    "aged": Case(
        {"aged": FRESH._replace(prepare=trials.million_passed), "forj, fresh": FRESH},
        [Row("Postgres drain after 1,000,000 jobs", "aged", "jobs_s", ("forj",))],
    ),
}
