"""Type checkers follow a workflow's results and signals."""

import json
import re
import sys

import pytest

from tests.support.projects import TOOLS

pytestmark = pytest.mark.xdist_group("mypy")

FLOWS = """
    from typing import assert_type

    import forj
    from shop.jobs import Receipt, Welcome
    from shop.wiring import Jobs, SyncJobs

    GO = forj.Signal("go", Welcome)
    Ended = Receipt | forj.JobFailed | forj.JobCancelled

    @forj.job("flows:async", signals=(GO,))
    async def waits(flow: forj.Flow, jobs: Jobs) -> Receipt:
        step = jobs.emails_welcome.step(assert_type(await flow.wait(GO), Welcome))
        assert_type(await flow.gather("a", [step]), list[Receipt])
        assert_type(await flow.gather("b", [step], return_exceptions=True), list[Ended])
        print((await flow.run(step)).user_id)  # wrong
        await jobs.flows_async.handle("a").signal(GO, Welcome(user_id=1))
        await jobs.flows_async.handle("a").signal(GO, Receipt(sent=True))  # wrong
        return await flow.wait(GO, key=2)  # wrong

    @forj.job("flows:sync", signals=(GO,))
    def blocks(flow: forj.SyncFlow, jobs: SyncJobs) -> Welcome:
        step = jobs.emails_welcome.step(assert_type(flow.wait(GO), Welcome))
        assert_type(flow.gather("b", [step], return_exceptions=True), list[Ended])
        jobs.flows_sync.handle("a").signal(GO, 5)  # wrong
        return flow.run(step)  # wrong
"""


def test_mypy_and_pyright_catch_wrong_results_and_signals(app):
    lines = app.write({"shop/flows.py": FLOWS}).generate().read("shop/flows.py").splitlines()
    wrong = {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}
    said = app.run(TOOLS / "mypy", "--strict", "shop", status=1).stdout
    assert set(map(int, re.findall(r":(\d+): error", said))) == wrong, said
    command = (TOOLS / "pyright", "--outputjson", "--pythonpath", sys.executable, "shop")
    said = app.run(*command, env={"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}, status=1).stdout
    found = json.loads(said)["generalDiagnostics"]
    assert {each["range"]["start"]["line"] + 1 for each in found} == wrong, said
