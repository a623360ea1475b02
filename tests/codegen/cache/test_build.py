"""A run is skipped only where it would change nothing."""

import shutil

import pytest

from forj.codegen.cache import storage
from forj.codegen.cache.build import rewritten_files
from forj.codegen.config.reader import load_project
from forj.codegen.emit.writing import write_changes
from forj.codegen.generate import pending_changes

JOBS = '''\
import forj
from forj import job as task
from outside import RETRIES

@forj.job("a:run", retries=RETRIES)
def run() -> None:
    """Runs."""
    print(1)
'''


@pytest.fixture
def generated(shop):
    shop.write({"shop/a.py": JOBS, "outside.py": "RETRIES = 1\n"})
    write_changes(pending_changes(load_project(shop.root), save_cache=True))
    assert holds(shop)
    return shop


def holds(project):
    return rewritten_files(load_project(project.root), save_cache=False) == {}


@pytest.mark.parametrize("body", ["print(2)\n    print(3)", "job = 1\n    raise forj.Retry(job)"])
def test_a_body_may_change(generated, body):
    assert holds(generated.write({"shop/a.py": JOBS.replace("print(1)", body)}))


@pytest.mark.parametrize(
    "files",
    [
        {"shop/a.py": JOBS.replace("Runs.", "Walks.")},
        {"shop/a.py": JOBS.replace("def run", "async def run")},
        {"shop/a.py": JOBS.replace("print(1)", "yield")},
        {"shop/a.py": JOBS.replace("print(1)", "print(")},
        {"shop/a.py": JOBS.replace("print(1)", "task('a:b')(print)")},
        {"shop/b.py": ""},
        {"outside.py": "RETRIES = 2\n"},
        {"outside/__init__.py": "RETRIES = 2\n"},
        {"shop/wiring/client.py": ""},
        {"pyproject.toml": '[project]\nname = "shop"\n[tool.forj.queues.more]\n'},
    ],
    ids=lambda files: next(iter(files)),
)
def test_any_other_change_needs_a_run(generated, files):
    assert not holds(generated.write(files))


def test_a_lost_file_or_permission_needs_a_run(generated):
    (generated.root / "bin/app").chmod(0o644)
    assert not holds(generated)
    (generated.root / "bin/app").chmod(0o755)
    (generated.root / "outside.py").unlink()
    assert not holds(generated)


def test_a_corrupt_cache_is_ignored(generated):
    [cache] = generated.root.glob(".forj/run-*.cache")
    cache.write_bytes(cache.read_bytes()[:-1])
    assert not holds(generated)
    assert pending_changes(load_project(generated.root), save_cache=True) == []
    assert holds(generated)


@pytest.mark.parametrize("name", ["codegen/emit/snippets.py", "core/controls/rate.py"])
def test_a_change_to_forj_itself_needs_a_run(generated, monkeypatch, tmp_path, request, name):
    copy = shutil.copytree(storage._PACKAGE, tmp_path / "forj")
    monkeypatch.setattr(storage, "_PACKAGE", copy)
    request.addfinalizer(storage._generator.cache_clear)
    storage._generator.cache_clear()
    assert holds(generated)
    (copy / name).write_text("# another version\n")
    storage._generator.cache_clear()
    assert not holds(generated)


WORKFLOW = {
    "shop/flows.py": """
        import forj
        from shop.helpers import rest

        @forj.job("a:flow")
        def work(flow: forj.SyncFlow) -> None:
            rest(flow)
            flow.sleep("first", 1)
    """,
    "shop/helpers.py": 'def rest(flow):\n    print()\n    flow.sleep("first rest", 1)\n',
}


@pytest.mark.parametrize("name", WORKFLOW)
def test_the_body_of_a_workflow_or_its_helper_needs_a_run(generated, name):
    write_changes(pending_changes(load_project(generated.write(WORKFLOW).root), save_cache=True))
    assert holds(generated.write({"shop/a.py": JOBS.replace("print(1)", "print(2)")}))
    generated.edit(name, "first", "second")
    assert not holds(generated)
