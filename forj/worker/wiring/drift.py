"""Loads an app's registry, and refuses one that no longer matches the declarations."""

import ast
import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from forj.core.controls.floating import Floating
from forj.core.declarations import POLICY_READERS, Mark, mark_of
from forj.core.errors import ConfigError, InvalidOption
from forj.core.manifest import App
from forj.core.serialization.arguments import stored_defaults
from forj.core.signatures import Definition, fingerprint
from forj.worker.wiring.registry import (
    Declared,
    DispatchHookEntry,
    JobEntry,
    MiddlewareEntry,
    OutcomeHookEntry,
    ProviderEntry,
    RefresherEntry,
    Registry,
)

RegistryLoader = Callable[[], Registry[Any]]


def load_registry(app: App, load: RegistryLoader) -> Registry[Any]:
    """Import the application. Raises `ConfigError` if `forj generate` has to be run again."""
    if app.django is None:
        return _load_current(app, load)
    from forj.worker.wiring import django

    django.set_up(app.django)
    return django.managing_connections(_load_current(app, load))


def _load_current(app: App, load: RegistryLoader) -> Registry[Any]:
    try:
        registry = load()
    except ImportError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_globals["__name__"] != f"{app.wiring}.registry":
            raise  # the application's own import, and its own traceback
        raise _stale([str(error).partition(" (")[0]]) from None
    except Exception as error:
        if app.django is None and type(error).__module__ == "django.core.exceptions":
            error.add_note(
                'In a Django project, add django = "<settings module>" to the app\'s table in '
                "pyproject.toml, and run `forj generate`."
            )
        raise
    marked = (
        *registry.providers,
        *registry.jobs,
        *registry.services,
        *registry.middleware,
        *registry.dispatch_hooks,
        *registry.outcome_hooks,
    )
    definitions = cache(_definitions)
    changes = [
        change
        for entry in (*marked, *registry.refreshers)
        for change in _changes(app, entry, definitions)
    ]
    changes += _replaced_refreshers(registry)
    changes += _unwired({entry.source for entry in marked})
    if changes:
        raise _stale(changes)
    return registry


def _stale(changes: list[str]) -> ConfigError:
    listed = "".join(f"\n  {change}" for change in dict.fromkeys(changes))
    return ConfigError(f"the wiring is out of date; run `forj generate`{listed}")


def _changes(
    app: App, entry: Declared, definitions: Callable[[str], dict[str, Definition]]
) -> Iterator[str]:
    """How one declaration differs from what the generator saw."""
    module, _, name = entry.source.partition(":")
    definition = definitions(module).get(name)
    with suppress(RecursionError):  # a huge annotation, for which only the generator has room
        if definition is not None and fingerprint(definition) != entry.signature:
            yield f"{entry.source}: its parameters or annotations have changed"
    if isinstance(entry, JobEntry):
        yield from _changed_defaults(entry)
    if isinstance(entry, RefresherEntry):
        return  # it has no decorator, and so no mark

    mark, wired = mark_of(entry.target), _wired_mark(app, entry)
    if mark is None:
        # Another decorator may hide the mark, so its absence alone proves nothing.
        if definition is not None and not definition.decorator_list:
            yield f"{entry.source}: it is no longer a {wired.kind}"
    elif mark.kind != wired.kind:
        yield f"{entry.source}: it is now a {mark.kind}, and is wired as a {wired.kind}"
    else:
        for option, was in wired.options.items():
            written = mark.options[option]
            if _read_option(option, written) != was:
                yield f"{entry.source}: {option} is now {written!r}, and is wired as {was!r}"


def _changed_defaults(job: JobEntry[Any]) -> Iterator[str]:
    """The wiring has a copy of each constant default, which it would pass instead of the new."""
    wired = stored_defaults(job.payload)
    if not wired or not callable(job.target):
        return
    for name, parameter in inspect.signature(job.target).parameters.items():
        if name in wired and parameter.default is not parameter.empty:
            now, was = parameter.default, wired[name]
            if now != was:
                yield f"{job.source}: the default of {name} is now {now!r}, and is wired as {was!r}"


def _replaced_refreshers(registry: Registry[Any]) -> Iterator[str]:
    wired = {refresher.key: refresher for refresher in registry.refreshers}
    for job in registry.jobs:
        mark = mark_of(job.target)
        limits = mark.options.get("limits") if mark else None
        if not isinstance(limits, tuple | list):
            continue
        for limit in limits:
            was = wired.get(limit.spec.key) if isinstance(limit, Floating) else None
            if was and limit.refresh is not was.target:
                yield f'{job.source}: "{was.key}" is no longer refreshed by {was.source}'


def _read_option(option: str, value: object) -> object:
    if option == "signals" and isinstance(value, tuple | list):
        return tuple(getattr(signal, "name", signal) for signal in value)
    try:
        return POLICY_READERS[option](value) if option in POLICY_READERS else value
    except (InvalidOption, TypeError):
        return value


def _wired_mark(app: App, entry: Declared) -> Mark:
    if isinstance(entry, JobEntry):
        options = {**vars(app.job(entry.name)), "permanent": entry.permanent}
        del options["handler"], options["workflow"], options["revision"]
        options["signals"] = tuple(entry.signals)
        return Mark("job", options)
    if isinstance(entry, ProviderEntry):
        return Mark("provider", {"scope": entry.scope})
    if isinstance(entry, MiddlewareEntry):
        return Mark("middleware", {"order": entry.order})
    if isinstance(entry, DispatchHookEntry):
        return Mark("on_dispatch", {})
    return Mark("on_outcome" if isinstance(entry, OutcomeHookEntry) else "service", {})


def _definitions(module: str) -> dict[str, Definition]:
    """A module's top-level definitions; none where it was shipped without its source."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError, SyntaxError, RecursionError):
        return {}
    return {node.name: node for node in tree.body if isinstance(node, Definition)}


def _unwired(wired: set[str]) -> Iterator[str]:
    """New declarations beside the wired ones. Only the generator can see those elsewhere."""
    for module in sorted({source.partition(":")[0] for source in wired} & sys.modules.keys()):
        for name, value in list(vars(sys.modules[module]).items()):
            mark = mark_of(value)
            if not mark or f"{module}:{name}" in wired:
                continue
            # Skip what was only imported, or assigned to a second name.
            if value.__module__ == module and getattr(value, "__name__", "") == name:
                yield f"{module}:{name}: this {mark.kind} is not wired"
