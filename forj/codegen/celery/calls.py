"""Every use of a task: `delay` and `apply_async` become dispatches, and most others keep it."""

from collections.abc import Iterator, Mapping
from functools import partial

import libcst as cst
from libcst.helpers import get_full_name_for_node

from forj.codegen.celery.options import FORJ_WAYS, NO_FORJ_WAY, check_expires
from forj.codegen.celery.settings import Written
from forj.codegen.celery.sources import Finding, Inexact, Source, within
from forj.codegen.celery.tasks import Edit, Task
from forj.codegen.celery.values import check_arguments
from forj.codegen.resolve.symbols import Symbol

_CANVAS = "jobs.chain(...) or jobs.batch(...), of steps such as jobs.<job>.step(...)"
_MEMBERS = {
    **dict.fromkeys(("s", "si", "signature", "subtask", "map", "starmap", "chunks"), _CANVAS),
    "apply": "call the function, or in a test use the harness",
    "run": "call the function",
    "AsyncResult": "jobs.<job>.handle(id)",
    "retry": "raise forj.Retry",
}
_SENDING = ("delay", "apply_async", "delay_on_commit", "apply_async_on_commit")
MENTION = rf"\.(?:{'|'.join(_SENDING)})\b"
_OPTIONS = {"countdown": "delay", "eta": "at", "task_id": "id", "expires": "expires"}
_HANDLE = "a handle has id, result(), status(), progress() and cancel()"
_EQUALS = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def client_name(source: Source) -> str:
    return existing_client(source) or source.free_name("jobs")


def existing_client(source: Source) -> str | None:
    """The client that an earlier run has added, unless a function hides it."""
    for name in ("jobs", "forj_jobs"):
        if source.mentions(rf"(?m)^{name} = SyncJobs\(\)") and source.assignments_of(name) == 1:
            return name
    return None


def on_commit_name(source: Source) -> str:
    is_imported = source.mentions(r"(?m)^from forj\.integrations\.django import on_commit\s*$")
    if is_imported and source.assignments_of("on_commit") == 1:
        return "on_commit"
    return source.free_name("on_commit")


def convert_uses(source: Source, tasks: dict[Symbol | None, Task]) -> Iterator[Finding]:
    """Yields what concerns no task in particular."""
    for node in source.nodes:
        if not isinstance(node, cst.Name | cst.Attribute) or not _is_read(source, node):
            continue
        if task := tasks.get(source.symbol(node)):
            with task.trying():
                _convert_use(source, node, task)
        elif isinstance(node, cst.Attribute) and node.attr.value in _SENDING:
            is_called = isinstance(source.parent(node), cst.Call)
            if is_called and source.symbol(node.value) not in tasks:
                problem = f"{source.code(node.value)} is none of the tasks that were found"
                yield Finding(
                    source.site(node), problem, "if it can be one that has moved, dispatch it"
                )


def _is_read(source: Source, node: cst.Name | cst.Attribute) -> bool:
    if isinstance(node, cst.Name) and not source.is_variable(node):
        return False
    outer = source.parent(node)
    while isinstance(outer, cst.Attribute):
        outer = source.parent(outer)
    is_definition = isinstance(outer, cst.FunctionDef) and outer.name is node
    return not (is_definition or isinstance(outer, cst.ImportAlias | cst.ImportFrom | cst.AsName))


def _convert_use(source: Source, node: cst.BaseExpression, task: Task) -> None:
    member = source.parent(node)
    if isinstance(member, cst.Call) and member.func is node:
        if task.depends_on_a_worker:
            problem = "it is called directly, where Celery would pass self and not retry"
            raise Inexact(source, node, problem, "move its work to a function that both call")
        return
    if not isinstance(member, cst.Attribute):
        raise Inexact(source, node, "it is used as a value", "pass jobs.<job> around instead")
    method, call = member.attr.value, source.parent(member)
    if method not in _SENDING:
        forj_way = _MEMBERS.get(method, NO_FORJ_WAY)
        what = "is part of a canvas" if forj_way == _CANVAS else "has no exact counterpart"
        raise Inexact(source, member, f"{source.code(member)} {what}", forj_way)
    job = f"{client_name(source)}.{task.attribute}"
    task.callers.setdefault(source, set())
    if isinstance(call, cst.Call) and call.func is member:
        _convert_call(source, call, method, job, task)
    elif method == "delay" and _is_partial_on_commit(source, call):
        check_arguments(source, cst.ensure_type(source.parent(call), cst.Call).args[1:], task)
        task.edits.append(Edit(source, member, lambda _: cst.parse_expression(f"{job}.dispatch")))
        _note_commit(source, member, task)
    else:
        problem = f"{source.code(member)} is used as a value"
        raise Inexact(source, member, problem, "pass jobs.<job>.dispatch around instead")


def _convert_call(source: Source, call: cst.Call, method: str, job: str, task: Task) -> None:
    if method.startswith("apply_async"):
        _check_options(source, call, task, is_step=method.endswith("on_commit"))
    check_arguments(
        source, _split(call)[0] if method.startswith("apply_async") else call.args, task
    )
    on_commit = on_commit_name(source) if method.endswith("on_commit") else None
    if on_commit:
        task.callers[source].add("on_commit")
        problem = "a dispatch on commit needs forj's outbox table"
        forj_way = 'add "forj.integrations.django" to INSTALLED_APPS, and run `manage.py migrate`'
        task.differences.append(Finding(source.site(call), problem, forj_way))
    else:
        _convert_result(source, call, task)
    parameters = {
        node.name.value for node in within(task.function.params) if isinstance(node, cst.Param)
    }

    def rewrite(old: cst.Call) -> cst.Call:
        target: cst.BaseExpression = cst.parse_expression(job)
        new = old
        if method.startswith("apply_async"):
            arguments, options = _split(old)
            if parameters & {option.keyword.value for option in options if option.keyword}:
                target, options = cst.Call(cst.Attribute(target, cst.Name("options")), options), []
            new = _with_arguments(old, arguments + options)
        new = new.with_changes(
            func=cst.Attribute(target, cst.Name("step" if on_commit else "dispatch"))
        )
        return cst.Call(cst.Name(on_commit), [cst.Arg(new)]) if on_commit else new

    task.edits.append(Edit(source, call, rewrite))


def _check_options(source: Source, call: cst.Call, task: Task, *, is_step: bool) -> None:
    options = source.arguments(call, "args", "kwargs")
    _check_expiry(source, options, task)
    for name, node in options.items():
        is_own_queue = name == "queue" and source.constant(node) == task.queue
        if name == "eta":
            problem = "Celery takes a time with no zone to be in its own"
            task.differences.append(
                Finding(source.site(node), problem, "at= needs an aware datetime")
            )
        if name == "task_id":
            task.known_ids.append(source.site(node))
            problem = "Celery runs a task again when its id is sent again"
            forj_way = "a dispatch does nothing while a job with that id is stored"
            task.differences.append(Finding(source.site(node), problem, forj_way))
        if (name not in ("args", "kwargs", *_OPTIONS) and not is_own_queue) or (
            is_step and name == "task_id"
        ):
            problem = f"the option {name} has no exact counterpart"
            raise Inexact(source, node, problem, FORJ_WAYS.get(name, NO_FORJ_WAY))


def _check_expiry(source: Source, options: Mapping[str, cst.BaseExpression], task: Task) -> None:
    given = {name: node for name, node in options.items() if source.code(node) != "None"}
    is_declared = "expires" in task.job_options
    if "expires" in given:
        check_expires(task, Written(source, given["expires"]))
    elif is_declared and "expires" in options:
        problem = "expires=None lifts the task's own expiry"
        raise Inexact(source, options["expires"], problem, "give expires= at the other dispatches")
    delay = given.get("countdown") or given.get("eta")
    if delay and (is_declared or "expires" in given):
        problem = "Celery counts expires from the dispatch, and so includes this delay"
        forj_way = "expires= counts from when the job falls due, so subtract the delay"
        raise Inexact(source, delay, problem, forj_way)


def _split(call: cst.Call) -> tuple[list[cst.Arg], list[cst.Arg]]:
    """The task's arguments in a call of `apply_async`, and forj's options."""
    positional, keywords, options = [], [], []
    for index, argument in enumerate(call.args):
        name = argument.keyword.value if argument.keyword else ("args", "kwargs")[index]
        value = argument.value
        if isinstance(value, cst.Name) and value.value == "None":
            continue
        if name in _OPTIONS:
            options.append(cst.Arg(value, cst.Name(_OPTIONS[name]), _EQUALS))
        elif name == "args" and isinstance(value, cst.Tuple | cst.List):
            for item in value.elements:
                positional.append(
                    cst.Arg(item.value, star="" if isinstance(item, cst.Element) else "*")
                )
        elif name == "args":
            positional.append(cst.Arg(value, star="*"))
        elif name == "kwargs":
            keywords += _keywords(value)
    return positional + keywords, options


def _keywords(value: cst.BaseExpression) -> list[cst.Arg]:
    keywords = []
    for item in value.elements if isinstance(value, cst.Dict) else [value]:
        key = item.key if isinstance(item, cst.DictElement) else None
        name = key.evaluated_value if isinstance(key, cst.SimpleString) else None
        if (
            not isinstance(item, cst.DictElement)
            or not isinstance(name, str)
            or not name.isidentifier()
        ):
            return [cst.Arg(value, star="**")]
        keywords.append(cst.Arg(item.value, cst.Name(name), _EQUALS))
    return keywords


def _with_arguments(call: cst.Call, arguments: list[cst.Arg]) -> cst.Call:
    """If the call spans lines, each argument gets one. Its comments go above the first."""
    opening = call.whitespace_before_args
    if not isinstance(opening, cst.ParenthesizedWhitespace) or not arguments:
        return call.with_changes(args=arguments)
    kept = {id(node) for argument in arguments for node in within(argument)}
    comments = (n for each in call.args for n in within(each) if isinstance(n, cst.Comment))
    lines = [
        cst.EmptyLine(whitespace=opening.last_line, comment=n)
        for n in comments
        if id(n) not in kept
    ]
    between = cst.ParenthesizedWhitespace(indent=True, last_line=opening.last_line)
    margin = opening.last_line.value[:-4] if opening.last_line.value else ""
    closing = between.with_changes(last_line=cst.SimpleWhitespace(margin))
    breaks = [between] * (len(arguments) - 1) + [closing]
    return call.with_changes(
        whitespace_before_args=opening.with_changes(empty_lines=[*opening.empty_lines, *lines]),
        args=[
            argument.with_changes(comma=cst.Comma(whitespace_after=after))
            for argument, after in zip(arguments, breaks, strict=True)
        ],
    )


def _convert_result(source: Source, call: cst.Call, task: Task) -> None:
    """An `AsyncResult` becomes a handle, if all that is done with it can be seen from here."""
    outer = source.parent(call)
    if isinstance(outer, cst.Lambda) and _is_given_to_on_commit(source, outer):
        _note_commit(source, call, task)
        return
    uses: list[cst.CSTNode] = [call]
    match outer:
        case cst.Expr():
            return
        case cst.Assign(targets=[cst.AssignTarget(target=cst.Name() as variable)]):
            scope = source.scope(variable)
            assignments = list(scope[variable.value]) if scope else []
            if len(assignments) == 1:
                uses = [access.node for access in assignments[0].references]
    for use in uses:
        member = source.parent(use)
        name = member.attr.value if isinstance(member, cst.Attribute) else None
        called = source.parent(member)
        if name == "get" and isinstance(called, cst.Call):
            if source.arguments(called, "timeout").keys() - {"timeout"}:
                raise Inexact(source, called, "get() has more than a timeout", _HANDLE)
            problem = "get() raises the task's own exception"
            if _is_caught_by_type(source, called):
                raise Inexact(
                    source, called, f"{problem}, which is caught here", "catch forj.JobFailed"
                )
            task.differences.append(
                Finding(source.site(called), problem, "result() raises forj.JobFailed")
            )
        elif name not in ("id", "task_id"):
            raise Inexact(
                source, use, "its AsyncResult is used for more than id and get()", _HANDLE
            )
        else:
            task.known_ids.append(source.site(use))
        new = cst.Name("result" if name == "get" else "id")
        task.edits.append(Edit(source, member, partial(cst.Attribute.with_changes, attr=new)))


def _is_caught_by_type(source: Source, node: cst.CSTNode) -> bool:
    while not isinstance(node, cst.FunctionDef | cst.Module):
        outer = source.parent(node)
        handlers = outer.handlers if isinstance(outer, cst.Try) and outer.body is node else ()
        if any(each.type and source.code(each.type) != "Exception" for each in handlers):
            return True
        node = outer
    return False


def _is_given_to_on_commit(source: Source, node: cst.CSTNode) -> bool:
    argument = source.parent(node)
    call = source.parent(argument)
    name = get_full_name_for_node(call.func) if isinstance(call, cst.Call) else None
    return isinstance(argument, cst.Arg) and (name or "").endswith("on_commit")


def _is_partial_on_commit(source: Source, argument: cst.CSTNode) -> bool:
    call = source.parent(argument)
    is_partial = isinstance(call, cst.Call) and str(source.symbol(call.func)) == "functools.partial"
    return is_partial and _is_given_to_on_commit(source, call)


def _note_commit(source: Source, node: cst.CSTNode, task: Task) -> None:
    problem = "as before, a crash just after the commit loses this job"
    task.differences.append(
        Finding(source.site(node), problem, "on_commit(jobs.<job>.step(...)) does not")
    )
