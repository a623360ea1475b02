"""Expediting, restarting and deleting one job. Each refuses what would leave it stranded."""

from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from forj.client.workflows.batch_record import BatchRecord
from forj.client.workflows.chain_record import plan_in, read_chain
from forj.core.durations import LONGEST, to_millis
from forj.core.errors import ForjError, JobNotFound
from forj.core.records import JobRecord, State, Status
from forj.drivers.protocol.journal import Delivery, NewEntry
from forj.ops.jobs import find_job
from forj.queues.journals.entries import stop_entry
from forj.queues.journals.history import History
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries

_IDLE = [state for state in get_args(State) if state != "running"]


def expedite_job(manager: QueueManager, job_id: str, queue_name: str | None) -> bool:
    """Make a Scheduled job due now. Returns False if it was due already."""
    queue, record = find_job(manager, job_id, queue_name)
    if record.status is Status.Scheduled and _is_placeholder(record):
        raise ForjError(f"job {job_id!r} only holds the place of a step, in a cancelled chain")
    if with_retries(queue.jobs.expedite, [job_id]):
        return True
    status = find_job(manager, job_id, queue.name)[1].status
    if status is Status.Scheduled:
        raise ForjError(
            f"job {job_id!r} is a workflow that waits for a step, a signal or a time, and would "
            "only wait again; expedite that step, or send that signal"
        )
    if status is not Status.Waiting:
        raise ForjError(f"job {job_id!r} is {status}, and only a Scheduled job can be expedited")
    return False


def restart_job(manager: QueueManager, job_id: str, queue_name: str | None) -> None:
    """Run a cancelled job now, with a fresh budget. A workflow's cancelled steps run again too."""
    queue, record = find_job(manager, job_id, queue_name)
    if record.status is not Status.Cancelled:
        fix = "; retry it instead" if record.status is Status.Failed else ""
        raise ForjError(f"job {job_id!r} is {record.status}, not Cancelled{fix}")
    if whole := _cancelled_whole(manager, record):
        raise ForjError(f"job {job_id!r} cannot be restarted, since {whole}")
    for its_queue, its_id, entry in list(_with_inner_workflows(manager, queue, record)):
        if entry:
            with_retries(its_queue.journals.deliver, [Delivery(its_id, entry, is_urgent=False)])
        if with_retries(its_queue.jobs.restart, [its_id]) == [job_id]:
            return
    if find_job(manager, job_id, queue.name)[1].status is Status.Cancelled:
        raise ForjError(f"job {job_id!r} stays cancelled, since a duplicate has its unique key")


def delete_job(manager: QueueManager, job_id: str, queue_name: str | None) -> Status:
    """Returns the status that it had. One that had not ended counts as cancelled."""
    queue, record = find_job(manager, job_id, queue_name)
    if not with_retries(queue.jobs.delete, [job_id], _IDLE):
        with suppress(JobNotFound):  # a repeated call finds that the first has done it
            find_job(manager, job_id, queue.name)
            raise ForjError(
                f"job {job_id!r} is Running; cancel it, and delete it once it has ended"
            )
    return record.status


def _is_placeholder(record: JobRecord) -> bool:
    """Cancelling a chain takes its next step's id with a job that has no payload."""
    is_never_due = record.due_at - record.enqueued_at >= to_millis(LONGEST)
    return is_never_due and record.payload == b"null" and not record.history


def _cancelled_whole(manager: QueueManager, record: JobRecord) -> str | None:
    """Why nothing would follow the job, if its chain, batch or workflow has stopped."""
    follow_up, again = record.header.follow_up or {}, "was cancelled as a whole; dispatch it again"
    if _is_placeholder(record):
        return f"its chain {again}"
    if plan := plan_in(follow_up):
        chain = read_chain(manager.queue(plan.home), plan.key)
        return f"its chain {again}" if chain and chain.is_cancelled else None
    if "batch" in follow_up:
        batch = BatchRecord(manager, *follow_up["batch"][:2]).state()
        return f"its batch {again}" if batch and batch.is_cancelled else None
    if "flow" in follow_up:
        queue_name, workflow_id, _ = follow_up["flow"]
        (workflow,) = with_retries(manager.queue(queue_name).inspector.fetch, [workflow_id])
        if workflow is None:
            return "its workflow is no longer stored"
        if workflow.status is Status.Cancelled:
            return f"its workflow was cancelled; restart that, whose id is {workflow_id!r}"
    return None


def _with_inner_workflows(
    manager: QueueManager, queue: Queue, record: JobRecord
) -> Iterator[tuple[Queue, str, NewEntry | None]]:
    """A job, after those of its cancelled steps that are workflows and so must keep their journals.

    With each comes an entry for its journal, which names the calls that were cancelled with it. It
    then runs their steps again, as it does failed ones after a retry, and never sees them fail.
    """
    history = History.read(queue, record.id)
    unsent = {stored["call"] for stored in history.unsent().values()}
    cut_short = set()
    for key, call in history.calls.items():
        if key not in unsent and history.count_unfinished(call):
            raise ForjError(
                f"the steps of the workflow {record.id!r} are still being cancelled, which takes "
                "a worker; restart it once they have ended"
            )
        answered = history.ended_at(call)
        if answered is None or answered.at < record.changed_at:  # the handler may have seen it
            continue
        for step_id, name, queue_name in call.steps():
            ending = history.ending(step_id)
            if ending is None or ending.status is not Status.Cancelled:
                continue
            cut_short.add(key)
            spec = manager.settings.app.jobs_by_name.get(name)
            if spec and spec.workflow:
                its_queue = manager.queue(queue_name)
                (inner,) = with_retries(its_queue.inspector.fetch, [step_id])
                if inner and inner.status is Status.Cancelled:
                    yield from _with_inner_workflows(manager, its_queue, inner)
    yield queue, record.id, stop_entry(sorted(cut_short | history.stopped)) if cut_short else None
