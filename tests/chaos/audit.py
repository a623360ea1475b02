"""Holds what the store and the handlers recorded against the promises."""

import json
from collections import Counter, defaultdict
from itertools import accumulate

from forj import BatchCounts, Status
from forj.client.dispatch import time_of_id
from forj.core.serialization.sidecar import json_of
from forj.drivers.protocol.rules import KILLER_ERROR

MOST_GROWTH_MIB = 8
MOST_ATTEMPTS_UNDONE = 3  # a failure, its retry, and one that a stop interrupted
LIMITS = {"work:limited": 2, "work:shared": 2, "work:expiring": 1}
ONE_AT_A_TIME = ("work:unique", "work:ordered", "work:debounced")  # through their retries too
EXPIRES = 100


def audit(evidence, records, runs):
    """Yield each broken promise. `runs` counts, by id, how often a handler began."""
    for id, work in evidence.confirmed.items():
        if id not in records:
            yield f"{id} is lost"
        elif not _ended_as_planned(records[id], work):
            yield f"{id} should {work.plan}, and is {records[id]}"
    for id in records.keys() - evidence.confirmed.keys():
        if _payload_of(records[id])["number"] not in evidence.uncertain:
            yield f"{id} was never dispatched"
    yield from _audit_keys(records.values())
    yield from _audit_order(evidence, records, runs)
    yield from _audit_debounce(evidence, records, runs)
    yield from _audit_expiry(records.values())
    for batch, members in evidence.batches:
        yield from _audit_batch(batch, members, records)
    yield from _audit_chains(evidence.chains, records)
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
        if record.status not in (Status.Succeeded, Status.Failed) and not record.has_expired:
            yield f"{id} is stuck: {record}"
        attempts = _attempts_of(record)
        completed = sum(entry.outcome not in ("lost", "interrupted") for entry in attempts)
        # A failover may undo a whole attempt, and so leave no trace of it.
        undone = sum(
            fault.began * 1_000 <= record.changed_at and _born_at(record) <= fault.ended * 1_000
            for fault in failovers
        )
        if not completed <= runs[id] <= len(attempts) + undone * MOST_ATTEMPTS_UNDONE:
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


def _attempts_of(record):
    return [entry for entry in record.history if entry.outcome != "expired"]


def _audit_keys(records):
    """By the store's own times: so many leases at most on a limit's key, and one job on another."""
    spans = defaultdict(list)
    for record in records:
        name, attempts = record.header.name, _attempts_of(record)
        tenant = None if name == "work:shared" else record.header.tenant
        key = (name, tenant, _payload_of(record)["key"])
        if name in LIMITS:
            spans[LIMITS[name], key] += [(entry.started_at, entry.ended_at) for entry in attempts]
        elif name in ONE_AT_A_TIME and attempts:
            spans[1, key].append((attempts[0].started_at, record.changed_at))
    for (limit, key), held in spans.items():
        edges = sorted([*((begin, 1) for begin, _ in held), *((end, -1) for _, end in held)])
        if (most := max(accumulate(step for _, step in edges), default=0)) > limit:
            yield f"{most} jobs held the key {key} at once, where {limit} may"


def _audit_order(evidence, records, runs):
    """By the store's times, and by the order in which the handlers first wrote to the ledger."""
    places, last = {id: place for place, id in enumerate(runs)}, {}
    for id, work in evidence.confirmed.items():  # which is in the order of dispatch
        record = records.get(id)
        if record is None or record.header.name != "work:ordered" or not record.history:
            continue
        key = (record.header.tenant, work.key)
        before, last[key] = last.get(key), record
        if before is None:
            continue
        if record.history[0].started_at < before.changed_at:
            yield f"{id} was claimed before {before.id}, which was ahead of it, had ended"
        if KILLER_ERROR not in (before.error, record.error) and places[id] < places[before.id]:
            yield f"{id} began before {before.id}, which was ahead of it"


def _born_at(record):
    """A failover may undo a tick with its job, and then the tick stores that job anew."""
    is_tick = "scheduled_for" in record.header.metadata
    return time_of_id(record.id) if is_tick else record.enqueued_at


def _audit_debounce(evidence, records, runs):
    """Each handle's job ran with that payload or a later one, so each key's latest has run."""
    for id, work in evidence.edits:
        if id not in records or records[id].error == KILLER_ERROR:
            continue
        ran = _payload_of(records[id])
        # A dispatch that raised may have reached the store after a later one.
        is_covered = ran["number"] >= work.number or ran["number"] in evidence.uncertain
        if not (is_covered and ran["key"] == work.key and runs[f"ran {id} {ran['number']}"]):
            yield f"{id} was to run with the payload {work.number} or a later one, and has {ran}"


def _audit_expiry(records):
    for record in records:
        if record.header.name == "work:expiring" and record.history:
            first = record.history[0]
            waited = (
                first.ended_at if record.has_expired else first.started_at
            ) - record.enqueued_at
            if record.has_expired != (waited >= EXPIRES):
                yield f"{record.id} waited {waited} ms, and its history is {record.history}"
        elif record.has_expired:
            yield f"{record.id} has expired, and has no expiry"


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
    if then and then.error != KILLER_ERROR:
        numbers = [work.number for work in members.values()]
        if json.loads(then.result or "null") != numbers or list(batch.results(0)) != numbers:
            yield f"the batch {batch.id} should have the results {numbers}, and `then` is {then}"


def _audit_chains(chains, records):
    by_number = defaultdict(list)
    for record in records.values():
        by_number[_payload_of(record)["number"]].append(record)
    for work, handles in chains:
        jobs = by_number[work.number]
        if (not handles and not jobs) or any(job.error == KILLER_ERROR for job in jobs):
            continue
        names = sorted(job.header.name for job in jobs)
        if names != ["work:first"] * (2 if work.plan == "fail" else 1) + ["work:sync"]:
            yield f"the chain {work.number} should {work.plan}, and has the jobs {jobs}"
        if len(handles) == 2 and not handles[1].duplicate:
            yield f"the second dispatch of the chain {work.number} was no duplicate"
        due = Status.Failed if work.plan == "fail" else Status.Succeeded
        if any(handle.status() is not due for handle in handles):
            yield f"the chain {work.number} should {work.plan}, and its handle says otherwise"


def _audit_cut_batches(numbers, records):
    fired = defaultdict(list)
    for id, record in records.items():
        if id.endswith(("-then", "-on-failure")):
            fired[_payload_of(record)["number"]].append(id.partition("-")[2])
    for number in numbers:
        if fired[number] != ["on-failure"]:
            yield f"the batch of the killed producer {number} fired {fired[number]}"


def _ended_as_planned(record, work):
    if record.error == KILLER_ERROR or record.has_expired:
        return True
    if record.header.name == "work:debounced":  # `_audit_debounce` says which payload is due
        work = type(work)(**_payload_of(record))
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
        f"{len(evidence.confirmed):,} jobs confirmed, {len(evidence.batches):,} batches, "
        f"{len(evidence.chains):,} chains, {len(evidence.edits):,} debounced dispatches\n"
        f"  faults: {dict(sorted(faults.items()))}\n"
        f"  ended: {dict(statuses)}; ran again after a fault: {repeated:,}\n"
        f"  one worker's memory: {evidence.memory[-1]:.1f} MiB, {memory_growth(evidence):+.1f}"
    )
