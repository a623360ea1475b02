"""A job's policy in writing: as code for the manifest, and as words for the client."""

import inspect
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cache
from typing import Any

from forj.codegen.emit.layout import Code, Group, call, lay_out, prefixed, tuple_of
from forj.codegen.literals import literal
from forj.codegen.resolve.symbols import Symbol
from forj.codegen.resolve.types import NameOf
from forj.core.controls import describe_limit
from forj.core.controls.debounce import DebounceKey
from forj.core.controls.floating import FloatingSpec
from forj.core.controls.unique import UniqueKey
from forj.core.durations import format_duration
from forj.core.env import Env
from forj.core.manifest import JobSpec, StepSpec, WorkflowSpec

# If a check or another part of the wiring comes to read one of these, take it out of this list:
# see cache/policies.py.
POLICY_OPTIONS = ("retries", "backoff", "timeout", "priority")

_ONLY_WHERE_SET = (
    "aliases",
    "unique",
    "debounce",
    "expires",
    "limits",
    "schedule",
    "workflow",
    "revision",
)
_signature = cache(inspect.signature)


def spec_fields(spec: JobSpec, name_of: NameOf) -> dict[str, Code]:
    """The arguments of a job's `JobSpec(...)` in the manifest."""
    fields: dict[str, Code] = {}
    for name, value in vars(spec).items():
        if isinstance(value, Env):
            fields[name] = call("runtime.from_env", *_arguments(value, name_of))
        elif value or name not in _ONLY_WHERE_SET:
            fields[name] = _code(value, name_of)
    return fields


def policy_passages(spec: JobSpec) -> dict[str, str]:
    """By generated file, the lines that name a job and state its POLICY_OPTIONS."""
    fields = spec_fields(spec, str)
    arguments = [
        " " * 12 + lay_out(prefixed(f"{name}=", fields[name]), 12, ",\n")
        for name in ("name", "handler", "queue", *POLICY_OPTIONS)
    ]
    return {
        "manifest.py": "".join(arguments),
        "client.py": f"{place_of(spec)}\n        {next(describe(spec))}\n",
    }


def _code(value: object, name_of: NameOf) -> Code:
    """The expression that builds a value, such as `forj.Cron("0 3 * * *", tz="Asia/Tokyo")`."""
    if isinstance(value, tuple):
        return tuple_of([_code(item, name_of) for item in value])
    if not is_dataclass(value):
        return literal(value)
    if isinstance(
        value, FloatingSpec | WorkflowSpec | StepSpec
    ):  # which only generated code builds
        return call(f"runtime.{type(value).__name__}", *_arguments(value, name_of))
    return call(name_of(Symbol("forj", type(value).__name__)), *_arguments(value, name_of))


def data_code(value: object) -> Code:
    """The expression for JSON data."""
    if isinstance(value, dict):
        items = [prefixed(f"{literal(key)}: ", data_code(item)) for key, item in value.items()]
        return Group("{", items, "}")
    if isinstance(value, list):
        return Group("[", [data_code(item) for item in value], "]")
    return repr(value).replace("e+", "e") if isinstance(value, float) else literal(value)


def _arguments(value: object, name_of: NameOf) -> list[Code]:
    """The required arguments of a value's class, and the others that differ from their defaults."""
    kind: Any = type(value)
    fields = vars(value)
    parameters = _signature(kind).parameters
    required = {name: fields[name] for name, p in parameters.items() if p.default is p.empty}
    defaults = vars(kind(**required))
    arguments = []
    for name, parameter in parameters.items():
        code = data_code(fields[name]) if name == "payload" else _code(fields[name], name_of)
        if name in required and parameter.kind is not parameter.KEYWORD_ONLY:
            arguments.append(code)
        elif name in required or fields[name] != defaults[name]:
            arguments.append(prefixed(f"{name}=", code))
    return arguments


def place_of(spec: JobSpec) -> str:
    return f"Job `{spec.name}`, on the queue `{spec.queue}`."


def describe(spec: JobSpec) -> Iterator[str]:
    """A line for each part of the policy."""
    timeout = "the worker's timeout"
    if spec.timeout is not None:
        timeout = f"timeout {format_duration(spec.timeout)}" if spec.timeout else "no timeout"
    retries = "no retries"
    if spec.retries:
        retries = f"retries {spec.retries}, backoff {format_duration(spec.backoff.initial)}"
    yield f"Policy: {retries}, {timeout}, priority {spec.priority}."
    if spec.unique:
        yield f"Unique: {UniqueKey.describe(spec.unique)}."
    if spec.debounce:
        yield f"Debounced: {DebounceKey.describe(spec.debounce)}."
    if spec.expires:
        yield f"Expires {format_duration(spec.expires)} after it falls due."
    for limit in spec.limits:
        yield f"Limit `{limit.key}`: {describe_limit(limit)}."
    for schedule in spec.schedules:
        missed = {"latest": "", True: ", catching up", False: ", dropping missed ticks"}
        overlap = ", overlapping" if schedule.overlap else ""
        yield f"Schedule: `{schedule}`{missed[schedule.catch_up]}{overlap}."
    if spec.workflow and spec.workflow.steps:
        yield "Steps:"
        yield from (f"- `{step}`" for step in spec.workflow.steps)
    if spec.workflow and spec.workflow.signals:
        yield f"Signals: {', '.join(f'`{name}`' for name in spec.workflow.signals)}."
