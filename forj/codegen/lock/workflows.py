"""Finds the changes after which a stored workflow would not go on as it began."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from forj.codegen.literals import literal
from forj.codegen.lock.compatibility import mismatches
from forj.codegen.source.lock_file import LockedApp, LockedStep, LockedWorkflow
from forj.core.manifest import ANY_KEY

_REPLACE = 'write `if flow.added("a-new-name"):` with the new code, and keep the old under `else:`'
_VERIFIED = "`queue:verify` passes"


class Change(NamedTuple):
    problem: str
    fix: str
    label: str = ""  # of the step in the new code that shows it
    when: str = _VERIFIED  # it may be accepted


def workflow_changes(
    old: LockedWorkflow, new: LockedWorkflow | None, old_app: LockedApp, new_app: LockedApp
) -> Iterator[Change]:
    if new is None:
        problem = "it is no longer a workflow, so it would start again, and forget its steps"
        yield Change(problem, "keep it, and give the plain job a name of its own")
        return
    yield from _changed_signals(old, new)
    by_label = {step.label(alias): step for step in new.steps for alias in step.aliases}
    by_label |= {step.label(): step for step in new.steps}
    # The label that each old step has now.
    kept = {s.label(): by_label[s.label()].label() for s in old.steps if s.label() in by_label}
    unknown = [step for step in new.steps if step.label() not in kept.values()]
    for step in old.steps:
        if step.label() in kept:
            yield from _changed_step(step, by_label[step.label()], new_app)
            yield from _changed_results(step, old_app, new_app)
            continue
        successor = _likely_successor(step, unknown, old)
        if successor:
            unknown.remove(successor)
        yield _gone_step(step, successor)
    yield from _moved_steps(old, new, kept)
    yield from _unguarded_steps(unknown, old, new, kept)


def _changed_signals(old: LockedWorkflow, new: LockedWorkflow) -> Iterator[Change]:
    for name, schema in old.signals.items():
        if name not in new.signals:
            problem = f'the signal "{name}" is gone, and one may hold it or wait for it'
            yield Change(problem, "keep it in signals=, under that name")
            continue
        for each in mismatches(schema, new.signals[name]):
            yield Change(f'in the signal "{name}", value{each}', each.fix, "", each.when(_VERIFIED))


def _changed_step(old: LockedStep, new: LockedStep, app: LockedApp) -> Iterator[Change]:
    label = new.label()
    if old.kind != new.kind:
        problem = f'the step "{label}" was a flow.{old.kind}, and is now a flow.{new.kind}'
        yield Change(problem, f"give the new step a name of its own: {_REPLACE}", label)
        return
    for job in old.jobs if new.jobs else ():
        if app.current_names.get(job) not in new.jobs:
            problem = f'the step "{label}" ran "{job}", and now runs "{new.jobs[0]}"'
            fix = f"if the job was renamed, add aliases=({literal(job)},) to it; if not, {_REPLACE}"
            yield Change(problem, fix, label)
    if old.collects != new.collects:
        problem = f'the step "{label}" has another return_exceptions than it was begun with'
        yield Change(problem, f"give the new gather a name of its own: {_REPLACE}", label)
    for guard in sorted(set(new.guards) - set(old.guards)):
        problem = f'the step "{label}" is now under flow.added("{guard}"), so they would skip it'
        yield Change(problem, "put only new steps there", label)
    for guard in sorted(set(old.guards) - set(new.guards)):
        problem = f'the step "{label}" has left flow.added("{guard}"), and some have skipped it'
        yield Change(problem, "keep it under that guard", label)


def _changed_results(step: LockedStep, old: LockedApp, new: LockedApp) -> Iterator[Change]:
    """A workflow keeps a step's result for longer than the step's own job is kept."""
    for job in step.jobs:
        if job in old.jobs and job in new.current_names:
            read = new.jobs[new.current_names[job]].result
            for each in mismatches(old.jobs[job].result, read):
                problem = f'in the step "{step.label()}", result{each}'
                yield Change(problem, each.fix, step.label(), each.when(_VERIFIED))


def _likely_successor(
    step: LockedStep, unknown: list[LockedStep], old: LockedWorkflow
) -> LockedStep | None:
    alike = [each for each in unknown if each.kind == step.kind and not _is_guarded(each, old)]
    same_name = [each for each in alike if each.name == step.name]
    same_place = [each for each in alike if each.after == step.after]
    return next(iter(same_name or same_place), None)


def _gone_step(step: LockedStep, successor: LockedStep | None) -> Change:
    label = step.label()
    if successor is None and step.kind == "added":
        problem = f'flow.added("{step.name}") is gone, and some may have skipped its steps'
        return Change(problem, "keep it")
    if successor is None:
        problem = f'the step "{label}" is gone, and some may have run it or wait for it'
        return Change(problem, 'keep it for them, under `if not flow.added("a-new-name"):`')
    problem = f'the step "{label}" is now "{successor.label()}", so it would run again'
    fix = f"keep the name {literal(step.name)}"
    if step.name == successor.name:
        key = "the key" if step.key == ANY_KEY else f"the key {literal(step.key)}"
        fix = "leave key= out of this call" if step.key is None else f"keep {key} that it had"
    elif step.kind == "run" and step.jobs == successor.jobs:
        fix = f"give it name={literal(step.name)}"
    elif step.kind == "run" and step.jobs == [step.name]:
        fix = (
            f"if the job was renamed, add aliases=({literal(step.name)},) to it; if not, {_REPLACE}"
        )
    return Change(problem, fix, successor.label())


def _moved_steps(
    old: LockedWorkflow, new: LockedWorkflow, kept: Mapping[str, str]
) -> Iterator[Change]:
    before, now = _earlier(old, in_loops=False), _earlier(new, in_loops=False)
    followed = {label for labels in now.values() for label in labels}
    ways = {step.label(): set(step.after) for step in new.steps}
    for second in old.steps:
        label = kept.get(second.label())
        if label is None:
            continue
        # A last step, such as a refund, may be reached in more ways than it was.
        keeps_its_ways = second.after and {kept.get(each) for each in second.after} <= ways[label]
        may_gain_ways = keeps_its_ways and label not in followed
        for first, first_now in kept.items():
            is_new = first_now in now[label] and first not in before[second.label()]
            is_swapped = second.label() in before[first]
            if is_new and first_now != label and (is_swapped or not may_gain_ways):
                problem = f'the step "{first_now}" now comes before "{label}", and did not'
                yield Change(problem, f"keep their order; or {_REPLACE}", first_now)
                break


def _unguarded_steps(
    steps: list[LockedStep], old: LockedWorkflow, new: LockedWorkflow, kept: Mapping[str, str]
) -> Iterator[Change]:
    earlier = _earlier(new, in_loops=True)
    for step in steps:
        label = step.label()
        later = [other for other in kept.values() if label in earlier[other]]
        if step.kind == "added":
            if step.name in old.retired:
                problem = f'flow.added("{step.name}") was used before, and some may hold its answer'
                yield Change(problem, "choose another name", label)
        elif later and not _is_guarded(step, old):
            problem = (
                f'the new step "{label}" comes before "{later[0]}", so those that are past '
                "that would run it late"
            )
            key = ", key=..." if step.again_after else ""
            fix = f"put it under `if flow.added({literal(f'with-{step.name}')}{key}):`"
            yield Change(problem, fix, label)


def _is_guarded(step: LockedStep, old: LockedWorkflow) -> bool:
    """An older guard will not do, since workflows have passed it with True."""
    return not set(step.guards) <= old.additions


def _earlier(workflow: LockedWorkflow, *, in_loops: bool) -> dict[str, set[str]]:
    """For each step, all that may come before it."""
    direct = {s.label(): s.after + (s.again_after if in_loops else []) for s in workflow.steps}
    earlier: dict[str, set[str]] = {}
    for label in direct:
        found, pending = earlier.setdefault(label, set()), list(direct[label])
        while pending:
            if (other := pending.pop()) not in found:
                found.add(other)
                pending += direct.get(other, ())
    return earlier
