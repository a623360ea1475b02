"""Finds the tasks, and holds what is decided about each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import libcst as cst

from forj.codegen.celery.settings import Written
from forj.codegen.celery.sources import Finding, Inexact, Source
from forj.codegen.diagnostics import Site
from forj.codegen.resolve.symbols import Symbol
from forj.codegen.scan.options import is_job_name
from forj.core.manifest import attribute_of


class Edit(NamedTuple):
    """`make` takes the node, with the edits inside it done, and returns what replaces it."""

    source: Source
    node: cst.CSTNode
    make: Callable[[Any], Any]


@dataclass(eq=False)
class Task:
    source: Source
    function: cst.FunctionDef
    decorator: cst.Decorator
    options: dict[str, Written] = field(default_factory=dict)  # those that nothing has dealt with
    celery_name: str = ""
    job_name: str = ""
    queue: str = "default"
    # The new decorator's options as code, each with the old option whose comments it takes.
    job_options: dict[str, tuple[str, str]] = field(default_factory=dict)
    schedules: list[str] = field(default_factory=list)  # as code
    comments: list[str] = field(default_factory=list)  # of its entries in the beat schedule
    is_bound: bool = False  # whether its first parameter is the task itself
    depends_on_a_worker: bool = False  # if so, a direct call would no longer do the same
    known_ids: list[Site] = field(default_factory=list)  # where a caller reads or chooses an id
    edits: list[Edit] = field(default_factory=list)
    callers: dict[Source, set[str]] = field(default_factory=dict)  # and the names that each needs
    obstacles: list[Finding] = field(default_factory=list)  # with any, it stays
    differences: list[Finding] = field(default_factory=list)  # which hold only if it moves

    @property
    def symbol(self) -> Symbol:
        return Symbol(self.source.name, self.function.name.value)

    @property
    def attribute(self) -> str:
        return attribute_of(self.job_name)

    @contextmanager
    def trying(self) -> Iterator[None]:
        """If the block raises `Inexact`, the task stays. The search for reasons goes on."""
        try:
            yield
        except Inexact as inexact:
            self.obstacles.append(inexact.finding._replace(task=self.function.name.value))

    def inexact(self, node: cst.CSTNode, problem: str, forj_way: str) -> Inexact:
        return Inexact(self.source, node, problem, forj_way)

    def differs(self, problem: str, forj_way: str) -> None:
        self.differences.append(Finding(self.source.site(self.decorator), problem, forj_way))

    def take(self, option: str, default: Any = None) -> Any:
        """The value of a constant option, which then counts as dealt with."""
        written = self.options.pop(option, None)
        return written.value if written else default


def find_tasks(sources: list[Source], apps: set[Symbol | None]) -> Iterator[Task]:
    """`apps` are the variables that hold a `Celery`."""
    for source in sources:
        for function in source.nodes:
            if not isinstance(function, cst.FunctionDef):
                continue
            for decorator in function.decorators:
                written = decorator.decorator
                callee = written.func if isinstance(written, cst.Call) else written
                is_shared = source.celery_name(callee) == "shared_task"
                match callee:
                    case cst.Attribute(value=app, attr=cst.Name("task")):
                        is_celerys = source.symbol(app) in apps or bool(source.celery_name(app))
                    case _ if is_shared:
                        is_celerys = True
                    case _:
                        continue
                yield _read(Task(source, function, decorator), is_celerys)


def find_apps(sources: list[Source]) -> set[Symbol | None]:
    apps = set()
    for source in sources:
        for node in source.nodes:
            match node:
                case (
                    cst.Assign(
                        targets=[cst.AssignTarget(target=target)], value=cst.Call(func=maker)
                    )
                    | cst.AnnAssign(target=target, value=cst.Call(func=maker))
                ) if source.celery_name(maker) == "Celery":
                    apps.add(source.symbol(target))
    return apps - {None}


def _read(task: Task, is_celerys: bool) -> Task:
    source, written = task.source, task.decorator.decorator
    task.celery_name = str(task.symbol)
    with task.trying():
        if not is_celerys:
            problem = "its app is not assigned from Celery(...), so its settings are unknown"
            raise task.inexact(task.decorator, problem, "if it is Celery's, write @shared_task")
    with task.trying():
        if isinstance(written, cst.Call):
            options = source.arguments(written).items()
            task.options = {name: Written(source, node) for name, node in options}
        task.celery_name = task.take("name") or task.celery_name
    return task


def name_jobs(tasks: list[Task], taken: set[str]) -> None:
    """Keep a name that was chosen; else `billing:charge` for `shop.billing.tasks.charge`.

    `taken` has the client attributes of the jobs that the project already has.
    """
    for task in sorted(tasks, key=lambda task: task.celery_name == str(task.symbol)):
        words = [word for word in task.source.name.split(".") if word != "tasks"] or ["tasks"]
        names = [f"{words[-1]}:{task.symbol.name}", str(task.symbol)]
        if task.celery_name != str(task.symbol):
            names.insert(0, task.celery_name)
        free = (n for n in names if is_job_name(n) and attribute_of(n).lower() not in taken)
        task.job_name = next(free, "")
        taken.add(task.attribute.lower())
        with task.trying():
            if not task.job_name:
                raise task.inexact(
                    task.decorator, "it has no usable name", 'give it name="group:name"'
                )
