"""What the lock and `queue:verify` say when a workflow's code changes."""

import json
from textwrap import dedent, indent

import pytest

from forj.codegen.config.reader import load_project
from forj.codegen.generate import plan
from forj.codegen.lock.breaks import find_breaks
from forj.codegen.lock.snapshot import Snapshot, _add
from forj.codegen.source.lock_file import format_lock, read_locks
from tests.support.stores import on_durable_stores

SOURCE = """
import asyncio

import forj
from shop.wiring import Jobs

GO = forj.Signal("go", int)

@forj.job("s:a")
def a() -> int:
    return 1

@forj.job("s:b")
def b() -> int:
    return 2

@forj.job("s:c")
def c() -> int:
    return 3

@forj.job("f:run", signals=(GO,))
async def run(payload: int, flow: forj.Flow, jobs: Jobs) -> None:
"""
A, B, C = (f"await flow.run(jobs.s_{name}.step())" for name in "abc")
WAIT = "await flow.wait(GO)"
KEYED = "await flow.run(jobs.s_a.step(), key=n)"
NAMED = 'await flow.run(jobs.s_{}.step(), name="x")'
GATHER = 'await flow.gather("x", [jobs.s_a.step()]{})'
BOTH = "await asyncio.gather(flow.run(jobs.s_{}.step()), flow.run(jobs.s_{}.step()))"
REFUNDED = "try: {}\nexcept forj.JobFailed:\n    " + C + "\n    raise\n"
GUARDED = f'{A}\nif flow.added("new"): {C}\n{WAIT}'


def write(project, body, *edits):
    source = SOURCE + indent(dedent(body), "    ") + "\n"
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    project.write({"shop/jobs.py": source}).edit("shop/jobs.py", "", "")
    return project


def snapshot(project):
    """With no import, and so with schemas that take anything."""
    ((app, found),) = plan(load_project(project.root)).apps
    names, taken = [job.spec.name for job in found.jobs], Snapshot([])
    schemas = {name: {"payload": {}, "result": {}} for name in names}
    signals = {job.spec.name: {name: {} for name in job.signals} for job in found.jobs}
    _add(taken, app, found, schemas, signals)
    return taken


def breaks(project, old, new, *edits):
    locked = format_lock(snapshot(write(project, old)).lock).encode()
    now = snapshot(write(project, new, *edits))
    (lock,) = read_locks(project.root, locked)
    return [str(each.diagnostic()) for each in find_breaks(lock, now.lock, now.sites)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"{A}; {B}", f"{A}; {B}; {C}"),
        (f"{A}; {WAIT}", GUARDED),
        (f"{A}; {B}", f'is_new = flow.added("new")\n{A}\nif payload and is_new: {C}\n{B}'),
        (f"{A}; {B}", f'if not flow.added("new"): {A}\n{B}'),
        (f"{A}; {B}", f'if flow.added("new"): {C}\nelse: {A}\n{B}'),
        (f"{A}; {B}", f"try: {A}\nexcept forj.JobFailed:\n    {C}\n    raise\n{B}"),
        (f"if payload: {A}\nelse: {B}", f"if not payload: {B}\nelse: {A}"),
        (f"{A}; {B}", f"async def first(): {A}\nawait first(); {B}"),
        (A, 'await flow.run(jobs.s_a.step(), name="s:a")'),
        (f"{REFUNDED.format(A)}{B}", REFUNDED.format(A) + REFUNDED.format(B)),
        (BOTH.format("a", "b"), BOTH.format("b", "a")),
    ],
)
def test_a_safe_change(shop, old, new):
    assert breaks(shop, old, new) == []


@pytest.mark.parametrize(
    ("old", "new", "problem", "fix"),
    [
        (f"{A}; {B}", A, 'the step "s:b" is gone', "if not flow.added("),
        (A, NAMED.format("a"), '"s:a" is now "x", so it would run again', 'give it name="s:a"'),
        (f"{A}; {B}", f"{C}; {B}", '"s:a" is now "s:c"', 'aliases=("s:a",)'),
        (NAMED.format("a"), NAMED.format("b"), 'ran "s:a", and now runs "s:b"', "flow.added("),
        (NAMED.format("a"), GATHER.format(""), "is now a flow.gather", "a name of its own"),
        (GATHER.format(""), GATHER.format(", return_exceptions=True"), "return_exceptions", "own"),
        (f"{A}; {B}", f"{B}; {A}", '"s:b" now comes before "s:a"', "keep their order"),
        (f"{A}; {B}", f"{A}; {C}; {B}", 'new step "s:c" comes before "s:b"', 'added("with-s:c")'),
        (A, f"n = payload; {KEYED}", '"s:a" is now "s:a[...]"', "leave key= out"),
        (
            f"for n in range(3): {KEYED}",
            f"for n in range(3): {KEYED}; await flow.sleep('z', 1, key=n)",
            'new step "z[...]" comes before "s:a[...]"',
            "key=...",
        ),
        (GUARDED, GUARDED.replace(C, f"{C}; {B}"), 'new step "s:b" comes before "go"', "added("),
        (A, f'if flow.added("new"): {A}', "so they would skip it", "only new steps"),
        (GUARDED, f'{A}; flow.added("new"); {C}; {WAIT}', "has left flow.added", "keep it under"),
    ],
)
def test_a_breaking_change(shop, old, new, problem, fix):
    (found,) = breaks(shop, old, new)
    message, help = found.split("help:")
    assert problem in message
    assert fix in help
    assert "once `queue:verify` passes, run `forj lock --accept f:run`" in help


def test_an_alias_makes_a_rename_safe(shop):
    body = f"{A}; {NAMED.format('a')}; {B}"
    assert breaks(shop, body, body, ('"s:a"', '"s:z", aliases=("s:a",)'), ("s_a", "s_z")) == []


def test_a_workflow_stays_one_and_keeps_its_signals(shop):
    no_signals = (", signals=(GO,)", "")
    assert 'the signal "go" is gone' in breaks(shop, A, A, no_signals)[0]
    plain = breaks(shop, A, "pass", no_signals, ("flow: forj.Flow, ", ""))
    assert "no longer a workflow" in plain[0]


def test_narrower_signals_and_results_fail_the_check(shop):
    write(shop, f"{A}; {WAIT}").generate().forj("lock")
    assert json.loads(shop.read("forj.lock"))["format"] == 2
    write(shop, f"{A}; {WAIT}", ('"go", int', '"go", bool'), ("a() -> int", "a() -> str"))
    error = shop.generate().forj("check", "--no-mypy", status=1).stderr
    assert 'in the signal "go", value has changed from integer to boolean' in error
    assert 'in the step "s:a", result has changed from integer to string' in error
    # Its own jobs may be long gone, while a workflow still holds their results.
    assert 'in the step "s:a"' in shop.forj("lock", "--accept", "s:a", status=1).stderr


def start(project, job_id):
    project.python(f"from shop.wiring import SyncJobs; SyncJobs().f_run.dispatch(1, id={job_id!r})")
    project.app("worker", "--burst")


def problems(project, body, *edits):
    verify = write(project, body, *edits).generate().app("queue:verify", "--json", status=1)
    return {job["id"]: job["problem"] for job in json.loads(verify.stdout)["unrunnable"]}


SIGNAL = """
    from shop.jobs import GO
    from shop.wiring import SyncJobs

    SyncJobs().f_run.handle("{}").signal(GO, 7)
"""


def test_verify_says_why_a_workflow_could_not_resume(shop):
    body = f"{A}; {WAIT}; raise forj.Permanent('failed')"
    write(shop, body).generate()
    start(shop, "failed")
    shop.python(SIGNAL.format("failed"))
    start(shop, "waiting")
    shop.app("queue:verify")

    lacks = 'it has begun the step "s:a", which this build lacks'
    assert problems(shop, WAIT) == {"failed": lacks, "waiting": lacks}
    assert 'reached "go" without "s:b"' in problems(shop, f"{A}; {B}; {WAIT}")["waiting"]
    swapped = f'await flow.run(jobs.s_b.step(), name="s:a"); {WAIT}'
    assert 'ran "s:a", and now runs "s:b"' in problems(shop, swapped)["waiting"]
    assert "stored result" in problems(shop, body, ("a() -> int", "a() -> str"))["waiting"]
    assert list(problems(shop, body, ('"go", int', '"go", str'))) == ["failed"]
    plain = problems(shop, "pass", (", signals=(GO,)", ""), ("flow: forj.Flow, ", ""))
    assert "no longer takes a flow" in plain["waiting"]


@on_durable_stores
def test_a_guard_is_retired_once_the_older_workflows_have_ended(shop, store_url):
    shop.env["QUEUE_URL"] = store_url
    write(shop, f"{A}; {WAIT}").generate()
    start(shop, "old")
    write(shop, GUARDED).generate().forj("lock")
    start(shop, "new")
    shop.app("queue:verify")

    assert list(problems(shop, f"{A}; {C}; {WAIT}")) == ["old"]
    shop.app("job:cancel", "old")
    shop.app("queue:verify")
    shop.forj("lock", "--accept", "f:run")

    # The retired guard neither defers the workflow, nor makes it skip the next one.
    body = f'{A}; {C}; {WAIT}\nif flow.added("next"): {B}'
    write(shop, body).generate().forj("lock")
    shop.python(SIGNAL.format("new"))
    assert "s:b succeeded" in shop.app("worker", "--burst").stderr
    assert json.loads(shop.app("job:show", "new", "--json").stdout)["status"] == "Succeeded"


def test_a_workflow_is_deferred_by_a_worker_that_cannot_read_its_signal(shop):
    start(write(shop, WAIT).generate(), "one")
    shop.python(SIGNAL.format("one"))
    write(shop, WAIT, ('"go", int', '"go", str')).generate()
    assert "is left for a newer worker" in shop.app("worker", "--burst").stderr
    write(shop, WAIT).generate().worker().wait_for("f:run succeeded")
