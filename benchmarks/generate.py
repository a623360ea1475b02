"""Times `forj generate` against `python -m compileall`, on a generated project and on Django.

Run it as `python benchmarks/generate.py`. Times are CPU seconds of whole processes.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import forj

MODULES, LINES_EACH, MODULES_A_JOB, MODULES_A_PACKAGE = 2000, 100, 4, 50

# Each run, with the edit that comes before it.
RUNS = {
    "Cold": ("", ""),
    "Nothing changed": ("", ""),
    "A handler's body edited": (
        "    return Request0(",
        "    payload.id += 1\n    return Request0(",
    ),
    "A job's option edited": ("retries=3", "retries=4"),
}

CORE = """\
import forj

def traced(function):
    return function

@forj.provider
class Database: ...
"""
HEAD = '''\
"""Module {n}."""

import functools
import logging
from dataclasses import dataclass, field

from pydantic import BaseModel

from big.core import Database, traced
from .m{neighbour} import Request{neighbour}

log = logging.getLogger(__name__)


class Request{n}(BaseModel):
    id: int
    tags: list[str] = []


@dataclass
class Ledger{n}:
    rows: dict[str, int] = field(default_factory=dict)

    @functools.cached_property
    def total(self) -> int:
        return sum(self.rows.values())
'''
JOB = '''
import forj

@forj.job("area{package}:task{n}", retries=3, timeout="30s")
async def task{n}(payload: Request{neighbour}, ctx: forj.Context, database: Database) -> Request{n}:
    """Do task {n}."""
    ctx.log.info("working on %s", payload.id)
    return Request{n}(id=payload.id)
'''
DJANGO_JOBS = """\
import forj
from pydantic import BaseModel

class Request0(BaseModel):
    id: int

@forj.job("mail:send", retries=3)
def send(payload: Request0) -> Request0:
    return Request0(id=payload.id)

@forj.job("sessions:clear", schedule=forj.Every("1h"))
def clear() -> None: ...
"""
FUNCTION = """

@traced
def step{index}(request: Request{n}, limit: int = {index}) -> dict[str, int]:
    counts = {{}}
    for tag in request.tags[:limit]:
        if tag.startswith("x") and len(tag) > 2:
            counts[tag] = counts.get(tag, 0) + request.id
        else:
            log.debug(f"skipped {{tag}} of {{request.id}}")
    return counts
"""


def build(root: Path, modules: int) -> None:
    files = {"pyproject.toml": '[project]\nname = "big"\n', "big/__init__.py": ""}
    files["big/core.py"] = CORE
    for n in range(modules):
        package, position = divmod(n, MODULES_A_PACKAGE)
        names = {"n": n, "package": package, "neighbour": n - 1 if position else n + 1}
        text = (HEAD + JOB * (n % MODULES_A_JOB == 0)).format(**names)
        while (lines := text.count("\n")) + FUNCTION.count("\n") <= LINES_EACH:
            text += FUNCTION.format(index=lines, n=n)
        text += "".join(f"LIMIT_{line} = {line}\n" for line in range(lines, LINES_EACH))
        files |= {f"big/p{package}/__init__.py": "", f"big/p{package}/m{n}.py": text}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def copy_django(root: Path) -> None:
    """Real code, of which little has to do with jobs."""
    django = find_spec("django")
    if django is None or django.origin is None:
        raise SystemExit("this benchmark needs Django; install the development dependencies")
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(django.origin).parent, root / "django", ignore=skipped)
    (root / "pyproject.toml").write_text('[project]\nname = "django"\n')
    (root / "django/jobs.py").write_text(DJANGO_JOBS)


def measure(root: Path, *arguments: str) -> tuple[float, float]:
    """CPU seconds, and peak memory in MiB."""
    with subprocess.Popen([sys.executable, *arguments], cwd=root, stdout=subprocess.DEVNULL) as run:
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(arguments)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024 ** (
        1 + (sys.platform == "darwin")
    )


def one_round(root: Path, package: str, edited: Path) -> list[float]:
    """The baseline's seconds, each run's ratio to them, and the peak memory."""
    for folder in (root / ".forj", root / package / "wiring"):
        shutil.rmtree(folder, ignore_errors=True)
    baseline, _ = measure(root, "-m", "compileall", "-q", "-f", package)
    original, runs = edited.read_text(), []
    for old, new in RUNS.values():
        edited.write_text(edited.read_text().replace(old, new))
        runs.append(measure(root, "-m", "forj", "generate"))
    edited.write_text(original)
    return [baseline, *(seconds / baseline for seconds, _ in runs), max(peak for _, peak in runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how many to take the median of")
    parser.add_argument("--scales", type=float, nargs="+", default=[0.5, 1, 2])
    options = parser.parse_args()
    # An installed forj has its bytecode; a checkout may not.
    compileall.compile_dir(Path(forj.__file__).parent, quiet=1)
    titles = ["Project", "Modules", "Jobs", "compileall", *RUNS, "Peak memory"]
    print(f"| {' | '.join(titles)} |\n" + "| --- " * len(titles) + "|")
    row = "| {} | {:,} | {:,} | {:.2f} s |" + " {:.2f}x |" * len(RUNS) + " {:.0f} MiB |"

    def report(title: str, root: Path, edited: str, modules: int, jobs: int) -> None:
        package = edited.partition("/")[0]
        rounds = [one_round(root, package, root / edited) for _ in range(options.rounds)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        print(row.format(title, modules, jobs, *medians), flush=True)

    for modules in (int(MODULES * scale) for scale in options.scales):
        with tempfile.TemporaryDirectory() as folder:
            build(Path(folder), modules)
            report("Generated", Path(folder), "big/p0/m0.py", modules, modules // MODULES_A_JOB)
    with tempfile.TemporaryDirectory() as folder:
        copy_django(root := Path(folder))
        report("Django", root, "django/jobs.py", len(list(root.rglob("*.py"))), 2)


if __name__ == "__main__":
    main()
