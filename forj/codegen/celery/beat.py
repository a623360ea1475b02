"""Moves the entries of a literal beat schedule into their tasks' decorators."""

import re
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

import libcst as cst

from forj.codegen.celery.settings import Settings, Written
from forj.codegen.celery.sources import Finding, Inexact, Source, within
from forj.codegen.celery.tasks import Edit, Task
from forj.codegen.emit.layout import flat
from forj.codegen.emit.policies import data_code
from forj.codegen.literals import literal
from forj.core.durations import format_duration
from forj.core.errors import InvalidOption
from forj.core.schedules import Cron, Every, as_json

_CRONTAB = ("minute", "hour", "day_of_week", "day_of_month", "month_of_year")  # its parameters
_CRON = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")


def convert_schedule(
    settings: Settings, tasks: dict[str, Task], understood: set[cst.CSTNode]
) -> Iterator[Finding]:
    """`tasks` are by Celery's names. Each place that names one is added to `understood`."""
    for source, table in settings.written["beat_schedule"]:
        for element in table.elements if isinstance(table, cst.Dict) else [table]:
            try:
                entry = source.items(
                    element.value if isinstance(element, cst.DictElement) else table
                )
                task = tasks.get(source.constant(entry["task"]))
            except (Inexact, KeyError):
                problem = "this schedule is built at run time"
                yield Finding(source.site(element), problem, "write schedule= in each decorator")
                continue
            if task:
                understood.add(entry["task"])
                with task.trying():
                    _convert_entry(source, entry, task, settings)
                    assert isinstance(table, cst.Dict) and isinstance(element, cst.DictElement)
                    task.comments += _comments_of(table, element)
                    task.edits.append(
                        Edit(source, table, partial(_without, source.code(element.key)))
                    )


def _gaps(table: cst.Dict) -> list[cst.BaseParenthesizableWhitespace]:
    """The space before each entry, and before the closing brace."""
    commas = (element.comma for element in table.elements[:-1])
    inner = [comma.whitespace_after for comma in commas if isinstance(comma, cst.Comma)]
    return [table.lbrace.whitespace_after, *inner, table.rbrace.whitespace_before]


def _comments_of(table: cst.Dict, entry: cst.DictElement) -> list[str]:
    """Those above an entry, within it, and at the end of its last line."""
    index = table.elements.index(entry)
    before, after = _gaps(table)[index : index + 2]
    parts = [*getattr(before, "empty_lines", ()), entry.value, getattr(after, "first_line", after)]
    return [node.value for part in parts for node in within(part) if isinstance(node, cst.Comment)]


def _without(key: str, table: cst.Dict) -> cst.Dict:
    """Remove an entry with its own comments. The others keep theirs."""
    elements, gaps = list(table.elements), _gaps(table)
    keys = [cst.Module([]).code_for_node(getattr(each, "key", each)) for each in elements]
    index = keys.index(key)
    before, after = gaps[index : index + 2]
    if isinstance(before, cst.ParenthesizedWhitespace) and isinstance(after, type(before)):
        after = after.with_changes(first_line=before.first_line)
    elif index < len(elements) - 1:
        after = before
    gaps[index : index + 2] = [after]
    last_comma = elements[-1].comma
    del elements[index]
    if not elements:
        return cst.Dict([])
    commas = [*(cst.Comma(whitespace_after=gap) for gap in gaps[1:-1]), last_comma]
    return table.with_changes(
        lbrace=cst.LeftCurlyBrace(gaps[0]),
        elements=[
            each.with_changes(comma=comma) for each, comma in zip(elements, commas, strict=True)
        ],
        rbrace=cst.RightCurlyBrace(gaps[-1]),
    )


def _convert_entry(
    source: Source, entry: dict[str, cst.BaseExpression], task: Task, settings: Settings
) -> None:
    if len(settings.written["beat_schedule"]) > 1:
        problem = "the beat schedule is set in several places"
        raise Inexact(source, entry["task"], problem, "write it out in one")
    for name, node in entry.items():
        is_known = name in ("task", "schedule", "args", "kwargs")
        if not is_known and source.code(node) not in ("()", "[]", "{}"):
            forj_way = "declare it on the job, or give it to the step of jobs.schedules.set"
            raise Inexact(source, node, f"its schedule has {name}", forj_way)
    payload = _payload(source, entry, task)
    written = Written(source, entry.get("schedule", entry["task"]))
    try:
        if (
            isinstance(written.node, cst.Call)
            and source.celery_name(written.node.func) == "crontab"
        ):
            code = _cron(source, written.node, settings)
        else:
            code = _every(written, task)
    except InvalidOption as error:
        raise written.inexact(str(error), "write forj.Cron(...) or forj.Every(...)") from None
    # Beat fires whether or not the last run has ended.
    code += f", overlap=True, payload={payload})" if payload else ", overlap=True)"
    if code in task.schedules:
        raise Inexact(source, entry["task"], "two entries of its schedule are the same", "keep one")
    task.schedules.append(code)
    if len(task.schedules) > 1:
        indent = task.source.tree.default_indent
        code = "(\n" + "".join(f"{indent * 2}{each},\n" for each in task.schedules) + f"{indent})"
    task.job_options["schedule"] = (code, "schedule")


def _payload(source: Source, entry: dict[str, cst.BaseExpression], task: Task) -> str | None:
    """The code for an entry's `args` and `kwargs` as one dict, by the parameters' names."""
    args, kwargs = (
        source.constant(entry[name], is_data=True) if name in entry else None
        for name in ("args", "kwargs")
    )
    if not (args or kwargs):
        return None
    node, parameters = entry["args" if args else "kwargs"], task.function.params
    names = [each.name.value for each in (*parameters.posonly_params, *parameters.params)]
    names = names[1:] if task.is_bound else names
    every = [*names, *(each.name.value for each in parameters.kwonly_params)]
    args, kwargs = args or (), kwargs or {}
    fits = isinstance(args, tuple) and isinstance(kwargs, dict) and len(args) <= len(names)
    if not (fits and kwargs.keys() <= set(every[len(args) :])):
        problem = "its schedule's arguments do not fit its parameters"
        raise Inexact(source, node, problem, "correct them")
    try:
        by_name = dict(zip(names, args, strict=False)) | kwargs
        data = as_json(by_name["payload"] if every == ["payload"] else by_name)
    except InvalidOption as error:
        raise Inexact(source, node, str(error), "write it as JSON would") from None
    return flat(data_code(data))


def _every(written: Written, task: Task) -> str:
    value = written.value
    interval = Every(value.total_seconds() if isinstance(value, timedelta) else value).interval
    problem = "beat counts an interval from when it starts"
    forj_way = "forj.Every ticks at multiples of it, so an hour is on the hour"
    task.differences.append(Finding(written.source.site(written.node), problem, forj_way))
    return f"forj.Every({literal(format_duration(interval))}"


def _cron(source: Source, call: cst.Call, settings: Settings) -> str:
    fields = dict.fromkeys(_CRONTAB, "*")
    for name, node in source.arguments(call, *_CRONTAB).items():
        if name not in fields:
            raise InvalidOption(f"its crontab has {name}")
        value = source.constant(node)
        text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        # Celery reads a day or a month by its first three letters.
        fields[name] = re.sub(r"([a-z]{3})[a-z]*", r"\1", text.lower().replace(" ", ""))
    if fields["day_of_week"] != "*" != fields["day_of_month"]:
        problem = "Celery needs both the day of the month and the weekday to match, and cron either"
        raise Inexact(
            source, call, problem, "schedule one of the two, and check the other in the handler"
        )
    zone = settings.get("timezone") or settings.get("TIME_ZONE")
    uses_utc = settings.get("enable_utc")
    if zone is None and uses_utc and not uses_utc.value:
        raise uses_utc.inexact("its schedule is in the machine's time zone", "set timezone")
    cron = Cron(" ".join(fields[name] for name in _CRON), zone.value if zone else "UTC")
    cron.check()
    tz = "" if cron.tz == "UTC" else f", tz={literal(cron.tz)}"
    return f"forj.Cron({literal(cron.expression)}{tz}"
