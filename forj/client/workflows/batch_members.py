"""The jobs of a batch's members. Every function blocks.

Member n is the job `<key>-<n>`. If it is a chain, its step k after that is `<key>-<n>-<k>`.
"""

import re
from collections.abc import Iterable
from itertools import islice

from forj.client.workflows.batch_record import BatchRecord
from forj.client.workflows.chain_record import step_id
from forj.core.records import JobRecord, Status
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.queues.batch_states import BatchState
from forj.queues.manager import Queue
from forj.queues.store import with_retries

_DIGITS = re.compile("[0-9]+")


def member_id(batch_key: str, member: int) -> str:
    return f"{batch_key}-{member}"


def member_in(batch_key: str, text: str) -> int:
    """The number of the member whose job's id is in this text, such as a continuation's name."""
    (digits, *_) = _DIGITS.findall(text.partition(batch_key)[2])
    return int(digits)


def member_jobs(
    record: BatchRecord, state: BatchState, members: Iterable[int]
) -> dict[int, tuple[str, JobRecord]]:
    """Each member's queue and job, if it is stored; for a chain, those of its furthest step."""
    ids = {job_id: n for n in members for job_id in member_job_ids(record, state, n)}
    stored = {}
    for queue in _queues(record, state) if ids else ():
        for job in filter(None, with_retries(queue.inspector.fetch, list(ids))):
            stored[job.id] = queue.name, job
    return {member: stored[job_id] for job_id, member in ids.items() if job_id in stored}


def member_errors(record: BatchRecord, state: BatchState, limit: int) -> dict[str, str]:
    """Why each of the first members that ended without success did, by its job's id."""
    members = list(islice(state.members("failed", "cancelled"), limit))
    jobs, errors = member_jobs(record, state, members), {}
    for member in members:
        _, job = jobs.get(member, (None, None))
        job_id = job.id if job else member_id(record.key, member)
        if state.status_of(member) == "cancelled" and not (job and job.has_expired):
            errors[job_id] = "it was cancelled"
        elif job is None or job.status is Status.Succeeded:
            errors[job_id] = "it is no longer stored"
        else:
            errors[job_id] = job.error or "no error was recorded"
    return errors


def cancel_members(record: BatchRecord, state: BatchState) -> None:
    """Cancel the pending members' jobs. A worker stops a chain that is between two steps."""
    ids = (job_id for n in state.members("pending") for job_id in member_job_ids(record, state, n))
    while chunk := list(islice(ids, CHUNK_SIZE)):
        for queue in _queues(record, state):
            with_retries(queue.jobs.cancel, chunk)


def member_job_ids(record: BatchRecord, state: BatchState, member: int) -> list[str]:
    """Those that it may have: a chain has one for each step."""
    first = member_id(record.key, member)
    return [step_id(first, number) for number in range(1, state.outline.longest_chain + 1)]


def _queues(record: BatchRecord, state: BatchState) -> list[Queue]:
    """Format 1 does not say where the members are."""
    known = state.outline.queues
    return [queue for queue in record.manager.queues() if not known or queue.name in known]
