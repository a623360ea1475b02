"""Scopes hold what providers open, and close it in reverse.

A teardown sees the handler's exception but cannot swallow it: a provider that rolls back and
forgets to re-raise must not turn a failed job into a success. It also sees one
whenever the attempt will not count, so that it commits only work that does.
"""

import asyncio
import enum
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
from types import TracebackType
from typing import Any, Final, Protocol, Self, TypeVar

T = TypeVar("T")

# In a handler's thread: the loop of the worker that it belongs to.
worker_loop: ContextVar[asyncio.AbstractEventLoop] = ContextVar("worker_loop")


class ScopedAttempt(Protocol):
    """What a job's scope asks of its attempt."""

    def accept(self, result: object) -> None: ...
    def is_lease_in_doubt(self) -> bool: ...
    def confirm_lease(self) -> None: ...
    def closing_providers(self, error: BaseException | None) -> AbstractContextManager[None]: ...
    def raise_if_stopped(self) -> None: ...


# Set in a handler's task, and so in its thread.
current_attempt: ContextVar[ScopedAttempt] = ContextVar("current_attempt")


class Unset(enum.Enum):
    """Stands for a value that has not been built, where None may be one."""

    UNSET = enum.auto()


UNSET: Final = Unset.UNSET


def _managed(generator: Iterator[T]) -> AbstractContextManager[T]:
    source: Any = generator
    return contextmanager(lambda: source)()


def _managed_async(generator: AsyncIterator[T]) -> AbstractAsyncContextManager[T]:
    source: Any = generator
    return asynccontextmanager(lambda: source)()


class _SyncEntering:
    _stack: ExitStack | AsyncExitStack

    def enter_context(self, manager: AbstractContextManager[T]) -> T:
        value = manager.__enter__()

        def leave(*exc_info: Any) -> None:
            manager.__exit__(*exc_info)

        self._stack.push(leave)
        return value

    def enter_generator(self, generator: Iterator[T]) -> T:
        return self.enter_context(_managed(generator))

    def accept(self, result: T) -> T:
        """Pass the handler's result on, or refuse it while providers are open."""
        if (attempt := current_attempt.get(None)) is not None:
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

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if (attempt := current_attempt.get(None)) is None:
            await self._stack.__aexit__(kind, error, traceback)
            return
        with attempt.closing_providers(error):
            if error is not None:
                await self._stack.__aexit__(kind, error, traceback)
                return
            async with self._stack:
                if attempt.is_lease_in_doubt():
                    await asyncio.to_thread(attempt.confirm_lease)
                attempt.raise_if_stopped()


class Scope(_SyncEntering):
    """For one attempt of a sync handler, in its thread. Async providers run on the loop."""

    _stack: ExitStack

    def __init__(self) -> None:
        self._stack = ExitStack()

    def wait(self, awaitable: Awaitable[T]) -> T:
        async def once() -> AsyncIterator[T]:
            yield await awaitable

        return self.enter_async_generator(once())

    def enter_async_context(self, manager: AbstractAsyncContextManager[T]) -> T:
        return self.enter_context(_on_loop(manager))

    def enter_async_generator(self, generator: AsyncIterator[T]) -> T:
        return self.enter_async_context(_managed_async(generator))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if (attempt := current_attempt.get(None)) is None:
            self._stack.__exit__(kind, error, traceback)
            return
        with attempt.closing_providers(error):
            if error is not None:
                self._stack.__exit__(kind, error, traceback)
                return
            with self._stack:
                if attempt.is_lease_in_doubt():
                    attempt.confirm_lease()
                attempt.raise_if_stopped()


@contextmanager
def _on_loop(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Enter and leave in one task, as task groups and cancel scopes require."""
    entered: Future[T] = Future()
    ending: Future[BaseException | None] = Future()

    async def hold() -> BaseException | None:
        try:
            async with manager as value:
                entered.set_result(value)
                if (error := await asyncio.wrap_future(ending)) is not None:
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
        if entered.done() and (failure := held.result()) is not None and failure is not error:
            raise failure from error
        raise
    ending.set_result(None)
    if (failure := held.result()) is not None:
        raise failure
