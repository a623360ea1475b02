"""Schedules, declared and set at run time: listing, pausing, running, moving, deleting."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from forj.client.dispatch import Dispatch
from forj.client.kinds import JobKind
from forj.client.schedules.changes import change_all, check_id, move_to_its_job, with_pause
from forj.client.schedules.reading import copies_of, find, in_force, statuses_of, walk
from forj.client.schedules.records import Stored
from forj.client.schedules.tick_jobs import Template, tick_job
from forj.core.bounds import check_key
from forj.core.errors import ForjError, InvalidOption, ScheduleNotFound
from forj.core.manifest import App, JobSpec
from forj.core.quoting import quoted
from forj.core.records import Status, timestamp
from forj.core.schedules import Schedule, TickMark, digest_of, next_tick
from forj.core.text import nearest
from forj.drivers.protocol.rules import PAGE_SIZE
from forj.ops.outlook import Outlook, clash_with_last_run
from forj.ops.reading import try_each
from forj.queues.manager import Queue, QueueManager
from forj.queues.schedule_states import read_schedule_states, set_declared_paused
from forj.queues.store import with_retries
from forj.worker.wiring.registry import Registry

NO_HANDLER = "no handler has this name or alias"


class ScheduleFilter(NamedTuple):
    """Which schedules to list. All but `name` leave the declared ones out."""

    name: str | None = None
    tenant: str | None = None
    id: str | None = None
    after: str | None = None


class ScheduleList(NamedTuple):
    declared: list[dict[str, Any]]
    stored: list[dict[str, Any]]  # those that were set at run time, in the order of their ids
    has_more: bool  # of those
    errors: dict[str, ForjError]  # by queue, for those whose schedules are unknown


def list_schedules(
    app: App, queues: Sequence[Queue], wanted: ScheduleFilter, limit: int | None
) -> ScheduleList:
    """`limit` is for run-time schedules. A queue that does not answer hides no other's."""

    def read_queue(queue: Queue) -> tuple[list[dict[str, Any]], list[_Listed]]:
        outlook = Outlook.of(queue)
        has_declared = wanted == ScheduleFilter(wanted.name)
        declared = _list_declared(app, queue, outlook, wanted.name) if has_declared else []
        return declared, _list_stored(app, queue, outlook, wanted, limit and limit + 1)

    found, errors = try_each(queues, read_queue)
    declared = [row for rows, _ in found.values() for row in rows]
    copies: dict[str, list[_Listed]] = {}  # a schedule is in two queues while it moves
    for _, listed in found.values():
        for each in listed:
            copies.setdefault(each.stored.record.id, []).append(each)
    stored = [_row_in_force(copies[schedule_id]) for schedule_id in sorted(copies)]
    shown = stored[:limit]
    declared.sort(key=lambda row: row["name"])
    return ScheduleList(declared, shown, len(stored) > len(shown), errors)


class _Listed(NamedTuple):
    stored: Stored
    row: dict[str, Any]


def _row_in_force(copies: list[_Listed]) -> dict[str, Any]:
    kept = in_force(each.stored for each in copies)
    return next(each.row for each in copies if each.stored is kept)


def _list_declared(
    app: App, queue: Queue, outlook: Outlook, name: str | None
) -> list[dict[str, Any]]:
    jobs = [job for job in app.jobs if job.schedule and job.queue == queue.name]
    jobs = [job for job in jobs if name in (None, job.name, *job.aliases)]
    entries, now = with_retries(read_schedule_states, queue, jobs)
    marks = [entry.state or TickMark(now, "") for entry in entries]
    statuses = statuses_of((queue, mark.job_id) for mark in marks)
    rows = []
    for entry, mark in zip(entries, marks, strict=True):
        job, schedule = entry.job, entry.schedule
        row = {"id": None, "name": job.name, "queue": queue.name, "tenant": None}
        row["digest"] = digest_of(schedule)
        standing = _Standing(schedule, mark, entry.is_paused, statuses.get(mark.job_id or ""))
        rows.append(row | standing.describe(job, outlook.obstacles(None), now))
    return rows


def _list_stored(
    app: App, queue: Queue, outlook: Outlook, wanted: ScheduleFilter, limit: int | None
) -> list[_Listed]:
    tenant = None if wanted.tenant is None else check_key(wanted.tenant, "the tenant")
    every: Iterable[Stored]
    if wanted.id is None:
        every = walk([queue], tenant, "" if wanted.after is None else check_id(wanted.after))
    else:
        copies = copies_of([queue], check_id(wanted.id))
        every = (each for each in copies if tenant in (None, each.record.tenant))
    found = list(islice((each for each in every if _is_of(app, each, wanted.name)), limit))
    statuses = statuses_of((queue, each.record.mark.job_id) for each in found)
    listed = []
    for stored in found:
        record, mark = stored.record, stored.record.mark
        name = _todays_name(app, record.name)
        row = {"id": record.id, "name": name, "queue": queue.name, "tenant": record.tenant}
        row["digest"] = None
        last_status = statuses.get(mark.job_id or "")
        standing = _Standing(record.schedule, mark, record.is_paused, last_status)
        obstacles = outlook.obstacles(record.tenant)
        row |= standing.describe(app.jobs_by_name.get(name), obstacles, stored.now)
        listed.append(_Listed(stored, row))
    return listed


class _Standing(NamedTuple):
    """How far one schedule has got."""

    schedule: Schedule
    mark: TickMark
    is_paused: bool
    last_status: Status | None

    def describe(self, job: JobSpec | None, obstacles: list[str], now: int) -> dict[str, Any]:
        schedule, mark, is_paused, last_status = self
        tick, problem = None, None if job else NO_HANDLER
        try:
            tick = next_tick(schedule, now) if job and not is_paused else None
        except InvalidOption as error:  # a time zone that this machine lacks
            problem = str(error)
        if job and tick and (clash := clash_with_last_run(job, schedule, mark, last_status, tick)):
            obstacles = [*obstacles, clash]
        return {
            "schedule": str(schedule),
            "catch_up": schedule.catch_up,
            "overlap": schedule.overlap,
            "paused": is_paused,
            "last_run": timestamp(mark.job_tick) if mark.job_tick else None,
            "last_id": mark.job_id,
            "last_status": last_status.value if last_status else None,
            "next_run": timestamp(tick) if tick else None,
            "obstacles": obstacles if tick else [],
            "skipped": mark.skipped,
            "last_skip_reason": mark.skip_reason,
            "problem": problem,
        }


class Selection(NamedTuple):
    """The schedules that an operator has named."""

    manager: QueueManager
    job: JobSpec | None  # if it was named, and declares any
    stored: list[Stored]
    digest: str | None = None  # of the one declared schedule to run; a pause is always for all

    @property
    def declared(self) -> tuple[Schedule, ...]:
        schedules = self.job.schedules if self.job else ()
        return tuple(each for each in schedules if self.digest in (None, digest_of(each)))

    def set_paused(self, is_paused: bool) -> None:
        if self.job:
            queue = self.manager.queue(self.job.queue)
            with_retries(set_declared_paused, queue, self.job, is_paused)
        for page in self._pages():
            change_all(self.manager, page, lambda old: with_pause(old, is_paused))

    def delete(self) -> None:
        """Those that were set at run time."""
        for page in self._pages():
            change_all(self.manager, page, lambda _: None)

    def run(self, kind_named: Callable[[str], JobKind]) -> list[tuple[str, bool]]:
        """Dispatch each one's job now. Returns each job's id, and whether it was there before."""
        templates = [Template.declared(each) for each in self.declared]
        templates += [Template.stored(each.record) for each in self.stored]
        kind = kind_named(self.job.name if self.job else self.stored[0].record.name)
        now = with_retries(kind.queue().kv.now)
        jobs = [tick_job(kind, template, now)._replace(delay=0) for template in templates]
        return Dispatch(kind, jobs).send()

    def _pages(self) -> Iterator[list[Stored]]:
        for start in range(0, len(self.stored), PAGE_SIZE):
            yield self.stored[start : start + PAGE_SIZE]


def select(manager: QueueManager, id_or_name: str) -> Selection:
    """The schedule with this id; or else every schedule of the job with this name."""
    app, queues = manager.settings.app, manager.queues()
    if found := find(queues, check_id(id_or_name)):
        return Selection(manager, None, [found])
    job = app.jobs_by_name.get(id_or_name)
    stored = [each for each in walk(queues) if _is_of(app, each, id_or_name)]
    if stored or (job and job.schedule):
        return Selection(manager, job if job and job.schedule else None, stored)
    if job:
        raise ScheduleNotFound(f'the job "{job.name}" has no schedule, or it is off')
    match = nearest(id_or_name, app.jobs_by_name)
    hint = f'did you mean "{match}"?' if match else f"`{app.command} schedule:list` shows them"
    raise ScheduleNotFound(f"no schedule has the id or the job {quoted(id_or_name)}; {hint}")


def select_stored(manager: QueueManager, queue_name: str, schedule_id: str) -> Selection:
    """One run-time schedule. Since its queue is known, no other store has to answer."""
    found = find([manager.queue(queue_name)], check_id(schedule_id))
    if found is None:
        raise ScheduleNotFound(
            f"{queue_name} has no schedule {quoted(schedule_id)}: it was deleted, or has moved"
        )
    return Selection(manager, None, [found])


def select_declared(manager: QueueManager, job_name: str, digest: str | None) -> Selection:
    """A job's declared schedules, or one of them, without those that were set at run time."""
    found = Selection(manager, manager.settings.app.job(job_name), [], digest)
    if not found.declared:
        raise ScheduleNotFound(f"the job {quoted(job_name)} no longer declares that schedule")
    return found


def move_to_their_jobs(manager: QueueManager) -> int:
    """Move the run-time schedules whose jobs are in other queues now. Returns how many."""
    jobs, moved = manager.settings.app.jobs_by_name, 0
    for queue in manager.queues():
        for record, *_ in walk([queue]):
            if record.name in jobs and jobs[record.name].queue != queue.name:
                moved += move_to_its_job(manager, record.id)
    return moved


def kinds_of(manager: QueueManager, registry: Registry[Any]) -> Callable[[str], JobKind]:
    def kind_named(name: str) -> JobKind:
        spec = manager.settings.app.job(name)
        return JobKind(spec, registry.jobs_by_name[spec.name].types, lambda: manager)

    return kind_named


def _todays_name(app: App, name: str) -> str:
    return app.jobs_by_name[name].name if name in app.jobs_by_name else name


def _is_of(app: App, stored: Stored, name: str | None) -> bool:
    return name is None or _todays_name(app, stored.record.name) == _todays_name(app, name)
