"""Celery's retries as forj's.

Celery retries only when it is asked to, and forj after any exception. So a task that retries some
exceptions gets `permanent=(Exception,)`, and raises `forj.Retry` where Celery would have retried.
"""

from collections.abc import Sequence
from typing import Any

import libcst as cst

from forj.codegen.celery.settings import Written
from forj.codegen.celery.sources import within
from forj.codegen.celery.tasks import Edit, Task
from forj.codegen.literals import literal
from forj.core.bounds import MAX_RETRIES

# Celery's defaults.
_MAX_RETRIES, _DELAY, _BACKOFF_MAX = 3, 180, 600


def convert_retries(task: Task, calls: list[cst.Call]) -> None:
    """`calls` are those of `self.retry`."""
    caught, spared = _exceptions(task, "autoretry_for"), _exceptions(task, "dont_autoretry_for")
    kwargs = task.options.pop("retry_kwargs", None)
    automatic = _named(task, task.source.items(kwargs.node)) if kwargs else {}
    declared, delay = (
        task.options.pop("max_retries", None),
        task.take("default_retry_delay", _DELAY),
    )
    curve = task.take("retry_backoff"), task.take("retry_backoff_max", _BACKOFF_MAX)
    has_jitter = task.take("retry_jitter", True)
    asked = [_named(task, task.source.arguments(call), "exc") for call in calls]
    if not caught and not calls:
        if "max_retries" in task.source.code(task.function.body):  # which becomes ctx.retries
            _set_budget(task, [declared])
            task.job_options["permanent"] = ("(Exception,)", "autoretry_for")
        return

    ways = [*asked, automatic] if caught else asked
    _set_budget(task, [way.get("max_retries", declared) for way in ways])
    backoff = f"forj.Backoff({literal(delay)}, factor=1, jitter=0)"
    if caught and curve[0]:
        first = int(max(curve[0], 1))
        jitter = "" if has_jitter else ", jitter=0"
        backoff = f"forj.Backoff({min(first, int(curve[1]))}, maximum={int(curve[1])}{jitter})"
        if has_jitter:
            problem = "Celery's jitter shortens a retry's delay, down to nothing"
            task.differs(problem, "a delay is lengthened by up to 20%; see Backoff(jitter=)")
    elif caught and "countdown" in automatic:
        backoff = f"forj.Backoff({literal(automatic['countdown'].value)}, factor=1, jitter=0)"
    if caught:
        task.job_options["backoff"] = (backoff, "retry_backoff")
    for call, options in zip(calls, asked, strict=True):
        _convert_call(task, call, literal(delay), set(options))

    if caught and "Exception" in caught:
        if spared:
            task.job_options["permanent"] = (_tuple(spared), "dont_autoretry_for")
        return
    task.job_options["permanent"] = ("(Exception,)", "autoretry_for")
    if caught:
        task.depends_on_a_worker = True
        edit = Edit(task.source, task.function, lambda node: _retrying(node, caught, spared))
        task.edits.append(edit)


def _exceptions(task: Task, option: str) -> list[str]:
    written = task.options.pop(option, None)
    if written is None:
        return []
    nodes = (
        written.node.elements if isinstance(written.node, cst.Tuple | cst.List) else [written.node]
    )
    if not all(isinstance(node, cst.Element) for node in nodes):
        raise written.inexact(f"{option} is not written out", "list the exception classes here")
    return [task.source.code(node.value) for node in nodes if isinstance(node, cst.Element)]


def _named(task: Task, options: dict[str, cst.BaseExpression], *also: str) -> dict[str, Written]:
    """A retry's options. To Celery, one that is None has not been given."""
    for name, node in options.items():
        if name not in ("countdown", "max_retries", *also):
            problem = f"a retry with {name}= has no exact counterpart"
            raise task.inexact(node, problem, "forj.Retry takes a delay; or dispatch a new job")
    given = {name: node for name, node in options.items() if task.source.code(node) != "None"}
    return {name: Written(task.source, node) for name, node in given.items()}


def _set_budget(task: Task, budgets: list[Written | None]) -> None:
    values = {_MAX_RETRIES if budget is None else budget.value for budget in budgets}
    if len(values) > 1:
        problem = "its retries have different max_retries"
        raise task.inexact(task.decorator, problem, "a job has one retries=; compare ctx.attempt")
    (value,), written = values, budgets[0]
    code = str(_MAX_RETRIES) if written is None else task.source.code(written.node)
    if value is None:
        code = f"{MAX_RETRIES:_}"
        task.differs("Celery retries it without end", f"retries={code} is the most; or use Snooze")
    elif None in budgets:
        task.differs("Celery retries it 3 times by default, and forj never", "retries=3 keeps that")
    task.job_options["retries"] = (code, "max_retries")


def _convert_call(task: Task, call: cst.Call, delay: str, options: set[str]) -> None:
    """`self.retry()` raises, so it does the same with `raise` or `return` before it, or neither."""
    statement = task.source.parent(call)
    if not isinstance(statement, cst.Raise | cst.Return | cst.Expr):
        raise task.inexact(call, "its retry is part of an expression", "write `raise forj.Retry()`")

    def rewrite(old: Any) -> cst.Raise:
        called: Any = old.exc if isinstance(old, cst.Raise) else old.value
        given = {argument.keyword.value: argument.value for argument in called.args}
        equals = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
        countdown = given["countdown"] if "countdown" in options else cst.parse_expression(delay)
        after = cst.Arg(countdown, cst.Name("after"), equals)
        cause = cst.From(given["exc"]) if "exc" in options else getattr(old, "cause", None)
        retry = cst.Call(cst.parse_expression("forj.Retry"), [after])
        return cst.Raise(retry, cause, semicolon=old.semicolon)

    task.edits.append(Edit(task.source, statement, rewrite))


def _retrying(function: cst.FunctionDef, caught: list[str], spared: list[str]) -> cst.FunctionDef:
    """Put the body, but not its docstring, in a `try` that turns these exceptions into retries."""
    body: Any = function.body
    if isinstance(body, cst.SimpleStatementSuite):
        body = cst.IndentedBlock([cst.SimpleStatementLine(body.body)])
    start = 0 if function.get_docstring() is None else 1
    handlers = []
    if spared:
        handlers.append(_handler(spared, None, "raise"))
    # `except ... as error` would hide a global of that name from the whole function.
    used = {node.value for node in within(body) if isinstance(node, cst.Name)}
    used.update(name.partition(".")[0] for name in (*caught, *spared))
    error = "retried_error" if "error" in used else "error"
    handlers.append(_handler(caught, error, f"raise forj.Retry() from {error}"))
    guarded = cst.Try(cst.IndentedBlock(body.body[start:]), handlers)
    return function.with_changes(body=body.with_changes(body=[*body.body[:start], guarded]))


def _handler(types: Sequence[str], name: str | None, statement: str) -> cst.ExceptHandler:
    return cst.ExceptHandler(
        cst.IndentedBlock([cst.parse_statement(statement)]),
        cst.parse_expression(types[0] if len(types) == 1 else _tuple(types)),
        cst.AsName(cst.Name(name)) if name else None,
    )


def _tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
