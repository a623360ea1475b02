"""A worker refuses wiring that no longer matches the declarations."""

import pytest

JOBS = """
    import forj

    from shop.policy import RETRIES


    class Mailer: ...


    @forj.provider
    def mailer() -> Mailer:
        return Mailer()


    @forj.job("emails:welcome", queue="emails", retries=RETRIES, timeout=30)
    async def welcome(payload: int, mailer: Mailer) -> None:
        print("hello")
"""
CONTROLS = """
    import forj

    def quota(key: str) -> int: return 1
    def other(key: str) -> int: return 2

    @forj.middleware(order=1)
    async def audit(call_next: forj.Next) -> object:
        return await call_next()

    @forj.job(
        "a:sync",
        unique=forj.Unique(window="1m"),
        limits=[forj.Rate("smtp", 5, per=1), forj.Floating("api", default=3, refresh=quota)],
        schedule=forj.Cron("0 3 * * *"),
    )
    def sync() -> None: ...
"""


@pytest.fixture
def app(shop):
    return shop.write({"shop/jobs.py": JOBS, "shop/policy.py": "RETRIES = 3"}).generate()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("policy", "3", "4", "retries is now 4, and is wired as 3"),
        ("jobs", 'queue="emails", ', "", "queue is now 'default'"),
        ("jobs", "emails:welcome", "emails:hello", "name is now 'emails:hello'"),
        ("jobs", "payload: int", "payload: str", "parameters or annotations have changed"),
        ("jobs", "async def", "def", "parameters or annotations have changed"),
        ("jobs", "def welcome", "def greet", "cannot import name 'welcome'"),
        ("jobs", "@forj.provider", '@forj.provider(scope="job")', "scope is now 'job'"),
        ("jobs", "@forj.job", "# ", "it is no longer a job"),
        (
            "jobs",
            "class",
            '@forj.job("a:b")\ndef new() -> None: ...\nclass',
            "new: this job is not",
        ),
    ],
)
def test_a_changed_declaration_is_refused(app, file, old, new, message):
    app.edit(f"shop/{file}.py", old, new)
    error = app.app("worker", "--burst", status=2).stderr
    assert error.startswith("error: the wiring is out of date; run `forj generate`\n")
    assert message in error


def test_several_processes_report_it_once(app):
    app.edit("shop/policy.py", "3", "4")
    error = app.app("worker", "--processes", "4", status=2).stderr
    assert error.count("error") == error.count("the wiring is out of date") == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"1m"', '"2m"', "unique is now"),
        ("default=3", "default=4", "limits is now"),
        ("0 3", "0 4", "schedule is now"),
        ("refresh=quota", "refresh=other", '"api" is no longer refreshed by shop.controls:quota'),
        ("quota(key: str)", "quota(current: int)", "quota: its parameters or annotations"),
        ("order=1", "order=2", "order is now 2, and is wired as 1"),
        ("@forj.middleware", "# ", "it is no longer a middleware"),
        ("def other", "@forj.middleware\nasync def other", "this middleware is not wired"),
    ],
)
def test_a_changed_control_is_refused(shop, old, new, message):
    shop.write({"shop/controls.py": CONTROLS}).generate().edit("shop/controls.py", old, new)
    assert message in shop.app("worker", "--burst", status=2).stderr


def test_a_control_that_is_only_spelt_differently_is_accepted(shop):
    shop.write({"shop/controls.py": CONTROLS}).generate().edit("shop/controls.py", '"1m"', "60")
    assert "out of date" not in shop.app("worker", "--burst").stderr


def test_a_changed_body_or_spelling_needs_no_regeneration(app):
    app.edit("shop/jobs.py", 'print("hello")', '# A comment.\n    print("changed")')
    app.edit("shop/jobs.py", "timeout=30", 'timeout="30s"')
    app.edit("shop/jobs.py", "(payload: int, ", "(\n    payload:int,\n    ")
    app.forj("generate", "--check")
    app.app("job:dispatch", "emails:welcome", "--payload", "1")
    assert app.app("worker", "--burst").stdout == "changed\n"


def test_the_applications_own_import_error_keeps_its_traceback(app):
    app.edit("shop/jobs.py", "import forj", "import forj, no_such_library")
    error = app.app("worker", status=1).stderr
    assert "No module named 'no_such_library'" in error
    assert "forj generate" not in error
