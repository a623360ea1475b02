"""Messages for async code."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Self, TypeVar, overload

from forj.core.durations import Duration, to_seconds
from forj.core.records import Outcome
from forj.messages.base import REJECTED, AckMode, BaseMessages, check_receive, check_subscribe
from forj.messages.broker import Broker
from forj.messages.envelopes import seal
from forj.messages.readers import Reader, Seat, deliver, hand_back, unacknowledge
from forj.messages.subscription import Alarm, Subscription, take
from forj.messages.values import QueueMessage, QueueStats

Body = TypeVar("Body")
T = TypeVar("T")


class Messages(BaseMessages):
    async def create_queue(
        self,
        queue: str,
        max_size: int | None = None,
        dead_letter_enabled: bool | None = None,
        max_retries: int | None = None,
        consumer_groups: Collection[str] | None = None,
    ) -> None:
        """Create a queue, or set what is given and add these groups. None changes nothing."""
        await self._call(
            lambda broker: broker.create_queue(
                queue, max_size, dead_letter_enabled, max_retries, consumer_groups
            )
        )

    async def publish(
        self,
        queue: str,
        body: object,
        priority: int = 5,
        delay_seconds: Duration = 0,
        headers: Mapping[str, str] | None = None,
        consumer_group: str | None = None,
    ) -> str:
        """Store a message for every group, or for one, and return its id."""
        broker, address = self._broker, self._address(queue, consumer_group)
        jobs = seal([body], priority, delay_seconds, headers, self._settings.max_payload_bytes)
        if refusals := await broker.store.merged(broker.publish_each, address, jobs):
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
        """Store up to 1,000 messages, all or none, and return their ids."""
        jobs = seal(bodies, priority, delay_seconds, headers, self._settings.max_payload_bytes)
        await self._call(lambda broker: broker.publish(self._address(queue, consumer_group), jobs))
        return [job.id for job in jobs]

    @overload
    async def receive(
        self,
        queue: str,
        count: int = 1,
        timeout: Duration = 5,
        ack_mode: AckMode = "manual",
        consumer_group: str | None = None,
        *,
        into: None = None,
    ) -> list[QueueMessage[Any]]: ...

    @overload
    async def receive(
        self,
        queue: str,
        count: int = 1,
        timeout: Duration = 5,
        ack_mode: AckMode = "manual",
        consumer_group: str | None = None,
        *,
        into: type[Body],
    ) -> list[QueueMessage[Body]]: ...

    async def receive(
        self,
        queue: str,
        count: int = 1,
        timeout: Duration = 5,
        ack_mode: AckMode = "manual",
        consumer_group: str | None = None,
        *,
        into: type[Any] | None = None,
    ) -> list[QueueMessage[Any]]:
        """Up to `count` messages, as soon as there are any; or none after `timeout`."""
        ends_at = time.monotonic() + check_receive(count, timeout, ack_mode, into)
        seat, alarm = self._seat(queue, consumer_group), Alarm()
        store = seat.broker.store
        with Reader(seat, alarm.ring) as reader:
            while not (deliveries := await take(store, partial(reader.take, count), hand_back)):
                if (left := ends_at - time.monotonic()) <= 0:
                    return []
                if reader.is_listening():
                    await alarm.sleep(min(left, reader.pause))
                alarm.clear()
        if into is None and ack_mode == "manual":
            return deliver(deliveries, None, is_auto=False)  # which needs no store
        undo = unacknowledge if ack_mode == "auto" else hand_back
        delivering = partial(deliver, deliveries, into, is_auto=ack_mode == "auto")
        return await take(store, delivering, lambda _: undo(deliveries))

    @overload
    async def subscribe(
        self,
        queue: str,
        callback: Callable[[QueueMessage[Any]], object] | None = None,
        consumer_group: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_in_flight: int = 10,
        *,
        into: None = None,
    ) -> Subscription[Any]: ...

    @overload
    async def subscribe(
        self,
        queue: str,
        callback: Callable[[QueueMessage[Body]], object] | None = None,
        consumer_group: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_in_flight: int = 10,
        *,
        into: type[Body],
    ) -> Subscription[Body]: ...

    async def subscribe(
        self,
        queue: str,
        callback: Callable[[QueueMessage[Any]], object] | None = None,
        consumer_group: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_in_flight: int = 10,
        *,
        into: type[Any] | None = None,
    ) -> Subscription[Any]:
        """Consume in the background. With `headers`, take only the messages that have them."""
        headers = check_subscribe(callback, headers, max_in_flight, into)
        seat = Seat(self._broker, self._address(queue, consumer_group), self._lease)
        await seat.broker.store.call(seat.group)
        subscription = Subscription(
            seat, callback, headers, max_in_flight, into, self.subscriptions.pop
        )
        self.subscriptions[subscription.id] = subscription
        return subscription

    async def unsubscribe(
        self, subscription: Subscription[Any] | str, timeout: Duration = 10
    ) -> bool:
        """Let running callbacks end, and hand back the rest. Returns whether it was live."""
        live = self.subscriptions.get(
            subscription if isinstance(subscription, str) else subscription.id
        )
        if live is not None:
            await live.close(to_seconds(timeout, "timeout"))
        return live is not None

    async def ack(self, queue: str, ack_ids: Iterable[str | None] | str) -> int:
        """Returns how many counted. One that is late, or has been used, is refused."""
        return await self._call(lambda broker: broker.settle(queue, ack_ids, "succeeded", None))

    async def nack(
        self, queue: str, ack_ids: Iterable[str | None] | str, requeue: bool = True
    ) -> int:
        """Have them delivered again, or else make them dead letters. Returns how many counted."""
        outcome: Outcome = "retried" if requeue else "failed"
        return await self._call(lambda broker: broker.settle(queue, ack_ids, outcome, REJECTED))

    async def peek(
        self, queue: str, count: int = 5, consumer_group: str | None = None
    ) -> list[QueueMessage[Any]]:
        """The next messages, which stay where they are."""
        return await self._call(
            lambda broker: broker.look(self._address(queue, consumer_group), count, dead=False)
        )

    async def queue_stats(self, queue: str) -> QueueStats:
        """Count the queue's messages and consumers, in all and by group."""
        return await self._call(lambda broker: broker.stats(queue))

    async def list_queues(self) -> list[str]:
        """The app's message queues, of those that are allowed."""
        return await self._call(lambda broker: broker.catalog.names())

    async def delete_queue(self, queue: str, consumer_group: str | None = None) -> bool:
        """Delete a queue, or one group, with all its messages. Returns whether it was there."""
        return await self._call(lambda broker: broker.delete(self._address(queue, consumer_group)))

    async def purge(self, queue: str, consumer_group: str | None = None, dead: bool = False) -> int:
        """Remove the messages, or with `dead` the dead letters. Returns how many."""
        return await self._call(
            lambda broker: broker.purge(self._address(queue, consumer_group), dead=dead)
        )

    async def dead_letter(
        self, queue: str, count: int = 10, consumer_group: str | None = None
    ) -> list[QueueMessage[Any]]:
        """The dead letters, from the oldest. They stay where they are."""
        return await self._call(
            lambda broker: broker.look(self._address(queue, consumer_group), count, dead=True)
        )

    async def redrive(self, queue: str, consumer_group: str | None = None) -> int:
        """Send the dead letters back to their groups, with fresh retries. Returns how many."""
        return await self._call(lambda broker: broker.redrive(self._address(queue, consumer_group)))

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_message: Callable[[QueueMessage[Any]], object] | None = None,
    ) -> Any:
        """Check and run an action, by its name or an alias. The answer is JSON's plain data."""
        from forj.messages.actions import as_json, bind

        method, keywords = bind(name, arguments, on_message)
        return as_json(await getattr(self, method)(**keywords))

    async def close(self) -> None:
        """End the subscriptions, and let go of idle connections. It reconnects if need be."""
        await asyncio.gather(*(each.close() for each in list(self.subscriptions.values())))
        await asyncio.to_thread(self._release)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    @cached_property
    def subscriptions(self) -> dict[str, Subscription[Any]]:
        """The live ones, by id."""
        return {}

    def _call(self, action: Callable[[Broker], T]) -> "asyncio.Future[T]":
        broker = self._broker
        return broker.store.call(partial(action, broker))
