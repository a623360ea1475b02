import re
import shlex
import sys
import tomllib

import pytest

from forj.core.extras import REQUIREMENTS, install_command
from tests.support.projects import REPOSITORY


def test_the_requirements_are_those_of_pyproject():
    document = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    assert REQUIREMENTS.items() <= document["project"]["optional-dependencies"].items()


@pytest.mark.parametrize(
    ("installer", "files", "command"),
    [
        ("pip", {}, [sys.executable, "-m", "pip", "install"]),
        ("uv", {}, ["uv", "pip", "install", "--python", sys.executable]),
        ("uv", {"uv.lock": ""}, ["uv", "add"]),
        ("Poetry 2.1.3", {}, ["poetry", "add"]),
        ("pdm", {}, ["pdm", "add"]),
    ],
)
def test_the_command_suits_the_installer(project, monkeypatch, installer, files, command):
    record = ".venv/forj_jobs-0.1.0.dist-info"
    project.write({f"{record}/INSTALLER": installer, f"{record}/METADATA": "Name: forj-jobs"})
    monkeypatch.syspath_prepend(project.write(files).root / ".venv")
    monkeypatch.setattr(sys, "prefix", str(project.root / ".venv"))
    assert shlex.split(install_command("postgres")) == [*command, *REQUIREMENTS["postgres"]]


def test_nothing_advises_installing_forj_by_name():
    by_name = re.compile(r"forj-jobs\[[^]]*\](?! @)")
    files = [
        REPOSITORY / "README.md",
        *REPOSITORY.glob("docs/*.md"),
        *REPOSITORY.glob("forj/**/*.py"),
    ]
    assert [file.name for file in files if by_name.search(file.read_text())] == []
