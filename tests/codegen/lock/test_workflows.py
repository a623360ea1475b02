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
    is_conditional = "new step" in problem and ("for " in new or "if " in new)
    when = "this change has ended" if is_conditional else "once `queue:verify` passes"
    assert f"{when}, run `forj lock --accept f:run`" in help


def loop(key, head="for i in range(payload)", *before):
    lines = [*before, f"await flow.run(jobs.s_a.step(), key={key})"]
    return f"{head}:\n" + "".join(f"    {line}\n" for line in lines)


def with_helpers(code):
    return ('@forj.job("s:a")', f'{code}\n@forj.job("s:a")')


ITEM = loop('f"item-{i}"')
PASSED = "async def one(flow, k):\n    await flow.run(jobs.s_a.step(), key={})\n"
PASSED += "for i in range(payload): await one(flow, {})"
COUNTED = "n = {}\nwhile await flow.run(jobs.s_a.step(), key=n): n += {}"
PAIRS = "for i, j in [(i, j) for i in range(2) for j in range(3)]"
RESULT = "x = " + B + "\ny = " + C + "\nawait flow.sleep('z', 1, key={})"
HELPERS = with_helpers("""
PREFIX = "item"
def key_of(n, prefix=PREFIX): return f"{prefix}-{n}"
def keys(count):
    for n in range(count): yield key_of(n)
def spiral(n): return spiral(n - 1) + spiral(n - 2) if n else "a"
""")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ITEM, loop("(  f'item-{ number }')", "for number in range(payload)")),
        (ITEM, loop("key", "for i in range(payload)", 'key = "item-" + str(i)')),
        (ITEM, loop('f"{PREFIX}-{i}"')),
        (ITEM, loop("key_of(i)")),
        (ITEM, loop("k(i)", "for i in range(payload)", "from shop.jobs import key_of as k")),
        (ITEM, loop("key", "for key in keys(payload)")),
        (ITEM, loop("key", "for key in [key_of(n) for n in range(payload)]")),
        (ITEM, PASSED.format('f"item-{k}"', "k=i")),
        (ITEM, ITEM.replace("range(payload)", "range(payload + 1)")),
        (ITEM, f"{ITEM}for i in payload: await flow.sleep('z', 1, key=i)"),
        (loop("i"), loop("str(i)")),
        (loop("x.id", "for x in payload"), loop("y.id", "for _, y in enumerate(list(payload))")),
        (loop("spiral(i)"), loop("spiral(n)", "for n in range(payload)")),
        (COUNTED.format(0, 1), COUNTED.format(0, 1).replace("n ", "page ").replace("=n", "=page")),
        (loop("i"), loop('f"item-{i}" if flow.added("new", key=i) else i')),
    ],
)
def test_a_key_that_is_only_written_differently(shop, old, new):
    assert key_breaks(shop, old, new) == []


def key_breaks(project, old, new, *edits):
    locked = snapshot(write(project, old, HELPERS)).lock
    now = snapshot(write(project, new, HELPERS, *edits))
    return [str(each.diagnostic()) for each in find_breaks(locked, now.lock, now.sites)]


@pytest.mark.parametrize(
    ("old", "new", "edits"),
    [
        (loop("i"), ITEM, ()),
        (loop("i"), loop("i + 1"), ()),
        (loop("i"), loop('f"{i:03}"'), ()),
        (loop("i"), loop("i", "for i in range(1, payload)"), ()),
        (loop("i"), loop("i", "for i in range(payload)", "i = i * 2"), ()),
        (loop("i"), loop('i if i < 5 else f"late-{i}"'), ()),
        (loop("x.id", "for x in payload"), loop("x.sku", "for x in payload"), ()),
        (
            loop("i", "for i, x in enumerate(payload)"),
            loop("x", "for i, x in enumerate(payload)"),
            (),
        ),
        (loop('f"{i}-{j}"', PAIRS), loop('f"{j}-{i}"', PAIRS), ()),
        (PASSED.format("k", "i"), PASSED.format("k", "-i"), ()),
        (PASSED.format("k", "i"), PASSED.format("-k", "i"), ()),
        (COUNTED.format(0, 1), COUNTED.format(1, 1), ()),
        (COUNTED.format(0, 1), COUNTED.format(0, 2), ()),
        (RESULT.format("x"), RESULT.format("y"), ()),
        (loop("key_of(i)"), loop("key_of(i, 'row')"), ()),
        (loop("key_of(i)"), loop("key_of(i)"), [("}-{", "}:{")]),
        (loop("k", "for k in keys(3)"), loop("k", "for k in keys(3)"), [('"item"', '"row"')]),
    ],
)
def test_a_key_that_is_computed_differently(shop, old, new, edits):
    (found,) = key_breaks(shop, old, new, *edits)
    assert "key" in found.partition("help:")[0]
    assert 'flow.added("a-new-name", key=...)' in found
    assert "queue:verify" not in found  # which cannot tell one computed key from another


def test_a_key_is_recorded_alike_by_every_version_of_python(shop):
    key = """f"{{'é'}} {x['a b']!r:>{payload}}" + "-".join(map(str, (x.n % 2, -x.m, *x[1:])))"""
    locked = snapshot(write(shop, loop(key, "for x in payload"))).lock["app"]
    (step,) = locked.jobs["f:run"].workflow.steps
    assert list(step.keys) == [
        """{{'é'}} {each(payload)["a b"]!r:>{payload}}"""
        """{"-".join(map(str, ((each(payload).n % 2), (-each(payload).m), *each(payload)[1:])))}"""
    ]


def test_a_key_survives_the_rename_of_the_job_that_gave_it(shop):
    body = RESULT.format("x")
    assert breaks(shop, body, body, ('"s:b"', '"s:z", aliases=("s:b",)'), ("s_b", "s_z")) == []


REST = f"{A}; {WAIT}"
CAUGHT = f"try: {A}\nexcept forj.JobFailed: {{}}\n{WAIT}"
EXIT = "if payload < 0: {}raise ValueError\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (REST, f"if payload: {C}; return\n{REST}"),
        (REST, f"{A}\nif payload: {C}; raise ValueError\n{WAIT}"),
        (REST, f"if payload: {C}\nelse: {REST}"),
        (REST, f"if not payload: {REST}; return\n{C}"),
        (REST, f"if payload: {A}; {C}; return\n{REST}"),
        (REST, f"match payload:\n    case 1: {C}; return\n{REST}"),
        (REST, f"for _ in payload: {C}; return\n{REST}"),
        (REST, f"try: int(payload)\nexcept ValueError: {C}; return\n{REST}"),
        (REST, f"async def check():\n    if payload: {C}; raise ValueError\nawait check(); {REST}"),
        (REST, f'if payload:\n    if flow.added("new"): {C}\n    return\n{REST}'),
        (f"{REST}; {C}", f"if payload: {C}; return\n{REST}; {C}"),
        (loop("i"), f"{loop('i')}    if i == 2: {C}; break"),
        (EXIT.format("") + REST, f"{EXIT.format('')}if payload: {C}; return\n{REST}"),
        (EXIT.format("") + REST, f"if payload > 9 or payload < 0: {C}; return\n{REST}"),
        (f"if payload: pass\n{REST}", f"if payload: {C}; return\n{REST}"),
        (CAUGHT.format("pass"), CAUGHT.format(f"{C}; raise")),
    ],
)
def test_a_step_on_a_new_branch_that_skips_existing_ones(shop, old, new):
    found, *_ = breaks(shop, old, new)
    assert "is on a new branch that skips" in found
    assert "guard the whole branch" in found
    assert "queue:verify" not in found  # which does not know the way that a condition goes


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (REST, f'if payload and flow.added("new"): {C}; return\n{REST}'),
        (REST, f'if flow.added("new") and payload: {C}; return\n{REST}'),
        (REST, f'if payload:\n    if flow.added("new"): {C}; return\n{REST}'),
        (f"{REST}; {C}", f'if payload and flow.added("new"): {C}; return\n{REST}; {C}'),
        (REST, f"{REST}\nif payload: {C}; return\n{B}"),
        (REST, f"{A}; await asyncio.gather(flow.wait(GO), flow.run(jobs.s_c.step()))"),
        (REST, f"if payload: {REST}\nelse: {REST}"),
        (REST, f"{A}\ntry: {WAIT}\nexcept TimeoutError: {C}; return\n{B}"),
        (EXIT.format("") + REST, EXIT.format(f"{C}; ") + REST),
        (f"if payload: {A}\nelse: {B}", f"if payload: {A}; {C}\nelse: {B}"),
        (f"if payload: {A}\nelse: {B}", f"if payload > 1: {A}\nelse: {B}"),
        (f"if payload: {A}; return", f"if payload: {A}; return\n{C}"),
        (loop("i"), f"{loop('i')}{C}"),
        (CAUGHT.format(f"{B}; raise"), CAUGHT.format(f"{B}; {C}; raise")),
        (CAUGHT.format("pass"), f"{CAUGHT.format('pass')}\nif payload: {C}; return"),
    ],
)
def test_a_step_on_a_branch_that_no_stored_workflow_would_turn_into(shop, old, new):
    assert breaks(shop, old, new) == []


def test_a_renamed_field_of_a_signal_or_a_result_fails_the_check(shop):
    model = with_helpers("import pydantic\nclass M(pydantic.BaseModel):\n    ids: int = 0")
    edits = [model, ('GO = forj.Signal("go", int)', ""), ("a() -> int", "a() -> M")]
    edits.append(('@forj.job("s:b")', 'GO = forj.Signal("go", M)\n@forj.job("s:b")'))
    write(shop, REST, *edits).generate().forj("lock")
    error = write(shop, REST, *edits, ("ids:", "docs:")).generate().forj("lock", status=1).stderr
    for place in ("be read: result", 'the signal "go", value', 'the step "s:a", result'):
        assert f'{place}.docs is new and "ids" is gone' in error
    assert "queue:verify" not in error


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


def test_the_advice_for_a_new_key_and_a_new_branch_keeps_a_stored_workflow_on_its_way(shop):
    write(shop, f"{loop('i')}{WAIT}").generate().forj("lock")
    start(shop, "old")
    body = f"""
        if payload and flow.added("branch"): {C}; return
        for i in range(payload):
            if flow.added("key", key=i): await flow.run(jobs.s_a.step(), key=f"item-{{i}}")
            else: await flow.run(jobs.s_a.step(), key=i)
        {WAIT}; {B}
    """
    write(shop, body).generate().forj("lock")
    shop.python(SIGNAL.format("old"))
    log = shop.app("worker", "--burst").stderr
    assert [name for name in "abc" if f"s:{name} succeeded" in log] == ["b"]


def test_a_workflow_is_deferred_by_a_worker_that_cannot_read_its_signal(shop):
    start(write(shop, WAIT).generate(), "one")
    shop.python(SIGNAL.format("one"))
    write(shop, WAIT, ('"go", int', '"go", str')).generate()
    assert "is left for a newer worker" in shop.app("worker", "--burst").stderr
    write(shop, WAIT).generate().worker().wait_for("f:run succeeded")
