"""Asks whether this build could run the jobs and schedules that are stored. It changes nothing."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

from forj.client.kinds import JobKind
from forj.client.schedules.reading import walk
from forj.client.schedules.records import ScheduleRecord
from forj.client.schedules.tick_jobs import Template, tick_job
from forj.core.errors import InvalidOption, InvalidPayload
from forj.core.manifest import App
from forj.core.probes import PROBE
from forj.core.quoting import quoted
from forj.core.records import JobRecord, Status
from forj.core.schedules import next_tick
from forj.core.serialization.dropped_keys import dropped_keys
from forj.core.serialization.sidecar import json_of
from forj.drivers.protocol.inspection import Everything
from forj.drivers.protocol.rules import PAGE_SIZE
from forj.ops.former_queues import other_queues, with_former_queues
from forj.ops.schedules import NO_HANDLER, kinds_of
from forj.ops.verify_workflows import workflow_problems
from forj.queues.manager import Queue, QueueManager
from forj.queues.paging import browse
from forj.queues.store import Store, with_retries
from forj.worker.wiring.registry import Registry

SCHEDULE_STATUS = "Schedule"  # in place of a job's status, in the row of a run-time schedule

_UNFINISHED = (Status.Waiting, Status.Scheduled, Status.Running)
_MOST_DROPPED = 20  # fields that are named
_NOTES = {
    Status.Failed: '{count} failed "{name}" job(s) could not be retried by this build',
    Status.Succeeded: 'this build could not read the result of {count} finished "{name}" job(s)',
}


def verify(
    manager: QueueManager,
    registry: Registry[Any],
    queues: Sequence[str],
    other_apps: Sequence[str] = (),
) -> dict[str, Any]:
    """Unfinished jobs can be `unrunnable`, and so can failed workflows, which a retry resumes.

    Trouble with other finished jobs is among the notes.

    Jobs with this app's names in another app's queue count as stranded by a rename, unless that is
    one of `other_apps`.
    """
    unrunnable: dict[tuple[str, str], dict[str, str]] = {}  # a scan may meet a job twice
    finished: Counter[tuple[Status, str]] = Counter()
    dropped: Counter[tuple[str, str]] = Counter()
    checked = 0

    def report(queue: str, record: JobRecord, problem: str) -> None:
        job = {"id": record.id, "name": record.header.name, "queue": queue}
        unrunnable[queue, record.id] = job | {"status": record.status.value, "problem": problem}

    selected = [manager.queue(name) for name in queues or manager.settings.queues]
    for queue in selected:
        for record, problem, is_workflow in _examined(manager, registry, queue):
            if record.status in _UNFINISHED:
                checked += 1
            if problem and (record.status in _UNFINISHED or is_workflow):
                checked += record.status not in _UNFINISHED
                report(queue.name, record, problem)
            elif problem:
                finished[record.status, record.header.name] += 1
            elif record.status in _UNFINISHED:
                dropped.update(_dropped_fields(manager, registry, record))
    notes = [_NOTES[status].format(count=n, name=name) for (status, name), n in finished.items()]
    notes += [
        f'{count:,} unfinished "{name}" job(s) hold {quoted(field)}, which this build would '
        "ignore; if it was renamed, give the new field that alias"
        for (name, field), count in dropped.most_common(_MOST_DROPPED)
    ]

    app = manager.settings.app
    unserved = [] if queues else _unserved(manager)
    for store, name in unserved:
        waiting = (record for record in stored_jobs(store, name) if record.status in _UNFINISHED)
        problem = f'no queue of this build is "{name}" at {store.url}'
        if not name.startswith(f"{app.name}."):
            owner = name.rpartition(".")[0] or name
            if owner in other_apps or not _is_former_queue(manager, store, name):
                continue
            waiting = (record for record in waiting if record.header.name in app.jobs_by_name)
            problem += f"; the app was renamed, or else give --other-app {owner}"
        for record in waiting:
            checked += 1
            report(name, record, problem)
    homes = selected if queues else with_former_queues(manager).queues()
    schedules = list(_schedules(manager, registry, homes))
    notes += _notes_on_moves(app, schedules)
    return {
        "checked": checked,
        "checked_schedules": len(schedules),
        "unrunnable": [*unrunnable.values(), *(each for each in schedules if each["problem"])],
        "notes": notes,
    }


def _examined(
    manager: QueueManager, registry: Registry[Any], queue: Queue
) -> Iterator[tuple[JobRecord, str | None, bool]]:
    """Each stored job, its problem, and whether that lies in a workflow's journal."""
    app, records = manager.settings.app, stored_jobs(queue.store, queue.physical_name)

    def may_resume(record: JobRecord) -> bool:
        spec = app.jobs_by_name.get(record.header.name)
        if spec is None or record.status in (Status.Succeeded, Status.Cancelled):
            return False
        has_begun = bool(record.history) or record.status is Status.Running
        return spec.workflow is not None or has_begun

    while page := list(islice(records, PAGE_SIZE)):
        found = workflow_problems(queue.journals, app, registry, list(filter(may_resume, page)))
        for record in page:
            problem = found.get(record.id) or _problem(manager, registry, record)
            yield record, problem, record.id in found


def _schedules(
    manager: QueueManager, registry: Registry[Any], queues: list[Queue]
) -> Iterator[dict[str, str]]:
    """A row for each run-time schedule. Its problem is empty if this build could fire it."""
    app, kind_named = manager.settings.app, cache(kinds_of(manager, registry))
    for record, queue, _, _ in walk(queues):
        if record.name not in app.jobs_by_name:
            problem = NO_HANDLER
        elif queue.name not in manager.settings.queues:
            problem = (
                f'no queue of this build is "{queue.physical_name}" at {queue.store.url}; '
                "schedule:move brings it to its job's queue"
            )
        else:
            problem = _problem_of_schedule(record, kind_named)
        schedule = {"id": record.id, "name": record.name, "queue": queue.name}
        yield schedule | {"status": SCHEDULE_STATUS, "problem": problem}


def _notes_on_moves(app: App, schedules: list[dict[str, str]]) -> list[str]:
    """A queue that holds only such schedules looks drained, and yet it still needs a worker."""
    left_behind = Counter(
        (each["name"], each["queue"])
        for each in schedules
        if not each["problem"] and app.job(each["name"]).queue != each["queue"]
    )
    return [
        f'{count:,} schedule(s) of "{name}" are still in the queue "{queue}", and need a worker '
        "there; once this build is deployed, run schedule:move"
        for (name, queue), count in left_behind.items()
    ]


def _problem_of_schedule(record: ScheduleRecord, kind_named: Callable[[str], JobKind]) -> str:
    try:
        next_tick(record.schedule, 0)
        tick_job(kind_named(record.name), Template.stored(record), 0)
    except (InvalidOption, InvalidPayload) as error:
        return str(error)
    return ""


def _is_former_queue(manager: QueueManager, store: Store, name: str) -> bool:
    """Whether a queue under another name holds this app's jobs, going by the first of them."""
    waiting = (record for record in stored_jobs(store, name) if record.status in _UNFINISHED)
    known = manager.settings.app.jobs_by_name
    return any(record.header.name in known for record in islice(waiting, PAGE_SIZE))


def _problem(manager: QueueManager, registry: Registry[Any], record: JobRecord) -> str | None:
    if record.header.name == PROBE:  # every build can run it
        return None
    spec = manager.settings.app.jobs_by_name.get(record.header.name)
    if record.status is Status.Cancelled or (spec is None and record.status is Status.Succeeded):
        return None
    if spec is None:
        return _problem_of_undeclared(manager, registry, record)
    types = registry.jobs_by_name[spec.name].types
    try:
        if record.status is Status.Succeeded:
            types.result.decode(record.result or b"null")
        else:
            types.payload.decode(record.payload or b"null")
    except InvalidPayload as error:
        return str(error)
    return None


def _dropped_fields(
    manager: QueueManager, registry: Registry[Any], record: JobRecord
) -> set[tuple[str, str]]:
    """Of a job whose payload validates: its name, with each stored field that it would lose."""
    spec = manager.settings.app.jobs_by_name.get(record.header.name)
    if spec is None or not record.payload:
        return set()
    payload = registry.jobs_by_name[spec.name].types.payload.decode(record.payload)
    stored = json.loads(json_of(record.payload))
    return {(spec.name, path[-1]) for path, _ in dropped_keys(stored, payload)}


def _problem_of_undeclared(
    manager: QueueManager, registry: Registry[Any], record: JobRecord
) -> str | None:
    found = registry.find_job(record.header.name, manager) if registry.find_job else None
    if found is None:
        return NO_HANDLER
    try:
        found.check(found.entry.types.payload.decode(record.payload or b"null"))
    except InvalidPayload as error:
        return str(error)
    return None


def stored_jobs(store: Store, physical_name: str) -> Iterator[JobRecord]:
    inspector = store.driver.inspector(physical_name)
    for rows in browse(inspector, Everything(), (), PAGE_SIZE):
        ids = [row.id for row in rows]
        yield from filter(None, with_retries(inspector.fetch, ids, payloads=True))


def _unserved(manager: QueueManager) -> Iterator[tuple[Store, str]]:
    """The physical queues with unfinished jobs that share a store with the app's own."""
    for store, name in other_queues(manager):
        counts = with_retries(store.driver.inspector(name).stats).counts
        if any(counts[status] for status in _UNFINISHED):
            yield store, name
