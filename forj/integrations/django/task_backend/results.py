"""Makes Django's `TaskResult` from a stored job."""

from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from forj.core.records import ENDED_STATES, AttemptRecord, decode_header, decode_history
from forj.drivers.protocol.inspection import ById, Part, Row
from forj.integrations.django.task_backend.calls import TaskCall, types_of
from forj.integrations.django.task_backend.libraries import Library
from forj.queues.manager import Queue
from forj.queues.store import with_retries

_PARTS: tuple[Part, ...] = ("header", "history", "payload", "result")
_STATUSES = {
    "running": "RUNNING",
    "succeeded": "SUCCESSFUL",
    "failed": "FAILED",
    "cancelled": "FAILED",  # Django has no word for it
}


def read_row(queue: Queue, job_id: str) -> Row | None:
    page = with_retries(queue.inspector.browse, ById((job_id,)), _PARTS, None, 1)
    return next(iter(page.items), None)


def name_of(row: Row) -> str:
    return decode_header(row.header).name if row.header else ""


def new_result(library: Library, task: Any, job_id: str, call: TaskCall) -> Any:
    """The result of a task that has not been stored yet."""
    return library.base.TaskResult(
        task=task,
        id=job_id,
        status=library.base.TaskResultStatus.READY,
        enqueued_at=None,
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def stored_result(library: Library, declared: Any, queue: str, row: Row, alias: str) -> Any:
    """`alias` stands in for the job's own backend, if the settings no longer have that one."""
    types = types_of(declared.module_path)
    call: TaskCall = types.payload.decode(row.payload or b"null")
    task = declared.using(
        priority=call.priority,
        queue_name=queue,
        run_after=call.run_after and _local(call.run_after),
        backend=call.backend if call.backend in library.backends.settings else alias,
    )
    result = new_result(library, task, row.id, call)

    history = decode_history(row.history or "")
    attempts = [entry for entry in history if entry.outcome != "deferred"]
    starts = [entry.started_at for entry in attempts]
    # The history keeps only the latest attempts, and Django counts attempts by their workers.
    result.worker_ids.extend([""] * (row.attempts - len(attempts)))
    result.worker_ids.extend(entry.worker for entry in attempts)
    if row.state == "running":
        starts.append(row.changed_at)
        result.worker_ids.append(row.token.partition("/")[0])
    result.errors.extend(
        _error(library, entry) for entry in attempts if entry.error or entry.outcome == "lost"
    )
    if row.state == "cancelled":
        result.errors.append(task_error(library, "forj.JobCancelled", "the job was cancelled"))
    if row.state == "succeeded":
        update(result, _return_value=types.result.decode(row.result or b"null"))
    update(
        result,
        status=library.base.TaskResultStatus(_STATUSES.get(row.state, "READY")),
        enqueued_at=_time(row.enqueued_at),
        started_at=_time(starts[0]) if starts else None,
        last_attempted_at=_time(starts[-1]) if starts else None,
        finished_at=_time(row.changed_at) if row.state in ENDED_STATES else None,
    )
    return result


def update(result: Any, **fields: object) -> None:
    """A `TaskResult` is frozen for its users. Django's own backends change one this way too."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def task_error(library: Library, class_path: str, traceback: str) -> Any:
    return library.base.TaskError(exception_class_path=class_path, traceback=traceback)


def _error(library: Library, entry: AttemptRecord) -> Any:
    """An attempt may fail with no exception, as when its worker dies."""
    text = entry.traceback or entry.error or f"the worker {entry.worker} stopped responding"
    return task_error(library, entry.error_type or "forj.JobFailed", text)


def _time(millis: int) -> datetime:
    return _local(datetime.fromtimestamp(millis / 1_000, UTC))


def _local(time: datetime) -> datetime:
    """The time as `timezone.now` would give it."""
    return time if settings.USE_TZ else timezone.make_naive(time, timezone.get_default_timezone())
