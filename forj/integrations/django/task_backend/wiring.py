"""Finds the forj app that stores a Django project's tasks, without loading the generator."""

import os
import re
import sys
import tomllib
from functools import cache
from importlib import import_module
from pathlib import Path

from django.conf import settings

from forj.client.clients import SyncClient
from forj.core.errors import ConfigError
from forj.core.text import decode_file


@cache
def client_of(wiring: str | None) -> SyncClient:
    """The client in the generated package `wiring`, which by default is looked for."""
    wiring = wiring or _find_wiring()
    try:
        client: SyncClient = import_module(f"{wiring}.client").SyncJobs()
    except ModuleNotFoundError as error:
        if not f"{wiring}.client.".startswith(f"{error.name}."):
            raise
        raise ConfigError(
            f'cannot find forj\'s generated package "{wiring}"; run `forj init` beside manage.py, '
            'or name the package in TASKS, as in "OPTIONS": {"wiring": "mysite.wiring"}'
        ) from None
    if client._app.django is None:
        raise ConfigError(
            f'the workers of "{client._app.name}" cannot run tasks; add django = "<settings '
            "module>\" to the app's table in pyproject.toml, and run `forj generate`"
        )
    return client


def _find_wiring() -> str:
    """Go by pyproject.toml. Where that is not deployed, look beside the settings."""
    # Under `override_settings`, the setting is None.
    module = settings.SETTINGS_MODULE or os.environ.get("DJANGO_SETTINGS_MODULE", "")
    file = getattr(sys.modules.get(module), "__file__", None)
    for folder in Path(file).resolve().parents if file else (Path.cwd(), *Path.cwd().parents):
        if (folder / "pyproject.toml").is_file():
            if configured := _configured_wiring(folder / "pyproject.toml"):
                return configured
            break
    return f"{module.partition('.')[0]}.wiring".lstrip(".")


def _configured_wiring(pyproject: Path) -> str | None:
    """The output of the first app that has the key django, or else of the main app."""
    document = tomllib.loads(decode_file(pyproject.read_bytes()))
    main = document.get("tool", {}).get("forj")
    if main is None:
        return None
    project = re.sub("[-_.]+", "_", document.get("project", {}).get("name", "")).lower()
    apps = [(project, main), *main.get("apps", {}).items()]
    name, table = next((app for app in apps if "django" in app[1]), apps[0])
    packages = table.get("package") or name or table.get("app", "")
    first = packages if isinstance(packages, str) else packages[0]
    return str(table.get("output", f"{first}.wiring"))
