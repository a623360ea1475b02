"""A project's `[tool.forj]` table."""

import keyword
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from forj.codegen.diagnostics import BuildFailed, Diagnostic, Diagnostics, Site
from forj.codegen.positions import position_of
from forj.core.bounds import MAX_WORKERS, check_count
from forj.core.durations import to_seconds
from forj.core.errors import ConfigError, InvalidOption
from forj.core.manifest import QueueSpec
from forj.core.text import decode_file, nearest, shorten, suggest

PYPROJECT = "pyproject.toml"
NAME = re.compile("[a-z][a-z0-9_]{0,99}")
NAME_RULE = "use lowercase letters, digits and _, starting with a letter"

_APP_KEYS = ("app", "package", "output", "exclude", "django", "queues")
_QUEUE_READERS: dict[str, Callable[[Any, str], Any]] = {
    "workers": lambda value, what: check_count(value, what, 1, MAX_WORKERS),
    "retention": to_seconds,
    "retention_count": lambda value, what: check_count(value, what, 0, 10**12),
    "failed_retention": to_seconds,
}

_Keys = tuple[str, ...]


@dataclass(frozen=True)
class AppConfig:
    name: str
    script: str  # its entry in bin/
    variable_prefix: str
    table: str  # its table in pyproject.toml
    packages: dict[str, Path]  # what is scanned, and where it is
    output: str
    output_folder: Path
    exclude: tuple[str, ...]
    django: str | None  # the settings module
    queues: tuple[QueueSpec, ...]


@dataclass(frozen=True)
class Project:
    root: Path
    apps: tuple[AppConfig, ...]  # the main one first
    all_apps: tuple[AppConfig, ...]  # selected or not

    @cached_property
    def outputs(self) -> frozenset[str]:
        return frozenset(app.output for app in self.all_apps)

    @property
    def source_roots(self) -> tuple[Path, ...]:
        return _source_roots(self.root)

    @property
    def main_app(self) -> AppConfig:
        """The app for a command that works on only one."""
        if len(self.apps) > 1 and self.apps[0].variable_prefix:
            names = ", ".join(app.name for app in self.apps)
            raise ConfigError(f"this project has several apps; choose one with --app: {names}")
        return self.apps[0]

    def shown(self, path: Path) -> str:
        return "." if path == self.root else str(path).removeprefix(f"{self.root}/")

    def select(self, name: str | None) -> "Project":
        if name is None:
            return self
        apps = tuple(app for app in self.apps if name == app.name)
        apps += tuple(app for app in self.apps if name == app.script)
        if not apps:
            raise ConfigError(f'unknown app "{name}"; {suggest(name, (a.name for a in self.apps))}')
        return replace(self, apps=apps[:1])


def _source_roots(root: Path) -> tuple[Path, ...]:
    return (root, root / "src")


def find_package(root: Path, package: str) -> Path | None:
    folders = [source.joinpath(*package.split(".")) for source in _source_roots(root)]
    # A folder that only holds leftovers must not hide the real package under src/.
    folders.sort(key=lambda folder: not (folder / "__init__.py").is_file())
    return next((folder for folder in folders if folder.is_dir()), None)


def find_root(start: Path) -> Path:
    """The nearest folder with a pyproject.toml, at or above `start`."""
    root = next((f for f in (start, *start.parents) if (f / PYPROJECT).is_file()), None)
    if root is None:
        raise ConfigError(
            f"no {PYPROJECT} in {start} or above it; run this inside a project, "
            "or start one with `forj init`"
        )
    return root


def load_project(start: Path) -> Project:
    return read_project(find_root(start))


def read_project(root: Path) -> Project:
    text, document = read_pyproject(root)
    return _Reader(root, text).read(document)


def read_pyproject(root: Path) -> tuple[str, dict[str, Any]]:
    """Its text, and what that says."""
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
        # As a literal, which shows a pasted no-break space.
        help = "correct the TOML in " + repr(shorten(text.split("\n")[site.line - 1], 100))
    raise BuildFailed([Diagnostic(site, "bad-config", reason, help=help)], 2)


class _Reader:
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
            if table.keys() != {"apps"} or not table["apps"] or self._is_left_over(name, further):
                with self._diagnostics.catching():
                    apps.append(self._app(table, keys, name, script="app", prefix=""))
            for app in further:
                with self._diagnostics.catching():
                    self._check_distinct(app, apps, (*keys, "apps", app.script))
                    apps.append(app)
        self._diagnostics.raise_if_any(exit_status=2)
        return Project(self._root, tuple(apps), tuple(apps))

    def _further_apps(self, value: object, keys: _Keys) -> list[AppConfig]:
        apps = []
        for name, table in self._table(value, keys).items():
            with self._diagnostics.catching():
                own = (*keys, name)
                table = self._table(table, own, _APP_KEYS)
                apps.append(self._app(table, own, name, self._name(name, own), f"{name.upper()}_"))
        return apps

    def _is_left_over(self, package: str, apps: list[AppConfig]) -> bool:
        """Beside `[tool.forj.apps]` alone, the project's own package is an app if none has it."""
        taken = {name.partition(".")[0] for app in apps for name in (app.name, *app.packages)}
        is_free = is_module_name(package) and package not in taken
        return is_free and find_package(self._root, package) is not None

    def _app(
        self, table: dict[str, Any], keys: _Keys, default_name: str, script: str, prefix: str
    ) -> AppConfig:
        queues = self._queues(table.get("queues", {}), (*keys, "queues"))
        names = self._texts(table.get("package", []), (*keys, "package"))
        name = table.get("app", default_name or (names and names[0].replace(".", "_").lower()))
        if "app" not in table and not NAME.fullmatch(name or ""):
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
            raise self._error(
                (*keys, "output"), message, f'use a package of its own: "{first}.wiring"'
            )
        roots = (r for r in _source_roots(self._root) if (r / output.partition(".")[0]).is_dir())
        source_root = first_folder.parents[first.count(".")]
        if output.partition(".")[0] != first.partition(".")[0]:
            source_root = next(roots, source_root)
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
                    with self._diagnostics.catching(), self._checking((*own, key)):
                        options[key] = _QUEUE_READERS[key](setting, key)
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
        present = (f for root in _source_roots(self._root) for f in root.glob("*/__init__.py"))
        if "forj" not in self._text:
            help += ", or run `forj init`"
        elif match := nearest(package.lower(), (file.parent.name for file in present)):
            help += f'; did you mean "{match}"?'
        raise self._error(keys, f'no package "{package}" beside {PYPROJECT} or under src/', help)

    def _table(self, value: object, keys: _Keys, allowed: _Keys | None = None) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self._error(keys, f"{keys[-1]} must be a table", f"write [{'.'.join(keys)}]")
        for key in value.keys() - (value.keys() if allowed is None else allowed):
            message = f'unknown key "{key}" in [{".".join(keys)}]'
            self._diagnostics.add(
                self._error((*keys, key), message, suggest(key, allowed or ()), "unknown-key")
            )
        return {key: item for key, item in value.items() if allowed is None or key in allowed}

    def _texts(self, value: object, keys: _Keys) -> list[str]:
        values: list[Any] = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in values):
            raise self._error(
                keys, f"{keys[-1]} must be text or a list of texts", "put it in quotes"
            )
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

    @contextmanager
    def _checking(self, keys: _Keys) -> Iterator[None]:
        try:
            yield
        except InvalidOption as error:
            raise self._error(
                keys, str(error), "correct it, or remove it for the default"
            ) from None

    def _error(self, keys: _Keys, message: str, help: str, code: str = "bad-config") -> Diagnostic:
        site = Site(PYPROJECT, *position_of(keys, self._text))
        return Diagnostic(site, code, message, help=help)


def is_module_name(name: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in name.split("."))
