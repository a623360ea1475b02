"""Lists of workflows, chains and batches, from the newest.

No index covers their filters. So a list reads on until its page is full, or its `patience` has run
out, in seconds. Then `is_cut_short` is set. `next` is the `after` that goes on, or None at the end.
"""

import heapq
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, get_args

from forj.client.workflows.chain_record import ChainState, furthest_jobs
from forj.core.bounds import check_count, check_key
from forj.core.errors import InvalidOption, QueueUnavailable, WorkflowError
from forj.core.quoting import quoted
from forj.core.records import (
    ENDED_STATUSES,
    JobRecord,
    State,
    Status,
    decode_header,
    status_of,
    timestamp,
)
from forj.core.text import suggest
from forj.drivers.protocol.inspection import Latest
from forj.drivers.protocol.journal import Read
from forj.drivers.protocol.rules import CHUNK_SIZE, PAGE_SIZE, SUSPENDED
from forj.ops.reading import ask_each, records_of
from forj.ops.timelines import describe_suspension, read_timeline
from forj.ops.walks import Found, Walk
from forj.ops.workflows import describe_batch
from forj.queues.batch_states import BatchState
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries
from forj.queues.workflow_records import BATCHES, CHAINS, Shelf, has_had_workflows

Values = dict[str, Any]
_Record = tuple[str, str, str]  # its key, its home and its text

RECORD_STATUSES = (Status.Running, Status.Succeeded, Status.Failed, Status.Cancelled)
_LONGEST_JOURNAL = 1_000  # that is read for one row of a list


@dataclass(frozen=True)
class ListFilter:
    """None matches all. `name` is a workflow's, a chain's step's, or a batch's first member's."""

    status: str | None = None
    queue: str | None = None
    name: str | None = None
    tenant: str | None = None

    def status_among(self, choices: Sequence[Status]) -> Status | None:
        if self.status is None:
            return None
        if self.status.capitalize() not in choices:
            names = [each.value for each in choices]
            raise InvalidOption(
                f"unknown status {quoted(self.status)}; {suggest(self.status, names)}"
            )
        return Status(self.status.capitalize())


ALL = ListFilter()


def list_workflows(
    manager: QueueManager,
    after: str = "",
    limit: int = 50,
    wanted: ListFilter = ALL,
    patience: float = math.inf,
) -> Values:
    """Their jobs, from the one that changed last. A scheduled one stands by when it is due."""
    status, limit = wanted.status_among(list(Status)), _checked(limit)
    declared = {
        name: spec for name, spec in manager.settings.app.jobs_by_name.items() if spec.workflow
    }
    if wanted.name is not None:
        if wanted.name not in declared:
            hint = suggest(wanted.name, declared) if declared else "this app has none"
            raise InvalidOption(f"no workflow is named {quoted(wanted.name)}; {hint}")
        declared = {name: spec for name, spec in declared.items() if spec is declared[wanted.name]}
    homes = {spec.queue for spec in declared.values()}
    paths = [
        Latest(state)
        for state in get_args(State)
        if status in (None, status_of(state, is_due=False), status_of(state, is_due=True))
    ]
    walk = Walk(paths, ["header"], after)

    def begin(queue: Queue) -> None:
        # Other queues are left out, since each of their jobs would have to be read.
        if wanted.queue or queue.name in homes or has_had_workflows(queue):
            walk.open(queue.name, queue, paths)

    _, unreachable = ask_each(manager.queues(wanted.queue), begin)

    def keeps(found: Found) -> bool:
        _, row, now = found
        return (
            decode_header(row.header).name in declared
            and status in (None, status_of(row.state, is_due=row.due_at <= now))
            and wanted.tenant in (None, row.tenant)
        )

    page = walk.page(limit, keeps=keeps, order=lambda row: -row.changed_at, patience=patience)
    places = [(manager.queue(each.source), each) for each in page.found]
    return {
        "workflows": _describe_workflows(places),
        "next": page.cursor,
        "is_cut_short": page.is_cut_short,
        "examined": page.examined,
        "unreachable": unreachable,
    }


def list_chains(
    manager: QueueManager,
    after: str = "",
    limit: int = 50,
    wanted: ListFilter = ALL,
    patience: float = math.inf,
) -> Values:
    """`queue` is that of a chain's first step."""
    describe = partial(_describe_chains, manager)
    return _list("chains", CHAINS, describe, manager, after, limit, wanted, patience)


def list_batches(
    manager: QueueManager,
    after: str = "",
    limit: int = 50,
    wanted: ListFilter = ALL,
    patience: float = math.inf,
) -> Values:
    """`queue` is a batch's home."""
    return _list("batches", BATCHES, _describe_batches, manager, after, limit, wanted, patience)


def _list(
    noun: str,
    shelf: Shelf,
    describe: Callable[[list[_Record]], list[Values | None]],
    manager: QueueManager,
    after: str,
    limit: int,
    wanted: ListFilter,
    patience: float,
) -> Values:
    status, limit = wanted.status_among(RECORD_STATUSES), _checked(limit)
    after = after and check_key(after, "after")
    give_up_at = time.monotonic() + patience

    def begin(queue: Queue) -> Iterator[_Record]:
        records = ((key, queue.name, text) for key, text in shelf.scan(queue, after, True))
        return chain(list(islice(records, 1)), records)

    begun, unreachable = ask_each(manager.queues(wanted.queue), begin)
    records = heapq.merge(*begun.values(), reverse=True)
    kept: list[Values] = []
    following, examined = None, 0
    while following is None and (some := list(islice(records, PAGE_SIZE))):
        examined += len(some)
        kept += [
            each
            for each in filter(None, describe(some))
            if status in (None, each["status"])
            and wanted.tenant in (None, each["tenant"])
            and wanted.name in (None, *each.get("names", [each.get("name")]))
        ]
        if len(kept) > limit:
            following = kept[limit - 1]["key"]
        elif len(some) == PAGE_SIZE and time.monotonic() >= give_up_at:
            following = some[-1][0]
    return {
        noun: kept[:limit],
        "next": following,
        "is_cut_short": following is not None and len(kept) < limit,
        "examined": examined,
        "unreachable": unreachable,
    }


def _checked(limit: int) -> int:
    return check_count(limit, "limit", 1, CHUNK_SIZE)


def _describe_batches(records: list[_Record]) -> list[Values | None]:
    states = [(key, home, BatchState.decode(text)) for key, home, text in records]
    return [None if each[2].is_expired else describe_batch(*each) for each in states]


def _describe_chains(manager: QueueManager, records: list[_Record]) -> list[Values | None]:
    states = [ChainState.decode(text) for _, _, text in records]
    # A record does not hear that its failed step was retried until that step ends again.
    retried = set()
    with suppress(QueueUnavailable):  # then the record's own word stands, with its time
        failed = furthest_jobs(manager, [each for each in states if each.status is Status.Failed])
        retried = {key for key, (_, job) in failed.items() if job.status not in ENDED_STATUSES}
    return [
        {
            "id": state.plan.id,
            "key": state.plan.key,
            "queue": state.plan.home,
            "tenant": state.plan.tenant,
            "names": state.plan.names,
            "step": state.step,
            "status": (Status.Running if state.plan.key in retried else state.status).value,
            "created_at": timestamp(state.created_at),
            "changed_at": timestamp(state.changed_at),
        }
        for state in states
    ]


def _describe_workflows(places: list[tuple[Queue, Found]]) -> list[Values]:
    queues = {queue.name: queue for queue, _ in places}
    rows = {(queue.name, found.row.id): found.row for queue, found in places}
    described = []
    for (name, job_id), record in records_of(queues.values(), rows).items():
        is_suspended = record.status is Status.Scheduled and rows[name, job_id].token.startswith(
            SUSPENDED
        )
        described.append(
            {
                "id": job_id,
                "name": record.header.name,
                "queue": name,
                "tenant": record.header.tenant,
                "status": record.status.value,
                "waiting": _awaited(queues[name], record) if is_suspended else None,
                "error": record.error if record.status is Status.Failed else None,
                "created_at": timestamp(record.enqueued_at),
                "changed_at": timestamp(record.changed_at),
            }
        )
    return described


def _awaited(queue: Queue, record: JobRecord) -> str:
    (end,) = with_retries(queue.journals.read, [Read(record.id, _LONGEST_JOURNAL)])
    text = None
    if end.length <= _LONGEST_JOURNAL:
        with suppress(WorkflowError):  # its own page says so
            text = describe_suspension(read_timeline(queue, record)).get("text")
    return text or "it waits for a step, a signal or a time"
