"""Messages for blocking code."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Self, TypeVar, overload

from forj.core.durations import Duration, to_seconds
from forj.core.records import Outcome
from forj.messages.base import REJECTED, AckMode, BaseMessages, check_receive, check_subscribe
from forj.messages.envelopes import seal
from forj.messages.readers import Reader, Seat, deliver
from forj.messages.subscription import Subscription
from forj.messages.threaded import SyncSubscription
from forj.messages.values import QueueMessage, QueueStats

Body = TypeVar("Body")


class SyncMessages(BaseMessages):
    def create_queue(
        self,
        queue: str,
        max_size: int | None = None,
        dead_letter_enabled: bool | None = None,
        max_retries: int | None = None,
        consumer_groups: Collection[str] | None = None,
    ) -> None:
        """Create a queue, or set what is given and add these groups. None changes nothing."""
        self._broker.create_queue(
            queue, max_size, dead_letter_enabled, max_retries, consumer_groups
        )

    def publish(
        self,
        queue: str,
        body: object,
        priority: int = 5,
        delay_seconds: Duration = 0,
        headers: Mapping[str, str] | None = None,
        consumer_group: str | None = None,
    ) -> str:
        """Store a message for every group, or for one, and return its id."""
        return self.publish_many(queue, [body], priority, delay_seconds, headers, consumer_group)[0]

    def publish_many(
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
        self._broker.publish(self._address(queue, consumer_group), jobs)
        return [job.id for job in jobs]

    @overload
    def receive(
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
    def receive(
        self,
        queue: str,
        count: int = 1,
        timeout: Duration = 5,
        ack_mode: AckMode = "manual",
        consumer_group: str | None = None,
        *,
        into: type[Body],
    ) -> list[QueueMessage[Body]]: ...

    def receive(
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
        alarm = threading.Event()
        with Reader(self._seat(queue, consumer_group), alarm.set) as reader:
            while not (deliveries := reader.take(count)):
                if (left := ends_at - time.monotonic()) <= 0:
                    return []
                if reader.is_listening():
                    alarm.wait(min(left, reader.pause))
                alarm.clear()
        return deliver(deliveries, into, is_auto=ack_mode == "auto")

    @overload
    def subscribe(
        self,
        queue: str,
        callback: Callable[[QueueMessage[Any]], object] | None = None,
        consumer_group: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_in_flight: int = 10,
        *,
        into: None = None,
    ) -> SyncSubscription[Any]: ...

    @overload
    def subscribe(
        self,
        queue: str,
        callback: Callable[[QueueMessage[Body]], object] | None = None,
        consumer_group: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_in_flight: int = 10,
        *,
        into: type[Body],
    ) -> SyncSubscription[Body]: ...

    def subscribe(
        self,
        queue: str,
        callback: Callable[[QueueMessage[Any]], object] | None = None,
        consumer_group: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_in_flight: int = 10,
        *,
        into: type[Any] | None = None,
    ) -> SyncSubscription[Any]:
        """Consume in the background. With `headers`, take only the messages that have them."""
        headers = check_subscribe(callback, headers, max_in_flight, into)
        seat = Seat(self._broker, self._address(queue, consumer_group), self._lease)
        seat.group()
        start = partial(
            Subscription, seat, callback, headers, max_in_flight, into, self.subscriptions.pop
        )
        return SyncSubscription(start, self.subscriptions)

    def unsubscribe(
        self, subscription: SyncSubscription[Any] | str, timeout: Duration = 10
    ) -> bool:
        """Let running callbacks end, and hand back the rest. Returns whether it was live."""
        live = self.subscriptions.get(
            subscription if isinstance(subscription, str) else subscription.id
        )
        if live is not None:
            live.close(to_seconds(timeout, "timeout"))
        return live is not None

    def ack(self, queue: str, ack_ids: Iterable[str | None] | str) -> int:
        """Returns how many counted. One that is late, or has been used, is refused."""
        return self._broker.settle(queue, ack_ids, "succeeded", None)

    def nack(self, queue: str, ack_ids: Iterable[str | None] | str, requeue: bool = True) -> int:
        """Have them delivered again, or else make them dead letters. Returns how many counted."""
        outcome: Outcome = "retried" if requeue else "failed"
        return self._broker.settle(queue, ack_ids, outcome, REJECTED)

    def peek(
        self, queue: str, count: int = 5, consumer_group: str | None = None
    ) -> list[QueueMessage[Any]]:
        """The next messages, which stay where they are."""
        return self._broker.look(self._address(queue, consumer_group), count, dead=False)

    def queue_stats(self, queue: str) -> QueueStats:
        """Count the queue's messages and consumers, in all and by group."""
        return self._broker.stats(queue)

    def list_queues(self) -> list[str]:
        """The app's message queues, of those that are allowed."""
        return self._broker.catalog.names()

    def delete_queue(self, queue: str, consumer_group: str | None = None) -> bool:
        """Delete a queue, or one group, with all its messages. Returns whether it was there."""
        return self._broker.delete(self._address(queue, consumer_group))

    def purge(self, queue: str, consumer_group: str | None = None, dead: bool = False) -> int:
        """Remove the messages, or with `dead` the dead letters. Returns how many."""
        return self._broker.purge(self._address(queue, consumer_group), dead=dead)

    def dead_letter(
        self, queue: str, count: int = 10, consumer_group: str | None = None
    ) -> list[QueueMessage[Any]]:
        """The dead letters, from the oldest. They stay where they are."""
        return self._broker.look(self._address(queue, consumer_group), count, dead=True)

    def redrive(self, queue: str, consumer_group: str | None = None) -> int:
        """Send the dead letters back to their groups, with fresh retries. Returns how many."""
        return self._broker.redrive(self._address(queue, consumer_group))

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_message: Callable[[QueueMessage[Any]], object] | None = None,
    ) -> Any:
        """Check and run an action, by its name or an alias. The answer is JSON's plain data."""
        from forj.messages.actions import as_json, bind

        method, keywords = bind(name, arguments, on_message)
        return as_json(getattr(self, method)(**keywords))

    def close(self) -> None:
        """End the subscriptions, and let go of idle connections. It reconnects if need be."""
        for subscription in list(self.subscriptions.values()):
            subscription.close()
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @cached_property
    def subscriptions(self) -> dict[str, SyncSubscription[Any]]:
        """The live ones, by id."""
        return {}
