"""A small store in each format, with a job in every state, which every later forj must open.

`python -m tests.stored.samples` writes the current format's. Once a format has been released, its
files never change.
"""

import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from forj import Backoff
from forj.core.records import Header, compact_json
from forj.drivers import open_driver
from forj.drivers.formats import FORMAT_VERSION
from forj.drivers.protocol.jobs import Lease
from forj.drivers.protocol.journal import Awaited, Delivery, Write
from forj.drivers.urls import parse_url
from forj.messages import SyncMessages
from forj.queues.journals.entries import Call, signal_entry
from tests.drivers.queue import HOUR, QueueUnderTest
from tests.support.postgres import PostgresServer, postgres_program
from tests.support.projects import Project
from tests.support.servers import RedisServer

FOLDER = Path(__file__).parent
FULL_HEADER = Header("login:echo", 2, Backoff(5), 90.0, "acme", {"é": "{x}"}, (("password",),))
FIFTY_YEARS = 50 * 365 * 24 * HOUR
RECORDS = f"""
    import forj
    from lab.models import Login, Step
    from lab.wiring import SyncJobs

    jobs = SyncJobs()
    step, echo, delay = jobs.step_async.step, jobs.login_echo, {FIFTY_YEARS // 1_000}
    early, late = step(Step(label="early")), step(Step(label="late"), delay=delay)
    jobs.batch([early, late], then=step(Step(label="then"))).dispatch(id="half done")
    first = echo.step(Login(user="late", password="hunter3"), delay=delay)
    jobs.chain(first).then(echo).dispatch(id="waiting chain")
    monthly = forj.Cron("0 8 1 * *", tz="Asia/Tokyo")
    jobs.schedules.set("monthly", monthly, step(Step(label="tick"), tenant="acme"))
    jobs.schedules.pause("monthly")
"""


def add_records(url, scratch):
    """A batch that a worker has begun, a chain and a run-time schedule."""
    root = scratch / "lab"
    shutil.copytree(FOLDER.parent / "apps/lab", root)
    lab = Project(root, scratch).generate()
    lab.env |= {"QUEUE_URL": url, "LAB_FOLDER": str(scratch)}
    lab.python(RECORDS)
    lab.app("worker", "--burst", "-q", "default")


def fill(url):
    """Each job is named for its state. Short delays and leases are long over when a test reads."""
    with tempfile.TemporaryDirectory() as scratch:
        add_records(url, Path(scratch))
    queue = QueueUnderTest(open_driver(parse_url(url, "the URL", FOLDER)), "lab.default")

    def push(id, **options):
        payload = compact_json({"label": id}).encode()
        queue.push(id, header=Header("step:async", retries=1), payload=payload, **options)

    push("suspect")
    queue.claim(lease=0)
    queue.claim(lease=0)
    error = compact_json({"error": "ValueError: it broke", "traceback": "Traceback: here"})
    for id, outcome, options in [
        ("succeeded", "succeeded", {"result": b'"done"'}),
        ("failed", "failed", {"detail": error}),
        ("retrying", "retried", {"detail": error, "delay": 2_000}),
        ("snoozed", "snoozed", {"delay": 2_000}),
    ]:
        push(id)
        queue.claim()
        queue.settle(id, outcome, **options)
    following = [["chained", Header("context:show").encoded.decode(), 50, 0, 0]]
    queue.push(
        "relaying",
        header=Header("stuck:python", follow_up={"chain": following}),
        controls="relay=0",
    )
    queue.claim()
    queue.settle("relaying", "succeeded")
    for id, controls in [("running", "c//key=1,r/1/acme/smtp=1"), ("cancelling", "")]:
        push(id, controls=controls)
        queue.claim(lease=2_000)
    queue.jobs.renew([Lease("running", queue.tokens["running"], "1/3")], 2_000)
    push("suspended")
    queue.claim()
    call = Call("sleep", "nap", duration=FIFTY_YEARS)
    journals = queue.driver.journals(queue.name)
    journals.write([Write("suspended", queue.tokens["suspended"], [call.entry()])])
    journals.deliver([Delivery("suspended", signal_entry("approval", b"true", "1"), True)])
    queue.settle("suspended", "suspended", delay=FIFTY_YEARS, result=Awaited(2, 99).encode())
    push("parked", controls="c//key=1")
    push("cancelled")
    queue.jobs.cancel(["cancelled", "cancelling"])
    push("delayed", delay=FIFTY_YEARS, controls="u/digest=0")
    push("waiting", priority=7)
    queue.push("detailed", header=FULL_HEADER, payload=b'{"user":"u","password":"hunter2"}')
    for id, tenant, controls in [
        ("first in line", "acme", "o/acme/key=0"),
        ("second in line", "acme", "o/acme/key=0"),
        ("expiring", "other", "x=1"),
        ("debounced", "other", "d/0/digest=1"),
        ("paused", "paused", ""),
    ]:
        header, payload = Header("step:async", tenant=tenant), compact_json({"label": id}).encode()
        queue.push(id, header=header, payload=payload, controls=controls)
    queue.jobs.set_paused("paused", True)
    queue.driver.close()

    with SyncMessages(url, "lab", visibility_timeout=2) as mq:
        mq.create_queue("orders", max_size=9, max_retries=2, consumer_groups=["audit", "billing"])
        mq.publish_many("orders", ["dead", "in flight", {"é": [1]}], 3, headers={"type": "paid"})
        mq.publish("orders", "delayed", delay_seconds=FIFTY_YEARS / 1_000)
        dead, _ = mq.receive("orders", 2, consumer_group="billing")
        mq.nack("orders", dead.ack_id, requeue=False)


def dump_redis(client):
    def text(raw):
        return raw.decode(errors="surrogateescape")

    readers = {
        b"hash": client.hgetall,
        b"zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
    }
    return {
        key.decode(): {
            text(name): text(value) if isinstance(value, bytes) else int(value)
            for name, value in readers[client.type(key)](key).items()
        }
        for key in client.keys()  # noqa: SIM118
    }


def load_redis(client, sample):
    """A hash has texts, and a sorted set has numbers."""

    def raw(value):
        return value.encode(errors="surrogateescape") if isinstance(value, str) else value

    for key, stored in json.loads(sample.read_text()).items():
        members = {raw(name): raw(value) for name, value in stored.items()}
        if all(isinstance(value, int) for value in members.values()):
            client.zadd(key, members)
        else:
            client.hset(key, mapping=members)


def load_sqlite(path, sample):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(sample.read_text())


def dump_postgres(server):
    """Without pg_dump's comments and psql commands, which differ from run to run."""
    options = ["--schema=forj", "--inserts", "--no-owner", server.url]
    dump = subprocess.check_output([postgres_program("pg_dump"), *options], text=True)
    return re.sub(r"(?m)^(--.*|\\.*|SET (?!check_function_bodies).*)?\n", "", dump)


def main():
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        fill(server.url)
        text = json.dumps(dump_redis(server.client), indent=1, sort_keys=True)
        (FOLDER / f"format-{FORMAT_VERSION}.redis.json").write_text(text + "\n")
        fill(f"sqlite:///{folder}/jobs.db")
        with closing(sqlite3.connect(f"{folder}/jobs.db")) as database:
            text = "\n".join(database.iterdump())
        (FOLDER / f"format-{FORMAT_VERSION}.sqlite.sql").write_text(text + "\n")
    with PostgresServer() as server:
        fill(server.url)
        (FOLDER / f"format-{FORMAT_VERSION}.postgres.sql").write_text(dump_postgres(server))


if __name__ == "__main__":
    main()
