"""Sending a signal from JSON text, without a typed client."""

import dataclasses
import json
from collections.abc import Iterator
from typing import NamedTuple

from forj.client.flows.signals import encode_signal, send_signal
from forj.client.kinds import JobKind
from forj.core.errors import ConfigError, InvalidOption, InvalidPayload
from forj.core.outcomes import describe
from forj.core.text import shorten, suggest
from forj.drivers.protocol.journal import NewEntry
from forj.ops.jobs import find_job
from forj.ops.masks import types_of
from forj.queues.manager import Queue, QueueManager


class CheckedSignal(NamedTuple):
    queue: Queue
    job_id: str
    entry: NewEntry

    def send(self) -> bool:
        """Returns False if one with its id had come before."""
        return send_signal(*self)


def check_signal(
    manager: QueueManager,
    job_id: str,
    queue_name: str | None,
    name: str,
    text: str | None,
    signal_id: str | None,
) -> CheckedSignal:
    """Raises unless the job is a workflow that declares this signal, and the value fits it."""
    queue, record = find_job(manager, job_id, queue_name)
    app = manager.settings.app
    spec = app.job(record.header.name)
    if spec.workflow is None:
        raise InvalidOption(f'job {job_id!r} takes no signals, since "{spec.name}" is no workflow')
    try:
        types = types_of(app, spec)
    except (Exception, SystemExit) as error:  # the application's own code may raise anything
        problem = f'the types of "{spec.name}" cannot be imported: {describe(error)}'
        raise ConfigError(problem) from error
    codec = types.signal(name)
    try:
        value = codec.parse("null" if text is None else text)
    except InvalidPayload:
        if text is not None:
            raise
        raise InvalidPayload(f'the signal "{name}" needs a value; give it as JSON') from None
    for path, known in _dropped(json.loads(text or "null"), value, ()):
        field, hint = shorten(".".join(path), 100), suggest(path[-1], known)
        raise InvalidPayload(f'the signal "{name}" has no field "{field}"; {hint}')
    kind = JobKind(spec, types, lambda: manager)
    return CheckedSignal(queue, job_id, encode_signal(kind, name, value, signal_id))


def _dropped(
    written: object, value: object, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """The path of each key that parsing has dropped, and the keys that it would have taken there.

    A misspelt field would get its default, and a signal cannot be taken back.
    """
    if getattr(value, "__pydantic_root_model__", False):
        yield from _dropped(written, vars(value)["root"], path)
    elif isinstance(written, list) and isinstance(value, list | tuple):
        for index, pair in enumerate(zip(written, value, strict=False)):
            yield from _dropped(*pair, (*path, str(index)))
    elif isinstance(written, dict) and isinstance(value, dict) and len(written) <= len(value):
        # No key was dropped, though some may have been converted, as to numbers.
        for key in filter(value.__contains__, written):
            yield from _dropped(written[key], value[key], (*path, key))
    elif isinstance(written, dict) and (members := _members(value)) is not None:
        for key, item in written.items():
            if key in members:
                yield from _dropped(item, members[key], (*path, key))
            else:
                yield (*path, key), list(members)


def _members(value: object) -> dict[str, object] | None:
    """A record's values, by each name and alias. None if it may have read other keys too."""
    if isinstance(value, dict):
        return {str(key): item for key, item in value.items()}
    kind = type(value)
    decorators = getattr(kind, "__pydantic_decorators__", None)
    validators = decorators.model_validators.values() if decorators else ()
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    is_reshaped = any(each.info.mode != "after" for each in validators)
    if is_reshaped or "extra" in config or getattr(kind, "__pydantic_custom_init__", False):
        return None
    if fields := getattr(kind, "__pydantic_fields__", None):
        return {
            key: getattr(value, name, None)
            for name, field in fields.items()
            for key in (name, *_keys_of(field.validation_alias))
        }
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return None


def _keys_of(alias: object) -> list[str]:
    """The keys at which an alias of pydantic's begins: a text, a path, or a choice of those."""
    if isinstance(alias, str):
        return [alias]
    choices = [key for each in getattr(alias, "choices", ()) for key in _keys_of(each)]
    return choices or getattr(alias, "path", [])[:1]
