"""A job's policy in writing: as code for the manifest, and as words for the client."""

from collections.abc import Callable, Iterator

from forj.codegen.layout import Code, call, literal, prefixed, tuple_of
from forj.codegen.symbols import Symbol
from forj.core.backoff import Backoff
from forj.core.durations import format_duration
from forj.core.limits import Concurrency, FloatingSpec, LimitSpec, Rate, Unique
from forj.core.manifest import JobSpec
from forj.core.schedules import Cron, Every

_ONLY_WHERE_SET = ("aliases", "unique", "limits", "schedule")


def spec_fields(spec: JobSpec, spell: Callable[[Symbol], str]) -> dict[str, Code]:
    return {
        name: _code(value, spell)
        for name, value in vars(spec).items()
        if value or name not in _ONLY_WHERE_SET
    }


def _code(value: object, spell: Callable[[Symbol], str]) -> Code:
    def construct(*positional: object, defaults: object = None, **named: object) -> Code:
        """With `defaults`, it names each field in which the value differs from that one."""
        if defaults is not None:
            named = {k: v for k, v in vars(value).items() if v != getattr(defaults, k)}
        kind = type(value).__name__
        return call(
            f"runtime.{kind}" if isinstance(value, FloatingSpec) else spell(Symbol("forj", kind)),
            *map(literal, positional),
            *(prefixed(f"{name}=", _code(item, spell)) for name, item in named.items()),
        )

    match value:
        case tuple():
            return tuple_of([_code(item, spell) for item in value])
        case Backoff():
            return construct(value.initial, defaults=Backoff(value.initial))
        case Unique():
            return construct(defaults=Unique())
        case Concurrency():
            return construct(value.key, value.limit)
        case Rate():
            return construct(value.key, value.limit, per=value.per)
        case FloatingSpec():
            return construct(**vars(value))
        case Cron():
            return construct(value.expression, defaults=Cron(value.expression))
        case Every():
            return construct(value.interval, defaults=Every(value.interval))
    return literal(value)


def describe(spec: JobSpec) -> Iterator[str]:
    """A line for each part of the policy."""
    timeout = "the worker's timeout"
    if spec.timeout is not None:
        timeout = f"timeout {format_duration(spec.timeout)}" if spec.timeout else "no timeout"
    retries = "no retries"
    if spec.retries:
        retries = f"retries {spec.retries}, backoff {format_duration(spec.backoff.initial)}"
    yield f"Policy: {retries}, {timeout}, priority {spec.priority}."
    if unique := spec.unique:
        fields = ", ".join(f"`{name}`" for name in unique.by) or "the whole payload"
        span = f"for {format_duration(unique.window)}" if unique.window else "until the job ends"
        yield f"Unique: by {fields}, {span}."
    for limit in spec.limits:
        yield f"Limit `{limit.key}`: {describe_limit(limit)}."
    if schedule := spec.schedule:
        missed = {"latest": "", True: ", catching up", False: ", dropping missed ticks"}
        extras = missed[schedule.catch_up] + ", overlapping" * schedule.overlap
        yield f"Schedule: `{schedule}`{extras}."


def describe_limit(limit: LimitSpec) -> str:
    if isinstance(limit, Rate):
        return f"{limit.limit} in any {format_duration(limit.per)}"
    if isinstance(limit, Concurrency):
        return f"{limit.limit} at once"
    return f"{limit.default} at once to begin with, refreshed every {format_duration(limit.every)}"
