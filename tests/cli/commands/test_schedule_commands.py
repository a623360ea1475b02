"""Schedules in a whole project: its commands, its checks and its harness."""

import json

import pytest

JOBS = """
    from datetime import date

    from pydantic import BaseModel, Field

    import forj

    class Digest(BaseModel):
        user: int = Field(gt=0)
        since: date | None = None

    @forj.job("mail:digest", queue="emails", schedule=forj.Every("1d", payload={"user": 1}))
    def digest(payload: Digest, ctx: forj.Context) -> None:
        print("digest", payload.user, ctx.tenant, ctx.metadata.get("seen"))

    @forj.job(
        "sales:total",
        schedule=(
            forj.Cron(forj.Env("DAILY", default="0 6 * * *"), payload={"days": 1}),
            forj.Cron("0 7 * * *", payload={"days": 7, "regions": ("eu",)}),
        ),
    )
    def total(days: int, regions: list[str] | None = None) -> None:
        print("total", days, regions)

    @forj.on_dispatch
    def see(job: forj.Dispatching) -> None:
        job.metadata["seen"] = job.metadata.get("seen", "") + "once"
"""
SET = """
    import forj
    from shop.jobs import Digest
    from shop.wiring import SyncJobs

    jobs = SyncJobs()
    for user in range(2, {end}):
        step = jobs.mail_digest.step(Digest(user=user), tenant=f"t{{user}}")
        jobs.schedules.set(f"<d{{user:02}}>", forj.Cron("0 8 * * *", tz="Asia/Tokyo"), step)
"""


@pytest.fixture
def shop(shop):
    return shop.write({"shop/jobs.py": JOBS}).generate()


def listed(shop, key, *options, **more):
    return [
        each[key]
        for each in json.loads(shop.app("schedule:list", "--json", *options, **more).stdout)
    ]


def test_listing_and_pausing(shop):
    shop.python(SET.format(end=5))
    assert listed(shop, "id") == [None, None, None, "<d02>", "<d03>", "<d04>"]
    assert listed(shop, "id", "--tenant", "t3") == ["<d03>"]
    assert listed(shop, "schedule", "--job", "sales:total", env={"DAILY": "off"}) == [
        "0 7 * * * (UTC)"
    ]
    page = shop.app("schedule:list", "--after", "<d02>", "--limit", "1")
    assert "<d03>  mail:digest  t3" in page.stdout and "--after '<d03>'" in page.stderr

    assert shop.app("schedule:pause", "mail:digest").stdout == "Paused 4 schedule(s).\n"
    shop.app("schedule:resume", "<d03>")
    assert listed(shop, "paused") == [True, False, False, True, False, True]
    assert 'did you mean "sales:total"' in shop.app("schedule:pause", "sales:totl", status=1).stderr


def test_running_and_deleting(shop):
    shop.python(SET.format(end=5))
    shop.app("schedule:run", "<d02>")
    assert len(shop.app("schedule:run", "sales:total").stdout.split()) == 2
    ran = shop.app("worker", "--burst", "--concurrency", "1").stdout
    assert all(line in ran for line in ("digest 2 t2 once", "total 1 None", "total 7 ['eu']"))

    assert "remove it there" in shop.app("schedule:delete", "sales:total", status=2).stderr
    shop.app("schedule:delete", "<d02>")
    assert "Delete 2 schedules" in shop.app("schedule:delete", "mail:digest", status=2).stderr
    shop.app("schedule:delete", "mail:digest", "--force")
    assert listed(shop, "id") == [None] * 3


def test_verify_checks_stored_schedules(shop):
    shop.python(SET.format(end=4))
    shop.edit("shop/jobs.py", '"mail:digest",', '"mail:summary", aliases=("mail:digest",),')
    assert "and 2 stored schedule(s)" in shop.generate().app("queue:verify").stdout
    shop.edit("shop/jobs.py", "gt=0", "lt=3")
    done = shop.app("queue:verify", "--json", status=1)
    (row,) = json.loads(done.stdout)["unrunnable"]
    assert (row["id"], row["status"]) == ("<d03>", "Schedule") and "less than 3" in row["problem"]
    assert "could not fire 1 of 2" in done.stderr
    shop.edit("shop/jobs.py", ' aliases=("mail:digest",),', "")
    assert shop.generate().app("queue:verify", status=1).stdout.count("no handler has") == 2
    assert shop.app("schedule:delete", "mail:digest", "-f").stdout == "Deleted 2 schedule(s).\n"


def test_verify_notes_the_schedules_that_a_moved_job_has_left_behind(shop):
    shop.python(SET.format(end=4))
    shop.edit("shop/jobs.py", ' queue="emails",', "")
    note = '2 schedule(s) of "mail:digest" are still in the queue "emails"'
    assert note in shop.generate().app("queue:verify").stderr
    assert shop.app("schedule:move").stdout == "Moved 2 schedule(s).\n"
    assert set(listed(shop, "queue")) == {"default"}
    assert "schedule:move" not in shop.app("queue:verify").stderr


def test_schedules_in_a_removed_queue_are_found_moved_and_deleted(shop):
    shop.python(SET.format(end=5))
    shop.app("schedule:pause", "<d03>")
    shop.edit("shop/jobs.py", ' queue="emails",', "")
    shop.edit("pyproject.toml", "[tool.forj.queues.emails]\nworkers = 6\n", "")
    shop.generate().python(SET.format(end=3))
    done = shop.app("queue:verify", "--json", status=1)
    rows = json.loads(done.stdout)["unrunnable"]
    assert [row["id"] for row in rows] == ["<d03>", "<d04>"]
    assert 'no queue of this build is "shop.emails"' in rows[0]["problem"]

    assert shop.app("schedule:delete", "<d04>").stdout == "Deleted 1 schedule(s).\n"
    assert shop.app("schedule:move").stdout == "Moved 1 schedule(s).\n"
    assert listed(shop, "id")[3:] == ["<d02>", "<d03>"]
    assert listed(shop, "paused")[3:] == [False, True]
    assert "and 2 stored schedule(s)" in shop.app("queue:verify").stdout
    assert shop.app("schedule:move").stdout == "Moved 0 schedule(s).\n"


def test_a_queue_that_two_urls_lead_to_is_not_taken_for_a_former_one(
    shop, redis_server, monkeypatch
):
    monkeypatch.setenv("QUEUE_URL", redis_server.url)
    monkeypatch.setenv("QUEUE_EMAILS_URL", f"{redis_server.url}?wait_for_replicas=false")
    shop.python(SET.format(end=3))
    moved = shop.app("schedule:move")
    assert listed(shop, "queue", "--tenant", "t2") == ["emails"]
    assert moved.stdout == "Moved 0 schedule(s).\n"


def test_a_debounced_job_gets_no_schedule(shop):
    schedule = 'schedule=forj.Every("1d", payload={"user": 1})'
    shop.edit("shop/jobs.py", schedule, 'debounce=forj.Debounce("5s")')
    assert "is debounced" in shop.generate().python(SET.format(end=3), status=1).stderr


def test_check_validates_declared_payloads_with_the_real_types(shop):
    shop.forj("lock")
    shop.edit("shop/jobs.py", '{"user": 1}', '{"user": 0, "since": "today"}')
    said = shop.generate().forj("check", "--no-mypy", status=1).stderr
    assert all(text in said for text in ("greater than 0", "since: ", "[scheduled-payload]"))


def test_the_harness_fires_them(shop):
    source = """
        import forj
        from shop.jobs import Digest
        from shop.wiring.testing import harness

        with harness() as test:
            jobs = test.sync_jobs
            users = lambda: [each.user for each in test.dispatched(jobs.mail_digest)]
            jobs.schedules.set("s", forj.Every("1h"), jobs.mail_digest.step(Digest(user=5)))
            test.drain(over="1d")
            assert (users().count(5), users().count(1)) == (24, 1)
            assert sorted(each["days"] for each in test.dispatched(jobs.sales_total)) == [1, 7]
            test.advance("5h")
            assert users().count(5) == 25
            jobs.schedules.pause("s")
            test.drain(over="5h")
            jobs.schedules.resume("s")
            test.stop_schedules()
            test.drain(over="365d")
            assert users().count(5) == 25
    """
    assert shop.python(source).stdout.count("digest 5 None once\n") == 25
