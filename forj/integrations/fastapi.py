"""A client as a FastAPI dependency, and a lifespan that closes it and may host workers."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Generic, TypeVar

from forj.client.clients import Client, SyncClient
from forj.core.backoff import Backoff
from forj.core.durations import format_duration
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted

__all__ = ["JobsDependency", "lifespan"]

log = logging.getLogger("forj.worker")

ClientT = TypeVar("ClientT", bound=Client | SyncClient, covariant=True)

_Lifespan = Callable[[Any], AbstractAsyncContextManager[Any]]
_Workers = Callable[[], AbstractAsyncContextManager[object]]

_RESTART = Backoff(0.2, maximum=30)
_HEALTHY_RUN = 60.0  # seconds, after which earlier failures no longer lengthen the delay


class JobsDependency(Generic[ClientT]):
    """A FastAPI dependency that gives every request the same client.

    The client connects on first use. Pass the dependency to `lifespan` to close it at shutdown.

    Example:
        ```python
        get_jobs = JobsDependency(Jobs)
        app = FastAPI(lifespan=lifespan(get_jobs))


        @app.post("/sign-ups")
        async def sign_up(welcome: Welcome, jobs: Annotated[Jobs, Depends(get_jobs)]) -> str:
            return (await jobs.emails_welcome.dispatch(welcome)).id
        ```

    Args:
        client_class: The generated class `Jobs`; or `SyncJobs`, for `def` routes.

    Raises:
        InvalidOption: It is anything else, such as an instance.
    """

    def __init__(self, client_class: type[ClientT]) -> None:
        if not (isinstance(client_class, type) and issubclass(client_class, Client | SyncClient)):
            raise InvalidOption(
                "JobsDependency takes the generated class Jobs or SyncJobs, "
                f"not {quoted(client_class)}"
            )
        self._client: ClientT = client_class()

    async def __call__(self) -> ClientT:
        return self._client

    async def _close(self) -> None:
        if isinstance(self._client, SyncClient):
            await asyncio.to_thread(self._client.close)
        else:
            await self._client.close()


def lifespan(
    *dependencies: JobsDependency[Client | SyncClient],
    workers: _Workers | None = None,
    within: _Lifespan | None = None,
) -> _Lifespan:
    """Build a lifespan for `FastAPI(lifespan=...)` that closes clients, and may run workers.

    Example:
        ```python
        from shop.wiring.worker import running

        app = FastAPI(lifespan=lifespan(get_jobs, workers=running))
        ```

    Args:
        dependencies: The `JobsDependency`s whose clients are closed at shutdown.
        workers: The generated `running`, or `lambda: running(...)`, to run jobs in this process. If
            the workers cannot start, nor does the server. If they fail later, they start again.
        within: Your own lifespan. It starts before the workers and ends after them, and the state
            that it yields reaches requests.

    Raises:
        InvalidOption: A dependency is no `JobsDependency`, or `workers` was called, not passed.
    """
    for dependency in dependencies:
        if not isinstance(dependency, JobsDependency):
            raise InvalidOption(
                "write FastAPI(lifespan=lifespan(get_jobs)), where get_jobs is "
                f"JobsDependency(Jobs); lifespan was given {quoted(dependency)}"
            )
    if isinstance(workers, AbstractAsyncContextManager):
        raise InvalidOption(
            "workers takes a function: write workers=running, or workers=lambda: running(...)"
        )

    @asynccontextmanager
    async def run(app: object) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            for dependency in dependencies:
                stack.push_async_callback(dependency._close)
            state = await stack.enter_async_context(within(app)) if within else None
            if workers:
                await stack.enter_async_context(_kept_running(workers))
            yield state

    return run


@asynccontextmanager
async def _kept_running(workers: _Workers) -> AsyncIterator[None]:
    """Run the workers, and restart them with a backoff whenever they fail.

    Raising would not do: a server goes on serving after its lifespan has failed, with no workers.
    """
    started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    stopping = asyncio.Event()

    async def supervise() -> None:
        failures = 0
        while not stopping.is_set():
            began = time.monotonic()
            try:
                async with workers():
                    if not started.done():
                        started.set_result(None)
                    await stopping.wait()
            except Exception:
                if not started.done() or stopping.is_set():
                    raise
                failures = 1 if time.monotonic() - began > _HEALTHY_RUN else failures + 1
                delay = _RESTART.delay(failures)
                log.exception("the workers failed, and start again in %s", format_duration(delay))
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), delay)

    supervisor = asyncio.create_task(supervise(), name="forj-lifespan")
    try:
        await asyncio.wait([started, supervisor], return_when=asyncio.FIRST_COMPLETED)
        if started.done():
            yield
    finally:
        stopping.set()
        if not started.done():
            supervisor.cancel()
        await supervisor  # raises whatever kept the workers from starting or stopping
