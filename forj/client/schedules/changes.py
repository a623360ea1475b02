"""Changes run-time schedules, by compare-and-swap. Each call blocks, and is safe to repeat.

A schedule lives in its job's queue, so that one write can advance it and push a tick's job. No
write spans two queues, so a move to another takes three:

1. The record is marked with the move, which stops it from firing.
2. It is copied, with how far it has fired. The move's token lets that happen only once.
3. The marked record is deleted.

Whoever finds a marked record, a caller or a worker, finishes the move.

Callers that race may leave records in two queues. A record gives way only to one with a later
`set_at`, which each replacement and each move raises. So two callers never remove each other's.
"""

from collections.abc import Callable
from dataclasses import replace

from forj.client.dispatch import new_id
from forj.client.schedules.reading import copies_of, find, in_force, read
from forj.client.schedules.records import MOVE_TIME, Move, ScheduleRecord, Stored, swaps_for
from forj.client.schedules.tick_jobs import stored_options
from forj.client.steps import Step, check_step
from forj.core.bounds import check_key
from forj.core.env import variables_in
from forj.core.errors import InvalidOption, ScheduleNotFound
from forj.core.quoting import quoted
from forj.core.schedules import Schedule, TickMark, check_schedule, is_tick, last_ticks
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import SCHEDULE
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries

_TOKEN_TTL = 86_400_000


def set_schedule(
    manager: QueueManager, schedule_id: str, schedule: Schedule, step: Step[object]
) -> None:
    wanted = _new_record(manager, schedule_id, schedule, step)
    queue = manager.queue(step._kind.spec.queue)
    while True:
        old = _settled(manager, wanted.id)
        if old is None:
            now = with_retries(queue.kv.now)
            new = replace(wanted, mark=wanted.mark._replace(tick=now), set_at=now)
            if _write(queue, swaps_for(None, new, new.due_in(now))):
                if len(manager.settings.queues) > 1:
                    _settled(manager, new.id)  # in case another caller has created it elsewhere
                return
            continue
        new = _replacing(old, wanted)
        if old.queue.name != queue.name:
            if move(manager, old, new, queue.name):
                _settled(manager, new.id)  # another caller may have missed it on its way
                return
        elif replace(new, set_at=old.record.set_at) == old.record or _replace(old, new):
            return


def set_paused(manager: QueueManager, schedule_id: str, is_paused: bool) -> None:
    schedule_id = check_id(schedule_id)
    if not _change(manager, schedule_id, lambda old: with_pause(old, is_paused)):
        raise ScheduleNotFound(f"no schedule has the id {quoted(schedule_id)}")


def with_pause(old: Stored, is_paused: bool) -> ScheduleRecord:
    """The ticks that pass during a pause are not missed ones, so none is caught up on."""
    mark = old.record.mark
    if old.record.is_paused and not is_paused:
        mark = mark._replace(tick=max(mark.tick, old.now))
    return replace(old.record, is_paused=is_paused, mark=mark, move=None)


def delete_schedule(manager: QueueManager, schedule_id: str) -> bool:
    return _change(manager, check_id(schedule_id), lambda _: None)


def change_all(
    manager: QueueManager, page: list[Stored], change: Callable[[Stored], ScheduleRecord | None]
) -> None:
    """Change schedules that were just read: in one write for each queue, if nobody else has."""
    for name in dict.fromkeys(old.queue.name for old in page):
        here = [old for old in page if old.queue.name == name]
        swaps = [swap for old in here for swap in _swaps(old, change(old))]
        if any(old.record.move for old in here) or not _write(manager.queue(name), swaps):
            for old in here:
                _change(manager, old.record.id, change)


def move(manager: QueueManager, old: Stored, new: ScheduleRecord, queue: str) -> bool:
    """Replace a record by one in another queue. Returns False if it has changed meanwhile."""
    last_queue = old.record.last_queue or old.queue.name
    marked = replace(new, move=Move(queue, new_id()), set_at=_later(old), last_queue=last_queue)
    if not _replace(old, marked):
        return False
    finish_move(manager, old._replace(record=marked, text=marked.encode()))
    return True


def move_to_its_job(manager: QueueManager, schedule_id: str) -> bool:
    """Leave a schedule only in its job's queue. Returns whether that took a move."""
    while old := _settled(manager, schedule_id):
        job = manager.settings.app.jobs_by_name.get(old.record.name)
        if job is None or job.queue == old.queue.name:
            break
        if move(manager, old, old.record, job.queue):
            return True
    return False


def finish_move(manager: QueueManager, marked: Stored) -> None:
    assert marked.record.move
    queue = manager.queue(marked.record.move.queue)
    # A read may show what a failover then undoes. A write, even of the same text, outlasts one.
    same = Swap(SCHEDULE + marked.record.id, marked.text, marked.text, remind_in=MOVE_TIME)
    if not _write(marked.queue, [same]):
        return
    token = Swap(f"moved/{marked.record.move.token}", None, "1", _TOKEN_TTL)
    arriving = replace(marked.record, move=None)
    while with_retries(queue.kv.get, token.key).value is None:
        found, now = read(queue, [arriving.id])
        there = found[0] if found else None
        if there and there.record.set_at > arriving.set_at:  # a caller has set it there since
            _write(queue, [token])
        else:
            # Not at once, since in a rolling deploy two builds may send it back and forth.
            due_in = max(arriving.due_in(now), MOVE_TIME)
            _write(queue, [token, *swaps_for(there, arriving, due_in)])
    _replace(marked, None)


def check_id(schedule_id: object) -> str:
    return check_key(schedule_id, "a schedule's id")


def _new_record(
    manager: QueueManager, schedule_id: str, schedule: Schedule, step: Step[object]
) -> ScheduleRecord:
    schedule_id = check_id(schedule_id)
    if any(variables_in(schedule)):
        raise InvalidOption("forj.Env is for a declared schedule; here, give the value itself")
    if check_schedule(schedule).payload is not None:
        raise InvalidOption("payload= is for a declared schedule; here, the step has the payload")
    kind, job = check_step(step, "a schedule's job")._kind, step._job
    app = manager.settings.app
    if kind.manager().settings.app.wiring != app.wiring:
        raise InvalidOption(
            f'"{kind.spec.name}" is no job of {app.name}; use its own app\'s client'
        )
    if kind.spec.debounce:
        raise InvalidOption(
            f'"{kind.spec.name}" is debounced, and a schedule\'s ticks come at set times; '
            "schedule a job that dispatches it"
        )
    return ScheduleRecord(
        id=schedule_id,
        schedule=schedule,
        name=kind.spec.name,
        payload=job.payload.decode(),
        secrets=job.header.secrets,
        options=stored_options(kind.spec, job, schedule_id),
        mark=TickMark(0, str(schedule)),
        set_at=0,
    )


def _replacing(old: Stored, wanted: ScheduleRecord) -> ScheduleRecord:
    """The new record goes on from where the old one has got to, and stays paused if that is."""
    before, mark = old.record, old.record.mark
    if mark.schedule != wanted.mark.schedule:
        # With other ticks it has missed nothing. But it keeps one that is due under both.
        due = last_ticks(before.schedule, mark.tick, old.now, 1)
        is_kept = due and is_tick(wanted.schedule, due[0])
        tick = due[0] - 1 if is_kept else max(mark.tick, old.now)
        mark = mark._replace(tick=tick, schedule=wanted.mark.schedule)
    kept = replace(wanted, is_paused=before.is_paused, last_queue=before.last_queue)
    return replace(kept, mark=mark, set_at=_later(old))


def _later(old: Stored) -> int:
    return max(old.now, old.record.set_at + 1)


def _change(
    manager: QueueManager, schedule_id: str, change: Callable[[Stored], ScheduleRecord | None]
) -> bool:
    """Returns whether there was such a schedule."""
    was_found = False
    while True:
        old = _settled(manager, schedule_id)
        if old is None and find(manager.queues(), schedule_id) is None:
            return was_found
        if old:
            was_found, new = True, change(old)
            if new == old.record or _replace(old, new):
                return True


def _settled(manager: QueueManager, schedule_id: str) -> Stored | None:
    """The schedule, once any move is finished and it is in one queue alone."""
    while copies := copies_of(manager.queues(), schedule_id):
        kept = in_force(copies)
        known = manager.settings.queues
        moving = [each for each in copies if each.record.move and each.record.move.queue in known]
        if moving:
            finish_move(manager, moving[0])
        elif len(copies) > 1:
            _replace(next(each for each in copies if each is not kept), None)
        else:
            return kept
    return None


def _swaps(old: Stored, new: ScheduleRecord | None) -> list[Swap]:
    return swaps_for(old, new, new.due_in(old.now) if new else 0)


def _replace(old: Stored, new: ScheduleRecord | None) -> bool:
    return _write(old.queue, _swaps(old, new))


def _write(queue: Queue, swaps: list[Swap]) -> bool:
    return with_retries(queue.kv.swap_many, swaps) is not None
