"""The producer's side: from a step, a chain or a batch to rows, and from those to the store."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

from forj.client.batches import Batch, BatchHandle, SyncBatch, SyncBatchHandle
from forj.client.chains import Chain, SyncChain
from forj.client.dispatch import new_job
from forj.client.handles import BaseHandle, Handle, SyncHandle
from forj.client.options import Terms
from forj.client.outbox.courier import Courier
from forj.client.outbox.parcels import BatchPlan, Parcel
from forj.client.outbox.table import PAGE, Row, now
from forj.client.steps import Step
from forj.client.tracing import is_tracing
from forj.core.errors import InvalidOption, Outage
from forj.core.manifest import App
from forj.core.outcomes import describe
from forj.core.quoting import quoted
from forj.drivers.protocol import STEP, NewJob
from forj.queues.manager import QueueManager
from forj.queues.store import Store

log = logging.getLogger("forj")

_ROW_BYTES = 256 * 2**10  # the payload bytes at which a row of a batch is full

# When a producer last found each store away. Django has a callback for each call, and a
# transaction that made many must not wait for a silent store in every one.
_found_away_at: "WeakKeyDictionary[Store, int]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Outgoing:
    """What one call of `on_commit` is to dispatch."""

    manager: QueueManager
    parcels: list[Parcel]
    handle: Any

    @property
    def app(self) -> App:
        return self.manager.settings.app

    def rows(self) -> list[Row]:
        return [parcel.to_row(self.app.name) for parcel in self.parcels]

    def dispatch(self) -> None:
        """Send it with no table behind it, and so raise if that fails."""

        def fail(parcel: Parcel, error: Exception) -> None:
            raise error

        _send(Courier(self.manager, fail), [self], self.parcels)


def prepare(work: object, *, is_async: bool) -> Outgoing:
    """Encode a step, a chain or a batch, and fix its ids. This reaches no store."""
    if isinstance(work, Step):
        return _prepare_step(work, is_async)
    if isinstance(work, Chain | SyncChain):
        return _prepare_chain(work, is_async)
    if isinstance(work, Batch | SyncBatch):
        return _prepare_batch(work, is_async)
    raise InvalidOption(
        "on_commit takes a step, as jobs.<job>.step(payload) makes, or a chain or a batch that "
        f"has not been dispatched; not {quoted(work)}"
    )


def _prepare_step(step: Step[Any], is_async: bool) -> Outgoing:
    kind, draft = step._kind, step._job
    # Made anew, because a step ignores `unique` and this job belongs to no chain or batch.
    terms = Terms(draft.header, draft.priority, draft.delay, draft.at)
    job = new_job(kind, terms, kind.types.payload.decode(draft.payload))
    handle_class = Handle if is_async else SyncHandle
    handle: BaseHandle[Any] = handle_class(kind, kind.queue(), job.id)
    return Outgoing(kind.manager(), [Parcel(kind.spec.queue, _stamped([job]))], handle)


def _prepare_chain(chain: Chain[Any] | SyncChain[Any], is_async: bool) -> Outgoing:
    plan = chain._plan()
    kind = plan.kinds[0]
    handle = plan.handle() if is_async else plan.sync_handle()
    return Outgoing(kind.manager(), [Parcel(kind.spec.queue, _stamped([plan.first]))], handle)


def _prepare_batch(batch: Batch | SyncBatch, is_async: bool) -> Outgoing:
    tally, follow_ups, members = batch._plan()
    by_queue: dict[str, list[NewJob]] = {}
    for kind, job in members:
        by_queue.setdefault(kind.spec.queue, []).append(job)
    plan = BatchPlan(tally.home, tally.id, sum(map(len, by_queue.values())), follow_ups)
    parcels = [
        Parcel(queue, share, plan)
        for queue, jobs in by_queue.items()
        for share in _in_rows(_stamped(jobs))
    ]
    handle = BatchHandle(tally) if is_async else SyncBatchHandle(tally)
    return Outgoing(batch._manager(), parcels or [Parcel(tally.home, [], plan)], handle)


def _stamped(jobs: list[NewJob]) -> list[NewJob]:
    """A nonce keeps an id taken for the whole retention, which is what makes a resend harmless."""
    nonce = os.urandom(6).hex()
    jobs = [job._replace(header=replace(job.header, nonce=nonce)) for job in jobs]
    if not is_tracing():
        return jobs
    from forj.client.spans import with_current_context

    return with_current_context(jobs)  # in case a worker sends them


def _in_rows(jobs: list[NewJob]) -> Iterator[list[NewJob]]:
    start, size = 0, 0
    for end, job in enumerate(jobs, 1):
        size += len(job.payload)
        if end - start == STEP or size >= _ROW_BYTES or end == len(jobs):
            yield jobs[start:end]
            start, size = end, 0


def id_pages(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """Databases limit the parameters of one statement."""
    return (ids[start : start + PAGE] for start in range(0, len(ids), PAGE))


def send_committed(calls: Sequence[Outgoing], committed: Iterable[str]) -> list[str]:
    """Send the rows with these ids, and return those that may now be deleted. Blocking.

    `committed` is read back from the table, because a library's commit hook cannot see every
    rollback: not that of a savepoint in plain SQL, nor of a transaction that Postgres aborted.
    """
    wanted, sent = set(committed), list[str]()
    problems: Counter[str] = Counter()

    def note(parcel: Parcel, error: Exception) -> None:
        problems[describe(error)] += len(parcel.jobs)

    for manager, group in groupby(calls, lambda call: call.manager):
        own, courier = list(group), Courier(manager, note)
        parcels = [parcel for call in own for parcel in call.parcels if parcel.id in wanted]
        sent += _send_unless_away(manager, courier, own, parcels)
    for problem, count in problems.items():
        log.warning("%d job(s) stay in the outbox, for a worker to send: %s", count, problem)
    return sent


def _send_unless_away(
    manager: QueueManager, courier: Courier, calls: list[Outgoing], parcels: list[Parcel]
) -> list[str]:
    written_at = min((parcel.written_at for parcel in parcels), default=0)
    stores = {manager.queue(parcel.queue).store for parcel in parcels}
    known = {store for store in stores if _found_away_at.get(store, 0) > written_at}
    courier.away |= {store: Outage(f"{store.url} was unavailable just now") for store in known}
    sent = _send(courier, calls, parcels)
    _found_away_at.update(dict.fromkeys(courier.away.keys() - known, now()))
    return sent


def _send(courier: Courier, calls: list[Outgoing], parcels: list[Parcel]) -> list[str]:
    sent: list[str] = []
    for name, group in groupby(parcels, lambda parcel: parcel.queue):
        with _traced(calls[0].manager, name, list(group)) as traced:
            sent += [parcel.id for parcel in courier.send(traced)]
    for handle in (call.handle for call in calls):
        if twin := courier.twins.get(handle.id):
            handle.id, handle.duplicate = twin, True
    return sent


@contextmanager
def _traced(manager: QueueManager, queue: str, parcels: list[Parcel]) -> Iterator[list[Parcel]]:
    """The span of a dispatch. It yields the parcels with its context in their jobs."""
    jobs = [job for parcel in parcels for job in parcel.jobs]
    if not is_tracing() or not jobs:
        yield parcels
        return
    from forj.client.spans import sending, with_current_context

    with sending(manager.queue(queue), jobs):
        yield [replace(parcel, jobs=with_current_context(parcel.jobs)) for parcel in parcels]


@contextmanager
def leaving_failures_to_workers() -> Iterator[None]:
    """For what follows a commit. The rows are safe, so nothing here may fail the caller."""
    try:
        yield
    except Exception as error:
        log.warning("rows stay in the outbox, for a worker to send: %s", describe(error))
