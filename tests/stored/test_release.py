"""An upgrade from the released forj itself, which is taken from git's history."""

import json
import subprocess

import pytest

from forj import Status
from forj.core.durations import now_millis
from forj.core.records import timestamp
from forj.messages import SyncMessages
from tests.support.projects import REPOSITORY, Project
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

RELEASE = "7f2d3ec"
APP = "tests/controls/app"
QUEUES = ("-q", "default", "-q", "other")

PRELUDE = """
import json
import forj
from depot.jobs import Customer, Order
from depot.wiring import SyncJobs
from forj.messages import SyncMessages
jobs = SyncJobs()
"""
FILL = """
plain = jobs.order_plain
plain.dispatch(Order(label="done"), id="done").result(timeout=30)
plain.dispatch(Order(label="failed", fails_until="go"), id="failed")
plain.dispatch(Order(label="retry", fails_until="go"), id="retry", retries=1, backoff="1h")
plain.dispatch(Order(label="later"), id="later", delay="1h", tenant="acme", metadata={"k": "v"})
plain.dispatch(Order(), id="cancelled", delay="1h").cancel()
for label in ("holder", "parked"):
    jobs.order_limited.dispatch(Order(label=label, gate="go"), id=label)
jobs.order_whole.dispatch(Order(label="unique"), id="unique", delay="1h")
jobs.order_windowed.dispatch(Order(label="window"), id="window")
jobs.chain(plain.step(Order(label="link", gate="go"))).then(jobs.order_other).dispatch()
members = [plain.step(Order(label="early")), plain.step(Order(label="late", gate="go"))]
jobs.batch(members, then=jobs.order_other.step(Order(label="then"))).dispatch()
with SyncMessages(app="depot") as mq:
    mq.create_queue("orders", consumer_groups=["audit", "billing"])
    mq.publish_many("orders", [1, 2])
"""
TWINS = """
unique = jobs.order_whole.dispatch(Order(label="unique"))
window = jobs.order_windowed.dispatch(Order(label="other"))
chosen = jobs.order_plain.dispatch(Order(), id="done")
assert [(h.id, h.duplicate) for h in (unique, window, chosen)] == [
    ("unique", True), ("window", True), ("done", True)
]
assert chosen.result().label == "done"
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "-C", REPOSITORY, "archive", RELEASE, "forj", "templates", APP]
    archive = subprocess.run(command, capture_output=True, check=False)
    assert not archive.returncode, f"{archive.stderr}; in a shallow clone: git fetch --unshallow"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    app = Project(folder / APP, folder)
    app.forj("generate", env={"PYTHONPATH": str(folder)})
    return folder


class Deployment(Project):
    """The app as the release generated it. It runs on this forj, or with `old` on that one."""

    def __init__(self, release, scratch, store_url):
        super().__init__(release / APP, scratch)
        self.env |= {"QUEUE_URL": store_url, "LAB_FOLDER": str(scratch), "QUEUE_LEASE": "2s"}
        self.old = {"PYTHONPATH": str(release)}

    def journal(self):
        return (self.scratch / "journal").read_text().splitlines()

    def status(self, job_id):
        return json.loads(self.app("job:show", job_id, "--json").stdout)["status"]

    def ticks(self):
        return [line for line in self.journal() if line.startswith("tick")]


@pytest.fixture
def app(release, tmp_path, store_url):
    (tmp_path / "journal").touch()
    deployment = Deployment(release, tmp_path, store_url)
    yield deployment
    deployment.close()


@on_durable_stores
def test_everything_comes_through_an_upgrade_under_a_running_release(app, store_url):
    old_worker = app.worker(env=app.old)
    app.python(PRELUDE + FILL, env=app.old)
    started = {"start holder", "start link", "start late", "end early", "end retry", "end failed"}
    wait_until(lambda: started <= set(app.journal()) and app.ticks(), app.journal)

    app.app("queue:list")
    refusal = app.python(PRELUDE + TWINS, status=1).stderr
    assert "is in format 1" in refusal
    assert "queue:migrate" in refusal
    ticks = len(app.ticks())
    wait_until(lambda: len(app.ticks()) > ticks)  # neither has disturbed it

    migrated_at = timestamp(now_millis())
    app.app("queue:migrate")
    assert old_worker.exit_status() == 2
    assert "was written by a newer forj (format 2" in old_worker.log
    assert "written by a newer forj" in app.python(PRELUDE + TWINS, env=app.old, status=1).stderr

    app.python(PRELUDE + TWINS)
    ticks, worker = len(app.ticks()), app.worker()
    wait_until(lambda: app.journal().count("start holder") == 2)
    assert "start parked" not in app.journal()
    (app.scratch / "gate-go").touch()
    wait_until(lambda: {"end parked", "end then"} <= set(app.journal()), app.journal)
    wait_until(lambda: app.journal().count("end link") == 2 and len(app.ticks()) > ticks + 20)
    (app.scratch / "gate-slow").touch()
    assert worker.stop() == 0

    assert {id: app.status(id) for id in ("holder", "failed", "retry", "later", "cancelled")} == {
        "holder": Status.Succeeded,
        "failed": Status.Failed,
        "retry": Status.Scheduled,
        "later": Status.Scheduled,
        "cancelled": Status.Cancelled,
    }
    assert [app.journal().count(f"end {label}") for label in ("done", "early", "then")] == [1] * 3
    (batch,) = json.loads(app.app("batch:list", "--json").stdout)["batches"]
    assert batch["created_at"] < migrated_at
    found = app.app("query", "SELECT id FROM jobs WHERE tenant = 'acme'", "--json").stdout
    assert "later" in found
    with SyncMessages(store_url, "depot") as mq:
        for group in ("audit", "billing"):
            assert [m.body for m in mq.receive("orders", 9, consumer_group=group)] == [1, 2]


def test_the_default_sqlite_file_needs_no_command_once_the_release_has_stopped(app):
    app.app("job:dispatch", "order:plain", "--payload", '{"label": "old"}', env=app.old)
    app.app("worker", "--burst", *QUEUES)
    assert app.journal() == ["start old", "end old"]
