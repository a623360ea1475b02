"""Writes down how a value is computed, for the lock to compare.

Variables, constants and the project's functions are replaced by what they stand for, so neither
their names nor the layout show. The text must be the same on every version of Python, so strings
are never left to `ast.unparse`.
"""

import ast
import copy
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.source.files import digest
from forj.codegen.source.syntax import dotted_name
from forj.codegen.workflows.origins import (
    Carried,
    Given,
    Holding,
    Item,
    Origin,
    Part,
    Trace,
    Written,
)
from forj.codegen.workflows.values import Scope

_LONGEST = 300
_DEEPEST = 60
_MOST_SHAPES = 32
_MOST_ROUNDS = 3  # the time grows exponentially with the variables that feed each other in a loop
_SAME_MEMBERS = ("list", "tuple", "set", "frozenset", "sorted", "reversed")
_OPERATIONS = (ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare)
_PLAIN = (*_OPERATIONS, ast.Attribute, ast.Subscript, ast.Slice, ast.Starred, ast.Dict)


@dataclass(frozen=True)
class Shape:
    """One way in which a value may be computed."""

    text: str
    template: str | None = None  # if it surely is text: as the inside of an f-string
    maker: str = ""  # the function that made it of `parts`; "()" for a tuple, "[]" for a list
    parts: tuple["Shape", ...] = ()
    guards: frozenset[str] = frozenset()  # it is computed only under these

    @property
    def as_text(self) -> str:
        return f"{{{self.text}}}" if self.template is None else self.template


Shapes = Sequence[Shape]

_UNKNOWN = Shape("?")
_PREVIOUS = Shape("previous")


class ShapeReader:
    """`follow` reads one of the project's functions, for a call of it or else for any call."""

    def __init__(
        self, trace: Trace, resolver: Resolver, follow: Callable[[Symbol, Written | None], Origin]
    ) -> None:
        self._trace = trace
        self._resolver = resolver
        self._follow = follow
        self._known: dict[tuple[Origin, frozenset[Carried]], Shapes] = {}
        self._rounds: frozenset[Carried] = frozenset()  # those that are being worked out
        self._depth = 0

    def shapes(self, origin: Origin) -> Shapes:
        self._known.clear()  # or the cut at `_DEEPEST` would depend on what was asked before
        return self._of(origin) or [_UNKNOWN]

    def _of(self, *origins: Origin) -> Shapes:
        found: list[Shape] = []
        for origin in origins:
            key = (origin, self._rounds)
            if key not in self._known:
                self._depth += 1
                self._known[key] = self._read(origin) if self._depth < _DEEPEST else [_UNKNOWN]
                self._depth -= 1
            found += self._known[key]
        found = list(dict.fromkeys(map(_bounded, found)))
        return found if len(found) <= _MOST_SHAPES else [either(found)]

    def _read(self, origin: Origin) -> Shapes:
        match origin:
            case Given(text):
                return [Shape(text)]
            case Item(source, depth):
                return [item for shape in self._of(source) for item in _items(shape, depth)]
            case Part(whole, place):
                return [_part(shape, place) for shape in self._of(whole)]
            case Holding(member):
                return [_made("[]", self._of(member))]
            case Carried():
                return self._carried(origin)
            case Symbol():
                return self._symbol(origin)
            case Written(scope, node):
                links = self._trace.links.get(origin)
                found = self._expression(scope, node) if links is None else self._of(*links)
                guards = self._trace.guards.get(origin, frozenset())
                return [replace(shape, guards=shape.guards | guards) for shape in found]

    def _carried(self, carried: Carried) -> Shapes:
        if carried in self._rounds or len(self._rounds) == _MOST_ROUNDS:
            return [_PREVIOUS]
        self._rounds |= {carried}
        found = self._of(*carried.origins)
        self._rounds -= {carried}
        return [shape for shape in found if shape.text != _PREVIOUS.text]

    def _symbol(self, symbol: Symbol) -> Shapes:
        if not self._resolver.is_own(symbol.module):
            return [Shape(str(symbol).removeprefix("builtins."))]
        symbol = self._resolver.canonical(symbol)
        found = self._resolver.own_binding(symbol)
        if found and found[1].value:
            return self._of(Written(Scope(self._resolver.module_of(found[0])), found[1].value))
        if not found and "." in symbol.name:
            owner = Symbol(symbol.module, symbol.name.rpartition(".")[0])
            return [Shape(f"{shape.text}.{symbol.last}") for shape in self._of(owner)]
        return self._of(self._follow(symbol, None))

    def _expression(self, scope: Scope, node: ast.AST) -> Shapes:
        def of(*nodes: ast.expr) -> Shapes:
            return self._of(*(Written(scope, each) for each in nodes))

        match node:
            case ast.Constant(str(text)):
                return [_text(text.replace("{", "{{").replace("}", "}}"))]
            case ast.Constant(constant):
                return [Shape(repr(constant))]
            case ast.JoinedStr(parts):
                return _combined(map(of, parts), _joined)
            case ast.FormattedValue(inner, conversion, None) if conversion in (-1, ord("s")):
                return of(inner)
            case ast.FormattedValue(inner, conversion, spec):
                flag = f"!{chr(conversion)}" if conversion > 0 else ""
                return _combined(
                    [of(inner), of(spec or ast.Constant(""))],
                    lambda two: _text(f"{{{two[0].text}{flag}:{two[1].as_text}}}"),
                )
            case ast.Await(inner) | ast.NamedExpr(_, inner):
                return of(inner)
            case ast.IfExp(_, first, second):
                return of(first, second)
            case ast.Tuple(items):
                return _combined(map(of, items), lambda parts: _made("()", parts))
            case ast.List(items) | ast.Set(items):
                return [_made("[]", of(*items))]
            case ast.Call():
                return self._call(scope, node)
            case ast.Name() | ast.Attribute() if symbol := self._named(scope, node):
                return self._of(symbol)
            case ast.Name(name):
                return [_UNKNOWN if scope.owner(name) else Shape(name)]
        if isinstance(node, _PLAIN):
            inners = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
            return _combined(map(of, inners), lambda parts: _rewritten(node, inners, parts))
        return [Shape(type(node).__name__.lower())]

    def _call(self, scope: Scope, node: ast.Call) -> Shapes:
        if isinstance(node.func, ast.Attribute) and node.func.attr == "step":
            return [Shape("step")]  # whose job and payload may change by rules of their own
        call, symbol = Written(scope, node), self._named(scope, node.func)
        callee: Origin = Written(scope, node.func)
        if symbol and self._resolver.is_own(symbol.module):
            callee = self._follow(symbol, call)
            if call in self._trace.links:
                return self._of(*self._trace.links[call])
        keywords = sorted(node.keywords, key=lambda keyword: keyword.arg or "")
        labels = [""] * len(node.args) + [f"{k.arg}=" if k.arg else "**" for k in keywords]
        arguments = [Written(scope, each) for each in (*node.args, *(k.value for k in keywords))]

        def called(parts: Shapes) -> Shape:
            function, *given = parts
            if function.text == "str" and len(given) == 1:
                return _joined(given)
            listed = ", ".join(label + each.text for label, each in zip(labels, given, strict=True))
            return Shape(f"{function.text}({listed})", None, function.text, tuple(given))

        return _combined(map(self._of, [callee, *arguments]), called)

    def _named(self, scope: Scope, node: ast.expr) -> Symbol | None:
        """The module-level thing that a name, or a dotted one, stands for."""
        parts, root = dotted_name(node), node
        if parts and not scope.owner(parts[0]):
            return self._resolver.locate(scope.module, node)
        while isinstance(root, ast.Attribute):
            root = root.value
        match self._trace.links.get(Written(scope, root)):
            case [Symbol() as imported] if parts:
                return Symbol(imported.module, ".".join([imported.name, *parts[1:]]).strip("."))
        return None


def either(shapes: Shapes) -> Shape:
    texts = sorted({shape.text for shape in shapes})
    return _bounded(Shape(texts[0] if len(texts) == 1 else f"either({', '.join(texts)})"))


def _combined(choices: Iterable[Shapes], make: Callable[[Shapes], Shape]) -> Shapes:
    """A shape for each way to choose its parts."""
    options = [each or [_UNKNOWN] for each in choices]
    if prod(map(len, options)) > _MOST_SHAPES:
        options = [each if len(each) == 1 else [either(each)] for each in options]
    return [
        replace(make(parts), guards=frozenset().union(*(each.guards for each in parts)))
        for parts in product(*options)
    ]


def _bounded(shape: Shape) -> Shape:
    if len(shape.text) <= _LONGEST:
        return shape
    text = f"{shape.text[: _LONGEST // 3]}...#{digest(shape.text.encode())[:8]}"
    return replace(shape, text=text, template=None if shape.template is None else f"{{{text}}}")


def _text(template: str) -> Shape:
    return Shape(json.dumps(template), template)


def _joined(parts: Shapes) -> Shape:
    return _text("".join(part.as_text for part in parts))


def _made(brackets: str, parts: Shapes) -> Shape:
    listed = ", ".join(part.text for part in parts)
    return Shape(f"{brackets[0]}{listed}{brackets[1]}", None, brackets, tuple(parts))


def _rewritten(node: ast.expr, inners: Sequence[ast.expr], parts: Shapes) -> Shape:
    """A plain expression, with these shapes in place of the expressions in it."""
    match node:
        case ast.BinOp(op=ast.Add()) if any(part.template is not None for part in parts):
            return _joined(parts)
        case ast.Subscript(slice=ast.Constant(int(place))):
            return _part(parts[0], place)
    names = {inner: ast.Name(part.text) for inner, part in zip(inners, parts, strict=True)}
    node = copy.copy(node)
    for field, value in ast.iter_fields(node):
        is_list = isinstance(value, list)
        setattr(
            node, field, [names.get(v, v) for v in value] if is_list else names.get(value, value)
        )
    text = ast.unparse(node)
    return Shape(f"({text})" if isinstance(node, _OPERATIONS) else text)


def _part(whole: Shape, place: int | str) -> Shape:
    if whole.maker == "()" and isinstance(place, int) and 0 <= place < len(whole.parts):
        return replace(whole.parts[place], guards=whole.parts[place].guards | whole.guards)
    return Shape(f"{whole.text}[{place}]", guards=whole.guards)


def _items(source: Shape, depth: int) -> Shapes:
    """What a loop gives. Its order and its end change no item, but its order moves an index."""
    nested = str(depth) if depth > 1 else ""
    found: Shapes
    match source.maker, source.parts:
        case "[]" | "()", members:
            found = members
        case maker, [inner, *_] if maker in _SAME_MEMBERS:
            found = _items(inner, depth)
        case "range", [_]:
            found = [Shape(f"count{nested}(0)")]
        case "range", [start, _, *stride]:
            found = [Shape(f"count{nested}({', '.join(each.text for each in (start, *stride))})")]
        case "enumerate", [inner, *_]:
            index = Shape(f"index{nested}({', '.join(each.text for each in source.parts)})")
            found = _combined([[index], _items(inner, depth)], lambda two: _made("()", two))
        case "zip", inners:
            # `strict=` is no sequence.
            zipped = [each for each in inners if each.text not in ("True", "False")]
            found = _combined((_items(z, depth) for z in zipped), lambda row: _made("()", row))
        case _:
            found = [Shape(f"each{nested}({source.text})")]
    return [replace(item, guards=item.guards | source.guards) for item in found]
