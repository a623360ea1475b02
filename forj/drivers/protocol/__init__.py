"""What every store must do. `tests/drivers/` holds each driver to it.

A `Driver` is one store. For each queue in it, it gives these small interfaces:

    jobs        `JobQueue`: push, claim, settle, cancel, remove
    kv          `KeyValueStore`: small entries for the layers above, with compare-and-swap
    journal     `Journals`: a growing list of entries for each job, for workflows
    inspection  `Inspector`: read jobs and count them

Drivers block, and are safe to call from any thread. Each method is atomic, does a bounded amount
of work, is safe to repeat after a lost reply, and takes the time from the store's clock. Queues
have their physical names here, and times and durations are milliseconds.

A failure is a `QueueUnavailable`. An `Outage` is one that may pass by itself.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from forj.drivers.formats import FormatStatus, Report
from forj.drivers.protocol.inspection import Inspector
from forj.drivers.protocol.jobs import JobQueue
from forj.drivers.protocol.journal import Journals
from forj.drivers.protocol.kv import KeyValueStore

# Gives the time in place of the store's own clock, so that a test can stop it and move it.
Clock: TypeAlias = Callable[[], int]


class Driver(Protocol):
    def jobs(self, queue: str) -> JobQueue: ...

    def kv(self, queue: str) -> KeyValueStore: ...

    def journals(self, queue: str) -> Journals: ...

    def inspector(self, queue: str) -> Inspector: ...

    def queues(self) -> list[str]:
        """Every physical queue that the store has held jobs for, of any app."""

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None:
        """Call `wake(queue)` when it may have new work, until `stop` is set.

        This is a hint that may be missed, so a worker also polls.
        """

    def check(self, queue: str) -> list[str]:
        """Reach the store, and return warnings about settings of it that could lose jobs."""

    def format_status(self, queues: Sequence[str]) -> FormatStatus:
        """Changes nothing. Where each queue has a format of its own, the oldest of these counts."""

    def migrate(self, queues: Sequence[str], report: Report) -> None:
        """Do what is pending, however long it takes. It may be killed, and run beside itself."""

    def close(self) -> None:
        """Close idle connections. The driver reconnects if it is used again."""
