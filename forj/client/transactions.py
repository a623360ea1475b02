"""Pushes jobs in the caller's Postgres transaction. That transaction's errors stay its own."""

from collections.abc import Awaitable, Callable
from functools import partial

from forj.client.connections import AsyncConnection, Connection, asker, async_asker
from forj.core.errors import ConfigError
from forj.drivers.protocol import Duplicate, Joinable, NewJob
from forj.queues.manager import Queue
from forj.queues.store import patiently

Push = Callable[[list[NewJob]], dict[int, Duplicate]]
PushAsync = Callable[[list[NewJob]], Awaitable[dict[int, Duplicate]]]


def join(queue: Queue, connection: Connection) -> Push:
    driver, ask = _joinable(queue), asker(connection)
    identity = ask(driver.identity_sql, {})
    if identity != driver.known_identity:
        _check_identity(queue, driver, identity)
    return lambda jobs: driver.read_twins(ask(*driver.push_sql(queue.physical_name, jobs)))


async def join_async(queue: Queue, connection: AsyncConnection) -> PushAsync:
    driver, ask = _joinable(queue), await async_asker(connection)
    identity = await ask(driver.identity_sql, {})
    if identity != driver.known_identity:
        await queue.store.call(partial(_check_identity, queue, driver, identity))

    async def push(jobs: list[NewJob]) -> dict[int, Duplicate]:
        return driver.read_twins(await ask(*driver.push_sql(queue.physical_name, jobs)))

    return push


def _joinable(queue: Queue) -> Joinable:
    if not isinstance(queue.store.driver, Joinable):
        raise _elsewhere(queue)
    return queue.store.driver


def _check_identity(queue: Queue, driver: Joinable, identity: str) -> None:
    if not patiently(partial(driver.recognises, identity)):
        raise _elsewhere(queue)


def _elsewhere(queue: Queue) -> ConfigError:
    return ConfigError(
        f'nothing was dispatched: the queue "{queue.name}" lives at {queue.store.url}, which is '
        "not this connection's Postgres database, so a job cannot be part of its transaction; "
        "point the queue's URL at that database, or leave connection= out and dispatch after the "
        "commit"
    )
