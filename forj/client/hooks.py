"""The last step before a job is stored: it gets its parent, and `@forj.on_dispatch` hooks see it.

Every way to dispatch passes each job through here once, when it has its final id.
"""

from collections.abc import Mapping
from dataclasses import replace

from forj.client.kinds import JobKind
from forj.client.tracing import with_header_fields
from forj.core.bounds import check_metadata
from forj.core.context import current, raise_if_suspended
from forj.core.errors import InvalidOption, InvalidPayload
from forj.core.hooks import Dispatching
from forj.drivers.protocol.jobs import NewJob


def announce(kind: JobKind, jobs: list[NewJob]) -> list[NewJob]:
    """The jobs as they are to be stored. What a hook raises, this raises."""
    parent = current()
    if parent is not None:
        raise_if_suspended(parent)
        jobs = with_header_fields(jobs, parent_id=parent.id, parent_queue=parent.queue)
    if not has_dispatch_hooks(kind):
        return jobs
    return [call_hooks(kind, job, parent.metadata if parent else {}) for job in jobs]


async def announce_async(kind: JobKind, jobs: list[NewJob]) -> list[NewJob]:
    """As `announce`. Django refuses queries on an event loop, so its hooks run in its thread."""
    if kind.manager().settings.app.django and has_dispatch_hooks(kind):
        from asgiref.sync import sync_to_async

        return await sync_to_async(announce)(kind, jobs)
    return announce(kind, jobs)


def has_dispatch_hooks(kind: JobKind) -> bool:
    return bool(kind.manager().settings.app.import_dispatch_hooks())


def call_hooks(kind: JobKind, job: NewJob, parent_metadata: Mapping[str, str]) -> NewJob:
    """The job, with the metadata that the hooks have left it."""
    header = job.header
    try:
        payload = kind.types.payload.decode(job.payload)
    except InvalidPayload:  # a chain's step, which is stored so that it fails where it is seen
        payload = None
    seen = Dispatching(
        id=job.id,
        name=header.name,
        queue=kind.spec.queue,
        payload=payload,
        tenant=header.tenant,
        metadata=dict(header.metadata),
        parent_id=header.parent_id,
        parent_metadata=parent_metadata,
    )
    metadata = header.metadata
    for hook in kind.manager().settings.app.import_dispatch_hooks():
        hook(seen)
        if seen.metadata != metadata:
            try:
                metadata = check_metadata(seen.metadata)
            except InvalidOption as error:
                source = f"{hook.__module__}:{hook.__name__}"
                raise InvalidOption(f"after the on_dispatch hook {source}, {error}") from None
    if metadata is header.metadata:
        return job
    return job._replace(header=replace(header, metadata=metadata))
