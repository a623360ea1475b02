"""What becomes of claimed messages: they are decoded, settled or handed back. These block."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from forj.core.errors import ForjError, InvalidPayload
from forj.core.outcomes import describe
from forj.core.records import Outcome
from forj.messages.groups import Delivery, Group, Verdict
from forj.messages.values import QueueMessage


def settle(verdicts: Sequence[tuple[Delivery, Outcome, str | None]]) -> None:
    by_group: dict[Group, dict[Verdict, list[str]]] = {}
    for delivery, outcome, error in verdicts:
        ids = by_group.setdefault(delivery.group, {})
        ids.setdefault(Verdict(delivery.ack_token, outcome, error), []).append(delivery.id)
    for group, each in by_group.items():
        group.settle(each)


def hand_back(deliveries: Sequence[Delivery]) -> None:
    """Return messages to their queue, without spending a retry.

    If the store is unreachable, they return when their visibility timeout passes.
    """
    with suppress(ForjError):
        settle([(delivery, "interrupted", None) for delivery in deliveries])


def unacknowledge(deliveries: Sequence[Delivery]) -> None:
    """Undo `ack_mode="auto"` for one receive, whose caller was cancelled before it got them."""
    deliveries[0].group.restore([delivery.id for delivery in deliveries])


def deliver(
    deliveries: list[Delivery], into: type[Any] | None, *, is_auto: bool
) -> list[QueueMessage[Any]]:
    """Decode the messages for `receive`, and with `is_auto` acknowledge them.

    If one cannot be decoded, it is rejected, the others are handed back, and this raises.
    """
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
