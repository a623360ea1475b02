"""What the clients return."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

# The type of `into=`, which is `Any` where that is left out. Python has defaults only from 3.13.
if TYPE_CHECKING:
    import typing_extensions

    Body = typing_extensions.TypeVar("Body", default=Any)
else:
    Body = TypeVar("Body")

Body_co = TypeVar("Body_co", covariant=True)


@dataclass(slots=True)
class QueueMessage(Generic[Body_co]):
    """A message, as it is received or peeked at."""

    id: str
    """A UUID, as `publish` returned it. It is the same in every group and every delivery."""
    queue: str
    body: Body_co
    """Plain JSON data, or an instance of the type that was given as `into`."""
    headers: dict[str, str]
    priority: int
    """From 0 (first) to 9."""
    timestamp: float
    """When it was published, in seconds since the epoch, by the publisher's clock."""
    attempts: int
    """How often it has been delivered, this time included."""
    max_retries: int
    delay_until: float | None
    """When its delay ends, on the same scale as `timestamp`; or None if it had none."""
    consumer_group: str | None
    """None for the default group."""
    ack_id: str | None
    """What to pass to `ack` or `nack`. None unless it awaits an acknowledgement."""
    error: str | None = None
    """For a dead letter, why it failed."""
    died_at: float | None = None
    """For a dead letter, when it failed, in seconds since the epoch, by the store's clock."""


@dataclass(frozen=True)
class GroupStats:
    """The counts of one consumer group."""

    depth: int
    """Messages that are ready to be received."""
    in_flight: int
    """Messages that have been received, and not yet acknowledged or rejected."""
    delayed: int
    """Messages whose delay has not ended."""
    dead: int
    """Dead letters."""
    consumers: int
    """Clients and subscriptions that have read from it lately."""
    throughput: float
    """Messages acknowledged each second, over the last minute or less."""
    oldest_waiting_s: float | None
    """How many seconds the oldest ready message has waited, if there is one."""


@dataclass(frozen=True)
class QueueStats(GroupStats):
    """A queue's settings, and the sums of its groups' counts. The oldest wait is the longest."""

    queue: str
    dead_letter_queue: str | None
    """"dlq:<app>:<queue>", or None if dead letters are not kept."""
    max_size: int | None
    """How many unacknowledged messages each group may hold; None is any number."""
    max_retries: int
    groups: dict[str, GroupStats]
    """Each consumer group's own counts, by name."""
