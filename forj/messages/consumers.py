"""A consumer of one group: its registration, its claims, and how long it may sleep between them."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from forj.messages.broker import Address, Broker
from forj.messages.groups import Delivery, Group
from forj.messages.notifier import notifying
from forj.queues.heartbeats import Registration

# All in seconds.
_POLL_INTERVAL = 2.0  # in case a wake-up from the store is missed
_ABSENT_POLL_INTERVAL = 0.2  # while the queue does not exist, so there is nothing to listen to
_SETTINGS_LIFE = 1.0  # for which a queue's settings are cached
_ROSTER_LEASE = 30.0


class Consumer:
    """A member of a consumer group. It lasts across receives, and `queue_stats` counts it."""

    def __init__(self, broker: Broker, address: Address, lease: int) -> None:
        self.broker = broker
        self.address = address
        self.lease = lease
        self._group: Group | None = None
        self._read_at = 0.0
        self._registration: Registration | None = None

    def group(self, *, afresh: bool = False) -> Group | None:
        """The group, or None if its queue does not exist yet. This also renews the registration."""
        now = time.monotonic()
        if afresh or self._group is None or now > self._read_at + _SETTINGS_LIFE:
            self._group, self._read_at = self.broker.group_to_read(self.address), now
        if self._group is not None:
            self._register(self._group)
        return self._group

    def leave(self) -> None:
        registration, self._registration = self._registration, None
        if registration is not None:
            registration.withdraw()

    def _register(self, group: Group) -> None:
        registration = self._registration
        if registration is None or registration.queue.physical_name != group.queue.physical_name:
            registration = Registration(group.queue, os.urandom(6).hex(), _ROSTER_LEASE, dict)
            self._registration = registration
        if time.monotonic() >= registration.due_at:
            registration.renew()


class Reader(ExitStack):
    """Claims messages for one receive or one subscription.

    After `start_listening`, and until it is closed, it calls `wake` when there may be more.
    """

    def __init__(
        self,
        consumer: Consumer,
        wake: Callable[[], object],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.pause = 0.0  # the longest that it should sleep after the last take
        self.rest = 0.0  # and the shortest, however it is woken
        self._consumer = consumer
        self._wake = wake
        self._headers = headers
        self._last: Group | None = None
        self._listening_to: Group | None = None
        self._cursor: str | None = None
        self._searched_for = 0.0

    def take(self, count: int) -> list[Delivery]:
        """Claim up to `count` messages. It blocks for the store, but never waits for messages."""
        group = self._consumer.group()
        if group is None:
            self.pause = _ABSENT_POLL_INTERVAL
            return []
        if self._headers:
            taken, due_in = self._take_matching(group, self._headers, count)
        else:
            taken, due_in = group.claim(self._consumer.address[0], count, self._consumer.lease)
        if not taken and due_in != 0 and self._consumer.group(afresh=True) is not group:
            self._cursor = None
            return self.take(count)  # it has been deleted, and perhaps made anew
        self.pause = _POLL_INTERVAL if due_in is None else min(due_in / 1_000, _POLL_INTERVAL)
        self._last = group
        return taken

    def start_listening(self) -> bool:
        """Listen for wake-ups, and return whether that has only just begun.

        If so, take again before sleeping: a message that came in between has woken nobody.
        """
        group = self._last
        if group is None or group is self._listening_to:
            return False
        self.close()
        self._listening_to = group
        self.enter_context(notifying(group.queue, self._wake))
        return True

    def _take_matching(
        self, group: Group, headers: Mapping[str, str], count: int
    ) -> tuple[list[Delivery], int | None]:
        """Claim only the messages that have these headers, by searching the queue page by page.

        After a whole pass it rests four times as long as the pass took, to bound the store's load.
        """
        began = time.monotonic()
        ids, self._cursor = group.matching(headers, self._cursor, count)
        self._searched_for += time.monotonic() - began
        self.rest = 0.0
        if ids:
            return group.claim(self._consumer.address[0], count, self._consumer.lease, ids)[0], 0
        if self._cursor is not None:
            return [], 0
        self._searched_for, self.rest = 0.0, 4 * self._searched_for
        return [], 500  # milliseconds until the next pass
