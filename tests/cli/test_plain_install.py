"""What works with no extra installed, and what asks for the `tools` extra."""

import os
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.cli.quickstart import follow
from tests.support.projects import REPOSITORY, TOOLS, Project

ADVICE = "install 'libcst>=1.8.4' 'mypy>=1.15'"
JOB = 'import forj\n\n@forj.job("a:run")\ndef run() -> None: ...\n'


def dependency_files():
    """The installed files of forj's dependencies and of theirs, relative to site-packages."""
    pyproject = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    pending = list(map(Requirement, pyproject["project"]["dependencies"]))
    files = set()
    while pending:
        wanted = pending.pop()
        installed = distribution(wanted.name)
        files |= {f for f in installed.files if f.parts[0] != ".." and f.suffix != ".pyc"}
        for each in map(Requirement, installed.requires or ()):
            extras = ("", *wanted.extras)
            if not each.marker or any(each.marker.evaluate({"extra": e}) for e in extras):
                pending.append(each)
    return files


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The bin/ of an environment that has forj and its dependencies, and nothing else."""
    root = tmp_path_factory.mktemp("plain")
    venv.create(root, symlinks=True)
    (site_packages,) = root.glob("lib/*/site-packages")
    for name in {file.parts[0] for file in dependency_files()}:
        (site_packages / name).symlink_to(Path(sysconfig.get_path("purelib"), name))
    (site_packages / "forj").symlink_to(REPOSITORY / "forj")
    script = root / "bin/forj"
    script.write_text(f'#!/bin/sh\nexec "{root}/bin/python" -P -m forj "$@"\n')
    script.chmod(0o755)
    return root / "bin"


def test_it_is_at_most_35_mib_before_bytecode():
    own = [*REPOSITORY.glob("forj/**/*.*"), *REPOSITORY.glob("templates/**/*.*")]
    files = [*(file.locate() for file in dependency_files()), *own]
    assert sum(file.stat().st_size for file in files if file.suffix != ".pyc") <= 35 * 2**20


def test_it_runs_the_quickstart_and_check_says_what_to_install(plain, tmp_path, request):
    (tmp_path / "shop").mkdir()
    project = Project(tmp_path / "shop", tmp_path)
    request.addfinalizer(project.close)
    project.env = {"PATH": f"{plain}{os.pathsep}{os.defpath}", "VIRTUAL_ENV": None}
    for module in ("mypy", "libcst"):
        project.run("python", "-c", f"import {module}", status=1)

    follow("quickstart.md", project, without=("pip install", "forj check"))
    assert "emails:welcome" in project.read("forj.lock")

    (project.root / "forj.lock").unlink()
    error = project.run("forj", "check", status=2).stderr
    assert "[stale-lock]" in error
    assert "error: `forj check` needs forj's tools extra; run: " in error
    assert ADVICE in error


@pytest.mark.parametrize("has_mypy", ["the project", "forj"])
def test_check_takes_mypy_from_whichever_environment_has_it(plain, shop, has_mypy):
    forj, python = plain / "forj", sys.executable
    if has_mypy == "forj":
        forj, python = TOOLS / "forj", plain / "python"
    shop.env |= {"FORJ_PYTHON": str(python), "MYPY_CACHE_DIR": os.devnull}
    handler = "def run() -> None:\n    import pytest\n    count: int = 'one'\n"
    shop.write({"shop/a.py": f'import forj\n@forj.job("a:run")\n{handler}'}).generate()
    error = shop.run(forj, "check", status=1).stderr
    assert "shop/a.py:5:18: error: Incompatible types in assignment" in error
    # Either way, imports are looked up where the app runs.
    assert ('module named "pytest"' in error) == (has_mypy == "forj")


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="this Python reads all of the syntax")
@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("shop/a.py", f"{JOB}greeting = t'hello'"),
        ("shop/a.py", "from tasks import job\n@job\ndef run(): return t'hello'"),
        ("unscanned/a.py", f"{JOB}greeting = t'hello'"),
        ("shop/a.py", f"{JOB}try: pass\nexcept KeyError, OSError: pass"),
    ],
    ids=["a job", "an unknown decorator", "an unscanned job", "except"],
)
def test_newer_syntax_is_never_passed_over(plain, shop, path, source):
    error = shop.write({path: source}).run(plain / "forj", "generate", status=1).stderr
    assert error.startswith(f"{path}:")
    assert ADVICE in error
    assert not (shop.root / "bin").exists()


def test_an_ordinary_syntax_error_asks_for_no_install(plain, shop):
    shop.write({"shop/a.py": f"{JOB}def (", "shop/declares_nothing.py": "print 1"})
    error = shop.run(plain / "forj", "generate", status=1).stderr
    assert error.startswith("shop/a.py:5:5: error: invalid syntax [syntax-error]")
    assert error.endswith("under exclude in [tool.forj]\n1 error; nothing was written\n")
