"""Each job's payload and result schemas, and its schedules' payloads, by the imported types."""

from typing import Any

from pydantic import BaseModel, RootModel

from forj.client.schedules.tick_jobs import Template
from forj.core.errors import InvalidPayload
from forj.core.manifest import App
from forj.core.quoting import quoted
from forj.core.serialization.codec import Codec
from forj.core.serialization.json_schema import NotJson, schema_of
from forj.worker.wiring.registry import Registry


def job_schemas(registry: Registry[Any]) -> dict[str, dict[str, Any]]:
    """By job, then by "payload", "result" and "results": a schema, or why there can be none."""
    return {
        job.name: {
            role: _schema_or_problem(annotation, f'the {role} of "{job.name}"')
            for role, annotation in (
                ("payload", job.payload),
                ("result", job.result),
                *(("results", each) for each in job.results),
            )
        }
        for job in registry.jobs
    }


def signal_schemas(registry: Registry[Any]) -> dict[str, dict[str, Any]]:
    """The same, by job and then by the signal's name."""
    return {
        job.name: {
            name: _schema_or_problem(annotation, f'the signal "{name}" of "{job.name}"')
            for name, annotation in job.signals.items()
        }
        for job in registry.jobs
    }


def _schema_or_problem(annotation: object, what: str) -> object:
    try:
        Codec(annotation, what)
        return schema_of(annotation)
    except InvalidPayload as error:
        return str(error)
    except NotJson as error:
        return f"{what} has a type that JSON cannot carry: {error}"


def payload_problems(app: App, registry: Registry[Any]) -> dict[str, list[str]]:
    """By job: why the payloads of its declared schedules do not fit it, even those that are off."""
    problems: dict[str, list[str]] = {}
    for job in app.jobs:
        types = registry.jobs_by_name[job.name].types
        for schedule in job.schedules:
            try:
                _refuse_ignored(
                    schedule.payload, Template.declared(schedule).decode(types), job.name
                )
            except InvalidPayload as error:
                problems.setdefault(job.name, []).append(f"in the schedule {schedule}, {error}")
    return problems


def _refuse_ignored(written: object, read: object, job_name: str) -> None:
    """A model ignores a key that it lacks, so a misspelt one would silently give the default."""
    if isinstance(written, list) and isinstance(read, list | tuple):
        for item, value in zip(written, read, strict=False):
            _refuse_ignored(item, value, job_name)
    if not isinstance(written, dict) or not isinstance(read, BaseModel):
        return
    model = type(read)
    has_other_keys = any(field.validation_alias for field in model.model_fields.values())
    if (
        has_other_keys
        or model.__pydantic_decorators__.model_validators
        or isinstance(read, RootModel)
    ):
        return
    for key, item in written.items():
        if key not in read.model_fields_set:
            raise InvalidPayload(f'the payload of "{job_name}" has no field {quoted(key)}')
        _refuse_ignored(item, getattr(read, key), job_name)
