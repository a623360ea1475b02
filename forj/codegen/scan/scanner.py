"""Finds the declarations in an app's packages, and refuses those that cannot be wired."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from forj.codegen.config.project import AppConfig, Project, is_module_name, top_level
from forj.codegen.diagnostics import Diagnostic, Diagnostics, Site
from forj.codegen.resolve.decorators import KINDS, DecoratorFinder, DecoratorUse
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.scan.declarations import DeclarationReader
from forj.codegen.scan.model import Declarations
from forj.codegen.source.files import digest, scanned_files
from forj.codegen.source.modules import Module
from forj.codegen.source.summaries import Summary, is_bystander, may_declare, summarize
from forj.core.signatures import Definition
from forj.core.text import suggest


class Scanner:
    """Scans one app. It summarises all files but bystanders, and reads those that may declare."""

    def __init__(
        self, project: Project, app: AppConfig, resolver: Resolver, diagnostics: Diagnostics
    ) -> None:
        # By module name and file. A bystander has none.
        self.summaries: dict[tuple[str, Path], Summary | None] = {}
        self._bystanders: dict[tuple[str, Path], bytes] = {}
        self.to_cache: dict[str, Summary] = {}  # by a digest of the file
        self.decorator_names: set[str] = set()
        self._project = project
        self._app = app
        self._resolver = resolver
        self._diagnostics = diagnostics
        self._finder = DecoratorFinder(resolver)
        self._reader = DeclarationReader(app, resolver, diagnostics)

    def scan(self, cached: dict[str, Any]) -> Declarations:
        """`cached` is an earlier run's `to_cache` as JSON, which saves parsing unchanged files."""
        found, summaries = self._reader.found, self.summaries
        errors = self._diagnostics.count
        for name, path in scanned_files(self._project, self._app, self._diagnostics):
            with self._diagnostics.catching():
                data = self._resolver.inputs.read(path, self._project.shown(path))
                if is_bystander(data, KINDS):
                    summaries[name, path], self._bystanders[name, path] = None, data
                else:
                    summaries[name, path] = self._summary(name, path, data, cached)
        self.decorator_names = decorator_names = self._decorator_names(cached)
        found.may_lack_providers = self._diagnostics.count > errors

        for (name, path), summary in summaries.items():
            if summary and not decorator_names.isdisjoint(summary.mentions):
                with self._diagnostics.catching():
                    self._scan_module(self._resolver.load(name, path), path, decorator_names)
        found.jobs.sort(key=lambda job: (job.spec.name, job.site))
        found.middleware.sort(key=lambda each: (each.order, each.symbol.name, each.symbol))
        providers = (found.providers, found.generic_providers)
        hooks = (found.dispatch_hooks, found.outcome_hooks)
        for declarations in (*providers, *hooks, found.services, found.refreshers):
            declarations.sort(key=lambda each: each.symbol)
        return found

    def _summary(self, name: str, path: Path, data: bytes, cached: dict[str, Any]) -> Summary:
        # The file's place is part of the key, since it gives relative imports their meaning.
        content = digest(data)
        key = digest(ascii((name, self._project.shown(path), content)).encode())
        try:
            summary = Summary(*cached.get(key) or summarize(self._resolver.load(name, path, data)))
        except Diagnostic:
            if may_declare(data):
                raise
            # A broken file that declares nothing is reported only if a declaration leads to it.
            return Summary([], [], [], "", [])
        self.to_cache[key] = summary
        self._resolver.plain_bodies[content] = summary.plain
        return summary

    def _decorator_names(self, cached: dict[str, Any]) -> set[str]:
        """Every word that may stand for forj or for one of its decorators."""
        names = {"forj", *KINDS}
        summaries = filter(None, self.summaries.values())
        for module, name in sorted({tuple(d) for summary in summaries for d in summary.decorators}):
            with self._diagnostics.catching():
                if self._finder.forj_name(module, name):
                    names.add(Symbol(module, name).last)
                else:
                    self._check_wrapper(Symbol(module, name))
        while True:
            # A file that has one of the new names is no bystander after all.
            for file, data in list(self._bystanders.items()):
                if not is_bystander(data, names):
                    self.summaries[file] = self._summary(*file, self._bystanders.pop(file), cached)
            summaries = filter(None, self.summaries.values())
            renamed = {new for each in summaries for new, old in each.renames if old in names}
            if renamed <= names:
                return names
            names |= renamed

    def _check_wrapper(self, decorator: Symbol) -> None:
        """Report a decorator of the project's own that calls forj's, even outside the scan."""
        if not self._resolver.is_own(decorator.module):
            return
        symbol = self._resolver.canonical(decorator)
        if found := self._resolver.own_binding(Symbol(symbol.module, top_level(symbol.name))):
            module, binding = found
            for use in self._finder.find(module, KINDS):
                if not use.decorated and {binding.definition, binding.value} & {*use.ancestors}:
                    self._diagnostics.add(_indirect(module, use))

    def _scan_module(self, module: Module, path: Path, decorator_names: Iterable[str]) -> None:
        declared: dict[Definition, list[DecoratorUse]] = defaultdict(list)
        for use in self._finder.find(module, decorator_names):
            if definition := use.decorated:
                declared[definition].append(use)
            elif not use.is_alias:
                self._diagnostics.add(_indirect(module, use))
                self._reader.found.may_lack_providers |= use.name == "provider"
        for definition, uses in declared.items():
            use = max(uses, key=lambda use: use.node.lineno)
            try:
                _check_decorator(module, definition, use, is_alone=len(uses) == 1)
                self._check_importable(module, path)
                self._reader.read(module, definition, use.name, use.decorator)
            except Diagnostic as diagnostic:
                self._diagnostics.add(diagnostic)
                may_provide = use.name == "provider" or use.name not in KINDS
                self._reader.found.may_lack_providers |= may_provide

    def _check_importable(self, module: Module, path: Path) -> None:
        if not is_module_name(module.name) or not self._resolver.imports(module.name, path):
            message = f"this file has declarations, but `import {module.name}` would not reach it"
            help = f"rename the file or folder, or list it under exclude in [{self._app.table}]"
            raise Diagnostic(Site(module.path), "bad-declaration", message, help)


def _check_decorator(
    module: Module, definition: Definition, use: DecoratorUse, *, is_alone: bool
) -> None:
    """Refuse a decorator that forj lacks, or a definition that the wiring could not import."""
    kind, name, site = use.name, definition.name, module.site(use.decorator)
    if kind not in KINDS:
        message = f"forj has no decorator {kind}"
        raise Diagnostic(site, "unknown-decorator", message, suggest(kind, KINDS))
    if outer := use.ancestors[: use.ancestors.index(definition)]:
        obstacle = "is defined conditionally"
        for node in outer:
            if isinstance(node, Definition):
                is_class = isinstance(node, ast.ClassDef)
                obstacle = "is inside a class" if is_class else "is nested in a function"
        help = f"move it to the top level of its module; a {kind} gets what it needs by injection"
        raise Diagnostic(site, "not-module-level", f"the {kind} {name} {obstacle}", help)
    if not is_alone:
        help = "keep one forj decorator; a job takes its other names as aliases=(...)"
        raise Diagnostic(site, "bad-declaration", f"{name} is declared twice", help)
    if module.bindings[name].definition is not definition:
        message = f"the {kind} {name} is hidden by a later use of its name in this module"
        raise Diagnostic(site, "bad-declaration", message, "rename one of the two")


def _indirect(module: Module, use: DecoratorUse) -> Diagnostic:
    """The error for `forj.job("a:b")(handler)`, or for a decorator that calls forj's."""
    name = ast.unparse(use.node)
    message = f"{name} is used here, but not as a decorator, so nothing is wired"
    help = f"write @{name} directly above a module-level function"
    if use.name == "job":
        help += f"; for a preset, assign functools.partial({name}, ...) once, at the top level"
    return Diagnostic(module.site(use.node), "indirect-declaration", message, help)
