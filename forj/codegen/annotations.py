"""Annotations as types: what identifies each, and how to write it in another module."""

import ast
import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from forj.codegen.constants import evaluate
from forj.codegen.diagnostics import Diagnostic, Site
from forj.codegen.layout import literal
from forj.codegen.modules import Module, dotted_name
from forj.codegen.symbols import Resolver, Symbol

Spell = Callable[[Symbol], str]
Expression = tuple[str | Symbol, ...]  # source text, with its names resolved

UNION, PARAMETERS = "|", "[]"
ANNOTATED = Symbol("typing", "Annotated")
_ABSTRACT = (
    "AsyncGenerator AsyncIterable AsyncIterator Awaitable Callable Collection Coroutine Generator "
    "Iterable Iterator Mapping MutableMapping MutableSequence MutableSet Sequence"
)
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
class Type:
    head: Symbol | str  # or UNION, PARAMETERS, or a literal's text
    arguments: tuple["Type", ...] = ()
    metadata: tuple[Expression, ...] = ()  # from Annotated
    expansion: "Type | None" = None  # what an alias stands for
    labels: frozenset[str] = frozenset()  # the strings in Annotated, which tell providers apart

    def __str__(self) -> str:
        return self.write(lambda symbol: symbol.name or symbol.module, with_labels=True)

    def labelled(self, labels: frozenset[str]) -> "Type":
        """They go to each alternative, so it is all one whether `| None` is inside or outside."""
        if not labels or self.head == "None":
            return self
        if self.head == UNION:
            return replace(self, arguments=tuple(part.labelled(labels) for part in self.arguments))
        expansion = self.expansion and self.expansion.labelled(labels)
        return replace(self, labels=self.labels | labels, expansion=expansion)

    @property
    def expanded(self) -> "Type":
        return self.expansion.expanded if self.expansion else self

    @property
    def members(self) -> Iterator["Type"]:
        """The alternatives of a union; or else the type itself."""
        if self.expanded.head != UNION:
            yield self
            return
        for argument in self.expanded.arguments:
            yield from argument.members

    def write(self, spell: Spell, *, with_metadata: bool = False, with_labels: bool = False) -> str:
        arguments = [
            part.write(spell, with_metadata=with_metadata, with_labels=with_labels)
            for part in self.arguments
        ]
        if self.head == UNION:
            text = " | ".join(arguments)
        elif self.head == PARAMETERS:
            text = f"[{', '.join(arguments)}]"
        else:
            text = self.head if isinstance(self.head, str) else spell(self.head)
            text += f"[{', '.join(arguments)}]" if arguments else ""
        notes = [literal(label) for label in sorted(self.labels)] if with_labels else []
        for expression in self.metadata if with_metadata else ():
            notes.append("".join(p if isinstance(p, str) else spell(p) for p in expression))
        return f"{spell(ANNOTATED)}[{', '.join([text, *notes])}]" if notes else text


NONE = Type("None")
_ANY = Type(Symbol("typing", "Any"))


def union(members: list[Type]) -> Type:
    nested = (m.arguments if m.head == UNION and not m.metadata else [m] for m in members)
    distinct = list(dict.fromkeys(member for group in nested for member in group))
    return distinct[0] if len(distinct) == 1 else Type(UNION, tuple(distinct))


@dataclass(frozen=True)
class _Place:
    module: Module
    site: Site  # of the annotation, for whatever is wrong within it
    is_carried: bool  # as JSON, so generated code evaluates it, and does not only name it
    variables: Mapping[str, Type] = field(default_factory=dict)
    expanding: frozenset[Symbol] = frozenset()


class Types:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    def read(self, module: Module, annotation: ast.expr, *, is_carried: bool = False) -> Type:
        return self._read(annotation, _Place(module, module.site(annotation), is_carried))

    def key(self, type: Type, *, with_labels: bool = True) -> str:
        """Equal for two spellings of one type."""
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
        special = symbol.name if symbol.module in ("typing", "typing_extensions") else None
        if special == "Literal":
            values = [self._literal(item, place) for item in items]
            others = tuple(value for value in values if value != NONE)
            return union([Type(symbol, others)] * bool(others) + [NONE] * (NONE in values))
        if special == "Annotated":
            inner = self._read(items[0], place)
            if not place.is_carried:
                labels = (self._label(item, place) for item in items[1:])
                return inner.labelled(frozenset(filter(None, labels)))
            notes = tuple(self._expression(item, place) for item in items[1:])
            return replace(inner, metadata=inner.metadata + notes)
        arguments = [self._read(item, place) for item in items]
        if special in ("Union", "Optional"):
            return union(arguments + [NONE] * (special == "Optional"))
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
        if dotted_name(node) and "." in (member := self._symbol(node, place)).name:
            self._check_exists(member, place)
            return Type(member)  # of an enum
        if dotted_name(node) or isinstance(node, ast.Subscript):
            return self._read(node, place)
        try:
            return Type(literal(ast.literal_eval(node)))
        except (ValueError, TypeError):
            raise _not_a_type(ast.unparse(node), place) from None

    def _named(self, symbol: Symbol, arguments: tuple[Type, ...], place: _Place) -> Type:
        named = Type(symbol, arguments)
        found = self._resolver.binding(symbol) if self._resolver.is_own(symbol.module) else None
        if found is None:
            return named
        scope, binding = found
        module, value = self._resolver.home(scope), binding.value
        if isinstance(binding.definition, ast.FunctionDef | ast.AsyncFunctionDef):
            raise _not_a_type(f"the function {symbol.name}", place)
        if _makes_type_variable(value):
            raise _not_a_type(f"the type variable {symbol.name}", place)
        if symbol in place.expanding:
            if place.is_carried:
                message = f"the alias {symbol.name} refers to itself, which pydantic cannot follow"
                help = "define it with the `type` statement or TypeAliasType, or use a model"
                raise Diagnostic(place.site, "bad-annotation", message, help=help)
            return named
        is_type_only = scope.is_type_only(symbol.last)
        # A call, such as NewType(...), makes a type of its own.
        is_opaque = value is None or isinstance(value, ast.Call | ast.IfExp)
        if value is None or is_opaque or not scope.is_certain(symbol.last):
            self._check_exists(symbol, place)
            return named
        # Its name keeps generated code short and current, but must mean something at run time,
        # and mypy refuses some older generic aliases as values.
        is_usable = not is_type_only and (
            binding.type_parameters is not None or not (arguments or _has_quotes(value))
        )
        parameters = binding.type_parameters or self._type_variables(module, value)
        variables = dict.fromkeys(parameters, _ANY) | dict(zip(parameters, arguments, strict=False))
        is_carried = place.is_carried and not is_usable
        inner = _Place(module, place.site, is_carried, variables, place.expanding | {symbol})
        expansion = self._read(value, inner)
        return replace(named, expansion=expansion) if is_usable else expansion

    def _check_exists(self, symbol: Symbol, place: _Place) -> None:
        if not place.is_carried or not self._resolver.is_own(symbol.module):
            return
        name = symbol.name.partition(".")[0]
        if name.startswith("__"):
            message = f"the client cannot import {name}, since Python renames it inside a class"
            help = "start its name with one underscore at most"
            raise Diagnostic(place.site, "bad-annotation", message, help=help)
        found = self._resolver.binding(Symbol(symbol.module, name))
        if found and found[0].is_type_only(name):
            message = f"{name} is defined only for type checkers, but a job needs it at run time"
            help = "move its definition out of `if TYPE_CHECKING:`"
            raise Diagnostic(place.site, "bad-annotation", message, help=help)

    def _type_variables(self, module: Module, value: ast.expr) -> tuple[str, ...]:
        names = [node for node in ast.walk(value) if isinstance(node, ast.Name)]
        names.sort(key=lambda node: (node.lineno, node.col_offset))
        return tuple(dict.fromkeys(n.id for n in names if self._is_type_variable(module, n)))

    def _is_type_variable(self, module: Module, node: ast.Name) -> bool:
        symbol = self._resolver.locate(module, node)
        found = symbol and self._resolver.is_own(symbol.module) and self._resolver.binding(symbol)
        return _makes_type_variable(found[1].value if found else None)

    def _symbol(self, node: ast.expr, place: _Place) -> Symbol:
        symbol = self._resolver.require(place.module, node, place.site)
        if not symbol.name:
            raise _not_a_type(f"the module {symbol}", place)
        if symbol.module in ("typing", "typing_extensions"):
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
                if (
                    isinstance(node, ast.expr)
                    and (parts := dotted_name(node))
                    and parts[0] not in bound
                ):
                    symbols.append(resolver.require(place.module, node, place.site))
                    check_exists(symbols[-1], place)
                    return ast.Name(f"\0{len(symbols) - 1}\0")
                return self.generic_visit(node)

        pieces = ast.unparse(Marker().visit(copy.deepcopy(node))).split("\0")
        return tuple(symbols[int(piece)] if n % 2 else piece for n, piece in enumerate(pieces))


def _alternatives(node: ast.expr) -> list[ast.expr]:
    members = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        members.append(node.right)
        node = node.left
    return [node, *reversed(members)]


def _makes_type_variable(value: ast.expr | None) -> bool:
    name = (dotted_name(value.func) or ("",))[-1] if isinstance(value, ast.Call) else ""
    return name in ("TypeVar", "ParamSpec")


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
            kept = {"Literal": 0, "Annotated": 1}.get((dotted_name(base) or ("",))[-1])
            return any(map(_has_quotes, items[:kept]))
    return False


def _not_a_type(what: str, place: _Place) -> Diagnostic:
    help = "use a class, an alias, a union or a generic that is written at module level"
    return Diagnostic(
        place.site, "bad-annotation", f"{what} is not a type that forj can follow", help=help
    )
