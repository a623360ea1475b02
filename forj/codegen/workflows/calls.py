"""Turns each call of a flow into a step, and reports those that could not work."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from forj.codegen.diagnostics import Diagnostic, Diagnostics, Site
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.constants import WrittenSignal, evaluate
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.resolve.types import NONE
from forj.codegen.scan.model import Job, WorkflowStep
from forj.codegen.source.files import digest
from forj.codegen.source.lock_file import FAILURE, NOT, UNDER
from forj.codegen.workflows.origins import Given, Origin, Origins, Turn
from forj.codegen.workflows.paths import Path
from forj.codegen.workflows.shapes import ShapeReader, either
from forj.codegen.workflows.values import (
    UNKNOWN,
    Constant,
    Global,
    Guard,
    Imported,
    StepOf,
    Value,
    Values,
    members,
    only,
)
from forj.core.bounds import check_key
from forj.core.errors import InvalidOption
from forj.core.manifest import ANY_KEY, StepSpec
from forj.core.text import suggest

# What each method of a flow takes by position.
METHODS = {
    "run": ("step",),
    "gather": ("name", "steps"),
    "sleep": ("name", "duration"),
    "wait": ("signal",),
    "added": ("name",),
}

_NONE = only(Constant(None))
_NOT_CONSTANT = object()


class Made(NamedTuple):
    """One call, as one of the steps that it may be."""

    step: StepSpec
    site: Site
    is_fixed: bool  # whether it has this name and key each time
    key: Origins
    guards: frozenset[str]
    turns: set[Turn]  # that may lead to it


class Calls:
    """Collects the steps of one workflow."""

    def __init__(
        self, job: Job, jobs: Sequence[Job], resolver: Resolver, diagnostics: Diagnostics
    ) -> None:
        self.steps: dict[str, WorkflowStep] = {}  # by label
        self.made: list[Made] = []
        self._job = job
        self._specs = {each.spec.name: each.spec for each in jobs}
        self._resolver = resolver
        self._diagnostics = diagnostics

    def add(
        self, kind: str, given: Mapping[str, Values], key_origins: Origins, site: Site, path: Path
    ) -> Values:
        """Record a call with these arguments, and advance `path`. Returns its value."""
        key = self._key(given.get("key", _NONE))
        steps = [replace(step, key=key) for step in self._steps(kind, given, site)]
        is_fixed = len(steps) == 1 and key != ANY_KEY
        for step in steps:
            if is_fixed and step.label in path.surely_used:
                self._diagnostics.add(_used_twice(step, site, self.steps[step.label].site))
            self._merge(step, site, path)
            path.maybe_made |= {len(self.made)}
            self.made.append(Made(step, site, is_fixed, key_origins, path.guards, set(path.turns)))
        path.last = frozenset(step.label for step in steps)
        if len(steps) == 1:
            path.surely_used |= path.last
            path.awaited += tuple(path.last)
        return only(Guard(steps[0].name)) if kind == "added" and len(steps) == 1 else UNKNOWN

    def repeat(self, first: int, again: Path, *, is_sure: bool) -> None:
        """The calls from `first` on are in a loop, which `again` goes round.

        Unless `is_sure`, a branch in the loop may be what ends it.
        """
        for number, (step, site, is_fixed, _, _, turns) in enumerate(self.made[first:], first):
            self.steps[step.label].again_after |= again.last | again.beside
            if number in again.maybe_made:
                turns |= again.turns
                self.steps[step.label].despite |= again.failed
            is_repeated = is_sure or step.label in again.surely_used
            if is_fixed and is_repeated and number in again.maybe_made:
                message = f'the step "{step.name}" is in a loop, and has the same key each time'
                help = "give it a key= that differs each time round, such as the item's id"
                self._diagnostics.add(Diagnostic(site, "duplicate-step", message, help))

    def add_keys(self, reader: ShapeReader) -> None:
        """Once the whole handler has been read, since a loop's end may change a key."""
        for made in self.made:
            keys = self.steps[made.step.label].keys
            for origin in made.key if made.step.key == ANY_KEY else ():
                for shape in reader.shapes(origin):
                    guards = made.guards | shape.guards
                    keys[shape.as_text] = keys.get(shape.as_text, guards) & guards

    def add_ways(self, reader: ShapeReader) -> None:
        condition = cache(lambda test: _condition(test, reader))
        for made in self.made:
            conditions = [
                condition(test) if outcome else NOT + condition(test)
                for test, outcome in made.turns
                if (test, not outcome) not in made.turns  # or it does not depend on that test
            ]
            guards = [UNDER + name for name in made.guards]
            self.steps[made.step.label].ways |= {tuple(sorted(conditions + guards))}

    def _merge(self, step: StepSpec, site: Site, path: Path) -> None:
        """Several places in the code may stand for one step."""
        known = self.steps.get(step.label)
        if known is None:
            step = replace(step, follows=path.awaited[-1] if path.awaited else None)
            known = self.steps[step.label] = WorkflowStep(step, site, path.guards)
        elif known.spec.kind != step.kind:
            message = f'"{step.name}" names both a flow.{known.spec.kind} and a flow.{step.kind}'
            notes = [f"the other is at {known.site}"]
            raise Diagnostic(site, "duplicate-step", message, "rename one of them", notes)
        else:
            spec = known.spec
            known.spec = replace(
                spec,
                jobs=tuple(sorted({*spec.jobs, *step.jobs})) if spec.jobs and step.jobs else (),
                collects=spec.collects if spec.collects == step.collects else None,
                follows=spec.follows if spec.follows in path.awaited else None,
            )
        known.despite |= path.failed
        known.guards &= path.guards
        known.after |= path.last - {step.label}

    def _steps(self, kind: str, given: Mapping[str, Values], site: Site) -> list[StepSpec]:
        if kind == "wait":
            return [StepSpec(kind, name) for name in self._signals(given.get("signal"), site)]
        jobs = _jobs_of(given.get("step") or members(given.get("steps", UNKNOWN)))
        if kind == "run" and given.get("name", _NONE) == _NONE:
            if not jobs:
                message = "cannot tell which job this step is of, and so what it is known by"
                help = 'write flow.run(jobs.some_job.step(...)), or give it a name="..."'
                raise Diagnostic(site, "unreadable-step", message, help)
            return [StepSpec(kind, n, jobs=(n,), aliases=self._specs[n].aliases) for n in jobs]
        collects = self._constants(given.get("return_exceptions", only(Constant(False))))
        is_known = len(collects) == 1 and _NOT_CONSTANT not in collects
        return [
            StepSpec(kind, name, jobs=jobs, collects=bool(collects[0]) if is_known else None)
            for name in self._names(kind, given.get("name"), site)
        ]

    def _names(self, kind: str, values: Values | None, site: Site) -> list[str]:
        names = self._constants(values or UNKNOWN)
        if not all(isinstance(name, str) for name in names):
            message = f"cannot read the name of this flow.{kind}, so forj.lock could not guard it"
            help = "use text that is a literal or a module constant, and put what varies in key="
            raise Diagnostic(site, "unreadable-step", message, help)
        try:
            return sorted(check_key(str(name), "a step's name") for name in names)
        except InvalidOption as error:
            raise Diagnostic(site, "bad-option", str(error), "correct the name") from None

    def _signals(self, values: Values | None, site: Site) -> list[str]:
        names, declared, types = set(), self._job.signals, TypeReader(self._resolver)
        for signal in self._constants(values or UNKNOWN):
            if not isinstance(signal, WrittenSignal):
                message = "cannot tell which signal this waits for"
                help = 'give it a module constant, such as APPROVAL = forj.Signal("approval")'
                raise Diagnostic(site, "unreadable-step", message, help)
            if signal.name not in declared:
                message = f'the {self._job} waits for "{signal.name}", which nobody could send it'
                help = "add the signal to signals=(...) in its @forj.job"
                if declared:
                    help += f"; {suggest(signal.name, declared)}"
                raise Diagnostic(site, "unknown-signal", message, help)
            type = types.read(signal.module, signal.type) if signal.type else NONE
            if types.key(type, with_labels=False) != types.key(declared[signal.name]):
                message = f'the {self._job} declares "{signal.name}" with another type than {type}'
                help = "use one constant, both here and in signals="
                raise Diagnostic(site, "unknown-signal", message, help)
            names.add(signal.name)
        return sorted(names)

    def _key(self, values: Values) -> str | None:
        match self._constants(values):
            case [None]:
                return None
            case [str(key) | int(key)]:
                return str(key)
        return ANY_KEY

    def _constants(self, values: Values) -> list[object]:
        found: list[object] = []
        for constant in map(self._constant, values):
            if constant not in found:
                found.append(constant)
        return found

    def _constant(self, value: Value) -> object:
        with suppress(Diagnostic):
            match value:
                case Constant(constant):
                    return constant
                case Global(module, node):
                    return evaluate(self._resolver, module, node, Site(module.path))
                case Imported(symbol):
                    symbol = self._resolver.canonical(symbol)
                    outermost = Symbol(symbol.module, symbol.name.partition(".")[0])
                    if found := self._resolver.binding(outermost):
                        node = ast.parse(symbol.name, mode="eval").body
                        return self._constant(Global(found[0], node))
        return _NOT_CONSTANT


def _condition(test: Origin, reader: ShapeReader) -> str:
    """A digest will do, since the lock only asks whether it has met the condition before."""
    if isinstance(test, Given) and test.text.startswith(FAILURE):
        return test.text
    return digest(either(reader.shapes(test)).text.encode())[:8]


def _jobs_of(steps: Values) -> tuple[str, ...]:
    """Empty unless all are known. None is left out, since a variable may start as that."""
    names = [step.name for step in steps if isinstance(step, StepOf)]
    return tuple(sorted(names)) if len(names) == len(steps - _NONE) else ()


def _used_twice(step: StepSpec, site: Site, first: Site) -> Diagnostic:
    message = f'the step name "{step.name}" is used twice'
    help = "give each call a key= of its own"
    if step.kind != "wait":
        help += ", or another name"
    return Diagnostic(site, "duplicate-step", message, help, [f"it is first used at {first}"])
