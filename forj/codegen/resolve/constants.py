"""Works out option values from source: literals, constants, arithmetic and a few calls."""

import ast
import copy
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from forj.codegen.diagnostics import Diagnostic, Site
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.source.modules import Module
from forj.codegen.source.syntax import dotted_name
from forj.core.backoff import Backoff
from forj.core.controls.concurrency import Concurrency
from forj.core.controls.debounce import Debounce
from forj.core.controls.floating import Floating
from forj.core.controls.ordered import Ordered
from forj.core.controls.rate import Rate
from forj.core.controls.unique import Unique
from forj.core.env import Env
from forj.core.schedules import Cron, Every
from forj.core.signals import Signal

# The only calls that are evaluated.
_CALLS: dict[str, Callable[..., object]] = {
    f"forj.{each.__name__}": each
    for each in (Backoff, Concurrency, Cron, Debounce, Env, Every, Floating, Ordered, Rate, Unique)
}
_CALLS["datetime.timedelta"] = timedelta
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
# An enum with one of these bases has members that are text or numbers themselves.
_PLAIN_VALUES = {"str", "int", "float", "StrEnum", "IntEnum", "TextChoices", "IntegerChoices"}
_LARGEST = 10**15
_LONGEST = 10_000


class WrittenSignal(NamedTuple):
    """A `forj.Signal(...)`. Its type is left as it is written, for a `TypeReader`."""

    name: str
    module: Module
    type: ast.expr | None


class _NotConstant(Exception):
    """The expression's value can be known only by running it."""


def evaluate(
    resolver: Resolver,
    module: Module,
    node: ast.expr,
    site: Site | None = None,
    *,
    lists_classes: bool = False,
    is_data: bool = False,
) -> Any:
    """The value of an expression, in which a class or function is its `Symbol`.

    With `lists_classes`, a library's name that cannot be followed is taken to be a class, since a
    library may make its classes in any way. With `is_data`, it may hold dicts. Raises a
    `Diagnostic` if the value cannot be known.
    """
    site = site or module.site(node)
    try:
        value = _Evaluator(resolver, site, lists_classes, is_data).value(module, node)
        # A lone name from a library may be a computed tuple of classes. Read it again strictly, so
        # that the error says that it is not a constant.
        if lists_classes and not isinstance(value, tuple):
            return _Evaluator(resolver, site, trusts_libraries=False).value(module, node)
        return value
    except _NotConstant as reason:
        help = (
            "use a literal, a module constant, arithmetic on those, timedelta(...) or one of "
            "forj's own values; for what varies by deploy, use forj.Env(...)"
        )
        message = f"{reason}, so forj cannot know its value without running your code"
        raise Diagnostic(site, "not-constant", message, help) from None
    except ZeroDivisionError:  # its own message differs between versions of Python
        raise Diagnostic(site, "bad-option", "division by zero", "correct the value") from None
    except (ArithmeticError, TypeError, ValueError) as error:
        raise Diagnostic(site, "bad-option", str(error), "correct the value") from None


class _Evaluator:
    """Evaluates one expression, and each constant that it leads to once."""

    def __init__(
        self, resolver: Resolver, site: Site, trusts_libraries: bool, is_data: bool = False
    ) -> None:
        self._is_data = is_data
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
            case ast.Dict(keys, values) if self._is_data:
                return self._dict(module, keys, values)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.value(module, operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _calculate(op, self.value(module, left), self.value(module, right))
            case ast.JoinedStr(parts) if parts:
                return _bounded("".join(self.value(module, part) for part in parts))
            case ast.FormattedValue(inner, -1, None):
                value = self.value(module, inner)
                if isinstance(value, str | int | float):
                    return str(value)
            case ast.Call(function, arguments, keywords) if all(k.arg for k in keywords):
                if str(self._resolver.locate(module, function)) == "forj.Signal":
                    nodes = {str(k.arg): k.value for k in keywords}
                    self._check_call(Signal, arguments, nodes)
                    return self._signal(module, *arguments, **nodes)
                if call := _CALLS.get(str(self._resolver.locate(module, function))):
                    named = {str(k.arg): self._argument(module, k) for k in keywords}
                    items = self._items(module, arguments)
                    if call is not timedelta:  # which has no signature to read
                        self._check_call(call, items, named)
                    return call(*items, **named)
            case _ if dotted_name(node):
                return self._symbol(self._resolver.require(module, node, self._site))
        raise _NotConstant(f"{ast.unparse(node)} is not a constant")

    def _check_call(
        self, call: Callable[..., object], items: Sequence[object], named: Mapping[str, object]
    ) -> None:
        """Python's own error would speak of `__init__`, and not show how to write the call."""
        signature, name = inspect.signature(call), f"forj.{call.__name__}"
        try:
            signature.bind(*items, **named)
        except TypeError as error:
            parameters = (
                each.name
                if each.kind is not each.KEYWORD_ONLY and each.default is each.empty
                else f"{each.name}=..."
                for each in signature.parameters.values()
            )
            help = f"write {name}({', '.join(parameters)})"
            raise Diagnostic(self._site, "bad-option", f"{name}: {error}", help) from None

    def _signal(self, module: Module, /, name: ast.expr, type: ast.expr | None = None) -> object:
        return WrittenSignal(Signal(self.value(module, name)).name, module, type)

    def _argument(self, module: Module, keyword: ast.keyword) -> object:
        # `refresh` names a function. Let any name through: the scan has a better error for it.
        if keyword.arg == "refresh":
            return _Evaluator(self._resolver, self._site, True).value(module, keyword.value)
        if keyword.arg == "payload" and not self._is_data:
            return _Evaluator(self._resolver, self._site, False, True).value(module, keyword.value)
        return self.value(module, keyword.value)

    def _dict(self, module: Module, keys: list[ast.expr | None], values: list[ast.expr]) -> object:
        made: dict[object, object] = {}
        for key, node in zip(keys, values, strict=True):
            value = self.value(module, node)
            made.update(value if key is None else {self.value(module, key): value})  # None is **
        return made

    def _items(self, module: Module, nodes: list[ast.expr]) -> Any:
        items: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.value(module, node.value)
            else:
                items.append(self.value(module, node))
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
        """The value that a module or a class assigns to a name, or an enum member's value."""
        member = Symbol(symbol.module, symbol.name.removesuffix(".value"))
        owner = Symbol(symbol.module, member.name.rpartition(".")[0])
        bases = self._base_names(owner)
        is_enum = any(base.endswith(("Enum", "Flag", "Choices")) for base in bases)
        if is_enum and member == symbol and bases.isdisjoint(_PLAIN_VALUES):
            raise TypeError(f"{symbol.name} is neither text nor a number; add .value")
        symbol = member if is_enum else symbol
        found = self._resolver.binding(symbol)
        if found is None:
            raise _NotConstant(f"{symbol.name or symbol} is not a constant")
        scope, binding = found
        if binding.definition or (binding.module and self._may_be_class(symbol)):
            return symbol
        if binding.value is None or not scope.is_certain(symbol.last):
            raise _NotConstant(f"{symbol.name} is assigned more than once, or conditionally")
        if "StrEnum" in bases and ast.unparse(binding.value).endswith("auto()"):
            return symbol.last.lower()
        value = _qualified(binding.value, owner, scope) if owner.name else binding.value
        return self.value(self._resolver.module_of(scope), value)

    def _may_be_class(self, symbol: Symbol) -> bool:
        found = self._resolver.binding(self._resolver.canonical(symbol))
        return found is None or found[1].definition is not None

    def _base_names(self, symbol: Symbol) -> set[str]:
        found = self._resolver.class_of(symbol)
        mro = self._resolver.mro(*found) if found else []
        return {base.last for home, each in mro for base in self._resolver.bases(home, each)}


def _qualified(node: ast.expr, owner: Symbol, scope: Module) -> ast.expr:
    """A class attribute's value, with each earlier attribute `X` rewritten as `Owner.X`."""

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
    has_sequence = any(isinstance(side, str | bytes | tuple) for side in (left, right))
    if isinstance(op, ast.Pow) and abs(right) > 64:
        raise OverflowError("this power is too large")
    if isinstance(op, ast.Mult | ast.Mod) and has_sequence:
        raise _NotConstant("repeating or formatting text is not arithmetic")
    return _bounded(_OPERATORS[type(op)](left, right))


def _bounded(value: Any) -> Any:
    is_long = isinstance(value, str | bytes | tuple | list) and len(value) > _LONGEST
    if is_long or (isinstance(value, int) and abs(value) > _LARGEST):
        raise OverflowError("this value is too large")
    return value
