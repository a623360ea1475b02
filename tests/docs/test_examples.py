"""Runs examples of the pages on testing and on workflows."""

import sys

from tests.docs.test_code import FOR_THE_QUICKSTART
from tests.support.pages import python_of

HEAD = """
import asyncio
import forj
from pydantic import BaseModel
from shop.wiring import Jobs

class Approval(BaseModel):
    by: str

APPROVAL = forj.Signal("approval", Approval)

@forj.job("users:remind")
def remind(user_id: int) -> None: ...

@forj.job("documents:retitle")
def retitle(document_id: int, title: str, notify: bool = False) -> None: ...
"""


def block(page, mark):
    (text,) = (each for each in python_of(page) if mark in each)
    return text


def test_the_first_test_passes_on_the_quickstarts_job(shop):
    job = block("quickstart.md", "# shop/jobs/emails_welcome.py")
    test = block("testing.md", FOR_THE_QUICKSTART)
    files = {"shop/jobs/__init__.py": "", "shop/jobs/emails_welcome.py": job}
    shop.write({**files, "test_signup.py": test}).generate()
    shop.run(sys.executable, "-m", "pytest", "test_signup.py")


def test_plain_arguments_are_a_dict(shop):
    test = block("testing.md", "test_a_title_is_changed")
    shop.write({"shop/jobs.py": HEAD}).generate().python(f"{test}\ntest_a_title_is_changed()")


def test_a_loop_gets_the_signal_that_comes_in_its_second_round(shop):
    loops = block("workflows.md", '"orders:decide"') + block("workflows.md", '"orders:chase"')
    shop.write({"shop/jobs.py": HEAD + loops}).generate().python("""
        from shop.jobs import APPROVAL, Approval
        from shop.wiring.testing import harness

        with harness() as test:
            jobs = test.sync_jobs
            handles = jobs.orders_decide.dispatch(), jobs.orders_chase.dispatch(7)
            test.drain(over="36h")
            for handle in handles:
                handle.signal(APPROVAL, Approval(by="ops"))
            test.drain(over="3d")
            assert [handle.result() for handle in handles] == ["ops", "ops"]
            assert test.dispatched(jobs.users_remind) == [{"user_id": 7}]
    """)
