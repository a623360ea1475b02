"""A job as a client's attribute: the typed way to dispatch it."""

from collections.abc import Iterable
from typing import Generic, TypeVar, Unpack

from forj.client.connections import AsyncConnection, Connection
from forj.client.dispatch import Dispatch, new_job, new_jobs
from forj.client.handles import Handle, SyncHandle
from forj.client.kinds import JobKind
from forj.client.options import BulkOptions, DispatchOptions, Terms, resolve_terms
from forj.client.steps import Step
from forj.core.bounds import check_key

P_contra = TypeVar("P_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)


class BaseJob(Generic[P_contra, R_co]):
    def __init__(self, kind: JobKind) -> None:
        self._kind = kind
        self._declared_terms = resolve_terms(kind.spec, {})

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def name(self) -> str:
        return self._kind.spec.name

    def step(self, payload: P_contra, **options: Unpack[BulkOptions]) -> Step[R_co]:
        """This job, for a chain or a batch. Nothing is dispatched yet."""
        return Step(self._kind, new_job(self._kind, self._terms(options), payload, is_step=True))

    def _terms(self, options: BulkOptions) -> Terms:
        return resolve_terms(self._kind.spec, options) if options else self._declared_terms

    def _one(self, payload: object, options: DispatchOptions) -> Dispatch:
        if (job_id := options.pop("id", None)) is not None:
            job_id = check_key(job_id, "id")
        return Dispatch(self._kind, [new_job(self._kind, self._terms(options), payload, job_id)])

    def _many(self, payloads: Iterable[object], options: BulkOptions) -> Dispatch:
        return Dispatch(self._kind, new_jobs(self._kind, self._terms(options), payloads))


class Job(BaseJob[P_contra, R_co]):
    async def dispatch(
        self,
        payload: P_contra,
        *,
        connection: AsyncConnection | None = None,
        **options: Unpack[DispatchOptions],
    ) -> Handle[R_co]:
        """Store a job. It will run once this returns, or once `connection` commits."""
        dispatch = self._one(payload, options)
        (stored,) = await dispatch.send_async(connection)
        return Handle(self._kind, dispatch.queue, *stored)

    async def dispatch_many(
        self,
        payloads: Iterable[P_contra],
        *,
        connection: AsyncConnection | None = None,
        **options: Unpack[BulkOptions],
    ) -> list[Handle[R_co]]:
        """Store a job for each payload. If the store fails midway, the error says which are in."""
        dispatch = self._many(payloads, options)
        return [
            Handle(self._kind, dispatch.queue, *job)
            for job in await dispatch.send_async(connection)
        ]

    def handle(self, job_id: str) -> Handle[R_co]:
        """The handle of a job that was dispatched earlier, perhaps by another process."""
        return Handle(self._kind, self._kind.queue(), check_key(job_id, "job_id"))


class SyncJob(BaseJob[P_contra, R_co]):
    def dispatch(
        self,
        payload: P_contra,
        *,
        connection: Connection | None = None,
        **options: Unpack[DispatchOptions],
    ) -> SyncHandle[R_co]:
        """Store a job. It will run once this returns, or once `connection` commits."""
        dispatch = self._one(payload, options)
        (stored,) = dispatch.send(connection)
        return SyncHandle(self._kind, dispatch.queue, *stored)

    def dispatch_many(
        self,
        payloads: Iterable[P_contra],
        *,
        connection: Connection | None = None,
        **options: Unpack[BulkOptions],
    ) -> list[SyncHandle[R_co]]:
        """Store a job for each payload. If the store fails midway, the error says which are in."""
        dispatch = self._many(payloads, options)
        return [
            SyncHandle(self._kind, dispatch.queue, job_id, is_twin)
            for job_id, is_twin in dispatch.send(connection)
        ]

    def handle(self, job_id: str) -> SyncHandle[R_co]:
        """The handle of a job that was dispatched earlier, perhaps by another process."""
        return SyncHandle(self._kind, self._kind.queue(), check_key(job_id, "job_id"))


class BareJob(Job[None, R_co]):
    """A job without a payload."""

    def step(self, payload: None = None, **options: Unpack[BulkOptions]) -> Step[R_co]:
        return super().step(payload, **options)

    async def dispatch(
        self,
        payload: None = None,
        *,
        connection: AsyncConnection | None = None,
        **options: Unpack[DispatchOptions],
    ) -> Handle[R_co]:
        return await super().dispatch(payload, connection=connection, **options)


class SyncBareJob(SyncJob[None, R_co]):
    """A job without a payload."""

    def step(self, payload: None = None, **options: Unpack[BulkOptions]) -> Step[R_co]:
        return super().step(payload, **options)

    def dispatch(
        self,
        payload: None = None,
        *,
        connection: Connection | None = None,
        **options: Unpack[DispatchOptions],
    ) -> SyncHandle[R_co]:
        return super().dispatch(payload, connection=connection, **options)
