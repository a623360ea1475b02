"""Finds declarations in the project's own code that no app scans, and so would never be wired.

It keeps no cache. A search of the text leaves few files to parse, so every run looks afresh.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from forj.codegen.diagnostics import Diagnostic, Diagnostics, Site
from forj.codegen.layout import literal
from forj.codegen.modules import Module
from forj.codegen.project import Project, is_module_name
from forj.codegen.sources import scanned_files, unscanned_files
from forj.codegen.summaries import summarize
from forj.codegen.symbols import Resolver
from forj.codegen.uses import KINDS, UseFinder


@dataclass(frozen=True)
class Stray:
    kind: str
    name: str
    site: Site
    package: str | None  # that an app could scan to reach it

    def diagnostic(self, project: Project) -> Diagnostic:
        app = project.apps[0]
        fix = f"move it into the package {next(iter(app.packages))}"
        if self.package:
            packages = ", ".join(map(literal, [*app.packages, self.package]))
            fix = f"write package = [{packages}] under [{app.table}] in pyproject.toml"
        return Diagnostic(
            self.site,
            "not-scanned",
            f"no app scans this file, so the {self.kind} {self.name} is not wired",
            help=f"{fix}; or, to leave it unwired, add {literal(self.site.path)} to exclude",
        )


def find_strays(project: Project, spellings: Iterable[str] = ()) -> list[Stray]:
    """`spellings` are the words that the scanned code has for forj's decorators."""
    resolver = Resolver(project)  # of its own, so that what it reads is no input of the wiring
    finder = UseFinder(resolver)
    words = {*KINDS, *spellings} - {"forj"}
    strays = []
    for module in _suspects(project, resolver, words):
        with suppress(Diagnostic):
            for use in finder.find(module, words):
                if use.name in KINDS and (definition := use.decorated):
                    site = module.site(use.decorator)
                    strays.append(Stray(use.name, definition.name, site, _package_of(module)))
    if not strays:
        return []
    # A link inside a package may lead to them.
    scanned = {
        os.path.realpath(path)
        for app in project.all_apps
        for _, path in scanned_files(project, app, Diagnostics())
    }
    strays = [s for s in strays if os.path.realpath(project.root / s.site.path) not in scanned]
    return sorted(strays, key=lambda stray: stray.site)


def _suspects(project: Project, resolver: Resolver, words: set[str]) -> list[Module]:
    """The modules that decorate with one of the words, or rename one. New names join `words`."""
    unread = dict(_contents(project))
    modules: list[Module] = []
    renames: list[list[str]] = []
    while True:
        for path in list(_mentioning(unread, words)):
            with suppress(Diagnostic):  # what cannot be parsed, such as a template, is no module
                module = resolver.load(_module_name(project, path), path, unread.pop(path))
                modules.append(module)
                renames += summarize(module).renames
        if not (new_words := {new for new, old in renames if old in words} - words):
            return modules
        words |= new_words


def _contents(project: Project) -> Iterator[tuple[Path, bytes]]:
    for path in unscanned_files(project):
        with suppress(OSError):
            yield path, path.read_bytes()


def _mentioning(files: dict[Path, bytes], words: set[str]) -> Iterator[Path]:
    word = rf"(?:{'|'.join(sorted(words))})(?!\w)"
    # Each starts with fixed text, which makes its search many times quicker.
    forms = [rf"@\s*(?:\S+\.)?{word}", rf"\n\w[^=\n(]*+= *+(?:[\w.]+\.)?{word}"]
    forms += [rf"{each}\s+as\s" for each in words]
    patterns = [re.compile(form.encode()) for form in forms]
    for path, data in files.items():
        if any(pattern.search(data) for pattern in patterns):
            yield path


def _module_name(project: Project, path: Path) -> str:
    parts = path.relative_to(project.root).with_suffix("").parts
    if parts[0] == "src" and len(parts) > 1 and not (project.root / "src/__init__.py").exists():
        parts = parts[1:]
    return ".".join(parts).removesuffix(".__init__")


def _package_of(module: Module) -> str | None:
    is_in_package = "." in module.name or module.path.endswith("/__init__.py")
    return module.name.partition(".")[0] if is_in_package and is_module_name(module.name) else None
