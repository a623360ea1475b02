"""What reaches a task without calling it: its name in a string, its id, and Celery's own parts."""

import re
from collections.abc import Iterator

import libcst as cst
from libcst.helpers import get_full_name_for_node

from forj.codegen.celery.sources import Finding, Inexact, Source
from forj.codegen.celery.tasks import Task
from forj.codegen.diagnostics import Site

# What of Celery's is no part of any one task, with the forj way.
_IMPORTS = {
    "AsyncResult": "for a job that has moved, jobs.<job>.handle(id)",
    "current_task": "forj.current()",
    "signals": "@forj.on_dispatch, @forj.on_outcome, middleware and providers",
    "Task": "a function, with providers for what the class sets up",
}
# Settings and extensions, by how they are written.
_SETTINGS = {
    r"(?i)always_eager['\"\]]*\s*[=:](?!\s*False)": (
        "a job is not run eagerly",
        "in tests use the harness, and in development `forj dev`",
    ),
    r"(?i)serializer['\"\]]*\s*[=:]\s*['\"]pickle": (
        "a job's data is not pickled",
        "arguments are JSON of a declared type",
    ),
    r"['\"](django_celery_beat|redbeat)\b": (
        "a schedule that is kept in a database cannot be seen from here",
        "before you deploy, give each job that it names a schedule=",
    ),
}
_BY_ID = ("AsyncResult", "control.revoke", "control.terminate")
MENTION = r"AsyncResult|\.control\.|send_task|(?i:always_eager)|redbeat"


def find_names(source: Source, tasks: dict[str, Task], understood: set[cst.CSTNode]) -> None:
    """A task's name in a string may be `send_task`, a signature, or a test's patch."""
    paths = {str(task.symbol): task for task in tasks.values()} | tasks
    for node in source.nodes:
        if not isinstance(node, cst.SimpleString) or node in understood:
            continue
        text = _patched_path(source, node) or node.raw_value
        owner = text.rpartition(".")[0]
        # A test patches a task in the module that has imported it.
        spellings = (text, owner, source.symbol_named(text), source.symbol_named(owner))
        task = next((paths[str(each)] for each in spellings if each and str(each) in paths), None)
        if task and ("." in text or _is_sent_by_name(source, node)):
            with task.trying():
                forj_way = "dispatch it through the client; in a test, use the harness"
                raise Inexact(source, node, "it is named in a string", forj_way)


def _patched_path(source: Source, node: cst.SimpleString) -> str | None:
    """`shop.views.add`, for the string in `patch.object(views, "add")` or in a `setattr`."""
    match source.parent(source.parent(node)):
        case cst.Call(args=[first, second, *_]) if second.value is node:
            owner = source.symbol(first.value)
            return f"{owner}.{node.raw_value}" if owner and not owner.name else None
    return None


def _is_sent_by_name(source: Source, node: cst.CSTNode) -> bool:
    """A name of one word may be any text, so it counts only as an argument or a dict's value."""
    return isinstance(source.parent(node), cst.Arg | cst.DictElement)


def find_lookups(sources: list[Source], tasks: list[Task]) -> None:
    """Celery would say for ever that a job's id is pending. So a task whose id is known stays."""
    lookups = (
        source.site(call)
        for source in sources
        for call, name in _calls(source)
        if name.endswith(_BY_ID)
    )
    if lookup := next(lookups, None):
        problem = f"its id may reach {lookup.path}:{lookup.line}, which asks Celery about it"
        forj_way = "jobs.<job>.handle(id); move the task and that code together, by hand"
        for task in tasks:
            task.obstacles += (
                Finding(site, problem, forj_way, task.symbol.name) for site in task.known_ids
            )


def findings_in(source: Source) -> Iterator[Finding]:
    """What concerns no task in particular."""
    for node in source.nodes:
        if isinstance(node, cst.ImportFrom) and node.module and not node.relative:
            module = source.code(node.module)
            names = re.findall(r"\w+", source.code(node)) if re.match(r"celery\b", module) else []
            for name in filter(_IMPORTS.__contains__, names):
                problem = f"Celery's {name} does not apply to jobs"
                yield Finding(source.site(node), problem, _IMPORTS[name])
    for call, name in _calls(source):
        if name.endswith("send_task") and not (
            call.args and isinstance(call.args[0].value, cst.SimpleString)
        ):
            problem = "this sends a task whose name is not written here"
            yield Finding(
                source.site(call), problem, "if it can be one that has moved, dispatch it"
            )
    for number, line in enumerate(source.tree.code.split("\n"), 1):
        for pattern, (problem, forj_way) in _SETTINGS.items():
            if re.search(pattern, line.partition("#")[0]):
                yield Finding(Site(source.shown, number), problem, forj_way)


def _calls(source: Source) -> Iterator[tuple[cst.Call, str]]:
    for node in source.nodes:
        if isinstance(node, cst.Call):
            yield node, get_full_name_for_node(node.func) or ""
