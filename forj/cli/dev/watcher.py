"""Notices changes to what an app is built from."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import watchfiles

from forj.codegen.config.project import PYPROJECT, Project
from forj.codegen.config.reader import read_project
from forj.codegen.diagnostics import BuildFailed, Diagnostics
from forj.codegen.source.files import scanned_files
from forj.core.errors import ConfigError

_TICK_MS = 200

_Stamps = dict[Path, tuple[int, int, int]]  # each file's inode, modification time and size


class Watcher:
    """Watches an app's packages, pyproject.toml and .env.

    An event from the file system only prompts a look: what counts is whether a scanned file's stamp
    has changed. So generated files, data and editors' backups restart nothing, and no save is
    missed. The project's root is not watched, since it may hold a whole virtual environment.
    """

    def __init__(self, root: Path, app: str | None) -> None:
        self.modules: dict[Path, str] = {}
        self._root, self._app = root, app
        self._project: Project | None = None
        self._folders: dict[Path, int] | None = None
        self._events: Iterator[object] = iter(())
        self._stamps: _Stamps = {}
        self.changes()

    def changes(self) -> set[Path]:
        """The files that changed since the last call. Waits for a moment at most."""
        has_events = self._wait()
        settings, before = (self._root / PYPROJECT, self._root / ".env"), self._stamps
        if has_events or any(before.get(p) != _stamp([p]).get(p) for p in settings):
            self._find_modules()
            self._stamps = _stamp([*settings, *self.modules])
        return {path for path, _ in before.items() ^ self._stamps.items()}

    def _wait(self) -> bool:
        """Wait briefly for an event. Returns whether the files should be looked at."""
        if self._project is None:
            self._load()
        apps = self._project.apps if self._project else ()
        packages = _stamp(folder for app in apps for folder in app.packages.values())
        # Compare inodes too: a git checkout may replace a folder, which ends the watch on it.
        folders = {folder: inode for folder, (inode, _, _) in packages.items()}
        is_new = folders != self._folders
        if is_new:
            self._folders = folders
            self._events = watchfiles.watch(
                *folders,
                watch_filter=None,
                debounce=_TICK_MS,
                rust_timeout=_TICK_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
        try:
            return bool(next(self._events)) or is_new
        except FileNotFoundError:
            self._folders = None
            return True

    def _load(self) -> None:
        with suppress(BuildFailed, ConfigError):  # keep the last good configuration
            self._project = read_project(self._root).select(self._app)

    def _find_modules(self) -> None:
        self._load()
        if project := self._project:
            with suppress(OSError):  # a folder went away meanwhile, which is another event
                self.modules = {
                    path: name
                    for app in project.apps
                    for name, path in scanned_files(project, app, Diagnostics())
                }


def _stamp(paths: Iterable[Path]) -> _Stamps:
    stamps = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = (status.st_ino, status.st_mtime_ns, status.st_size)
    return stamps
