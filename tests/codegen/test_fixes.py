"""Each fix that a diagnostic suggests works when it is followed.

A case makes a mistake, finds its advice in the help line, and makes the edit that this describes.
"""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

from forj.codegen import check
from forj.codegen.config.reader import load_project
from forj.codegen.diagnostics import BuildFailed
from forj.codegen.lock.rollout import Note
from forj.codegen.lock.update import update_lock
from tests.support.projects import REPOSITORY

A, TOML = "shop/a.py", "pyproject.toml"
HEAD = """\
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypeVar
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field
from typing_extensions import TypeAliasType, TypedDict
import forj
class Db: ...
"""
TABLE = '[tool.forj]\napp = "shop"\npackage = "shop"\n'


class Fix(NamedTuple):
    code: str
    files: str | dict[str, str | bytes]  # text alone is shop/a.py
    advice: str
    edit: tuple[str, ...]  # pairs of old and new text, in whichever file has the old


def job(options="", parameters="", returns="None", name="a:run", body="..."):
    function = re.sub(r"\W", "_", name)
    return f'@forj.job("{name}"{options})\ndef {function}({parameters}) -> {returns}: {body}\n'


def provider(signature, options=""):
    return f"@forj.provider{options}\ndef {signature}: ...\n"


def write(project, files):
    files = {A: files} if isinstance(files, str) else files
    return project.write({n: HEAD + text if n == A else text for n, text in files.items()})


def follow(project, edit):
    for old, new in zip(edit[::2], edit[1::2], strict=True):
        paths = [project.root / TOML, *sorted(project.root.glob("*/a*.py"))]
        name = next(path for path in paths if old in path.read_text()).relative_to(project.root)
        project.edit(name, old, new)


def advice_for(code, action):
    with pytest.raises(BuildFailed) as caught:
        action()
    assert {found.code for found in caught.value.diagnostics} == {code}
    return "\n".join(found.help for found in caught.value.diagnostics)


def lock(project, *accepted):
    update_lock(load_project(project.generate().root), accepted)


DB = provider("db() -> Db")
SHORT_DB = provider("db() -> Db", '(scope="job")')
REPLICA = provider('replica() -> Annotated[Db, "replica"]')
NEXT = "call_next: forj.Next"
MIDDLEWARE = f"@forj.middleware\nasync def around({NEXT}) -> None: ...\n"
FLOATING = ', limits=(forj.Floating("k", default=1, refresh=fresh),)'
DEBOUNCE = ", debounce=forj.Debounce(5)"
EVERY = ", schedule=forj.Every(60)"
OUTBOX = "from forj.integrations.sqlalchemy import Outbox\n"
MODEL = "class P(BaseModel):\n    user: int\n"
STRAY = {TOML: TABLE, "billing/a.py": "import forj\n" + job()}


def limit(count, key="k"):
    return f', limits=(forj.Concurrency("{key}", {count}),)'


def workflow(body, options=""):
    return 'GO = forj.Signal("go")\n' + job(options, "flow: forj.SyncFlow", body=f"\n    {body}")


# fmt: off
GENERATOR = [
    Fix("bad-await", workflow('flow.sleep("a", 1)').replace("Sync", "").replace("def", "async def"),
        "put `await` before it", ("flow.sleep", "await flow.sleep")),
    Fix("bad-workflow", job("", "flow: forj.Flow"),
        "annotate it as forj.SyncFlow", ("forj.Flow", "forj.SyncFlow")),
    Fix("duplicate-step", workflow('for n in range(2): flow.sleep("a", 1)'),
        "give it a key=", ('"a", 1', '"a", 1, key=n')),
    Fix("unknown-signal", workflow("flow.wait(GO)"),
        "add the signal to signals=", ('"a:run"', '"a:run", signals=(GO,)')),
    Fix("unreadable-step", workflow('for n in range(2): flow.sleep(f"a{n}", 1)'),
        "put what varies in key=", ('f"a{n}", 1', '"a", 1, key=n')),
    Fix("bad-annotation", 'T = TypeVar("T")\n' + job("", "payload: T"),
        "use a class", ("payload: T", "payload: int")),
    Fix("bad-annotation", 'Tree = list["Tree"]\n' + job("", "payload: Tree"),
        "TypeAliasType", ('list["Tree"]', 'TypeAliasType("Tree", "list[Tree]")')),
    Fix("bad-annotation", "class __P(BaseModel): ...\n" + job("", "payload: __P"),
        "one underscore at most", ("__P", "_P")),
    Fix("bad-annotation", "if TYPE_CHECKING:\n  class P(BaseModel): ...\n" + job("", "payload: P"),
        "move its definition out", ("if TYPE_CHECKING:\n  ", "")),
    Fix("bad-annotation", "@forj.provider\ndef db() -> Db: yield Db()\n",
        "Iterator[T]", ("-> Db", "-> Iterator[Db]")),
    Fix("bad-annotation", provider("db() -> None"), "annotate its type", ("-> None", "-> Db")),
    Fix("bad-annotation", job("", NEXT), "remove the parameter", (NEXT, "")),
    Fix("bad-annotation", "def fresh() -> float: ...\n" + job(FLOATING),
        "annotate it as int", ("float", "int")),
    Fix("bad-config", {TOML: "[tool.forj]\n"},
        'add app = "shop" to [tool.forj]', ("]", ']\napp = "shop"')),
    Fix("bad-config", {TOML: TABLE + 'output = "shop"'},
        '"shop.wiring"', ('output = "shop"', 'output = "shop.wiring"')),
    Fix("bad-config", {TOML: TABLE.replace('e = "shop', 'e = "shpo')},
        'did you mean "shop"', ("shpo", "shop")),
    Fix("bad-config", {TOML: TABLE + "exclude = 1"}, "put it in quotes", ("1", '"1"')),
    Fix("bad-config", {TOML: TABLE + "queues = 1"},
        "write [tool.forj.queues]", ("queues = 1", "[tool.forj.queues]")),
    Fix("bad-config", {TOML: TABLE + "queues.a.workers = 0"},
        "remove it for the default", ("queues.a.workers = 0", "")),
    Fix("bad-config", {TOML: TABLE + 'queues.a.fair = "no"'},
        "remove it for the default", ('queues.a.fair = "no"', "")),
    Fix("bad-config", {TOML: TABLE + "[tool.forj.queues.Mail]"}, "lowercase", ("Mail", "mail")),
    Fix("bad-config", {TOML: TABLE + '[tool.forj.apps.b]\npackage="shop"'},
        "give each app its own output", ("apps.b]", 'apps.b]\noutput = "shop.b"')),
    Fix("bad-declaration", job(body="yield"), "use a plain `def`", ("yield", "...")),
    Fix("bad-declaration", '@forj.job("a:old")\n' + job(),
        "aliases=", ('@forj.job("a:old")\n', "", '"a:run"', '"a:run", aliases=("a:old",)')),
    Fix("bad-declaration", job() + "a_run = 1\n", "rename one", ("a_run = 1", "other = 1")),
    Fix("bad-declaration", "@forj.service\ndef poll() -> None: ...\n",
        "above an `async def`", ("def poll", "async def poll")),
    Fix("bad-declaration", MIDDLEWARE.replace("async ", ""),
        "make it an `async def`", ("def around", "async def around")),
    Fix("bad-declaration", MIDDLEWARE.replace(NEXT, ""),
        f"add the parameter `{NEXT}`", ("around()", f"around({NEXT})")),
    Fix("bad-declaration", {TOML: TABLE, "shop/a-b.py": "import forj\n" + job()},
        "under exclude in [tool.forj]", (TABLE, TABLE + 'exclude = ["shop/a-b.py"]')),
    Fix("bad-job-name", job(name="run"), '"emails:welcome"', ('"run"', '"emails:welcome"')),
    Fix("bad-job-name", job().replace('("a:run")', ""),
        'write @forj.job("emails:welcome")', ("forj.job", 'forj.job("emails:welcome")')),
    Fix("bad-option", job(", retries=-1"), "leave it out", (", retries=-1", "")),
    Fix("bad-option", job(", permanent=(KeyError)"),
        "permanent=(one,), with the comma", ("(KeyError)", "(KeyError,)")),
    Fix("bad-option", "from os import getpid as fresh\n" + job(FLOATING),
        "define a function", ("from os import getpid as fresh", "def fresh() -> int: ...")),
    Fix("conflicting-limit", job(limit(1)) + job(limit(2), name="a:b"),
        "use two keys", ('"k", 2', '"other", 2')),
    Fix("conflicting-limit", job(limit(1)) + job(limit(1) + ', queue="emails"', name="a:b"),
        "move the jobs to one", (', queue="emails"', "")),
    Fix("conflicting-options", job(", unique=True" + DEBOUNCE),
        "keep one of the two", (", unique=True", "")),
    Fix("conflicting-options", job(DEBOUNCE + EVERY),
        "schedule a job that dispatches this one",
        (EVERY, "", "class Db: ...\n", job(EVERY, name="a:tick"))),
    Fix("conflicting-options", job(DEBOUNCE.replace("5", '5, by=("id",)') + limit(1, "{to}"),
        "id: int, to: str"), 'add "to" to by=', ('("id",)', '("id", "to")')),
    Fix("conflicting-options", job(limit(2).replace(",)", ', forj.Ordered("k"))')),
        "give it a wider key", ('"k", 2', '"all", 2')),
    Fix("duplicate-attribute", job() + job(name="a:b").replace("a:b", "a.run"),
        "rename one", ("a.run", "a.b")),
    Fix("duplicate-job", job() + job(name="a:b").replace("a:b", "a:run"),
        "a name of its own", ('a:run")\ndef a_b', 'a:b")\ndef a_b')),
    Fix("duplicate-provider", DB + provider("replica() -> Db"),
        'Annotated[Db, "replica"]', ("replica() -> Db", 'replica() -> Annotated[Db, "replica"]')),
    Fix("duplicate-provider", provider("ctx() -> forj.Context"),
        "remove this one", ("@forj.provider\n", "")),
    Fix("foreign-file", {TOML: TABLE, "shop/wiring/client.py": "mine = 1"},
        "set output in [tool.forj]", (TABLE, TABLE + 'output = "shop.generated"')),
    Fix("hidden-table", job(name="tenant:counts"), "keep the old name in aliases=",
        ('"tenant:counts"', '"tenant:count", aliases=("tenant:counts",)')),
    Fix("indirect-declaration", 'def run() -> None: ...\nforj.job("a:b")(run)\n',
        "write @forj.job directly above",
        ('forj.job("a:b")(run)', "", "def run", '@forj.job("a:b")\ndef run')),
    Fix("missing-annotation", job("", "payload"), "annotate it", ("payload", "payload: int")),
    Fix("missing-annotation", job().replace(" -> None", ""),
        "returns None", ("():", "() -> None:")),
    Fix("missing-provider", job("", "db: Db"),
        "to the class itself", ("class Db", "@forj.provider\nclass Db")),
    Fix("missing-provider", job("", "db: Db"),
        "a function that returns Db", ("@forj.job", DB + "@forj.job")),
    Fix("missing-provider", job("", "user: Db"), "that JSON can carry", ("user: Db", "user: int")),
    Fix("missing-provider", DB + job("", 'db: Annotated[Db, "replica"]'),
        'returns Annotated[Db, "replica"]', ("@forj.job", REPLICA + "@forj.job")),
    Fix("missing-provider", DB + job("", 'db: Annotated[Db, "our database"]'),
        "remove the string", ('Annotated[Db, "our database"]', "Db")),
    Fix("not-constant", 'N = int("3")\n' + job(", retries=N"),
        "a module constant", ('int("3")', "3")),
    Fix("not-module-level", "if Db:\n  @forj.provider\n  class Pool: ...\n",
        "move it to the top level", ("if Db:\n  @forj.provider\n  ", "@forj.provider\n")),
    Fix("not-scanned", STRAY, 'write package = ["shop", "billing"] under [tool.forj]',
        ('package = "shop"', 'package = ["shop", "billing"]')),
    Fix("not-scanned", STRAY,
        'add "billing/a.py" to exclude', (TABLE, TABLE + 'exclude = ["billing/a.py"]')),
    Fix("provider-cycle", provider("db(n: int) -> Db") + provider("size(db: Db) -> int"),
        "a provider of its own",
        ("db(n: int) -> Db", "db(url: str) -> Db", "size(db: Db) -> int: ...\n",
         "size(url: str) -> int: ...\n" + provider("url() -> str"))),
    Fix("scheduled-payload", job(', schedule=forj.Every("1h")', "payload: int"),
        "remove the parameter", ("payload: int", "")),
    Fix("scope-mismatch", SHORT_DB + provider("size(db: Db) -> int"),
        'declare size with @forj.provider(scope="job")',
        ("provider\ndef size", 'provider(scope="job")\ndef size')),
    Fix("scope-mismatch", SHORT_DB + MIDDLEWARE.replace(NEXT, f"{NEXT}, db: Db") + job(),
        "inject this into the handler", (", db: Db", "", "a_run()", "a_run(db: Db)")),
    Fix("scope-mismatch", OUTBOX + provider("outbox() -> Outbox", '(scope="job")'),
        'remove scope="job"', ('scope="job"', "")),
    Fix("syntax-error", {TOML: TABLE, "shop/b.py": "import forj\ndef ("},
        "under exclude in [tool.forj]", (TABLE, TABLE + 'exclude = ["shop/b.py"]')),
    Fix("unknown-decorator", job().replace("forj.job", "forj.jobs"),
        'did you mean "job"', ("forj.jobs", "forj.job")),
    Fix("unknown-field", MODEL + job(limit(1, "{usr}"), "payload: P"),
        'did you mean "user"', ("usr", "user")),
    Fix("unknown-field", MODEL + job(limit(1, "{user}")),
        "give the handler that argument", ("a_run()", "a_run(user: int)")),
    Fix("unknown-key", {TOML: TABLE + "exlude = []"},
        'did you mean "exclude"', ("exlude", "exclude")),
    Fix("unknown-option", job(", retrys=1"), 'did you mean "retries"', ("retrys", "retries")),
    Fix("unknown-option", job(", 1"), "name it", (", 1", ", retries=1")),
    Fix("unknown-option", job(', **{"retries": 1}'),
        "write each one out", ('**{"retries": 1}', "retries=1")),
    Fix("unknown-queue", job(', queue="emials"'), 'did you mean "emails"', ("emials", "emails")),
    Fix("unknown-queue", {TOML: TABLE, A: job(', queue="bulk"')},
        "add [tool.forj.queues.bulk]", (TABLE, TABLE + "[tool.forj.queues.bulk]")),
    Fix("unknown-queue", {TOML: TABLE, A: job(', queue="Bulk-Mail"')},
        "rename it: use lowercase letters, digits and _",
        ("Bulk-Mail", "bulk_mail", TABLE, TABLE + "[tool.forj.queues.bulk_mail]")),
    Fix("unresolved-name", job("", 'payload: "Decimal"'), "`if TYPE_CHECKING:` will do",
        ("class Db", "if TYPE_CHECKING:\n    from decimal import Decimal\nclass Db")),
]
# fmt: on


@pytest.mark.parametrize("fix", GENERATOR, ids=lambda fix: fix.code)
def test_the_generators_advice(shop, fix):
    assert fix.advice in advice_for(fix.code, write(shop, fix.files).generate)
    follow(shop, fix.edit)
    shop.generate()


@pytest.mark.parametrize("advice", ["TypeAliasType", "move its definition", "will do", "at most"])
def test_advice_on_a_payloads_type_gives_one_that_loads(shop, advice):
    (fix,) = (fix for fix in GENERATOR if advice in fix.advice)
    follow(write(shop, fix.files), fix.edit)
    lock(shop)


class Change(NamedTuple):
    before: str
    edit: tuple[str, ...]
    advice: str
    fix: tuple[str, ...]
    payload: str = "P(user=7)"  # as the old build dispatches it
    new_payload: str = "P(user=7)"


def renamed(kind, value="payload.user", default=""):
    """A field's new name must go on working for callers, and the old one for stored jobs."""
    annotation = 'Annotated[int, Field(validation_alias=AliasChoices("owner", "user"))]'
    return Change(
        f"{kind}:\n    user: int{default}\n" + job("", "payload: P", body=f"print({value})"),
        ("user", "owner"),
        annotation.replace("int", "..."),
        ("owner: int", f"owner: {annotation}"),
        new_payload="P(owner=7)",
    )


def renamed_argument(default):
    before = job("", f"user: int = {default}", body="print(user)")
    return renamed("")._replace(before=before, payload="user=7", new_payload="owner=7")


JOB = job("", "payload: P", body="print(payload.user)")
FORBIDS = '(BaseModel, extra="forbid")'
ALIASED = JOB.replace('"a:run"', '"a:run", aliases=("a:first",)')
TAGGED = (
    '    kind: Literal["p"] = "p"\n'
    'class Q(BaseModel):\n    user: int\n    kind: Literal["q"]\n'
    'Either = Annotated[P | Q, Field(discriminator="kind")]\n@forj.job'
)

# fmt: off
LOCK = [
    renamed("class P(BaseModel)"),
    renamed("@dataclass\nclass P"),
    renamed("class P(TypedDict)", 'payload["user"]'),
    renamed("class P(BaseModel)", default=" = 0"),
    renamed("@dataclass\nclass P", default=" = 0"),
    renamed("class P(TypedDict, total=False)", 'payload.get("user")'),
    renamed_argument("0"),
    renamed_argument("len('')"),
    renamed_argument("0")._replace(
        advice='keep "user" beside it',
        fix=("owner: int = 0", "owner: int = 0, user: int = 0", "(owner)", "(owner or user)")),
    Change(MODEL + JOB, ("user: int", "user: int\n    note: str"),
           "give it a default", ("note: str", 'note: str = ""')),
    Change(MODEL.replace("BaseModel", "TypedDict") + JOB.replace(".user", '["user"]'),
           ("user: int", "user: int\n    note: str"),
           "make it NotRequired", ("note: str", "note: NotRequired[str]")),
    Change(MODEL.replace("int", "int = 7") + JOB, ("int = 7", "int"),
           "keep its default", ("user: int", "user: int = 7"), payload="P()"),
    Change(MODEL + JOB, ("user: int", "user: Literal[1]"),
           "accept the old values too", ("Literal[1]", "Literal[1] | int")),
    Change(MODEL + "    note: str = ''\n" + JOB,
           ("    note: str = ''\n", "", "(BaseModel)", FORBIDS),
           'stop setting extra="forbid"', (FORBIDS, "(BaseModel)"), payload="P(user=7, note='a')"),
    Change(MODEL.replace("Model", 'Model, extra="allow"') + JOB, ('"allow"', '"forbid"'),
           'stop setting extra="forbid"', (FORBIDS, "(BaseModel)"), payload="P(user=7, more=1)"),
    Change(MODEL + JOB, ("@forj.job", TAGGED, "payload: P", "payload: Either"),
           "take discriminator= off the union",
           ('Annotated[P | Q, Field(discriminator="kind")]', "P | Q")),
    Change(MODEL + ALIASED, ('"a:run", aliases=("a:first",)', '"a.run"'),
           'add aliases=("a:run", "a:first") to "a.run"',
           ('"a.run"', '"a.run", aliases=("a:run", "a:first")')),
    Change(MODEL + ALIASED, ('"a:run"', '"a.run"'),
           'add aliases=("a:first", "a:run") to "a.run"', ('"a:first",', '"a:first", "a:run"')),
    Change(MODEL + JOB, ('app = "shop"', 'app = "store"'),
           'keep app = "shop" under [tool.forj]', ('"store"', '"shop"')),
    Change(MODEL + JOB.replace('run"', 'run", queue="bulk"'),
           ("[tool.forj.queues.bulk]", "#", ', queue="bulk"', ""),
           "keep the queue bulk in pyproject.toml", ("#", "[tool.forj.queues.bulk]")),
]
# fmt: on


def dispatch(project, payload):
    imports = "from shop.a import *; from shop.wiring import SyncJobs"
    project.python(f"{imports}; SyncJobs().a_run.dispatch({payload})")


def users_served(project):
    """Each job prints its user, who is 7."""
    return project.app("worker", "--burst").stdout.count("7")


@pytest.mark.parametrize("change", LOCK, ids=lambda change: change.advice[:30])
def test_the_locks_advice_saves_stored_jobs_and_new_callers(shop, change):
    lock(write(shop, {TOML: TABLE + "[tool.forj.queues.bulk]\n", A: change.before}))
    dispatch(shop, change.payload)
    follow(shop, change.edit)
    assert change.advice in advice_for("breaking-change", lambda: lock(shop))
    follow(shop, change.fix)
    lock(shop)
    dispatch(shop, change.new_payload)
    assert users_served(shop) == 2


def test_a_validator_and_the_accept_command_that_is_shown(shop):
    lock(write(shop, MODEL + JOB))
    dispatch(shop, "P(user=7)")
    follow(shop, ("user: int", "user: str"))
    advice = advice_for("breaking-change", lambda: lock(shop))
    assert "convert them in a validator" in advice
    follow(shop, ("user: str", "user: Annotated[str, BeforeValidator(str)]"))
    shop.generate().forj(*re.search("run `forj (.*)`", advice)[1].split())
    assert users_served(shop) == 1


def test_an_app_that_is_gone(shop):
    admin = '[tool.forj.apps.admin]\npackage = "shop"\noutput = "shop.admin"\n'
    lock(write(shop, {TOML: TABLE + admin}))
    for kept, table in [(admin, "[tool.forj]"), (TABLE, "[tool.forj.apps.admin]")]:
        advice = advice_for("breaking-change", lambda kept=kept: lock(write(shop, {TOML: kept})))
        assert f"restore {table};" in advice
        lock(write(shop, {TOML: TABLE + admin}))


def test_a_type_that_is_not_json(shop):
    write(shop, job("", "payload: Db"))
    assert "a dataclass" in advice_for("not-json", lambda: lock(shop))
    follow(shop, ("class Db", "@dataclass\nclass Db"))
    lock(shop)


def test_an_import_that_fails(shop, monkeypatch):
    write(shop, 'import os\nos.environ["SHOP_SECRET"]\n' + job())
    assert "needs the environment" in advice_for("import-failed", lambda: lock(shop))
    monkeypatch.setenv("SHOP_SECRET", "1")
    lock(shop)


def test_the_commands_that_check_names(app, monkeypatch):
    monkeypatch.setattr(check, "type_errors", lambda *_: ())

    def run_check():
        said = check.check(load_project(app.root))
        if found := [each for each in said if not isinstance(each, Note)]:
            raise BuildFailed(found)

    write(app, job())
    for code in ("stale-wiring", "stale-lock"):
        app.forj(re.search(r"run `forj (\w+)`", advice_for(code, run_check))[1])
    good = app.read("forj.lock")
    app.write({"forj.lock": good[:50]})
    assert "restore it" in advice_for("bad-lock", run_check)
    app.write({"forj.lock": good})
    run_check()


def test_a_file_that_cannot_be_read(shop, monkeypatch):
    def refuse(path):  # permissions would not stop root
        if path.name == "a.py":
            raise PermissionError(13, "Permission denied")
        return path.read_bytes()

    monkeypatch.setattr("forj.codegen.source.files.read_file", refuse)
    write(shop, {TOML: TABLE, A: ""})
    assert "under exclude in [tool.forj]" in advice_for("unreadable-file", shop.generate)
    follow(shop, (TABLE, TABLE + 'exclude = ["shop/a.py"]'))
    shop.generate()


def test_every_diagnostic_has_its_advice_followed():
    listed = re.findall(
        r"(?m)^\| `([a-z-]+)` \|", (REPOSITORY / "docs/reference/diagnostics.md").read_text()
    )
    source = Path(__file__).read_text().partition("def test_every_diagnostic")[0]
    # The other is followed by the Django tests' project, which has the app and has migrated.
    assert [code for code in listed if f'"{code}"' not in source] == ["missing-outbox"]
