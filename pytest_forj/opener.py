"""Finds a test's project, opens its harnesses, and closes them when the test ends."""

import inspect
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest

from forj.codegen.config.project import Project, top_level
from forj.codegen.config.reader import find_root, read_project
from forj.codegen.diagnostics import BuildFailed
from forj.core.errors import ConfigError, InvalidOption
from forj.core.text import suggest
from forj.integrations.harness import Harness

_read_project: Callable[[Path], Project] = cache(read_project)


class Opener(ExitStack):
    """The harnesses of one test."""

    def __init__(self, test: pytest.Function) -> None:
        super().__init__()
        self._folder = test.path.parent
        self._opened: list[Harness[Any, Any]] = []
        self._is_on_loop = False
        # An async fixture would tie this to one plugin, and might get another loop than the test.
        if inspect.iscoroutinefunction(test.obj):
            self.callback(setattr, test, "obj", test.obj)
            test.obj = self._sharing_its_loop(test.obj)

    def open(self, app: str | None = None, /, **providers: object) -> Harness[Any, Any]:
        """Open the harness of an app, by default the main one, with these providers replaced."""
        harness = _import_harness(self._folder, app)
        known = inspect.signature(harness).parameters
        for name in providers:
            if name not in known:
                raise InvalidOption(f'unknown provider "{name}"; {suggest(name, known)}')
        opened = self.enter_context(harness(**providers))
        self._opened.append(opened)
        if self._is_on_loop:
            opened._adopt_loop()
        return opened

    def _sharing_its_loop(
        self, test: Callable[..., Awaitable[object]]
    ) -> Callable[..., Awaitable[object]]:
        """The test, with handlers and providers on its own event loop, as under `async with`."""

        @wraps(test)
        async def sharing(*args: object, **kwargs: object) -> object:
            self._is_on_loop = True
            for harness in self._opened:
                harness._adopt_loop()
            try:
                return await test(*args, **kwargs)
            finally:
                self._is_on_loop = False
                async with AsyncExitStack() as leaving:
                    for harness in self._opened:
                        leaving.push_async_callback(harness._leave_loop)

        return sharing


def _import_harness(folder: Path, name: str | None) -> Callable[..., Harness[Any, Any]]:
    """The generated `harness` of an app, in the project that the folder belongs to."""
    try:
        project = _read_project(find_root(folder))
    except BuildFailed as failure:
        raise ConfigError(failure.report()) from None
    if name is None and len(project.apps) > 1 and project.apps[0].variable_prefix:
        names = ", ".join(app.name for app in project.apps)
        raise ConfigError(f"this project has several apps; name one in `forj_app`: {names}")
    app = project.select(name).main_app
    if not (app.output_folder / "testing.py").is_file():
        raise ConfigError(f"{app.output} has not been generated; run `forj generate`")
    if find_spec(top_level(app.output)) is None:  # the project is not installed
        sys.path.append(str(app.output_folder.parents[app.output.count(".")]))
    if app.django:
        from forj.worker.wiring.django import set_up

        set_up(app.django)
    harness: Callable[..., Harness[Any, Any]] = import_module(f"{app.output}.testing").harness
    return harness
