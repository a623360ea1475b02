"""What an expression in a workflow may stand for. Where branches meet, it may be several."""

import ast
from dataclasses import dataclass
from typing import TypeAlias

from forj.codegen.resolve.symbols import Symbol
from forj.codegen.source.modules import Module
from forj.codegen.source.syntax import Function


@dataclass(frozen=True, eq=False)
class Scope:
    """One call of a function, or one comprehension, and the names that are local to it."""

    module: Module
    names: frozenset[str] = frozenset()
    parent: "Scope | None" = None

    def owner(self, name: str) -> "Scope | None":
        """None for a name of the module's."""
        if name in self.names:
            return self
        return self.parent.owner(name) if self.parent else None


@dataclass(frozen=True)
class Unknown:
    """Only running the code would tell."""


@dataclass(frozen=True)
class TheFlow:
    method: str | None = None


@dataclass(frozen=True)
class Constant:
    value: object


@dataclass(frozen=True)
class Global:
    """An expression with no local name in it. It is looked into only if that is needed."""

    module: Module
    node: ast.expr


@dataclass(frozen=True)
class Imported:
    """By a statement inside a function."""

    symbol: Symbol


@dataclass(frozen=True)
class JobOf:
    """A client's attribute."""

    name: str


@dataclass(frozen=True)
class StepOf:
    name: str


@dataclass(frozen=True)
class Guard:
    """The answer of `flow.added`."""

    name: str
    is_negated: bool = False


@dataclass(frozen=True)
class Closure:
    node: Function | ast.Lambda
    scope: Scope


@dataclass(frozen=True)
class Coroutine:
    """A call that has yet to be awaited."""

    node: ast.Call
    module: Module


@dataclass(frozen=True)
class Collection:
    members: "Values"
    places: tuple["Values", ...] = ()  # of a tuple: what each holds


Value: TypeAlias = (
    Unknown
    | TheFlow
    | Constant
    | Global
    | Imported
    | JobOf
    | StepOf
    | Guard
    | Closure
    | Coroutine
    | Collection
)
Values: TypeAlias = frozenset[Value]

UNKNOWN: Values = frozenset([Unknown()])
ADDS = ("append", "add", "insert", "extend")  # the methods that add to a collection


def only(value: Value) -> Values:
    return frozenset([value])


def members(values: Values) -> Values:
    """What iterating over these may give."""
    found = (each.members if isinstance(each, Collection) else UNKNOWN for each in values)
    return frozenset().union(*found)


def tuple_of(places: list[Values]) -> Values:
    return only(Collection(frozenset().union(*places), tuple(places)))


def unpacked(values: Values, place: int, count: int) -> Values:
    """What `a, b = ...` may give the name at one place."""
    found = (
        each.places[place]
        if isinstance(each, Collection) and len(each.places) == count
        else members(only(each))
        for each in values
    )
    return frozenset().union(*found)


def flattened(values: Values) -> Values:
    found = (flattened(v.members) if isinstance(v, Collection) else only(v) for v in values)
    return frozenset().union(*found)


def bound_names(nodes: list[ast.AST]) -> frozenset[str]:
    """The names that these bind in their own scope."""
    names: set[str] = set()
    foreign: set[str] = set()
    pending = list(nodes)
    while pending:
        match node := pending.pop():
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
                continue
            case ast.Lambda():
                continue
            case ast.comprehension(_, source, conditions):
                pending += [source, *conditions]
                continue
            case ast.Name(name, ast.Store()) | ast.arg(name):
                names.add(name)
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                names.add(name)
            case ast.MatchStar(str(name)) | ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case ast.Global(listed) | ast.Nonlocal(listed):
                foreign.update(listed)
        pending += ast.iter_child_nodes(node)
    return frozenset(names - foreign)


def changed_names(nodes: list[ast.stmt]) -> set[str]:
    """The names whose values these may change in place, or from a nested function."""
    names: set[str] = set()
    for node in (each for statement in nodes for each in ast.walk(statement)):
        match node:
            case ast.Call(ast.Attribute(ast.Name(name), method)) if method in ADDS:
                names.add(name)
            case ast.Subscript(ast.Name(name), _, ast.Store()):
                names.add(name)
            case ast.Nonlocal(listed):
                names.update(listed)
    return names
