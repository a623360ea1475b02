"""The lock looks backwards: notes for a deploy, and old workers that meet newer payloads."""

import json
import shutil
from typing import Literal

import pytest
from pydantic import create_model

from forj.client.kinds import JobTypes
from forj.codegen.diagnostics import Site
from forj.codegen.lock.rollout import rollout_notes, with_history
from forj.codegen.source.lock_file import (
    LockedApp,
    LockedJob,
    LockedWorkflow,
    format_lock,
    read_locks,
)
from forj.core.records import Header
from forj.core.serialization.json_schema import schema_of
from forj.drivers.protocol.jobs import ClaimedJob
from forj.worker.execution.newer_payloads import judge_newer
from tests.support.projects import Project

GIT = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")


def model(**fields):
    return create_model("Model", **fields)


def lock(payload, name="a:run", signals=None, revision=0):
    workflow = signals and LockedWorkflow([], {n: schema_of(t) for n, t in signals.items()})
    job = LockedJob("default", [], schema_of(payload), {}, workflow=workflow, revision=revision)
    return {"app": LockedApp("shop", ["default"], {name: job})}


def notes(old, new):
    sites = {("shop", name): Site("a.py") for name in new["app"].jobs}
    return [note.message for note in rollout_notes([old], new, sites)]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (int, int | None, "may refuse payload"),
        (model(a=Literal["x"]), model(a=Literal["x", "y"]), "may refuse payload.a"),
        (model(a=int, b=int), model(a=int), "may refuse payload.b"),
        (model(a=int), model(a=int, b=(int, 0)), "would drop payload.b"),
        (list[model(a=int)], list[model(a=int, b=(int, 0))], "would drop payload[].b"),
        (model(a=(int, 0)), model(b=(int, 0)), "would drop payload.b"),
        (model(a=int, b=(int, 0)), model(a=int), None),
        (model(a=int), create_model("Renamed", a=int), None),
    ],
)
def test_a_payload_that_old_workers_cannot_read_raises_the_revision(old, new, said):
    assert notes(lock(old), lock(new)) == ([f'in "a:run", old workers {said}'] if said else [])
    carried = with_history([lock(old, revision=4)], lock(new))
    assert carried["app"].jobs["a:run"].revision == (5 if said else 4)


def test_new_jobs_and_signals_are_noted():
    assert notes(lock(int), lock(int, "b:run")) == ['old workers do not know the job "b:run"']
    assert notes(lock(int, signals={"a": int}), lock(int, signals={"a": float, "b": int})) == [
        'in the signal "a" of "a:run", old workers may refuse value',
        'old workers do not know the signal "b" of "a:run"',
    ]


def test_the_check_notes_a_change_and_passes(app):
    app.run(*GIT, "init")
    app.run(*GIT, "add", "forj.lock")
    app.run(*GIT, "commit", "-m", "Deployed")
    app.edit("shop/jobs.py", "user_id: int", 'user_id: int\n    locale: str = "en"')
    note = 'note: deploy workers before producers: in "emails:welcome", old workers would drop'
    assert note in app.generate().forj("lock").stderr
    assert note in app.forj("check", "--no-mypy").stderr
    app.run(*GIT, "commit", "-am", "Add a locale")
    assert app.forj("check", "--no-mypy").stderr == ""
    assert note in app.forj("check", "--no-mypy", "--since", "HEAD~").stderr
    assert "git has no forj.lock at gone" in app.forj("check", "--since", "gone", status=2).stderr


UNLOCKED = """
    from shop.jobs import Welcome
    from shop.wiring import SyncJobs

    SyncJobs().emails_welcome.dispatch(Welcome(user_id="no revision"), id="bad")
"""
DISPATCH = """
    from shop.jobs import Welcome
    from shop.wiring import SyncJobs

    job = SyncJobs().emails_welcome
    job.dispatch(Welcome(user_id=1), id="same")
    job.dispatch(Welcome(user_id="ann"), id="wider")
    job.dispatch(Welcome(user_id=1, locale="fr"), id="field")
"""


def test_an_old_worker_defers_only_the_newer_payloads_that_it_cannot_read(app, tmp_path):
    app.env["QUEUE_URL"] = f"sqlite:///{tmp_path}/jobs.db"
    old = Project(shutil.copytree(app.root, tmp_path / "old"), tmp_path)
    old.env = app.env
    app.edit("shop/jobs.py", "user_id: int", 'user_id: int | str\n    locale: str = "en"')
    app.generate().python(UNLOCKED)
    assert "wrote shop/wiring/manifest.py" in app.forj("lock").stderr
    app.python(DISPATCH)

    def outcomes(job_id):
        shown = json.loads(app.app("job:show", job_id, "--json").stdout)
        return list(dict.fromkeys(attempt["outcome"] for attempt in shown["attempts"]))

    assert "this worker would drop payload.locale" in old.app("worker", "--burst").stderr
    worker = app.worker()
    for job_id in ("wider", "field"):
        worker.wait_for(f"id={job_id}")
    worker.stop()
    assert [outcomes(job_id) for job_id in ("same", "bad", "wider", "field")] == [
        ["succeeded"],
        ["failed"],
        ["deferred", "succeeded"],
        ["deferred", "succeeded"],
    ]


def test_a_newer_payload_is_deferred_for_15_minutes():
    job = ClaimedJob("id", Header("a:run", revision=1), b'"text"', 1, 0, False, 899_000)
    types = JobTypes("a:run", int, None)
    assert judge_newer(job, types).outcome == "deferred"
    assert judge_newer(job._replace(unknown_for=900_000), types) is None


def test_two_branches_that_each_raise_a_revision_merge_to_a_higher_one(tmp_path):
    fields = {"m": (int, ...), "n": (int, ...)}
    base = lock(model(**fields))
    sides = {"ours": {"a": (int, 0)}, "theirs": {"z": (int, 0)}}
    project = Project(tmp_path, tmp_path).write({"base": format_lock(base)})
    for name, added in sides.items():
        project.write({name: format_lock(with_history([base], lock(model(**fields, **added))))})
    text = project.run("git", "merge-file", "-p", "ours", "base", "theirs", status=1).stdout
    both = lock(model(**fields, **sides["ours"], **sides["theirs"]))
    merged = with_history(read_locks(tmp_path, text.encode()), both)
    assert merged["app"].jobs["a:run"].revision == 2
