"""Type-checks the Python in the README and the docs, in one run of mypy.

A page is one module, so a block sees what earlier ones define. `shop` is app_example with
more_jobs.py added. Names that a page takes for granted go in preludes/<page>.py.
"""

import re
import shutil
import sys
from pathlib import Path

from tests.support.pages import PAGES, blocks_of
from tests.support.projects import REPOSITORY

HERE = Path(__file__).parent
OTHER_LANGUAGES = {"console", "ini", "json", "promql", "sh", "sql", "text", "toml", "yaml"}
# Each is a project of its own, whose every block a test writes to a file and runs.
RUN_BY = {
    "quickstart.md": "cli/test_quickstart.py",
    "webhooks.md": "docs/test_webhooks.py",
    "django.md": "integrations/test_django.py",
    "django-tasks.md": "integrations/test_django_tasks.py",
}
# This block tests the quickstart's project, and test_examples.py runs it there.
FOR_THE_QUICKSTART = "# test_signup.py"
# Examples await at the top level, and write `...` for a body.
LIBERTIES = ["top-level-await", "await-not-async", "empty-body"]
# `async with` and `async for` at the top level share their error code with real syntax errors.
ERROR = re.compile(r"^(\S+): error: (?!.* outside async function)", re.MULTILINE)
MISTAKE = """# A page

```python
from shop.wiring import Jobs

async with Jobs() as jobs:
    await jobs.emails_welcome.dispatch("not a Welcome")
```
"""


def module_name(page):
    return re.sub(r"\W", "_", page.stem.lower())


def as_module(page):
    """The page's Python on the page's own lines, and the lines at which its blocks end."""
    has_prelude = (HERE / "preludes" / f"{module_name(page)}.py").exists()
    lines = [f"from preludes.{module_name(page)} import *" if has_prelude else ""]
    ends = []
    for block in blocks_of(page):
        if block.language == "python" and not block.text.startswith(FOR_THE_QUICKSTART):
            lines += [""] * (block.line - len(lines)) + block.text.splitlines()
            *_, last = (line for line in block.text.splitlines() if re.match(r"[@\w]", line))
            # mypy passes over code that it thinks unreachable, so each block must be seen to end.
            lines.append(("def _() -> None: " if last.startswith("@") else "") + "reveal_type(0)")
            ends.append(len(lines))
    return "\n".join(lines) + "\n", ends


def test_no_block_escapes_the_check():
    for page in PAGES:
        for block in blocks_of(page):
            where = f"{page.name}:{block.line}"
            assert block.language in {"python", *OTHER_LANGUAGES}, f"{where} needs a known language"
            assert not re.search(r"# *(type: *ignore|mypy:)", block.text), where
    for name, test in RUN_BY.items():
        assert f'"{name}"' in (HERE.parent / test).read_text()
    names = [module_name(page) for page in PAGES]
    assert len(set(names)) == len(names)
    assert {prelude.stem for prelude in (HERE / "preludes").glob("*.py")} <= set(names)


def test_every_block_passes_mypy(project):
    example = REPOSITORY / "app_example"
    shutil.copy(example / "pyproject.toml", project.root)
    shutil.copytree(example / "shop", project.root / "shop")
    shutil.copy(HERE / "more_jobs.py", project.root / "shop")
    shutil.copytree(HERE / "preludes", project.root / "preludes")
    project.generate().write({"mistake.md": MISTAKE})

    files, ends = [], set()
    for page in [*PAGES, project.root / "mistake.md"]:
        source, lines = as_module(page)
        if lines and page.name not in RUN_BY:
            files.append(f"page_{module_name(page)}.py")
            (project.root / files[-1]).write_text(source)
            ends |= {f"{files[-1]}:{line}" for line in lines}

    report = project.run(
        *(sys.executable, "-m", "mypy", "--config-file=", "--namespace-packages"),
        *("--explicit-package-bases", "--check-untyped-defs", "--follow-imports=silent"),
        f"--cache-dir={REPOSITORY / '.mypy_cache' / 'docs'}",
        *(f"--disable-error-code={code}" for code in [*LIBERTIES, "import-untyped"]),
        *("preludes", *files),
        env={"MYPYPATH": str(REPOSITORY)},
        status=1,
    ).stdout
    complaints = re.sub(".*(Revealed type|outside async function).*\n", "", report)
    assert ERROR.findall(report) == ["page_mistake.py:7"], f"{complaints}\n{__doc__}"
    assert set(re.findall(r"^(\S+): note: Revealed type", report, re.MULTILINE)) == ends
