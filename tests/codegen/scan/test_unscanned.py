"""A declaration that no app scans is an error, wherever the project's own code has it."""

import pytest

from forj.codegen.cache.build import rewritten_files
from forj.codegen.config.reader import load_project
from forj.codegen.diagnostics import BuildFailed
from forj.codegen.emit.writing import write_changes
from forj.codegen.generate import pending_changes, plan

HANDLER = '("a:b")\ndef run() -> None: ...\n'
JOB = f"import forj\n@forj.job{HANDLER}"
PYPROJECT = '[tool.forj]\napp = "shop"\n'


def errors(project, app=None):
    try:
        plan(load_project(project.root).select(app))
    except BuildFailed as failure:
        return [(found.site.path, found.code) for found in failure.diagnostics]
    return []


@pytest.mark.parametrize(
    "files",
    [
        {"billing/tasks.py": JOB},
        {"src/billing/deep/__init__.py": JOB},
        {"main.py": JOB},
        {"one-off/fix.py": JOB},
        {"docs/tasks.py": JOB, "docs/__init__.py": ""},
        {"a/b.py": JOB.replace("\n", "\r\n").encode("utf-8-sig")},
        {"a/b.py": f"import forj as f\n@f.job{HANDLER}"},
        {"a/b.py": f"from forj import (\n  job as task,\n)\n@task{HANDLER}"},
        {"a/b.py": f"from forj import *\n@job{HANDLER}"},
        {
            "a/b.py": f"from .c import task\n@task{HANDLER}",
            "a/c.py": "import forj\ntask = forj.job",
        },
        {
            "a/b.py": f"from shop import t\n@t{HANDLER}",
            "shop/__init__.py": "from forj import job as t",
        },
        {"shop/b.py": JOB, "pyproject.toml": PYPROJECT + 'package = "shop.a"', "shop/a/x.py": ""},
        {
            "db/pool.py": "import forj\n@forj.provider\nclass Pool: ...\n",
            "shop/a.py": "from db.pool import Pool\n" + JOB.replace("run()", "run(pool: Pool)"),
        },
    ],
    ids=lambda files: next(iter(files)),
)
def test_an_unscanned_declaration_is_found(shop, files):
    assert errors(shop.write(files)) == [(next(iter(files)), "not-scanned")]


@pytest.mark.parametrize(
    "files",
    [
        {"tests/jobs.py": JOB, "a/tests.py": JOB, "a/test_b.py": JOB, "conftest.py": JOB},
        {"build/lib/shop/a.py": JOB, "docs/sample.py": JOB, ".tox/a.py": JOB},
        {"env/lib/a.py": JOB, "env/pyvenv.cfg": ""},
        {"other/a.py": JOB, "other/pyproject.toml": ""},
        {"old/a.py": JOB, ".gitignore": b"\xef\xbb\xbf/old/\r\n"},
        {"old/a.py": JOB, "pyproject.toml": PYPROJECT + 'exclude = ["old/**"]'},
        {"a/b.py": f"from django_rq import job\n@job{HANDLER}"},
        {"a/b.py": f"'''\n{JOB}'''"},
        {"a/template.py": JOB + "{% if x %}"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_what_is_not_the_projects_own_declaration_is_let_be(shop, files):
    assert errors(shop.write(files)) == []


def test_what_another_app_or_a_link_reaches_is_scanned(shop):
    shop.write({"pyproject.toml": PYPROJECT + "[tool.forj.apps.admin]", "admin/a.py": JOB})
    shop.write({"shared/a.py": JOB})
    (shop.root / "shop/shared").symlink_to("../shared")
    assert errors(shop, "shop") == errors(shop, "admin") == []


def test_the_build_cache_does_not_hide_a_new_one(shop):
    project = load_project(shop.write({"billing/a.py": ""}).root)
    write_changes(pending_changes(project, save_cache=True))
    shop.write({"billing/a.py": "import forj\n", "billing/b.py": ""})
    assert rewritten_files(project, save_cache=False) == {}
    shop.write({"billing/a.py": JOB})
    assert "[not-scanned]" in shop.forj("generate", status=1).stderr
    assert "[not-scanned]" in shop.forj("check", status=1).stderr
