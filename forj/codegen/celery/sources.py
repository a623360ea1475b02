"""The project's Python files as libcst trees, with what each name and constant stands for."""

import ast
import os
import re
from collections.abc import Iterator
from functools import cached_property
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, NamedTuple

import libcst as cst
from libcst import metadata
from libcst.helpers import get_full_name_for_node

from forj.codegen.config.project import Project, top_level
from forj.codegen.diagnostics import Diagnostic, Site
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.constants import evaluate
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.resolve.types import Type
from forj.codegen.validate.arguments import Arguments

_NOT_OURS = re.compile(r"\..*|__pycache__|node_modules|site-packages")


class Finding(NamedTuple):
    """Something that could not be carried over exactly."""

    site: Site
    problem: str
    forj_way: str
    task: str | None = None  # the task that stays on Celery because of it


class Inexact(Exception):
    """Some code has no exact counterpart, so its task must stay."""

    def __init__(self, source: "Source", node: cst.CSTNode, problem: str, forj_way: str) -> None:
        self.finding = Finding(source.site(node), problem, forj_way)


class Source:
    """One file. It is parsed when `tree` is first used."""

    def __init__(self, project: Project, resolver: Resolver, path: Path) -> None:
        self.path = path
        self.shown = project.shown(path)
        parts = Path(self.shown).with_suffix("").parts
        self.name = ".".join(parts).removeprefix("src.").removesuffix(".__init__")
        self.package = self.name if path.stem == "__init__" else self.name.rpartition(".")[0]
        self.data = resolver.inputs.read(path, self.shown)
        self._resolver = resolver

    def mentions(self, pattern: str) -> bool:
        return re.search(pattern.encode(), self.data) is not None

    @cached_property
    def tree(self) -> cst.Module:
        return cst.parse_module(self.data)

    @cached_property
    def _wrapper(self) -> metadata.MetadataWrapper:
        return metadata.MetadataWrapper(self.tree, unsafe_skip_copy=True)

    @cached_property
    def nodes(self) -> list[cst.CSTNode]:
        return list(within(self.tree))

    def site(self, node: cst.CSTNode) -> Site:
        return Site(self.shown, self._wrapper.resolve(metadata.PositionProvider)[node].start.line)

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        return self._wrapper.resolve(metadata.ParentNodeProvider)[node]

    def scope(self, node: cst.CSTNode) -> metadata.Scope | None:
        return self._wrapper.resolve(metadata.ScopeProvider).get(node)

    def code(self, node: cst.CSTNode) -> str:
        return self.tree.code_for_node(node)

    def free_name(self, *wanted: str) -> str:
        """The first of these that the file does not use as a variable."""
        used = {
            node.value
            for node in self.nodes
            if isinstance(node, cst.Name) and self.is_variable(node)
        }
        return next((name for name in wanted if name not in used), f"forj_{wanted[-1]}")

    def assignments_of(self, name: str) -> int:
        """How often a variable of this name is bound, in all of the file's scopes."""
        scopes = filter(None, set(self._wrapper.resolve(metadata.ScopeProvider).values()))
        return sum(len(scope.assignments[name]) for scope in scopes)

    def is_variable(self, name: cst.Name) -> bool:
        """Whether a name is neither an attribute nor a keyword."""
        match self.parent(name):
            case cst.Attribute(attr=label) | cst.Arg(keyword=label):
                return label is not name
        return True

    def symbol(self, node: cst.CSTNode) -> Symbol | None:
        """Where what a name stands for is defined, or None for a local variable."""
        dotted, scope = get_full_name_for_node(node), self.scope(node)
        if not dotted or not scope or not isinstance(node, cst.Name | cst.Attribute):
            return None
        try:
            names = sorted(scope.get_qualified_names_for(node), key=lambda each: each.name)
            if not names:  # it can only have come from a star import
                module = self._resolver.load(self.name, self.path, self.data)
                return self._resolver.locate(module, ast.parse(dotted, mode="eval").body)
            name = names[0].name
            if names[0].source is metadata.QualifiedNameSource.LOCAL:
                return None if "<" in name else self._resolver.canonical(Symbol(self.name, name))
            package, _, rest = resolve_name(name, self.package).partition(".")
            symbol = Symbol(package, rest)
            return self._resolver.canonical(symbol) if self._resolver.is_own(package) else symbol
        except (Diagnostic, ImportError, SyntaxError):
            return None

    def celery_name(self, node: cst.CSTNode) -> str | None:
        """The last part of a name, if it is one of Celery's."""
        symbol = self.symbol(node)
        return symbol.last if symbol and top_level(symbol.module) == "celery" else None

    def constant(self, node: cst.BaseExpression, *, is_data: bool = False) -> Any:
        """The value of an expression, as `forj generate` would read it. Raises `Inexact`."""
        try:
            module = self._resolver.load(self.name, self.path, self.data)
            value = evaluate(
                self._resolver, module, parse(self.code(node)), self.site(node), is_data=is_data
            )
        except Diagnostic:
            value = Symbol("")
        if isinstance(value, Symbol) or self._has_locals(node):
            problem = f"{self.code(node)} is known only at run time"
            raise Inexact(self, node, problem, "write a constant, and later use forj.Env(...)")
        return value

    def data_type(self, annotation: cst.BaseExpression) -> Type | None:
        """The type that an annotation names, if a job can store a value of it."""
        types = TypeReader(self._resolver)
        try:
            module = self._resolver.load(self.name, self.path, self.data)
            type = types.read(module, parse(self.code(annotation)), is_serialized=True)
        except Diagnostic:
            return None
        is_read_once = "collections.abc.Iterable" in types.key(type)
        return type if Arguments(self._resolver, types).is_data(type) and not is_read_once else None

    def symbol_named(self, dotted: str) -> Symbol | None:
        """What a path such as `shop.views.add` leads to, if it is the project's."""
        package, _, rest = dotted.partition(".")
        if not re.fullmatch(r"\w+(\.\w+)+", dotted) or not self._resolver.is_own(package):
            return None
        try:
            return self._resolver.canonical(Symbol(package, rest))
        except Diagnostic:
            return None

    def _has_locals(self, node: cst.CSTNode) -> bool:
        names = (
            each for each in within(node) if isinstance(each, cst.Name) and self.is_variable(each)
        )
        return any(
            self.symbol(name) is None
            for name in names
            if name.value not in ("True", "False", "None")
        )

    def items(self, node: cst.BaseExpression) -> dict[str, cst.BaseExpression]:
        """The values of a dict that is written out, with constant keys. Raises `Inexact`."""
        elements = node.elements if isinstance(node, cst.Dict) else [node]
        items = {}
        for element in elements:
            if not isinstance(element, cst.DictElement):
                raise Inexact(self, element, "this dict is built at run time", "write it out")
            items[self.constant(element.key)] = element.value
        return items

    def arguments(self, call: cst.Call, *positional: str) -> dict[str, cst.BaseExpression]:
        """A call's arguments by name, given the names of its first parameters. Raises `Inexact`."""
        named = {}
        for index, argument in enumerate(call.args):
            if argument.star or not (argument.keyword or index < len(positional)):
                raise Inexact(self, argument, "these options have no names", "write each one out")
            named[argument.keyword.value if argument.keyword else positional[index]] = (
                argument.value
            )
        return named


def parse(code: str) -> ast.expr:
    return ast.parse(f"({code}\n)", mode="eval").body


def within(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """A node and all that it holds, in source order."""
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending += reversed(current.children)


def comments_in(node: cst.CSTNode) -> list[str]:
    return [each.value for each in within(node) if isinstance(each, cst.Comment)]


def project_files(project: Project) -> Iterator[Path]:
    """Tests and scripts too, since they call tasks; but no environment, and no wiring."""
    wiring = {app.output_folder for app in project.all_apps}
    for folder, folders, files in os.walk(project.root):
        if Path(folder) in wiring or "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not _NOT_OURS.fullmatch(name))
        paths = (Path(folder, name) for name in sorted(files) if name.endswith(".py"))
        yield from (path for path in paths if not path.is_symlink())
