"""Generates, runs, waits for a change, and does it again."""

import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forj.cli.dev.child import Child
from forj.cli.dev.watcher import Watcher
from forj.cli.output import tell
from forj.codegen.config.project import Project
from forj.codegen.config.reader import read_project
from forj.codegen.diagnostics import BuildFailed, Diagnostics
from forj.codegen.emit.writing import remove_bytecode, write_changes
from forj.codegen.generate import pending_changes
from forj.codegen.launch import app_command, app_environment
from forj.codegen.resolve.symbols import Resolver
from forj.core.errors import ConfigError, ForjError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class DevLoop:
    """Keeps one app running. After a save that does not generate, the old process runs on."""

    def __init__(self, root: Path, app: str | None, flags: Sequence[str]) -> None:
        self._root, self._app, self._flags = root, app, flags
        self._watcher = Watcher(root, app)
        self._child: Child | None = None
        self._edited: set[Path] = set()  # since the app last started
        self._stop_requests = 0

    def run(self) -> int:
        """Run until a signal comes, and return the exit status."""
        for number in _STOP_SIGNALS:
            signal.signal(number, self._request_stop)
        try:
            self._rebuild()
            while not self._stop_requests:
                self._step()
        finally:
            status = self._stop_child()
        return 0 if status in (0, -signal.SIGTERM) else 1

    def _request_stop(self, *_: object) -> None:
        self._stop_requests += 1

    def _step(self) -> None:
        changed = self._watcher.changes()
        status = self._child.wait(0) if self._child else None
        if status is not None:
            self._child = None
            how = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
            _say(f"the app {how}; waiting for a change")
        if changed:
            more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
            _say(f"{min(changed).relative_to(self._root)}{more} changed")
            self._edited |= changed
            self._rebuild()

    def _rebuild(self) -> None:
        try:
            project = read_project(self._root).select(self._app)
            app = project.main_app
            self._generate(project)
            command = app_command(project, app, "run", *self._flags)
        except (BuildFailed, ForjError, OSError) as error:
            if isinstance(error, ConfigError) and not self._edited:
                raise  # a wrong --app, which no edit will fix
            tell(error.report() if isinstance(error, BuildFailed) else f"error: {error}")
            _say(f"{'the old worker keeps running; ' if self._child else ''}waiting for a change")
            return
        self._stop_child()
        if not self._stop_requests:
            self._forget_edits()
            _say(f"starting {app.name}")
            self._child = Child(command, app_environment())

    def _generate(self, project: Project) -> None:
        # Parse every edited file first. The generator lets a syntax error pass in a module that
        # declares nothing, but the app may import that module.
        diagnostics, resolver = Diagnostics(), Resolver(project)
        for path in self._edited & self._watcher.modules.keys():
            with diagnostics.catching():
                resolver.load(self._watcher.modules[path], path)
        diagnostics.raise_if_any()
        changes = pending_changes(project, save_cache=True)
        write_changes(changes)
        for change in changes:
            _say(f"wrote {change.shown_path}")

    def _forget_edits(self) -> None:
        for path in self._edited:
            remove_bytecode(path)
        self._edited.clear()

    def _stop_child(self) -> int:
        """Stop the app, more forcefully with each Ctrl-C, and return its exit status.

        The first Ctrl-C during a restart sends nothing more, since the app is already draining.
        """
        status, is_announced = None, False
        while self._child and status is None:
            self._child.stop(urgency=max(1, self._stop_requests))
            if self._stop_requests and not is_announced:
                is_announced = True
                _say("stopping once the running jobs end; Ctrl-C again hands them back")
            status = self._child.wait(0.05)
        self._child = None
        return status or 0


def _say(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not cut the shutdown short
        tell(f"forj dev: {text}")
