"""The generator from end to end: scan, validate, render, and compare with the disk."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from forj.codegen.cache import storage
from forj.codegen.cache.build import rewritten_files, save_build
from forj.codegen.config.project import AppConfig, Project
from forj.codegen.diagnostics import Diagnostics
from forj.codegen.emit.writing import Change, find_changes
from forj.codegen.resolve.symbols import Resolver
from forj.codegen.scan.model import Declarations, Job
from forj.codegen.scan.scanner import Scanner
from forj.codegen.scan.unscanned import find_unscanned
from forj.codegen.source.lock_memory import with_memory
from forj.codegen.source.summaries import Summary
from forj.codegen.validate.app import validate
from forj.core.files import STATE_FOLDER

_RECURSION_LIMIT = 5000


@dataclass(frozen=True)
class Plan:
    """What each app declares, and what would have to be written."""

    apps: list[tuple[AppConfig, Declarations]]
    changes: list[Change]  # what would bring the wiring up to date

    @property
    def jobs(self) -> list[Job]:
        return [job for _, found in self.apps for job in found.jobs]


@contextmanager
def _room_for_syntax_trees() -> Iterator[None]:
    """Raise the recursion limit, and pause the garbage collector.

    Syntax trees can be deep. They hold no cycles, so collecting would only waste time on them.
    """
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
def plan(project: Project, *, save_cache: bool = False, allow_unscanned: bool = False) -> Plan:
    """Work out the wiring without writing it. Raises `BuildFailed`, with every error.

    `save_cache` updates the caches. `allow_unscanned` accepts declarations that no app scans.
    """
    from forj.codegen.emit.render import render  # imported late, since jinja2 is slow to load

    diagnostics, resolver = Diagnostics(), Resolver(project)
    apps = []
    summaries: dict[tuple[str, Path], Summary | None] = {}
    decorator_names: set[str] = set()
    for app in project.apps:
        summary_cache = project.root / STATE_FOLDER / f"scan-{app.script}.cache"
        cached = storage.load(summary_cache)
        scanner = Scanner(project, app, resolver, diagnostics)
        found = scanner.scan(cached or {})
        if save_cache and (cached is None or scanner.to_cache.keys() != cached.keys()):
            storage.save(summary_cache, scanner.to_cache)
        apps.append((app, found))
        summaries |= scanner.summaries
        decorator_names |= scanner.decorator_names
    unscanned = [] if allow_unscanned else find_unscanned(project, decorator_names)
    diagnostics.add(*(declared.diagnostic(project) for declared in unscanned))
    for app, found in apps:
        found.may_lack_providers |= any(declared.kind == "provider" for declared in unscanned)
        validate(app, found, resolver, diagnostics)
        for job in found.jobs:
            job.spec = with_memory(job.spec, resolver.inputs.remembered(app.script))
    diagnostics.raise_if_any()

    changes = []
    files: dict[Path, str] = {}
    for app, found in apps:
        rendered = render(project, app, found, resolver.is_own)
        changes += find_changes(project, rendered, diagnostics)
        files |= rendered
    diagnostics.raise_if_any()
    if save_cache:
        save_build(project, resolver, summaries, decorator_names, apps, files)
    return Plan(apps, changes)


@_room_for_syntax_trees()
def pending_changes(project: Project, *, save_cache: bool) -> list[Change]:
    """The files to write. It skips the work if the build cache can tell what they are."""
    files = rewritten_files(project, save_cache=save_cache)
    if files is None:
        return plan(project, save_cache=save_cache).changes
    return find_changes(project, files, Diagnostics())
