"""Holds the payloads of a job's schedules against its handler, as far as the source shows.

It refuses only what is surely wrong. `forj check` imports the types, and finds the rest.
"""

import json
from collections.abc import Iterator

from forj.codegen.diagnostics import Diagnostic
from forj.codegen.resolve.symbols import Symbol
from forj.codegen.resolve.types import NONE, Type
from forj.codegen.scan.model import Job
from forj.codegen.validate.fields import Expected, Fields
from forj.core.quoting import quoted
from forj.core.text import suggest

_Fault = tuple[str, str, str]  # the key that is at fault if there is one, a message, and its help

_BUILT_IN = {
    Symbol("builtins", each.__name__): each for each in (bool, dict, float, int, list, str)
}


def unfit_payloads(job: Job, fields: Fields) -> Iterator[Diagnostic]:
    faults = (fault for each in job.spec.schedules for fault in _faults(job, each.payload, fields))
    for key, message, help in dict.fromkeys(faults):
        yield Diagnostic(job.site_of("schedule", key), "scheduled-payload", message, help)


def _faults(job: Job, payload: object, fields: Fields) -> Iterator[_Fault]:
    if job.arguments:
        expected = {each.name: Expected(each.type, not each.has_default) for each in job.arguments}
        if isinstance(payload, dict | None):
            yield from _of_record(payload or {}, expected, f"the {job}", "argument", fields)
        else:
            message = f"the {job} has arguments, so a schedule's payload must be a dict by name"
            yield "", message, f'write payload={{"{job.arguments[0].name}": ...}}'
    elif job.payload is None:
        if payload is not None:
            message = f"a schedule has a payload, but the {job} takes none"
            yield "", message, "remove payload=, or give the handler arguments"
    elif payload is not None:
        yield from _of_value(payload, job.payload, "", fields)
    elif NONE not in job.payload.members:
        message = f"the {job} needs a payload, but a schedule has none to give"
        yield "", message, "give the schedule payload=, or remove the parameter"


def _of_record(
    data: dict[str, object], expected: dict[str, Expected], owner: str, noun: str, fields: Fields
) -> Iterator[_Fault]:
    for key, value in data.items():
        if key not in expected:
            message = f"a schedule's payload has {quoted(key)}, but {owner} has no such {noun}"
            yield key, message, suggest(key, expected)
        elif type := expected[key].type:
            yield from _of_value(value, type, key, fields)
    missing = [name for name, each in expected.items() if each.is_required and name not in data]
    if missing and data.keys() <= expected.keys():  # or else it is probably the misspelt one
        message = f"{owner} needs the {noun} {missing[0]}, but a schedule has none to give"
        yield "", message, "add it to the schedule's payload={...}, or give it a default"


def _of_value(value: object, type: Type, key: str, fields: Fields) -> Iterator[_Fault]:
    members = [member.expanded for member in type.members]
    if type.metadata or any(member.metadata for member in type.members):
        return  # which may hold a validator
    if not any(_may_take(member, value) for member in members):
        what = f"{quoted(key)} in a schedule's payload" if key else "a schedule's payload"
        yield key, f"{what} must be {type}, not {quoted(value)}", "correct the value"
        return
    only, *others = [member for member in members if member != NONE] or [NONE]
    if isinstance(value, dict) and not others and (expected := fields.expected(only)):
        yield from _of_record(value, expected, str(only), "field", fields)


def _may_take(type: Type, value: object) -> bool:
    if type == NONE:
        return value is None
    if type.metadata or not isinstance(type.head, Symbol) or type.head not in _BUILT_IN:
        return True
    from pydantic import TypeAdapter, ValidationError  # only here, since it is slow to load

    try:
        TypeAdapter(_BUILT_IN[type.head]).validate_json(json.dumps(value))
    except ValidationError:
        return False
    return True
