"""Asks whether this build could run the jobs that are stored. It changes nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from forj.core.errors import InvalidPayload
from forj.core.probes import PROBE
from forj.core.records import JobRecord, Status
from forj.drivers.browsing import Everything
from forj.drivers.protocol import MESSAGES, PAGE
from forj.queues.manager import QueueManager
from forj.queues.store import Store, patiently
from forj.worker.registry import Registry

_UNFINISHED = (Status.Waiting, Status.Scheduled, Status.Running)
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
    """Only unfinished jobs can be `unrunnable`; trouble with finished ones is among the notes.

    Jobs with this app's names in another app's queue count as stranded by a rename, unless that is
    one of `other_apps`.
    """
    unrunnable: dict[tuple[str, str], dict[str, str]] = {}  # a scan may meet a job twice
    finished: Counter[tuple[Status, str]] = Counter()
    checked = 0

    def report(queue: str, record: JobRecord, problem: str) -> None:
        job = {"id": record.id, "name": record.header.name, "queue": queue}
        unrunnable[queue, record.id] = job | {"status": record.status.value, "problem": problem}

    selected = [manager.queue(name) for name in queues or manager.settings.queues]
    for queue in selected:
        for record in stored_jobs(queue.store, queue.physical_name):
            checked += record.status in _UNFINISHED
            if problem := _problem(manager, registry, record):
                if record.status in _UNFINISHED:
                    report(queue.name, record, problem)
                else:
                    finished[record.status, record.header.name] += 1
    notes = [_NOTES[status].format(count=n, name=name) for (status, name), n in finished.items()]

    app = manager.settings.app
    for store, name in () if queues else _unserved(manager):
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
    return {"checked": checked, "unrunnable": list(unrunnable.values()), "notes": notes}


def _is_former_queue(manager: QueueManager, store: Store, name: str) -> bool:
    """Whether a queue under another name holds this app's jobs, going by the first of them."""
    waiting = (record for record in stored_jobs(store, name) if record.status in _UNFINISHED)
    known = manager.settings.app.jobs_by_name
    return any(record.header.name in known for record in islice(waiting, PAGE))


def _problem(manager: QueueManager, registry: Registry[Any], record: JobRecord) -> str | None:
    if record.header.name == PROBE:  # every build can run it
        return None
    spec = manager.settings.app.jobs_by_name.get(record.header.name)
    if record.status is Status.Cancelled or (spec is None and record.status is Status.Succeeded):
        return None
    if spec is None:
        return "no handler has this name or alias"
    types = registry.jobs_by_name[spec.name].types
    try:
        if record.status is Status.Succeeded:
            types.result.decode(record.result or b"null")
        else:
            types.payload.decode(record.payload or b"null")
    except InvalidPayload as error:
        return str(error)
    return None


def stored_jobs(store: Store, physical_name: str) -> Iterator[JobRecord]:
    driver, cursor = store.driver, None
    while True:
        page = patiently(partial(driver.browse, physical_name, Everything(), (), cursor, PAGE))
        ids, cursor = [row.id for row in page.items], page.cursor
        yield from filter(None, patiently(partial(driver.fetch, physical_name, ids, payloads=True)))
        if cursor is None:
            return


def _unserved(manager: QueueManager) -> Iterator[tuple[Store, str]]:
    """The physical queues with unfinished jobs that share a store with the app's own."""
    queues = [manager.queue(name) for name in manager.settings.queues]
    served = {(queue.store, queue.physical_name) for queue in queues}
    for store in dict.fromkeys(queue.store for queue in queues):
        for name in patiently(store.driver.queues):
            if (store, name) not in served and not name.startswith(MESSAGES):
                counts = patiently(partial(store.driver.stats, name)).counts
                if any(counts[status] for status in _UNFINISHED):
                    yield store, name
