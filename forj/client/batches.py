"""Batches: many steps, and one that follows when all have succeeded, or at the first failure."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice, starmap

from forj.client.dispatch import Dispatch, new_id
from forj.client.kinds import JobKind
from forj.client.steps import Step, check_step, placed
from forj.client.tally import BatchCounts, FollowUps, Tally
from forj.client.tracing import is_tracing
from forj.core.errors import ForjError, InvalidOption, JobNotFound
from forj.core.outcomes import describe
from forj.drivers.protocol import STEP, NewJob
from forj.queues.manager import QueueManager
from forj.queues.store import STEP_BYTES

_Member = tuple[JobKind, NewJob]


class _BaseBatchHandle:
    def __init__(self, tally: Tally) -> None:
        self.id = tally.id
        self._tally = tally

    def _counts(self) -> BatchCounts:
        if (counts := self._tally.counts()) is None:
            raise JobNotFound(f"no batch {self.id!r} is stored: retention has removed it")
        return counts


class BatchHandle(_BaseBatchHandle):
    async def counts(self) -> BatchCounts:
        return await asyncio.to_thread(self._counts)


class SyncBatchHandle(_BaseBatchHandle):
    def counts(self) -> BatchCounts:
        return self._counts()


class _BaseBatch:
    def __init__(
        self,
        manager: Callable[[], QueueManager],
        steps: Iterable[Step[object]],
        then: Step[object] | None,
        on_failure: Step[object] | None,
    ) -> None:
        self._manager = manager
        self._steps = steps
        self._is_spent = False
        roles = {"then": then, "on-failure": on_failure}
        self._follow_ups = {
            r: check_step(s, r.replace("-", "_")) for r, s in roles.items() if s is not None
        }

    def _plan(self) -> tuple[Tally, FollowUps, Iterator[_Member]]:
        """Give the batch and its members their ids. This stores nothing."""
        if self._is_spent:
            raise InvalidOption(
                "this batch's iterator has been used, so `then` would fire without its steps; "
                "make a new batch"
            )
        steps = iter(self._steps)
        self._is_spent = steps is self._steps
        members = (check_step(step, "a batch's member") for step in steps)
        first = list(islice(members, 1))
        queues = (step._kind.spec.queue for step in (*self._follow_ups.values(), *first))
        home = next(queues, "default")
        tally = Tally(self._manager(), home, new_id())
        return tally, _traced(self._follow_ups), _numbered(chain(first, members), tally)


def _traced(steps: dict[str, Step[object]]) -> FollowUps:
    """A worker sends them later, so they are linked to the span that is current now."""
    jobs = [step._job for step in steps.values()]
    if is_tracing():
        from forj.client.spans import with_current_context

        jobs = with_current_context(jobs)
    queues = (step._kind.spec.queue for step in steps.values())
    return dict(zip(steps, zip(queues, jobs, strict=True), strict=True))


def _numbered(steps: Iterator[Step[object]], tally: Tally) -> Iterator[_Member]:
    for number, step in enumerate(steps, 1):
        place = {"batch": [tally.home, tally.id, number]}
        yield step._kind, placed(step._job, f"{tally.id}-{number}", place)


def _dispatches(members: Iterator[_Member]) -> Iterator[Dispatch]:
    """A step's worth of members at a time."""
    pending: dict[JobKind, list[NewJob]] = {}
    size = 0
    for number, (kind, job) in enumerate(members, 1):
        pending.setdefault(kind, []).append(job)
        size += len(job.payload)
        if number % STEP == 0 or size >= STEP_BYTES:
            yield from starmap(Dispatch, pending.items())
            pending, size = {}, 0
    yield from starmap(Dispatch, pending.items())


class _Producer:
    """Tells a batch's record that members are still coming. Its methods block.

    It reports from a thread, because the caller's iterable may take any time over one member.
    """

    def __init__(self, tally: Tally) -> None:
        self.stored = 0
        self._tally = tally
        self._has_ended = threading.Event()

    def start(self, follow_ups: FollowUps) -> None:
        self._tally.create(follow_ups)
        threading.Thread(target=self._keep_reporting, name="forj-batch", daemon=True).start()

    def finish(self) -> None:
        self._tally.seal(self.stored)

    def give_up(self, error: BaseException) -> None:
        with suppress(ForjError):  # then a worker will find the batch silent
            self._tally.fail(self.stored, f"its dispatch was cut short by {describe(error)}")

    def close(self) -> None:
        self._has_ended.set()

    def _keep_reporting(self) -> None:
        while not self._has_ended.wait(self._tally.longest_silence / 5):
            with suppress(ForjError):
                self._tally.report(self.stored)


class Batch(_BaseBatch):
    async def dispatch(self) -> BatchHandle:
        """Store every member. If that is cut short, the batch fails and `on_failure` fires."""
        tally, follow_ups, members = self._plan()
        with closing(_Producer(tally)) as producer:
            await asyncio.to_thread(producer.start, follow_ups)
            try:
                for dispatch in _dispatches(members):
                    producer.stored += len(await dispatch.send_async())
            except BaseException as error:
                await asyncio.to_thread(producer.give_up, error)
                raise
            await asyncio.to_thread(producer.finish)
        return BatchHandle(tally)


class SyncBatch(_BaseBatch):
    def dispatch(self) -> SyncBatchHandle:
        """Store every member. If that is cut short, the batch fails and `on_failure` fires."""
        tally, follow_ups, members = self._plan()
        with closing(_Producer(tally)) as producer:
            producer.start(follow_ups)
            try:
                for dispatch in _dispatches(members):
                    producer.stored += len(dispatch.send())
            except BaseException as error:
                producer.give_up(error)
                raise
            producer.finish()
        return SyncBatchHandle(tally)
