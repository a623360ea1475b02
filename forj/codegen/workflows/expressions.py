"""Follows the values in a workflow, and the functions that it gives its flow to."""

import ast
import builtins
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from forj.codegen.diagnostics import Diagnostic, Diagnostics
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.scan.model import Job
from forj.codegen.source.syntax import Function, last_name, yields
from forj.codegen.workflows.calls import METHODS, Calls
from forj.codegen.workflows.origins import (
    Given,
    Holding,
    Item,
    Origin,
    Part,
    Trace,
    Written,
    argument_for,
    merged,
)
from forj.codegen.workflows.paths import Path, join
from forj.codegen.workflows.values import (
    ADDS,
    UNKNOWN,
    Closure,
    Collection,
    Constant,
    Coroutine,
    Global,
    Guard,
    Imported,
    JobOf,
    Scope,
    StepOf,
    TheFlow,
    Unknown,
    Value,
    Values,
    bound_names,
    flattened,
    members,
    only,
    tuple_of,
    unpacked,
)

Arguments = dict[int | str, Values]  # by position or name; "*" has those that are unpacked

_COPIES = ("list", "tuple", "sorted", "reversed")
# How many arguments stand before the time.
_TIMEOUTS = {
    "asyncio.timeout": 0,
    "asyncio.timeout_at": 0,
    "asyncio.wait_for": 1,
    "asyncio.wait": 1,
    "asyncio.as_completed": 1,
}


class ExpressionReader(ABC):
    """`path` and `scope` say where it is in the handler."""

    def __init__(
        self, job: Job, jobs: Sequence[Job], resolver: Resolver, diagnostics: Diagnostics
    ) -> None:
        self.calls = Calls(job, jobs, resolver, diagnostics)
        self.unawaited: set[Coroutine] = set()
        self.trace = Trace()
        self.loop_depth = 0
        self.path = Path()
        self.scope = Scope(job.module)
        self._is_async = job.is_async
        self._job_names = {each.attribute: each.spec.name for each in jobs}
        self._resolver = resolver
        self._diagnostics = diagnostics

    @abstractmethod
    def enter(self, function: Closure, arguments: Arguments, call: Written | None = None) -> Values:
        """Read a function's body, and give what it may return."""

    def written(self, node: ast.AST) -> Written:
        return Written(self.scope, node)

    def value(self, node: ast.expr, *, is_awaited: bool = False) -> Values:
        if self.path.guards:
            self.trace.guards[self.written(node)] = self.path.guards
        match node:
            case ast.Constant(constant):
                return only(Constant(constant))
            case ast.Name(name):
                if owner := self.scope.owner(name):
                    if origins := self.path.origins.get((owner, name)):
                        self.trace.link(self.written(node), origins)
                    return self.path.variables.get((owner, name), UNKNOWN)
                return only(Global(self.scope.module, node))
            case ast.Attribute(base, name):
                return frozenset(self._attribute(each, name, node) for each in self.value(base))
            case ast.Call():
                return self._call(node, is_awaited)
            case ast.Await(inner):
                values = self.value(inner, is_awaited=True)
                self.unawaited -= {each for each in values if isinstance(each, Coroutine)}
                self.path.await_tasks()
                return values
            case ast.NamedExpr(target, inner):
                self.assign(target, values := self.value(inner), self.written(inner))
                return values
            case ast.Lambda():
                return only(Closure(node, self.scope))
            case ast.IfExp(test, first, second):
                yes, no = self.branches(test)
                self.path = yes
                values, yes = self.value(first, is_awaited=is_awaited), self.path
                self.path = no
                values |= self.value(second, is_awaited=is_awaited)
                self.path = join([yes, self.path])
                return values
            case ast.BoolOp(_, parts):
                self.path = join(self.branches(node))
                for part in parts:
                    if isinstance(part, ast.Name):
                        self.give_away(self.value(part), part)
                return UNKNOWN
            case ast.UnaryOp(ast.Not(), inner):
                match list(self.value(inner)):
                    case [Guard(name, is_negated)]:
                        return only(Guard(name, not is_negated))
                return UNKNOWN
            case ast.Compare(left, _, others):
                for each in (left, *others):
                    self.value(each)
                return UNKNOWN
            case ast.JoinedStr() | ast.BinOp() if self._is_global(node):
                return only(Global(self.scope.module, node))
        return self._collection(node)

    def _collection(self, node: ast.expr) -> Values:
        match node:
            case ast.Tuple(items) if not any(isinstance(item, ast.Starred) for item in items):
                return tuple_of(list(map(self.value, items)))
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return only(Collection(frozenset().union(*map(self.value, items))))
            case ast.Dict(keys, items):
                for key in filter(None, keys):
                    self.give_away(self.value(key), key)
                # A loop gives its keys, which may be anything.
                return only(Collection(UNKNOWN.union(*map(self.value, items))))
            case ast.Starred(inner):
                return members(self.value(inner))
            case ast.BinOp(left, ast.Add(), right):
                return only(Collection(members(self.value(left) | self.value(right))))
            case ast.Subscript(base, index):
                values = self.value(base)
                self.value(index)
                return values if isinstance(index, ast.Slice) else members(values)
            case ast.ListComp(item, loops) | ast.SetComp(item, loops):
                return self._comprehension(node, [item], loops)
            case ast.GeneratorExp(item, loops):
                return self._comprehension(node, [item], loops)
            case ast.DictComp(key, item, loops):
                return self._comprehension(node, [key, item], loops)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.give_away(self.value(child), child)
        return UNKNOWN

    def branches(self, test: ast.expr) -> tuple[Path, Path]:
        """The paths on which a test is true, and on which it is false."""
        match test:
            case ast.UnaryOp(ast.Not(), inner):
                yes, no = self.branches(inner)
                return no, yes
            case ast.BoolOp(operator, parts):
                is_and, cut_short = isinstance(operator, ast.And), []
                for part in parts:
                    yes, no = self.branches(part)
                    self.path = yes if is_and else no
                    cut_short.append(no if is_and else yes)
                return (self.path, join(cut_short)) if is_and else (join(cut_short), self.path)
            case ast.Constant(constant) if constant:
                return self.path.copy(), replace(self.path.copy(), is_live=False)
        values, origin = self.value(test), self.written(test)
        return self.path.given(origin, True, values), self.path.given(origin, False, values)

    def assign(self, target: ast.expr, values: Values, origin: Origin) -> None:
        match target:
            case ast.Name(name) if owner := self.scope.owner(name):
                self.path.variables[owner, name] = values
                self.path.origins[owner, name] = (origin,)
            case ast.Tuple(parts) | ast.List(parts):
                for place, part in enumerate(parts):
                    self.assign(part, unpacked(values, place, len(parts)), Part(origin, place))
            case ast.Starred(inner):
                self.assign(inner, only(Collection(values)), Part(origin, "*"))
            case _:
                self.give_away(values, target)
                if isinstance(target, ast.Subscript):
                    self.value(target.slice)
                    self._add_members(
                        target.value, values, Holding(origin), Holding(self.written(target.slice))
                    )

    def forget(self, name: str) -> None:
        """The variable may have been changed by code that has not been read."""
        owner = self.scope.owner(name)
        if owner and (owner, name) in self.path.variables:
            self.path.variables[owner, name] |= UNKNOWN

    def give_away(self, values: Values, node: ast.expr) -> None:
        """These go to code that cannot be followed, which may call or await them."""
        for value in sorted(flattened(values), key=_position):
            if isinstance(value, TheFlow):
                message = "the flow goes where forj cannot follow it, so its steps are unknown"
                help = (
                    "keep it in a local variable, and pass it only to the project's own "
                    "module-level or nested functions, by calling them directly"
                )
                site = self.scope.module.site(node)
                self._diagnostics.add(Diagnostic(site, "unreadable-step", message, help))
            elif isinstance(value, Coroutine):
                self.unawaited.discard(value)
            elif isinstance(value, Closure):
                with self._beside():
                    self.give_away(self.enter(value, {"*": UNKNOWN}) - {value}, node)

    def refuse_timeout(self, node: ast.expr) -> None:
        """This covers calls of the flow. If it is a timeout of asyncio's, it would never fire."""
        if not isinstance(node, ast.Call) or not self._is_global(node.func):
            return
        name = str(self._resolver.locate(self.scope.module, node.func))
        if name not in _TIMEOUTS:
            return
        seconds = [each.value for each in node.keywords if each.arg in ("timeout", "delay", "when")]
        seconds += node.args[_TIMEOUTS[name] :]
        if any(ast.unparse(each) != "None" for each in seconds):
            message = f"the timeout of {name} would start again each time that the workflow goes on"
            help = (
                "use flow.wait(..., timeout=...), give the step a timeout= or expires=, or race it "
                "against flow.sleep with asyncio.wait"
            )
            site = self.scope.module.site(node)
            self._diagnostics.add(Diagnostic(site, "bad-await", message, help))

    def _is_global(self, node: ast.expr) -> bool:
        names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
        return not any(map(self.scope.owner, names))

    def _attribute(self, base: Value, name: str, node: ast.expr) -> Value:
        match base:
            case TheFlow(None) if name in METHODS:
                return TheFlow(name)
            case TheFlow():
                message, help = f"a flow has no {name}", f"use one of {', '.join(METHODS)}"
                site = self.scope.module.site(node)
                self._diagnostics.add(Diagnostic(site, "unreadable-step", message, help))
            case Global(module, inner):
                return Global(module, ast.Attribute(inner, name))
            case Imported(symbol):
                return Imported(Symbol(symbol.module, f"{symbol.name}.{name}".lstrip(".")))
        return self._job_named(name)

    def _job_named(self, attribute: str) -> Value:
        name = self._job_names.get(attribute)
        return JobOf(name) if name else Unknown()

    def _as_job(self, value: Value) -> Value:
        """A client may be a module's variable too."""
        match value:
            case Global(_, ast.Attribute(attr=attribute)):
                return self._job_named(attribute)
            case Imported(symbol):
                return self._job_named(symbol.last)
        return value

    def _comprehension(
        self, node: ast.expr, items: list[ast.expr], loops: list[ast.comprehension]
    ) -> Values:
        source, outer = self.value(loops[0].iter), self.scope
        self.scope = Scope(outer.module, bound_names([loop.target for loop in loops]), outer)
        skipped, first = [self.path.copy()], len(self.calls.made)
        for loop in loops:
            self.loop_depth += 1
            is_first = loop is loops[0]
            item = Item(Written(outer if is_first else self.scope, loop.iter), self.loop_depth)
            self.assign(loop.target, members(source if is_first else self.value(loop.iter)), item)
            for condition in loop.ifs:
                self.path, no = self.branches(condition)
                skipped.append(no)
        values: Values = frozenset().union(*map(self.value, items))
        self.trace.link(Written(outer, node), tuple(Holding(self.written(each)) for each in items))
        self.loop_depth -= len(loops)
        self.path, self.scope = join([self.path, *skipped]), outer
        self.calls.repeat(first, self.path, is_sure=True)
        return only(Collection(values))

    def _call(self, node: ast.Call, is_awaited: bool) -> Values:
        function = node.func
        if isinstance(function, ast.Attribute):
            owners = self.value(function.value)
            callees = frozenset(self._attribute(each, function.attr, function) for each in owners)
        else:
            owners, callees = frozenset(), self.value(function)
        first = len(self.calls.made)
        arguments = self._arguments(node)
        if len(self.calls.made) > first or any(
            isinstance(each, Coroutine)
            for values in arguments.values()
            for each in flattened(values)
        ):
            self.refuse_timeout(node)
        given: Values = frozenset().union(*arguments.values())

        method = function.attr if isinstance(function, ast.Attribute) else ""
        jobs = [job for job in map(self._as_job, owners) if isinstance(job, JobOf)]
        if jobs and method in ("step", "options"):
            made = frozenset(StepOf(job.name) if method == "step" else job for job in jobs)
            return made if len(jobs) == len(owners - {Constant(None)}) else made | UNKNOWN
        if isinstance(function, ast.Attribute) and method in ADDS and node.args:
            added = arguments.get(len(node.args) - 1, UNKNOWN)
            origin = self.written(node.args[-1])
            if method == "extend":
                self._add_members(function.value, members(added), origin)
            else:
                self._add_members(function.value, added, Holding(origin))
        else:  # such as `pop`, which hands a member out
            self.give_away(frozenset(each for each in owners if isinstance(each, Collection)), node)
        if isinstance(function, ast.Attribute) and method == "update":  # of a dict, or a hash
            self._add_origins(function.value, *map(self.written, node.args))
        is_builtin = isinstance(function, ast.Name) and hasattr(builtins, function.id)
        if not is_builtin and not any(isinstance(each, TheFlow) for each in callees):
            for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
                if isinstance(argument, ast.Name) and members(self.value(argument)) != UNKNOWN:
                    self.forget(argument.id)  # a list, which the function may add to

        before, ends = self.path, []
        values: Values = frozenset()
        for callee in sorted(callees, key=_position):
            self.path = before.copy()
            values |= self._call_one(callee, node, arguments, given, is_awaited)
            ends.append(self.path)
        self.path = join(ends or [before])
        return values

    def _call_one(
        self, callee: Value, node: ast.Call, arguments: Arguments, given: Values, is_awaited: bool
    ) -> Values:
        if any(isinstance(each, TheFlow | Closure) for each in flattened(given)):
            callee = self._function(callee) or callee
        if isinstance(callee, TheFlow) and callee.method:
            is_coroutine = self._is_async and callee.method != "added"
            if is_awaited and callee.method == "added":
                message, site = "flow.added answers at once", self.scope.module.site(node)
                self._diagnostics.add(Diagnostic(site, "bad-await", message, "remove the await"))
        elif isinstance(callee, Closure):
            is_coroutine = isinstance(callee.node, ast.AsyncFunctionDef)
        else:
            return self._call_unread(node, arguments, given)
        if (
            isinstance(callee, Closure)
            and isinstance(callee.node, Function)
            and yields(callee.node)
        ):
            with self._beside():  # its calls come between those of its caller
                self.enter(callee, arguments, self.written(node))
            return UNKNOWN
        if is_awaited or not is_coroutine:
            return self._follow(callee, node, arguments)
        first = len(self.calls.made)
        with self._beside():
            self._follow(callee, node, arguments)
        if len(self.calls.made) == first:
            return UNKNOWN
        self.unawaited.add(coroutine := Coroutine(node, self.scope.module))
        return only(coroutine)

    def _call_unread(self, node: ast.Call, arguments: Arguments, given: Values) -> Values:
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        items = members(arguments.get(0, frozenset()))
        if name == "enumerate":
            return only(Collection(tuple_of([UNKNOWN, items])))
        if name == "zip" and "*" not in arguments:
            places = [members(arguments[at]) for at in range(len(node.args))]
            return only(Collection(tuple_of(places)))
        if name in _COPIES:
            self.give_away(arguments.get("key", UNKNOWN), node)
            return only(Collection(items))
        self.give_away(given, node)
        if last_name(node.func) in ("create_task", "ensure_future"):  # a task stands for its call
            return UNKNOWN | {each for each in given if isinstance(each, Coroutine)}
        return UNKNOWN

    def _follow(self, callee: TheFlow | Closure, node: ast.Call, arguments: Arguments) -> Values:
        if isinstance(callee, Closure):
            return self.enter(callee, arguments, self.written(node))
        kind, site = str(callee.method), self.scope.module.site(node)
        positions = dict(enumerate(METHODS[kind]))
        named = {
            positions.get(at, "") if isinstance(at, int) else at: values
            for at, values in arguments.items()
        }
        with self._diagnostics.catching():
            if "*" in named:
                message = f"cannot read the arguments of this flow.{kind}"
                raise Diagnostic(site, "unreadable-step", message, "write them out, with no *")
            self.path.await_tasks()
            call = self.written(node)
            values = self.calls.add(kind, named, argument_for(call, "key", None), site, self.path)
            names = sorted({self.calls.steps[label].spec.name for label in self.path.last})
            self.trace.link(call, tuple(Given(f"<{name}>") for name in names))
            return values
        return UNKNOWN

    def _arguments(self, node: ast.Call) -> Arguments:
        arguments: Arguments = {}
        for position, argument in enumerate(node.args):
            values = self.value(argument)
            if isinstance(argument, ast.Starred) or "*" in arguments:
                arguments["*"] = arguments.get("*", UNKNOWN) | values
            else:
                arguments[position] = values
        for keyword in node.keywords:
            values = self.value(keyword.value)
            if keyword.arg:
                arguments[keyword.arg] = values
            else:
                arguments["*"] = arguments.get("*", UNKNOWN) | values
        return arguments

    def _function(self, callee: Value) -> Closure | None:
        """One of the project's module-level functions."""
        symbol = None
        if isinstance(callee, Global):
            symbol = self._resolver.locate(callee.module, callee.node)
        elif isinstance(callee, Imported) and self._resolver.is_own(callee.symbol.module):
            symbol = self._resolver.canonical(callee.symbol)
        found = self._resolver.own_binding(symbol) if symbol and "." not in symbol.name else None
        if not found or not isinstance(found[1].definition, Function) or found[1].is_conditional:
            return None
        self._resolver.read_bodies(found[0])
        return Closure(found[1].definition, Scope(found[0]))

    def _add_members(self, holder: ast.expr, added: Values, *origins: Origin) -> None:
        if isinstance(holder, ast.Name) and (owner := self.scope.owner(holder.id)):
            held = members(self.value(holder)) | added
            self.path.variables[owner, holder.id] = only(Collection(held))
            self._add_origins(holder, *origins)

    def _add_origins(self, holder: ast.expr, *origins: Origin) -> None:
        if isinstance(holder, ast.Name) and (owner := self.scope.owner(holder.id)):
            known = self.path.origins.get((owner, holder.id), ())
            self.path.origins[owner, holder.id] = merged(known, origins)

    @contextmanager
    def _beside(self) -> Iterator[None]:
        """For the calls of another task, which come in no fixed order with those that follow."""
        before = self.path
        self.path = replace(before.copy(), beside=frozenset())
        yield
        task = self.path
        self.path = replace(
            before,
            beside=before.beside | task.beside | (task.last - before.last),
            maybe_made=task.maybe_made,
            surely_used=task.surely_used,
        )


def _position(value: Value) -> tuple[int, int]:
    """For an order that is the same in every run."""
    return (value.node.lineno, value.node.col_offset) if isinstance(value, Closure) else (0, 0)
