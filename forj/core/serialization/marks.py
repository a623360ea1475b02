"""Marks are what validation cannot recover from JSON: unset fields, and each time's zone.

This module makes them for single values, and applies them to a decoded one. They may be older than
the type that reads them, so a mark that fits nothing is ignored.
"""

from collections.abc import Mapping
from datetime import datetime, time
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import AliasChoices, BaseModel, RootModel
from pydantic_core import TzInfo

from forj.core.serialization.canonical import canonical
from forj.core.serialization.members import SECRETS, assign, members, rekeyed
from forj.core.serialization.sidecar import Marks


def step_of(key: object) -> str:
    """Names a key, a position or a set's member in the same way in every process."""
    return str(key if type(key) in (str, int) else canonical(key))


@lru_cache(maxsize=1_024)
def unset_marks(model: type[BaseModel], fields_set: frozenset[str]) -> Marks:
    unset = sorted(model.model_fields.keys() - fields_set)
    return {"unset": unset} if unset else {}


def time_marks(moment: datetime | time) -> Marks | None:
    zone = moment.tzinfo
    if zone is None:
        return {"fold": 1} if moment.fold else None
    name = zone.key if isinstance(zone, ZoneInfo) else getattr(zone, "zone", None)  # as in pytz
    return {"zone": name} if isinstance(name, str) else None


def apply_marks(value: Any, marks: Marks) -> Any:
    """Apply marks to a newly decoded value. It is changed in place where that is possible."""
    if not marks:
        return value
    names = _names_now(type(value))  # type: ignore[arg-type]
    if names is not None:
        return _marked_model(value, names, marks)
    if isinstance(value, datetime | time):
        return _marked_time(value, marks)
    if isinstance(value, RootModel):
        return assign(value, {"root": apply_marks(value.root, marks)})
    if isinstance(value, SECRETS):
        return type(value)(apply_marks(value.get_secret_value(), marks))
    if isinstance(value, set | frozenset):
        changed = _changed({item: item for item in value}, marks.get("at", {}), marks.get("each"))
        return type(value)(changed.get(item, item) for item in value)
    changed = _changed(members(value) or {}, marks.get("at", {}), marks.get("each"))
    if changed:
        value = assign(value, changed)
    if "keys" in marks and isinstance(value, Mapping):
        return rekeyed(value, _changed({key: key for key in value}, marks["keys"]))
    return value


def _changed(
    parts: Mapping[Any, Any], by_step: Mapping[str, Marks], each: Marks | None = None
) -> dict[Any, Any]:
    """Apply the marks of each part, and return the parts that had to be replaced."""
    changed = {}
    for key, part in parts.items():
        marks = each or by_step.get(step_of(key))
        new = apply_marks(part, marks) if marks else part
        if new is not part:
            changed[key] = new
    return changed


def _marked_model(model: BaseModel, names: dict[str, str], marks: Marks) -> BaseModel:
    if "unset" in marks:
        fields_set = model.__pydantic_fields_set__
        for stored_name in marks["unset"]:
            fields_set.discard(names.get(stored_name))
    if "at" in marks:
        fields, extra = vars(model), model.model_extra or {}
        for step, inner in marks["at"].items():
            name = names.get(step)
            if name in fields:
                fields[name] = apply_marks(fields[name], inner)
            elif step in extra:
                extra[step] = apply_marks(extra[step], inner)
    return model


@lru_cache(maxsize=1_024)
def _names_now(model: type) -> dict[str, str] | None:
    """A model's fields, by each name that they may be stored under. None for any other class.

    A field that was renamed keeps its old name as an alias.
    """
    if not issubclass(model, BaseModel) or issubclass(model, RootModel):
        return None
    names = {}
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            if isinstance(choice, str):
                names[choice] = name
    return names | {name: name for name in model.model_fields}


def _marked_time(moment: datetime | time, marks: Marks) -> datetime | time:
    if "zone" not in marks:
        return moment.replace(fold=1) if "fold" in marks else moment
    zone = ZoneInfo(marks["zone"])
    if isinstance(moment, time):
        return moment.replace(tzinfo=zone) if isinstance(moment.tzinfo, TzInfo | None) else moment
    if not isinstance(moment.tzinfo, TzInfo):
        return moment  # a validator has chosen its zone
    # Keep the wall-clock time if it can be kept: `astimezone` would move one that falls in the
    # hour that daylight saving skips.
    for fold in (0, 1):
        local = moment.replace(tzinfo=zone, fold=fold)
        if local.utcoffset() == moment.utcoffset():
            return local
    return moment.astimezone(zone)  # the zone's rules have changed, so keep the instant
