"""From a stored name to its task, and to nothing else.

Whoever can write to the store chooses the name. So a module is imported for a name only if its
source shows a task of that name, and only a `Task` is ever returned.
"""

import ast
import logging
import sys
import warnings
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pkgutil import get_importer
from typing import Any

from django.apps import apps
from django.utils.module_loading import module_has_submodule

from forj.core.outcomes import describe
from forj.integrations.django.task_backend.libraries import BACKPORT, NATIVE, library_of

log = logging.getLogger("forj")

_DECORATORS = {f"{name}{part}.task" for name in (NATIVE, BACKPORT) for part in ("", ".base")}

_declared: dict[str, Any] = {}  # by module path: the tasks that this process has made


def remember(task: Any) -> None:
    """Note a task as it is declared. The copies that `using` makes do not replace it."""
    known = _declared.get(task.module_path)
    if known is None or known.func is not task.func:
        _declared[task.module_path] = task


def import_task_modules() -> None:
    """Import each installed app's `tasks`, where a task may have a decorator of any name."""
    for config in apps.get_app_configs():
        if module_has_submodule(config.module, "tasks"):
            try:
                import_module(f"{config.name}.tasks")
            except ImportError as error:  # a reusable app's may be for Celery, which is optional
                log.warning("cannot import %s.tasks: %s", config.name, describe(error))


def is_task(name: str) -> bool:
    """Whether the name is a task's, as far as that shows without importing anything."""
    return _loaded(name) is not None or _source_declares(name)


def load_task(name: str) -> Any:
    """The task, or None. Raises whatever the import of its module raises."""
    if (task := _loaded(name)) is None and _source_declares(name):
        import_module(name.rpartition(".")[0])
        return _loaded(name)
    return task


def _loaded(name: str) -> Any:
    if name in _declared:
        return _declared[name]
    # One that was declared for another backend reaches this one by `using(backend=...)`.
    module = sys.modules.get(name.rpartition(".")[0])
    for value in list(getattr(module, "__dict__", {}).values()):
        if library_of(value) and value.module_path == name:
            return value
    return None


def _source_declares(name: str) -> bool:
    module, _, function = name.rpartition(".")
    parts = name.split(".")
    # A package's `__init__`, imported under that name, would run a second time.
    if not module or "__init__" in parts or not all(part.isidentifier() for part in parts):
        return False
    try:
        spec = _find_without_importing(module)
        loader: Any = spec and spec.loader
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(loader.get_source(module) or "")
    except (AttributeError, ImportError, OSError, SyntaxError, ValueError):
        return False
    return function in _decorated_names(tree)


def _find_without_importing(module: str) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would import the packages above the module."""
    top, *rest = module.split(".")
    spec = find_spec(top)
    for part in rest:
        if spec is None or spec.submodule_search_locations is None:
            return None
        finders = filter(None, map(get_importer, spec.submodule_search_locations))
        found = [finder.find_spec(f"{spec.name}.{part}") for finder in finders]
        spec = next(filter(None, found), None)
    return spec


def _decorated_names(tree: ast.Module) -> Iterator[str]:
    """The functions under `@task`, and those that are passed to it."""
    imported = dict(_imports(tree))

    def is_decorator(node: ast.expr) -> bool:
        callee = node.func if isinstance(node, ast.Call) else node
        first, dot, rest = ast.unparse(callee).partition(".")
        return f"{imported.get(first)}{dot}{rest}" in _DECORATORS

    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            if any(map(is_decorator, node.decorator_list)):
                yield node.name
        elif isinstance(node, ast.Call) and node.args and is_decorator(node.func):
            yield ast.unparse(node.args[0])


def _imports(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, with what it stands for."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                yield alias.asname or alias.name, f"{node.module}.{alias.name}"
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
