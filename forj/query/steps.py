"""What a query reads from workflows' journals: the table `steps`, and why a workflow waits."""

from collections.abc import Iterator
from typing import Any

from forj.core.errors import WorkflowError
from forj.core.records import ENDED_STATES, decode_header
from forj.query.jobs import ScannedJob, StoreReader
from forj.query.scans import Scan
from forj.queues.journals.timeline import Member, Standing, Timeline, reason_for

Values = dict[str, Any]

_NO_JOB = dict.fromkeys(("member", "job_id", "job_name", "job_task_group"))


def steps(reader: StoreReader, scans: list[Scan]) -> Iterator[Values]:
    """A row for each step, each member of a gather included, and for each other call."""
    for job in reader.jobs(scans, ("header", "history")):
        queue, _, row, _ = job
        name = decode_header(row.header).name
        # Its history also tells of a workflow that this build no longer has.
        is_workflow = reader.is_workflow(name) or ',"suspended",' in (row.history or "")
        if not is_workflow or reader.tenant not in (None, row.tenant):
            continue
        if timeline := _timeline(reader, job):
            place = {
                "shard_id": queue.physical_name,
                "task_group": queue.name,
                "tenant": row.tenant,
            }
            workflow = place | {"workflow_id": row.id, "workflow_name": name}
            yield from (workflow | step for step in _rows(timeline))


def suspension_columns(reader: StoreReader, job: ScannedJob) -> Values:
    """For `tasks`: the latest of the calls that a suspended workflow waits for."""
    timeline = _timeline(reader, job)
    if timeline is None or not (calls := timeline.awaited()):
        return {"wait_reason": "workflow", "wait_key": None, "ahead_id": None}
    ahead = next((member.id for member in timeline.pending_members(calls[0])), None)
    return {"wait_reason": reason_for(calls[0]), "wait_key": calls[0].name, "ahead_id": ahead}


def _timeline(reader: StoreReader, job: ScannedJob) -> Timeline | None:
    reader.check()
    ended_at = job.row.changed_at if job.row.state in ENDED_STATES else None
    try:
        return Timeline(job.queue, job.row.id, ended_at)
    except WorkflowError:  # it is being removed, or is damaged, which `job:show` says
        return None


def _rows(timeline: Timeline) -> Iterator[Values]:
    for position, call in enumerate(timeline.calls, 1):
        shared = {
            "position": position,
            "kind": call.kind,
            "name": call.name,
            "key": call.key,
            "started_at_ms": timeline.started_at(call),
            "due_at_ms": timeline.history.deadline(call),
        }
        for member in timeline.members(call):
            yield shared | _job(member, is_gathered=call.kind == "gather")
        if not call.jobs:
            yield shared | _NO_JOB | _standing(timeline.standing(call))


def _job(member: Member, *, is_gathered: bool) -> Values:
    return _standing(member.standing) | {
        "member": member.number if is_gathered else None,
        "job_id": member.id,
        "job_name": member.name,
        "job_task_group": member.queue,
    }


def _standing(standing: Standing) -> Values:
    return {"status": standing.status, "ended_at_ms": standing.ended_at, "error": standing.error}
