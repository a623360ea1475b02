"""Finding, showing and cancelling one job."""

from typing import Any

from forj.core.bounds import check_key
from forj.core.errors import (
    ForjError,
    InvalidOption,
    JobNotFound,
    QueueUnavailable,
    WorkflowError,
)
from forj.core.masking.finders import Role
from forj.core.masking.mask import masked
from forj.core.records import JobRecord, JsonPath, Status, timestamp
from forj.ops.attempts import describe_attempts
from forj.ops.masks import masks_of
from forj.ops.reading import ask_each
from forj.ops.timelines import StepsPage, describe_steps, describe_suspension, read_timeline
from forj.ops.waits import describe_due, describe_wait
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries


class AmbiguousId(InvalidOption):
    """More than one queue has a job with this id."""


def find_job(
    manager: QueueManager, job_id: str, queue_name: str | None, *, only_to_read: bool = False
) -> tuple[Queue, JobRecord]:
    """A change needs to be sure of its job. A reader also takes the one that the id has without
    the spaces around it, and one that a queue which is down might have a namesake of.
    """
    ids = [job_id, job_id.strip()] if only_to_read and job_id.strip() else [job_id]
    check_key(ids[-1], "the id")
    queues = manager.queues(queue_name)
    answers, unreachable = ask_each(
        queues,
        lambda queue: with_retries(queue.inspector.fetch, ids, payloads=True),
        only_outages=True,
    )
    exact = {name: records[0] for name, records in answers.items() if records[0]}
    found = exact or {name: records[-1] for name, records in answers.items() if records[-1]}
    down, reasons = ", ".join(unreachable), "\n".join(dict.fromkeys(unreachable.values()))
    if not found and unreachable:
        raise QueueUnavailable(
            f"job {job_id!r} is not in {', '.join(answers)}, but may be in {down}: {reasons}"
        )
    if not found:
        raise JobNotFound(
            f"no job {job_id!r} in {', '.join(answers)}: it was never dispatched there, "
            "or it has been deleted, or retention has removed it"
        )
    if len(found) > 1:
        raise AmbiguousId(f"the id {job_id!r} is in {' and '.join(found)}; choose one with --queue")
    ((name, record),) = found.items()
    if unreachable and not only_to_read:
        raise QueueUnavailable(
            f"job {job_id!r} is in {name}, but another may have that id in {down}, which cannot be "
            f"reached; give --queue {name} to go on"
        )
    return manager.queue(name), record


def cancel_job(manager: QueueManager, job_id: str, queue_name: str | None) -> Status:
    """Returns the status that the job had. A running one stops once its worker hears."""
    queue, record = find_job(manager, job_id, queue_name)
    if not with_retries(queue.jobs.cancel, [job_id]):
        status = find_job(manager, job_id, queue.name)[1].status
        if status is not Status.Cancelled:
            raise ForjError(f"job {job_id!r} cannot be cancelled: it has already {status.lower()}")
    return record.status


def show_job(
    manager: QueueManager, job_id: str, queue_name: str | None = None, page: StepsPage | None = None
) -> dict[str, Any]:
    """With a `page`, a workflow also has the keys of `describe_steps`."""
    queue, record = find_job(manager, job_id, queue_name, only_to_read=True)
    header, masks = record.header, masks_of(manager.settings.app)

    def shown(role: Role, data: bytes | None, secrets: tuple[JsonPath, ...]) -> object:
        return masked(data, secrets, masks.finder(header.name, role)) if data else None

    flow = (header.follow_up or {}).get("flow")
    is_unstarted = record.status in (Status.Waiting, Status.Scheduled)
    job = {
        "id": record.id,
        "name": header.name,
        "queue": queue.name,
        "status": record.status.value,
        "is_cancelling": record.is_cancelling,
        "worker": record.worker,
        "started_at": timestamp(record.changed_at) if record.worker else None,
        "waiting": describe_wait(queue, record.id) if is_unstarted else None,
        "expired_at": timestamp(record.changed_at) if record.has_expired else None,
        "priority": record.priority,
        "retries": header.retries,
        "tenant": header.tenant,
        "metadata": dict(header.metadata),
        "parent_id": header.parent_id,
        "parent_queue": header.parent_queue,
        "workflow": {"queue": flow[0], "id": flow[1]} if flow else None,
        "enqueued_at": timestamp(record.enqueued_at),
        "changed_at": timestamp(record.changed_at),
        "due_at": describe_due(record),
        "payload": shown("payload", record.payload, header.secrets),
        "result": shown(
            "result", record.result, record.history[-1].secrets if record.history else ()
        ),
        "error": record.error,
        "progress": record.progress._asdict() if record.progress else None,
        **describe_attempts(record),
    }
    if page is not None:
        _add_steps(job, manager, queue, record, page)
    return job | {"notice": masks.notice} if masks.notice else job


def _add_steps(
    job: dict[str, Any], manager: QueueManager, queue: Queue, record: JobRecord, page: StepsPage
) -> None:
    spec = manager.settings.app.jobs_by_name.get(record.header.name)
    # Its history also tells of a workflow that this build no longer has.
    has_waited = any(entry.outcome == "suspended" for entry in record.history)
    if not has_waited and not (spec and spec.workflow):
        if page.gather is not None or page.number is not None:
            raise InvalidOption(f"job {record.id!r} is no workflow, so it has no pages of steps")
        return
    try:
        timeline = read_timeline(queue, record)
    except WorkflowError as error:
        job["notice"] = str(error)
        return
    job |= describe_steps(manager, timeline, page)
    if job["waiting"] and job["waiting"]["reason"] == "workflow":
        job["waiting"] |= describe_suspension(timeline)
