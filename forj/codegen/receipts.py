"""What a successful run read and wrote, by which a later one can tell that it has nothing to do."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from forj.codegen import caches
from forj.codegen.diagnostics import Diagnostic, Diagnostics
from forj.codegen.inputs import Inputs
from forj.codegen.modules import Module
from forj.codegen.project import Project
from forj.codegen.sources import scanned_files
from forj.codegen.strays import find_strays
from forj.codegen.summaries import Summary, summarize
from forj.codegen.symbols import Resolver
from forj.codegen.uses import UseFinder
from forj.core.files import STATE_FOLDER

Scanned = Mapping[tuple[str, Path], Summary]  # by module name and file


class _Receipt(NamedTuple):
    layout: str  # the configuration, and which files are scanned
    questions: list[list[str]]
    answers: str
    read: dict[str, str]  # digests by path, as are the next two
    outlines: dict[str, str]
    written: dict[str, str]
    spellings: list[str]


def save_receipt(
    project: Project,
    inputs: Inputs,
    scanned: Scanned,
    spellings: Iterable[str],
    files: Mapping[Path, str],
) -> None:
    receipt = _Receipt(
        layout=_layout(project, scanned),
        questions=inputs.questions,
        answers=inputs.answers,
        read=inputs.digests,
        outlines={str(path): summary.outline for (_, path), summary in scanned.items()},
        written={str(path): caches.digest(text.encode()) for path, text in files.items()},
        spellings=sorted(spellings),
    )
    caches.save(_path(project), receipt)


def is_up_to_date(project: Project) -> bool:
    """True only if a full run would succeed and change nothing."""
    stored = caches.load(_path(project))
    try:
        return stored is not None and _holds(_Receipt(*stored), project)
    except (Diagnostic, OSError):
        return False


def _holds(receipt: _Receipt, project: Project) -> bool:
    for path, digest in receipt.written.items():
        can_run = path.endswith(".py") or os.access(path, os.X_OK)
        if not can_run or caches.digest(Path(path).read_bytes()) != digest:
            return False
    diagnostics = Diagnostics()
    scanned = [file for app in project.apps for file in scanned_files(project, app, diagnostics)]
    if diagnostics.count or _layout(project, scanned) != receipt.layout:
        return False
    resolver = Resolver(project)
    resolver.inputs.ask(receipt.questions)
    if resolver.inputs.answers != receipt.answers or find_strays(project, receipt.spellings):
        return False

    edited = {
        path
        for path, digest in receipt.read.items()
        if caches.digest(Path(path).read_bytes()) != digest
    }
    return edited <= receipt.outlines.keys() and all(
        _only_bodies_differ(resolver.load(name, path), receipt, resolver, str(path))
        for name, path in scanned
        if str(path) in edited
    )


def _only_bodies_differ(module: Module, receipt: _Receipt, resolver: Resolver, path: str) -> bool:
    """A function's body has no say in the wiring, unless it misuses one of forj's decorators."""
    uses = UseFinder(resolver).find(module, receipt.spellings)
    return summarize(module).outline == receipt.outlines[path] and all(
        use.is_alias or use.decorated is use.ancestors[0] for use in uses
    )


def _layout(project: Project, scanned: Iterable[tuple[str, Path]]) -> str:
    files = sorted({(name, str(path)) for name, path in scanned})
    return caches.digest(ascii([project.apps, sorted(project.outputs), files]).encode())


def _path(project: Project) -> Path:
    scripts = "+".join(app.script for app in project.apps)
    return project.root / STATE_FOLDER / f"run-{caches.digest(scripts.encode())[:8]}.cache"
