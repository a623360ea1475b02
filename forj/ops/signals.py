"""Sending a signal from JSON text, without a typed client."""

import json
from typing import NamedTuple

from forj.client.flows.signals import encode_signal, send_signal
from forj.client.kinds import JobKind
from forj.core.errors import ConfigError, InvalidOption, InvalidPayload
from forj.core.outcomes import describe
from forj.core.serialization.dropped_keys import dropped_keys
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
    # A misspelt field would get its default, and a signal cannot be taken back.
    for path, known in dropped_keys(json.loads(text or "null"), value):
        field, hint = shorten(".".join(path), 100), suggest(path[-1], known)
        raise InvalidPayload(f'the signal "{name}" has no field "{field}"; {hint}')
    kind = JobKind(spec, types, lambda: manager)
    return CheckedSignal(queue, job_id, encode_signal(kind, name, value, signal_id))
