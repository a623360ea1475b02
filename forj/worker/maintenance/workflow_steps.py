"""Tells workflows how their steps ended, resumes mended ones, and cancels cancelled ones' steps.

A worker may die halfway, and another then does it again, so doing it twice changes nothing.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from forj.core.errors import ForjError, WorkflowError
from forj.core.records import Status
from forj.drivers.protocol.journal import Delivery
from forj.drivers.protocol.rules import CHUNK_SIZE, FAILURE_CHECK
from forj.drivers.protocol.tasks import Cancellation, Continuation, Reminder, TaskDone
from forj.queues.journals.entries import Call, end_entry
from forj.queues.journals.history import History
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import CHUNK_BYTES, with_retries


def is_for_workflow(task: Continuation | Cancellation) -> bool:
    return isinstance(task, Cancellation) or "flow" in (task.header.follow_up or {})


def tell_workflows(
    tasks: Sequence[Continuation | Cancellation], manager: QueueManager
) -> dict[str, Exception]:
    """Returns the failures, by the task's name. Blocks."""
    failures: dict[str, Exception] = {}
    by_queue: dict[str, list[Continuation]] = defaultdict(list)
    for task in tasks:
        if isinstance(task, Continuation) and task.header.follow_up:
            by_queue[task.header.follow_up["flow"][0]].append(task)
        elif isinstance(task, Cancellation):
            try:
                _cancel_steps(task, manager)
            except ForjError as error:
                failures[task.name] = error
    for queue, endings in by_queue.items():
        for chunk in _in_chunks(endings):
            try:
                _deliver(manager.queue(queue), chunk)
            except ForjError as error:
                failures |= {ended.name: error for ended in chunk}
    return failures


def _in_chunks(endings: list[Continuation]) -> Iterator[list[Continuation]]:
    start, size = 0, 0
    for end, ended in enumerate(endings, 1):
        size += len(ended.result)
        if size >= CHUNK_BYTES or end == len(endings):
            yield endings[start:end]
            start, size = end, 0


def _deliver(queue: Queue, endings: list[Continuation]) -> None:
    deliveries = []
    for ended in endings:
        _, workflow_id, fails_fast = (ended.header.follow_up or {})["flow"]
        is_urgent = fails_fast and ended.status is not Status.Succeeded
        deliveries.append(Delivery(workflow_id, end_entry(ended), is_urgent))
    receipts = with_retries(queue.journals.deliver, deliveries)
    late_successes = {
        delivery.job_id
        for ended, delivery, receipt in zip(endings, deliveries, receipts, strict=True)
        if receipt.state == "failed" and ended.status is Status.Succeeded
    }
    _resume_mended(queue, late_successes)


def check_failures(reminders: Sequence[Reminder], queue: Queue) -> list[TaskDone]:
    """Resume the workflows whose steps were mended just as they failed. Blocks."""
    ids = [reminder.key.partition(" ")[2] for reminder in reminders]
    statuses = {job.id: job.status for job in with_retries(queue.inspector.fetch, ids) if job}
    _resume_mended(queue, [each for each in statuses if statuses[each] is Status.Failed])
    return [
        TaskDone(reminder.name, FAILURE_CHECK if statuses.get(job_id) is Status.Running else None)
        for reminder, job_id in zip(reminders, ids, strict=True)
    ]


def _resume_mended(queue: Queue, failed: Iterable[str]) -> None:
    if mended := [job_id for job_id in failed if _is_mended(queue, job_id)]:
        with_retries(queue.jobs.retry, mended)


def _is_mended(queue: Queue, workflow_id: str) -> bool:
    try:
        return History.read(queue, workflow_id).is_mended()
    except WorkflowError:
        return False


def _cancel_steps(task: Cancellation, manager: QueueManager) -> None:
    ids = defaultdict(list)
    for text in task.calls:
        for step_id, _, queue in Call.decode(json.loads(text)).steps():
            ids[queue].append(step_id)
    for queue in ids.keys() & manager.settings.queues.keys():
        for start in range(0, len(ids[queue]), CHUNK_SIZE):
            with_retries(manager.queue(queue).jobs.cancel, ids[queue][start : start + CHUNK_SIZE])
