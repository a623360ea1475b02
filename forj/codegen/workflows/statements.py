"""Follows a workflow's handler through its branches and loops, without running it."""

import ast
import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from forj.codegen.diagnostics import Diagnostic, Diagnostics
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.scan.model import Job, Parameter, WorkflowStep
from forj.codegen.source.lock_file import FAILURE
from forj.codegen.source.syntax import Function, callee, last_name
from forj.codegen.workflows.expressions import Arguments, ExpressionReader
from forj.codegen.workflows.origins import (
    Carried,
    Given,
    Holding,
    Item,
    Origin,
    Origins,
    Part,
    Turn,
    Written,
    argument_for,
)
from forj.codegen.workflows.paths import Path, join
from forj.codegen.workflows.shapes import ShapeReader
from forj.codegen.workflows.values import (
    UNKNOWN,
    Closure,
    Collection,
    Constant,
    Global,
    Imported,
    Scope,
    TheFlow,
    Values,
    bound_names,
    changed_names,
    members,
    only,
)

_RAISED_BY_JOBS = re.compile(r"\b(JobFailed|JobCancelled|ForjError|(Base)?Exception)\b")
_RAISED_BY = {
    "run": _RAISED_BY_JOBS,
    "gather": _RAISED_BY_JOBS,
    "wait": re.compile(r"\b(TimeoutError|(Base)?Exception)\b"),
}


def read_steps(
    job: Job, jobs: Sequence[Job], resolver: Resolver, diagnostics: Diagnostics
) -> list[WorkflowStep]:
    """A workflow's steps, in the order of its source. `jobs` are all of its app's."""
    resolver.read_bodies(job.module)
    reader = _StatementReader(job, jobs, resolver, diagnostics)
    arguments: Arguments = {
        parameter.name: only(TheFlow()) if parameter.is_flow else UNKNOWN
        for parameter in job.parameters
    }
    origins = {parameter.name: _origin_of(parameter) for parameter in job.parameters}
    reader.enter(Closure(job.function, Scope(job.module)), arguments, origins=origins)
    reader.calls.add_keys(ShapeReader(reader.trace, resolver, reader.follow))
    # A condition's functions stay unread, or an edit to any of them would outdate the lock.
    reader.calls.add_ways(ShapeReader(reader.trace, resolver, lambda symbol, _: Given(symbol.name)))
    for each in reader.unawaited:
        message = f"{ast.unparse(each.node.func)}(...) is never awaited, so it would do nothing"
        site = each.module.site(each.node)
        diagnostics.add(Diagnostic(site, "bad-await", message, "put `await` before it"))
    return list(reader.calls.steps.values())


def _origin_of(parameter: Parameter) -> Origin:
    """An argument is written as a field, since a model with that field stores the same."""
    if parameter.source == "argument":
        return Given(f"payload.{parameter.name}")
    return Given(parameter.source if isinstance(parameter.source, str) else "provided")


@dataclass
class _Loop:
    breaks: list[Path] = field(default_factory=list)
    continues: list[Path] = field(default_factory=list)


@dataclass
class _Frame:
    """One call of a function."""

    node: ast.AST
    returns: list[Path] = field(default_factory=list)
    returned: Values = frozenset()
    origins: Origins = ()  # of what it returns or yields
    loops: list[_Loop] = field(default_factory=list)


class _StatementReader(ExpressionReader):
    _frames: tuple[_Frame, ...] = ()

    @cached_property
    def _frames_at(self) -> dict[Scope, tuple[_Frame, ...]]:
        return {}

    def enter(
        self,
        function: Closure,
        arguments: Arguments,
        call: Written | None = None,
        origins: Mapping[str, Origin] | None = None,
    ) -> Values:
        """`origins` are those of the parameters, if no call in the source gives them."""
        node, outer = function.node, self.scope
        if sum(frame.node is node for frame in self._frames) > 1:
            return UNKNOWN  # one round of a recursion has shown all that it does
        body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        self.scope = Scope(function.scope.module, bound_names([node.args, *body]), function.scope)
        self._frames += (frame := _Frame(node),)
        self._frames_at[self.scope] = self._frames
        self._bind(function, arguments, call)
        self.path.origins |= {(self.scope, name): (each,) for name, each in (origins or {}).items()}
        self._block(body)
        self.trace.link(call or Written(function.scope, node), frame.origins or (Given("None"),))
        self.path = join([self.path, *frame.returns])
        self.scope, self._frames = outer, self._frames[:-1]
        return frame.returned or UNKNOWN

    def follow(self, symbol: Symbol, call: Written | None) -> Origin:
        """Read a function that was not given the flow, for what it returns. Gives the function."""
        function = self._function(Imported(symbol))
        if function is None:
            return symbol if call else Given(symbol.name)
        scope = call and call.scope
        while scope and scope not in self._frames_at:
            scope = scope.parent
        self._frames, self.path = self._frames_at[scope] if scope else (), Path()
        self.enter(function, {"*": UNKNOWN}, call)
        return Given("recursion") if call else Written(function.scope, function.node)

    def _bind(self, function: Closure, arguments: Arguments, call: Written | None) -> None:
        signature, left = function.node.args, dict(arguments)
        unpacked = left.pop("*", frozenset())
        positional = [*signature.posonlyargs, *signature.args]
        defaults: dict[ast.arg, ast.expr | None] = {
            **dict(zip(reversed(positional), reversed(signature.defaults), strict=False)),
            **dict(zip(signature.kwonlyargs, signature.kw_defaults, strict=True)),
        }
        for position, parameter in enumerate([*positional, *signature.kwonlyargs]):
            values = left.pop(parameter.arg, None)
            if parameter in positional:
                values = left.pop(position, values)
            if values is None:
                values = unpacked or self._default(function.scope, defaults.get(parameter))
            place = position if parameter in positional else None
            origins = argument_for(call, parameter.arg, place) if call else ()
            if call and not origins and (default := defaults.get(parameter)):
                origins = self._default_origins(function.scope, default)
            self.path.variables[self.scope, parameter.arg] = values
            self.path.origins[self.scope, parameter.arg] = origins or (
                Given(f"argument{position}"),
            )
        rest = only(Collection(UNKNOWN.union(unpacked, *left.values())))
        for collector in filter(None, (signature.vararg, signature.kwarg)):
            self.path.variables[self.scope, collector.arg] = rest
        if call and isinstance(call.node, ast.Call):
            names = {each.arg for each in (*positional, *signature.kwonlyargs)}
            others = [each.value for each in call.node.keywords if each.arg not in names]
            collected = {
                signature.vararg: call.node.args[len(positional) :],
                signature.kwarg: others,
            }
            for collector in filter(None, collected):
                extras = Written(call.scope, ast.Tuple(collected[collector]))
                self.path.origins[self.scope, collector.arg] = (extras,)

    def _default_origins(self, scope: Scope, node: ast.expr) -> Origins:
        if isinstance(node, ast.Name) and (owner := scope.owner(node.id)):
            return self.path.origins.get((owner, node.id), ())
        return (Written(scope, node),)

    def _default(self, scope: Scope, node: ast.expr | None) -> Values:
        match node:
            case ast.Constant(constant):
                return only(Constant(constant))
            case ast.Name(name) if owner := scope.owner(name):
                return self.path.variables.get((owner, name), UNKNOWN)
            case ast.expr() if scope.parent is None:
                return only(Global(scope.module, node))
        return UNKNOWN

    def _block(self, statements: Sequence[ast.stmt], start: Path | None = None) -> Path:
        self.path = start or self.path
        for statement in statements:
            if self.path.is_live:
                self._statement(statement)
        return self.path

    def _statement(self, node: ast.stmt) -> None:
        frame = self._frames[-1]
        match node:
            case ast.Expr(inner):
                self.value(inner)
                if isinstance(inner, ast.Yield | ast.YieldFrom) and inner.value:
                    origin = self.written(inner.value)
                    frame.origins += (Holding(origin) if isinstance(inner, ast.Yield) else origin,)
            case ast.Assign(targets, inner):
                values = self.value(inner)
                for target in targets:
                    self.assign(target, values, self.written(inner))
            case ast.AnnAssign(target, _, ast.expr() as inner):
                self.assign(target, self.value(inner), self.written(inner))
            case ast.AugAssign(target, operator, inner):
                values = self.value(target) | self.value(inner)
                origin = self.written(ast.BinOp(target, operator, inner))
                self.assign(target, only(Collection(members(values))), origin)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                self.assign(ast.Name(name), only(Closure(node, self.scope)), self.written(node))
            case ast.Import() | ast.ImportFrom():
                for name, binding in self.scope.module.scope([node]).bindings.items():
                    symbol = Symbol(binding.module or "", binding.name or "")
                    self.assign(ast.Name(name), only(Imported(symbol)), symbol)
            case ast.Return(result):
                values = self.value(result) if result else only(Constant(None))
                frame.returned |= values
                frame.origins += (self.written(result or ast.Constant(None)),)
                self._leave(frame.returns)
            case ast.Break() if frame.loops:
                self._leave(frame.loops[-1].breaks)
            case ast.Continue() if frame.loops:
                self._leave(frame.loops[-1].continues)
            case ast.If(test, body, otherwise):
                yes, no = self.branches(test)
                self.path = join([self._block(body, yes), self._block(otherwise, no)])
            case ast.Match():
                self._match(node)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.Try() | ast.TryStar():
                self._try(node)
            case ast.With() | ast.AsyncWith():
                self._with(node)
            case ast.ClassDef():
                for child in ast.walk(node):
                    if isinstance(child, ast.Name):
                        self.give_away(self.value(child) & {TheFlow()}, child)
            case ast.Raise() | ast.Assert():
                for child in ast.iter_child_nodes(node):
                    if isinstance(child, ast.expr):
                        self.value(child)
                if isinstance(node, ast.Raise):
                    self._leave([])

    def _leave(self, exits: list[Path]) -> None:
        exits.append(self.path.copy())
        self.path.is_live = False

    def _match(self, node: ast.Match) -> None:
        self.give_away(self.value(node.subject), node.subject)
        unmatched, ends = self.path, []
        for case in node.cases:
            test = Part(self.written(node.subject), _pattern_text(case.pattern))
            self.path, unmatched = unmatched.given(test, True), unmatched.given(test, False)
            for place, name in enumerate(_captures(case.pattern)):
                self.assign(ast.Name(name), UNKNOWN, Part(test, place))
            if case.guard:
                self.path, _ = self.branches(case.guard)
            elif isinstance(case.pattern, ast.MatchAs) and case.pattern.pattern is None:
                unmatched.is_live = False
            ends.append(self._block(case.body))
        self.path = join([*ends, unmatched])

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        items = UNKNOWN if isinstance(node, ast.While) else members(self.value(node.iter))
        # The body is read once, so what it assigns may hold anything when it begins.
        functions = [frame.node for frame in self._frames if isinstance(frame.node, Function)]
        shared = (n for f in functions for n in ast.walk(f) if isinstance(n, ast.Nonlocal))
        carried = {}
        for name in bound_names([*node.body]) | changed_names([*node.body, *shared]):
            self.forget(name)
            if owner := self.scope.owner(name):
                carried[owner, name] = Carried()
        for variable, each in carried.items():
            self.path.origins[variable] = (*self.path.origins.get(variable, ()), each)
        first, loop = len(self.calls.made), _Loop()
        if isinstance(node, ast.While):
            self.path, done = self.branches(node.test)
        else:
            self.loop_depth += 1
            item = Item(self.written(node.iter), self.loop_depth)
            self.path, done = self.path.given(item, True), self.path.given(item, False)
            self.assign(node.target, items, item)
        self._frames[-1].loops.append(loop)
        again = join([self._block(node.body), *loop.continues])
        self._frames[-1].loops.pop()
        self.loop_depth -= not isinstance(node, ast.While)
        if again.is_live:
            for variable, each in carried.items():
                each.origins = again.origins[variable]
            has_test = isinstance(node, ast.While) and done.is_live
            self.calls.repeat(first, again, is_sure=not has_test)
        if done.is_live:
            done = self._block(node.orelse, join([done, again]))
        self.path = join([done, *loop.breaks])

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        before, first = self.path.copy(), len(self.calls.made)
        returns = self._frames[-1].returns
        earlier_returns = len(returns)
        ended = self._block(node.body)
        starts = []
        uncaught: frozenset[Turn] = frozenset()
        for handler in node.handlers:
            start, tests = self._caught(before, first, handler.type)
            start.turns |= uncaught | {(test, True) for test in tests}
            uncaught |= {(test, False) for test in tests}
            starts.append(start)
        ended.turns |= uncaught
        ends = [self._block(node.orelse, ended)]
        ends += map(self._block, [handler.body for handler in node.handlers], starts)
        self.path = join(ends)
        if not node.finalbody:
            return
        goes_on, made = self.path.is_live, len(self.calls.made)
        self._block(node.finalbody, join([self.path, self._interrupted(before, first, False)]))
        if len(self.calls.made) > made:
            for path in returns[earlier_returns:]:
                path.last |= self.path.last
        self.path.is_live &= goes_on

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        for item in node.items:
            self.value(item.context_expr)
            if item.optional_vars:
                self.assign(item.optional_vars, UNKNOWN, self.written(item.context_expr))
        before, first = self.path.copy(), len(self.calls.made)
        self._block(node.body)
        for manager in (item.context_expr for item in node.items):
            if len(self.calls.made) > first:
                self.refuse_timeout(manager)
            if last_name(callee(manager)) == "suppress":
                cut_short, _ = self._caught(before, first, manager)
                self.path = join([self.path, cut_short])
        if isinstance(node, ast.AsyncWith):  # such as a task group
            self.path.await_tasks()

    def _caught(
        self, before: Path, first: int, types: ast.expr | None
    ) -> tuple[Path, list[Origin]]:
        """Where a handler of these exceptions begins, and what may lead there."""
        text = ast.unparse(types) if types else "BaseException"
        kinds = [kind for kind, raised in _RAISED_BY.items() if raised.search(text)]
        path = self._interrupted(before, first, bool(kinds))
        failed = {each.step.label for each in self.calls.made[first:] if each.step.kind in kinds}
        path.failed |= failed
        return path, [Given(FAILURE + label) for label in failed] or [Given(f"except {text}")]

    def _interrupted(self, before: Path, first: int, is_by_step: bool) -> Path:
        """After an exception, anywhere between `before` and here."""
        path = join([before, replace(self.path, is_live=True)])
        path.last |= {each.step.label for each in self.calls.made[first:]}
        path.maybe_made = before.maybe_made
        if is_by_step:
            path.maybe_made |= frozenset(range(first, len(self.calls.made)))
        return path


def _captures(pattern: ast.pattern) -> list[str]:
    """The names that it binds, in an order that does not depend on what they are."""
    names = (
        getattr(each, "name", None) or getattr(each, "rest", None) for each in ast.walk(pattern)
    )
    return [name for name in names if name]


def _pattern_text(pattern: ast.pattern) -> str:
    """Without the names that it binds."""
    pattern = copy.deepcopy(pattern)
    for each in ast.walk(pattern):
        if isinstance(each, ast.MatchAs | ast.MatchStar):
            each.name = each.name and "_"
        elif isinstance(each, ast.MatchMapping):
            each.rest = each.rest and "_"
    return ast.unparse(pattern)
