"""Django's own `django.tasks` and the backport `django_tasks`, behind one set of names.

A project on Django 6 may use both, since reusable apps keep the backport for older versions.
"""

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from forj.core.errors import ConfigError

NATIVE, BACKPORT = "django.tasks", "django_tasks"

_INSTALL = 'run: pip install "django-tasks>=0.12"'


class Library:
    """The classes and signals of one of the two."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.base: Any = import_module(f"{name}.base")
        if not hasattr(getattr(self.base, "TaskResultStatus", None), "SUCCESSFUL"):
            raise ConfigError(f"this django-tasks predates Django's tasks API; {_INSTALL}")
        self.backends: Any = import_module(name).task_backends
        self.base_backend: Any = import_module(f"{name}.backends.base").BaseTaskBackend
        self.signals: Any = import_module(f"{name}.signals")
        errors = import_module(f"{name}.exceptions")
        self.invalid_task: type[Exception] = getattr(
            errors, "InvalidTask" if name == NATIVE else "InvalidTaskError"
        )
        self.no_result: type[Exception] = errors.TaskResultDoesNotExist
        utilities = import_module("django.utils.json" if name == NATIVE else f"{name}.utils")
        self.normalize_json: Any = utilities.normalize_json


library = cache(Library)


@cache
def preferred() -> Library:
    """Django's own, from version 6."""
    for name in (NATIVE, BACKPORT):
        if find_spec(name):
            return library(name)
    raise ConfigError(f"TaskBackend needs Django 6, or else the backport; {_INSTALL}")


def library_of(value: object) -> Library | None:
    """The library of a task. None for whatever is no task."""
    for name in (NATIVE, BACKPORT):
        # Not `isinstance`, which would make a lazy object load itself.
        if name in sys.modules and issubclass(type(value), sys.modules[f"{name}.base"].Task):
            return library(name)
    return None


def owner_of(backend: object) -> Library:
    """The library that has made this backend. Each makes its own, from the same setting."""
    backport = sys.modules.get(BACKPORT)
    if backport and backend in backport.task_backends.all(initialized_only=True):
        return library(BACKPORT)
    return preferred()
