"""Scopes hold what providers open, and close it in reverse. Generated code uses them.

A teardown sees the handler's exception but cannot swallow it: a provider that rolls back and
forgets to re-raise must not turn a failed job into a success. It also sees an exception whenever
the attempt will not count, so that it commits only work that does. A workflow's suspension is no
failure, so a teardown does not see it.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterator
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from contextvars import ContextVar
from typing import Any, Protocol, Self, TypeVar, cast

T = TypeVar("T")

# In a handler's thread: the loop of the worker that it belongs to.
worker_loop: ContextVar[asyncio.AbstractEventLoop] = ContextVar("worker_loop")


class LeaseHolder(Protocol):
    """The queue consumer that renews an attempt's lease."""

    def may_have_expired(self) -> bool: ...
    def try_renew(self) -> None: ...


class ScopedAttempt(Protocol):
    """What a job's scope needs of its `Attempt`."""

    leases: LeaseHolder

    def accept(self, result: object) -> None: ...
    def closing_providers(self, error: BaseException | None) -> AbstractContextManager[None]: ...
    def is_suspension(self, error: BaseException) -> bool: ...
    def raise_if_stopped(self) -> None: ...


# Set in a handler's task, and so in its thread.
current_attempt: ContextVar[ScopedAttempt] = ContextVar("current_attempt")


def _managed_async(generator: AsyncIterator[T]) -> AbstractAsyncContextManager[T]:
    source: Any = generator
    return asynccontextmanager(lambda: source)()


class _SyncEntering:
    _stack: ExitStack | AsyncExitStack

    def enter_context(self, manager: AbstractContextManager[T]) -> T:
        value = manager.__enter__()

        def leave(*exc_info: Any) -> None:
            manager.__exit__(*exc_info)  # its answer is dropped, so it cannot swallow an exception

        self._stack.push(leave)
        return value

    def enter_generator(self, generator: Iterator[T]) -> T:
        source: Any = generator
        return cast(T, self.enter_context(contextmanager(lambda: source)()))

    def accept(self, result: T) -> T:
        """Encode the result while providers are open, so that a bad one makes them roll back."""
        attempt = current_attempt.get(None)
        if attempt is not None:
            attempt.accept(result)
        return result


class AsyncScope(_SyncEntering):
    """For a worker's lifetime, or one attempt of an async handler."""

    _stack: AsyncExitStack

    def __init__(self) -> None:
        self._stack = AsyncExitStack()

    async def enter_async_context(self, manager: AbstractAsyncContextManager[T]) -> T:
        value = await manager.__aenter__()

        async def leave(*exc_info: Any) -> None:
            await manager.__aexit__(*exc_info)

        self._stack.push_async_exit(leave)
        return value

    async def enter_async_generator(self, generator: AsyncIterator[T]) -> T:
        return await self.enter_async_context(_managed_async(generator))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        attempt = current_attempt.get(None)
        if attempt is None:
            await self._stack.__aexit__(kind, error, traceback)
            return
        with attempt.closing_providers(error):
            if error is not None and not attempt.is_suspension(error):
                await self._stack.__aexit__(kind, error, traceback)
                return
            # The providers are about to commit. If the attempt has been stopped, or has lost its
            # lease, raise inside them so that they roll back instead.
            async with self._stack:
                if attempt.leases.may_have_expired():
                    await asyncio.to_thread(attempt.leases.try_renew)
                attempt.raise_if_stopped()


class Scope(_SyncEntering):
    """For one attempt of a sync handler, in its thread. Async providers run on the loop."""

    _stack: ExitStack

    def __init__(self) -> None:
        self._stack = ExitStack()

    def wait(self, awaitable: Awaitable[T]) -> T:
        """Await an async provider on the worker's loop, and block until it has its value."""

        async def once() -> AsyncIterator[T]:
            yield await awaitable

        return self.enter_async_generator(once())

    def enter_async_context(self, manager: AbstractAsyncContextManager[T]) -> T:
        return self.enter_context(_on_loop(manager))

    def enter_async_generator(self, generator: AsyncIterator[T]) -> T:
        return self.enter_async_context(_managed_async(generator))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        attempt = current_attempt.get(None)
        if attempt is None:
            self._stack.__exit__(kind, error, traceback)
            return
        with attempt.closing_providers(error):
            if error is not None and not attempt.is_suspension(error):
                self._stack.__exit__(kind, error, traceback)
                return
            with self._stack:  # see `AsyncScope.__aexit__`
                if attempt.leases.may_have_expired():
                    attempt.leases.try_renew()
                attempt.raise_if_stopped()


@contextmanager
def _on_loop(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Use an async context manager from a handler's thread.

    It is entered and left in one task on the worker's loop, as task groups require.
    """
    entered: Future[T] = Future()
    ending: Future[BaseException | None] = Future()

    async def hold() -> BaseException | None:
        try:
            async with manager as value:
                entered.set_result(value)
                error = await asyncio.wrap_future(ending)
                if error is not None:
                    raise error
        except BaseException as error:
            if not entered.done():
                entered.set_exception(error)
            return error
        return None

    held = asyncio.run_coroutine_threadsafe(hold(), worker_loop.get())
    try:
        yield entered.result()
    except BaseException as error:
        ending.set_result(error)
        failure = held.result() if entered.done() else None
        if failure is not None and failure is not error:
            raise failure from error
        raise
    ending.set_result(None)
    failure = held.result()
    if failure is not None:
        raise failure
