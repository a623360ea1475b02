"""Finds declarations in the project's own code that no app scans, and so would never be wired.

It keeps no cache. A search of the text leaves few files to parse, so every run looks afresh.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from forj.codegen.config.project import Project, is_module_name, top_level
from forj.codegen.diagnostics import Diagnostic, Diagnostics, Site
from forj.codegen.literals import literal
from forj.codegen.resolve.decorators import KINDS, DecoratorFinder
from forj.codegen.resolve.symbols import Resolver
from forj.codegen.source.files import scanned_files, unscanned_files
from forj.codegen.source.modules import Module
from forj.codegen.source.summaries import summarize


@dataclass(frozen=True)
class Unscanned:
    """A declaration in a file that no app scans."""

    kind: str
    name: str
    site: Site
    package: str | None  # the package that an app would have to scan to reach it

    def diagnostic(self, project: Project) -> Diagnostic:
        app = project.apps[0]
        fix = f"move it into the package {next(iter(app.packages))}"
        if self.package:
            packages = ", ".join(map(literal, [*app.listed, self.package]))
            fix = f"write package = [{packages}] under [{app.table}] in pyproject.toml"
        message = f"no app scans this file, so the {self.kind} {self.name} is not wired"
        help = f"{fix}; or, to leave it unwired, add {literal(self.site.path)} to exclude"
        return Diagnostic(self.site, "not-scanned", message, help)


def find_unscanned(project: Project, decorator_names: Iterable[str] = ()) -> list[Unscanned]:
    """`decorator_names` are the names that the scanned code has for forj's decorators."""
    resolver = Resolver(project)  # a new one, to keep these files out of the build cache
    finder = DecoratorFinder(resolver)
    words = {*KINDS, *decorator_names} - {"forj"}
    unscanned = []
    for module in _candidates(project, resolver, words):
        with suppress(Diagnostic):
            for use in finder.find(module, words):
                if use.name in KINDS and use.decorated:
                    site = module.site(use.decorator)
                    unscanned.append(
                        Unscanned(use.name, use.decorated.name, site, _package_of(module))
                    )
    if not unscanned:
        return []
    # A symlink inside a scanned package may lead to the file, and then it is scanned after all.
    scanned = {
        os.path.realpath(path)
        for app in project.all_apps
        for _, path in scanned_files(project, app, Diagnostics())
    }
    unscanned = [
        s for s in unscanned if os.path.realpath(project.root / s.site.path) not in scanned
    ]
    return sorted(unscanned, key=lambda declared: declared.site)


def _candidates(project: Project, resolver: Resolver, words: set[str]) -> list[Module]:
    """The modules that decorate with one of the words, or rename one. New names join `words`."""
    unread = {}
    for path in unscanned_files(project):
        with suppress(OSError):
            unread[path] = path.read_bytes()
    modules: list[Module] = []
    renames: list[list[str]] = []
    while True:
        for path in list(_mentioning(unread, words)):
            with suppress(Diagnostic):  # what cannot be parsed, such as a template, is no module
                module = resolver.load(_module_name(project, path), path, unread.pop(path))
                modules.append(module)
                renames += summarize(module).renames
        new_words = {new for new, old in renames if old in words} - words
        if not new_words:
            return modules
        words |= new_words


def _mentioning(files: dict[Path, bytes], words: set[str]) -> Iterator[Path]:
    word = rf"(?:{'|'.join(sorted(words))})(?!\w)"
    # `@word`, `name = word`, `partial(word` and `word as name`. They are separate patterns that
    # each start with fixed text, which is many times quicker to search for.
    forms = [rf"@\s*(?:\S+\.)?{word}", rf"\n\w[^=\n(]*+= *+(?:[\w.]+\.)?{word}"]
    forms.append(rf"partial\(\s*(?:[\w.]+\.)?{word}")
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
    return top_level(module.name) if is_in_package and is_module_name(module.name) else None
