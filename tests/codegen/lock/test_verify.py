import json

from tests.support.stores import on_durable_stores

FILL = """
    from shop.jobs import Welcome
    from shop.wiring import SyncJobs

    job = SyncJobs().emails_welcome
    job.dispatch_many(Welcome(user_id=n) for n in range(1, 500))
    job.dispatch(Welcome(user_id=0), id="zero", delay="1h")
"""


def verify(app, status):
    return json.loads(app.generate().app("queue:verify", "--json", status=status).stdout)


@on_durable_stores
def test_verify_lists_what_this_build_could_not_run(app, store_url):
    app.env["QUEUE_URL"] = store_url
    app.python(FILL)
    assert app.app("queue:verify").stdout == "This build can run all 500 unfinished job(s).\n"
    before = app.app("job:show", "zero", "--json").stdout

    # A validator is invisible to the lock file, but not to the real jobs.
    rule = "def model_post_init(self, _: object) -> None:\n        assert self.user_id, 'no user'"
    app.edit("shop/jobs.py", "user_id: int", f"user_id: int\n\n    {rule}")
    (job,) = verify(app, status=1)["unrunnable"]
    assert (job["id"], job["name"], job["queue"], job["status"]) == (
        "zero",
        "emails:welcome",
        "emails",
        "Scheduled",
    )
    assert "no user" in job["problem"]

    app.edit("shop/jobs.py", "emails:welcome", "emails:hello")
    shown = app.generate().app("queue:verify", status=1)
    assert "no handler has this name or alias" in shown.stdout
    assert "and 450 more" in shown.stdout
    assert "could not run 500 of 500" in shown.stderr
    assert app.app("job:show", "zero", "--json").stdout == before


@on_durable_stores
def test_verify_finds_jobs_in_queues_that_are_gone(app, store_url):
    app.env["QUEUE_URL"] = store_url
    app.python(FILL)
    app.edit("shop/jobs.py", ', queue="emails"', "")
    assert verify(app, status=0)["checked"] == 500

    app.write({"pyproject.toml": '[project]\nname = "shop"\n'})
    unrunnable = verify(app, status=1)["unrunnable"]
    assert (len(unrunnable), unrunnable[0]["queue"]) == (500, "shop.emails")

    app.write({"pyproject.toml": '[tool.forj]\napp = "store"\npackage = "shop"\n'})
    unrunnable = verify(app, status=1)["unrunnable"]
    assert (len(unrunnable), "the app was renamed" in unrunnable[0]["problem"]) == (500, True)
    app.app("queue:verify", "--other-app", "shop")


def test_trouble_with_finished_jobs_is_a_note(app):
    app.app("job:dispatch", "emails:welcome", "--payload", '{"user_id": 1}')
    app.app("worker", "--burst")
    app.edit("shop/jobs.py", "sent: bool", "sent: str")
    assert verify(app, status=0)["notes"] == [
        'this build could not read the result of 1 finished "emails:welcome" job(s)'
    ]


def test_verify_notes_a_stored_field_that_this_build_would_ignore(app):
    app.python(FILL)
    assert verify(app, status=0)["notes"] == []
    app.edit("shop/jobs.py", "user_id: int", "person: int = 0")
    (note,) = verify(app, status=0)["notes"]
    assert note.startswith("""500 unfinished "emails:welcome" job(s) hold 'user_id', which""")

    app.edit("shop/jobs.py", "import forj", "import forj\nimport pydantic")
    aliased = 'person: int = pydantic.Field(0, validation_alias="user_id")'
    app.edit("shop/jobs.py", "person: int = 0", aliased)
    assert verify(app, status=0)["notes"] == []
