"""Follows `forj generate`, for a process that outlives it.

The manifest is plain data, so it is simply read again. Handlers cannot be imported twice, so what
only they can tell is asked of a new process, which runs this module.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

from forj.core.errors import ConfigError
from forj.core.manifest import App
from forj.core.outcomes import describe
from forj.ops.wiring import describe_hooks, describe_wiring
from forj.queues.manager import QueueManager
from forj.queues.settings import load_settings
from forj.worker.wiring.drift import load_registry
from forj.worker.wiring.registry import Registry

_LONGEST_IMPORT = 60.0


class Wiring:
    """One version of an app's generated files."""

    def __init__(self, manager: QueueManager, *, is_regenerated: bool = False) -> None:
        self.manager = manager
        self.is_regenerated = is_regenerated  # since this process imported them
        self._registry: Registry[Any] | None = None
        self._description: dict[str, Any] | None = None

    def registry(self) -> Registry[Any]:
        """Import the handlers. Raises `ConfigError`, with the reason, if that cannot be done."""
        if self.is_regenerated:
            raise ConfigError("`forj generate` has run since this process started; restart it")
        if self._registry is None:
            app = self.manager.settings.app
            try:
                self._registry = _import_registry(app)
            except (Exception, SystemExit) as error:  # the application's code may raise anything
                raise ConfigError(describe(error)) from error
        return self._registry

    def describe(self) -> dict[str, Any]:
        """The `jobs` and the `hooks`; and as `broken`, why the handlers told nothing, or None."""
        app = self.manager.settings.app
        try:
            if self._description is None and self.is_regenerated:
                self._description = _ask_new_process(app)
            return self._description or _describe(app, self.registry())
        except ConfigError as error:
            return _describe(app, None) | {"broken": str(error)}


class CurrentWiring:
    """Gives the version that is on disk now."""

    def __init__(self, manager: QueueManager) -> None:
        self.problem: str | None = None  # why `get` gives an older version
        self._manifest = Path(_file_of(f"{manager.settings.app.wiring}.manifest"))
        self._lock = threading.Lock()
        self._first = self._latest = Wiring(manager)
        self._first_source = self._latest_source = self._read()

    def get(self) -> Wiring:
        with self._lock:
            source, self.problem = self._read(), None
            if source != self._latest_source:
                try:
                    self._latest = self._first if source == self._first_source else self._load()
                    self._latest_source = source
                except Exception as error:  # such as a new variable that is not set here
                    self.problem = describe(error)
            return self._latest

    def _read(self) -> list[bytes]:
        files = (self._manifest, self._manifest.with_name("registry.py"))
        return [file.read_bytes() for file in files if file.is_file()]

    def _load(self) -> Wiring:
        app = runpy.run_path(str(self._manifest))["APP"]
        return Wiring(QueueManager(load_settings(app)), is_regenerated=True)


def _file_of(module: str) -> str:
    return import_module(module).__file__ or ""


def _import_registry(app: App) -> Registry[Any]:
    return load_registry(app, import_module(f"{app.wiring}.worker").import_registry)


def _describe(app: App, registry: Registry[Any] | None) -> dict[str, Any]:
    jobs, hooks = describe_wiring(app, registry), describe_hooks(registry)
    return {"jobs": jobs, "hooks": hooks, "broken": None}


def _ask_new_process(app: App) -> dict[str, Any]:
    """It answers in a file, since importing the app may print."""
    with tempfile.NamedTemporaryFile() as answer:
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-m", __name__, app.wiring, answer.name],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LONGEST_IMPORT,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ConfigError(describe(error)) from error
        if not (text := answer.read()):
            raise ConfigError(f"importing them ended the process, with status {done.returncode}")
    found: dict[str, Any] = json.loads(text)
    if found["broken"]:
        raise ConfigError(found["broken"])
    return found


def _answer(wiring: str, file: str) -> None:
    manager = QueueManager(load_settings(import_module(f"{wiring}.manifest").APP))
    Path(file).write_text(json.dumps(Wiring(manager).describe(), default=str))


if __name__ == "__main__":
    _answer(*sys.argv[1:])
