"""`forj init`: turns a folder into a project with a running app."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forj.codegen.config.project import PYPROJECT, Project
from forj.codegen.config.reader import load_project, read_pyproject
from forj.codegen.diagnostics import BuildFailed, Diagnostic
from forj.codegen.generate import plan
from forj.codegen.scaffold import packages
from forj.codegen.scaffold.draft import Draft, drafting
from forj.codegen.scaffold.make import add_job, check_name, lacks_queues
from forj.codegen.scaffold.pyproject import add_settings
from forj.core.errors import ConfigError

EXAMPLE_JOB = "hello:world"

_TABLE = ("tool", "forj")


@dataclass(frozen=True)
class Initialised:
    """What `forj init` has done."""

    project: Project  # narrowed to the app
    written: list[str]
    has_example: bool = False
    errors: Sequence[Diagnostic] = ()  # what keeps the wiring from being written


def initialise(root: Path, app: str | None, package_arguments: Sequence[str]) -> Initialised:
    """Add what is missing. In a project that has an app, a new name adds another."""
    if app is not None:
        check_name(app, "app")
    if (root / "__init__.py").exists() and not (root / PYPROJECT).exists():
        raise ConfigError(
            "this folder is a package; run `forj init` in the project's root, "
            f"or create an empty {PYPROJECT} if that is here"
        )
    with drafting(root) as draft:
        names = packages.read_names(root, package_arguments)
        document = _document(root)
        existing = _configured_project(root, document)
        if existing is None:
            app = _add_first_app(draft, document, app, names)
        elif app is None or any(app in (known.name, known.script) for known in existing.apps):
            app = _confirm_app(existing.select(app), names)
        else:
            names = names or [packages.free_name(root, app)]
            _add_app(draft, (*_TABLE, "apps", app), {}, names)

        project = load_project(root).select(app)
        try:
            planned = plan(project, allow_unscanned=True)  # another app may be added for them
        except BuildFailed as failure:
            if not lacks_queues(failure):
                raise
            # Keep the changes: the fix is `make:queue`, which needs the table just written.
            return Initialised(project, draft.written, errors=failure.diagnostics)
        if planned.jobs:
            draft.write_wiring(planned.changes)
        else:
            add_job(draft, project, EXAMPLE_JOB, "default")
        return Initialised(project, draft.written, has_example=not planned.jobs)


def _configured_project(root: Path, document: dict[str, Any]) -> Project | None:
    """The project, or None if forj has not been set up in it yet."""
    table = _lookup(document, *_TABLE)
    if table is None and isinstance(document.get("tool", {}), dict):
        return None
    try:
        return load_project(root)
    except BuildFailed:
        if isinstance(table, dict) and not table.keys() & {"package", "apps"}:
            # The user has begun the table. Add its package first, and report other mistakes then.
            return None
        raise


def _add_first_app(
    draft: Draft, document: dict[str, Any], app: str | None, names: list[str]
) -> str:
    declared = _lookup(document, "project", "name") or _lookup(document, "tool", "poetry", "name")
    declared = packages.plain_name(str(declared or ""))
    names = names or packages.discover(draft.root, declared)
    # The name is written down, so that renaming the project or its folder moves no queue.
    chosen = _lookup(document, *_TABLE, "app")
    guesses = map(packages.plain_name, [declared, *names[:1], draft.root.name, "app"])
    name = str(chosen or app or next(filter(None, guesses)))
    names = names or [packages.free_name(draft.root, name)]
    _add_app(draft, _TABLE, {} if chosen else {"app": name}, names)
    return name


def _add_app(
    draft: Draft, keys: Sequence[str], settings: dict[str, object], names: list[str]
) -> None:
    settings = settings | {"package": names[0] if len(names) == 1 else names}
    django = packages.django_settings(draft.root)
    if django and not _lookup(_document(draft.root), *keys, "django"):
        settings["django"] = django
    add_settings(draft, keys, settings)
    for name in names:
        packages.ensure_package(draft, name)


def _confirm_app(project: Project, names: list[str]) -> str:
    """The name of an app that exists. Refuses `--package` options that differ from its own."""
    app = project.main_app
    if names and names not in (app.listed, list(app.packages)):
        raise ConfigError(
            f"the app {app.name} already scans {', '.join(app.packages)}; change package under "
            f"[{app.table}] in {PYPROJECT}, or add another app with --app NAME"
        )
    return app.name


def _document(root: Path) -> dict[str, Any]:
    return read_pyproject(root)[1] if (root / PYPROJECT).exists() else {}


def _lookup(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
