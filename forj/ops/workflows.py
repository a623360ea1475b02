"""The chain or the batch that a job is part of."""

import re
from dataclasses import asdict
from functools import partial
from typing import Any

from forj.client.chains import MAX_CHAIN_LENGTH, step_id
from forj.client.tally import Tally
from forj.core.records import JobRecord, decode_header
from forj.ops.jobs import find_job
from forj.ops.survey import survey
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import patiently

MOST_MEMBERS = 10  # of a batch's first, and as many of its failed

# A chain's last step and a batch's follow-ups carry no mark but their ids.
_STEP_ID = re.compile(r"([0-9a-f]{32})(?:-(\d{1,9}|then|on-failure))?")


def workflow_of(manager: QueueManager, job_id: str, queue_name: str) -> dict[str, Any] | None:
    """A step's `status` is None if it is not stored: not yet, or no longer."""
    if not (match := _STEP_ID.fullmatch(job_id)):
        return None
    record, (workflow_id, place) = find_job(manager, job_id, queue_name)[1], match.groups()
    follow_up = record.header.follow_up or {}
    if "batch" in follow_up or place in ("then", "on-failure"):
        return _batch(manager, workflow_id, job_id)
    return _chain(manager, workflow_id, int(place or 1), record) if place or follow_up else None


def batch_of(manager: QueueManager, job_id: str, queue_name: str) -> dict[str, Any] | None:
    """The id and the counts of the batch that a job is part of, while that is stored."""
    workflow = workflow_of(manager, job_id, queue_name)
    if workflow is None or not workflow.get("counts"):
        return None
    return {"id": workflow["id"], **workflow["counts"]}


def _chain(
    manager: QueueManager, chain_id: str, number: int, record: JobRecord
) -> dict[str, Any] | None:
    earlier = [step_id(chain_id, each) for each in range(1, min(number, MAX_CHAIN_LENGTH))]
    stored, _ = _find(manager, earlier)
    names: dict[str, str | None] = dict.fromkeys([*earlier, record.id])
    planned = {
        later_id: decode_header(header.encode()).name
        for known in (*(found for _, found in stored.values()), record)
        for later_id, header, *_ in (known.header.follow_up or {}).get("chain", ())
    }
    if not planned:
        return None
    return {"kind": "chain", "id": chain_id, **_steps(manager, names | planned)}


def _batch(manager: QueueManager, batch_id: str, job_id: str) -> dict[str, Any]:
    def read(queue: Queue) -> tuple[dict[str, Any], list[int]] | None:
        tally = Tally(manager, queue.name, batch_id)
        counts = tally.counts()
        return None if counts is None else (asdict(counts), tally.failed_members(MOST_MEMBERS))

    tallies = survey(manager.queues(), read).found.values()
    counts, failed = next(filter(None, tallies), (None, []))
    places = [*sorted({*range(1, MOST_MEMBERS + 1), *failed}), "then", "on-failure"]
    found = _steps(manager, dict.fromkeys([*(f"{batch_id}-{place}" for place in places), job_id]))
    found["steps"] = [step for step in found["steps"] if step["status"]]
    return {"kind": "batch", "id": batch_id, "counts": counts, **found}


def _steps(manager: QueueManager, names: dict[str, str | None]) -> dict[str, Any]:
    stored, unreachable = _find(manager, list(names))
    steps = []
    for job_id, name in names.items():
        queue, record = stored.get(job_id, (None, None))
        steps.append(
            {
                "id": job_id,
                "place": job_id.partition("-")[2] or "1",
                "name": record.header.name if record else name,
                "queue": queue,
                "status": record and record.status.value,
            }
        )
    return {"steps": steps, "unreachable": unreachable}


def _find(
    manager: QueueManager, ids: list[str]
) -> tuple[dict[str, tuple[str, JobRecord]], dict[str, str]]:
    def fetch(queue: Queue) -> list[JobRecord | None]:
        return patiently(partial(queue.store.driver.fetch, queue.physical_name, ids))

    found, unreachable = survey(manager.queues() if ids else [], fetch)
    stored = {r.id: (name, r) for name, records in found.items() for r in records if r}
    return stored, unreachable
