"""Fires the schedules that were set at run time.

Each has a reminder at its next tick, which the store leases to one worker. So a worker reads only
the schedules that are due, however many there are. One write advances a schedule, moves its
reminder and pushes its job, if the schedule has not changed since it was read. So a worker that
dies or freezes delays its ticks by a lease, and neither loses nor repeats one.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from forj.client.kinds import JobKind
from forj.client.schedules.changes import finish_move, move
from forj.client.schedules.records import SKIPPED, ScheduleRecord, Stored, swaps_for
from forj.client.schedules.tick_jobs import Template, tick_job_or_failing
from forj.core.errors import DuplicatePending, QueueUnavailable
from forj.core.outcomes import describe
from forj.core.quoting import quoted
from forj.core.schedules import next_tick
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import SCHEDULE
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import CHUNK_BYTES
from forj.worker.maintenance import ticks
from forj.worker.maintenance.dispatch_hooks import announce_in_worker

log = logging.getLogger("forj.worker")

_RETRY_PAUSE = 250  # milliseconds
_LONGEST_WAIT = 30_000  # between looks at whether the last job has ended
_LONGEST_STUCK = 600_000  # between tries of a schedule that this build cannot fire
_MOST_REPORTED = 100


class _Plan(NamedTuple):
    """What to do about one schedule now: a new record and reminder, and perhaps a job."""

    old: Stored
    new: ScheduleRecord
    remind_in: int
    job: NewJob | None = None


class StoredSchedules:
    """Those of one queue."""

    def __init__(
        self, queue: Queue, manager: QueueManager, kind_named: Callable[[str], JobKind]
    ) -> None:
        self._queue = queue
        self._manager = manager
        self._kind_named = kind_named
        self._busy_since: int | None = None
        self._reported: set[str] = set()

    def rest(self) -> None:
        """Note that the backlog has ended. A tick that only waited in one was not missed."""
        self._busy_since = None

    def fire(self, ids: Sequence[str]) -> dict[str, int]:
        """Fire at most one tick for each of up to CHUNK_SIZE schedules. Blocks.

        Returns those whose reminders it has not moved, each with when to look at it again.
        """
        texts, now = self._queue.kv.get_many([SCHEDULE + each for each in ids])
        self._busy_since = self._busy_since or now
        found, again = [], {}
        for schedule_id, text in zip(ids, texts, strict=True):
            if text is None:  # so remove its reminder, unless it has just been set again
                self._queue.kv.swap(Swap(SCHEDULE + schedule_id, None, None))
                continue
            try:
                found.append(
                    Stored(ScheduleRecord.decode(schedule_id, text), self._queue, text, now)
                )
            except Exception as error:
                self._report(schedule_id, error)
                again[schedule_id] = _LONGEST_STUCK

        unfinished, in_doubt = self._unfinished_jobs(found)
        plans = []
        for stored in found:
            if stored.record.id in in_doubt:
                plans.append(_Plan(stored, stored.record, _LONGEST_WAIT))
                continue
            try:
                if plan := self._plan(stored, unfinished, self._busy_since):
                    plans.append(plan)
            except Exception as error:  # such as a job that only another build knows
                self._report(stored.record.id, error)
                plans.append(_Plan(stored, stored.record, _stuck_pause(stored)))

        done = self._carry_out(plans)
        self._count_skips(done)
        left = {plan.new.id for plan in plans} - {plan.new.id for plan in done}
        return again | dict.fromkeys(left, _RETRY_PAUSE)

    def _unfinished_jobs(self, found: list[Stored]) -> tuple[set[str], set[str]]:
        """The last jobs that have not ended, and the schedules for which that cannot be known.

        A schedule that has moved has left its last job behind, perhaps in a store that is down.
        """
        by_queue: dict[str, list[ScheduleRecord]] = {}
        for record, *_ in found:
            if not record.schedule.overlap:
                by_queue.setdefault(record.last_queue or self._queue.name, []).append(record)
        unfinished: set[str] = set()
        in_doubt: set[str] = set()
        for name in by_queue.keys() & self._manager.settings.queues:
            marks = (record.mark for record in by_queue[name])
            try:
                unfinished |= ticks.unfinished_jobs(self._manager.queue(name), marks)
            except QueueUnavailable as error:
                if name == self._queue.name:
                    raise
                self._report(by_queue[name][0].id, error)
                in_doubt |= {record.id for record in by_queue[name]}
        return unfinished, in_doubt

    def _plan(self, stored: Stored, unfinished: set[str], busy_since: int) -> _Plan | None:
        """None for a schedule that it has moved to another queue."""
        record, now = stored.record, stored.now
        if record.move:
            finish_move(self._manager, stored)
            return None
        if record.is_paused:
            return _Plan(stored, record, record.due_in(now))
        kind = self._kind_named(record.name)
        if kind.spec.queue != self._queue.name:
            move(self._manager, stored, record, kind.spec.queue)
            return None

        mark, tick, waits_since = ticks.decide(
            record.schedule, record.mark, now, unfinished, busy_since
        )
        if waits_since:
            # The longer it has waited, the less often it looks, since thousands may be waiting.
            pause = min(max((now - waits_since) // 10, _RETRY_PAUSE), _LONGEST_WAIT)
            return _Plan(stored, record, pause)
        job = None
        if tick is not None:
            job = tick_job_or_failing(kind, Template.stored(record), tick, now)
            job = job._replace(id=ticks.tick_id(SCHEDULE + record.id, tick))
            job = announce_in_worker(kind, job, {})
            mark, record = ticks.fired(mark, job.id), replace(record, last_queue=None)
        new = replace(record, name=kind.spec.name, mark=mark)
        return _Plan(stored, new, new.due_in(now), job)

    def _carry_out(self, plans: list[_Plan]) -> list[_Plan]:
        """Store the records and push the jobs. Returns the plans that were stored."""
        if not plans:
            return []
        firing = [(plan, plan.job) for plan in plans if plan.job]
        duplicates = None
        if len(plans) == 1 or sum(len(plan.old.text) for plan in plans) <= CHUNK_BYTES:
            swaps = [
                swap for plan in plans for swap in swaps_for(plan.old, plan.new, plan.remind_in)
            ]
            with suppress(DuplicatePending):
                duplicates = self._queue.kv.swap_many(swaps, [job for _, job in firing])
        if duplicates is None:
            if len(plans) == 1:
                return []
            # One that has changed, or must wait for a transaction, must not hold up the others.
            half = len(plans) // 2
            return self._carry_out(plans[:half]) + self._carry_out(plans[half:])
        return plans + self._carry_out([_as_duplicate(firing[index][0]) for index in duplicates])

    def _count_skips(self, plans: list[_Plan]) -> None:
        """Log them, and add them to their jobs' counts. Thousands may skip at once."""
        counts: Counter[str] = Counter()
        skipping: dict[str, list[_Plan]] = {}
        for plan in plans:
            if count := plan.new.mark.skipped - plan.old.record.mark.skipped:
                counts[plan.new.name] += count
                skipping.setdefault(plan.new.name, []).append(plan)
        for name, (first, *others) in skipping.items():
            more = f", like {len(others)} more," if others else ""
            subject = f"the schedule {quoted(first.new.id)} of {name}{more}"
            ticks.log_skips(subject, first.old.record.mark, first.new.mark)
            is_counted = False
            while not is_counted:
                old, _ = self._queue.kv.get(SKIPPED + name)
                total = int(old or 0) + counts[name]
                is_counted = self._queue.kv.swap(Swap(SKIPPED + name, old, str(total)))

    def _report(self, schedule_id: str, error: Exception) -> None:
        problem = describe(error)
        if problem not in self._reported and len(self._reported) < _MOST_REPORTED:
            self._reported.add(problem)
            message = "the schedule %s, and any like it, cannot fire and will be tried again: %s"
            log.warning(message, quoted(schedule_id), problem)


def _as_duplicate(plan: _Plan) -> _Plan:
    stored = plan.old._replace(record=plan.new, text=plan.new.encode())
    mark = ticks.as_duplicate(plan.old.record.mark, plan.new.mark)
    new = replace(plan.new, mark=mark, last_queue=plan.old.record.last_queue)
    return _Plan(stored, new, plan.remind_in)


def _stuck_pause(stored: Stored) -> int:
    """As long as its tick is late: short in a rolling deploy, and long for a job that has gone."""
    late = _LONGEST_STUCK
    with suppress(ValueError):  # its time zone may be the problem
        late = stored.now - (next_tick(stored.record.schedule, stored.record.mark.tick) or 0)
    return min(max(late, _RETRY_PAUSE), _LONGEST_STUCK)
