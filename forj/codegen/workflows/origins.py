"""Where each value in a workflow comes from, so that its shape can be worked out afterwards."""

import ast
from dataclasses import dataclass, field
from typing import TypeAlias

from forj.codegen.resolve.symbols import Symbol
from forj.codegen.workflows.values import Scope


@dataclass(frozen=True)
class Written:
    """An expression, in one call of its function."""

    scope: Scope
    node: ast.AST


@dataclass(frozen=True, eq=False)
class Given:
    """From outside the code, such as the payload or a step's result."""

    text: str


@dataclass(frozen=True)
class Item:
    """What a loop takes from its source. `depth` tells nested loops apart."""

    source: "Origin"
    depth: int


@dataclass(frozen=True)
class Part:
    """What unpacking or a pattern takes from a value."""

    whole: "Origin"
    place: int | str


@dataclass(frozen=True)
class Holding:
    """A collection that this was put in."""

    member: "Origin"


@dataclass(eq=False)
class Carried:
    """What a variable has from the round before. It is filled in at the end of the loop."""

    origins: "Origins" = ()


Origin: TypeAlias = Written | Given | Item | Part | Holding | Carried | Symbol
Origins: TypeAlias = tuple[Origin, ...]
Turn: TypeAlias = tuple[Origin, bool]  # a test, and its outcome


def merged(*origins: Origins) -> Origins:
    """Not a set, whose order would differ from run to run."""
    return tuple(dict.fromkeys(each for some in origins for each in some))


@dataclass
class Trace:
    """What was known of each expression when it was read."""

    # For a variable, what it was assigned; for a call, what it returned.
    links: dict[Written, Origins] = field(default_factory=dict)
    guards: dict[Written, frozenset[str]] = field(default_factory=dict)

    def link(self, written: Written, origins: Origins) -> None:
        self.links[written] = merged(self.links.get(written, ()), origins)


def argument_for(call: Written, name: str, position: int | None) -> Origins:
    """What a call may pass for a parameter. Empty if that takes its default."""
    assert isinstance(call.node, ast.Call)
    for keyword in call.node.keywords:
        if keyword.arg == name:
            return (Written(call.scope, keyword.value),)
    for at, argument in enumerate(call.node.args if position is not None else ()):
        if position is not None and isinstance(argument, ast.Starred):
            return (Part(Written(call.scope, argument.value), position - at),)
        if at == position:
            return (Written(call.scope, argument),)
    unpacked = (keyword.value for keyword in call.node.keywords if keyword.arg is None)
    return tuple(Part(Written(call.scope, each), name) for each in unpacked)
