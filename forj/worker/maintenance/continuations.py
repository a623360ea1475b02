"""Carries out continuations: tells chains and batches that their jobs have ended.

A worker may die halfway, and another then does it again, so doing it twice changes nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from forj.client.kinds import JobKind
from forj.client.workflows.batch_members import member_in
from forj.client.workflows.batch_record import BatchRecord
from forj.client.workflows.chain_record import (
    ChainPlan,
    ChainState,
    Change,
    check_chains,
    plan_in,
    update_chains,
)
from forj.client.workflows.chains import next_step
from forj.client.workflows.follow_ups import decode_follow_up, release, send_once
from forj.core.errors import ForjError
from forj.core.records import Header, Status, decode_header
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.tasks import Continuation, Reminder, TaskDone
from forj.queues.batch_states import Ending
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries
from forj.queues.workflow_records import CHAINS
from forj.worker.maintenance.dispatch_hooks import announce_in_worker

_Batch = tuple[str, str]  # its home and its key


class SentStep(NamedTuple):
    queue: str
    id: str


def continue_workflows(
    continuations: list[Continuation], manager: QueueManager, kind_named: Callable[[str], JobKind]
) -> tuple[dict[str, Exception], dict[str, SentStep]]:
    """Send chains' next steps, and record the endings of batches' members. Blocks.

    Returns the failures and the steps that were sent, both by the continuation's name. Once the
    store has cleared a continuation, give its step to `release_all`.
    """
    work = _Round(manager, kind_named)
    for ended in continuations:
        try:
            work.add(ended)
        except Exception as error:  # such as a job that only a newer build knows
            work.failures[ended.name] = error
    work.send_steps()
    work.update_chains()
    work.update_batches()
    return work.failures, work.sent


class _Round:
    """Continuations, grouped by queue and by batch, so that each of those takes one write."""

    def __init__(self, manager: QueueManager, kind_named: Callable[[str], JobKind]) -> None:
        self.failures: dict[str, Exception] = {}
        self.sent: dict[str, SentStep] = {}
        self._manager = manager
        self._kind_named = kind_named
        # The inner keys are the continuations' names.
        self._steps: dict[str, dict[str, NewJob]] = defaultdict(dict)  # by queue
        self._endings: dict[_Batch, dict[str, Ending]] = defaultdict(dict)
        self._going_on: dict[_Batch, list[str]] = defaultdict(list)  # members that are chains
        self._chains: dict[str, list[tuple[ChainPlan, Continuation]]] = defaultdict(list)  # by home
        self._stored_ids: set[str] = set()  # of the steps that nobody had sent before
        self._cancelled: dict[_Batch, bool] = {}

    def add(self, ended: Continuation) -> None:
        follow_up, status = ended.header.follow_up or {}, ended.status
        goes_on = status is Status.Succeeded and "chain" in follow_up
        if "batch" in follow_up:
            home, key = follow_up["batch"][:2]  # format 1 has the member's number after them
            if goes_on and self._is_cancelled((home, key)):
                goes_on, status = False, Status.Cancelled
            if not goes_on:
                ending = Ending(member_in(key, ended.name), status, ended.header.name, ended.result)
                self._endings[home, key][ended.name] = ending
                return
            self._going_on[home, key].append(ended.name)
        if following := next_step(ended, self._kind_named):
            kind, job = following
            self._steps[kind.spec.queue][ended.name] = _following(ended.header, kind, job)
        elif status is Status.Cancelled and follow_up.get("chain"):
            # Cancelling a chain sends a placeholder for its next step. Release that too.
            job_id, header, *_ = follow_up["chain"][0]
            name = decode_header(header.encode()).name
            if spec := self._manager.settings.app.jobs_by_name.get(name):
                self.sent[ended.name] = SentStep(spec.queue, job_id)
        if plan := plan_in(follow_up):
            self._chains[plan.home].append((plan, ended))

    def send_steps(self) -> None:
        for queue, jobs in self._steps.items():
            with self._failing(jobs):
                self._stored_ids.update(send_once(self._manager.queue(queue), list(jobs.values())))
                self.sent |= {name: SentStep(queue, job.id) for name, job in jobs.items()}
        # A batch that was cancelled since `add` looked has missed the steps that were just sent.
        self._cancelled.clear()
        for batch, names in self._going_on.items():
            with self._failing(names):
                for name in names if self._is_cancelled(batch) else ():
                    if step := self.sent.get(name):
                        with_retries(self._manager.queue(step.queue).jobs.cancel, [step.id])

    def update_chains(self) -> None:
        for home, all_ended in self._chains.items():
            chains = [(plan, ended) for plan, ended in all_ended if ended.name not in self.failures]
            states = {}
            with self._failing([ended.name for _, ended in chains]):
                states = update_chains(self._manager, home, [self._change(*c) for c in chains])
            for plan, ended in chains if states else ():
                state = states[plan.key]
                is_stopped = state.status is Status.Cancelled or ended.status != Status.Succeeded
                if is_stopped and "on_failure" in (ended.header.follow_up or {}):
                    with self._failing([ended.name]):
                        self._send_on_failure(state, ended.header)

    def update_batches(self) -> None:
        for batch, endings in self._endings.items():
            with self._failing(endings):
                BatchRecord(self._manager, *batch).record(list(endings.values()))

    def _change(self, plan: ChainPlan, ended: Continuation) -> Change:
        step = _step_number(plan, ended.header)
        has_sent_next = plan.job_id(step + 1) in self._stored_ids
        return plan, lambda state: state.after(step, ended.status, has_sent_next)

    def _send_on_failure(self, state: ChainState, header: Header) -> None:
        """The record keeps it from being sent again when a retried step fails again."""
        plan, stored = state.plan, (header.follow_up or {})["on_failure"]
        metadata = {"chain_id": plan.id, "failed_job_id": plan.job_id(state.step)}
        queue_name, job = decode_follow_up(stored, f"{plan.key}-on-failure", metadata)
        queue = self._manager.queue(queue_name)
        if not state.has_sent_on_failure:
            job = job._replace(header=replace(job.header, trace=header.trace))
            send_once(queue, [_following(header, self._kind_named(job.header.name), job)])
            mark = partial(replace, has_sent_on_failure=True)
            update_chains(self._manager, plan.home, [(plan, mark)])
        release(queue, [job.id])

    def _is_cancelled(self, batch: _Batch) -> bool:
        if batch not in self._cancelled:
            state = BatchRecord(self._manager, *batch).state()
            self._cancelled[batch] = state is not None and state.is_cancelled
        return self._cancelled[batch]

    @contextmanager
    def _failing(self, names: Iterable[str]) -> Iterator[None]:
        """If the block fails, these continuations are tried again, so their steps stay marked."""
        try:
            yield
        except ForjError as error:
            for name in names:
                self.failures[name] = error
                self.sent.pop(name, None)


def _step_number(plan: ChainPlan, header: Header) -> int:
    return len(plan.names) - len((header.follow_up or {}).get("chain", ()))


def _following(previous: Header, kind: JobKind, job: NewJob) -> NewJob:
    """Every step of a chain has the parent that the first one has."""
    header = replace(job.header, parent_id=previous.parent_id, parent_queue=previous.parent_queue)
    return announce_in_worker(kind, job._replace(header=header), previous.metadata)


def release_all(steps: Iterable[SentStep], manager: QueueManager) -> None:
    """Let the "sent" entries of these steps expire: see `follow_ups`. Blocks."""
    ids = defaultdict(list)
    for step in steps:
        ids[step.queue].append(step.id)
    for queue, job_ids in ids.items():
        with suppress(ForjError):  # then the entries merely stay for longer
            release(manager.queue(queue), job_ids)


def check_records(reminders: list[Reminder], manager: QueueManager, home: Queue) -> list[TaskDone]:
    """Look after the chains' and batches' records that these reminders are for. Blocks."""
    keys = {reminder: reminder.key.rpartition("/")[2] for reminder in reminders}
    chains = [key for reminder, key in keys.items() if reminder.key.startswith(CHAINS.prefix)]
    again = check_chains(manager, home, chains) if chains else {}
    done = []
    for reminder, key in keys.items():
        if reminder.key.startswith(CHAINS.prefix):
            done.append(TaskDone(reminder.name, again.get(key)))
        else:
            done.append(TaskDone(reminder.name, BatchRecord(manager, home.name, key).check()))
    return done
