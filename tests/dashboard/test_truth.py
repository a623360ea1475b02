"""What the pages and the commands say when they cannot know, or when things have changed."""

import json
import re
import socket

import httpx
import pytest

import forj
from forj import Status
from forj.cli.commands.catalog import COMMANDS
from forj.cli.unknowns import admitting_doubt
from forj.core.errors import Outage
from forj.dashboard.app import PAGES
from forj.ops import outlook
from forj.ops.schedules import ScheduleFilter, list_schedules
from forj.ops.tenants import set_tenant_paused
from forj.queues.heartbeats import Registration
from forj.worker.maintenance.scheduler import fire_due
from tests.dashboard.visiting import health_of, press, visitor_of, words_of
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

STORE_PAGES = ["", "jobs", "failures", "workers", "schedules", "limits", "messages"]


@pytest.fixture
def clock_is_down(depot, monkeypatch):
    """The queue "clock", which has all of the depot's schedules, is in a store that refuses."""
    monkeypatch.setattr("forj.queues.store._PATIENCE", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("QUEUE_CLOCK_URL", f"redis://127.0.0.1:{deaf.getsockname()[1]}")
        yield


def test_with_one_store_down_nothing_is_said_to_be_none(clock_is_down, depot, queue):
    queue().push("a", "b")
    visitor = visitor_of(depot)
    for path, claim in {
        "workers": "No worker is running",
        "schedules": "No job has a schedule",
        "failures": "No failed jobs",
        "jobs?id=x": "No stored job has the id",
        "limits": "No limit is in use",
    }.items():
        page = visitor.get(path)
        assert health_of(page) == "Partial" and claim not in page.text, path
    assert "Unknown for clock" in visitor.get("workers").text
    overview = words_of(visitor.get(""))
    assert "Waiting ≥ 2 Scheduled ? Running ? Failed ?" in overview and "clock Unknown" in overview
    assert "No worker serves other" in visitor.get("workers?queue=other").text
    assert health_of(visitor.get("schedules?queue=clock")) == "Offline"
    assert "Paused other" in press(visitor, visitor.get(""), "Pause other").text


def test_commands_show_what_they_know_and_fail(clock_is_down, depot, queue, fail):
    fail("broken")
    queue().push("a", "b")

    def run(*arguments):
        patch = "import forj.queues.store; forj.queues.store._PATIENCE = 0"
        process = depot.start_patched(patch, *arguments)
        assert process.exit_status() == 1
        return process.log

    listed = run("queue:list")
    assert re.search(r"default +2 ", listed) and re.search(r"clock +\? +\?", listed)
    assert "[" not in run("queue:list", "--json")
    listed = run("schedule:list")
    assert "the schedules of clock are unknown" in listed and "No job has" not in listed
    assert "may have taken effect" in run("queue:pause", "clock")
    assert "the attempts of clock are unknown" in run("job:stats")
    assert "[" not in run("queue:failed", "--json")
    cause = re.search("[0-9a-f]{16}", run("queue:failed", "--groups"))[0]
    listed = run("queue:failed", "--groups", "--cause", cause)
    assert "ValueError: broke" in listed and "the failed jobs of clock are unknown" in listed


@pytest.mark.parametrize("name", [name for name in COMMANDS if ":" in name])
def test_a_command_admits_doubt_unless_it_is_known_not_to_need_to(name):
    reads = "list failed show stats tenants verify schema peek dead_letter queue_stats list_queues"
    say_their_own = ("work", "dispatch", "migrate", "recover")

    def command():
        raise Outage("no answer")

    with pytest.raises(Outage) as raised:
        admitting_doubt(name, command)()
    needs_none = name.partition(":")[2] in (*reads.split(), *say_their_own)
    assert ("may have taken effect" in str(raised.value)) != needs_none


@pytest.fixture
def folder(depot, tmp_path, monkeypatch):
    """Of the SQLite file. It does not exist yet."""
    monkeypatch.setenv("QUEUE_URL", f"sqlite:///{tmp_path}/data/jobs.db")
    return tmp_path / "data"


def test_a_folder_that_is_moved_away_is_missed_and_not_made_again(folder, depot, queue):
    queue().push("a")
    visitor = visitor_of(depot, token="secret")
    page = press(visitor, visitor.get(""), "Sign in", token="secret")
    assert health_of(page) == "Live"
    moved = folder.rename(folder.with_name("moved"))
    for path in STORE_PAGES:
        answer = visitor.get(path)
        assert health_of(answer) == "Offline" and "moved or deleted" in answer.text, path
    refused = press(visitor, page, "Pause default").text
    assert "The store is not there" in refused and "may have taken" not in refused
    assert "moved or deleted" in visitor.get("sql?sql=SELECT+id+FROM+jobs").text
    assert not folder.exists()
    moved.rename(folder)
    assert "Waiting 1" in words_of(visitor.get(""))


def test_a_file_that_another_process_has_made_anew_is_not_taken_for_the_old(folder, depot, queue):
    queue().push("a")
    visitor = visitor_of(depot)
    assert health_of(visitor.get("")) == "Live"
    moved = folder.rename(folder.with_name("moved"))
    queue().push("b")
    for path in STORE_PAGES:
        answer = visitor.get(path)
        assert "has been replaced since this dashboard started" in answer.text, path
    assert health_of(visitor.get("")) == "New store"
    folder.rename(folder.with_name("new"))
    moved.rename(folder)
    assert health_of(visitor.get("")) == "Live"


@pytest.mark.parametrize("command", ["job:dispatch clock:nightly", "message:publish orders 1"])
def test_a_command_that_makes_the_file_says_so_once(folder, depot, command):
    first, second = (depot.app(*command.split()).stderr for _ in range(2))
    assert "begins a new SQLite store" in first and "has been stored" not in first
    assert "begins" not in second


def test_a_store_that_was_never_there_reads_as_that(folder, depot, queue):
    visitor = visitor_of(depot, token="secret")
    page = press(visitor, visitor.get(""), "Sign in", token="secret")
    for path in PAGES:
        assert "or the folder has been moved" in visitor.get(path).text, path
    assert health_of(page) == "No store"
    assert "there is no folder" in press(visitor, page, "Pause default").text
    for command in (
        "queue:list",
        "schedule:list",
        "message:list_queues",
        "about",
        "query SELECT(1)",
    ):
        done = depot.app(*command.split())
        assert "or the folder has been moved" in done.stdout + done.stderr, command
    assert not folder.exists()

    folder.mkdir()
    assert "Nothing has been stored at" in visitor.get("").text
    press(visitor, page, "Sign out")
    assert not list(folder.iterdir())
    queue().push("a")
    assert health_of(press(visitor, visitor.get(""), "Sign in", token="secret")) == "Live"


@on_durable_stores
def test_a_next_run_is_promised_only_if_nothing_is_in_its_way(clock, depot, manager, queue, order):
    def obstacles(**wanted):
        found = list_schedules(manager.settings.app, manager.queues(), ScheduleFilter(**wanted), 9)
        (row,) = found.declared + found.stored
        return row["obstacles"]

    def register(name, **info):
        Registration(manager.queue(name), "worker", 30, lambda: {"stopping": False} | info).renew()

    assert obstacles(name="clock:slow") == [outlook.NO_WORKER]
    for info in ({"stopping": True}, {"fires_schedules": False}):
        register("clock", **info)
        assert obstacles(name="clock:slow") == [outlook.NO_WORKER]
    register("clock")
    assert obstacles(name="clock:slow") == []

    for _ in range(2):
        fire_due([depot.jobs.clock_slow._kind, depot.jobs.clock_tick._kind])
        clock.advance(200)
    visitor = visitor_of(depot)
    visitor.submit("queue/pause?queue=clock")
    assert obstacles(name="clock:slow") == [outlook.QUEUE_PAUSED, outlook.SKIPS]
    assert obstacles(name="clock:tick") == [outlook.QUEUE_PAUSED]
    page = words_of(visitor.get("schedules?name=clock:slow"))
    assert "In doubt" in page and "It will be skipped, unless" in page

    depot.jobs.schedules.set(
        "s", forj.Every("1h"), depot.jobs.order_plain.step(order(), tenant="t")
    )
    register("default")
    set_tenant_paused([manager.queue("default")], "t", True)
    assert obstacles(id="s") == [outlook.TENANT_PAUSED]


def test_the_command_doubts_a_next_run_too(depot):
    done = depot.app("schedule:list")
    assert "(in doubt)" in done.stdout and "and 2 more: no worker of its queue" in done.stderr
    depot.worker("-q", "clock")

    def nightly():
        return json.loads(depot.app("schedule:list", "--job", "clock:nightly", "--json").stdout)[0]

    wait_until(lambda: nightly()["obstacles"] == [])


@on_durable_stores
def test_schedules_are_paused_resumed_and_run_by_their_buttons(depot, queue, order):
    schedules, visitor = depot.jobs.schedules, visitor_of(depot)
    # Its id is a job's name, which a command would take it for.
    schedules.set("clock:slow", forj.Every("1h"), depot.jobs.order_other.step(order(), tenant="t"))
    stored, declared = "schedules?id=+clock:slow", "schedules?name=clock:slow"

    page = press(visitor, visitor.get(declared), "Pause clock:slow")
    assert "Resume clock:slow" in page.text and not schedules.get("clock:slow").paused
    page = press(visitor, press(visitor, page, "Run now clock:slow"), "Run now")
    assert queue("clock").counts() == {Status.Waiting: 1}
    assert "Pause clock:slow" in press(visitor, page, "Resume clock:slow").text

    page = press(visitor, visitor.get(stored), "Pause clock:slow")
    assert schedules.get("clock:slow").paused
    question = press(visitor, page, "Run now clock:slow")
    assert queue("other").counts() == {}
    page = press(visitor, question, "Run now")
    job_id = re.search(r"Dispatched order:other as (\w+)", page.text)[1]
    assert queue("other").record(job_id).header.tenant == "t"
    page = press(visitor, page, "Resume clock:slow")
    assert not schedules.get("clock:slow").paused
    schedules.delete("clock:slow")
    assert press(visitor, page, "Pause clock:slow").status_code == 404


JOBS = """
    import forj

    @forj.job(
        "sales:total",
        retries=2,
        schedule=(
            forj.Every("1h", payload={"days": 1}),
            forj.Every("1d", catch_up=False, overlap=True, payload={"days": 7}),
        ),
    )
    def total(days: int) -> None:
        print("total of", days)
"""


def test_the_pages_follow_forj_generate(shop):
    shop.write({"shop/jobs.py": JOBS}).generate().app("queue:migrate")
    server = shop.start("dashboard", "--port", "0", env={"QUEUE_EMAILS_NAME": "legacy-mail"})
    address = re.search(r"http://\S+", server.wait_for("The dashboard is at").log)[0]
    with httpx.Client(
        base_url=address, trust_env=False, follow_redirects=True, timeout=60
    ) as visitor:
        page = words_of(visitor.get("wiring"))
        assert "Retries 2" in page and "emails legacy-mail" in page
        assert "every 1d, catch_up=False, overlap=True" in page
        schedules = visitor.get("schedules")
        assert "Pause all" in schedules.text
        press(visitor, press(visitor, schedules, "Run now sales:total"), "Run now")
        assert re.findall("total of .", shop.app("worker", "--burst").stdout) == ["total of 1"]

        shop.edit("shop/jobs.py", "retries=2", "retries=5")
        shop.edit("shop/jobs.py", '"1h"', '"2h"')
        shop.edit("shop/jobs.py", "days: int", "days: int, region: str = 'eu'")
        shop.generate()
        page = words_of(visitor.get("wiring"))
        assert "Retries 5" in page and "region string" in page and "generated again" in page
        schedules = visitor.get("schedules")
        assert "every 2h" in schedules.text
        refused = press(visitor, press(visitor, schedules, "Run now sales:total"), "Run now")
        assert "nothing was dispatched" in refused.text and "restart it" in refused.text

        shop.edit("shop/jobs.py", "retries=5", "retries=forj.Env('UNSET_HERE')")
        shop.generate()
        page = words_of(visitor.get("wiring"))
        assert "cannot be read" in page and "UNSET_HERE is not set" in page
