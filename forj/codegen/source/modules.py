"""A parsed module, and what each of its top-level names is bound to."""

import ast
import builtins
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from forj.codegen.config.project import top_level
from forj.codegen.diagnostics import Site
from forj.codegen.source.parsing import decode, parse
from forj.codegen.source.syntax import (
    TYPE_STATEMENT,
    Function,
    blocks_of,
    dotted_name,
    is_partial,
    last_name,
)
from forj.core.signatures import Definition

# A function's body matters to the wiring only if it decorates, imports or yields.
_BODY_MATTERS = re.compile(r"@(?<=\s@)|import\b|yield\b")


class Binding(NamedTuple):
    """What one statement binds a name to: an import, a definition or an assigned value.

    An import sets `module`, and `from module import name` sets `name` too.
    """

    module: str | None = None
    name: str | None = None
    definition: Definition | None = None
    value: ast.expr | None = None
    type_parameters: tuple[str, ...] | None = None  # set for a `type` statement
    line: int = 0
    is_type_only: bool = False  # made under `if TYPE_CHECKING`
    is_conditional: bool = False  # made under `if`, `try` or another compound statement

    @property
    def alias_of(self) -> tuple[str, ...]:
        """The parts of the other name, if this is just `name = other.name`."""
        return dotted_name(self.value) if self.value else ()

    @property
    def partial_of(self) -> tuple[str, ...]:
        """The parts of the other name, if this is `name = functools.partial(other.name, ...)`."""
        return dotted_name(self.value.args[0]) if is_partial(self.value) else ()


class Module:
    """The names of a module, or of a class or function in it: see `scope`."""

    def __init__(self, name: str, path: str, source: str, tree: ast.Module) -> None:
        self.name = name
        self.path = path
        self.source = source
        self.tree = tree
        self.bindings: dict[str, Binding] = {}  # for each name, the binding that holds in the end
        self.history: dict[str, list[Binding]] = {}  # for each name, all of its bindings
        self.star_imports: list[str] = []
        self._star_lines: dict[str, int] = {}  # the lines of the unconditional star imports
        self.imported_modules: set[str] = set()  # by `import a.b.c`
        self.dropped: list[range] = []  # the numbers of the lines that the tree leaves out
        self._bind_all(tree.body, Binding())

    @classmethod
    def read(
        cls, name: str, path: str, data: bytes, plain: Sequence[Sequence[int]] = ()
    ) -> "Module":
        """`plain` is the spans that were dropped from this very text before: they go unparsed."""
        source = decode(data, path)
        module = cls(name, path, source, parse(_emptied(source, plain), path))
        module._drop_bodies()
        return module

    def _drop_bodies(self) -> None:
        """Save memory: function bodies are most of a tree, and seldom matter. Docstrings stay."""
        lines = self.source.split("\n")  # not `self.lines`, which would keep them in memory
        for function in _functions(self.tree.body):
            first = function.body[0]
            has_docstring = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
            start = 1 if has_docstring else 0
            if rest := function.body[start:]:
                span = range(rest[0].lineno, (function.end_lineno or 0) + 1)
                text = "\n".join(lines[span.start - 1 : span.stop - 1])
                starts_its_line = text[: rest[0].col_offset].isspace()
                is_plain = starts_its_line and not isinstance(rest[0], Definition)
                if is_plain and not _body_matters(text):
                    del function.body[start:]
                    self.dropped.append(span)

    def restore_bodies(self) -> None:
        """Parse the source again, to put back the function bodies that were dropped."""
        whole = _functions(parse(self.source, self.path).body)
        for function, original in zip(_functions(self.tree.body), whole, strict=True):
            function.body = original.body

    @property
    def outline(self) -> str:
        """The source without the bodies that were dropped."""
        lines = self.source.split("\n")
        for span in reversed(self.dropped):
            del lines[span.start - 1 : span.stop - 1]
        return "\n".join(lines)

    def scope(self, body: list[ast.stmt]) -> "Module":
        """The names that a class's or a function's body binds."""
        return Module(self.name, self.path, self.source, ast.Module(body, []))

    @cached_property
    def lines(self) -> list[str]:
        return self.source.split("\n")

    def is_certain(self, name: str) -> bool:
        """Whether a name is bound once, whatever happens at run time."""
        return len(self.history[name]) == 1 and not self.bindings[name].is_conditional

    def is_type_only(self, name: str) -> bool:
        return all(binding.is_type_only for binding in self.history[name])

    def has_fallback(self, name: str) -> bool:
        """Whether only running the module tells which of several bindings holds."""
        binding = self.bindings[name]
        meanings = {(b.module, b.name, b.value, b.definition) for b in self.history[name]}
        return binding.is_conditional and not binding.is_type_only and len(meanings) > 1

    def stars_after(self, name: str) -> list[str]:
        """The star imports that may override an imported name, the last first."""
        binding = self.bindings.get(name)
        if binding is None or binding.module is None:
            return []
        stars = reversed(self.star_imports)
        return [star for star in stars if self._star_lines.get(star, 0) > binding.line]

    def origins(self, parts: tuple[str, ...], line: int | None = None) -> list[tuple[str, str]]:
        """Each (module, name) that a dotted name may have been imported as.

        With `line`, only the bindings that may hold at that line count.
        """
        first, rest = parts[0], parts[1:]
        bindings = self.history.get(first, [])
        if line is not None:
            # Keep the last unconditional binding above the line, and any conditional ones after it.
            bindings = [binding for binding in bindings if binding.line < line]
            last = max((b.line for b in bindings if not b.is_conditional), default=0)
            bindings = [binding for binding in bindings if binding.line >= last]
        if not bindings and not hasattr(builtins, first):
            # Take `forj.x` for forj's even if the import was forgotten. Any other unbound name
            # can only have come from a star import.
            unbound = [("forj", ".".join(rest))] if first == "forj" else []
            return unbound + [(star, ".".join(parts)) for star in self.star_imports]
        origins = []
        for binding in bindings:
            if binding.module is not None:
                origins.append((binding.module, ".".join(filter(None, [binding.name, *rest]))))
            elif other := binding.alias_of or binding.partial_of:
                origins += self.origins((*other, *rest), binding.line)
        return origins

    def site(self, node: ast.expr | ast.stmt | ast.arg | ast.keyword) -> Site:
        before = self.lines[node.lineno - 1].encode()[: node.col_offset]  # ast counts bytes
        return Site(self.path, node.lineno, len(before.decode(errors="ignore")) + 1)

    def exports(self, name: str) -> bool:
        """Whether `from module import *` would bring this name, if the module has it."""
        if self.listed_names is not None:
            return name in self.listed_names
        return "__all__" in self.bindings or not name.startswith("_")

    @cached_property
    def listed_names(self) -> set[object] | None:
        """`__all__`, where it is written out in one place."""
        listed = self.bindings.get("__all__")
        if listed and self.is_certain("__all__") and isinstance(listed.value, ast.List | ast.Tuple):
            names = [item.value for item in listed.value.elts if isinstance(item, ast.Constant)]
            return set(names) if len(names) == len(listed.value.elts) else None
        return None

    def _bind(self, name: str, binding: Binding) -> None:
        self.bindings[name] = binding
        self.history.setdefault(name, []).append(binding)

    def _bind_all(self, statements: list[ast.stmt], outer: Binding) -> None:
        """Record what a block binds. `outer` has the conditions under which the block runs."""
        for statement in statements:
            context = outer._replace(line=statement.lineno)
            if isinstance(statement, Definition):
                self._bind(statement.name, context._replace(definition=statement))
            elif isinstance(statement, ast.If) and _is_main_guard(statement.test):
                self._bind_all(statement.orelse, context)
            elif isinstance(statement, ast.If) and self._tests_type_checking(statement.test):
                for_checkers, at_run_time = statement.body, statement.orelse
                if isinstance(statement.test, ast.UnaryOp):  # if not TYPE_CHECKING
                    for_checkers, at_run_time = at_run_time, for_checkers
                self._bind_all(at_run_time, context)
                self._bind_all(for_checkers, context._replace(is_type_only=True))
            elif blocks := blocks_of(statement):
                # Bind the first branch last, so that it wins: the others are usually fallbacks.
                for block in reversed(blocks):
                    self._bind_all(block, context._replace(is_conditional=True))
            else:
                self._bind_simple(statement, context)

    def _tests_type_checking(self, test: ast.expr) -> bool:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test = test.operand
        return self._is_type_checking(test)

    def _is_type_checking(self, test: ast.expr) -> bool:
        if isinstance(test, ast.BoolOp):
            return any(map(self._is_type_checking, test.values))
        name = last_name(test)
        return "TYPE_CHECKING" in (name, self.bindings.get(name, Binding()).name)

    def _bind_simple(self, statement: ast.stmt, context: Binding) -> None:
        match statement:
            case ast.Import(aliases):
                for alias in aliases:
                    self.imported_modules.add(alias.name)
                    module = alias.name if alias.asname else top_level(alias.name)
                    self._bind(alias.asname or module, context._replace(module=module))
            case ast.ImportFrom(names=[ast.alias("*")]):
                self.star_imports.append(self._absolute(statement))
                if not (context.is_conditional or context.is_type_only):
                    self._star_lines[self.star_imports[-1]] = context.line
            case ast.ImportFrom(names=aliases):
                module = self._absolute(statement)
                for alias in aliases:
                    binding = context._replace(module=module, name=alias.name)
                    self._bind(alias.asname or alias.name, binding)
            case ast.Assign(targets, value):
                for target in targets:
                    self._assign(target, value, context)
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                match annotation:
                    case ast.Subscript(ast.Name(marker), ast.Tuple(names)) if (
                        marker == TYPE_STATEMENT
                    ):
                        context = context._replace(type_parameters=tuple(map(ast.unparse, names)))
                self._assign(target, value, context)
            case ast.AugAssign(target):
                self._assign(target, None, context)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name("__all__") as target))):
                self._assign(target, None, context)
            case ast.Delete(targets):
                for target in targets:
                    # A deleted import or constant stays bound, since the code above may use it.
                    if self.bindings.get(ast.unparse(target), context).definition:
                        self._assign(target, None, context)
            case _ if type(statement).__name__ == "TypeAlias":  # ast has the class from 3.12
                fields = vars(statement)
                parameters = tuple(parameter.name for parameter in fields["type_params"])
                context = context._replace(type_parameters=parameters)
                self._assign(fields["name"], fields["value"], context)

    def _assign(self, target: ast.expr, value: ast.expr | None, context: Binding) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, context._replace(value=value))
        elif isinstance(target, ast.Tuple | ast.List):
            values = value.elts if isinstance(value, ast.Tuple | ast.List) else []
            is_plain = len(values) == len(target.elts)
            for index, element in enumerate(target.elts):
                self._assign(element, values[index] if is_plain else None, context)

    def _absolute(self, statement: ast.ImportFrom) -> str:
        """The full name of the module that a possibly relative import names."""
        if not statement.level:
            return statement.module or ""
        parts = self.name.split(".")
        if self.path.endswith(("/__init__.py", "/__init__.pyi")):
            parts.append("__init__")
        if statement.level >= len(parts):
            return "."  # above the top-level package, where nothing can be found
        return ".".join([*parts[: -statement.level], *filter(None, [statement.module])])


def _body_matters(text: str) -> bool:
    # Looking for plain text first is several times quicker.
    is_possible = "@" in text or "import" in text or "yield" in text
    return is_possible and _BODY_MATTERS.search(text) is not None


def _emptied(source: str, spans: Sequence[Sequence[int]]) -> str:
    """The source with `()` over each span of lines, so that all else keeps its place."""
    if not spans:
        return source
    lines = source.split("\n")
    for start, stop in spans:
        first = lines[start - 1]
        indent = first.removesuffix(first.lstrip())
        lines[start - 1 : stop - 1] = [f"{indent}(", *[""] * (stop - start - 1)]
        lines[stop - 2] += ")"
    return "\n".join(lines)


def _functions(statements: list[ast.stmt]) -> Iterator[Function]:
    """The functions of a module and the methods of its classes, in source order."""
    for statement in statements:
        if isinstance(statement, ast.ClassDef):
            yield from _functions(statement.body)
        elif isinstance(statement, Function):
            yield statement


def _is_main_guard(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
    return False
