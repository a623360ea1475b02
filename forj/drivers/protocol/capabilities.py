"""What only some drivers can do. Callers test for each with `isinstance`."""

from collections.abc import Sequence
from typing import Protocol, TypeVar, runtime_checkable

from forj.drivers.protocol.jobs import Claim, Duplicate, Exchange, NewJob, Settlement

T_co = TypeVar("T_co", covariant=True)

SUBSCRIPTION_TICK = 0.25  # seconds between reads of a quiet subscription, which keep it alive


class Reply(Protocol[T_co]):
    """The answer to a call that has been sent. Nothing here blocks."""

    socket: int  # readable when more of it has come
    timeout: float  # seconds

    def read(self) -> T_co | None:
        """None until it is whole. After an `Outage`, repeat the call the blocking way."""

    def close(self) -> None: ...


class Subscription(Protocol):
    """What `Driver.listen` hears, for a caller that does its own waiting. Nothing here blocks."""

    socket: int

    def read(self) -> list[str]:
        """The queues that were woken. Call it at once, at each tick, and when there is input."""

    def close(self) -> None: ...


@runtime_checkable
class NonBlocking(Protocol):
    """A driver whose two busiest calls an event loop can make itself, without a thread.

    Each returns None if it cannot be sent without blocking just now.
    """

    def subscribe(self, queues: Sequence[str]) -> Subscription:
        """Blocks while it connects."""

    def send_push(
        self, queue: str, jobs: Sequence[NewJob]
    ) -> Reply[dict[int, Duplicate]] | None: ...

    def send_exchange(
        self, queue: str, settlements: Sequence[Settlement], claim: Claim
    ) -> Reply[Exchange] | None: ...


@runtime_checkable
class Transactional(Protocol):
    """A driver whose push the application can run on its own connection, in its transaction."""

    identity_sql: str  # asks a connection which database it is to
    known_identity: str | None  # the answer that needs no `recognises`

    def recognises(self, identity: str) -> bool:
        """Ask the store whether this is its own answer, and create its tables if need be."""

    def push_sql(self, queue: str, jobs: Sequence[NewJob]) -> tuple[str, dict[str, object]]:
        """A statement with `%(name)s` parameters, whose one value is for `read_duplicates`."""

    def read_duplicates(self, answer: str) -> dict[int, Duplicate]: ...
