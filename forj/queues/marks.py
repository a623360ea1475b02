"""Finds the marks that a queue keeps for its jobs' schedules."""

from collections.abc import Sequence
from typing import NamedTuple

from forj.core.manifest import JobSpec
from forj.core.schedules import TickMark
from forj.drivers.protocol import STEP
from forj.queues.manager import Queue


class StoredMark(NamedTuple):
    name: str  # of its note
    text: str | None  # None for a schedule that no worker has seen

    @property
    def mark(self) -> TickMark | None:
        return None if self.text is None else TickMark.decode(self.text)


def find_marks(queue: Queue, jobs: Sequence[JobSpec]) -> tuple[list[StoredMark], int]:
    """Blocks. Returns each job's mark, and the store's clock.

    A renamed job goes on with its former mark, so that old and new workers share one.
    """
    known_as = [[f"schedule/{name}" for name in (job.name, *job.aliases)] for job in jobs]
    wanted = [name for names in known_as for name in names]
    texts: dict[str, str | None] = {}
    now = 0
    for start in range(0, len(wanted), STEP):
        page = wanted[start : start + STEP]
        found, now = queue.store.driver.notes(queue.physical_name, page)
        texts.update(zip(page, found, strict=True))
    in_use = (next(filter(texts.get, names), names[0]) for names in known_as)
    return [StoredMark(name, texts[name]) for name in in_use], now
