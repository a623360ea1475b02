"""Runs mypy, and keeps the errors that concern jobs, so that legacy code fails no check.

An error concerns jobs if it is in the wiring or in a declaration, or in a statement that uses a
job, a client, forj, or a variable that was made from one of those; or that makes a payload.
"""

import ast
import fnmatch
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import PurePath
from subprocess import CompletedProcess
from typing import Any

from forj.codegen.config.project import AppConfig, Project, top_level
from forj.codegen.diagnostics import Diagnostic
from forj.codegen.launch import run_captured
from forj.codegen.resolve.symbols import Symbol
from forj.codegen.resolve.types import Type
from forj.codegen.scan.model import Declarations
from forj.codegen.source.files import read_source
from forj.codegen.source.parsing import decode, parse
from forj.codegen.source.syntax import Function, blocks_of, last_name
from forj.core.extras import require_extra
from forj.core.signatures import Definition

_REPORT = re.compile(
    r"(?P<path>.+?):(?P<line>\d+)(:(?P<column>\d+))?(:\d+)*: (?P<severity>error|note): "
)
# These say that some code has no types, and not that it is wrong.
_ONLY_UNTYPED = re.compile(
    r"\[(import-untyped|no-any-return|no-untyped-(call|def)|type-arg|untyped-decorator"
    r"|unused-ignore|var-annotated)\]$"
)
_VALUE_FOR_CLASS = re.compile(
    r'type "(str|int|tuple\[[^"]*)"[;,] (expected|\w+ has type) "(?P<wanted>\w+)'
)
# The generic ones need their bracket, since a project may have a `Job` or a `Step` of its own.
_CLIENT_TYPES = re.compile(
    r'"(Sync)?Jobs"|\b(Sync)?(BatchHandle\b|(Handle|Chain|Step|BareJob|Job)\[)'
)


def type_errors(
    project: Project, apps: list[tuple[AppConfig, Declarations]], python: str
) -> Iterator[str]:
    """Each error with its notes. `python` is the interpreter that runs the apps."""
    done = _run_mypy(project, python)
    if done.returncode == 0:
        return
    reports = list(filter(None, map(_REPORT.match, done.stdout.splitlines())))
    if done.returncode != 1 or not reports:  # it has stopped early, and so checked nothing
        yield (done.stdout + done.stderr).strip() or f"mypy exited with status {done.returncode}"
        return
    concern = _Concern(project, apps)
    is_kept = False
    for report in reports:
        if report["severity"] == "error":
            is_kept = concern.includes(report)
        if is_kept:
            yield report.string


class _Concern:
    """Tells which errors concern jobs."""

    def __init__(self, project: Project, apps: list[tuple[AppConfig, Declarations]]) -> None:
        self._project = project
        self._wiring = tuple(f"{project.shown(app.output_folder)}/" for app, _ in apps)
        self._outputs = tuple(f"{app.output}." for app, _ in apps)
        self._attributes = {job.attribute for _, found in apps for job in found.jobs}
        self._payload_classes = {
            symbol.last
            for _, found in apps
            for job in found.jobs
            for type in (job.payload, *(argument.type for argument in job.arguments))
            for symbol in _classes_in(type)
            if top_level(symbol.module) not in sys.stdlib_module_names
        }
        self._declared = {
            (each.site.path, each.symbol.name)
            for _, found in apps
            for each in (*found.jobs, *found.beside_jobs, *found.dispatch_hooks, *found.providers)
        }
        self._lines = cache(self._lines_about_jobs)

    def includes(self, report: re.Match[str]) -> bool:
        path, message = report["path"], report.string
        if _ONLY_UNTYPED.search(message):
            return False
        try:
            if self._is_about_a_choice(report):
                return False
            if path.startswith(self._wiring) or _CLIENT_TYPES.search(message):
                return True
            return int(report["line"]) in self._lines(path)
        except Diagnostic:  # the file cannot be read, so the error cannot be ruled out
            return True

    def _is_about_a_choice(self, report: re.Match[str]) -> bool:
        """With no stubs for Django, mypy takes `State.NEW` for its value, and not for a `State`."""
        mismatch = _VALUE_FOR_CLASS.search(report.string)
        if not mismatch or not report["column"]:
            return False
        lines = self._source(report["path"]).split("\n")
        code = lines[int(report["line"]) - 1][int(report["column"]) - 1 :]
        return bool(re.match(rf"(\w+\.)*{mismatch['wanted']}\.[A-Z0-9_]+\b(?!\.)", code))

    def _source(self, path: str) -> str:
        return decode(read_source(self._project.root / path, path), path)

    def _lines_about_jobs(self, path: str) -> set[int]:
        tree = parse(self._source(path), path)
        package = ".".join(PurePath(path).parent.parts).removeprefix("src.")
        lines = set(self._using_jobs(tree.body, {"forj"}, package))
        for node in tree.body:
            if isinstance(node, Definition) and (path, node.name) in self._declared:
                lines.update(_lines_of([node, *node.decorator_list]))
        return lines

    def _using_jobs(self, block: list[ast.stmt], names: set[str], package: str) -> Iterator[int]:
        """`names` are the variables that hold something of forj's. The block adds to them."""
        for statement in block:
            inner = blocks_of(statement)
            # Of a compound statement, only the head counts: the `if x:` or the `for x in y:`.
            parts = [statement] if not inner else _head(statement)
            nodes = [node for part in parts for node in ast.walk(part)]
            if imported := list(self._imported(statement, package)):
                names.update(imported)
                yield from _lines_of(parts)
            elif self._uses_jobs(nodes, names):
                names.update(_assigned(nodes))
                yield from _lines_of(parts)
            elif any(self._makes_a_payload(node) for node in nodes):
                yield from _lines_of(parts)
            inner_names = names
            if isinstance(statement, Function):
                inner_names = names | set(self._parameters(statement, names))
            for each in inner:
                yield from self._using_jobs(each, inner_names, package)
            names |= {name for name in inner_names if name.startswith("self.")}  # for other methods

    def _imported(self, statement: ast.stmt, package: str) -> Iterator[str]:
        """The names that a statement imports from forj or from the wiring."""
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            return
        origin = []
        if isinstance(statement, ast.ImportFrom):
            parents = package.split(".")
            origin = parents[: len(parents) + 1 - statement.level] if statement.level else []
            origin += filter(None, [statement.module])
        for alias in statement.names:
            name = ".".join([*origin, alias.name])
            if top_level(name) == "forj" or f"{name}.".startswith(self._outputs):
                yield alias.asname or alias.name

    def _parameters(self, function: Function, names: set[str]) -> Iterator[str]:
        """Those that are annotated with a type of forj's, such as a handle."""
        for node in ast.walk(function.args):
            if isinstance(node, ast.arg) and self._uses_jobs(ast.walk(node), names):
                yield node.arg

    def _uses_jobs(self, nodes: Iterable[ast.AST], names: set[str]) -> bool:
        return any(
            ast.unparse(node) in names or getattr(node, "attr", None) in self._attributes
            for node in nodes
            if isinstance(node, ast.Name | ast.Attribute)
        )

    def _makes_a_payload(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and last_name(node.func) in self._payload_classes


def _classes_in(type: Type | None) -> Iterator[Symbol]:
    if type is None:
        return
    if isinstance(type.expanded.head, Symbol):
        yield type.expanded.head
    for argument in type.expanded.arguments:
        yield from _classes_in(argument)


def _assigned(nodes: list[ast.AST]) -> Iterator[str]:
    """Variables, and attributes such as `self.handle`."""
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield ast.unparse(node)


def _head(statement: ast.stmt) -> list[ast.AST]:
    blocks = ast.stmt | ast.excepthandler | ast.match_case
    return [node for node in ast.iter_child_nodes(statement) if not isinstance(node, blocks)]


def _lines_of(parts: list[Any]) -> Iterator[int]:
    for node in (node for part in parts for node in ast.walk(part)):
        if isinstance(node, ast.expr | ast.stmt):
            yield from range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _run_mypy(project: Project, python: str) -> CompletedProcess[str]:
    command = [*_mypy_command(project, python), "--check-untyped-defs", "--show-column-numbers"]
    command += ["--no-pretty", "--no-color-output", "--show-error-codes", "--hide-error-context"]
    command += ["--hide-absolute-path"]
    for app in project.apps:
        command += [f"--exclude=^(src/)?{fnmatch.translate(pattern)}" for pattern in app.exclude]
    packages = {package for app in project.apps for package in (*app.packages, app.output)}
    for package in sorted(packages):
        if not any(package.startswith(f"{other}.") for other in packages):
            command.append(f"--package={package}")
    # The current directory is searched anyway.
    path = os.pathsep.join(filter(None, [str(project.root / "src"), os.environ.get("MYPYPATH")]))
    return run_captured(command, project, {**os.environ, "MYPYPATH": path})


def _mypy_command(project: Project, python: str) -> list[str]:
    """Prefer the project's own mypy, which has the version and the plugins that it expects."""
    if run_captured([python, "-c", "import mypy"], project, {**os.environ}).returncode == 0:
        return [python, "-m", "mypy"]
    require_extra("tools", "mypy", "`forj check`")
    return [sys.executable, "-m", "mypy", f"--python-executable={python}"]
