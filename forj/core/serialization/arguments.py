"""A handler's plain arguments as a payload type: one JSON object, with a field for each."""

from collections.abc import Mapping
from typing import Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict, is_typeddict  # pydantic needs these before Python 3.12

from forj.core.errors import InvalidPayload
from forj.core.text import shorten, suggest
from forj.core.unset import UNSET


def arguments(name: str, types: Mapping[str, object], defaults: Mapping[str, object]) -> Any:
    """The type that generated code gives as a job's payload.

    A default is UNSET if only the handler knows its value. That argument is stored only if given.
    """
    fields: dict[str, Any] = dict(types)
    for field, default in defaults.items():
        if default is UNSET:
            fields[field] = NotRequired[fields[field]]
        else:
            fields[field] = Annotated[fields[field], Field(default=default)]
    make: Any = TypedDict
    payload_type = make(name, fields)
    payload_type.defaults = {name: defaults.get(name, UNSET) for name in types}
    return payload_type


def stored_defaults(payload_type: object) -> dict[str, object]:
    """The defaults that are stored with a job. Any other kind of payload has none."""
    defaults = getattr(payload_type, "defaults", {}) if is_typeddict(payload_type) else {}
    return {name: default for name, default in defaults.items() if default is not UNSET}


def as_payload(payload_type: Any, given: object, job_name: str) -> dict[str, object]:
    """One call's arguments, with their defaults, so that keys and queries see those too."""
    if not isinstance(given, Mapping):
        raise InvalidPayload(
            f'the arguments of "{job_name}" must be a dict by name, not {type(given).__name__}'
        )
    defaults = payload_type.defaults
    for name in given.keys() - defaults.keys():
        hint = suggest(str(name), defaults)
        raise InvalidPayload(f'"{job_name}" has no argument "{shorten(str(name), 100)}"; {hint}')
    payload = defaults | {name: value for name, value in given.items() if value is not UNSET}
    return {name: value for name, value in payload.items() if value is not UNSET}
