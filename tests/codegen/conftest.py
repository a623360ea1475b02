import shutil

import pytest

from tests.support.projects import SHOP, Project

JOBS = """
    import forj
    from pydantic import BaseModel


    class Welcome(BaseModel):
        user_id: int


    class Receipt(BaseModel):
        sent: bool


    @forj.provider
    class Mailer: ...


    @forj.job("emails:welcome", queue="emails")
    async def welcome(payload: Welcome, mailer: Mailer) -> Receipt:
        return Receipt(sent=True)
"""


@pytest.fixture(scope="session")
def _locked_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("locked")
    Project(root, root).write({**SHOP, "shop/jobs.py": JOBS}).generate().forj("lock")
    return root


@pytest.fixture
def app(project, _locked_root):
    """A generated and locked project with one job."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(_locked_root, project.root, ignore=ignored, dirs_exist_ok=True)
    project.env["MYPY_CACHE_DIR"] = str(_locked_root.parent / "mypy-cache")
    return project
