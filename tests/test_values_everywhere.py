"""Bytes, set fields, zones and secrets, on each way into a store and out of it."""

import json

import pytest

from tests.support.projects import SHOP

JOBS = """
    from datetime import datetime

    import forj
    from pydantic import BaseModel, SecretStr

    print("imported")


    class Patch(BaseModel):
        id: int
        name: str | None = "default"
        data: bytes = b""
        at: datetime | None = None
        tokens: list[str] = []


    @forj.job("patch:echo")
    def echo(payload: Patch) -> Patch:
        return payload


    @forj.job("patch:once", unique=True)
    def once(payload: Patch) -> None: ...


    @forj.job("numbers:sum")
    def add(payload: list[int]) -> int:
        return sum(payload)
"""
PRELUDE = """
from datetime import datetime
from zoneinfo import ZoneInfo
from shop.jobs import Patch
from shop.wiring import SyncJobs
jobs = SyncJobs()
at = datetime(2026, 3, 28, 12, tzinfo=ZoneInfo("Europe/Berlin"))
sent = Patch(id=1, data=b"\\xff", at=at)
def check(received):
    assert repr(received) == repr(sent), received
    assert received.model_fields_set == {"id", "data", "at"}
"""
SHOWN = {
    "id": 1,
    "name": "default",
    "data": "base64:/w==",
    "at": "2026-03-28T12:00:00+01:00",
    "tokens": [],
}


@pytest.fixture
def app(project):
    return project.write({**SHOP, "shop/jobs.py": JOBS}).generate()


def run(app, *lines):
    return app.python("\n".join([PRELUDE, *lines])).stdout.splitlines()[1:]


def show(app, job_id):
    return json.loads(app.app("job:show", job_id, "--json").stdout)


def rows(app, sql):
    return json.loads(app.app("query", sql, "--json").stdout)["rows"]


def test_through_results_chains_and_the_outbox_and_to_an_operator(app):
    app.worker()
    run(
        app,
        "from forj.client.outbox.outgoing import prepare",
        "check(jobs.patch_echo.dispatch(sent, id='a').result(timeout=30))",
        "chain = jobs.chain(jobs.patch_echo.step(sent)).then(jobs.patch_echo)",
        "check(chain.dispatch().result(timeout=30))",
        "outgoing = prepare(jobs.patch_echo.step(sent), is_async=False)",
        "outgoing.dispatch()",
        "check(outgoing.handle.result(timeout=30))",
    )
    job = show(app, "a")
    assert job["payload"] == job["result"] == SHOWN
    (row,) = rows(app, "SELECT payload.name n, result FROM patch_echo WHERE id = 'a'")
    assert (row["n"], json.loads(row["result"])) == ("default", SHOWN)


def test_through_the_harness(app):
    run(
        app,
        "from shop.wiring.testing import harness",
        "with harness() as test:",
        "    handle = jobs.patch_echo.dispatch(sent)",
        "    check(test.dispatched(jobs.patch_echo)[0])",
        "    test.drain()",
        "    check(handle.result())",
    )


def test_through_messages(app):
    (body,) = run(
        app,
        "import json",
        "from forj.messages import SyncMessages",
        "with SyncMessages(app='shop', url='sqlite:///messages.db') as mq:",
        "    mq.publish_many('patches', [sent, sent])",
        "    peeked = mq.peek('patches')[0].body",
        "    check(mq.receive('patches', 1, into=Patch)[0].body)",
        "    assert mq.receive('patches', 1)[0].body == peeked",
        "    print(json.dumps(peeked))",
    )
    assert json.loads(body) == SHOWN


def test_equal_payloads_share_a_unique_key(app):
    assert run(
        app,
        "from datetime import UTC",
        "second = Patch(id=1, name='default', data=b'\\xff', at=at.astimezone(UTC))",
        "print([jobs.patch_once.dispatch(each).duplicate for each in (sent, second)])",
    ) == ["[False, True]"]


def test_a_field_that_has_become_a_secret_is_masked_in_older_jobs(app):
    app.app("job:dispatch", "patch:echo", "--payload", '{"id": 1, "tokens": ["hush"]}')
    app.app("worker", "--burst")
    (job_id,) = [row["id"] for row in rows(app, "SELECT id FROM jobs")]
    assert show(app, job_id)["result"]["tokens"] == ["hush"]
    app.edit("shop/jobs.py", "list[str]", "list[SecretStr]")
    app.forj("lock")

    def assert_masked(payload):
        job = show(app, job_id)
        (row,) = rows(app, "SELECT payload, result FROM jobs")
        assert job["payload"] == job["result"] == payload
        assert json.loads(row["payload"]) == json.loads(row["result"]) == payload

    masked = SHOWN | {"data": "", "at": None, "tokens": ["**********"]}
    assert_masked(masked)
    assert rows(app, "SELECT payload.tokens t FROM patch_echo") == [{"t": ["**********"]}]
    (text,) = run(app, "print(jobs.sql('SELECT payload FROM jobs').rows[0]['payload'])")
    assert json.loads(text) == masked

    app.edit("shop/jobs.py", 'print("imported")', "import absent")
    assert_masked(masked)  # by the lock
    (app.root / "forj.lock").unlink()
    assert_masked("**********")
    assert "No module named 'absent'" in app.app("job:show", job_id).stdout


@pytest.mark.parametrize(
    ("job", "text", "payloads"),
    [
        ("patch:echo", '[{"id": 1}, {"id": 2}]\n\n', [1, 2]),
        ("patch:echo", '\ufeff\r\n[\r\n  {\r\n    "id": 1\r\n  },\r\n  {"id": 2}\r\n]', [1, 2]),
        ("numbers:sum", "[1, 2]\n", [[1, 2]]),
        ("numbers:sum", "[[1], [2]]\n", [[1], [2]]),
    ],
)
def test_a_file_may_hold_one_array(app, job, text, payloads):
    app.write({"input.json": text.encode()}).app("job:dispatch", job, "--from", "input.json")
    found = [json.loads(row["payload"]) for row in rows(app, "SELECT payload FROM jobs ORDER BY 1")]
    assert [each["id"] if job == "patch:echo" else each for each in found] == payloads


@pytest.mark.parametrize(
    ("job", "text", "message"),
    [
        ("patch:echo", '[\n{"id": 1},\n{"id": "?"}\n]', 'stdin:3: the payload of "patch:echo" is'),
        ("patch:echo", '\n[{"id": 1}\n{"id": 2}]', "stdin:3: the JSON array is broken at column 1"),
        ("patch:echo", "[]", "stdin holds no payloads"),
        ("numbers:sum", '["?"]\n\n["!"]\n', 'stdin:3: the payload of "numbers:sum" is invalid'),
        pytest.param("patch:echo", "[" * 200_000, "nested deeper than the limit", id="deep"),
    ],
)
def test_a_bad_file_is_named_by_its_line(app, job, text, message):
    assert message in app.app("job:dispatch", job, "--from", "-", input=text, status=2).stderr


def test_an_endless_line_is_refused(app):
    refusal = app.app("job:dispatch", "patch:echo", "--from", "/dev/zero", status=2).stderr
    assert "/dev/zero:1: the line is far over the limit of 1,048,576 bytes" in refusal
