"""The async client.

Most of its methods are the blocking client's, run on the store's I/O thread. Those that wait for
messages, or that encode them, are written here so that they never hold that thread up.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import cached_property, partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from forj.core.durations import Duration, to_seconds
from forj.messages.base import AckMode, BaseMessages, check_receive, check_subscribe
from forj.messages.blocking import SyncMessages
from forj.messages.consumers import Consumer, Reader
from forj.messages.deliveries import deliver, hand_back, unacknowledge
from forj.messages.envelopes import encode_messages
from forj.messages.subscription import Subscription, Wakeup, call_or_undo
from forj.messages.values import Body, QueueMessage

P = ParamSpec("P")
T = TypeVar("T")


def _awaitable(
    method: Callable[Concatenate[BaseMessages, P], T],
) -> Callable[Concatenate[BaseMessages, P], Coroutine[Any, Any, T]]:
    # Type checkers and editors carry the method's signature and docstring over through `P`.
    @wraps(method)
    async def call(self: BaseMessages, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._broker.store.call(partial(method, self, *args, **kwargs))

    return call


class Messages(BaseMessages):
    """A client for plain messages. `SyncMessages` is the same without `await`.

    Delivery is at least once: by priority, and then in the order of publication. The client
    connects on first use, and is safe to share across threads, event loops and forks. Any method
    that reaches the store may raise `forj.QueueUnavailable`.

    Example:
        ```python
        async with Messages(app="shop") as mq:
            await mq.publish("orders", {"id": 7})
            for message in await mq.receive("orders", count=10):
                print(message.body)
                await mq.ack("orders", [message.ack_id])
        ```
    """

    create_queue = _awaitable(SyncMessages.create_queue)
    ack = _awaitable(SyncMessages.ack)
    nack = _awaitable(SyncMessages.nack)
    peek = _awaitable(SyncMessages.peek)
    queue_stats = _awaitable(SyncMessages.queue_stats)
    list_queues = _awaitable(SyncMessages.list_queues)
    delete_queue = _awaitable(SyncMessages.delete_queue)
    purge = _awaitable(SyncMessages.purge)
    dead_letter = _awaitable(SyncMessages.dead_letter)
    redrive = _awaitable(SyncMessages.redrive)

    async def publish(
        self,
        queue: str,
        body: object,
        priority: int = 5,
        delay_seconds: Duration = 0,
        headers: Mapping[str, str] | None = None,
        consumer_group: str | None = None,
    ) -> str:
        """Store a message and return its id. The queue is created if need be.

        Args:
            queue: The queue's name.
            body: Plain JSON data, or a pydantic model.
            priority: From 0 (first) to 9.
            delay_seconds: Deliver it no sooner than this.
            headers: Text that travels with it, by which a subscription can filter.
            consumer_group: Send it to this group alone, and not to every group.

        Raises:
            InvalidPayload: The body is not JSON, or is too large.
            QueueFull: A group has reached the queue's `max_size`. No group has got the message.
        """
        broker, address = self._broker, self._address(queue, consumer_group)
        jobs = encode_messages(
            [body], priority, delay_seconds, headers, self._settings.max_payload_bytes
        )
        # Publishes that arrive together for one address share one call to the store.
        refusals = await broker.store.merged(broker.publish_each, address, jobs)
        if refusals:
            raise refusals[0]
        return jobs[0].id

    async def publish_many(
        self,
        queue: str,
        bodies: Iterable[object],
        priority: int = 5,
        delay_seconds: Duration = 0,
        headers: Mapping[str, str] | None = None,
        consumer_group: str | None = None,
    ) -> list[str]:
        """Store up to 1,000 messages, all or none, and return their ids.

        The other arguments apply to every message. They and the errors are those of `publish`.
        """
        jobs = encode_messages(
            bodies, priority, delay_seconds, headers, self._settings.max_payload_bytes
        )
        broker = self._broker
        await broker.store.call(partial(broker.publish, self._address(queue, consumer_group), jobs))
        return [job.id for job in jobs]

    async def receive(
        self,
        queue: str,
        count: int = 1,
        timeout: Duration = 5,
        ack_mode: AckMode = "manual",
        consumer_group: str | None = None,
        *,
        into: type[Body] | None = None,
    ) -> list[QueueMessage[Body]]:
        """Take the next messages. Returns as soon as there are any, or `[]` after the timeout.

        A message that is not acknowledged within the visibility timeout is delivered again.

        Args:
            queue: The queue's name. It need not exist yet, unless a group is named.
            count: The most messages to return, up to 1,000.
            timeout: How long to wait while there are none.
            ack_mode: With "manual", pass each message's `ack_id` to `ack` or `nack`. With "auto",
                they are acknowledged before they are returned, so a crash loses them.
            consumer_group: The group to read for, if the queue has named groups.
            into: A type, such as a pydantic model, as which to validate each body.

        Raises:
            InvalidPayload: A body does not fit `into`. It is rejected, and the others go back.
            ConfigError: The group does not exist, or the queue has groups and none was named.
        """
        ends_at = time.monotonic() + check_receive(count, timeout, ack_mode, into)
        consumer, wakeup = self._consumer(queue, consumer_group), Wakeup()
        store = consumer.broker.store
        with Reader(consumer, wakeup.set_threadsafe) as reader:
            take = partial(reader.take, count)
            while not (deliveries := await call_or_undo(store, take, hand_back)):
                left = ends_at - time.monotonic()
                if left <= 0:
                    return []
                if not reader.start_listening():
                    await wakeup.sleep(min(left, reader.pause))
                wakeup.clear()
        if into is None and ack_mode == "manual":
            return deliver(deliveries, None, is_auto=False)  # this makes no call to the store
        undo = unacknowledge if ack_mode == "auto" else hand_back
        delivering = partial(deliver, deliveries, into, is_auto=ack_mode == "auto")
        return await call_or_undo(store, delivering, lambda _: undo(deliveries))

    async def subscribe(
        self,
        queue: str,
        callback: Callable[[QueueMessage[Body]], object] | None = None,
        consumer_group: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_in_flight: int = 10,
        *,
        into: type[Body] | None = None,
    ) -> Subscription[Body]:
        """Consume a queue in the background, until `unsubscribe` or `close`.

        A subscription keeps its messages however long they take, and rides out an outage.

        Args:
            queue: The queue's name. It need not exist yet, unless a group is named.
            callback: Called with each message: a coroutine function, or a plain one, which runs in
                a thread. Returning acknowledges the message, and raising rejects it. Without a
                callback, iterate the subscription.
            consumer_group: The group to read for, if the queue has named groups.
            headers: Take only the messages that have these headers, and leave the rest.
            max_in_flight: How many callbacks may run at once.
            into: A type, such as a pydantic model, as which to validate each body.

        Raises:
            ConfigError: The group does not exist, or the queue has groups and none was named.
        """
        headers = check_subscribe(callback, headers, max_in_flight, into)
        consumer = Consumer(self._broker, self._address(queue, consumer_group), self._lease)
        await consumer.broker.store.call(consumer.group)
        subscription = Subscription(
            consumer, callback, headers, max_in_flight, into, self.subscriptions.pop
        )
        self.subscriptions[subscription.id] = subscription
        return subscription

    async def unsubscribe(
        self, subscription: Subscription[Any] | str, timeout: Duration = 10
    ) -> bool:
        """End a subscription, given itself or its id. Returns whether it was still live.

        Running callbacks get `timeout` to finish. What is unfinished then goes back to the queue,
        and spends no retry.
        """
        key = subscription if isinstance(subscription, str) else subscription.id
        live = self.subscriptions.get(key)
        if live is not None:
            await live.close(to_seconds(timeout, "timeout"))
        return live is not None

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_message: Callable[[QueueMessage[Any]], object] | None = None,
    ) -> Any:
        """Run one of `actions()` for a tool-calling program, and return plain JSON data.

        Args:
            name: The action's name, or one of its aliases.
            arguments: Its arguments, which are checked against its schema.
            on_message: The callback, if the action is "subscribe".

        Raises:
            InvalidOption: There is no such action, or the arguments do not fit it.
        """
        from forj.messages.actions import as_json, bind  # its models take time to build

        method, keywords = bind(name, arguments, on_message)
        return as_json(await getattr(self, method)(**keywords))

    async def close(self) -> None:
        """End the subscriptions, and close idle connections. It reconnects if it is used again."""
        await asyncio.gather(*(each.close() for each in list(self.subscriptions.values())))
        await asyncio.to_thread(self._release)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    @cached_property
    def subscriptions(self) -> dict[str, Subscription[Any]]:
        """This client's live subscriptions, by id."""
        return {}
