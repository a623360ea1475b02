"""Plans the move from end to end, and applies the edits of the tasks that can move."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeGuard

import libcst as cst
from libcst.codemod import CodemodContext
from libcst.codemod.visitors import AddImportsVisitor, RemoveImportsVisitor
from libcst.helpers import get_absolute_module_from_package_for_import

from forj.codegen.celery import calls, elsewhere, settings
from forj.codegen.celery.beat import convert_schedule
from forj.codegen.celery.bodies import convert_function
from forj.codegen.celery.options import convert_options
from forj.codegen.celery.retries import convert_retries
from forj.codegen.celery.sources import Finding, Source, comments_in, project_files, within
from forj.codegen.celery.tasks import Edit, Task, find_apps, find_tasks, name_jobs
from forj.codegen.config.project import Project, find_package
from forj.codegen.diagnostics import Site
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.core.errors import ConfigError
from forj.core.manifest import attribute_of


@dataclass(frozen=True)
class Move:
    """What would be written, and what was not carried over."""

    files: dict[Path, tuple[cst.Module, cst.Module]]  # before and after
    moved: list[Task]
    left: list[Task]
    findings: list[Finding]


def plan_move(project: Project, packages: Sequence[str], wiring: str) -> Move:
    """Tasks come from `packages`. Their settings and callers may be anywhere in the project."""
    for package in packages:
        if find_package(project.root, package) is None:
            raise ConfigError(f"there is no package {package} in {project.root}, or in its src/")
    resolver = Resolver(project)
    every = [Source(project, resolver, path) for path in project_files(project)]
    findings: list[Finding] = []
    signs = rf"(?i:celery)|\.task\b|_task\b|{settings.MENTION}|{elsewhere.MENTION}"
    about_celery = _parsed(every, signs, findings)
    prefixes = tuple(f"{package}." for package in packages)
    inside = [source for source in about_celery if f"{source.name}.".startswith(prefixes)]
    tasks = list(find_tasks(inside, find_apps(about_celery)))
    declared = (re.findall(rb"job\(\s*[\"']([^\"']+)", source.data) for source in every)
    name_jobs(
        tasks, {attribute_of(n.decode(errors="replace")).lower() for each in declared for n in each}
    )

    configured = settings.Settings(about_celery)
    for task in tasks:
        retry_calls = convert_function(task)
        with task.trying():
            convert_retries(task, retry_calls)
        convert_options(task, configured)
    by_name = {task.celery_name: task for task in tasks}
    understood = _naming_tasks(tasks, configured)
    findings += convert_schedule(configured, by_name, understood)

    words = [word for task in tasks for word in (task.symbol.name, task.celery_name)]
    mention = "|".join([calls.MENTION, *(rf"\b{re.escape(word)}\b" for word in words)])
    by_symbol: dict[Symbol | None, Task] = {task.symbol: task for task in tasks}
    users = _parsed(every, mention, findings, tasks)
    for source in users:
        findings += calls.convert_uses(source, by_symbol)
        elsewhere.find_names(source, by_name, understood)
    elsewhere.find_lookups(about_celery, tasks)
    findings += (finding for source in about_celery for finding in elsewhere.findings_in(source))

    moved = [task for task in tasks if not task.obstacles]
    findings += (each for task in tasks for each in task.obstacles or task.differences)
    edited = dict.fromkeys(edit.source for task in moved for edit in task.edits)
    exported = {name for source in users for name in _imported_from(source)}
    files = {each.path: (each.tree, _rewritten(each, moved, wiring, exported)) for each in edited}
    left = [task for task in tasks if task.obstacles]
    return Move(files, moved, left, sorted(set(findings), key=lambda each: (each.site, str(each))))


def _parsed(
    sources: list[Source], pattern: str, findings: list[Finding], tasks: Sequence[Task] = ()
) -> list[Source]:
    """Those that match. One that cannot be parsed keeps the tasks that it may use."""
    parsed = []
    for source in filter(lambda source: source.mentions(pattern), sources):
        try:
            source.tree  # noqa: B018
        except (cst.ParserSyntaxError, SyntaxError, UnicodeError, RecursionError) as error:
            site = Site(source.shown, getattr(error, "raw_line", 1))
            findings.append(Finding(site, "this file cannot be parsed", "correct it, or delete it"))
            for task in tasks:
                if source.mentions(rf"\b{task.symbol.name}\b"):
                    problem = "a file that cannot be parsed may use it"
                    task.obstacles.append(Finding(site, problem, "correct it", task.symbol.name))
        else:
            parsed.append(source)
    return parsed


def _naming_tasks(tasks: list[Task], configured: settings.Settings) -> set[cst.CSTNode]:
    """The nodes that name a task, and do no harm once it has moved."""
    places = [task.decorator for task in tasks] + [
        each.node for each in configured.written["task_routes"]
    ]
    return {node for place in places for node in within(place)}


def _imported_from(source: Source) -> Iterator[tuple[str, str]]:
    """Each module that a file imports from, with the name that it takes."""
    for node in source.nodes:
        if isinstance(node, cst.ImportFrom) and not isinstance(node.names, cst.ImportStar):
            module = get_absolute_module_from_package_for_import(source.package, node) or ""
            yield from ((module, alias.evaluated_name) for alias in node.names)


class _Editor(cst.CSTTransformer):
    """Applies edits. A comment that one of them drops goes above its statement."""

    def __init__(self, edits: list[Edit], carried: list[str]) -> None:
        """`carried` are the comments that go to another file."""
        self._edits = defaultdict(list)
        for edit in edits:
            self._edits[edit.node].append(edit.make)
        self._carried = Counter(carried)
        self._dropped: list[Counter[str]] = []  # for each statement that is open

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.BaseStatement):
            self._dropped.append(Counter())
        return True

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        for make in self._edits.get(original_node, ()):
            before = Counter(comments_in(updated_node))
            updated_node = make(updated_node)
            self._dropped[-1] += before - Counter(comments_in(updated_node)) - self._carried
        if isinstance(original_node, cst.BaseStatement):
            return _below(self._dropped.pop().elements(), updated_node)
        return updated_node


def _below(comments: Iterable[str], statement: Any) -> Any:
    lines = [cst.EmptyLine(comment=cst.Comment(comment)) for comment in comments]
    return statement.with_changes(leading_lines=[*statement.leading_lines, *lines])


class _ImportRemover(RemoveImportsVisitor):
    """Leaves an import that has a comment beside or above it, which would go with it."""

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> cst.SimpleStatementLine:
        is_whole = comments_in(updated_node) == comments_in(original_node) and updated_node.body
        return updated_node if is_whole or not comments_in(original_node) else original_node


def _rewritten(
    source: Source, moved: list[Task], wiring: str, exported: set[tuple[str, str]]
) -> cst.Module:
    edits = [edit for task in moved for edit in task.edits if edit.source is source]
    tree = source.tree.visit(_Editor(edits, [each for task in moved for each in task.comments]))
    context = CodemodContext(full_module_name=source.name, full_package_name=source.package)
    if any(task.source is source for task in moved):
        tree = _with_forj(tree)
    needs = [task.callers[source] for task in moved if source in task.callers]
    needs_client = bool(needs) and not calls.existing_client(source)
    if needs_client:
        AddImportsVisitor.add_needed_import(context, wiring, "SyncJobs")
    if any("on_commit" in names for names in needs):
        name = calls.on_commit_name(source)
        alias = None if name == "on_commit" else name
        AddImportsVisitor.add_needed_import(context, "forj.integrations.django", "on_commit", alias)
    tree = AddImportsVisitor(context).transform_module(tree)
    if needs_client:
        tree = _with_client(tree, calls.client_name(source))
    for node in _spent_imports(source, moved, exported):
        RemoveImportsVisitor.remove_unused_import_by_node(context, node)
    return _ImportRemover(context).transform_module(tree)


def _spent_imports(
    source: Source, moved: list[Task], exported: set[tuple[str, str]]
) -> Iterator[cst.ImportFrom]:
    """The imports that the edits may have left unused, and that no other module takes."""
    edited = {
        id(edit.node): edit.node for task in moved for edit in task.edits if edit.source is source
    }
    names = {n.value for node in edited.values() for n in within(node) if isinstance(n, cst.Name)}
    for node in source.nodes:
        if not isinstance(node, cst.ImportFrom) or isinstance(node.names, cst.ImportStar):
            continue
        for alias in node.names:
            name = alias.evaluated_alias or alias.evaluated_name
            if (
                name in names
                and (source.name, name) not in exported
                and source.path.stem != "__init__"
            ):
                yield node.with_changes(names=[alias])


def _with_forj(tree: cst.Module) -> cst.Module:
    """Add `import forj` beside Celery's import, or else below the imports."""
    body = list(tree.body)
    head = list(takewhile(lambda each: not isinstance(each, cst.FunctionDef), body))
    imports = {
        i: tree.code_for_node(each.body[0]) for i, each in enumerate(head) if _is_import(each)
    }
    if "import forj" in imports.values():
        return tree
    celerys = (i for i, code in imports.items() if re.match(r"(from|import) celery\b", code))
    index = next(celerys, max(imports, default=int(tree.get_docstring() is not None) - 1))
    # It takes the blank line above Celery's import, which may be about to go.
    statement = cst.parse_statement("import forj")
    if re.match(r"from celery\b", imports.get(index, "")):
        blank = [line for line in body[index].leading_lines if not line.comment]
        rest = [line for line in body[index].leading_lines if line.comment]
        body[index] = body[index].with_changes(leading_lines=rest)
        body.insert(index, statement.with_changes(leading_lines=blank))
    else:
        body.insert(index + 1, statement)
    return tree.with_changes(body=body)


def _with_client(tree: cst.Module, name: str) -> cst.Module:
    """Add `jobs = SyncJobs()` below its import, and those that follow at once."""
    body = list(tree.body)
    end = next(
        index
        for index, each in enumerate(body)
        if _is_import(each) and "SyncJobs" in tree.code_for_node(each.body[0])
    )
    while end < len(body) and _is_import(body[end]):
        end += 1
    client = cst.parse_statement(f"{name} = SyncJobs()")
    body.insert(end, client.with_changes(leading_lines=[cst.EmptyLine()]))
    return tree.with_changes(body=body)


def _is_import(statement: cst.CSTNode) -> TypeGuard[cst.SimpleStatementLine]:
    if not isinstance(statement, cst.SimpleStatementLine):
        return False
    return isinstance(statement.body[0], cst.Import | cst.ImportFrom)
