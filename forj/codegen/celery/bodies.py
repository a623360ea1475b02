"""A task's signature, and what it does with `self`."""

import re
from collections.abc import Callable, Iterator

import libcst as cst
from libcst.helpers import get_full_name_for_node

from forj.codegen.celery.sources import Finding, within
from forj.codegen.celery.tasks import Edit, Task
from forj.codegen.celery.values import check_result, check_value

_CONTEXT = {
    "request.id": "{}.id",
    "request.retries": "{}.attempt - 1",
    "max_retries": "{}.retries",
}
_FORJ_WAYS = {
    "update_state": "ctx.progress(done, total)",
    "replace": "dispatch the other job, or use a chain",
}
# Exceptions that steer Celery, and that forj neither raises nor knows.
_STEERING = {
    "Ignore": "return",
    "MaxRetriesExceededError": "check `ctx.attempt > ctx.retries` before raising forj.Retry",
    "Reject": "raise forj.Permanent, or forj.Snooze",
    "Retry": "raise forj.Retry",
    "SoftTimeLimitExceeded": "check ctx.cancelled, or clean up in a job-scoped provider",
    "current_task": "forj.current()",
}
_OPEN_TYPE = re.compile(r"\b(Any|object)\b|\b([Dd]ict|[Ll]ist|[Tt]uple)\b(?!\[)")
_STATEMENT_LEVEL = (
    cst.Arg | cst.Assign | cst.Comparison | cst.DictElement | cst.Element | cst.Return
)


def convert_function(task: Task) -> list[cst.Call]:
    """Returns the calls of `self.retry`, which are for `retries` to convert."""
    function = task.function
    parameters = [*function.params.params, *function.params.kwonly_params]
    is_bound = False
    with task.trying():
        task.is_bound = is_bound = bool(task.take("bind")) and bool(function.params.params)
    _check_shape(task)
    _check_wrappers(task, is_bound=is_bound)
    _check_parameters(task, parameters[is_bound:])
    _check_types(task, parameters[is_bound:])
    _annotate_result(task)
    for node in within(function.body):
        name = task.source.celery_name(node) if isinstance(node, cst.Name | cst.Attribute) else None
        if name in _STEERING:
            with task.trying():
                raise task.inexact(node, f"it uses {name}", _STEERING[name])
    return _convert_self(task, parameters[0]) if is_bound else []


def _check_shape(task: Task) -> None:
    function = task.function
    with task.trying():
        if task.source.parent(function) is not task.source.tree:
            raise task.inexact(
                function, "it is not at the top level of its module", "move it there"
            )
        if function.asynchronous:
            raise task.inexact(function, "Celery does not await it", "a handler may be `async def`")
        if any(isinstance(node, cst.Yield) for node in _own_nodes(function.body)):
            raise task.inexact(function, "it is a generator", "return a list")
        if function.decorators[0] is not task.decorator:
            problem = "another decorator wraps the task object"
            raise task.inexact(function.decorators[0], problem, "put it below, or use middleware")


def _check_wrappers(task: Task, *, is_bound: bool) -> None:
    """A decorator below Celery's may read the arguments by position, and `self` among them."""
    decorators = task.function.decorators
    for wrapper in decorators[decorators.index(task.decorator) + 1 :]:
        written = wrapper.decorator
        callee = written.func if isinstance(written, cst.Call) else written
        if str(task.source.symbol(callee)) == "django.db.transaction.atomic":
            continue
        if is_bound:
            with task.trying():
                problem = "another decorator is given self"
                raise task.inexact(wrapper, problem, "make it middleware, or use forj.current()")
        problem = "Celery passes another decorator the arguments as the caller wrote them"
        forj_way = "it gets them all by name, so it must take **kwargs and not read args[0]"
        task.differences.append(Finding(task.source.site(wrapper), problem, forj_way))


def _check_types(task: Task, parameters: list[cst.Param]) -> None:
    """Celery never reads an annotation, so one may name what JSON cannot carry."""
    for annotation in filter(None, [*(p.annotation for p in parameters), task.function.returns]):
        code = task.source.code(annotation.annotation)
        with task.trying():
            if task.source.data_type(annotation.annotation) is None:
                forj_way = "annotate what is really sent, such as an id, a list or a dict"
                raise task.inexact(annotation, f"{code} is not a type that a job stores", forj_way)
        if _OPEN_TYPE.search(code):
            problem = "Celery carries a date, a UUID or a Decimal in an untyped dict, list or Any"
            task.differs(problem, "only JSON's own values go there; declare any other type")


def _check_parameters(task: Task, parameters: list[cst.Param]) -> None:
    written = task.function.params
    for unnamed in (written.star_arg, written.star_kwarg, *written.posonly_params):
        if isinstance(unnamed, cst.Param):
            with task.trying():
                problem = f"{unnamed.name.value} does not take one argument by name"
                raise task.inexact(unnamed, problem, "name each argument, or take a list or a dict")
    for parameter in parameters:
        name = parameter.name.value
        with task.trying():
            if parameter.annotation is None:
                problem = f"the argument {name} has no annotation"
                raise task.inexact(parameter, problem, "annotate it, since a job's data is typed")
            if name == "payload" and (len(parameters) > 1 or parameter.default):
                problem = "in forj, a parameter named payload is all of a job's data"
                raise task.inexact(parameter, problem, "rename it")
        if parameter.default:
            check_value(task.source, parameter.default, parameter, task)


def _annotate_result(task: Task) -> None:
    function = task.function
    returned = (node.value for node in _own_nodes(function.body) if isinstance(node, cst.Return))
    values = [
        value
        for value in filter(None, returned)
        if not (get_full_name_for_node(value) or "").endswith(".retry")
    ]
    if function.returns:
        for value in values:
            check_result(value, function.returns, task)
        return
    with task.trying():
        if any(task.source.code(value) != "None" for value in values):
            problem = "it returns a value, and has no return annotation"
            raise task.inexact(function, problem, "annotate it, since a job's result is typed")
        none = cst.Annotation(cst.Name("None"))
        task.edits.append(Edit(task.source, function, lambda node: node.with_changes(returns=none)))


def _convert_self(task: Task, self: cst.Param) -> list[cst.Call]:
    source, function = task.source, task.function
    names = {node.value for node in within(function) if isinstance(node, cst.Name)}
    context = "job_context" if "ctx" in names else "ctx"
    scope = source.scope(self.name)
    assignments = scope[self.name.value] if scope else set()
    retries, needs_context = [], False
    for use in (access.node for each in assignments for access in each.references):
        member, node = "", use
        while isinstance(outer := source.parent(node), cst.Attribute) and member not in _CONTEXT:
            member, node = f"{member}.{outer.attr.value}".lstrip("."), outer
        task.depends_on_a_worker = True
        with task.trying():
            if member == "retry" and isinstance(outer, cst.Call) and outer.func is node:
                retries.append(outer)
            elif member in _CONTEXT and not _is_assigned(node, outer):
                code = _CONTEXT[member].format(context)
                if " " in code and not isinstance(outer, _STATEMENT_LEVEL):
                    code = f"({code})"
                task.edits.append(Edit(source, node, _replacing(code)))
                needs_context = True
            else:
                forj_way = _FORJ_WAYS.get(member, "see what forj.Context has")
                raise task.inexact(node, f"{source.code(node)} has no exact counterpart", forj_way)

    def rewrite(node: cst.Parameters) -> cst.Parameters:
        first, *rest = node.params
        annotation = cst.Annotation(cst.parse_expression("forj.Context"))
        kept = [first.with_changes(name=cst.Name(context), annotation=annotation)]
        return node.with_changes(params=[*(kept if needs_context else []), *rest])

    task.edits.append(Edit(source, function.params, rewrite))
    return sorted(retries, key=source.site)


def _is_assigned(node: cst.CSTNode, outer: cst.CSTNode) -> bool:
    return isinstance(outer, cst.AssignTarget | cst.AugAssign) and outer.target is node


def _replacing(code: str) -> Callable[[cst.BaseExpression], cst.BaseExpression]:
    def replace(old: cst.BaseExpression) -> cst.BaseExpression:
        new = cst.parse_expression(code)
        return new.with_changes(lpar=old.lpar, rpar=old.rpar) if old.lpar else new

    return replace


def _own_nodes(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """What a block holds, outside the functions that it defines."""
    for child in node.children:
        if not isinstance(child, cst.FunctionDef | cst.Lambda):
            yield child
            yield from _own_nodes(child)
