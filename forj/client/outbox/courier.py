"""Takes parcels to their stores. It needs no handler and no payload's type."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from forj.client.dispatch import in_steps
from forj.client.outbox.parcels import Parcel
from forj.client.tally import Tally
from forj.core.errors import Outage
from forj.drivers.protocol import Duplicate, NewJob
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import Store

_QUICK_FAILURE = 0.5  # seconds


class Courier:
    """Blocking, and for one round: a store that it finds away, it does not try again."""

    def __init__(
        self, manager: QueueManager, on_failure: Callable[[Parcel, Exception], None]
    ) -> None:
        self.away: dict[Store, Outage] = {}
        self.twins: dict[str, str] = {}  # by a job's id: the job that held its unique key
        self._manager = manager
        self._on_failure = on_failure
        self._created_batches: set[str] = set()

    def send(self, parcels: Sequence[Parcel]) -> list[Parcel]:
        """Send parcels of one queue. Returns those that the store now has; reports the others."""
        ready = [parcel for parcel in parcels if self._try(self._create_batch, [parcel])]
        return self._try(self._push, ready) if ready else []

    def _try(self, action: Callable[[list[Parcel]], None], parcels: list[Parcel]) -> list[Parcel]:
        try:
            action(parcels)
        except Exception as error:
            if len(parcels) > 1 and not isinstance(error, Outage):  # one may be to blame
                return [parcel for parcel in parcels if self._try(action, [parcel])]
            for parcel in parcels:
                self._on_failure(parcel, error)
            return []
        return parcels

    def _create_batch(self, parcels: list[Parcel]) -> None:
        """A batch's record comes first, or the ending of a quick member would not be counted."""
        for batch in (parcel.batch for parcel in parcels):
            if batch and batch.id not in self._created_batches:
                tally = Tally(self._manager, batch.home, batch.id)
                create = partial(tally.create, batch.follow_ups, total=batch.total)
                self._call(self._manager.queue(batch.home), create)
                self._created_batches.add(batch.id)

    def _push(self, parcels: list[Parcel]) -> None:
        queue = self._manager.queue(parcels[0].queue)
        for step in in_steps([job for parcel in parcels for job in parcel.jobs]):
            self._call(queue, partial(self._push_step, queue, step))

    def _push_step(self, queue: Queue, jobs: list[NewJob]) -> None:
        twins: dict[int, Duplicate] = queue.store.driver.push(queue.physical_name, jobs)
        for index, twin in twins.items():
            if twin.id != jobs[index].id:  # or else it is this very job, from an earlier try
                self.twins[jobs[index].id] = twin.id

    def _call(self, queue: Queue, call: Callable[[], None]) -> None:
        if outage := self.away.get(queue.store):
            raise Outage(str(outage))
        try:
            _twice_if_quick(call)
        except Outage as error:
            self.away[queue.store] = error
            raise


def _twice_if_quick(call: Callable[[], None]) -> None:
    """A second try replaces a stale connection. The row is safe, so no request waits for more."""
    began = time.monotonic()
    try:
        call()
    except Outage:
        if time.monotonic() - began > _QUICK_FAILURE:
            raise
        call()
