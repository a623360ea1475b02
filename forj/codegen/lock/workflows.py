"""Finds the changes after which a stored workflow would not go on as it began."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from forj.codegen.literals import literal
from forj.codegen.lock.compatibility import mismatches
from forj.codegen.source.lock_file import FAILURE, NOT, UNDER, LockedApp, LockedStep, LockedWorkflow
from forj.core.manifest import ANY_KEY

_REPLACE = 'write `if flow.added("a-new-name"):` with the new code, and keep the old under `else:`'
_VERIFIED = "`queue:verify` passes"
_ENDED = "every workflow that began before this change has ended"  # where that command cannot tell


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
            yield from _changed_keys(step, by_label[step.label()], old, new)
            yield from _changed_results(step, old_app, new_app)
            continue
        successor = _likely_successor(step, unknown, old)
        if successor:
            unknown.remove(successor)
        yield _gone_step(step, successor)
    yield from _moved_steps(old, new, kept)
    yield from _unguarded_steps(unknown, old, new, kept)
    yield from _repeated_steps(old, new, kept)


def _changed_signals(old: LockedWorkflow, new: LockedWorkflow) -> Iterator[Change]:
    for name, schema in old.signals.items():
        if name not in new.signals:
            problem = f'the signal "{name}" is gone, and one may hold it or wait for it'
            yield Change(problem, "keep it in signals=, under that name")
            continue
        for each in mismatches(schema, new.signals[name]):
            yield Change(
                f'in the signal "{name}", value{each}', each.fix, "", each.when or _VERIFIED
            )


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


def _changed_keys(
    step: LockedStep, now: LockedStep, old: LockedWorkflow, new: LockedWorkflow
) -> Iterator[Change]:
    if not step.keys or not now.keys:
        return
    label, keys = now.label(), [_with_current_names(key, new) for key in step.keys]
    gone = [key for key in keys if key not in now.keys]
    added = [key for key in sorted(now.keys) if key not in keys]
    unguarded = [key for key in added if set(now.keys[key]) <= old.additions]
    replace = 'write `if flow.added("a-new-name", key=...):` with the new call'
    if gone and added:
        problem = f'the key of the step "{label}" was `{gone[0]}`, and is now `{added[0]}`'
        fix = f"compute it as before; or {replace}, and keep the old under `else:`"
        yield Change(f"{problem}, so finished steps would run again", fix, label, _ENDED)
    elif gone:
        problem = f'the step "{label}" has lost the key `{gone[0]}`, and some may have run it'
        fix = 'keep it for them, under `if not flow.added("a-new-name", key=...):`'
        yield Change(problem, fix, label, _ENDED)
    elif unguarded:
        problem = (
            f'the step "{label}" has the new key `{unguarded[0]}`, so it may run again or late'
        )
        yield Change(problem, f"{replace}, and keep the old call as it was", label, _ENDED)


def _with_current_names(key: str, workflow: LockedWorkflow) -> str:
    """A key may be made of the result of a step whose job has been renamed."""
    for step in workflow.steps:
        for alias in step.aliases:
            key = key.replace(f"<{alias}>", f"<{step.name}>")
    return key


def _changed_results(step: LockedStep, old: LockedApp, new: LockedApp) -> Iterator[Change]:
    """A workflow keeps a step's result for longer than the step's own job is kept."""
    for job in step.jobs:
        if job in old.jobs and job in new.current_names:
            read = new.jobs[new.current_names[job]].result
            for each in mismatches(old.jobs[job].result, read):
                problem = f'in the step "{step.label()}", result{each}'
                yield Change(problem, each.fix, step.label(), each.when or _VERIFIED)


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
        if step.kind == "added" and step.name in old.retired:
            problem = f'flow.added("{step.name}") was used before, and some may hold its answer'
            yield Change(problem, "choose another name", label)
        elif _is_guarded(step, old):
            continue
        elif later and step.kind != "added":
            problem = (
                f'the new step "{label}" comes before "{later[0]}", so those that are past '
                "that would run it late"
            )
            fix = (
                f"put it under `if flow.added({literal(f'with-{step.name}')}{_key_advice(step)}):`"
            )
            yield Change(problem, fix, label, _ENDED if step.ways else _VERIFIED)
        else:
            yield from _new_branches(step, step.ways, old, new, kept)


def _repeated_steps(
    old: LockedWorkflow, new: LockedWorkflow, kept: Mapping[str, str]
) -> Iterator[Change]:
    """An existing step may be called on a new branch too."""
    before = {kept.get(step.label()): step.ways or [[]] for step in old.steps}
    for step in new.steps:
        known = before.get(step.label())
        if known and len(step.ways) > len(known):
            yield from _new_branches(step, [w for w in step.ways if w not in known], old, new, kept)


def _new_branches(
    step: LockedStep,
    ways: list[list[str]],
    old: LockedWorkflow,
    new: LockedWorkflow,
    kept: Mapping[str, str],
) -> Iterator[Change]:
    guards = {UNDER + name for name in new.additions - old.additions}
    unguarded = [way for way in ways if guards.isdisjoint(way)]
    now = {each.label(): each for each in new.steps}
    for other in old.steps:
        label = kept.get(other.label())
        if label and any(_is_turned_from(way, other, now[label], kept) for way in unguarded):
            is_guard = step.kind == "added"
            what = f'flow.added("{step.name}")' if is_guard else f'the step "{step.label()}"'
            problem = (
                f'{what} is on a new branch that skips "{label}", so those that have '
                "reached that step could turn off there"
            )
            name = literal(step.name if is_guard else f"with-{step.name}")
            guard = f"flow.added({name}{_key_advice(step)})"
            fix = f"guard the whole branch, with its return or raise: `if ... and {guard}:`"
            yield Change(problem, fix, step.label(), _ENDED)
            return


def _is_turned_from(
    way: list[str], old: LockedStep, new: LockedStep, kept: Mapping[str, str]
) -> bool:
    """Whether this way parts from an existing step, which has a condition that it did not have.

    A workflow that has reached the step has met its old conditions, and meets them in a replay.
    """
    needed = _conditions(new)
    if not any(_opposite(each) in needed for each in way):
        return False
    # A step's failure is on record, so a new handler turns only those that had survived it.
    survived = {f"{NOT}{FAILURE}{kept.get(label)}" for label in old.despite}
    fresh = needed - (_conditions(old) | Counter(way))
    return any(each in survived or not each.startswith(NOT + FAILURE) for each in fresh)


def _conditions(step: LockedStep) -> Counter[str]:
    """They are counted, since a new branch may have the same test as an old one."""
    found: Counter[str] = Counter()
    for way in step.ways:
        others = {each for other in step.ways if other is not way for each in other}
        found |= Counter(c for c in way if not c.startswith(UNDER) and _opposite(c) not in others)
    return found


def _opposite(condition: str) -> str:
    return condition.removeprefix(NOT) if condition.startswith(NOT) else NOT + condition


def _key_advice(step: LockedStep) -> str:
    return ", key=..." if step.again_after else ""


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
