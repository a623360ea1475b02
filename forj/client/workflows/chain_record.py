"""A chain's record: how far it has come, so that it can be listed, and found by its id.

Nothing waits on it: each step's header carries all that the chain needs in order to go on, and all
that the record is made from. So whoever finds no record makes it, and a chain that was dispatched
in an application's transaction gets one when its first step ends.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from forj.core.records import JobRecord, Status, compact_json, decode_header
from forj.drivers.protocol.kv import Swap
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries
from forj.queues.workflow_records import CHAINS, first_found, next_check_in, retention


def step_id(key: str, number: int) -> str:
    return key if number == 1 else f"{key}-{number}"


def first_id_for(chosen_id: str) -> str:
    """The same in every process, so that the store itself refuses a second first step."""
    return hashlib.sha256(f"chain/{chosen_id}".encode()).hexdigest()[:32]


class ChainPlan(NamedTuple):
    """What is fixed at a chain's dispatch."""

    key: str
    home: str  # the first step's queue
    names: Sequence[str]  # of the steps' jobs
    chosen_id: str | None = None
    tenant: str | None = None  # of the first step

    @property
    def id(self) -> str:
        return self.chosen_id or self.key

    def job_id(self, number: int) -> str:
        if number == 1 and self.chosen_id is not None:
            return first_id_for(self.chosen_id)
        return step_id(self.key, number)


@dataclass(frozen=True)
class ChainState:
    """The value of a chain's key-value entry."""

    plan: ChainPlan
    created_at: int
    changed_at: int
    step: int = 1  # the number of the furthest one
    status: Status = Status.Running  # also while that step waits
    is_cancelled: bool = False
    has_sent_on_failure: bool = False

    def after(self, step: int, status: Status, has_sent_next: bool) -> "ChainState":
        """The state once this step has ended. An ending that is repeated changes nothing."""
        if step < self.step or self.status is Status.Succeeded:
            return self
        if status is not Status.Succeeded or step == len(self.plan.names):
            return replace(self, step=step, status=status)
        # Cancelling takes the next step's id with a placeholder, whose end nobody hears of.
        is_stopped = self.is_cancelled and not has_sent_next
        return replace(
            self, step=step + 1, status=Status.Cancelled if is_stopped else Status.Running
        )

    def encode(self) -> str:
        return compact_json(vars(self))

    @classmethod
    def decode(cls, text: str) -> "ChainState":
        stored = json.loads(text)
        stored |= {"plan": ChainPlan(*stored["plan"]), "status": Status(stored["status"])}
        # A newer forj may have added keys, which are ignored.
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})


Change = tuple[ChainPlan, Callable[[ChainState], ChainState]]


def update_chains(
    manager: QueueManager, home: str, changes: Sequence[Change]
) -> dict[str, ChainState]:
    """Make or change records of one home, in one write. Returns the states by key. Blocks."""
    queue = manager.queue(home)
    plans = {plan.key: plan for plan, _ in changes}
    entries = [CHAINS.prefix + key for key in plans]
    entries += [CHAINS.id_entry(plan.id) for plan in plans.values() if plan.chosen_id is not None]
    remind_in = next_check_in(0, retention(manager, queue))
    while True:
        values, now = with_retries(queue.kv.get_many, entries)
        stored = dict(zip(entries, values, strict=True))
        states = {}
        for key, plan in plans.items():
            text = stored[CHAINS.prefix + key]
            states[key] = ChainState(plan, now, now) if text is None else ChainState.decode(text)
        before = dict(states)
        for plan, change in changes:
            states[plan.key] = change(states[plan.key])

        swaps = []
        for key, state in states.items():
            text, id_entry = stored[CHAINS.prefix + key], CHAINS.id_entry(state.plan.id)
            if text is not None and state == before[key]:
                continue
            new = replace(state, changed_at=now).encode()
            is_due_a_check = text is None or state.status is not Status.Running
            swaps.append(Swap(CHAINS.prefix + key, text, new, 0, is_due_a_check * remind_in))
            if state.plan.chosen_id is not None and stored[id_entry] is None:
                stored[id_entry] = key
                swaps.append(Swap(id_entry, None, key))
        if not swaps or with_retries(queue.kv.swap_many, swaps) is not None:
            return states


def read_chain(queue: Queue, id: str) -> ChainState | None:
    """The record with this chosen id or key, if this queue is its home. Blocks."""
    text = with_retries(queue.kv.get, CHAINS.prefix + CHAINS.key_of(queue, id)).value
    return None if text is None else ChainState.decode(text)


def plan_in(follow_up: Mapping[str, Any] | None) -> ChainPlan | None:
    """A chain in a batch has none, and nor has one of format 1."""
    return ChainPlan(*follow_up["plan"]) if follow_up and "plan" in follow_up else None


def find_chain(
    manager: QueueManager, id: str, queues: Sequence[Queue] | None = None
) -> ChainPlan | None:
    """By its record; or, if it has none yet, by its first step. Blocks."""

    def look(queue: Queue) -> ChainPlan | None:
        if state := read_chain(queue, id):
            return state.plan
        for job in filter(None, with_retries(queue.inspector.fetch, [first_id_for(id), id])):
            follow_up = job.header.follow_up or {}
            if (plan := plan_in(follow_up)) and plan.id == id:
                return plan
            if follow_up.keys() == {"chain"} and follow_up["chain"][0][0] == step_id(id, 2):
                later = [decode_header(step[1].encode()).name for step in follow_up["chain"]]
                return ChainPlan(id, queue.name, [job.header.name, *later])
        return None

    return first_found(manager.queues() if queues is None else queues, look)


def furthest_jobs(
    manager: QueueManager, states: Sequence[ChainState]
) -> dict[str, tuple[str, JobRecord]]:
    """By each chain's key: the queue and the job of its furthest step, if it is stored. Blocks."""
    wanted: dict[str, dict[str, str]] = {}  # by queue, and then by the job's id
    for state in states:
        if spec := manager.settings.app.jobs_by_name.get(state.plan.names[state.step - 1]):
            wanted.setdefault(spec.queue, {})[state.plan.job_id(state.step)] = state.plan.key
    found = {}
    for name, keys in wanted.items():
        for job in filter(None, with_retries(manager.queue(name).inspector.fetch, list(keys))):
            found[keys[job.id]] = name, job
    return found


def check_chains(manager: QueueManager, home: Queue, keys: Sequence[str]) -> dict[str, int]:
    """Remove the records that retention is done with. Blocks.

    A chain that has ended stays while the step that ended it does. One with a chosen id also stays
    for its home's retention. Returns, for those that stay, in how many milliseconds to check again.
    """
    values, now = with_retries(home.kv.get_many, [CHAINS.prefix + key for key in keys])
    texts = {key: text for key, text in zip(keys, values, strict=True) if text is not None}
    states = {key: ChainState.decode(text) for key, text in texts.items()}
    ended = [state for state in states.values() if state.status is not Status.Running]
    stored, kept_for = furthest_jobs(manager, ended), retention(manager, home)
    again = {key: next_check_in(now - state.changed_at, kept_for) for key, state in states.items()}
    doomed = []
    for state in ended:
        left = state.changed_at + kept_for - now
        if state.plan.chosen_id is not None and left > 0:
            again[state.plan.key] = left
        elif state.plan.key not in stored:
            doomed.append(state.plan)
    swaps = [Swap(CHAINS.prefix + plan.key, texts[plan.key], None) for plan in doomed]
    owners = {CHAINS.id_entry(plan.id): plan.key for plan in doomed if plan.chosen_id is not None}
    holders = with_retries(home.kv.get_many, list(owners)).values if owners else []
    for (entry, key), holder in zip(owners.items(), holders, strict=True):
        if holder == key:
            swaps.append(Swap(entry, key, None))
    if swaps and with_retries(home.kv.swap_many, swaps) is not None:
        for plan in doomed:
            del again[plan.key]
    return again
