"""Finds the declarations in an app's packages, and refuses those that cannot be wired."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from forj.codegen.declarations import DeclarationReader
from forj.codegen.diagnostics import Diagnostic, Diagnostics, Site
from forj.codegen.model import Declarations
from forj.codegen.modules import Module
from forj.codegen.project import AppConfig, Project, is_module_name
from forj.codegen.sources import scanned_files
from forj.codegen.summaries import Summary, SummaryCache, summarize
from forj.codegen.symbols import Resolver, Symbol
from forj.codegen.uses import KINDS, Use, UseFinder
from forj.core.signatures import Definition
from forj.core.text import suggest

# Any decorator may be forj's under another name.
_MAY_DECLARE = re.compile(rb"(?:^|[\r\n])(?:\xef\xbb\xbf)?[ \t\f]*@|forj")


class Scanner:
    def __init__(
        self, project: Project, app: AppConfig, resolver: Resolver, diagnostics: Diagnostics
    ) -> None:
        self.summaries: dict[tuple[str, Path], Summary] = {}
        self.spellings: set[str] = set()
        self._project = project
        self._app = app
        self._resolver = resolver
        self._diagnostics = diagnostics
        self._finder = UseFinder(resolver)
        self._reader = DeclarationReader(app, resolver, diagnostics)

    def scan(self, cache: SummaryCache) -> Declarations:
        found, summaries = self._reader.found, self.summaries
        errors = self._diagnostics.count
        for name, path in scanned_files(self._project, self._app, self._diagnostics):
            with self._diagnostics.catching():
                summaries[name, path] = self._summary(name, path, cache)
        self.spellings = spellings = self._spellings(list(summaries.values()))
        found.may_lack_providers = self._diagnostics.count > errors

        for (name, path), summary in summaries.items():
            if not spellings.isdisjoint(summary.mentions):
                with self._diagnostics.catching():
                    self._scan_module(self._resolver.load(name, path), path, spellings)
        found.jobs.sort(key=lambda job: (job.spec.name, job.site))
        found.providers.sort(key=lambda provider: provider.symbol)
        found.services.sort(key=lambda service: service.symbol)
        found.middleware.sort(key=lambda each: (each.order, each.symbol.name, each.symbol))
        found.refreshers.sort(key=lambda refresher: refresher.symbol)
        return found

    def _summary(self, name: str, path: Path, cache: SummaryCache) -> Summary:
        shown = self._project.shown(path)
        data = self._resolver.inputs.read(path, shown)
        key = cache.key(name, shown, data)
        try:
            return cache.get(key) or cache.put(
                key, summarize(self._resolver.load(name, path, data))
            )
        except Diagnostic:
            if _MAY_DECLARE.search(data):
                raise
            return Summary([], [], [], "")  # it matters only if a declaration leads there

    def _spellings(self, summaries: list[Summary]) -> set[str]:
        """Every word that may stand for forj or for one of its decorators."""
        pending = ["forj", *KINDS]
        for module, name in sorted({tuple(d) for summary in summaries for d in summary.decorators}):
            with self._diagnostics.catching():
                if self._finder.forj_name(module, name):
                    pending.append(Symbol(module, name).last)
                else:
                    self._check_wrapper(Symbol(module, name))
        new_names = defaultdict(list)
        for summary in summaries:
            for new, old in summary.renames:
                new_names[old].append(new)
        spellings = set()
        while pending:
            spellings.add(word := pending.pop())
            pending += new_names.pop(word, ())
        return spellings

    def _check_wrapper(self, decorator: Symbol) -> None:
        """The project's own decorator may call forj's, in a package that is not scanned."""
        if self._resolver.is_own(decorator.module):
            symbol = self._resolver.canonical(decorator)
            first = Symbol(symbol.module, symbol.name.partition(".")[0])
            if self._resolver.is_own(symbol.module) and (found := self._resolver.binding(first)):
                module, binding = found
                for use in self._finder.find(module, KINDS):
                    if not use.decorated and {binding.definition, binding.value} & {*use.ancestors}:
                        self._diagnostics.add(_indirect(module, use))

    def _scan_module(self, module: Module, path: Path, spellings: Iterable[str]) -> None:
        declared: dict[Definition, list[Use]] = defaultdict(list)
        for use in self._finder.find(module, spellings):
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
            raise Diagnostic(Site(module.path), "bad-declaration", message, help=help)


def _check_decorator(module: Module, definition: Definition, use: Use, *, is_alone: bool) -> None:
    kind, name, site = use.name, definition.name, module.site(use.decorator)
    if kind not in KINDS:
        message = f"forj has no decorator {kind}"
        raise Diagnostic(site, "unknown-decorator", message, help=suggest(kind, KINDS))
    if outer := use.ancestors[: use.ancestors.index(definition)]:
        obstacle = "is defined conditionally"
        for node in outer:
            if isinstance(node, Definition):
                is_class = isinstance(node, ast.ClassDef)
                obstacle = "is inside a class" if is_class else "is nested in a function"
        help = f"move it to the top level of its module; a {kind} gets what it needs by injection"
        raise Diagnostic(site, "not-module-level", f"the {kind} {name} {obstacle}", help=help)
    if not is_alone:
        help = "keep one forj decorator; a job takes its other names as aliases=(...)"
        raise Diagnostic(site, "bad-declaration", f"{name} is declared twice", help=help)
    if module.bindings[name].definition is not definition:
        message = f"the {kind} {name} is hidden by a later use of its name in this module"
        raise Diagnostic(site, "bad-declaration", message, help="rename one of the two")


def _indirect(module: Module, use: Use) -> Diagnostic:
    """Such as `forj.job("a:b")(handler)`, or a decorator of the app's own that calls forj's."""
    name = ast.unparse(use.node)
    message = f"{name} is used here, but not as a decorator, so nothing is wired"
    help = f"write @{name} directly above a module-level function"
    return Diagnostic(module.site(use.node), "indirect-declaration", message, help=help)
