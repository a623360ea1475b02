"""The mistakes that other job queues let through to production, each with its message."""

import pytest

pytestmark = pytest.mark.xdist_group("mypy")  # so that they share a warm cache

CALLER = """
    from shop.jobs import Receipt, Welcome
    from shop.wiring import Jobs

    jobs = Jobs()


    async def sign_up():
        handle = await jobs.emails_welcome.dispatch(Welcome(user_id=1), delay="1m")
        receipt: Receipt = await handle.result()
        await jobs.emails_welcome.dispatch(Welcome(user_id=2))
        jobs.chain(jobs.emails_welcome.step(Welcome(user_id=3)))
        return receipt
"""
SECOND_JOB = '@forj.job("{}")\ndef other() -> None: ...\n\n\n@forj.job('


@pytest.fixture
def app(app):
    return app.write({"shop/signup.py": CALLER})


def test_a_sound_project_passes(app):
    assert "all in order" in app.forj("check").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        pytest.param(
            "Welcome(user_id=2)",
            "Receipt(sent=True)",
            'shop/signup.py:10:40: error: Argument 1 to "dispatch" of "Job" has incompatible type '
            '"Receipt"; expected "Welcome"',
            id="wrong payload type",
        ),
        pytest.param(
            "user_id=2",
            "usr_id=2",
            'Unexpected keyword argument "usr_id" for "Welcome"; did you mean "user_id"?',
            id="misspelt field",
        ),
        pytest.param(
            "delay=", "dealy=", 'Unexpected keyword argument "dealy"', id="misspelt option"
        ),
        pytest.param(
            "user_id=3)))",
            "user_id=3))).then(jobs.emails_welcome)",
            'Argument 1 to "then" of "Chain" has incompatible type "Job[Welcome, Receipt]"; '
            'expected "BaseJob[Receipt, ',
            id="chain step that does not accept the result",
        ),
        pytest.param(
            "receipt: Receipt",
            "receipt: int",
            '(expression has type "Receipt", variable has type "int")',
            id="result used as the wrong type",
        ),
        pytest.param(
            "    await jobs", "    jobs", "Are you missing an await?", id="forgotten await"
        ),
    ],
)
def test_a_mistake_at_a_call_even_in_an_untyped_function(app, old, new, message):
    app.edit("shop/signup.py", old, new)
    assert message in app.forj("check", status=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        pytest.param(
            'queue="emails"',
            'queue="emials"',
            'unknown queue "emials" [unknown-queue]\n  help: did you mean "emails"?',
            id="misspelt queue",
        ),
        pytest.param(
            "@forj.job(",
            SECOND_JOB.format("emails:bye"),
            'shop/jobs.py:17:11: error: the job "emails:bye" is not wired, so no worker would run '
            "it [stale-wiring]\n  help: run `forj generate`",
            id="handler that is not wired",
        ),
        pytest.param(
            "@forj.job(",
            SECOND_JOB.format("emails:welcome"),
            'the job name "emails:welcome" is used twice',
            id="one name twice",
        ),
        pytest.param(
            'queue="emails"',
            'queue="emails", schedule=forj.Cron("0 25 * * *")',
            "error: invalid cron expression '0 25 * * *': bad hour [bad-option]",
            id="invalid cron expression",
        ),
        pytest.param("@forj.provider\n", "", "nothing provides Mailer", id="no provider"),
        pytest.param(
            "class Mailer: ...",
            'class Mailer:\n    def __init__(self, other: "Mailer") -> None: ...',
            "Mailer needs itself [provider-cycle]",
            id="provider cycle",
        ),
    ],
)
def test_a_mistake_in_a_declaration(app, old, new, message):
    app.edit("shop/jobs.py", old, new)
    assert message in app.forj("check", status=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        pytest.param(
            "payload: Welcome",
            "payload: Mailer",
            'shop/jobs.py:17:11: error: the payload of "emails:welcome" has a type that JSON '
            "cannot carry",
            id="payload that JSON cannot carry",
        ),
        pytest.param(
            "sent: bool",
            "sent: type[int]",
            'the result of "emails:welcome" has a type that JSON cannot carry: the field "sent"',
            id="result that JSON cannot carry",
        ),
        pytest.param(
            "user_id: int",
            "user_id: int\n    locale: str",
            'stored "emails:welcome" jobs could not run: payload.locale is a new required field '
            "[breaking-change]\n  help: give it a default",
            id="required field added",
        ),
        pytest.param(
            "emails:welcome",
            "emails:hello",
            'the job "emails:welcome" is gone, so stored jobs of that name would never run '
            '[breaking-change]\n  help: if it was renamed, add aliases=("emails:welcome",) to '
            '"emails:hello"',
            id="job renamed",
        ),
        pytest.param("@forj.job(", "# ", 'the job "emails:welcome" is gone', id="job removed"),
        pytest.param(
            "import forj",
            "import forj, not_installed",
            "ModuleNotFoundError: No module named 'not_installed'",
            id="handler that does not import",
        ),
    ],
)
def test_a_mistake_that_generation_alone_would_pass(app, old, new, message):
    app.edit("shop/jobs.py", old, new)
    assert message in app.generate().forj("check", status=1).stderr


def test_a_worker_refuses_a_misspelt_queue(app):
    error = app.app("worker", "--queue", "email", status=2).stderr
    assert error == 'error: unknown queue "email"; did you mean "emails"?\n'


def test_the_projects_own_mypy_settings_and_exclusions_apply_under_src(app):
    (app.root / "src").mkdir()
    (app.root / "shop").rename(app.root / "src/shop")
    settings = '[tool.forj]\nexclude = ["shop/old/**"]\n\n[tool.mypy]\nstrict_equality = true\n'
    app.write({"pyproject.toml": f"{app.read('pyproject.toml')}\n{settings}"})
    app.edit("src/shop/signup.py", "    return receipt", "    return handle.id == 7")
    app.write({"src/shop/old/__init__.py": "", "src/shop/old/broken.py": "print 'python 2'"})
    errors = [
        line
        for line in app.generate().forj("check", status=1).stderr.splitlines()
        if "error:" in line
    ]
    assert len(errors) == 1
    assert errors[0].startswith("src/shop/signup.py:12:12: error: Non-overlapping equality check")


LEGACY = """
    import yaml_without_stubs
    from shop.wiring import SyncJobs
    from shop.jobs import Welcome

    CACHE = {}


    def view(request):
        total = 1
        total = "one"
        handle = SyncJobs().emails_welcome.dispatch(Welcome(user_id=1))
        for each in [handle]:
            print(each.result().sent)
        return total.nothing
"""


def test_legacy_code_fails_only_on_what_concerns_jobs(app):
    app.write({"shop/legacy.py": LEGACY})
    app.write({"pyproject.toml": f"{app.read('pyproject.toml')}\n[tool.mypy]\nstrict = true\n"})
    assert "all in order" in app.forj("check").stdout

    app.edit("shop/legacy.py", ".sent", ".snet")
    app.edit("shop/jobs.py", "sent=True", "sent=payload.user")
    errors = app.forj("check", status=1).stderr.splitlines()
    assert sorted(error.split(": ")[0] for error in errors) == [
        "shop/jobs.py:19:25",
        "shop/legacy.py:13:15",
    ]
    assert "mypy" not in app.forj("check", "--no-mypy").stdout


INDIRECT = """
    from . import wiring
    from .jobs import Receipt, Welcome
    from forj import SyncHandle


    class Job:
        def start(self) -> None:
            welcome = Welcome(usr_id=1)  # wrong
            self.handle = wiring.SyncJobs().emails_welcome.dispatch(welcome)

        def finish(self) -> None:
            print(self.handle.result().snet)  # wrong
            print(self.legacy)


    def wait(handle: SyncHandle[Receipt]) -> None:
        print(handle.result().snet)  # wrong
        print(wiring.SyncJobs().chain("step"))  # wrong
"""


def test_a_mistake_is_found_away_from_the_dispatch(app):
    app.write({"shop/indirect.py": INDIRECT})
    errors = app.forj("check", status=1).stderr.splitlines()
    lines = app.read("shop/indirect.py").splitlines()
    found = {int(error.split(":")[1]) for error in errors if ": error: " in error}
    assert found == {number for number, line in enumerate(lines, 1) if "# wrong" in line}


def test_djangos_choices_need_no_stubs(shop):
    jobs = """
        import forj
        from django.db import models
        from shop.wiring import SyncJobs

        class State(models.TextChoices):
            NEW = "new"
            PAID = "paid", "Paid in full"

        @forj.job("invoices:mark")
        def mark(state: State = State.NEW) -> None:
            SyncJobs().invoices_mark.dispatch(State.PAID)
            SyncJobs().invoices_mark.dispatch("paid")
    """
    shop.write({"shop/jobs.py": jobs}).generate().forj("lock")
    errors = shop.forj("check", status=1).stderr.splitlines()
    assert [error.split(": ")[0] for error in errors] == ["shop/jobs.py:12:39"]
