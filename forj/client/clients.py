"""The base classes of the generated `Jobs` and `SyncJobs`, which add an attribute for each job.

A job's attribute always has two words or more. So a public member here is a single word, and the
two never collide.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from forj.client.kinds import JobKind, JobTypes
from forj.client.schedules.clients import Schedules, SyncSchedules
from forj.client.steps import BatchMember, Step
from forj.client.workflows.batches import Batch, SyncBatch
from forj.client.workflows.chains import Chain, SyncChain
from forj.client.workflows.finders import Batches, Chains, SyncBatches, SyncChains
from forj.core.durations import Duration
from forj.core.manifest import App, JobSpec
from forj.query.result import DEFAULT_MEMORY_MIB, DEFAULT_TIMEOUT, Parameter, QueryResult, rows_into
from forj.queues.manager import QueueManager, substitutes

if TYPE_CHECKING:
    import typing_extensions

    from forj.core.masking.finders import Role
    from forj.core.serialization.codec import Codec
    from forj.query.run import Query

    # The type of `into=`, or a dict where that is left out. Python has defaults only from 3.13.
    Row = typing_extensions.TypeVar("Row", default=dict[str, Any])
    # A member's result, which an empty list leaves open.
    Part = typing_extensions.TypeVar("Part", default=Any)
else:
    Row = TypeVar("Row")
    Part = TypeVar("Part")

R = TypeVar("R")


class _BaseClient:
    _app: ClassVar[App]
    _own_manager: QueueManager | None = None

    def _kind(
        self, name: str, *, payload: object, result: object, signals: Mapping[str, object] = {}
    ) -> JobKind:
        """Generated clients call this to build each job's attribute."""
        return JobKind(self._app.job(name), JobTypes(name, payload, result, signals), self._manager)

    def _kind_named(self, name: str) -> JobKind:
        kind: JobKind = getattr(self, self._app.job(name).attribute)._kind
        return kind

    def _manager(self) -> QueueManager:
        """The queues: a test harness's while one is open, or else those of the app's settings."""
        if substitute := substitutes.get(self._app.wiring):
            return substitute
        if self._own_manager is None:
            self._own_manager = QueueManager.for_app(self._app)
        return self._own_manager

    def _query(
        self,
        sql: str,
        parameters: Sequence[Parameter],
        tenant: str | None,
        timeout: Duration,
        memory_mib: int,
    ) -> "Query":
        from forj.core.masking.finders import Masks
        from forj.query.run import Query

        def payload_type(job: JobSpec) -> object:
            return getattr(self, job.attribute)._kind.types.payload_type

        manager, masks = self._manager(), Masks(self._app, self._codec)
        return Query(manager, payload_type, masks, sql, parameters, tenant, timeout, memory_mib)

    def _codec(self, job: JobSpec, role: "Role") -> "Codec":
        types: JobTypes = getattr(self, job.attribute)._kind.types
        return types.payload if role == "payload" else types.result


def _answer(query: "Query", into: type[Any] | None) -> QueryResult[Any]:
    return query.run() if into is None else rows_into(into, query.run())


class Client(_BaseClient):
    """A client for async code.

    It reads its settings and connects on first use. One client is safe to share between threads,
    event loops and forks.
    """

    @property
    def schedules(self) -> Schedules:
        """Schedules that are set at run time, such as one for each customer.

        Example:
            await jobs.schedules.set("digest-7", forj.Every("1d"), jobs.emails_digest.step(digest))
        """
        return Schedules(self._manager, self._kind_named)

    @property
    def chains(self) -> Chains:
        """The chains that have been dispatched.

        Example:
            handle = await jobs.chains.get("order-1")
        """
        return Chains(self._manager, self._kind_named)

    @property
    def batches(self) -> Batches:
        """The batches that have been dispatched.

        Example:
            batch = await jobs.batches.get("export-9")
        """
        return Batches(self._manager, self._kind_named)

    def chain(self, first: Step[R]) -> Chain[R]:
        """Begin a chain, in which each job's result is the next job's payload.

            chain = jobs.chain(jobs.reports_generate.step(request)).then(jobs.reports_archive)
            handle = await chain.dispatch()

        Nothing is stored until `dispatch()`. Raises `InvalidOption` unless `first` is a step.
        """
        return Chain(self._kind_named, first)

    def batch(
        self,
        steps: Iterable[BatchMember[Part]],
        *,
        then: Step[object] | None = None,
        on_failure: Step[object] | None = None,
    ) -> Batch[Part]:
        """Group jobs that run side by side, with a job to follow them.

            steps = (jobs.images_resize.step(image) for image in images)
            batch = await jobs.batch(steps, then=jobs.albums_publish.step(album)).dispatch()

        Nothing is stored until `dispatch()`.

        Args:
            steps: The members: steps or chains. Any iterable will do; it is read in chunks.
            then: Dispatched once, when every member has succeeded. Its handler may take their
                results, as `forj.Results`.
            on_failure: Dispatched once, when the first member fails or is cancelled, or when
                the batch's dispatch is cut short.

        Raises:
            InvalidOption: `then` or `on_failure` is not a step.
        """
        return Batch(self._manager, self._kind_named, steps, then, on_failure)

    async def sql(
        self,
        query: str,
        parameters: Sequence[Parameter] = (),
        *,
        into: type[Row] | None = None,
        tenant: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        memory_mib: int = DEFAULT_MEMORY_MIB,
    ) -> QueryResult[Row]:
        """Run a read-only SQL query over the jobs of all the app's queues.

            found = await jobs.sql("SELECT id, error FROM jobs WHERE tenant = $1", ["acme"])
            print(found.rows)

        It needs the `sql` extra. `bin/app query --tables` lists the tables.

        Args:
            query: In Apache DataFusion's dialect.
            parameters: The values of `$1`, `$2` and so on.
            into: A pydantic model, dataclass or `TypedDict` for the rows, instead of dicts.
            tenant: Every table then holds only this tenant's rows.
            timeout: How long the query may take.
            memory_mib: The most memory for the engine's work and the rows together.

        Raises:
            QueryError: The query is wrong, or has passed one of the two limits.
        """
        asked = self._query(query, parameters, tenant, timeout, memory_mib)
        try:
            return await asyncio.to_thread(_answer, asked, into)
        finally:
            asked.cancelled.set()  # if this task was cancelled, the thread must stop too

    async def close(self) -> None:
        """Close idle connections, as leaving `async with` does.

        It is safe to call at any time: the client reconnects if it is used again.
        """
        if self._own_manager is not None:
            await asyncio.to_thread(self._own_manager.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()


class SyncClient(_BaseClient):
    """A client for blocking code: the same as the async one, without `await`.

    It reads its settings and connects on first use. One client is safe to share between threads
    and forks.
    """

    @property
    def schedules(self) -> SyncSchedules:
        """Schedules that are set at run time, such as one for each customer.

        Example:
            jobs.schedules.set("digest-7", forj.Every("1d"), jobs.emails_digest.step(digest))
        """
        return SyncSchedules(self._manager, self._kind_named)

    @property
    def chains(self) -> SyncChains:
        """The chains that have been dispatched.

        Example:
            handle = jobs.chains.get("order-1")
        """
        return SyncChains(self._manager, self._kind_named)

    @property
    def batches(self) -> SyncBatches:
        """The batches that have been dispatched.

        Example:
            batch = jobs.batches.get("export-9")
        """
        return SyncBatches(self._manager, self._kind_named)

    def chain(self, first: Step[R]) -> SyncChain[R]:
        """Begin a chain, in which each job's result is the next job's payload.

            chain = jobs.chain(jobs.reports_generate.step(request)).then(jobs.reports_archive)
            handle = chain.dispatch()

        Nothing is stored until `dispatch()`. Raises `InvalidOption` unless `first` is a step.
        """
        return SyncChain(self._kind_named, first)

    def batch(
        self,
        steps: Iterable[BatchMember[Part]],
        *,
        then: Step[object] | None = None,
        on_failure: Step[object] | None = None,
    ) -> SyncBatch[Part]:
        """Group jobs that run side by side, with a job to follow them.

            steps = (jobs.images_resize.step(image) for image in images)
            batch = jobs.batch(steps, then=jobs.albums_publish.step(album)).dispatch()

        Nothing is stored until `dispatch()`.

        Args:
            steps: The members: steps or chains. Any iterable will do; it is read in chunks.
            then: Dispatched once, when every member has succeeded. Its handler may take their
                results, as `forj.Results`.
            on_failure: Dispatched once, when the first member fails or is cancelled, or when
                the batch's dispatch is cut short.

        Raises:
            InvalidOption: `then` or `on_failure` is not a step.
        """
        return SyncBatch(self._manager, self._kind_named, steps, then, on_failure)

    def sql(
        self,
        query: str,
        parameters: Sequence[Parameter] = (),
        *,
        into: type[Row] | None = None,
        tenant: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        memory_mib: int = DEFAULT_MEMORY_MIB,
    ) -> QueryResult[Row]:
        """Run a read-only SQL query over the jobs of all the app's queues.

            found = jobs.sql("SELECT id, error FROM jobs WHERE tenant = $1", ["acme"])
            print(found.rows)

        It needs the `sql` extra. `bin/app query --tables` lists the tables.

        Args:
            query: In Apache DataFusion's dialect.
            parameters: The values of `$1`, `$2` and so on.
            into: A pydantic model, dataclass or `TypedDict` for the rows, instead of dicts.
            tenant: Every table then holds only this tenant's rows.
            timeout: How long the query may take.
            memory_mib: The most memory for the engine's work and the rows together.

        Raises:
            QueryError: The query is wrong, or has passed one of the two limits.
        """
        return _answer(self._query(query, parameters, tenant, timeout, memory_mib), into)

    def close(self) -> None:
        """Close idle connections, as leaving a `with` block does.

        It is safe to call at any time: the client reconnects if it is used again.
        """
        if self._own_manager is not None:
            self._own_manager.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
