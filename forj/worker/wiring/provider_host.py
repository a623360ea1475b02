"""Opens the app-scoped providers, keeps them, and closes them in reverse."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from forj.worker.wiring.scopes import AsyncScope

T = TypeVar("T")

_Request = tuple[Callable[[Any], Awaitable[Any]], "asyncio.Future[Any]"]


class ProviderHost:
    """It does all of that in one task.

    A provider may hold a task group, which must be left by the task that entered it. And with one
    request at a time, no provider is built twice.
    """

    def __init__(self, new_providers: Callable[[AsyncScope], object]) -> None:
        self._requests: asyncio.Queue[_Request | None] = asyncio.Queue()
        self._is_opening = False
        self.task = asyncio.create_task(self._host(new_providers), name="forj-providers")

    async def bind(self, binder: Callable[[Any], Awaitable[T]]) -> T:
        """Run a generated binder, which opens whatever it needs that is not yet open."""
        bound: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((binder, bound))
        return await bound

    def close(self) -> None:
        """Begin the teardown. `task` ends with it."""
        self._requests.put_nowait(None)
        if self._is_opening:
            self.task.cancel()

    async def _host(self, new_providers: Callable[[AsyncScope], object]) -> None:
        async with AsyncScope() as scope:
            providers = new_providers(scope)
            while request := await self._requests.get():
                binder, bound = request
                if bound.cancelled():
                    continue
                self._is_opening = True
                try:
                    value = await binder(providers)
                except Exception as error:
                    if not bound.cancelled():
                        bound.set_exception(error)
                else:
                    if not bound.cancelled():
                        bound.set_result(value)
                finally:
                    self._is_opening = False
