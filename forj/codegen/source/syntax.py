"""Small helpers for reading syntax trees."""

import ast
import warnings
from collections.abc import Iterator
from typing import TypeGuard

Function = ast.FunctionDef | ast.AsyncFunctionDef

# On a Python that lacks it, `type X[T] = ...` is rewritten as `X: __type_statement__[T] = ...`.
TYPE_STATEMENT = "__type_statement__"


def dotted_name(node: ast.expr) -> tuple[str, ...]:
    """`a.b.c` as its parts. Empty for any other kind of expression."""
    parts: list[str] = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return (node.id, *reversed(parts)) if isinstance(node, ast.Name) else ()


def last_name(node: ast.expr) -> str:
    """The `c` of `a.b.c`. Empty for any other kind of expression."""
    parts = dotted_name(node)
    return parts[-1] if parts else ""


def callee(node: ast.expr) -> ast.expr:
    """The `f` of `f(...)`, or else the node itself. A decorator may be written either way."""
    return node.func if isinstance(node, ast.Call) else node


def is_partial(node: ast.AST | None) -> TypeGuard[ast.Call]:
    """Whether this is a call of `functools.partial`."""
    return isinstance(node, ast.Call) and last_name(node.func) == "partial" and bool(node.args)


def annotated_names(node: ast.ClassDef) -> Iterator[tuple[str, ast.AnnAssign]]:
    """Each `name: Type` in a class's body, with or without a value."""
    for member in node.body:
        if isinstance(member, ast.AnnAssign) and isinstance(member.target, ast.Name):
            yield member.target.id, member


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks of a compound statement, in source order."""
    fields = vars(statement)
    if "body" not in fields:
        return [case.body for case in fields["cases"]] if "cases" in fields else []
    blocks = [fields["body"]]
    if "orelse" in fields:
        blocks += [handler.body for handler in fields.get("handlers", ())]
        blocks += filter(None, (fields["orelse"], fields.get("finalbody")))
    return blocks


def statements_within(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """These statements and all that are nested in them, in no particular order."""
    pending = list(statements)
    while pending:
        statement = pending.pop()
        yield statement
        for block in blocks_of(statement):
            pending += block


def parse_quietly(source: str) -> ast.Module:
    """Parse without warnings, such as for invalid escapes, which are not forj's to report."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def yields(function: Function) -> bool:
    """Whether a function is a generator."""
    pending: list[ast.AST] = list(function.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(node, Function | ast.ClassDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)
    return False
