"""What `manage.py check` says about a `TaskBackend`."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from django.apps import apps
from django.core import checks

from forj.client.options import BulkOptions, resolve_options
from forj.core.errors import ConfigError, InvalidOption
from forj.core.manifest import JobSpec
from forj.core.text import suggest
from forj.integrations.django.commits import ADD_OUTBOX, APP
from forj.integrations.django.task_backend.enqueueing import NO_OUTBOX
from forj.integrations.django.task_backend.wiring import client_of

_JOB_OPTIONS = ("retries", "backoff", "timeout")
_OPTIONS = (*_JOB_OPTIONS, "wiring")


def job_options(options: Mapping[str, Any]) -> BulkOptions:
    """The dispatch options among a backend's `OPTIONS`. Raises `InvalidOption` for a stray key."""
    for name in options:
        if name not in _OPTIONS:
            raise InvalidOption(f'unknown option "{name}" in TASKS; {suggest(name, _OPTIONS)}')
    return cast(BulkOptions, {name: options[name] for name in _JOB_OPTIONS if name in options})


def missing_queue(name: str) -> str:
    return f'forj has no queue "{name}"; add it with `forj make:queue {name}`'


def check_backend(alias: str, queues: set[str], options: Mapping[str, Any]) -> Iterator[Any]:
    where = f'TASKS["{alias}"]'
    try:
        app = client_of(options.get("wiring"))._app
    except ConfigError as error:
        yield checks.Error(str(error), obj=where, id="forj.E001")
    else:
        for name in sorted(queues - {queue.name for queue in app.queues}):
            yield checks.Error(missing_queue(name), obj=where, id="forj.E002")
    try:
        resolve_options(JobSpec(name="", handler=""), job_options(options))
    except InvalidOption as error:
        yield checks.Error(str(error), obj=where, id="forj.E003")
    if not apps.is_installed(APP):
        yield checks.Warning(NO_OUTBOX, hint=ADD_OUTBOX, obj=where, id="forj.W001")
