"""A task's queue, time limit, rate limit and expiry; and the decorator that replaces Celery's."""

import re
from fnmatch import fnmatchcase

import libcst as cst

from forj.codegen.celery.settings import Settings, Written
from forj.codegen.celery.sources import Finding, Inexact, comments_in
from forj.codegen.celery.tasks import Edit, Task
from forj.codegen.config.project import NAME, NAME_RULE
from forj.codegen.emit.layout import WIDTH
from forj.codegen.literals import literal

# forj always acknowledges late, tracks a start, keeps a result and checks arguments.
_NEEDLESS = (
    "acks_late acks_on_failure_or_timeout ignore_result reject_on_worker_lost send_events "
    "store_errors_even_if_ignored track_started trail typing"
)
FORJ_WAYS = {
    "base": "a provider for what the class sets up, and @forj.on_outcome for its callbacks",
    "task_cls": "a provider for what the class sets up, and @forj.on_outcome for its callbacks",
    "link": "jobs.chain(first).then(second)",
    "link_error": "on_failure=, of a chain or a batch",
    "priority": "priority=, from 0 (first) to 99; in Celery the order depends on the broker",
    "task_default_priority": "priority=, from 0 (first) to 99",
    "queue": "a job's queue is part of its declaration",
    "serializer": "arguments are JSON of a declared type",
    "task_annotations": "put the options in the decorator, or in a functools.partial preset",
}
NO_FORJ_WAY = "remove it, or see the table in the manual's page on Celery"


def convert_options(task: Task, settings: Settings) -> None:
    for convert in (_queue, _time_limit, _rate_limit, _expires):
        with task.trying():
            convert(task, settings)
    for name in _NEEDLESS.split():
        task.options.pop(name, None)
    with task.trying():
        if "serializer" in task.options and task.options["serializer"].value == "json":
            del task.options["serializer"]
    unknown = list(task.options.items())
    for name in ("task_annotations", "task_cls", "task_default_priority"):
        unknown += [(name, written) for written in settings.written[name]]
    for name, written in unknown:
        with task.trying():
            raise written.inexact(
                f"{name} has no exact counterpart", FORJ_WAYS.get(name, NO_FORJ_WAY)
            )
    task.edits.append(Edit(task.source, task.decorator, lambda node: _decorator(task, node)))


def _queue(task: Task, settings: Settings) -> None:
    written = task.options.pop("queue", None) or _route(task, settings)
    written = written or settings.get("task_default_queue")
    if written is None or written.value in ("celery", "default"):
        return
    if not isinstance(written.value, str) or not NAME.fullmatch(written.value):
        raise written.inexact(f"{written.value!r} cannot be a queue's name", NAME_RULE)
    task.queue = written.value
    task.job_options["queue"] = (_code(task, written), "queue")


def _route(task: Task, settings: Settings) -> Written | None:
    """An exact name comes first, and then the first pattern that matches."""
    table = settings.get("task_routes")
    routes = table.source.items(table.node) if table else {}
    matches = (name for name in routes if fnmatchcase(task.celery_name, str(name)))
    name = task.celery_name if task.celery_name in routes else next(matches, None)
    if table is None or name is None:
        return None
    route = routes[name]
    options = table.source.items(route) if isinstance(route, cst.Dict) else {"queue": route}
    if options.keys() != {"queue"}:
        raise Written(table.source, route).inexact(
            "its route is not just a queue", FORJ_WAYS["queue"]
        )
    return Written(table.source, options["queue"])


def _time_limit(task: Task, settings: Settings) -> None:
    limits = []
    for name in ("time_limit", "soft_time_limit"):
        written = task.options.pop(name, None) or settings.get(f"task_{name}")
        if written and written.value is None:  # which leaves it to the setting
            written = settings.get(f"task_{name}")
        if written and written.value:
            limits.append((written.value, _code(task, written), name))
    if not limits:
        task.job_options["timeout"] = ("0", "")
        problem = "Celery sets no time limit by default, and forj sets 60 s"
        task.differs(problem, "timeout=0 keeps that; a real limit is safer")
        return
    task.job_options["timeout"] = min(limits)[1:]
    problem = "at its time limit, Celery interrupts a task or kills its process"
    task.differs(problem, "the attempt fails, and a `def` handler must stop when ctx.cancelled")


def _rate_limit(task: Task, settings: Settings) -> None:
    written = task.options.pop("rate_limit", None) or settings.get("task_default_rate_limit")
    if written is None or not written.value:
        return
    rate = re.fullmatch(r"([1-9][0-9]{0,5})(?:/([smh]))?", str(written.value))
    if rate is None:
        raise written.inexact("its rate limit is no whole number", "forj.Rate(key, 1, per=...)")
    code = f'(forj.Rate({literal(task.job_name)}, {rate[1]}, per="1{rate[2] or "s"}"),)'
    task.job_options["limits"] = (code, "rate_limit")
    problem = "Celery's rate limit holds for each worker"
    task.differs(problem, "forj.Rate holds for all of them together, so you may want to raise it")


def _expires(task: Task, settings: Settings) -> None:
    written = task.options.pop("expires", None)
    if written is not None and written.value is not None:
        check_expires(task, written)
        task.job_options["expires"] = (_code(task, written), "expires")


def check_expires(task: Task, written: Written) -> None:
    """Celery also takes a datetime, so only a constant is sure to be seconds."""
    forj_way = "expires= takes a duration, which counts from when the job falls due"
    try:
        seconds = written.value
    except Inexact:
        seconds = None
    if type(seconds) not in (int, float) or seconds < 0.001:
        raise written.inexact("expires is no constant number of seconds above 0", forj_way)
    problem = "Celery also drops a retry that comes after the task's expiry"
    forj_way = "a job that has started in time never expires"
    task.differences.append(Finding(written.source.site(written.node), problem, forj_way))


def _code(task: Task, written: Written) -> str:
    """As it is written, if that is in the task's own file."""
    return (
        task.source.code(written.node) if written.source is task.source else literal(written.value)
    )


def _decorator(task: Task, old: cst.Decorator) -> cst.Decorator:
    """An option's comments stay beside the option that replaces it."""
    call = old.decorator
    comments: dict[str, list[str]] = {}
    if isinstance(call, cst.Call):
        comments["("] = comments_in(call.whitespace_before_args)
        comments |= {arg.keyword.value: comments_in(arg) for arg in call.args if arg.keyword}
    order = ["queue", "retries", "backoff", "timeout", "permanent", "expires", "limits", "schedule"]
    arguments = [(literal(task.job_name), "name")]
    for option in sorted(task.job_options, key=order.index):
        code, origin = task.job_options[option]
        arguments.append((f"{option}={code}", origin))
    text = f"forj.job({', '.join(code for code, _ in arguments)})"
    comments["schedule"] = task.comments
    if any(comments.values()) or len(text) >= WIDTH or "\n" in text:
        lines = comments.pop("(", [])
        for code, origin in arguments:
            own = comments.pop(origin, [])
            if origin == "schedule":
                lines += [*own, f"{code},"]
            else:
                lines += ["  ".join([f"{code},", *own[:1]]), *own[1:]]
        lines += [comment for each in comments.values() for comment in each]
        tree = task.source.tree
        inner = "".join(f"{tree.default_indent}{line}\n" for line in lines)
        text = f"forj.job(\n{inner})".replace("\n", tree.default_newline)
    return old.with_changes(
        decorator=cst.parse_expression(text, task.source.tree.config_for_parsing)
    )
