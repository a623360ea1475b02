"""The bases of the generated `Jobs` and `SyncJobs`.

A public member is one word, so that it never collides with a job's attribute.
"""

import asyncio
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload

from forj.client.batches import Batch, SyncBatch
from forj.client.chains import Chain, SyncChain
from forj.client.kinds import JobKind, JobTypes
from forj.client.steps import Step
from forj.core.durations import Duration
from forj.core.manifest import App, JobSpec
from forj.query.result import DEFAULT_MEMORY_MIB, DEFAULT_TIMEOUT, Parameter, QueryResult, rows_into
from forj.queues.manager import QueueManager, substitutes

if TYPE_CHECKING:
    from forj.core.codec import Codec
    from forj.core.masks import Role
    from forj.query.run import Query

R = TypeVar("R")


class _BaseClient:
    _app: ClassVar[App]
    _own_manager: QueueManager | None = None

    def _kind(self, name: str, *, payload: object, result: object) -> JobKind:
        """Generated clients call this."""
        return JobKind(self._app.job(name), JobTypes(name, payload, result), self._manager)

    def _manager(self) -> QueueManager:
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
        from forj.core.masks import Masks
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
    def chain(self, first: Step[R]) -> Chain[R]:
        """Begin a chain; `.then(job)` extends it, and `.dispatch()` stores it."""
        return Chain(first)

    def batch(
        self,
        steps: Iterable[Step[object]],
        *,
        then: Step[object] | None = None,
        on_failure: Step[object] | None = None,
    ) -> Batch:
        """`then` is dispatched once all have succeeded; `on_failure`, at the first failure."""
        return Batch(self._manager, steps, then, on_failure)

    @overload
    async def sql(
        self,
        query: str,
        parameters: Sequence[Parameter] = (),
        *,
        into: None = None,
        tenant: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        memory_mib: int = DEFAULT_MEMORY_MIB,
    ) -> QueryResult[dict[str, Any]]: ...

    @overload
    async def sql(
        self,
        query: str,
        parameters: Sequence[Parameter] = (),
        *,
        into: type[R],
        tenant: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        memory_mib: int = DEFAULT_MEMORY_MIB,
    ) -> QueryResult[R]: ...

    async def sql(
        self,
        query: str,
        parameters: Sequence[Parameter] = (),
        *,
        into: type[Any] | None = None,
        tenant: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        memory_mib: int = DEFAULT_MEMORY_MIB,
    ) -> QueryResult[Any]:
        """Ask read-only SQL of the app's jobs. `$1` and so on stand for the parameters."""
        asked = self._query(query, parameters, tenant, timeout, memory_mib)
        try:
            return await asyncio.to_thread(_answer, asked, into)
        finally:
            asked.cancelled.set()

    async def close(self) -> None:
        """Let go of idle connections. The client reconnects if it is used again."""
        if self._own_manager is not None:
            await asyncio.to_thread(self._own_manager.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()


class SyncClient(_BaseClient):
    def chain(self, first: Step[R]) -> SyncChain[R]:
        """Begin a chain; `.then(job)` extends it, and `.dispatch()` stores it."""
        return SyncChain(first)

    def batch(
        self,
        steps: Iterable[Step[object]],
        *,
        then: Step[object] | None = None,
        on_failure: Step[object] | None = None,
    ) -> SyncBatch:
        """`then` is dispatched once all have succeeded; `on_failure`, at the first failure."""
        return SyncBatch(self._manager, steps, then, on_failure)

    @overload
    def sql(
        self,
        query: str,
        parameters: Sequence[Parameter] = (),
        *,
        into: None = None,
        tenant: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        memory_mib: int = DEFAULT_MEMORY_MIB,
    ) -> QueryResult[dict[str, Any]]: ...

    @overload
    def sql(
        self,
        query: str,
        parameters: Sequence[Parameter] = (),
        *,
        into: type[R],
        tenant: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        memory_mib: int = DEFAULT_MEMORY_MIB,
    ) -> QueryResult[R]: ...

    def sql(
        self,
        query: str,
        parameters: Sequence[Parameter] = (),
        *,
        into: type[Any] | None = None,
        tenant: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        memory_mib: int = DEFAULT_MEMORY_MIB,
    ) -> QueryResult[Any]:
        """Ask read-only SQL of the app's jobs. `$1` and so on stand for the parameters."""
        return _answer(self._query(query, parameters, tenant, timeout, memory_mib), into)

    def close(self) -> None:
        """Let go of idle connections. The client reconnects if it is used again."""
        if self._own_manager is not None:
            self._own_manager.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
