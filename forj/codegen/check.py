"""`forj check`: the wiring is current, payloads fit JSON, the lock holds, and mypy passes."""

import re
from collections.abc import Iterator

from forj.codegen.config.project import AppConfig, Project
from forj.codegen.diagnostics import Diagnostic, Diagnostics, Site
from forj.codegen.lock.rollout import Note
from forj.codegen.lock.snapshot import take_snapshot
from forj.codegen.lock.update import lock_notes, lock_problems
from forj.codegen.source.files import read_source, scanned_files
from forj.codegen.type_errors import type_errors

_IMPORTS_ON_COMMIT = re.compile(
    rb"\s*(from|import)\s+forj\.integrations(\.django\b|\s+import\b.*\bdjango\b)"
)


def check(
    project: Project, *, with_mypy: bool = True, since: str | None = None
) -> Iterator[Diagnostic | Note | str]:
    """Each note and problem, and last what mypy says of the code that concerns jobs.

    Raises `BuildFailed` if the wiring is out of date, since every other check depends on it, and
    `ConfigError` if there is no mypy.
    """
    snapshot = take_snapshot(project)
    if not snapshot.problems:
        yield from lock_notes(project, snapshot, since)
    yield from snapshot.problems or lock_problems(project, snapshot)
    for app in snapshot.without_outbox:
        yield from _unsafe_on_commits(project, app)
    if with_mypy:
        yield from type_errors(project, snapshot.apps, snapshot.python)


def _unsafe_on_commits(project: Project, app: AppConfig) -> Iterator[Diagnostic]:
    """An error at each import of the Django integration, for an app that has no outbox table."""
    message = "on_commit has no outbox, so a crash or an outage after a commit loses the job"
    help = 'add "forj.integrations.django" to INSTALLED_APPS, and run `manage.py migrate`'
    for _, path in scanned_files(project, app, Diagnostics()):
        shown = project.shown(path)
        for number, line in enumerate(read_source(path, shown).splitlines(), 1):
            if _IMPORTS_ON_COMMIT.match(line):
                yield Diagnostic(Site(shown, number, 1), "missing-outbox", message, help)
