"""What is compared with what, and the targets."""

from typing import NamedTuple

from benchmarks import trials
from benchmarks.trials import BACKLOG_SAMPLE, Trial, distant_drain, drain, idle, pickup


class Row(NamedTuple):
    """One trial's figure, against the best of the trials whose labels begin with `against`."""

    title: str
    subject: str
    metric: str
    against: tuple[str, ...] = ()
    target: float | None = None  # for the ratio: a floor for a rate, and a ceiling for a cost
    cap: float | None = None  # for the figure itself
    against_metric: str | None = None


class Case(NamedTuple):
    trials: dict[str, Trial]  # in the order of a round, with forj among its peers
    rows: list[Row]


def _at(measure, library, jobs, *levels, **options):
    return {f"{library} at {n}": Trial(measure, library, jobs, n, **options) for n in levels}


PEERS = ("dramatiq", "huey", "taskiq", "bullmq", "pgqueuer")
FORJ = Trial(drain, "forj", BACKLOG_SAMPLE)
DRAMATIQ, HUEY = _at(drain, "dramatiq", 6_000, 1, 4), _at(drain, "huey", 5_000, 1, 4)
TASKIQ = _at(drain, "taskiq", 4_000, 32)
single, concurrent, fill, messages = map(
    trials.producing, ("single", "concurrent", "fill", "messages")
)
REALISTIC, SQLITE, POSTGRES = {"variant": "realistic"}, {"store": "sqlite"}, {"store": "postgres"}
BESIDE = FORJ._replace(measure=trials.drain_and_forget)
FRESH = Trial(drain, "forj", 30_000, **POSTGRES)

# These have trials in common, which run once when several of them are chosen.
TOGETHER = ("drain", "logging", "retention", "limits", "messages")

CASES = {
    "drain": Case(
        {
            **TASKIQ,
            **_at(drain, "bullmq", 2_500, 128),
            **HUEY,
            "forj": FORJ,
            **DRAMATIQ,
            "forj, sync": Trial(drain, "forj", 20_000, variant="sync"),
        },
        [
            Row("Redis drain, async handler", "forj", "jobs_s", PEERS, 6),
            Row("Redis drain, sync handler", "forj, sync", "jobs_s", PEERS, 2.5),
            Row("Redis memory for a waiting job", "forj", "bytes", PEERS, cap=600),
            Row("Busy worker's memory", "forj", "mib", PEERS),
        ],
    ),
    "logging": Case(
        {**TASKIQ, **HUEY, "forj": FORJ._replace(jobs=20_000, variant="logging"), **DRAMATIQ},
        [Row("Redis drain, with forj's default logging", "forj", "jobs_s", PEERS)],
    ),
    "retention": Case(
        {**TASKIQ, **HUEY, "forj": FORJ._replace(prepare=trials.past_retention), **DRAMATIQ},
        [Row("Redis drain, with retention at work", "forj", "jobs_s", PEERS)],
    ),
    "limits": Case(
        {
            "forj, keys in turn": Trial(drain, "forj", 30_000, variant="keys in turn"),
            **DRAMATIQ,
            "forj, key by key": Trial(drain, "forj", 30_000, variant="key by key"),
        },
        [
            Row("Concurrency limit, keys in turn", "forj, keys in turn", "jobs_s", PEERS),
            Row("Concurrency limit, key by key", "forj, key by key", "jobs_s", PEERS),
        ],
    ),
    "messages": Case(
        {"forj's drain": FORJ, "messages": Trial(messages, "forj", 20_000)},
        [
            Row(f"Messages: {title}", "messages", metric, ("forj",), target, None, "jobs_s")
            for title, metric, target in (
                ("publish, receive and ack", "cycle_s", 0.5),
                ("publish", "publish_s", None),
                ("receive and ack", "consume_s", None),
            )
        ],
    ),
    "realistic": Case(
        {
            **_at(drain, "dramatiq", 4_000, 32, **REALISTIC),
            "forj": Trial(drain, "forj", 20_000, 256, **REALISTIC),
            **_at(drain, "taskiq", 4_000, 256, **REALISTIC),
            **_at(drain, "huey", 4_000, 32, **REALISTIC),
            **_at(drain, "bullmq", 2_500, 256, **REALISTIC),
        },
        [Row("5 ms of I/O, 2 KB, concurrency 256", "forj", "jobs_s", PEERS)],
    ),
    "proxy": Case(
        {
            **_at(distant_drain, "dramatiq", 4_000, 32),
            **_at(distant_drain, "forj", 20_000, 32, 256),
            **_at(distant_drain, "huey", 4_000, 32),
            **_at(distant_drain, "taskiq", 4_000, 64),
            **_at(distant_drain, "bullmq", 2_500, 128),
        },
        [
            Row("Redis 1 ms away, concurrency 32", "forj at 32", "jobs_s", PEERS),
            Row("Redis 1 ms away, concurrency 256", "forj at 256", "jobs_s", PEERS),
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
            Row("SQLite drain", "forj", "jobs_s", PEERS, 5),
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
        },
        [
            Row("Postgres drain, concurrency 32", "forj at 32", "jobs_s", ("pgqueuer at 32",), 1.5),
            Row(
                "Postgres drain, concurrency 512", "forj at 512", "jobs_s", ("pgqueuer at 512",), 1
            ),
            Row("Postgres bulk dispatch", "forj at 512", "dispatch_s", PEERS),
        ],
    ),
    "bulk": Case(
        {"forj": Trial(fill, "forj", 40_000), "bullmq": Trial(fill, "bullmq", 10_000)},
        [Row("Redis bulk dispatch", "forj", "dispatch_s", PEERS, 3)],
    ),
    "dispatch": Case(
        {
            "huey": Trial(single, "huey", 4_000),
            "forj": Trial(single, "forj", 4_000),
            "dramatiq": Trial(single, "dramatiq", 4_000),
            "forj, 64 coroutines": Trial(concurrent, "forj", 20_000, variant="async client"),
            "forj, async": Trial(single, "forj", 4_000, variant="async client"),
        },
        [
            Row("One dispatch at a time", "forj", "dispatch_s", ("dramatiq",), 0.9),
            Row("One dispatch at a time", "forj", "dispatch_s", ("huey",)),
            Row("One awaited dispatch at a time", "forj, async", "dispatch_s", ("dramatiq",), 0.9),
            Row("64 coroutines dispatching", "forj, 64 coroutines", "dispatch_s", ("dramatiq",), 3),
        ],
    ),
    "pickup": Case(
        {
            "taskiq": Trial(pickup, "taskiq", 1_000),
            "forj": Trial(pickup, "forj", 1_000),
            "huey": Trial(pickup, "huey", 1_000, 4),
        },
        [
            Row(f"Pick-up, {rank}", "forj", f"{rank}_ms", (peer,), target)
            for peer, target in (("taskiq", 1.25), ("huey", None))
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
            Row("Idle worker's memory", "forj", "mib", PEERS, cap=65),
            Row("Idle worker's round trips", "forj", "trips_s", cap=5),
        ],
    ),
    "backlog": Case(
        {
            "a million waiting": BESIDE._replace(prepare=trials.million_waiting),
            "forj with 40,000": FORJ,
            "a million delayed": BESIDE._replace(prepare=trials.million_delayed),
        },
        [
            Row(f"{title} 1,000,000 {state}", f"a million {state}", metric, ("forj",), target)
            for title, metric, target in (
                ("Drain with", "jobs_s", 0.8),
                ("Memory with", "mib", 1.1),
            )
            for state in ("waiting", "delayed")
        ],
    ),
    "aged": Case(
        {"aged": FRESH._replace(prepare=trials.million_passed), "forj, fresh": FRESH},
        [Row("Postgres drain after 1,000,000 jobs", "aged", "jobs_s", ("forj",), 0.75)],
    ),
}
