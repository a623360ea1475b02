"""Works out which packages of a project hold its jobs, and names new ones."""

import re
import unicodedata
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from forj.codegen.config.installed_apps import installed_packages
from forj.codegen.config.project import Project, find_package, is_module_name, top_level
from forj.codegen.scaffold.draft import Draft
from forj.codegen.scan.unscanned import Unscanned, find_unscanned
from forj.core.errors import ConfigError
from forj.core.text import nearest

_NOT_THE_APP = re.compile(
    "alembic|benchmarks?|bin|build|dist|docs?|examples?|migrations|node_modules|scripts|tests?"
)
_SETTINGS = re.compile(rb"""DJANGO_SETTINGS_MODULE["'][\s,=\]]+["']([\w.]+)["']""")


def plain_name(text: str) -> str:
    """The nearest valid name of an app: "2024 Café-Shop" gives "cafe_shop". May be empty."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub("[^a-z0-9]+", "_", letters).lstrip("0123456789_")[:80].rstrip("_")


def discover(root: Path, declared_name: str) -> list[str]:
    """The project's own package, if it has one, and any others that already hold declarations."""
    is_django = any(script.exists() for script in _manage_scripts(root))
    if not is_django:
        _refuse_django_below(root)
    unscanned = find_unscanned(Project(root, apps=(), all_apps=()))
    settings = django_settings(root)
    if settings and find_package(root, top_level(settings)):
        return _beside_installed_apps(root, settings, unscanned)
    declaring = sorted({declared.package for declared in unscanned if declared.package})
    found = sorted({*_candidates(root), *declaring})
    # A Django project is named after its settings package, and has its code in the others.
    if declared_name in found and not is_django:
        return list(dict.fromkeys([declared_name, *declaring]))
    if len(found) > 1:
        raise ConfigError(
            f"this project has several packages: {', '.join(found)}\n"
            "Name each that may hold jobs; the first gets the wiring:\n"
            f"  forj init {' '.join(f'--package {name}' for name in found)}"
        )
    return found


def _beside_installed_apps(root: Path, settings: str, unscanned: list[Unscanned]) -> list[str]:
    """The settings' package, and any that declares. Installed apps are scanned anyway."""
    folders = set(installed_packages(root, settings).values())
    outside = (each for each in unscanned if folders.isdisjoint((root / each.site.path).parents))
    declaring = sorted({declared.package for declared in outside if declared.package})
    return list(dict.fromkeys([top_level(settings), *declaring]))


def _manage_scripts(root: Path) -> tuple[Path, Path]:
    return root / "manage.py", root / "src" / "manage.py"


def _refuse_django_below(root: Path) -> None:
    """Refuse a Django project in a subfolder: its modules' names would be wrong from here."""
    for script in sorted(root.glob("*/manage.py")):
        folder = script.parent
        settings = django_settings(folder) if folder.name in _candidates(root) else None
        if settings and (folder / top_level(settings)).is_dir():
            raise ConfigError(
                f"the Django project is in {folder.name}/; run `forj init` there, beside manage.py"
            )


def django_settings(root: Path) -> str | None:
    """The settings module that the project's manage.py names, if any."""
    for script in _manage_scripts(root):
        match = script.is_file() and _SETTINGS.search(script.read_bytes())
        if match:
            return match[1].decode()
    return None


def free_name(root: Path, wanted: str) -> str:
    """A name for a new package that hides no module."""
    return wanted if is_module_name(wanted) and not _is_taken(root, wanted) else f"{wanted}_jobs"


def read_names(root: Path, arguments: Sequence[str]) -> list[str]:
    """What `--package` says, which a shell may have completed to `src/shop/`."""
    names = [s.removeprefix("./").removeprefix("src/").rstrip("/") for s in arguments]
    names = [name.replace("/", ".") for name in dict.fromkeys(names)]
    for name in names:
        if not is_module_name(name):
            raise ConfigError(
                f"{name!r} cannot be imported; give --package a name such as shop or shop.jobs, "
                "and no Python keyword"
            )
        top = top_level(name)
        if find_package(root, top):
            continue
        if match := nearest(top, _candidates(root)):
            raise ConfigError(
                f'no package "{top}"; did you mean "{match}"? For a new one, make its folder first'
            )
    return names


def ensure_package(draft: Draft, name: str) -> None:
    """Create the package if it does not exist, unless it would hide a module."""
    if find_package(draft.root, name):
        return
    top, *rest = name.split(".")
    base = find_package(draft.root, top)
    if base is None:
        if _is_taken(draft.root, top):
            raise ConfigError(f'a package "{top}" would hide a module; choose another --package')
        base = (_src(draft.root) or draft.root) / top
    folder = base.joinpath(*rest)
    for module in (base.joinpath(*rest[:n]).with_suffix(".py") for n in range(1, len(rest) + 1)):
        if module.exists():
            raise ConfigError(f"{draft.shown(module)} is a module; give --package its package")
    draft.create_package(folder)


def _candidates(root: Path) -> list[str]:
    """The top-level packages that could be the app's."""
    folders = [
        folder
        for source in filter(None, (root, _src(root)))
        for folder in source.glob("*/")
        if folder != _src(root)
        and is_module_name(folder.name)
        and not _NOT_THE_APP.fullmatch(folder.name)
    ]
    regular = [folder for folder in folders if any(folder.glob("__init__.py"))]
    namespaces = (f for f in folders if any(f.glob("*.py")) or any(f.glob("*/__init__.py")))
    return sorted({folder.name for folder in regular or namespaces})


def _src(root: Path) -> Path | None:
    """The folder of a src layout. With an `__init__.py`, src is itself the package."""
    folder = root / "src"
    return folder if folder.is_dir() and not (folder / "__init__.py").exists() else None


def _is_taken(root: Path, name: str) -> bool:
    files = (source / f"{name}{end}" for source in (root, root / "src") for end in ("", ".py"))
    return any(file.is_file() for file in files) or find_spec(name) is not None
