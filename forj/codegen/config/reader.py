"""Reads and checks the `[tool.forj]` table of pyproject.toml."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from forj.codegen.config.installed_apps import installed_packages
from forj.codegen.config.project import (
    NAME,
    NAME_RULE,
    PYPROJECT,
    AppConfig,
    Project,
    find_package,
    is_excluded,
    is_module_name,
    is_within,
    source_roots,
    top_level,
)
from forj.codegen.config.toml_positions import position_of
from forj.codegen.diagnostics import BuildFailed, Diagnostic, Diagnostics, Site
from forj.core.bounds import MAX_WORKERS, check_count
from forj.core.controls.base import to_flag
from forj.core.durations import to_seconds
from forj.core.errors import ConfigError, InvalidOption
from forj.core.manifest import QueueSpec
from forj.core.text import decode_file, nearest, shorten, suggest

_APP_KEYS = ("app", "package", "output", "exclude", "django", "queues")
_QUEUE_READERS: dict[str, Callable[[Any, str], Any]] = {
    "workers": lambda value, what: check_count(value, what, 1, MAX_WORKERS),
    "retention": to_seconds,
    "retention_count": lambda value, what: check_count(value, what, 0, 10**12),
    "failed_retention": to_seconds,
    "fair": to_flag,
}

_Keys = tuple[str, ...]  # the path to a value in the file, such as ("tool", "forj", "app")


def find_root(start: Path) -> Path:
    """The nearest folder with a pyproject.toml, at or above `start`."""
    for folder in (start, *start.parents):
        if (folder / PYPROJECT).is_file():
            return folder
    raise ConfigError(
        f"no {PYPROJECT} in {start} or above it; run this inside a project, "
        "or start one with `forj init`"
    )


def load_project(start: Path) -> Project:
    """Read the project that the folder `start` is in."""
    return read_project(find_root(start))


def read_project(root: Path) -> Project:
    """Raises `BuildFailed`, with every mistake in the configuration."""
    text, document = read_pyproject(root)
    return _Reader(root, text).read(document)


def read_pyproject(root: Path) -> tuple[str, dict[str, Any]]:
    """The file's text, and its parsed contents."""
    try:
        text = decode_file((root / PYPROJECT).read_bytes())
        return text, tomllib.loads(text)
    except OSError as error:
        site, reason, help = Site(PYPROJECT), str(error.strerror), "make it a readable file"
    except UnicodeDecodeError as error:
        site = Site(PYPROJECT, error.object[: error.start].count(b"\n") + 1)
        reason, help = "this line is not UTF-8", "save the file as UTF-8"
    except tomllib.TOMLDecodeError as error:
        reason, _, where = str(error).rpartition(" (at ")
        line, column = re.findall(r"\d+", where) or (text.rstrip().count("\n") + 1, 1)
        site = Site(PYPROJECT, int(line), int(column))
        # repr() makes invisible characters visible, such as a pasted no-break space.
        help = "correct the TOML in " + repr(shorten(text.split("\n")[site.line - 1], 100))
    raise BuildFailed([Diagnostic(site, "bad-config", reason, help)], 2)


class _Reader:
    """Builds a `Project`. It keeps the file's text, so that each error can point at its key."""

    def __init__(self, root: Path, text: str) -> None:
        self._root = root
        self._text = text
        self._diagnostics = Diagnostics()

    def read(self, document: dict[str, Any]) -> Project:
        apps: list[AppConfig] = []
        with self._diagnostics.catching():
            keys = ("tool", "forj")
            tool = self._table(document.get("tool", {}), keys[:1])
            table = self._table(tool.get("forj", {}), keys, (*_APP_KEYS, "apps"))
            project_name = self._table(document.get("project", {}), ("project",)).get("name", "")
            name = re.sub("[-_.]+", "_", str(project_name)).lower()
            further = self._further_apps(table.get("apps", {}), (*keys, "apps"))
            has_only_further_apps = table.keys() == {"apps"} and table["apps"]
            if not has_only_further_apps or self._is_unclaimed(name, further):
                with self._diagnostics.catching():
                    apps.append(self._app(table, keys, name, script="app", prefix=""))
            for app in further:
                with self._diagnostics.catching():
                    self._check_distinct(app, apps, (*keys, "apps", app.script))
                    apps.append(app)
        self._diagnostics.raise_if_any(exit_status=2)
        for index, app in enumerate(apps):
            apps[index] = self._with_installed_apps(app, apps)
        return Project(self._root, tuple(apps), tuple(apps))

    def _with_installed_apps(self, app: AppConfig, apps: list[AppConfig]) -> AppConfig:
        """Add the project's own Django apps, but for those that one of `apps` already scans."""
        if app.django is None:
            return app
        scanned = [name for each in apps for name in each.packages]
        excluded = [pattern for each in apps for pattern in each.exclude]
        added: dict[str, Path] = {}
        for name, folder in sorted(installed_packages(self._root, app.django).items()):
            is_scanned = any(is_within(name, other) for other in (*scanned, *added))
            holds_others = any(is_within(other, name) for other in set(scanned) - set(app.packages))
            path = folder.relative_to(self._root)
            is_left_out = any(is_excluded(str(each), excluded) for each in (path, *path.parents))
            if not (is_scanned or holds_others or is_left_out):
                added[name] = folder
        return replace(app, packages=app.packages | added, installed=tuple(added))

    def _further_apps(self, value: object, keys: _Keys) -> list[AppConfig]:
        """The apps under `[tool.forj.apps]`."""
        apps = []
        for name, table in self._table(value, keys).items():
            with self._diagnostics.catching():
                own = (*keys, name)
                table = self._table(table, own, _APP_KEYS)
                apps.append(self._app(table, own, name, self._name(name, own), f"{name.upper()}_"))
        return apps

    def _is_unclaimed(self, package: str, apps: list[AppConfig]) -> bool:
        """Whether the project's own package exists and none of `apps` has it. It is then an app."""
        taken = {top_level(name) for app in apps for name in (app.name, *app.packages)}
        is_free = is_module_name(package) and package not in taken
        return is_free and find_package(self._root, package) is not None

    def _app(
        self, table: dict[str, Any], keys: _Keys, default_name: str, script: str, prefix: str
    ) -> AppConfig:
        queues = self._queues(table.get("queues", {}), (*keys, "queues"))
        names = self._texts(table.get("package", []), (*keys, "package"))
        first_named = names[0].replace(".", "_").lower() if names else ""
        name = table.get("app", default_name or first_named)
        if "app" not in table and not NAME.fullmatch(name):
            message = f"{name!r} is not a valid name for the app" if name else "the app has no name"
            raise self._error(keys, message, 'run `forj init`, or add app = "shop" to [tool.forj]')
        name = self._name(name, (*keys, "app"))
        packages = {
            package: self._locate(package, (*keys, "package"))
            for package in names or [default_name or name]
        }
        first, first_folder = next(iter(packages.items()))
        output = self._module_name(table.get("output", f"{first}.wiring"), (*keys, "output"))
        if any(f"{package}.".startswith(f"{output}.") for package in packages):
            message = f'the output "{output}" would take over the code that is scanned'
            help = f'use a package of its own: "{first}.wiring"'
            raise self._error((*keys, "output"), message, help)
        # The wiring goes beside the first package, unless its own top-level package exists.
        source_root, top = first_folder.parents[first.count(".")], top_level(output)
        if top != top_level(first):
            existing = (root for root in source_roots(self._root) if (root / top).is_dir())
            source_root = next(existing, source_root)
        return AppConfig(
            name=name,
            script=script,
            variable_prefix=prefix,
            table=".".join(keys),
            packages=packages,
            output=output,
            output_folder=source_root.joinpath(*output.split(".")),
            exclude=tuple(self._texts(table.get("exclude", []), (*keys, "exclude"))),
            django=self._settings_module(table.get("django"), (*keys, "django")),
            queues=queues,
        )

    def _queues(self, value: object, keys: _Keys) -> tuple[QueueSpec, ...]:
        queues = {"default": QueueSpec(name="default")}
        for name, table in self._table(value, keys).items():
            with self._diagnostics.catching():
                own, options = (*keys, name), {}
                for key, setting in self._table(table, own, tuple(_QUEUE_READERS)).items():
                    try:
                        options[key] = _QUEUE_READERS[key](setting, key)
                    except InvalidOption as error:
                        help = "correct it, or remove it for the default"
                        self._diagnostics.add(self._error((*own, key), str(error), help))
                queues[name] = QueueSpec(name=self._name(name, own), **options)
        return tuple(queue for _, queue in sorted(queues.items()))

    def _check_distinct(self, app: AppConfig, others: list[AppConfig], keys: _Keys) -> None:
        for what in ("name", "script", "output"):
            if any(getattr(other, what) == getattr(app, what) for other in others):
                message = f'two apps have the {what} "{getattr(app, what)}"'
                raise self._error(keys, message, f"give each app its own {what}")

    def _locate(self, package: str, keys: _Keys) -> Path:
        if found := find_package(self._root, self._module_name(package, keys)):
            return found
        help = f"set package under [{'.'.join(keys[:-1])}] to the folder that holds your handlers"
        present = (f for root in source_roots(self._root) for f in root.glob("*/__init__.py"))
        if "forj" not in self._text:
            help += ", or run `forj init`"
        elif match := nearest(package.lower(), (file.parent.name for file in present)):
            help += f'; did you mean "{match}"?'
        raise self._error(keys, f'no package "{package}" beside {PYPROJECT} or under src/', help)

    def _table(self, value: object, keys: _Keys, allowed: _Keys | None = None) -> dict[str, Any]:
        """A TOML table. Keys that are not `allowed` are reported, and left out."""
        if not isinstance(value, dict):
            raise self._error(keys, f"{keys[-1]} must be a table", f"write [{'.'.join(keys)}]")
        if allowed is None:
            return value
        for key in value.keys() - allowed:
            message = f'unknown key "{key}" in [{".".join(keys)}]'
            error = self._error((*keys, key), message, suggest(key, allowed), "unknown-key")
            self._diagnostics.add(error)
        return {key: item for key, item in value.items() if key in allowed}

    def _texts(self, value: object, keys: _Keys) -> list[str]:
        values: list[Any] = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in values):
            message = f"{keys[-1]} must be text or a list of texts"
            raise self._error(keys, message, "put it in quotes")
        return values

    def _name(self, value: object, keys: _Keys) -> str:
        if not isinstance(value, str) or not NAME.fullmatch(value):
            raise self._error(keys, f"{value!r} is not a valid name", NAME_RULE)
        return value

    def _module_name(self, value: object, keys: _Keys) -> str:
        if not isinstance(value, str) or not is_module_name(value):
            help = 'write it as you would import it, such as "shop.jobs"'
            raise self._error(keys, f"{value!r} is not a package's name", help)
        return value

    def _settings_module(self, value: object, keys: _Keys) -> str | None:
        if value is None or (isinstance(value, str) and is_module_name(value)):
            return value
        help = 'write what DJANGO_SETTINGS_MODULE would hold, such as "mysite.settings"'
        raise self._error(keys, f"{value!r} is not a settings module's name", help)

    def _error(self, keys: _Keys, message: str, help: str, code: str = "bad-config") -> Diagnostic:
        site = Site(PYPROJECT, *position_of(keys, self._text))
        return Diagnostic(site, code, message, help)
