"""One consumer's reading of one group: what it takes, and how long it may then sleep."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from forj.core.errors import ForjError, InvalidPayload
from forj.core.outcomes import describe
from forj.core.records import Outcome
from forj.messages.bells import ringing
from forj.messages.broker import Address, Broker
from forj.messages.groups import Delivery, Group, Verdict
from forj.messages.values import QueueMessage
from forj.queues.roster import Registration

_POLL_INTERVAL = 2.0  # beneath the store's wake-ups, which may be missed
_ABSENT_POLL_INTERVAL = 0.2
_SETTINGS_LIFE = 1.0
_PRESENCE = 30.0


class Seat:
    """A consumer's place in a group, which it keeps from one receive to the next."""

    def __init__(self, broker: Broker, address: Address, lease: int) -> None:
        self.broker = broker
        self.address = address
        self.lease = lease
        self._group: Group | None = None
        self._read_at = 0.0
        self._registration: Registration | None = None

    def group(self, *, afresh: bool = False) -> Group | None:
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
            registration = Registration(group.queue, os.urandom(6).hex(), _PRESENCE, dict)
            self._registration = registration
        if time.monotonic() >= registration.due_at:
            registration.renew()


class Reader(ExitStack):
    """While it is open, `wake` is called whenever another `take` may find something."""

    def __init__(
        self, seat: Seat, wake: Callable[[], object], headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__()
        self.pause = 0.0  # the longest that it should sleep after the last take
        self.rest = 0.0  # and the shortest, however it is woken
        self._seat = seat
        self._wake = wake
        self._headers = headers
        self._last: Group | None = None
        self._heard: Group | None = None
        self._cursor: str | None = None
        self._searched_for = 0.0

    def take(self, count: int) -> list[Delivery]:
        """Blocks for the store, and for nothing else."""
        group = self._seat.group()
        if group is None:
            self.pause = _ABSENT_POLL_INTERVAL
            return []
        if self._headers:
            taken, due_in = self._take_matching(group, self._headers, count)
        else:
            taken, due_in = group.claim(self._seat.address[0], count, self._seat.lease)
        if not taken and due_in != 0 and self._seat.group(afresh=True) is not group:
            self._cursor = None
            return self.take(count)  # it has been deleted, and perhaps made anew
        self.pause = _POLL_INTERVAL if due_in is None else min(due_in / 1_000, _POLL_INTERVAL)
        self._last = group
        return taken

    def is_listening(self) -> bool:
        """Starts to, if it was not; and then another take is due, for what came meanwhile."""
        group = self._last
        if group is None or group is self._heard:
            return True
        self.close()
        self._heard = group
        self.enter_context(ringing(group.queue, self._wake))
        return False

    def _take_matching(
        self, group: Group, headers: Mapping[str, str], count: int
    ) -> tuple[list[Delivery], int | None]:
        """The others stay put. Looking through them takes a fifth of the time at most."""
        began = time.monotonic()
        ids, self._cursor = group.matching(headers, self._cursor, count)
        self._searched_for, self.rest = self._searched_for + time.monotonic() - began, 0.0
        if ids:
            return group.claim(self._seat.address[0], count, self._seat.lease, ids)[0], 0
        if self._cursor is not None:
            return [], 0
        self._searched_for, self.rest = 0.0, 4 * self._searched_for
        return [], 500


def settle(verdicts: Sequence[tuple[Delivery, Outcome, str | None]]) -> None:
    by_group: dict[Group, dict[Verdict, list[str]]] = {}
    for delivery, outcome, error in verdicts:
        ids = by_group.setdefault(delivery.group, {})
        ids.setdefault(Verdict(delivery.ticket, outcome, error), []).append(delivery.id)
    for group, each in by_group.items():
        group.settle(each)


def hand_back(deliveries: Sequence[Delivery]) -> None:
    """Spends none of their retries. If the store is away, their visibility timeout does it."""
    with suppress(ForjError):
        settle([(delivery, "interrupted", None) for delivery in deliveries])


def unacknowledge(deliveries: Sequence[Delivery]) -> None:
    """For those of one take, which were acknowledged for a caller who then never got them."""
    deliveries[0].group.restore([delivery.id for delivery in deliveries])


def deliver(
    deliveries: list[Delivery], into: type[Any] | None, *, is_auto: bool
) -> list[QueueMessage[Any]]:
    messages = []
    for delivery in deliveries:
        try:
            messages.append(delivery.decode(into))
        except Exception as error:  # a model's validator may raise anything
            is_ours = isinstance(error, InvalidPayload)
            why = str(error) if is_ours else describe(error)
            settle([(delivery, "retried", why)])
            hand_back([other for other in deliveries if other is not delivery])
            raise InvalidPayload(
                f"{why}. The message {delivery.id} has been rejected, and nothing received"
            ) from (None if is_ours else error)
    if is_auto:
        settle([(delivery, "succeeded", None) for delivery in deliveries])
        for message in messages:
            message.ack_id = None
    return messages
