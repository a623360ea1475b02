"""Holds what the store and the handlers recorded against the promises."""

import json
from collections import Counter, defaultdict
from itertools import accumulate

from forj import BatchCounts, Status
from forj.core.sidecar import json_of
from forj.drivers.protocol import KILLER_ERROR

MOST_GROWTH_MIB = 8
MOST_ATTEMPTS_UNDONE = 3  # a failure, its retry, and one that a stop interrupted


def audit(evidence, records, runs):
    """Yield each broken promise. `runs` counts, by id, how often a handler began."""
    for id, work in evidence.confirmed.items():
        if id not in records:
            yield f"{id} is lost"
        elif records[id].error != KILLER_ERROR and not _ended_as_planned(records[id], work):
            yield f"{id} should {work.plan}, and is {records[id]}"
    for id in records.keys() - evidence.confirmed.keys():
        if _payload_of(records[id])["number"] not in evidence.uncertain:
            yield f"{id} was never dispatched"
    yield from _audit_keys(records.values())
    for batch, members in evidence.batches:
        yield from _audit_batch(batch, members, records)
    yield from _audit_cut_batches(evidence.cut_batches, records)
    on_commit = {
        id
        for id, record in records.items()
        if "-" not in id and _payload_of(record)["number"] in evidence.cut_batches
    }
    for id in on_commit.symmetric_difference(evidence.orders):
        yield f"{id} is a job without its row, or a row without its job"
    # By the handler's own clock: the store dates a claim from the start of its transaction.
    starts = (line.split() for line in runs if line.startswith("began "))
    last_start = {id: float(when) for _, id, when in starts}
    for id, dispatched_at in evidence.duplicates:
        if last_start.get(id, 0) < dispatched_at:
            yield f"{id} absorbed a duplicate, and did not start after that"
    failovers = [fault for fault in evidence.faults if fault.kind == "failover"]
    for id, record in records.items():
        if record.status not in (Status.Succeeded, Status.Failed):
            yield f"{id} is stuck: {record}"
        completed = sum(entry.outcome not in ("lost", "interrupted") for entry in record.history)
        # A failover may undo a whole attempt, and so leave no trace of it.
        undone = sum(
            fault.began * 1_000 <= record.changed_at and record.enqueued_at <= fault.ended * 1_000
            for fault in failovers
        )
        if not completed <= runs[id] <= len(record.history) + undone * MOST_ATTEMPTS_UNDONE:
            yield f"{id} ran {runs[id]} times, and its history is {record.history}"
        for entry in record.history:
            if entry.outcome in ("lost", "interrupted") and not _was_hit(entry, evidence.faults):
                yield f"{id} was taken from a worker that no fault had hit: {entry}"
    if (growth := memory_growth(evidence)) > MOST_GROWTH_MIB:
        yield f"a worker's memory grew by {growth:.1f} MiB"
    for log in evidence.deaths:
        yield f"a worker died by itself:\n{log}"


def _payload_of(record):
    return json.loads(json_of(record.payload))


def _audit_keys(records):
    """By the store's own times: two leases at most on a limit's key, one job on a unique key."""
    spans = defaultdict(list)
    for record in records:
        key = _payload_of(record)["key"]
        if record.header.name == "work:limited":
            spans[2, key] += [(entry.started_at, entry.ended_at) for entry in record.history]
        elif record.header.name == "work:unique" and record.history:
            spans[1, key].append((record.history[0].started_at, record.changed_at))
    for (limit, key), held in spans.items():
        edges = sorted([*((begin, 1) for begin, _ in held), *((end, -1) for _, end in held)])
        if (most := max(accumulate(step for _, step in edges))) > limit:
            yield f"{most} jobs held the key {key} at once, where {limit} may"


def _audit_batch(batch, members, records):
    ended = [records[id] for id in members if id in records]
    failed = sum(record.status is Status.Failed for record in ended)
    if batch.counts() != BatchCounts(len(members), len(members) - failed, failed, 0):
        yield f"the batch {batch.id} has {failed} failed members, and says {batch.counts()}"
    then, on_failure = (records.get(f"{batch.id}-{role}") for role in ("then", "on-failure"))
    if (bool(then), bool(on_failure)) != (not failed, bool(failed)):
        yield f"the batch {batch.id} has {failed} failed members, and fired {then} and {on_failure}"
    if then and then.enqueued_at < max(record.changed_at for record in ended):
        yield f"the batch {batch.id} fired early"


def _audit_cut_batches(numbers, records):
    fired = defaultdict(list)
    for id, record in records.items():
        if id.endswith(("-then", "-on-failure")):
            fired[_payload_of(record)["number"]].append(id.partition("-")[2])
    for number in numbers:
        if fired[number] != ["on-failure"]:
            yield f"the batch of the killed producer {number} fired {fired[number]}"


def _ended_as_planned(record, work):
    if work.plan == "fail":
        return (record.status, record.attempts_spent) == (Status.Failed, 1)
    spent = 2 if work.plan == "fail once" else 1
    return (record.result, record.attempts_spent) == (str(work.number).encode(), spent)


def _was_hit(entry, faults):
    pid = int(entry.worker.split(":")[1])
    # A claim that was already on its way can land just after its worker's fault.
    began, ended = entry.started_at / 1_000 - 0.25, entry.ended_at / 1_000 + 0.001
    return any(f.pid in (pid, None) and f.began <= ended and began <= f.ended for f in faults)


def memory_growth(evidence):
    """From a fifth of the way in, when threads and caches have filled."""
    return evidence.memory[-1] - evidence.memory[len(evidence.memory) // 5]


def summary(evidence, records, runs):
    statuses = Counter(record.status.value for record in records.values())
    faults = Counter(fault.kind for fault in evidence.faults)
    repeated = sum(runs[id] > record.attempts_spent for id, record in records.items())
    return (
        f"{len(evidence.confirmed):,} jobs confirmed, {len(evidence.batches):,} batches\n"
        f"  faults: {dict(sorted(faults.items()))}\n"
        f"  ended: {dict(statuses)}; ran again after a fault: {repeated:,}\n"
        f"  one worker's memory: {evidence.memory[-1]:.1f} MiB, {memory_growth(evidence):+.1f}"
    )
