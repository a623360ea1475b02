"""Reads an annotation into a `Type`, following aliases and forward references."""

import ast
import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from forj.codegen.config.project import top_level
from forj.codegen.diagnostics import Diagnostic, Site
from forj.codegen.literals import literal
from forj.codegen.resolve.constants import evaluate
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.resolve.types import ANY, NONE, PARAMETERS, UNION, Expression, Type, union
from forj.codegen.source.modules import Module
from forj.codegen.source.syntax import Function, dotted_name, last_name

_TYPING = ("typing", "typing_extensions")
_ABSTRACT = (
    "AsyncGenerator AsyncIterable AsyncIterator Awaitable Callable Collection Coroutine Generator "
    "Iterable Iterator Mapping MutableMapping MutableSequence MutableSet Sequence"
)
# What replaces each deprecated alias in `typing`, so that `List[int]` and `list[int]` are one type.
_MODERN = {
    **{
        name: Symbol("builtins", name.lower())
        for name in ("Dict", "FrozenSet", "List", "Set", "Tuple", "Type")
    },
    **{name: Symbol("collections.abc", name) for name in _ABSTRACT.split()},
    "DefaultDict": Symbol("collections", "defaultdict"),
    "Deque": Symbol("collections", "deque"),
    "ContextManager": Symbol("contextlib", "AbstractContextManager"),
    "AsyncContextManager": Symbol("contextlib", "AbstractAsyncContextManager"),
}


@dataclass(frozen=True)
class _Place:
    """The context in which a part of an annotation is read."""

    module: Module
    site: Site  # of the annotation, for whatever is wrong within it
    is_serialized: bool  # a payload or a result, whose type generated code needs at run time
    variables: Mapping[str, Type] = field(default_factory=dict)  # of the alias being expanded
    expanding: frozenset[Symbol] = frozenset()  # the aliases being expanded, to notice recursion


class TypeReader:
    """Reads annotations, and tells whether two of them mean the same type."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    def read(
        self,
        module: Module,
        annotation: ast.expr,
        *,
        is_serialized: bool = False,
        variables: Iterable[str] = (),
    ) -> Type:
        """Set `is_serialized` for a payload or a result: its `Annotated` metadata is then kept.

        `variables` are the type variables that it may use.
        """
        open_types = {name: Type(name) for name in variables}
        place = _Place(module, module.site(annotation), is_serialized, open_types)
        return self._read(annotation, place)

    def key(self, type: Type, *, with_labels: bool = True) -> str:
        """A text that is equal for any two ways of writing one type."""
        type = type.expanded
        key_of = partial(self.key, with_labels=with_labels)
        if type.head == UNION:
            return " | ".join(sorted(set(map(key_of, type.members))))
        head = type.head if isinstance(type.head, str) else self._resolver.canonical(type.head)
        name = str(head).replace("typing_extensions.", "typing.")
        keys = list(map(key_of, type.arguments))
        arguments = ", ".join(sorted(keys) if name == "typing.Literal" else keys)
        key = f"{name}[{arguments}]" if arguments else name
        return f"{key} {sorted(type.labels)}" if with_labels and type.labels else key

    def _read(self, node: ast.expr, place: _Place) -> Type:
        match node:
            case ast.Constant(str(text)):
                return self._read(self._unquote(text, place), place)
            case ast.Constant(value) if value is None or value is ...:
                return Type(ast.unparse(node))
            case ast.BinOp(op=ast.BitOr()):
                return union([self._read(member, place) for member in _alternatives(node)])
            case ast.List(items):
                return Type(PARAMETERS, tuple(self._read(item, place) for item in items))
            case ast.Tuple([]):
                return Type("()")
            case ast.Name(name) if name in place.variables:
                return place.variables[name]
            case ast.Subscript(base, index) if dotted_name(base):
                items = index.elts if isinstance(index, ast.Tuple) and index.elts else [index]
                return self._subscript(self._symbol(base, place), items, place)
            case _ if dotted_name(node):
                return self._named(self._symbol(node, place), (), place)
        raise _not_a_type(ast.unparse(node), place)

    def _subscript(self, symbol: Symbol, items: list[ast.expr], place: _Place) -> Type:
        special = symbol.name if symbol.module in _TYPING else None
        if special == "Literal":
            values = [self._literal(item, place) for item in items]
            others = tuple(value for value in values if value != NONE)
            members = [Type(symbol, others)] if others else []
            return union([*members, NONE] if NONE in values else members)
        if special == "Annotated":
            inner = self._read(items[0], place)
            if not place.is_serialized:
                labels = (self._label(item, place) for item in items[1:])
                return inner.labelled(frozenset(filter(None, labels)))
            metadata = tuple(self._expression(item, place) for item in items[1:])
            return replace(inner, metadata=inner.metadata + metadata)
        arguments = [self._read(item, place) for item in items]
        if special == "Optional":
            return union([*arguments, NONE])
        if special == "Union":
            return union(arguments)
        return self._named(symbol, tuple(arguments), place)

    def _label(self, node: ast.expr, place: _Place) -> str | None:
        """The text, if this piece of metadata is a constant string. Any other is not forj's."""
        if isinstance(node, ast.Call):
            return None
        try:
            value = evaluate(self._resolver, place.module, node, place.site)
        except Diagnostic:
            return None
        return value if isinstance(value, str) else None

    def _literal(self, node: ast.expr, place: _Place) -> Type:
        if dotted_name(node):
            symbol = self._symbol(node, place)
            if "." in symbol.name:  # a member of an enum
                self._check_exists(symbol, place)
                return Type(symbol)
        if dotted_name(node) or isinstance(node, ast.Subscript):
            return self._read(node, place)
        try:
            return Type(literal(ast.literal_eval(node)))
        except (ValueError, TypeError):
            raise _not_a_type(ast.unparse(node), place) from None

    def _named(self, symbol: Symbol, arguments: tuple[Type, ...], place: _Place) -> Type:
        """The type that a name stands for. One of the project's own aliases is expanded."""
        named = Type(symbol, arguments)
        found = self._resolver.own_binding(symbol)
        if found is None:
            return named
        scope, binding = found
        module, value = self._resolver.module_of(scope), binding.value
        if isinstance(binding.definition, Function):
            raise _not_a_type(f"the function {symbol.name}", place)
        if _makes_type_variable(value):
            raise _not_a_type(f"the type variable {symbol.name}", place)
        if symbol in place.expanding:
            if place.is_serialized:
                message = f"the alias {symbol.name} refers to itself, which pydantic cannot follow"
                help = "define it with the `type` statement or TypeAliasType, or use a model"
                raise Diagnostic(place.site, "bad-annotation", message, help)
            return named
        # Only a plain alias is expanded. A call, such as NewType(...), makes a type of its own.
        is_opaque = isinstance(value, ast.Call | ast.IfExp)
        if value is None or is_opaque or not scope.is_certain(symbol.last):
            self._check_exists(symbol, place)
            return named
        # Generated code uses the alias's name where it can, which keeps it short. It cannot if the
        # name does not exist at run time. Nor can it use an alias without `type` that has forward
        # references or is given arguments: mypy refuses some of those as values.
        is_usable = not scope.is_type_only(symbol.last) and (
            binding.type_parameters is not None or not (arguments or _has_quotes(value))
        )
        parameters = binding.type_parameters or self.type_variables(module, value)
        variables = dict.fromkeys(parameters, ANY) | dict(zip(parameters, arguments, strict=False))
        is_serialized = place.is_serialized and not is_usable
        inner = _Place(module, place.site, is_serialized, variables, place.expanding | {symbol})
        expansion = self._read(value, inner)
        return replace(named, expansion=expansion) if is_usable else expansion

    def _check_exists(self, symbol: Symbol, place: _Place) -> None:
        """Refuse a name in a payload or a result that generated code could not import."""
        if not place.is_serialized or not self._resolver.is_own(symbol.module):
            return
        name = top_level(symbol.name)
        if name.startswith("__"):
            message = f"the client cannot import {name}, since Python renames it inside a class"
            help = "start its name with one underscore at most"
            raise Diagnostic(place.site, "bad-annotation", message, help)
        found = self._resolver.binding(Symbol(symbol.module, name))
        if found and found[0].is_type_only(name):
            message = f"{name} is defined only for type checkers, but a job needs it at run time"
            help = "move its definition out of `if TYPE_CHECKING:`"
            raise Diagnostic(place.site, "bad-annotation", message, help)

    def type_variables(self, module: Module, value: ast.expr) -> tuple[str, ...]:
        """The type variables in a type such as `tuple[K, V]`, in source order."""
        if isinstance(value, ast.Constant) and isinstance(value.value, str):
            value = self._unquote(value.value, _Place(module, module.site(value), False))
        names = [node for node in ast.walk(value) if isinstance(node, ast.Name)]
        names.sort(key=lambda node: (node.lineno, node.col_offset))
        return tuple(dict.fromkeys(n.id for n in names if self._is_type_variable(module, n)))

    def _is_type_variable(self, module: Module, node: ast.Name) -> bool:
        symbol = self._resolver.locate(module, node)
        found = symbol and self._resolver.own_binding(symbol)
        return _makes_type_variable(found[1].value if found else None)

    def _symbol(self, node: ast.expr, place: _Place) -> Symbol:
        symbol = self._resolver.require(place.module, node, place.site)
        if not symbol.name:
            raise _not_a_type(f"the module {symbol}", place)
        if symbol.module in _TYPING:
            return _MODERN.get(symbol.name, symbol)
        return symbol

    def _unquote(self, text: str, place: _Place) -> ast.expr:
        try:
            return ast.parse(f"({text}\n)", mode="eval").body
        except (SyntaxError, ValueError):
            raise _not_a_type(repr(text), place) from None

    def _expression(self, node: ast.expr, place: _Place) -> Expression:
        """Any expression, such as `Field(gt=0)`, with its free names resolved."""
        symbols: list[Symbol] = []
        bound = {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)} | {
            n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        resolver, check_exists = self._resolver, self._check_exists

        class Marker(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                if isinstance(node, ast.JoinedStr):
                    return ast.Name(literal(evaluate(resolver, place.module, node, place.site)))
                if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
                    return ast.Name(literal(node.value))
                if isinstance(node, ast.Name | ast.Attribute):
                    parts = dotted_name(node)
                    if parts and parts[0] not in bound:
                        symbols.append(resolver.require(place.module, node, place.site))
                        check_exists(symbols[-1], place)
                        return ast.Name(f"\0{len(symbols) - 1}\0")
                return self.generic_visit(node)

        # Each free name is replaced by its index between two NULs, so the text splits into source
        # and indexes by turns.
        pieces = ast.unparse(Marker().visit(copy.deepcopy(node))).split("\0")
        return tuple(symbols[int(piece)] if n % 2 else piece for n, piece in enumerate(pieces))


def _alternatives(node: ast.expr) -> list[ast.expr]:
    """The members of `A | B | C`. It loops, since a long union would overflow the stack."""
    members = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        members.append(node.right)
        node = node.left
    return [node, *reversed(members)]


def _makes_type_variable(value: ast.expr | None) -> bool:
    return isinstance(value, ast.Call) and last_name(value.func) in ("TypeVar", "ParamSpec")


def _has_quotes(node: ast.expr) -> bool:
    """Whether a type holds forward references, as opposed to text in Literal or Annotated."""
    match node:
        case ast.Constant(str()):
            return True
        case ast.List(items):
            return any(map(_has_quotes, items))
        case ast.BinOp(left, _, right):
            return _has_quotes(left) or _has_quotes(right)
        case ast.Subscript(base, index):
            items = index.elts if isinstance(index, ast.Tuple) else [index]
            # How many of the items are types. None means all.
            type_count = {"Literal": 0, "Annotated": 1}.get(last_name(base))
            return any(map(_has_quotes, items[:type_count]))
    return False


def _not_a_type(what: str, place: _Place) -> Diagnostic:
    message = f"{what} is not a type that forj can follow"
    help = "use a class, an alias, a union or a generic that is written at module level"
    return Diagnostic(place.site, "bad-annotation", message, help)
