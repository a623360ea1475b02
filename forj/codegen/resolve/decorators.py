"""Finds where a module refers to forj's decorators, under whatever name."""

import ast
import re
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from forj.codegen.config.project import top_level
from forj.codegen.diagnostics import Diagnostic
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.source.modules import Module
from forj.codegen.source.syntax import Function, callee, dotted_name, is_partial
from forj.core.signatures import Definition

KINDS = ("job", "middleware", "on_dispatch", "on_outcome", "provider", "service")

_Scope = Function | ast.Lambda
_Placed = ast.stmt | ast.expr | ast.arg | ast.keyword | ast.alias
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(frozen=True)
class DecoratorUse:
    """One reference to a decorator of forj's. It may or may not be used as a decorator there."""

    name: str  # forj's own name for it, such as "job"
    node: ast.expr
    ancestors: tuple[ast.AST, ...]  # from the top-level statement inwards

    @property
    def decorator(self) -> ast.expr:
        """The whole decorator expression, with its arguments if it is called."""
        parent = self.ancestors[-1]
        return parent if isinstance(parent, ast.Call) and parent.func is self.node else self.node

    @property
    def decorated(self) -> Definition | None:
        """The definition that it decorates, if any."""
        definitions = (node for node in self.ancestors if isinstance(node, Definition))
        return next((node for node in definitions if self.decorator in node.decorator_list), None)

    @property
    def is_alias(self) -> bool:
        """Whether this is `task = forj.job` at module level, or a preset of it.

        The uses of `task` are found too.
        """
        match self.ancestors:
            case [ast.Assign([ast.Name()]) | ast.AnnAssign(ast.Name())]:
                return True
            case [ast.Assign([ast.Name()]) | ast.AnnAssign(ast.Name()), call] if is_partial(call):
                return call.args[0] is self.node
        return False


class DecoratorFinder:
    """Finds the `DecoratorUse`s in a module."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self.forj_name = cache(self._forj_name)

    def find(self, module: Module, decorator_names: Iterable[str]) -> Iterator[DecoratorUse]:
        """`decorator_names` are the names that the project may have for forj and its decorators.

        Walking a whole tree is slow, so this enters only nodes whose lines have such a name or `@`.
        """
        words = {*decorator_names, *(n for n, b in module.bindings.items() if b.name in KINDS)}
        # No \b before the words: with one, the search is several times slower.
        pattern = re.compile(rf"@|(?:{'|'.join(sorted(words))})\b")
        lines = [number for number, line in enumerate(module.lines, 1) if pattern.search(line)]
        if any(_has_any(span.start, span.stop - 1, lines) for span in module.dropped):
            module.restore_bodies()
        pending: list[tuple[ast.AST, tuple[ast.AST, ...]]] = [(module.tree, ())]
        while pending:
            parent, ancestors = pending.pop()
            for node in ast.iter_child_nodes(parent):
                if not _spans_any(node, lines):
                    continue
                if not isinstance(node, ast.Name | ast.Attribute) or not dotted_name(node):
                    pending.append((node, (*ancestors, node)))
                elif isinstance(node.ctx, ast.Load):
                    yield from self._use(module, node, ancestors, words)

    def _use(
        self, module: Module, node: ast.expr, ancestors: tuple[ast.AST, ...], words: set[str]
    ) -> Iterator[DecoratorUse]:
        parts = dotted_name(node)
        is_decorator = DecoratorUse("", node, ancestors).decorated is not None
        if not is_decorator and parts[-1] not in words:
            return
        for origin in _origins(module, node, ancestors):
            name = self.forj_name(*origin)
            if name in KINDS or (name and is_decorator):
                yield DecoratorUse(name, node, ancestors)
                return

    def _forj_name(self, module: str, name: str) -> str | None:
        """What forj calls this, if it is forj's. A library may have re-exported it too."""
        if top_level(module) in sys.stdlib_module_names:
            return None
        symbol = self._resolver.canonical(Symbol(module, name))
        package, _, rest = str(symbol).partition(".")
        if package == "forj":
            return rest.removeprefix("core.declarations.")
        presets = _presets(self._resolver, symbol)
        if not presets:
            return None
        home, call = presets[0]
        origins = home.origins(dotted_name(call.args[0]))
        canonical = (str(self._resolver.canonical(Symbol(*origin))) for origin in origins)
        return next(
            (each.rpartition(".")[2] for each in canonical if top_level(each) == "forj"), None
        )


def presets_of(
    resolver: Resolver, module: Module, decorator: ast.expr
) -> list[tuple[Module, ast.Call]]:
    """The `functools.partial` calls behind a decorator, the innermost first."""
    symbol = resolver.locate(module, callee(decorator))
    presets = _presets(resolver, resolver.canonical(symbol)) if symbol else []
    for home, call in presets:
        for name, bindings in home.history.items():
            if any(binding.value is call for binding in bindings) and not home.is_certain(name):
                message = f"the preset {name} is assigned more than once, or conditionally"
                help = "assign it once; for a value that varies by deploy, use forj.Env"
                raise Diagnostic(home.site(call), "not-constant", message, help)
    return presets


def _presets(resolver: Resolver, symbol: Symbol) -> list[tuple[Module, ast.Call]]:
    presets: list[tuple[Module, ast.Call]] = []
    while found := resolver.binding(symbol):
        home = found[0]
        call = next((b.value for b in home.history[symbol.last] if is_partial(b.value)), None)
        inner = resolver.locate(home, call.args[0]) if is_partial(call) else None
        if inner is None or not is_partial(call) or (home, call) in presets:
            break
        presets.insert(0, (home, call))
        symbol = resolver.canonical(inner)
    return presets


def _spans_any(node: ast.AST, lines: list[int]) -> bool:
    if isinstance(node, ast.arguments):  # it has no position of its own
        return any(_spans_any(child, lines) for child in ast.iter_child_nodes(node))
    if not isinstance(node, _Placed):
        return True
    first = node.decorator_list[0] if isinstance(node, Definition) and node.decorator_list else node
    return _has_any(first.lineno, node.end_lineno or 0, lines)


def _has_any(first: int, last: int, lines: list[int]) -> bool:
    """Whether any of the sorted `lines` is from `first` to `last`."""
    index = bisect_left(lines, first)
    return index < len(lines) and lines[index] <= last


def _origins(
    module: Module, node: ast.expr, ancestors: tuple[ast.AST, ...]
) -> list[tuple[str, str]]:
    """What a name may stand for at its place, where a local variable can hide an import."""
    parts = dotted_name(node)
    runs_later = False  # inside a function, which sees the module as it is in the end
    for scope, inner in reversed(list(zip(ancestors, [*ancestors[1:], node], strict=True))):
        if isinstance(scope, _Comprehension):
            if any(_binds(loop.target, parts[0]) for loop in scope.generators):
                return []
        elif isinstance(scope, _Scope | ast.ClassDef):
            body = scope.body if isinstance(scope.body, list) else []
            is_class = isinstance(scope, ast.ClassDef)
            # Decorators and defaults are outside their scope, and methods do not see their class's.
            if (inner is not scope.body and inner not in body) or (is_class and runs_later):
                continue
            local = module.scope(body)
            if parts[0] in local.history:
                origins = local.origins(parts, node.lineno)
                # A function's local hides the outer name everywhere, a class's only below itself.
                if origins or not is_class or local.history[parts[0]][0].line < node.lineno:
                    return origins
            if not is_class and _binds(scope, parts[0]):
                return []
            runs_later |= not is_class
    stars = module.stars_after(parts[0]) if len(parts) == 1 and parts[0] in KINDS else []
    overriding = [(star, parts[0]) for star in stars]
    return overriding + module.origins(parts, None if runs_later else node.lineno)


def _binds(scope: ast.AST, name: str) -> bool:
    """Whether anything inside `scope` makes `name` a local variable."""
    for node in ast.walk(scope):
        match node:
            case ast.arg(bound) | ast.Name(bound, ast.Store()) if bound == name:
                return True
            case ast.ExceptHandler(name=caught) | ast.MatchAs(name=caught) if caught == name:
                return True
    return False
