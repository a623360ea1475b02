import json

import pytest

from forj.codegen import check
from forj.codegen.config.reader import load_project

NEW_JOB = 'import forj\n\n\n@forj.job("{0}:run")\ndef run(payload: list[int]) -> None: ...\n'


@pytest.fixture
def lock_problems(app, monkeypatch):
    """What `forj check` says, but for mypy's part."""
    monkeypatch.setattr(check, "type_errors", lambda *_: ())
    return lambda: "\n".join(map(str, check.check(load_project(app.generate().root))))


def test_the_lock_is_a_stable_snapshot(app):
    locked = json.loads(app.read("forj.lock"))["apps"]["app"]
    assert (locked["name"], locked["queues"]) == ("shop", ["default", "emails"])
    job = locked["jobs"]["emails:welcome"]
    assert (job["queue"], job["payload"]["required"], job["result"]["title"]) == (
        "emails",
        ["user_id"],
        "Receipt",
    )
    app.write({"forj.lock": b"\xef\xbb\xbf" + app.read("forj.lock").replace("\n", "\r\n").encode()})
    assert app.forj("lock").stdout == "forj.lock is up to date.\n"


def test_harmless_changes_only_ask_for_a_new_lock(app, lock_problems):
    app.edit("shop/jobs.py", "user_id: int", '"""Prose."""\n    user_id: float\n    note: str = ""')
    app.edit("shop/jobs.py", "Receipt", "Outcome")
    app.edit("shop/jobs.py", 'welcome", queue="emails"', 'hello", aliases=("emails:welcome",)')
    problems = lock_problems()
    assert problems.endswith("[stale-lock]\n  help: run `forj lock`, and commit it")
    assert "breaking" not in problems
    assert app.forj("lock").stdout == "wrote forj.lock\n"
    assert lock_problems() == ""

    app.edit("shop/jobs.py", ', aliases=("emails:welcome",)', "")
    assert 'the alias "emails:welcome" is gone' in lock_problems()


def test_a_breaking_change_needs_accept(app):
    before = app.read("forj.lock")
    app.edit("shop/jobs.py", "sent: bool", "sent: str")
    error = app.forj("lock", status=1).stderr
    assert "could not be read: result.sent has changed from boolean to string" in error
    assert "`forj lock --accept emails:welcome`" in error
    assert (
        'did you mean "emails:welcome"'
        in app.forj("lock", "--accept", "emails:welcom", status=2).stderr
    )
    assert app.read("forj.lock") == before
    assert app.forj("lock", "--accept", "emails:welcome").stdout == "wrote forj.lock\n"


@pytest.mark.parametrize(("name", "type_"), [("user_id", "int"), ("sent", "bool")])
def test_a_renamed_field_keeps_its_alias_until_that_is_accepted(app, lock_problems, name, type_):
    aliased = f'new: {type_} = Field(0, validation_alias=AliasChoices("new", "{name}", "other"))'
    app.edit("shop/jobs.py", "import forj", "import forj\nfrom pydantic import AliasChoices, Field")
    app.edit("shop/jobs.py", f"{name}: {type_}", aliased)
    app.generate().forj("lock")
    assert app.forj("lock").stdout == "forj.lock is up to date.\n"
    app.edit("shop/jobs.py", ', "other"', "")
    app.generate().forj("lock")  # nothing is stored under it

    app.edit("shop/jobs.py", f', "{name}"', "")
    assert f'.new no longer reads "{name}"' in lock_problems()
    app.forj("lock", "--accept", "emails:welcome")
    assert lock_problems() == ""


def test_a_renamed_job_still_has_its_payload_compared(app, lock_problems):
    app.edit("shop/jobs.py", 'welcome"', 'hello", aliases=("emails:welcome",)')
    app.edit("shop/jobs.py", "user_id: int", "user_id: str")
    assert "payload.user_id has changed from integer to string" in lock_problems()


def test_a_queue_that_is_gone_and_an_app_that_is_renamed(app, lock_problems):
    app.edit("shop/jobs.py", ', queue="emails"', "")
    app.write({"pyproject.toml": '[tool.forj]\napp = "store"\npackage = "shop"\n'})
    problems = lock_problems()
    assert 'the app "shop" is now "store", which moves every queue' in problems
    assert 'the queue "emails" is gone, so "emails:welcome" jobs stored there' in problems
    assert "the queue" not in app.forj("lock", "--accept", "emails:welcome", status=1).stderr
    app.forj("lock", "--accept", "emails", "--accept", "shop")


def test_each_app_is_locked(app, lock_problems):
    pyproject = app.read("pyproject.toml")
    app.write(
        {
            "pyproject.toml": f"{pyproject}[tool.forj.apps.admin]\n",
            "admin/jobs.py": NEW_JOB.format("a"),
        }
    )
    app.generate().forj("lock")
    app.write({"pyproject.toml": pyproject, "admin/jobs.py": ""})
    assert 'the app "admin" is gone' in lock_problems()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n oops", "forj.lock:2:2: error: cannot read this lock file"),
        ('{"format": 1, "apps": {"app": {}}}', "cannot read this lock file"),
        pytest.param("[" * 200_000, "nested deeper than 200 levels", id="unclosed"),
        pytest.param('{"a":' * 600 + "1" + "}" * 600, "nested deeper than 200", id="deep"),
        pytest.param("<<<<<<< ours\n" * 200_000, "cannot read this lock file", id="markers"),
        (
            '{"format": 1, "apps": {"app": {"name": "shop", "queues": [[]], "jobs": {}}}}',
            "a name must be text, not []",
        ),
        ('{"format": 3}', "a newer forj wrote this lock file, in format 3"),
    ],
)
def test_an_unreadable_lock_is_left_untouched(app, text, message):
    assert message in app.write({"forj.lock": text}).forj("lock", status=1).stderr
    assert app.read("forj.lock") == text


def test_a_missing_lock_fails_the_check(app, lock_problems):
    (app.root / "forj.lock").unlink()
    assert "there is no lock file" in lock_problems()


def merge(app, base, ours, theirs, status):
    app.write({"base": base, "forj.lock": ours, "theirs": theirs})
    app.run("git", "merge-file", "--diff3", "forj.lock", "base", "theirs", status=status)


@pytest.mark.parametrize(("names", "conflicts"), [(("audit", "zip"), 0), (("yank", "zip"), 1)])
def test_two_branches_locks_merge_or_are_merged_by_the_command(app, names, conflicts):
    base, sides = app.read("forj.lock"), []
    for name in names:
        app.write({"forj.lock": base, "shop/new.py": NEW_JOB.format(name)}).generate().forj("lock")
        sides.append(app.read("forj.lock"))
    merge(app, base, *sides, status=conflicts)
    assert f'the job "{names[0]}:run" is gone' in app.forj("lock", status=1).stderr

    app.write({"shop/other.py": NEW_JOB.format(names[0])}).generate()
    assert ("wrote" in app.forj("lock").stdout) == bool(conflicts)
    assert len(json.loads(app.read("forj.lock"))["apps"]["app"]["jobs"]) == 3
