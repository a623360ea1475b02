"""`connection=`: pushes jobs inside the caller's own Postgres transaction.

Errors of that transaction are the application's, so they are neither retried nor translated.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from forj.client.connections import AsyncConnection, Connection, async_scalar_query, scalar_query
from forj.core.errors import ConfigError
from forj.drivers.protocol.capabilities import Transactional
from forj.drivers.protocol.jobs import Duplicate, NewJob
from forj.queues.manager import Queue, QueueManager, substitutes
from forj.queues.store import with_retries

Push = Callable[[list[NewJob]], dict[int, Duplicate]]
PushAsync = Callable[[list[NewJob]], Awaitable[dict[int, Duplicate]]]


class Following(ABC):
    """The test harness's store. It takes a dispatch back if the caller's transaction rolls back."""

    @abstractmethod
    def join(self, connection: Any) -> Any:
        """Begin a dispatch in the connection's transaction, and return it for `recording`."""

    @abstractmethod
    async def join_async(self, connection: Any) -> Any:
        """The same, for an async connection."""

    @abstractmethod
    def recording(self, dispatch: Any) -> AbstractContextManager[None]:
        """Whatever is stored inside this block belongs to that dispatch."""


def following(manager: QueueManager) -> Following | None:
    """The harness's store, if these are an open harness's queues."""
    if substitutes.get(manager.settings.app.wiring) is not manager:
        return None
    driver = manager.queue("default").store.driver
    return driver if isinstance(driver, Following) else None


def join(queue: Queue, connection: Connection) -> Push:
    """Check that the connection is to the queue's database, and return a push that uses it."""
    if isinstance(harness := queue.store.driver, Following):
        return partial(_push_recorded, queue, harness, harness.join(connection))
    driver, query = _joinable(queue), scalar_query(connection)
    identity = query(driver.identity_sql, {})
    if identity != driver.known_identity:
        _check_identity(queue, driver, identity)
    return lambda jobs: driver.read_duplicates(query(*driver.push_sql(queue.physical_name, jobs)))


async def join_async(queue: Queue, connection: AsyncConnection) -> PushAsync:
    if isinstance(harness := queue.store.driver, Following):
        recorded = partial(_push_recorded, queue, harness, await harness.join_async(connection))
        return partial(asyncio.to_thread, recorded)
    driver, query = _joinable(queue), await async_scalar_query(connection)
    identity = await query(driver.identity_sql, {})
    if identity != driver.known_identity:
        await queue.store.call(partial(_check_identity, queue, driver, identity))

    async def push(jobs: list[NewJob]) -> dict[int, Duplicate]:
        return driver.read_duplicates(await query(*driver.push_sql(queue.physical_name, jobs)))

    return push


def _push_recorded(
    queue: Queue, harness: Following, dispatch: object, jobs: list[NewJob]
) -> dict[int, Duplicate]:
    with harness.recording(dispatch):
        return queue.jobs.push(jobs)


def _joinable(queue: Queue) -> Transactional:
    if not isinstance(queue.store.driver, Transactional):
        raise _elsewhere(queue)
    return queue.store.driver


def _check_identity(queue: Queue, driver: Transactional, identity: str) -> None:
    if not with_retries(driver.recognises, identity):
        raise _elsewhere(queue)


def _elsewhere(queue: Queue) -> ConfigError:
    return ConfigError(
        f'nothing was dispatched: the queue "{queue.name}" lives at {queue.store.url}, which is '
        "not this connection's Postgres database, so a job cannot be part of its transaction; "
        "point the queue's URL at that database, or leave connection= out and dispatch after the "
        "commit"
    )
