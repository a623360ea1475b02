"""What the records of chains and of batches share: chosen ids, listing and retention.

A record is a key-value entry in one queue, its home. It is stored under a key that forj makes, and
its jobs' ids are derived from that key. An id that the caller chose only leads to the key, through
an entry of its own. So chosen ids collide with no job's, and can be used again once they are free.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from forj.core.durations import to_millis
from forj.core.errors import QueueUnavailable
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import LISTED, PAGE_SIZE
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries

T = TypeVar("T")

_FIRST_CHECK = 15 * 60_000
_HAS_WORKFLOWS = "has workflows"


class Shelf(NamedTuple):
    """The entries of one kind of record. Its methods block."""

    noun: str

    @property
    def prefix(self) -> str:
        return f"{LISTED}{self.noun}/"

    def id_entry(self, chosen_id: str) -> str:
        return f"{self.noun}-id/{chosen_id}"

    def key_of(self, queue: Queue, id: str) -> str:
        """The key that a chosen id leads to. Any other id is its own key."""
        return with_retries(queue.kv.get, self.id_entry(id)).value or id

    def scan(
        self, queue: Queue, after: str = "", newest_first: bool = False
    ) -> Iterator[tuple[str, str]]:
        """Each record's key and text. Keys begin with the time of the dispatch."""
        while page := with_retries(
            queue.kv.scan, self.prefix, after, PAGE_SIZE, newest_first
        ).values:
            yield from page.items()
            after = next(reversed(page))


CHAINS, BATCHES = Shelf("chain"), Shelf("batch")


def note_workflows(queue: Queue) -> None:
    """Record that a queue has workflows, so that lists still look there once they have moved."""
    with suppress(QueueUnavailable):  # a worker must start on a full store too
        queue.kv.swap(Swap(_HAS_WORKFLOWS, None, "1"))


def has_had_workflows(queue: Queue) -> bool:
    return with_retries(queue.kv.get, _HAS_WORKFLOWS).value is not None


def first_found(queues: Iterable[Queue], look: Callable[[Queue], T | None]) -> T | None:
    """A store that is down matters only if no other has what is wanted."""
    outage = None
    for queue in queues:
        try:
            if (found := look(queue)) is not None:
                return found
        except QueueUnavailable as error:
            outage = error
    if outage:
        raise outage
    return None


def neighbours(manager: QueueManager, home: Queue) -> list[Queue]:
    """Where a dispatch looks for its id: the queues of one store, so that no other delays it."""
    return [queue for queue in manager.queues() if queue.store is home.store]


def retention(manager: QueueManager, home: Queue) -> int:
    """In milliseconds. It outlasts a continuation that is repeated after a crash."""
    return to_millis(max(home.settings.spec.retention, 2 * manager.settings.lease))


def next_check_in(age: int, retention: int) -> int:
    """When to ask again whether a record may go: the older it is, the less often.

    Listed entries cannot expire by themselves, so each has a reminder for as long as it is stored.
    """
    return min(max(age, _FIRST_CHECK), retention)
