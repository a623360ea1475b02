"""Works out option values from source: literals, constants, arithmetic and a few calls."""

import ast
import copy
import operator
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from forj.codegen.diagnostics import Diagnostic, Site
from forj.codegen.modules import Module, dotted_name
from forj.codegen.symbols import Resolver, Symbol
from forj.core.backoff import Backoff
from forj.core.limits import Concurrency, Floating, Rate, Unique
from forj.core.schedules import Cron, Every

T = TypeVar("T")

_CALLS: dict[str, Callable[..., object]] = {
    "datetime.timedelta": timedelta,
    **{
        f"forj.{value.__name__}": value
        for value in (Backoff, Concurrency, Cron, Every, Floating, Rate, Unique)
    },
}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_PLAIN_VALUES = {"str", "int", "float", "StrEnum", "IntEnum", "TextChoices", "IntegerChoices"}
_LARGEST = 10**15
_LONGEST = 10_000


class _NotConstant(Exception):
    pass


def evaluate(
    resolver: Resolver,
    module: Module,
    node: ast.expr,
    site: Site | None = None,
    *,
    lists_classes: bool = False,
) -> Any:
    """The value of an expression, in which a class or function is its `Symbol`.

    A library may make its classes in any way, so with `lists_classes` any name of one will do.
    """
    site = site or module.site(node)
    try:
        value = _Evaluator(resolver, site, lists_classes).value(module, node)
        if lists_classes and not isinstance(value, tuple):  # it may be a setting that lists them
            return _Evaluator(resolver, site, trusts_libraries=False).value(module, node)
        return value
    except _NotConstant as reason:
        help = (
            "use a literal, a module constant, arithmetic on those, timedelta(...) or one of "
            "forj's own values; what varies at run time belongs in a dispatch option"
        )
        message = f"{reason}, so forj cannot know its value without running your code"
        raise Diagnostic(site, "not-constant", message, help=help) from None
    except ZeroDivisionError:  # whose own words differ between Pythons
        raise Diagnostic(site, "bad-option", "division by zero", help="correct the value") from None
    except (ArithmeticError, TypeError, ValueError) as error:
        raise Diagnostic(site, "bad-option", str(error), help="correct the value") from None


class _Evaluator:
    def __init__(self, resolver: Resolver, site: Site, trusts_libraries: bool) -> None:
        self._resolver = resolver
        self._trusts_libraries = trusts_libraries
        self._site = site
        self._known: dict[Symbol, object] = {}
        self._pending: set[Symbol] = set()

    def value(self, module: Module, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Tuple(items) | ast.List(items):
                return tuple(self._items(module, items))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.value(module, operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _calculate(op, self.value(module, left), self.value(module, right))
            case ast.JoinedStr(parts) if parts:
                return _bounded("".join(self.value(module, part) for part in parts))
            case ast.FormattedValue(inner, -1, None):
                if isinstance(value := self.value(module, inner), str | int | float):
                    return str(value)
            case ast.Call(function, arguments, keywords) if all(k.arg for k in keywords):
                if call := _CALLS.get(str(self._resolver.locate(module, function))):
                    named = {str(k.arg): self._argument(module, k) for k in keywords}
                    return call(*self._items(module, arguments), **named)
            case _ if dotted_name(node):
                return self._symbol(self._resolver.require(module, node, self._site))
        raise _NotConstant(f"{ast.unparse(node)} is not a constant")

    def _argument(self, module: Module, keyword: ast.keyword) -> object:
        if keyword.arg == "refresh":  # it names a function, and its reader says which will do
            return _Evaluator(self._resolver, self._site, True).value(module, keyword.value)
        return self.value(module, keyword.value)

    def _items(self, module: Module, nodes: list[ast.expr]) -> list[object]:
        items: list[object] = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            value = self.value(module, node.value if isinstance(node, ast.Starred) else node)
            items += value if is_starred else [value]
        return _bounded(items)

    def _symbol(self, symbol: Symbol) -> object:
        if symbol not in self._known:
            if symbol in self._pending:
                raise _NotConstant(f"{symbol.name} refers to itself")
            self._pending.add(symbol)
            self._known[symbol] = self._named(symbol)
        return self._known[symbol]

    def _named(self, symbol: Symbol) -> object:
        if self._resolver.is_own(symbol.module):
            return self._bound(symbol)
        if symbol.module == "builtins":
            return symbol
        try:
            value = self._bound(self._resolver.canonical(symbol))
        except (_NotConstant, Diagnostic):
            if self._trusts_libraries:
                return symbol
            raise _NotConstant(f"{symbol} is not a constant") from None
        return symbol if isinstance(value, Symbol) else value

    def _bound(self, symbol: Symbol) -> object:
        member = Symbol(symbol.module, symbol.name.removesuffix(".value"))
        owner = Symbol(symbol.module, member.name.rpartition(".")[0])
        bases = self._base_names(owner)
        is_enum = any(base.endswith(("Enum", "Flag", "Choices")) for base in bases)
        if is_enum and member == symbol and bases.isdisjoint(_PLAIN_VALUES):
            raise TypeError(f"{symbol.name} is neither text nor a number; add .value")
        symbol = member if is_enum else symbol
        if (found := self._resolver.binding(symbol)) is None:
            raise _NotConstant(f"{symbol.name or symbol} is not a constant")
        scope, binding = found
        if binding.definition or (binding.module and self._may_be_class(symbol)):
            return symbol
        if binding.value is None or not scope.is_certain(symbol.last):
            raise _NotConstant(f"{symbol.name} is assigned more than once, or conditionally")
        if "StrEnum" in bases and ast.unparse(binding.value).endswith("auto()"):
            return symbol.last.lower()
        value = _qualified(binding.value, owner, scope) if owner.name else binding.value
        return self.value(self._resolver.home(scope), value)

    def _may_be_class(self, symbol: Symbol) -> bool:
        found = self._resolver.binding(self._resolver.canonical(symbol))
        return found is None or found[1].definition is not None

    def _base_names(self, symbol: Symbol) -> set[str]:
        found = self._resolver.binding(symbol)
        if found is None or not isinstance(node := found[1].definition, ast.ClassDef):
            return set()
        lineage = self._resolver.lineage(self._resolver.home(found[0]), node)
        return {base.last for home, each in lineage for base in self._resolver.bases(home, each)}


def _qualified(node: ast.expr, owner: Symbol, scope: Module) -> ast.expr:
    """A class attribute's value, with the attributes above it named as from outside the class."""

    class Qualifier(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            binding = scope.bindings.get(name.id)
            if binding is None or binding.line >= name.lineno:
                return name
            return ast.parse(f"{owner.name}.{name.id}", mode="eval").body

    qualified: ast.expr = Qualifier().visit(copy.deepcopy(node))
    return qualified


def _calculate(op: ast.operator, left: Any, right: Any) -> Any:
    """Arithmetic that cannot be made to run long or fill memory."""
    sizes = [len(x) if isinstance(x, str | bytes | tuple) else None for x in (left, right)]
    if isinstance(op, ast.Pow) and abs(right) > 64:
        raise OverflowError("this power is too large")
    if isinstance(op, ast.Mult | ast.Mod) and sizes != [None, None]:
        raise _NotConstant("repeating or formatting text is not arithmetic")
    return _bounded(_OPERATORS[type(op)](left, right))


def _bounded(value: T) -> T:
    is_long = isinstance(value, str | bytes | tuple | list) and len(value) > _LONGEST
    if is_long or (isinstance(value, int) and abs(value) > _LARGEST):
        raise OverflowError("this value is too large")
    return value
