"""A project and its apps, as pyproject.toml configures them."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from forj.core.errors import ConfigError
from forj.core.manifest import QueueSpec
from forj.core.text import suggest

PYPROJECT = "pyproject.toml"
NAME = re.compile("[a-z][a-z0-9_]{0,99}")
NAME_RULE = "use lowercase letters, digits and _, starting with a letter"


@dataclass(frozen=True)
class AppConfig:
    """One app: a set of packages and queues with its own wiring and its own script in bin/."""

    name: str
    script: str  # the name of its file in bin/
    variable_prefix: str  # of its environment variables, such as "ADMIN_"; empty for the main app
    table: str  # its table in pyproject.toml
    packages: dict[str, Path]  # what is scanned, and where it is
    output: str  # the generated package, such as "shop.wiring"
    output_folder: Path
    exclude: tuple[str, ...]
    django: str | None  # the settings module
    queues: tuple[QueueSpec, ...]
    installed: tuple[str, ...] = ()  # those of `packages` that only INSTALLED_APPS names

    @property
    def listed(self) -> list[str]:
        """The packages that pyproject.toml names."""
        return [name for name in self.packages if name not in self.installed]


@dataclass(frozen=True)
class Project:
    """A folder with a pyproject.toml, and the apps in it."""

    root: Path
    apps: tuple[AppConfig, ...]  # those that a command works on, the main one first
    all_apps: tuple[AppConfig, ...]  # including those that `--app` has left out

    @cached_property
    def outputs(self) -> frozenset[str]:
        """The names of all the generated packages."""
        return frozenset(app.output for app in self.all_apps)

    @property
    def main_app(self) -> AppConfig:
        """The app for a command that works on only one."""
        if len(self.apps) > 1 and self.apps[0].variable_prefix:
            names = ", ".join(app.name for app in self.apps)
            raise ConfigError(f"this project has several apps; choose one with --app: {names}")
        return self.apps[0]

    def shown(self, path: Path) -> str:
        """A path as messages show it, from the project's root."""
        return "." if path == self.root else str(path).removeprefix(f"{self.root}/")

    def select(self, name: str | None) -> "Project":
        """Narrow the project to the app with this name or script. None keeps them all."""
        if name is None:
            return self
        matches = [app for app in self.apps if name == app.name]
        matches += [app for app in self.apps if name == app.script]
        if not matches:
            raise ConfigError(f'unknown app "{name}"; {suggest(name, (a.name for a in self.apps))}')
        return replace(self, apps=(matches[0],))


def source_roots(root: Path) -> tuple[Path, ...]:
    """The folders that the project's packages may be imported from."""
    return (root, root / "src")


def find_package(root: Path, package: str) -> Path | None:
    """The folder of one of the project's packages, if it exists."""
    folders = [source.joinpath(*package.split(".")) for source in source_roots(root)]
    # A folder that only holds leftovers must not hide the real package under src/.
    folders.sort(key=lambda folder: not (folder / "__init__.py").is_file())
    return next((folder for folder in folders if folder.is_dir()), None)


def is_excluded(shown: str, patterns: Sequence[str]) -> bool:
    """Whether an `exclude` pattern matches a path, which it may name with or without `src/`."""
    for pattern in patterns:
        pattern = pattern.removeprefix("./").removesuffix("/**").rstrip("/")
        for path in (shown, shown.removeprefix("src/")):
            # fnmatch needs a folder for `**/`, which should also match none.
            if fnmatchcase(path, pattern) or fnmatchcase(path, pattern.replace("**/", "")):
                return True
    return False


def is_module_name(name: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in name.split("."))


def top_level(module: str) -> str:
    """The first part of a dotted name: "shop" for "shop.jobs.emails"."""
    return module.partition(".")[0]


def is_within(module: str, package: str) -> bool:
    """Whether a module is the package, or lies below it."""
    return f"{module}.".startswith(f"{package}.")
