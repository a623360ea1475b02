"""A job with a payload, as an attribute of a client: `jobs.emails_welcome`. A dispatch begins here.

For a job with plain arguments it begins in the generated client: see `argument_jobs`.
"""

from collections.abc import Iterable
from typing import Unpack

from forj.client.base_jobs import AsyncBaseJob, BaseJob, P_contra, R_co, SyncBaseJob
from forj.client.connections import AsyncConnection, Connection
from forj.client.handles import Handle, SyncHandle
from forj.client.options import BulkOptions, DispatchOptions
from forj.client.steps import Step


class _PayloadJob(BaseJob[P_contra, R_co]):
    def step(self, payload: P_contra, **options: Unpack[BulkOptions]) -> Step[R_co]:
        """Prepare this job for a chain, a batch or `on_commit`. Nothing is stored yet.

            jobs.chain(jobs.reports_generate.step(request, tenant="acme"))

        It takes the options of `dispatch`, except `id` and `connection`. In a chain or a batch,
        the job keeps its limits and ignores `unique` and `debounce`.

        Raises:
            InvalidPayload: The payload does not fit its type, or is too large.
            InvalidOption: An option is unknown, or has a bad value.
        """
        return self._step(payload, options)


class Job(_PayloadJob[P_contra, R_co], AsyncBaseJob[P_contra, R_co]):
    """One of the app's jobs, for async code."""

    async def dispatch(
        self,
        payload: P_contra,
        *,
        connection: AsyncConnection | None = None,
        **options: Unpack[DispatchOptions],
    ) -> Handle[R_co]:
        """Store a job for a worker to run, and return its handle.

            handle = await jobs.emails_welcome.dispatch(welcome, delay="5m", tenant="acme")
            receipt = await handle.result(timeout=30)

        A duration is seconds, a `timedelta`, or text such as "30s". An option that is None counts
        as left out.

        Args:
            payload: What the handler gets as its `payload`.
            connection: A connection or session of the queue's Postgres database. The job is then
                stored in its transaction, and runs only if that commits.
            delay: Run no sooner than this duration from now.
            at: Run no sooner than this `datetime`, which needs a time zone. Not with `delay`.
            expires: Cancel the job if it has not started this long after it fell due.
            id: The job's id. While the queue remembers it, another dispatch with this id adds
                nothing, and its handle has `duplicate` set.
            priority: From 0 (first) to 99. This and the next three override `@forj.job`.
            retries: How many attempts may follow the first.
            backoff: The first retry's delay, or a `forj.Backoff`.
            timeout: How long one attempt may take; 0 means no limit.
            tenant: Whose job it is. Unique keys and limits count for each tenant apart.
            metadata: Text by text keys, for the handler's `ctx.metadata` and for operators.

        Raises:
            InvalidPayload: The payload does not fit its type, or is too large.
            InvalidOption: An option is unknown, or has a bad value.
            IdConflict: `id` belongs to a job with another name or tenant.
            QueueUnavailable: The store cannot be reached. The job may or may not be stored.
            ConfigError: A setting is wrong, or `connection` is to another database.
        """
        return await self._dispatch(payload, connection, options)

    async def dispatch_many(
        self,
        payloads: Iterable[P_contra],
        *,
        connection: AsyncConnection | None = None,
        **options: Unpack[BulkOptions],
    ) -> list[Handle[R_co]]:
        """Store a job for each payload, and return their handles in the same order.

            handles = await jobs.emails_welcome.dispatch_many(welcomes, priority=80)

        It takes the options of `dispatch`, except `id`, and applies them to every job.

        Raises:
            InvalidPayload: A payload is bad. All are checked first, so none has been stored.
            InvalidOption: An option is unknown, or has a bad value.
            QueueUnavailable: The store cannot be reached. Jobs are stored 1,000 at a time, so the
                error lists the ids that are `confirmed`, and those that are `uncertain`.
        """
        return await self._dispatch_many(payloads, connection, options)


class SyncJob(_PayloadJob[P_contra, R_co], SyncBaseJob[P_contra, R_co]):
    """One of the app's jobs, for blocking code."""

    def dispatch(
        self,
        payload: P_contra,
        *,
        connection: Connection | None = None,
        **options: Unpack[DispatchOptions],
    ) -> SyncHandle[R_co]:
        """Store a job for a worker to run, and return its handle.

            handle = jobs.emails_welcome.dispatch(welcome, delay="5m", tenant="acme")
            receipt = handle.result(timeout=30)

        A duration is seconds, a `timedelta`, or text such as "30s". An option that is None counts
        as left out.

        Args:
            payload: What the handler gets as its `payload`.
            connection: A connection or session of the queue's Postgres database. The job is then
                stored in its transaction, and runs only if that commits.
            delay: Run no sooner than this duration from now.
            at: Run no sooner than this `datetime`, which needs a time zone. Not with `delay`.
            expires: Cancel the job if it has not started this long after it fell due.
            id: The job's id. While the queue remembers it, another dispatch with this id adds
                nothing, and its handle has `duplicate` set.
            priority: From 0 (first) to 99. This and the next three override `@forj.job`.
            retries: How many attempts may follow the first.
            backoff: The first retry's delay, or a `forj.Backoff`.
            timeout: How long one attempt may take; 0 means no limit.
            tenant: Whose job it is. Unique keys and limits count for each tenant apart.
            metadata: Text by text keys, for the handler's `ctx.metadata` and for operators.

        Raises:
            InvalidPayload: The payload does not fit its type, or is too large.
            InvalidOption: An option is unknown, or has a bad value.
            IdConflict: `id` belongs to a job with another name or tenant.
            QueueUnavailable: The store cannot be reached. The job may or may not be stored.
            ConfigError: A setting is wrong, or `connection` is to another database.
        """
        return self._dispatch(payload, connection, options)

    def dispatch_many(
        self,
        payloads: Iterable[P_contra],
        *,
        connection: Connection | None = None,
        **options: Unpack[BulkOptions],
    ) -> list[SyncHandle[R_co]]:
        """Store a job for each payload, and return their handles in the same order.

            handles = jobs.emails_welcome.dispatch_many(welcomes, priority=80)

        It takes the options of `dispatch`, except `id`, and applies them to every job.

        Raises:
            InvalidPayload: A payload is bad. All are checked first, so none has been stored.
            InvalidOption: An option is unknown, or has a bad value.
            QueueUnavailable: The store cannot be reached. Jobs are stored 1,000 at a time, so the
                error lists the ids that are `confirmed`, and those that are `uncertain`.
        """
        return self._dispatch_many(payloads, connection, options)


class BareJob(Job[None, R_co]):
    """A job without a payload, for async code."""

    def step(self, payload: None = None, **options: Unpack[BulkOptions]) -> Step[R_co]:
        """Prepare this job for a chain, a batch or `on_commit`. See `Job.step`."""
        return super().step(payload, **options)

    async def dispatch(
        self,
        payload: None = None,
        *,
        connection: AsyncConnection | None = None,
        **options: Unpack[DispatchOptions],
    ) -> Handle[R_co]:
        """Store a job for a worker to run, and return its handle.

            handle = await jobs.reports_nightly.dispatch(delay="5m")

        The options are `delay`, `at`, `expires`, `id`, `priority`, `retries`, `backoff`, `timeout`,
        `tenant` and `metadata`. `Job.dispatch` explains them, and what is raised.
        """
        return await super().dispatch(payload, connection=connection, **options)


class SyncBareJob(SyncJob[None, R_co]):
    """A job without a payload, for blocking code."""

    def step(self, payload: None = None, **options: Unpack[BulkOptions]) -> Step[R_co]:
        """Prepare this job for a chain, a batch or `on_commit`. See `SyncJob.step`."""
        return super().step(payload, **options)

    def dispatch(
        self,
        payload: None = None,
        *,
        connection: Connection | None = None,
        **options: Unpack[DispatchOptions],
    ) -> SyncHandle[R_co]:
        """Store a job for a worker to run, and return its handle.

            handle = jobs.reports_nightly.dispatch(delay="5m")

        The options are `delay`, `at`, `expires`, `id`, `priority`, `retries`, `backoff`, `timeout`,
        `tenant` and `metadata`. `SyncJob.dispatch` explains them, and what is raised.
        """
        return super().dispatch(payload, connection=connection, **options)
