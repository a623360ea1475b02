"""The build cache: what the last successful run read and wrote.

If all of that is unchanged, or only the bodies of functions differ, a run has nothing to do. If
jobs' policies differ too, `policies.py` rewrites them. Neither holds for the files with a workflow
or its helpers, whose bodies are read.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from forj.codegen.cache import storage
from forj.codegen.cache.policies import (
    NeedsRun,
    Stated,
    outline_without_policies,
    replace_passages,
    restated,
    stated_policies,
)
from forj.codegen.config.project import AppConfig, Project
from forj.codegen.diagnostics import Diagnostic, Diagnostics
from forj.codegen.resolve.decorators import DecoratorFinder
from forj.codegen.resolve.symbols import Resolver
from forj.codegen.scan.model import Declarations
from forj.codegen.scan.unscanned import find_unscanned
from forj.codegen.source.files import digest, read_file, scanned_files
from forj.codegen.source.inputs import Lookup
from forj.codegen.source.modules import Module
from forj.codegen.source.summaries import Summary, is_bystander, outline_of
from forj.core.files import STATE_FOLDER

Scanned = Mapping[tuple[str, Path], Summary | None]  # by module name and file

_BYSTANDER = "bystander"  # in place of the outline of a file that was never parsed


class _Build(NamedTuple):
    """The record of one successful run."""

    layout: str  # a digest of the configuration, and of which files are scanned
    lookups: list[Lookup]
    read: dict[str, str]  # the digest of each file that was read, by path
    outlines: dict[str, str]  # the same for scanned files, without their functions' bodies
    written: dict[str, str]  # the same for generated files
    decorator_names: list[str]
    policies: dict[str, list[Stated]]  # of the jobs in each scanned file


def save_build(
    project: Project,
    resolver: Resolver,
    scanned: Scanned,
    names: set[str],
    apps: list[tuple[AppConfig, Declarations]],
    files: dict[Path, str],
) -> None:
    """Record a run. `names` are the project's names for forj's decorators."""
    inputs, loaded = resolver.inputs, resolver.loaded
    stated = stated_policies(apps)
    outlines, policies = {}, {}
    for (_, path), summary in scanned.items():
        module, shown = loaded.get(path), project.shown(path)
        if shown in inputs.read_whole or isinstance(module, Diagnostic):
            continue
        if module and shown in stated:
            policies[str(path)] = stated[shown]
            outlines[str(path)] = _outline(module, stated[shown])
        elif summary:
            outlines[str(path)] = summary.outline
        else:
            outlines[str(path)] = outline_of(module) if module else _BYSTANDER
    build = _Build(
        layout=_layout(project, scanned),
        lookups=inputs.lookups,
        read=inputs.digests,
        outlines=outlines,
        written=_digests(files),
        decorator_names=sorted(names),
        policies=policies,
    )
    storage.save(_path(project), build)


def rewritten_files(project: Project, *, save_cache: bool) -> dict[Path, str] | None:
    """The new text of each file that a full run would change; or None, if it takes one to tell."""
    stored = storage.load(_path(project))
    if stored is None:
        return None
    build, resolver = _Build(*stored), Resolver(project)
    files: dict[Path, str] = {}
    try:
        edited = _edited_modules(build, project, resolver)
        for name, path in edited:
            _take_edit(build, project, resolver, name, path, files)
    except (NeedsRun, Diagnostic, OSError):
        return None
    if files and save_cache:
        build.read.update({str(path): resolver.inputs.digests[str(path)] for _, path in edited})
        build.written.update(_digests(files))
        storage.save(_path(project), build)
    return {path: files[path] for path in map(Path, build.written) if path in files}


def _edited_modules(build: _Build, project: Project, resolver: Resolver) -> list[tuple[str, Path]]:
    """Raises `NeedsRun` if anything else has changed."""
    for path, recorded in build.written.items():
        can_run = path.endswith(".py") or os.access(path, os.X_OK)
        if not can_run or digest(read_file(path)) != recorded:
            raise NeedsRun
    diagnostics = Diagnostics()
    scanned = [file for app in project.apps for file in scanned_files(project, app, diagnostics)]
    if diagnostics.count or _layout(project, scanned) != build.layout:
        raise NeedsRun
    if not resolver.inputs.results_match(build.lookups):
        raise NeedsRun
    edited = {path for path, recorded in build.read.items() if digest(read_file(path)) != recorded}
    if not edited <= build.outlines.keys() or find_unscanned(project, build.decorator_names):
        raise NeedsRun
    modules = list(dict.fromkeys(file for file in scanned if str(file[1]) in edited))
    if len(modules) != len(edited):  # two apps know a file by different names
        raise NeedsRun
    return modules


def _take_edit(
    build: _Build,
    project: Project,
    resolver: Resolver,
    name: str,
    path: Path,
    files: dict[Path, str],
) -> None:
    """Bring `files` and the build's policies up to date with one module, or raise `NeedsRun`."""
    outline = build.outlines[str(path)]
    if outline == _BYSTANDER:
        if not is_bystander(resolver.inputs.read(path, project.shown(path)), build.decorator_names):
            raise NeedsRun
        return
    module = resolver.load(name, path)
    jobs = [Stated(*fields) for fields in build.policies.get(str(path), ())]
    if _outline(module, jobs) != outline:
        raise NeedsRun
    uses = list(DecoratorFinder(resolver).find(module, build.decorator_names))
    if not all(use.is_alias or use.decorated is use.ancestors[0] for use in uses):
        raise NeedsRun
    for index, old in enumerate(jobs):
        app = next(app for app in project.apps if app.script == old.script)
        new = restated(old, app, resolver, module, uses)
        if new != old:
            replace_passages(files, app, old, new)
            build.policies[str(path)][index] = new
    if jobs and not _watches(build, resolver):
        raise NeedsRun


def _watches(build: _Build, resolver: Resolver) -> bool:
    """Whether the build covers all that has been consulted. An option may name a new constant."""
    known = {(name, *given) for name, given, _ in build.lookups}
    return all((name, *given) in known for name, given, _ in resolver.inputs.lookups) and all(
        path.is_dir() or (str(path) in build.read and build.outlines.get(str(path)) != _BYSTANDER)
        for path in resolver.loaded
    )


def _outline(module: Module, jobs: list[Stated]) -> str:
    handlers = {job.function for job in jobs}
    return outline_without_policies(module, handlers) if handlers else outline_of(module)


def _digests(files: dict[Path, str]) -> dict[str, str]:
    return {str(path): digest(text.encode()) for path, text in files.items()}


def _layout(project: Project, scanned: Iterable[tuple[str, Path]]) -> str:
    files = sorted({(name, str(path)) for name, path in scanned})
    return digest(ascii([project.apps, sorted(project.outputs), files]).encode())


def _path(project: Project) -> Path:
    scripts = "+".join(app.script for app in project.apps)
    return project.root / STATE_FOLDER / f"run-{digest(scripts.encode())[:8]}.cache"
