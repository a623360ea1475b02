"""The blocking client.

A method whose `self` is typed `BaseMessages` is also the async client's implementation: that runs
the same function on the store's I/O thread.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Self

from forj.core.durations import Duration, to_seconds
from forj.core.records import Outcome
from forj.messages.base import AckMode, BaseMessages, check_receive, check_subscribe
from forj.messages.consumers import Consumer, Reader
from forj.messages.deliveries import deliver
from forj.messages.envelopes import encode_messages
from forj.messages.subscription import Subscription
from forj.messages.sync_subscription import SyncSubscription
from forj.messages.values import Body, QueueMessage, QueueStats


class SyncMessages(BaseMessages):
    """A client for plain messages. `Messages` is the same for async code.

    Delivery is at least once: by priority, and then in the order of publication. The client
    connects on first use, and is safe to share across threads, event loops and forks. Any method
    that reaches the store may raise `forj.QueueUnavailable`.

    Example:
        ```python
        with SyncMessages(app="shop") as mq:
            mq.publish("orders", {"id": 7})
            for message in mq.receive("orders", count=10):
                print(message.body)
                mq.ack("orders", [message.ack_id])
        ```
    """

    def create_queue(
        self: BaseMessages,
        queue: str,
        max_size: int | None = None,
        dead_letter_enabled: bool | None = None,
        max_retries: int | None = None,
        consumer_groups: Collection[str] | None = None,
    ) -> None:
        """Create a queue; or, if it exists, change the settings that are given and add groups.

        Publishing creates a queue too, with the defaults. An argument of None changes nothing.

        Args:
            queue: Up to 100 letters, digits, "_", "." and "-".
            max_size: How many unacknowledged messages each group may hold. 0, the default, is any
                number.
            dead_letter_enabled: Whether failed messages are kept, as they are by default.
            max_retries: How often a message is delivered again before it fails.
            consumer_groups: Groups to add. Each gets every message that is published from now on.

        Raises:
            ConfigError: The queue is not among `allowed_queues`, or would exceed `max_queues`.
        """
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
        """Store up to 1,000 messages, all or none, and return their ids.

        The other arguments apply to every message. They and the errors are those of `publish`.
        """
        jobs = encode_messages(
            bodies, priority, delay_seconds, headers, self._settings.max_payload_bytes
        )
        self._broker.publish(self._address(queue, consumer_group), jobs)
        return [job.id for job in jobs]

    def receive(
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
        wakeup = threading.Event()
        with Reader(self._consumer(queue, consumer_group), wakeup.set) as reader:
            while not (deliveries := reader.take(count)):
                left = ends_at - time.monotonic()
                if left <= 0:
                    return []
                if not reader.start_listening():
                    wakeup.wait(min(left, reader.pause))
                wakeup.clear()
        return deliver(deliveries, into, is_auto=ack_mode == "auto")

    def subscribe(
        self,
        queue: str,
        callback: Callable[[QueueMessage[Body]], object] | None = None,
        consumer_group: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_in_flight: int = 10,
        *,
        into: type[Body] | None = None,
    ) -> SyncSubscription[Body]:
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
        consumer.group()
        start = partial(
            Subscription, consumer, callback, headers, max_in_flight, into, self.subscriptions.pop
        )
        return SyncSubscription(start, self.subscriptions)

    def unsubscribe(
        self, subscription: SyncSubscription[Any] | str, timeout: Duration = 10
    ) -> bool:
        """End a subscription, given itself or its id. Returns whether it was still live.

        Running callbacks get `timeout` to finish. What is unfinished then goes back to the queue,
        and spends no retry.
        """
        key = subscription if isinstance(subscription, str) else subscription.id
        live = self.subscriptions.get(key)
        if live is not None:
            live.close(to_seconds(timeout, "timeout"))
        return live is not None

    def ack(self: BaseMessages, queue: str, ack_ids: Iterable[str | None] | str) -> int:
        """Acknowledge messages, given their `ack_id`s, so that they are not delivered again.

        Returns how many were accepted. An `ack_id` is refused if it has been used, or if its
        visibility timeout has passed.
        """
        return self._broker.settle(queue, ack_ids, "succeeded", None)

    def nack(
        self: BaseMessages, queue: str, ack_ids: Iterable[str | None] | str, requeue: bool = True
    ) -> int:
        """Reject messages, given their `ack_id`s. Returns how many were accepted, as `ack` does.

        With `requeue`, each is delivered again at once, until it runs out of retries and becomes a
        dead letter. Without, it becomes one now.
        """
        outcome: Outcome = "retried" if requeue else "failed"
        return self._broker.settle(queue, ack_ids, outcome, "a consumer rejected it")

    def peek(
        self: BaseMessages, queue: str, count: int = 5, consumer_group: str | None = None
    ) -> list[QueueMessage[Any]]:
        """Show up to `count` of the next messages, of one group or of all, without taking them."""
        return self._broker.peek(self._address(queue, consumer_group), count, dead=False)

    def queue_stats(self: BaseMessages, queue: str) -> QueueStats:
        """Count a queue's messages and consumers, in all and for each group.

        Raises:
            ConfigError: There is no such queue.
        """
        return self._broker.stats(queue)

    def list_queues(self: BaseMessages) -> list[str]:
        """The names of the app's message queues, without any that `allowed_queues` leaves out."""
        return self._broker.catalog.names()

    def delete_queue(self: BaseMessages, queue: str, consumer_group: str | None = None) -> bool:
        """Delete a queue, or one group, with its messages. Returns whether the queue existed."""
        return self._broker.delete(self._address(queue, consumer_group))

    def purge(
        self: BaseMessages, queue: str, consumer_group: str | None = None, dead: bool = False
    ) -> int:
        """Remove the messages of one group or of all, even those in flight. Returns how many.

        With `dead`, it removes the dead letters instead. The queue and its settings stay.
        """
        return self._broker.purge(self._address(queue, consumer_group), dead=dead)

    def dead_letter(
        self: BaseMessages, queue: str, count: int = 10, consumer_group: str | None = None
    ) -> list[QueueMessage[Any]]:
        """Show up to `count` dead letters, oldest first, without removing them.

        A dead letter was rejected for good, or ran out of retries. Its `error` says why.
        """
        return self._broker.peek(self._address(queue, consumer_group), count, dead=True)

    def redrive(self: BaseMessages, queue: str, consumer_group: str | None = None) -> int:
        """Send the dead letters back to their groups, with fresh retries. Returns how many."""
        return self._broker.redrive(self._address(queue, consumer_group))

    def call(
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
        return as_json(getattr(self, method)(**keywords))

    def close(self) -> None:
        """End the subscriptions, and close idle connections. It reconnects if it is used again."""
        for subscription in list(self.subscriptions.values()):
            subscription.close()
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @cached_property
    def subscriptions(self) -> dict[str, SyncSubscription[Any]]:
        """This client's live subscriptions, by id."""
        return {}
