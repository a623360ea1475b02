"""Finds the Celery settings that change what a task does, however they are set."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import libcst as cst
from libcst.helpers import get_full_name_for_node

from forj.codegen.celery.sources import Inexact, Source

# With the names that they had before Celery 4.
_NAMES = {
    "beat_schedule": "CELERYBEAT_SCHEDULE",
    "enable_utc": "CELERY_ENABLE_UTC",
    "task_annotations": "CELERY_ANNOTATIONS",
    "task_cls": "",
    "task_default_priority": "CELERY_DEFAULT_PRIORITY",
    "task_default_queue": "CELERY_DEFAULT_QUEUE",
    "task_default_rate_limit": "CELERY_DEFAULT_RATE_LIMIT",
    "task_routes": "CELERY_ROUTES",
    "task_soft_time_limit": "CELERYD_TASK_SOFT_TIME_LIMIT",
    "task_time_limit": "CELERYD_TASK_TIME_LIMIT",
    "timezone": "",
    "TIME_ZONE": "",  # Django's, which Celery falls back on
}
_SPELLINGS = {
    spelling: name
    for name, old in _NAMES.items()
    for spelling in (name, old, f"CELERY_{name.upper()}")
    if spelling
}
MENTION = "|".join(_SPELLINGS)


class Written(NamedTuple):
    """An expression, and the file that it is in."""

    source: Source
    node: cst.BaseExpression

    @property
    def value(self) -> Any:
        return self.source.constant(self.node)

    def inexact(self, problem: str, forj_way: str) -> Inexact:
        return Inexact(self.source, self.node, problem, forj_way)


class Settings:
    def __init__(self, sources: list[Source]) -> None:
        self.written: dict[str, list[Written]] = defaultdict(list)
        for source in sources:
            for spelling, node in _assignments(source):
                if spelling in _SPELLINGS:
                    self.written[_SPELLINGS[spelling]].append(Written(source, node))

    def get(self, name: str) -> Written | None:
        """Raises `Inexact` if the project sets it in several ways, as for several environments."""
        found = self.written[name]
        if len({each.source.code(each.node) for each in found}) > 1:
            problem = f"{name} is set here, and differently in {found[0].source.shown}"
            raise found[-1].inexact(problem, "keep one, and later use forj.Env(...)")
        return found[0] if found else None


def _assignments(source: Source) -> Iterator[tuple[str, cst.BaseExpression]]:
    for node in source.nodes:
        match node:
            case (
                cst.Assign(targets=[cst.AssignTarget(target=target), *_], value=value)
                | cst.AnnAssign(target=target, value=cst.BaseExpression() as value)
            ):
                name = _setting_named_by(source, target)
                if name:
                    yield name, value
            case cst.Call(func=function, args=arguments) if _configures(source, function):
                for argument in arguments:
                    if argument.keyword:
                        yield argument.keyword.value, argument.value
                    elif isinstance(argument.value, cst.Dict):
                        for item in argument.value.elements:
                            if isinstance(item, cst.DictElement):
                                yield source.code(item.key).strip("\"'"), item.value


def _setting_named_by(source: Source, target: cst.BaseExpression) -> str | None:
    """`app.conf.name`, `app.conf["name"]`, or a variable of a settings module or class."""
    match target:
        case cst.Attribute(attr=cst.Name("Task")):
            return "task_cls"
        case cst.Attribute(value=cst.Attribute(attr=cst.Name("conf")), attr=cst.Name(name)):
            return name
        case cst.Subscript(value=cst.Attribute(attr=cst.Name("conf")), slice=[key]):
            return source.code(key).strip("\"'")
        case cst.Name(name) if source.symbol(target):
            is_for_celery = name.isupper() or "_" in name or "celery" in source.name
            return name if is_for_celery or source.mentions("broker_url") else None
    return None


def _configures(source: Source, function: cst.BaseExpression) -> bool:
    name = get_full_name_for_node(function) or ""
    is_update = name.endswith((".conf.update", ".config_from_object", ".add_defaults"))
    return is_update or (name.endswith("Celery") and source.celery_name(function) == "Celery")
