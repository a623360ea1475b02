"""A handler's plain arguments are its payload's fields, wherever fields are used."""

import json
import sys

import pytest

from tests.support.projects import TOOLS
from tests.support.stores import on_durable_stores

JOBS = """
    from datetime import datetime
    from typing import Annotated

    import forj
    from pydantic import BaseModel, Field, SecretStr

    class Found(BaseModel):
        document_id: int
        title: str = "Untitled"
        score: float = 0.5

    @forj.job("documents:find")
    def find(text: str) -> Found:
        return Found(document_id=len(text))

    @forj.job(
        "documents:retitle",
        unique=True,
        limits=(forj.Concurrency("document:{document_id}:{notify}", 1),),
    )
    def retitle(document_id: Annotated[int, Field(gt=0)], title: str, notify: bool = False) -> str:
        return f"{document_id} {title} {notify}"

    @forj.job("documents:own")
    def own(id: int, tenant: str, ctx: forj.Context, key: SecretStr | None = None) -> list[object]:
        return [id, tenant, ctx.id, ctx.tenant]

    @forj.job("trash:empty", schedule=forj.Every("1h"), limits=(forj.Concurrency("{days}", 1),))
    def empty(days: int = 30, at: datetime | None = None) -> int:
        return days
"""
START = """
    import asyncio, pytest, forj
    from shop.wiring import Jobs, SyncJobs
    from shop.wiring.testing import harness
    jobs = SyncJobs()
"""


@pytest.fixture
def app(shop):
    return shop.write({"shop/jobs.py": JOBS}).generate()


def test_both_clients_and_the_harness(app):
    app.python(
        START
        + """
    with harness() as test:
        first = jobs.documents_retitle.dispatch(7, title="Lease", delay="5m")
        assert jobs.documents_retitle.dispatch(7, "Lease", False).duplicate
        second = asyncio.run(Jobs().documents_retitle.dispatch(7, "Lease", notify=True))
        calls = [{"title": "A", "document_id": 1}, {"document_id": 2, "title": "B", "notify": True}]
        many = jobs.documents_retitle.dispatch_many(calls, priority=1)
        stored = test.dispatched(jobs.documents_retitle)[0]
        assert stored == dict(document_id=7, title="Lease", notify=False)

        own = jobs.documents_own.options(id="job-1", tenant="acme").dispatch(5, tenant="mine")
        chain = jobs.chain(jobs.documents_find.step("four")).then(jobs.documents_retitle).dispatch()
        test.drain(over="1h")
        results = [each.result() for each in (first, *many)]
        assert results == ["7 Lease False", "1 A False", "2 B True"]
        assert asyncio.run(second.result()) == "7 Lease True"
        assert own.result() == [5, "mine", "job-1", "acme"]
        assert chain.result() == "4 Untitled False"
        assert test.dispatched(jobs.trash_empty) == [{"days": 30, "at": None}]

        retitle = jobs.documents_retitle
        for call, message in [
            (lambda: retitle.dispatch(0, "A"), "document_id: Input should be greater"),
            (lambda: retitle.dispatch("7", "A"), "would not arrive unchanged"),
            (lambda: retitle.dispatch_many([{"titel": "A"}]), 'did you mean "title"'),
            (lambda: retitle.dispatch_many([(7, "A")]), "must be a dict by name"),
            (lambda: retitle.dispatch_many([{"title": "A"}]), "document_id: Field required"),
            (lambda: retitle.dispatch(7, "A", dealy=1), 'did you mean "delay"'),
            (lambda: retitle.options(priority=100), "priority must be"),
            (lambda: jobs.documents_find.options(id="a").dispatch_many([]), "an id names one job"),
        ]:
            with pytest.raises(forj.ForjError, match=message):
                call()
        """
    )


def test_the_signatures_of_older_code(shop):
    handlers = """
        from decimal import Decimal
        from enum import Enum

        import forj

        class Color(Enum):
            RED = "r"

        @forj.job("old:loose")
        def loose(note: str = None, amount: Decimal = 0, color: Color = "r", tags: set = {}) -> str:
            return repr((note, amount, color, tags))

        @forj.job("old:gap")
        def gap(first: int, untyped=2, third: int = 3) -> list[int]:
            return [first, untyped, third]
    """
    shop.write({"shop/jobs.py": handlers}).generate().python(
        START
        + """
    with harness() as test:
        handles = [jobs.old_loose.dispatch(None), jobs.old_gap.dispatch(1, third=4)]
        test.drain()
        assert [each.result() for each in handles] == ["(None, 0, 'r', {})", [1, 2, 4]]
        with pytest.raises(TypeError):
            jobs.old_gap.dispatch(1, 5)
        """
    )


def test_a_worker_refuses_wiring_with_an_old_default(app):
    app.edit("shop/jobs.py", "days: int = 30", "days: int = 365")
    refusal = app.app("worker", "--burst", status=2).stderr
    assert "shop.jobs:empty: the default of days is now 365, and is wired as 30" in refusal


def test_a_client_imports_no_handler(app):
    script = (
        "jobs.documents_retitle.dispatch(7, 'A'); import sys; assert 'shop.jobs' not in sys.modules"
    )
    app.python(f"from shop.wiring import SyncJobs; jobs = SyncJobs(); {script}")


@on_durable_stores
def test_commands_and_sql_see_fields(app, store_url):
    app.env["QUEUE_URL"] = store_url
    payload = '{"document_id": 7, "title": "Lease"}'
    app.app("job:dispatch", "documents:retitle", "--payload", payload)
    app.app("job:dispatch", "trash:empty")
    secret = '{"id": 1, "tenant": "t", "key": "hunter2"}'
    own = app.app("job:dispatch", "documents:own", "--payload", secret).stdout.strip()
    assert "hunter2" not in app.app("job:show", own).stdout
    app.app("worker", "--burst")
    sql = "SELECT payload.document_id + 1, payload.notify, status_kind FROM documents_retitle"
    rows = json.loads(app.app("query", sql, "--json").stdout)["rows"]
    assert [list(row.values()) for row in rows] == [[8, False, "Succeeded"]]


def test_a_command_refuses_an_unknown_argument(app):
    def refusal(name, *arguments, **options):
        return app.app("job:dispatch", name, *arguments, status=2, **options).stderr

    error = '"trash:empty" has no argument "dayz"; did you mean "days"?'
    assert error in refusal("trash:empty", "--payload", '{"dayz": 1}')
    for text in ('{"days": 1}\n{"dayz": 1}\n', '[{"days": 1},\n{"dayz": 1}]'):
        assert f"stdin:2: {error}" in refusal("trash:empty", "--from", "-", input=text)
    assert 'did you mean "text"?' in refusal("documents:find", "--payload", '{"txet": "a"}')
    assert "Invalid JSON" in refusal("trash:empty", "--payload", '{"dayz"')


def test_stored_jobs_survive_a_move_between_arguments_and_a_model(shop):
    def deploy(parameters, returned):
        source = f"""
            import forj
            from pydantic import BaseModel

            class Trash(BaseModel):
                days: int = 30

            @forj.job("trash:empty")
            def empty({parameters}) -> int:
                return {returned}
        """
        return shop.write({"shop/jobs.py": source}).generate()

    def dispatch(*payload):
        return shop.app("job:dispatch", "trash:empty", *payload).stdout.strip()

    deploy("", "0").forj("lock")
    ids = [dispatch()]
    deploy("payload: Trash", "payload.days").forj("lock")
    ids.append(dispatch("--payload", "{}"))
    deploy("days: int = 30", "days").forj("lock")
    ids.append(dispatch("--payload", '{"days": 7}'))

    deploy("user: int, days: int = 30", "days")
    assert "payload.user is a new required field" in shop.forj("lock", status=1).stderr
    assert "user: Field required" in shop.app("queue:verify", status=1).stdout
    deploy("payload: Trash", "payload.days").forj("lock")
    deploy("days: int = 30", "days").app("worker", "--burst")
    shown = (json.loads(shop.app("job:show", each, "--json").stdout) for each in ids)
    assert [job["result"] for job in shown] == [30, 30, 7]


CALLER = """
    from shop.wiring import Jobs

    async def main(jobs: Jobs) -> None:
        handle = await jobs.documents_retitle.dispatch(7, title="A", delay="5m")
        title: str = await handle.result()
        await jobs.documents_own.options(id="a").dispatch(id=1, tenant="b", priority=1)
        await jobs.documents_retitle.dispatch_many([{"document_id": 1, "title": title}])
        chain = jobs.chain(jobs.documents_find.step("text")).then(jobs.documents_retitle)
        title = await (await chain.dispatch()).result()
        await jobs.documents_retitle.dispatch("7", "A")  # wrong
        await jobs.documents_retitle.dispatch(7)  # wrong
        await jobs.documents_retitle.dispatch(7, "A", notfy=True)  # wrong
        await jobs.documents_own.dispatch(1, "b", priority="high")  # wrong
        await jobs.documents_retitle.dispatch_many([{"document_id": 1}])  # wrong
        jobs.documents_retitle.step(7, "A", id="a")  # wrong
        jobs.chain(jobs.documents_find.step("text")).then(jobs.documents_own)  # wrong
"""


@pytest.mark.xdist_group("mypy")
def test_mypy_and_pyright_catch_a_wrong_argument(app):
    app.write({"shop/caller.py": CALLER}).forj("lock")
    lines = app.read("shop/caller.py").splitlines()
    wrong = {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}
    reported = app.forj("check", status=1).stderr.splitlines()
    assert {int(line.split(":")[1]) for line in reported if ": error: " in line} == wrong

    command = (TOOLS / "pyright", "--outputjson", "--pythonpath", sys.executable, "shop")
    env = {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    found = json.loads(app.run(*command, env=env, status=1).stdout)["generalDiagnostics"]
    assert {each["range"]["start"]["line"] + 1 for each in found} == wrong


def test_the_generator_knows_every_dispatch_option():
    from forj.client.options import DispatchOptions
    from forj.codegen.emit.arguments import OPTIONS

    assert OPTIONS.keys() == DispatchOptions.__optional_keys__
