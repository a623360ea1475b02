"""`forj check` and `forj lock`: the questions that need the application's real types."""

import fnmatch
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from forj.codegen.diagnostics import BuildFailed, Diagnostic, Diagnostics, Site
from forj.codegen.generate import Plan, plan
from forj.codegen.layout import literal
from forj.codegen.lock.breaks import Break, find_breaks
from forj.codegen.lock.file import LOCK_FILE, Lock, format_lock, read_locks
from forj.codegen.lock.snapshot import Snapshot, take_snapshot
from forj.codegen.project import AppConfig, Project
from forj.codegen.sources import read_source, scanned_files
from forj.codegen.writing import Change, write_changes
from forj.core.errors import ConfigError
from forj.core.text import suggest

_IMPORTS_ON_COMMIT = re.compile(
    rb"\s*(from|import)\s+forj\.integrations(\.django\b|\s+import\b.*\bdjango\b)"
)


@dataclass(frozen=True)
class Findings:
    diagnostics: list[Diagnostic]
    mypy_errors: str  # as mypy printed them; empty if it found none


def check(project: Project) -> Findings:
    """Raises `BuildFailed` where the wiring is not up to date, since the rest depends on it."""
    snapshot = take_snapshot(project, _current_plan(project))
    diagnostics = snapshot.problems or _lock_problems(project, snapshot)
    for app in snapshot.without_outbox:
        diagnostics += _unsafe_on_commits(project, app)
    return Findings(diagnostics, _run_mypy(project, snapshot.python))


def update_lock(project: Project, accepted: Sequence[str] = ()) -> bool:
    """Write the lock file, unless a break is not `accepted`. Returns whether it has changed."""
    snapshot = take_snapshot(project, _current_plan(project))
    if snapshot.problems:
        raise BuildFailed(snapshot.problems)
    locks = read_locks(project.root)
    breaks = _breaks(locks, snapshot)
    known = {name for each in breaks for name in each.accepted_as}
    for name in set(accepted) - known - {name for _, name in snapshot.sites}:
        raise ConfigError(f"--accept {name} matches no breaking change; {suggest(name, known)}")
    if refused := [each for each in breaks if not set(accepted) & set(each.accepted_as)]:
        raise BuildFailed(each.diagnostic() for each in refused)
    if locks == [snapshot.lock]:
        return False
    write_changes([Change(project.root / LOCK_FILE, LOCK_FILE, None, format_lock(snapshot.lock))])
    return True


def _current_plan(project: Project) -> Plan:
    planned = plan(project)
    if planned.changes:
        raise BuildFailed(_stale_wiring(planned))
    return planned


def _stale_wiring(planned: Plan) -> Iterator[Diagnostic]:
    help = "run `forj generate`, and commit what it writes"
    old_texts = {change.path: change.old for change in planned.changes}
    for app, found in planned.apps:
        manifest = old_texts.get(app.output_folder / "manifest.py")
        for job in found.jobs:
            if manifest and f"name={literal(job.spec.name)}" not in manifest:
                message = f'the job "{job.spec.name}" is not wired, so no worker would run it'
                yield Diagnostic(job.site, "stale-wiring", message, help=help)
    first, *others = (change.shown_path for change in planned.changes)
    notes = [f"and so are {', '.join(others)}"] if others else []
    message = "this generated file is missing or out of date"
    yield Diagnostic(Site(first), "stale-wiring", message, help=help, notes=notes)


def _breaks(locks: list[Lock], snapshot: Snapshot) -> list[Break]:
    found = (each for lock in locks for each in find_breaks(lock, snapshot.lock, snapshot.sites))
    return list(dict.fromkeys(found))


def _lock_problems(project: Project, snapshot: Snapshot) -> list[Diagnostic]:
    try:
        locks = read_locks(project.root)
    except BuildFailed as failure:
        return failure.diagnostics
    if breaks := _breaks(locks, snapshot):
        return [each.diagnostic() for each in breaks]
    if locks == [snapshot.lock]:
        return []
    message = "the jobs have changed since this file was written, and stored ones will still run"
    if not locks:
        message = "there is no lock file, so nothing guards the jobs that are stored"
    return [
        Diagnostic(Site(LOCK_FILE), "stale-lock", message, help="run `forj lock`, and commit it")
    ]


def _unsafe_on_commits(project: Project, app: AppConfig) -> Iterator[Diagnostic]:
    message = "on_commit has no outbox, so a crash or an outage after a commit loses the job"
    help = 'add "forj.integrations.django" to INSTALLED_APPS, and run `manage.py migrate`'
    for _, path in scanned_files(project, app, Diagnostics()):
        shown = project.shown(path)
        for number, line in enumerate(read_source(path, shown).splitlines(), 1):
            if _IMPORTS_ON_COMMIT.match(line):
                yield Diagnostic(Site(shown, number, 1), "missing-outbox", message, help=help)


def _run_mypy(project: Project, python: str) -> str:
    command = [python, "-m", "mypy", "--check-untyped-defs", "--show-column-numbers"]
    for app in project.apps:
        command += [f"--exclude=^(src/)?{fnmatch.translate(pattern)}" for pattern in app.exclude]
    if any(app.django for app in project.apps):
        # Django has no types, and its templates for settings and migrations have bare empty lists.
        command += ["--disable-error-code=import-untyped", "--disable-error-code=var-annotated"]
    packages = {package for app in project.apps for package in (*app.packages, app.output)}
    for package in sorted(packages):
        if not any(package.startswith(f"{other}.") for other in packages):
            command.append(f"--package={package}")
    # The current directory is searched anyway.
    path = os.pathsep.join(filter(None, [str(project.root / "src"), os.environ.get("MYPYPATH")]))
    done = subprocess.run(
        command,
        cwd=project.root,
        env={**os.environ, "MYPYPATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode == 0:
        return ""
    return (done.stdout + done.stderr).strip() or f"mypy exited with status {done.returncode}"
