"""Values that are written out, against their annotations. Celery reads none, and forj checks each.

It objects only to what is surely wrong. `forj check` runs mypy, and finds more.
"""

import ast
from collections.abc import Iterable, Iterator

import libcst as cst

from forj.codegen.celery.sources import Inexact, Source, parse
from forj.codegen.celery.tasks import Task
from forj.codegen.resolve.types import Type
from forj.core.text import shorten

_DISPLAYS: dict[type[ast.expr], str] = {
    ast.Dict: "dict",
    ast.DictComp: "dict",
    ast.JoinedStr: "str",
    ast.List: "list",
    ast.ListComp: "list",
    ast.Set: "set",
    ast.SetComp: "set",
    ast.Tuple: "tuple",
}
_MAKERS = ("dict", "float", "int", "list", "set", "str", "tuple")
_NUMBERS = ("bool", "int", "float")  # one may equal another, and so arrive unchanged
_SEQUENCES = ("list", "tuple", "set")
# The kinds of value that each type may take. A type that is not listed may take any.
_TAKES = {
    "None": ("NoneType",),
    **{f"builtins.{name}": _NUMBERS for name in _NUMBERS},
    **{f"builtins.{name}": (name,) for name in ("str", "dict", *_SEQUENCES)},
    **dict.fromkeys(("datetime.date", "datetime.datetime", "uuid.UUID"), ()),
    "decimal.Decimal": _NUMBERS,
}


def check_arguments(source: Source, given: Iterable[cst.Arg], task: Task) -> None:
    written = task.function.params
    positional = list(written.params[task.is_bound :])
    by_name = {each.name.value: each for each in (*positional, *written.kwonly_params)}
    for argument in given:
        if argument.star:  # the places of those that follow are unknown
            positional.clear()
        elif argument.keyword and argument.keyword.value in by_name:
            check_value(source, argument.value, by_name[argument.keyword.value], task)
        elif not argument.keyword and positional:
            check_value(source, argument.value, positional.pop(0), task)


def check_value(
    source: Source, value: cst.BaseExpression, parameter: cst.Param, task: Task
) -> None:
    """An argument of a call, or a parameter's default."""
    annotation = parameter.annotation
    type = annotation and task.source.data_type(annotation.annotation)
    if annotation and type and not _may_fit(parse(source.code(value)), type):
        declared = f"{parameter.name.value}: {task.source.code(annotation.annotation)}"
        forj_way = "a dispatch validates its arguments, so correct the value or the annotation"
        with task.trying():
            raise Inexact(
                source, value, f"{_shown(source, value)} does not fit {declared}", forj_way
            )


def check_result(value: cst.BaseExpression, annotation: cst.Annotation, task: Task) -> None:
    source = task.source
    type = source.data_type(annotation.annotation)
    if type is None:
        return
    if type.expanded.head == "None" and source.code(value) != "None":
        problem = "it returns a value, and is annotated -> None"
        forj_way = "such a job keeps no result, so annotate what it returns, or return nothing"
    elif not _may_fit(parse(source.code(value)), type, is_result=True):
        problem = f"{_shown(source, value)} does not fit -> {source.code(annotation.annotation)}"
        forj_way = "a job's result is validated, so correct the value or the annotation"
    else:
        return
    with task.trying():
        raise task.inexact(value, problem, forj_way)


def _may_fit(value: ast.expr, type: Type, *, is_result: bool = False) -> bool:
    kind = _kind_of(value)
    for member in (each.expanded for each in type.members):
        takes = _TAKES.get(str(member.head))
        if kind is None or takes is None:
            return True
        # Celery's JSON has made a list of a returned tuple too.
        is_taken = kind in takes or (is_result and kind in _SEQUENCES and "list" in takes)
        if is_taken and all(_may_fit(*each, is_result=is_result) for each in _items(value, member)):
            return True
    return False


def _kind_of(value: ast.expr) -> str | None:
    match value:
        case ast.Constant(value=constant) | ast.UnaryOp(ast.USub(), ast.Constant(value=constant)):
            return type(constant).__name__
        case ast.Call(func=ast.Name(id=name)) if name in _MAKERS:
            return name
    return _DISPLAYS.get(type(value))


def _items(value: ast.expr, type: Type) -> Iterator[tuple[ast.expr, Type]]:
    """What a container holds, each with the type that it must have."""
    match value, type.arguments:
        case ast.Dict(keys, values), (key_type, value_type):
            for key, item in zip(keys, values, strict=True):
                if key is not None:
                    yield from ((key, key_type), (item, value_type))
        case ((ast.List(items) | ast.Set(items) | ast.Tuple(items)), (item_type,)):
            yield from ((item, item_type) for item in items)


def _shown(source: Source, value: cst.BaseExpression) -> str:
    return shorten(ast.unparse(parse(source.code(value))), 60)
