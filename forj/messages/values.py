"""What the message actions return."""

from dataclasses import dataclass
from typing import Generic, TypeVar

Body_co = TypeVar("Body_co", covariant=True)


@dataclass(slots=True)
class QueueMessage(Generic[Body_co]):
    """Times are seconds since the epoch, by the publisher's clock."""

    id: str
    queue: str
    body: Body_co
    headers: dict[str, str]
    priority: int
    timestamp: float
    attempts: int  # its deliveries so far, this one included
    max_retries: int
    delay_until: float | None
    consumer_group: str | None  # None for the default group
    ack_id: str | None  # None unless it awaits an acknowledgement
    error: str | None = None  # why it is a dead letter


@dataclass(frozen=True)
class GroupStats:
    depth: int  # ready to be received
    in_flight: int
    delayed: int
    dead: int
    consumers: int
    throughput: float  # acknowledged a second, over the last minute or less
    oldest_waiting_s: float | None


@dataclass(frozen=True)
class QueueStats(GroupStats):
    """Its counts are the sums of its groups'."""

    queue: str
    dead_letter_queue: str | None
    max_size: int | None
    max_retries: int
    groups: dict[str, GroupStats]
