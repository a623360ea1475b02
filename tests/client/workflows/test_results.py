"""`forj.Results`: from a handler's parameter, through the lock, to the values."""

import json
import sys

import pytest

from forj.codegen.diagnostics import BuildFailed
from tests.support.stores import on_durable_stores

JOBS = """
    import forj
    from pydantic import BaseModel, SecretStr

    class Part(BaseModel):
        page: int
        text: str
        token: SecretStr

    @forj.job("exports:part")
    def part(page: int, size: int = 0) -> Part:
        return Part(page=page, text="é" * size, token=SecretStr("hunter2"))

    @forj.job("exports:other")
    def other() -> str:
        return "no part"

    @forj.job("exports:combine", queue="emails")
    def combine(title: str, parts: forj.Results[Part]) -> list[int]:
        assert all(each.token.get_secret_value()[-1] == "2" for each in parts)
        return [each.page for each in parts]

    @forj.job("exports:measure", queue="emails")
    async def measure(parts: forj.Results[Part]) -> tuple[int, int]:
        return len(parts), sum([len(each.text) async for each in parts])
"""
START = """
    import subprocess, tracemalloc, forj, pytest
    from forj.drivers.protocol.jobs import Retention
    from shop.wiring import SyncJobs
    from shop.wiring.testing import harness
    jobs = SyncJobs()
"""


@pytest.fixture
def app(shop):
    return shop.write({"shop/jobs.py": JOBS}).generate()


@on_durable_stores
def test_then_reads_results_in_order_after_their_jobs_have_gone(app, store_url):
    script = """
    def burst(queue):
        subprocess.run(["bin/app", "worker", "--burst", "-q", queue], check=True)

    steps = [jobs.exports_part.step(n, n % 3 * 400, priority=n % 7) for n in range(250)]
    ordered = jobs.batch(steps, then=jobs.exports_combine.step("all")).dispatch()
    steps = [jobs.exports_part.step(0, 50_000)] * 100
    large = jobs.batch(steps, then=jobs.exports_measure.step()).dispatch()
    burst("default")
    assert jobs._manager().queue("default").jobs.trim(Retention(0, 0, 0)) == 350
    burst("emails")
    assert jobs.exports_combine.handle(f"{ordered.id}-then").result(0) == list(range(250))
    assert jobs.exports_measure.handle(f"{large.id}-then").result(0) == (100, 5_000_000)

    assert len(list(ordered.results())) == 250
    tracemalloc.start()
    assert sum(len(part.text) for part in large.results()) == 5_000_000
    assert tracemalloc.get_traced_memory()[1] < 5_000_000  # of the 10 MB that are stored
    subprocess.run(["bin/app", "job:show", f"{ordered.id}-then", "--json"], check=True)
    """
    done = app.python(START + script, env={"QUEUE_URL": store_url})
    assert "hunter2" not in done.stdout + done.stderr


def test_the_harness_and_what_cannot_be_read(app):
    app.python(
        START
        + """
    from shop.jobs import combine, part
    assert combine("direct", forj.Results([part(7)])) == [7]
    with harness() as test:
        empty = jobs.batch([], then=jobs.exports_measure.step()).dispatch()
        then = jobs.exports_combine.step("")
        batch = jobs.batch([jobs.exports_part.step(3)], then=then).dispatch()
        with pytest.raises(TimeoutError, match="call drain"):
            batch.wait()
        test.drain()
        assert jobs.exports_measure.handle(f"{empty.id}-then").result() == (0, 0)
        assert jobs.exports_combine.handle(f"{batch.id}-then").result() == [3]

        jobs.batch([jobs.exports_other.step()], then=jobs.exports_measure.step()).dispatch()
        with pytest.raises(forj.Permanent, match="from member 1 of the batch"):
            test.drain()
        jobs.exports_measure.dispatch()
        with pytest.raises(forj.Permanent, match="follows no batch"):
            test.drain()
    """
    )


def test_the_lock_guards_the_type_and_mypy_knows_it(app):
    app.forj("lock")
    locked = json.loads(app.read("forj.lock"))["apps"]["app"]["jobs"]
    assert locked["exports:combine"]["results"] == locked["exports:part"]["result"]
    assert "results" not in locked["exports:part"]

    use = """
        import forj
        from shop.wiring import SyncJobs
        jobs = SyncJobs()
        empty = jobs.batch([]).dispatch()
        steps = [jobs.exports_part.step(1), jobs.exports_other.step()]
        mixed: forj.SyncBatchHandle = jobs.batch(steps).dispatch()
        inline = jobs.batch([jobs.exports_part.step(1), jobs.exports_other.step()]).dispatch()
        chain = jobs.chain(jobs.exports_part.step(1))
        for part in jobs.batch([chain, jobs.exports_part.step(2)]).dispatch().results():
            print(part.page, part.pages)
    """
    app.write({"use.py": use})
    report = app.run(sys.executable, "-m", "mypy", "--strict", "shop", "use.py", status=1).stdout
    assert '"Part" has no attribute "pages"' in report
    assert "Found 1 error" in report

    app.edit(
        "shop/jobs.py",
        "def measure(parts: forj.Results[Part]",
        "def measure(parts: forj.Results[int]",
    )
    app.edit("shop/jobs.py", "def other()", "def other(parts: forj.Results[Part])")
    error = app.generate().forj("lock", status=1).stderr
    assert 'stored "exports:measure" jobs could not read their batch: results has changed' in error
    assert '"exports:other" now takes forj.Results' in error


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ('job("a:b")\ndef f(parts: forj.Results) -> None', "must be a forj.Results of one type"),
        ('job("a:b")\ndef f(parts: forj.Results[int] | None) -> None', "of one type"),
        ('job("a:b")\ndef f(a: forj.Results[int], b: forj.Results[int]) -> None', "a second"),
        ("provider\ndef f(parts: forj.Results[int]) -> int", "only a job's handler"),
    ],
)
def test_a_misplaced_parameter_fails_the_build(shop, declaration, message):
    shop.write({"shop/jobs.py": f"import forj\n@forj.{declaration}: ..."})
    with pytest.raises(BuildFailed) as failure:
        shop.generate()
    assert [message in str(each) for each in failure.value.diagnostics] == [True]
