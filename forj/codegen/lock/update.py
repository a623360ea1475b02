"""Compares the lock file with the code, and brings it up to date."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from forj.codegen.config.project import Project
from forj.codegen.diagnostics import BuildFailed, Diagnostic, Site
from forj.codegen.emit.writing import Change, write_changes
from forj.codegen.generate import pending_changes
from forj.codegen.lock.breaks import Break, find_breaks
from forj.codegen.lock.rollout import Note, rollout_notes, with_history
from forj.codegen.lock.snapshot import Snapshot, take_snapshot
from forj.codegen.source.lock_file import LOCK_FILE, Lock, format_lock, read_locks
from forj.core.errors import ConfigError
from forj.core.text import suggest


class Update(NamedTuple):
    has_changed: bool
    wiring: list[str]  # the generated files that have changed with it
    notes: list[Note]


def update_lock(
    project: Project,
    accepted: Sequence[str] = (),
) -> Update:
    """Write the lock file, unless a break is not `accepted`."""
    snapshot = take_snapshot(project)
    if snapshot.problems:
        raise BuildFailed(snapshot.problems)
    locks = read_locks(project.root)
    breaks = _breaks(locks, snapshot)
    known = {name for each in breaks for name in each.accepted_as}
    for name in set(accepted) - known - {key[1] for key in snapshot.sites}:
        raise ConfigError(f"--accept {name} matches no breaking change; {suggest(name, known)}")
    if refused := [each for each in breaks if not set(accepted) & set(each.accepted_as)]:
        raise BuildFailed(each.diagnostic() for each in refused)
    lock = with_history(locks, snapshot.lock)
    if locks == [lock]:
        return Update(False, [], [])
    write_changes([Change(project.root / LOCK_FILE, LOCK_FILE, None, format_lock(lock))])
    wiring = pending_changes(project, save_cache=False)  # the manifest holds the revisions
    write_changes(wiring)
    written = [change.shown_path for change in wiring]
    return Update(True, written, rollout_notes(locks, lock, snapshot.sites))


def lock_notes(project: Project, snapshot: Snapshot, since: str | None) -> list[Note]:
    """What needs workers first, since a commit; or else since the lock and the last commit."""
    locks = []
    if since is None:
        with suppress(BuildFailed):  # which `lock_problems` reports
            locks += read_locks(project.root)
        with suppress(BuildFailed, ConfigError):
            locks += _committed_locks(project, "HEAD")
    else:
        locks += _committed_locks(project, since)
    return rollout_notes(locks, snapshot.lock, snapshot.sites)


def _committed_locks(project: Project, revision: str) -> list[Lock]:
    command = ["git", "show", "--end-of-options", f"{revision}:./{LOCK_FILE}"]
    try:
        done = subprocess.run(command, cwd=project.root, capture_output=True, check=False)
    except OSError as error:
        raise ConfigError(f"--since needs git, which cannot be run: {error.strerror}") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise ConfigError(f"git has no {LOCK_FILE} at {revision} ({reason}); fetch that commit")
    return read_locks(project.root, done.stdout)


def lock_problems(project: Project, snapshot: Snapshot) -> list[Diagnostic]:
    """The breaking changes; or, if there are none, an error if the file is out of date."""
    try:
        locks = read_locks(project.root)
    except BuildFailed as failure:
        return failure.diagnostics
    if breaks := _breaks(locks, snapshot):
        return [each.diagnostic() for each in breaks]
    if locks == [with_history(locks, snapshot.lock)]:
        return []
    message = "the jobs have changed since this file was written, and stored ones will still run"
    if not locks:
        message = "there is no lock file, so nothing guards the jobs that are stored"
    return [Diagnostic(Site(LOCK_FILE), "stale-lock", message, "run `forj lock`, and commit it")]


def _breaks(locks: list[Lock], snapshot: Snapshot) -> list[Break]:
    found = (each for lock in locks for each in find_breaks(lock, snapshot.lock, snapshot.sites))
    return list(dict.fromkeys(found))
