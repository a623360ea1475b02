"""One chain or batch, for operators: its steps or members, and the one that a job is part of.

A step whose job was not found has no `status`, and its `absence` says why: it is "not dispatched",
"no longer stored", or "unknown" because a store that may have it cannot be reached.

Nothing here returns a payload or a result, so there is no secret to mask.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, get_args

from forj.client.workflows.batch_members import cancel_members, member_id, member_job_ids
from forj.client.workflows.batch_record import BatchRecord, find_batch
from forj.client.workflows.chain_record import (
    ChainPlan,
    ChainState,
    find_chain,
    plan_in,
    read_chain,
    step_id,
)
from forj.client.workflows.chains import MAX_CHAIN_LENGTH
from forj.core.bounds import check_count, check_key
from forj.core.errors import ForjError, InvalidOption, JobNotFound, QueueUnavailable
from forj.core.quoting import quoted
from forj.core.records import ENDED_STATUSES, JobRecord, Status, decode_header, timestamp
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.ops.jobs import find_job
from forj.ops.reading import ask_each
from forj.queues.batch_states import BatchState, MemberStatus
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries

MOST_MEMBERS = 10  # that a job's page shows of its batch

# Only its id shows that a follow-up, or the last step of a chain of format 1, is part of anything.
_STEP_ID = re.compile(r"([0-9a-f]{32})(?:-(\d{1,9}|then|on-failure))?(?:-\d{1,3})?")


def show_chain(manager: QueueManager, id: str, queue_name: str | None = None) -> dict[str, Any]:
    """A chain and its steps, by its id or its key."""
    queues = manager.queues(queue_name)
    with _naming_outage("chain", id):
        plan = find_chain(manager, check_key(id, "id"), queues)
    if plan is None:
        raise JobNotFound(_missing("chain", id, queues))
    return _planned_chain(manager, plan)


def show_batch(
    manager: QueueManager,
    id: str,
    status: str | None = None,
    after: int = 0,
    limit: int = 50,
    queue_name: str | None = None,
) -> dict[str, Any]:
    """A batch by its id or its key, its follow-ups, and a page of its members.

    `status` keeps the members that are "succeeded", "failed", "cancelled" or "pending". `next` is
    the `after` of the next page, or None. A member that is a chain shows its furthest step.
    """
    statuses = [each for each in get_args(MemberStatus) if status is None or status.lower() == each]
    if not statuses:
        choices = ", ".join(get_args(MemberStatus))
        raise InvalidOption(f"a member's status is one of {choices}; not {quoted(status)}")
    after, limit = check_count(after, "after", 0, 2**40), check_count(limit, "limit", 1, CHUNK_SIZE)
    record, state = _find_batch(manager, id, queue_name)
    numbers = list(islice(state.members(*statuses, after=after), limit + 1))
    ids = {number: member_job_ids(record, state, number) for number in numbers[:limit]}
    roles = {role: f"{record.key}-{role}" for role in ("then", "on-failure")}
    stored, unreachable = _find(manager, [*chain(*ids.values()), *roles.values()])
    is_unsure = any(not state.outline.queues or n in state.outline.queues for n in unreachable)
    members = []
    for number, job_ids in ids.items():
        outcome = state.status_of(number)
        furthest = next((stored[each] for each in reversed(job_ids) if each in stored), None)
        absence = "unknown" if is_unsure else "no longer stored"
        if is_unsure and furthest and furthest[1].status is Status.Succeeded and len(job_ids) > 1:
            furthest = None  # a later step of its chain may be where nobody can look
        member = _step(job_ids[0], str(number), None, furthest, absence)
        members.append(member | {"outcome": outcome})
    follow_ups = [
        _step(job_id, role, None, stored.get(job_id), "not dispatched")
        for role, job_id in roles.items()
        if job_id in stored or role in state.unsent
    ]
    return describe_batch(record.key, record.home.name, state) | {
        "members": members,
        "next": numbers[limit - 1] if len(numbers) > limit else None,
        "follow_ups": follow_ups,
        "unreachable": unreachable,
    }


def count_pending(manager: QueueManager, id: str, queue_name: str | None = None) -> int:
    return _find_batch(manager, id, queue_name)[1].counts.pending


def cancel_batch(manager: QueueManager, id: str, queue_name: str | None = None) -> int:
    """Returns how many members had not ended. It may be repeated, as after an outage."""
    record, _ = _find_batch(manager, id, queue_name)
    state = record.mark_cancelled()
    if state is None or not state.is_cancelled:
        raise ForjError(f"the batch {id!r} cannot be cancelled: all of its members have ended")
    cancel_members(record, state)
    return state.counts.pending


def kind_with_id(manager: QueueManager, id: str, queues: Sequence[Queue]) -> str | None:
    """Whether a "batch", or else a "chain", in these queues has this id."""
    if find_batch(manager, check_key(id, "id"), queues):
        return "batch"
    return "chain" if find_chain(manager, id, queues) else None


def workflow_of(manager: QueueManager, job_id: str, queue_name: str) -> dict[str, Any] | None:
    """The chain or the batch of a job. A step's `status` is None if it is not stored."""
    match = _STEP_ID.fullmatch(job_id)
    if not match:
        return None
    job, (key, place) = find_job(manager, job_id, queue_name)[1], match.groups()
    follow_up = job.header.follow_up or {}
    if plan := plan_in(follow_up):
        return _planned_chain(manager, plan)
    if place and place != "then" and not follow_up:  # a chain's `on_failure`, or its placeholder
        states, _ = ask_each(manager.queues(), lambda queue: read_chain(queue, key))
        for state in filter(None, states.values()):
            return _planned_chain(manager, state.plan)
    if "batch" in follow_up or place in ("then", "on-failure"):
        return _batch(manager, key, job_id)
    return _older_chain(manager, key, int(place or 1), job) if place or follow_up else None


def batch_of(manager: QueueManager, job_id: str, queue_name: str) -> dict[str, Any] | None:
    """The id and the counts of the batch that a job is part of, while that is stored."""
    workflow = workflow_of(manager, job_id, queue_name)
    if workflow is None or not workflow.get("counts"):
        return None
    return {"id": workflow["id"], **workflow["counts"]}


def chain_of(manager: QueueManager, job_id: str, queue_name: str) -> dict[str, Any] | None:
    """The id of the chain that a job is part of, its place there, and the chain's length."""
    workflow = workflow_of(manager, job_id, queue_name)
    if workflow is None or workflow["kind"] != "chain":
        return None
    places = {step["id"]: step["place"] for step in workflow["steps"]}
    length = sum(place.isdigit() for place in places.values())
    return {"id": workflow["id"], "place": places.get(job_id), "steps": length}


def describe_batch(key: str, home: str, state: BatchState) -> dict[str, Any]:
    return {
        "kind": "batch",
        "id": state.chosen_id or key,
        "key": key,
        "queue": home,
        "name": state.outline.name,
        "tenant": state.outline.tenant,
        "status": state.status.value,
        "is_open": state.is_open,
        "is_cancelled": state.is_cancelled,
        "counts": state.shown_counts,
        "created_at": timestamp(state.created_at) if state.created_at else None,
        "changed_at": timestamp(state.changed_at) if state.changed_at else None,
    }


def _find_batch(
    manager: QueueManager, id: str, queue_name: str | None
) -> tuple[BatchRecord, BatchState]:
    queues = manager.queues(queue_name)
    with _naming_outage("batch", id):
        found = find_batch(manager, check_key(id, "id"), queues)
    if found is None:
        raise JobNotFound(_missing("batch", id, queues))
    return found


def _missing(kind: str, id: str, queues: Sequence[Queue]) -> str:
    names = ", ".join(queue.name for queue in queues)
    return f"no {kind} {id!r} in {names}: it was never dispatched, or retention has removed it"


@contextmanager
def _naming_outage(kind: str, id: str) -> Iterator[None]:
    try:
        yield
    except QueueUnavailable as error:
        raise QueueUnavailable(f"it is unknown whether there is a {kind} {id!r}: {error}") from None


def _planned_chain(manager: QueueManager, plan: ChainPlan) -> dict[str, Any]:
    places: dict[str, tuple[str, str | None]] = {
        plan.job_id(number): (str(number), name) for number, name in enumerate(plan.names, 1)
    }
    stored, unreachable = _find(manager, [*places, f"{plan.key}-on-failure"])
    is_known = plan.home in manager.settings.queues and plan.home not in unreachable
    state = read_chain(manager.queue(plan.home), plan.key) if is_known else None
    steps = _chain_steps(manager, places, stored, unreachable, state.step if state else 1)
    summary = {
        "queue": plan.home,
        "tenant": plan.tenant,
        "status": _chain_status(steps, state),
        "created_at": timestamp(state.created_at) if state else None,
        "changed_at": timestamp(state.changed_at) if state else None,
    }
    if on_failure := stored.get(f"{plan.key}-on-failure"):
        steps.append(_step("", "on-failure", None, on_failure))
    found = {"steps": steps, "unreachable": unreachable}
    return {"kind": "chain", "id": plan.id, "key": plan.key, **summary, **found}


def _chain_steps(
    manager: QueueManager,
    places: Mapping[str, tuple[str, str | None]],
    stored: Mapping[str, tuple[str, JobRecord]],
    unreachable: Collection[str],
    reached: int,
) -> list[dict[str, Any]]:
    """`places` has each step's place and name, by its id. The first `reached` were dispatched."""
    reached = max([reached, *(n for n, job_id in enumerate(places, 1) if job_id in stored)])
    steps: list[dict[str, Any]] = []
    for number, (job_id, (place, name)) in enumerate(places.items(), 1):
        spec = manager.settings.app.jobs_by_name.get(name or "")
        is_out_of_reach = spec.queue in unreachable if spec else bool(unreachable)
        absence = "no longer stored" if number <= reached else "not dispatched"
        # A step that has not succeeded is followed by none, wherever that would be.
        last = steps[reached - 1]["status"] if number > reached else None
        if is_out_of_reach and last in (None, Status.Succeeded):
            absence = "unknown"
        steps.append(_step(job_id, place, name, stored.get(job_id), absence))
    return steps


def _chain_status(steps: list[dict[str, Any]], state: ChainState | None) -> str | None:
    """Its jobs know of a retry, and of an ending, before its record does."""
    dispatched = [step for step in steps if step["absence"] != "not dispatched"]
    status = dispatched[-1]["status"]
    if status is None:
        return state.status.value if state else None
    has_ended = status in (Status.Failed, Status.Cancelled) or dispatched == steps
    return str(status) if has_ended and status in ENDED_STATUSES else Status.Running.value


def _older_chain(
    manager: QueueManager, key: str, number: int, job: JobRecord
) -> dict[str, Any] | None:
    """A chain of format 1 has no record, and each step's header names only the later ones."""
    earlier = [step_id(key, each) for each in range(1, min(number, MAX_CHAIN_LENGTH))]
    stored, _ = _find(manager, earlier)
    planned = {
        later_id: decode_header(header.encode()).name
        for known in (*(found for _, found in stored.values()), job)
        for later_id, header, *_ in (known.header.follow_up or {}).get("chain", ())
    }
    if not planned:
        return None
    names = dict.fromkeys([*earlier, job.id]) | planned
    places = {job_id: (_place(job_id), name) for job_id, name in names.items()}
    stored, unreachable = _find(manager, list(places))
    steps = _chain_steps(manager, places, stored, unreachable, number)
    return {"kind": "chain", "id": key, "key": key, "steps": steps, "unreachable": unreachable}


def _batch(manager: QueueManager, key: str, job_id: str) -> dict[str, Any]:
    """Its `steps` are this job, and the first of the members that have not succeeded."""

    def read(queue: Queue) -> BatchState | None:
        return BatchRecord(manager, queue.name, key).state()

    states, unreachable = ask_each(manager.queues(), read)
    home = next((name for name, state in states.items() if state), None)
    state = states[home] if home else None
    known = state or BatchState()
    unfinished = chain(*(known.members(each) for each in ("failed", "pending", "cancelled")))
    shown = sorted(islice(chain(unfinished, known.members("succeeded")), MOST_MEMBERS))
    ids = [
        step_id(member_id(key, member), number)
        for member in shown
        for number in range(1, known.outline.longest_chain + 1)
    ]
    ids = list(dict.fromkeys([*ids, job_id, f"{key}-then", f"{key}-on-failure"]))
    stored, _ = _find(manager, ids, unreachable)
    return {
        "kind": "batch",
        "id": known.chosen_id or key,
        "key": key,
        "queue": home,
        "counts": state.shown_counts if state else None,
        "steps": [_step(each, _place(each), None, stored[each]) for each in ids if each in stored],
        "is_partial": known.counts.total > MOST_MEMBERS,
        "unreachable": unreachable,
    }


def _place(job_id: str) -> str:
    return job_id.partition("-")[2] or "1"


def _step(
    job_id: str,
    place: str,
    name: str | None,
    stored: tuple[str, JobRecord] | None,
    absence: str | None = None,
) -> dict[str, Any]:
    queue, job = stored or (None, None)
    return {
        "id": job.id if job else job_id,
        "place": place,
        "name": job.header.name if job else name,
        "queue": queue,
        "status": job.status.value if job else None,
        "has_expired": job is not None and job.has_expired,
        "absence": None if job else absence,
        "error": job.error if job else None,
        "changed_at": timestamp(job.changed_at) if job else None,
    }


def _find(
    manager: QueueManager, ids: Sequence[str], skipped: Collection[str] = ()
) -> tuple[dict[str, tuple[str, JobRecord]], dict[str, str]]:
    def fetch(queue: Queue) -> list[JobRecord | None]:
        return with_retries(queue.inspector.fetch, ids)

    queues = [queue for queue in manager.queues() if ids and queue.name not in skipped]
    found, unreachable = ask_each(queues, fetch)
    stored = {r.id: (name, r) for name, records in found.items() for r in records if r}
    return stored, unreachable
