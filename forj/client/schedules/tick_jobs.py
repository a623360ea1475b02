"""Makes the job of a tick, for declared and run-time schedules alike.

A schedule keeps only a payload and the options that its step overrode. So each tick's job has the
name, the policy and the controls that are declared today.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

from forj.client.dispatch import new_id, new_job
from forj.client.kinds import JobKind, JobTypes
from forj.client.options import ResolvedOptions, resolve_options
from forj.client.schedules.records import ScheduleRecord
from forj.core.backoff import Backoff
from forj.core.bounds import check_metadata
from forj.core.controls.expiry import Expiry
from forj.core.errors import InvalidOption, InvalidPayload
from forj.core.manifest import JobSpec
from forj.core.outcomes import describe
from forj.core.records import JsonPath, timestamp
from forj.core.schedules import Schedule
from forj.drivers.protocol.jobs import NewJob


class Template(NamedTuple):
    """What a schedule gives to each of its jobs."""

    payload: bytes
    options: Mapping[str, Any] = {}
    secrets: tuple[JsonPath, ...] = ()
    schedule_id: str | None = None  # None for a declared one, whose payload a person has written

    @classmethod
    def declared(cls, schedule: Schedule) -> Self:
        return cls(json.dumps(schedule.payload).encode())

    @classmethod
    def stored(cls, record: ScheduleRecord) -> Self:
        return cls(record.payload.encode(), record.options, record.secrets, record.id)

    def decode(self, types: JobTypes) -> object:
        """The payload, as today's type reads it. Raises `InvalidPayload`."""
        codec = types.payload
        try:
            if self.schedule_id is None and self.payload != b"null":
                return codec.parse(self.payload.decode())
            return codec.decode(self.payload)
        except InvalidPayload:
            raise
        except Exception as error:  # a validator may raise anything
            raise InvalidPayload(f"the payload cannot be read: {describe(error)}") from error


def stored_options(spec: JobSpec, job: NewJob, schedule_id: str) -> dict[str, Any]:
    """The options in which a step differs from its job's declaration, as JSON."""
    header = job.header
    if job.at:
        raise InvalidOption("a schedule's step takes no at=; delay= holds back each tick's job")
    check_metadata(_metadata(header.metadata, 0, schedule_id))
    options = {
        "delay": job.delay / 1_000 or None,
        "priority": None if job.priority == spec.priority else job.priority,
        "retries": None if header.retries == spec.retries else header.retries,
        "backoff": header.backoff and vars(header.backoff),
        "timeout": header.timeout,
        "expires": header.expires,
        "tenant": header.tenant,
        "metadata": dict(header.metadata) or None,
    }
    return {name: value for name, value in options.items() if value is not None}


def tick_job(kind: JobKind, template: Template, tick: int) -> NewJob:
    """Raises `InvalidPayload` if the payload does not fit the job."""
    job = new_job(kind, _options(kind, template, tick), template.decode(kind.types))
    if not template.secrets:
        return job
    # What was a secret when the schedule was set stays one, whatever its type is today.
    secrets = tuple(sorted({*job.header.secrets, *template.secrets}, key=repr))
    return job._replace(header=replace(job.header, secrets=secrets))


def tick_job_or_failing(kind: JobKind, template: Template, tick: int, now: int) -> NewJob:
    """For a worker, which has no caller to tell. If the payload does not fit, the job fails."""
    try:
        return _late_by(tick_job(kind, template, tick), max(now - tick, 0))
    except InvalidPayload as error:
        header, priority, delay, at = _options(kind, template, tick)
        # The keys of its limits are unknown, so the refusal makes sure that it never runs.
        refusal = str(error) if kind.spec.limits else None
        header = replace(header, secrets=template.secrets, refusal=refusal)
        return NewJob(new_id(), header, template.payload, priority, delay, at)


def _late_by(job: NewJob, late: int) -> NewJob:
    """A tick's job fell due at the tick, so it has that much less time before it expires."""
    controls = tuple(
        Expiry(each.key, max(each.number - late, 0)) if isinstance(each, Expiry) else each
        for each in job.controls
    )
    return job._replace(controls=controls)


def _options(kind: JobKind, template: Template, tick: int) -> ResolvedOptions:
    options: Any = dict(template.options)
    options["metadata"] = _metadata(options.get("metadata", {}), tick, template.schedule_id)
    if "backoff" in options:
        options["backoff"] = Backoff(**options["backoff"])
    return resolve_options(kind.spec, options)


def _metadata(own: Mapping[str, str], tick: int, schedule_id: str | None) -> dict[str, str]:
    metadata = {**own, "scheduled_for": timestamp(tick)}
    if schedule_id is not None:
        metadata["schedule_id"] = schedule_id
    return metadata
