"""What all of a client's jobs share: their options, and the way from a payload to a store."""

import copy
from collections.abc import Iterable
from typing import Any, Generic, Self, TypeVar, Unpack

from forj.client.connections import AsyncConnection, Connection
from forj.client.dispatch import Dispatch, new_job, new_jobs
from forj.client.handles import Handle, SyncHandle
from forj.client.kinds import JobKind
from forj.client.options import BulkOptions, DispatchOptions, ResolvedOptions, resolve_options
from forj.client.steps import Step
from forj.core.bounds import check_key
from forj.core.errors import InvalidOption
from forj.core.manifest import JobSpec

P_contra = TypeVar("P_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)


class BaseJob(Generic[P_contra, R_co]):
    """A job on either client. Its type parameters are its payload and its result."""

    def __init__(self, kind: JobKind) -> None:
        self._kind = kind
        self._preset: Any = {}  # by `options()`, as is the connection
        self._connection: Any = None
        self._defaults: tuple[JobSpec, ResolvedOptions] | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def name(self) -> str:
        """The name that the job was declared with, such as "emails:welcome"."""
        return self._kind.declared.name

    def _with_options(self, connection: object, options: DispatchOptions) -> Self:
        job = copy.copy(self)
        job._preset = self._merged(options)
        job._connection = self._connection if connection is None else connection
        job._split(dict(job._preset))  # so that a bad option raises where it was written
        return job

    def _merged(self, options: BulkOptions) -> Any:
        """The preset options under these. One that is None counts as left out."""
        kept = {name: value for name, value in self._preset.items() if options.get(name) is None}
        return {**options, **kept}

    def _split(self, options: Any) -> tuple[str | None, ResolvedOptions]:
        """The id, which it takes out of `options`, and the rest."""
        job_id = options.pop("id", None)
        if job_id is not None:
            job_id = check_key(job_id, "id")
        return job_id, self._resolve(options)

    def _resolve(self, options: BulkOptions) -> ResolvedOptions:
        spec = self._kind.spec
        if options:
            return resolve_options(spec, options)
        if self._defaults is None or self._defaults[0] is not spec:
            self._defaults = spec, resolve_options(spec, {})
        return self._defaults[1]

    def _step_options(self, options: BulkOptions, tenant: str | None = None) -> ResolvedOptions:
        """`tenant` is the step's unless it has its own."""
        if self._connection is not None:
            raise InvalidOption("a step takes no connection; give that to its chain's dispatch()")
        merged = self._merged(options)
        if tenant is not None:
            merged.setdefault("tenant", tenant)
        return self._resolve(merged)

    def _step(self, payload: object, options: BulkOptions) -> Step[R_co]:
        job = new_job(self._kind, self._step_options(options), payload, is_step=True)
        return Step(self._kind, job)

    def _one(self, payload: object, options: BulkOptions) -> Dispatch:
        job_id, resolved = self._split(self._merged(options) if self._preset else options)
        return Dispatch(self._kind, [new_job(self._kind, resolved, payload, job_id)])

    def _many(self, payloads: Iterable[object], options: BulkOptions) -> Dispatch:
        resolved = self._resolve(self._merged(options))
        return Dispatch(self._kind, new_jobs(self._kind, resolved, payloads))


class AsyncBaseJob(BaseJob[P_contra, R_co]):
    """What every job of the async client has, whether it takes a payload or arguments."""

    def options(
        self, *, connection: AsyncConnection | None = None, **options: Unpack[DispatchOptions]
    ) -> Self:
        """A copy of this job with options for its dispatches and steps.

            await jobs.documents_retitle.options(tenant="acme", id="doc-7").dispatch(7, "Lease")

        It takes the options of `dispatch`. Use it where an argument has an option's name.

        Raises:
            InvalidOption: An option is unknown, or has a bad value.
        """
        return self._with_options(connection, options)

    def handle(self, job_id: str) -> Handle[R_co]:
        """Get the handle of a job that was dispatched earlier, perhaps by another process.

            status = await jobs.emails_welcome.handle(job_id).status()

        This does not ask the store. If there is no such job, the handle's methods raise
        `JobNotFound`.
        """
        return Handle(self._kind, self._kind.queue(), check_key(job_id, "job_id"))

    async def _dispatch(
        self,
        payload: object,
        connection: AsyncConnection | None,
        options: DispatchOptions | BulkOptions,
    ) -> Handle[R_co]:
        dispatch = self._one(payload, options)
        (stored,) = await dispatch.send_async(
            self._connection if connection is None else connection
        )
        return Handle(self._kind, dispatch.queue, *stored)

    async def _dispatch_many(
        self, payloads: Iterable[object], connection: AsyncConnection | None, options: BulkOptions
    ) -> list[Handle[R_co]]:
        dispatch = self._many(payloads, options)
        stored = await dispatch.send_async(self._connection if connection is None else connection)
        return [Handle(self._kind, dispatch.queue, *job) for job in stored]


class SyncBaseJob(BaseJob[P_contra, R_co]):
    """What every job of the blocking client has, whether it takes a payload or arguments."""

    def options(
        self, *, connection: Connection | None = None, **options: Unpack[DispatchOptions]
    ) -> Self:
        """A copy of this job with options for its dispatches and steps.

            jobs.documents_retitle.options(tenant="acme", id="doc-7").dispatch(7, "Lease")

        It takes the options of `dispatch`. Use it where an argument has an option's name.

        Raises:
            InvalidOption: An option is unknown, or has a bad value.
        """
        return self._with_options(connection, options)

    def handle(self, job_id: str) -> SyncHandle[R_co]:
        """Get the handle of a job that was dispatched earlier, perhaps by another process.

            status = jobs.emails_welcome.handle(job_id).status()

        This does not ask the store. If there is no such job, the handle's methods raise
        `JobNotFound`.
        """
        return SyncHandle(self._kind, self._kind.queue(), check_key(job_id, "job_id"))

    def _dispatch(
        self, payload: object, connection: Connection | None, options: DispatchOptions | BulkOptions
    ) -> SyncHandle[R_co]:
        dispatch = self._one(payload, options)
        (stored,) = dispatch.send(self._connection if connection is None else connection)
        return SyncHandle(self._kind, dispatch.queue, *stored)

    def _dispatch_many(
        self, payloads: Iterable[object], connection: Connection | None, options: BulkOptions
    ) -> list[SyncHandle[R_co]]:
        dispatch = self._many(payloads, options)
        stored = dispatch.send(self._connection if connection is None else connection)
        return [SyncHandle(self._kind, dispatch.queue, *job) for job in stored]
