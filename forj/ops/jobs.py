"""Finding, showing and cancelling one job."""

from functools import partial
from typing import Any

from forj.core.bounds import check_key
from forj.core.errors import ForjError, InvalidOption, JobNotFound
from forj.core.masking import masked
from forj.core.masks import Role
from forj.core.records import JobRecord, JsonPath, Status, timestamp
from forj.ops.masks import masks_of
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import patiently


def find_job(manager: QueueManager, job_id: str, queue_name: str | None) -> tuple[Queue, JobRecord]:
    check_key(job_id, "the id")
    names = [queue_name] if queue_name else list(manager.settings.queues)
    found = []
    for queue in map(manager.queue, names):
        fetch = partial(queue.store.driver.fetch, queue.physical_name, [job_id], payloads=True)
        found += [(queue, record) for record in patiently(fetch) if record]
    if not found:
        raise JobNotFound(
            f"no job {job_id!r} in {', '.join(names)}: it was never dispatched there, "
            "or retention has removed it"
        )
    if len(found) > 1:
        holders = " and ".join(queue.name for queue, _ in found)
        raise InvalidOption(f"the id {job_id!r} is in {holders}; choose one with --queue")
    return found[0]


def cancel_job(manager: QueueManager, job_id: str, queue_name: str | None) -> Status:
    """Returns the status that the job had. A running one stops once its worker hears."""
    queue, record = find_job(manager, job_id, queue_name)
    if not patiently(partial(queue.store.driver.cancel, queue.physical_name, [job_id])):
        status = find_job(manager, job_id, queue.name)[1].status
        if status is not Status.Cancelled:
            raise ForjError(f"job {job_id!r} cannot be cancelled: it has already {status.lower()}")
    return record.status


def show_job(manager: QueueManager, job_id: str, queue_name: str | None = None) -> dict[str, Any]:
    queue, record = find_job(manager, job_id, queue_name)
    header, masks = record.header, masks_of(manager.settings.app)

    def shown(role: Role, data: bytes | None, secrets: tuple[JsonPath, ...]) -> object:
        return masked(data, secrets, masks.finder(header.name, role)) if data else None

    job = {
        "id": record.id,
        "name": header.name,
        "queue": queue.name,
        "status": record.status.value,
        "priority": record.priority,
        "retries": header.retries,
        "tenant": header.tenant,
        "metadata": dict(header.metadata),
        "enqueued_at": timestamp(record.enqueued_at),
        "due_at": timestamp(record.due_at) if record.status is Status.Scheduled else None,
        "payload": shown("payload", record.payload, header.secrets),
        "result": shown(
            "result", record.result, record.history[-1].secrets if record.history else ()
        ),
        "error": record.error,
        "progress": record.progress and record.progress._asdict(),
        "attempts": [
            {
                "attempt": entry.attempt,
                "outcome": entry.outcome,
                "error": entry.error,
                "worker": entry.worker,
                "started_at": timestamp(entry.started_at),
                "duration_s": (entry.ended_at - entry.started_at) / 1_000,
                "traceback": entry.traceback,
                "logs": entry.logs,
            }
            for entry in record.history
        ],
    }
    return job | {"notice": masks.notice} if masks.notice else job
