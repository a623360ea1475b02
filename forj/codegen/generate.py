"""The generator from end to end."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from forj.codegen.annotations import Types
from forj.codegen.diagnostics import Diagnostics
from forj.codegen.graph import resolve
from forj.codegen.model import Declarations
from forj.codegen.project import AppConfig, Project
from forj.codegen.receipts import is_up_to_date, save_receipt
from forj.codegen.scan import Scanner
from forj.codegen.strays import find_strays
from forj.codegen.summaries import Summary, SummaryCache
from forj.codegen.symbols import Resolver
from forj.codegen.writing import Change, find_changes
from forj.core.files import STATE_FOLDER

_RECURSION_LIMIT = 5000


@dataclass(frozen=True)
class Plan:
    apps: list[tuple[AppConfig, Declarations]]
    changes: list[Change]  # what would bring the wiring up to date


@contextmanager
def _room_for_syntax_trees() -> Iterator[None]:
    """They can be deep; and they hold no cycles, so the collector would only waste time on them."""
    limit, was_collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if was_collecting:
            gc.enable()


@_room_for_syntax_trees()
def plan(project: Project, *, save_cache: bool = False, allow_strays: bool = False) -> Plan:
    """Read the project, and write nothing unasked. Raises `BuildFailed`, with every error."""
    from forj.codegen.render import render  # with jinja2, which the other commands do without

    diagnostics, resolver = Diagnostics(), Resolver(project)
    apps = []
    summaries: dict[tuple[str, Path], Summary] = {}
    spellings: set[str] = set()
    for app in project.apps:
        cache = SummaryCache(project.root / STATE_FOLDER / f"scan-{app.script}.cache")
        scanner = Scanner(project, app, resolver, diagnostics)
        found = scanner.scan(cache)
        if save_cache:
            cache.save()
        apps.append((app, found))
        summaries |= scanner.summaries
        spellings |= scanner.spellings
    strays = [] if allow_strays else find_strays(project, spellings)
    for stray in strays:
        diagnostics.add(stray.diagnostic(project))
    for app, found in apps:
        found.may_lack_providers |= any(stray.kind == "provider" for stray in strays)
        with diagnostics.catching():
            resolve(app, found, Types(resolver), diagnostics)
    diagnostics.raise_if_any()

    changes = []
    files: dict[Path, str] = {}
    for app, found in apps:
        rendered = render(project, app, found, resolver.is_own)
        changes += find_changes(project, rendered, diagnostics)
        files |= rendered
    diagnostics.raise_if_any()
    if save_cache:
        save_receipt(project, resolver.inputs, summaries, spellings, files)
    return Plan(apps, changes)


@_room_for_syntax_trees()
def pending_changes(project: Project, *, save_cache: bool) -> list[Change]:
    """Those of `plan`, without its work where the last run's receipt still holds."""
    return [] if is_up_to_date(project) else plan(project, save_cache=save_cache).changes
