"""Random operations on each driver, against the reference model."""

import itertools
from collections import Counter
from typing import get_args

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from forj import Status
from forj.core.bounds import MAX_HISTORY
from forj.core.controls import decode_controls
from forj.core.records import Header, State, status_of
from forj.drivers.protocol.inspection import ByLabel, Everything, Failures, InState, Newest
from forj.drivers.protocol.jobs import Lease, NewJob, Retention, Settlement
from forj.drivers.protocol.rules import CHUNK_SIZE
from tests.drivers.model import ModelJob, ModelQueue
from tests.drivers.queue import AWKWARD, HOUR, QueueUnderTest
from tests.support.stores import on_every_store

IDS = list("abcdef")
TENANTS = dict(zip(IDS, [None, None, "t", "t", "t", AWKWARD], strict=True))
LABELLED = list("bcf")
HEADERS = {
    id: Header("a:b", tenant=tenant, metadata={"k": id} if id in LABELLED else {})
    for id, tenant in TENANTS.items()
}
ids = st.sampled_from(IDS)
delays = st.sampled_from([0, 0, 0, 1, HOUR])
outcomes = st.sampled_from(
    ["succeeded", "failed", "retried", "snoozed", "deferred", "interrupted", "cancelled"]
)
recent = st.integers(0, 5)  # which lease, counted back from the newest; old ones are stale
priorities = st.sampled_from([0, 50, 99])
LIMITS = {"x": 1, "y": 1, "z": 2}
controls = st.tuples(
    st.sampled_from([None, None, None, "one", "two"]),
    st.sets(st.sampled_from(list(LIMITS))),
    st.sampled_from([None, None, None, None, "slow"]),
    st.sampled_from([None, None, None, "ordered", "halting", "debounced", "expiring"]),
)


def plain(jobs):
    return [(*job, (None, (), None, None)) for *job, _ in jobs]


class Machine(RuleBasedStateMachine):
    def __init__(self, queue, clock, has_controls):
        super().__init__()
        self.clock = clock
        self.has_controls = has_controls
        self.queue, self.driver, self.model = queue, queue.driver, ModelQueue()
        self.leases = []
        self.tokens = (f"worker/{number}" for number in itertools.count())
        self.last_exchange = None
        self.owed = {}  # by priority and tenant: those that have been waiting since its last turn

    def lease(self, age):
        return self.leases[-1 - age % len(self.leases)]

    @rule(jobs=st.lists(st.tuples(ids, priorities, delays, controls), min_size=1, max_size=4))
    def push(self, jobs):
        new, twins = [], []
        for id, priority, delay, (unique, keys, rate, more) in (
            jobs if self.has_controls else plain(jobs)
        ):
            job = ModelJob(
                id, priority, Status.Waiting, unique, starts_once=rate, tenant=TENANTS[id]
            )
            job.limits = {key: LIMITS[key] for key in sorted(keys)}
            job.payload = next(self.tokens).encode()
            terms = []
            if more in ("ordered", "halting"):
                job.line, job.halts = f"o//{more}", more == "halting"
                terms.append(f"{job.line}={int(not job.halts)}")
            elif more == "debounced" and id in "de":  # whose headers are alike
                job.line, job.absorbs, job.unique, delay = "d/0/digest", True, None, 1
                terms.append(f"{job.line}=1")
            elif more == "expiring" and delay != 1:
                job.expires = True
                terms.append("x=1")
            terms += [f"c//{key}={limit}" for key, limit in job.limits.items()]
            terms += [f"u/{unique}=0"] * bool(job.unique) + [f"r/{HOUR}//{rate}=1"] * bool(rate)
            controls = decode_controls(",".join(terms))
            new.append(NewJob(id, HEADERS[id], job.payload, priority, delay, controls=controls))
            job.status = Status.Scheduled if delay == HOUR else Status.Waiting
            twins.append(self.model.push(job))
        duplicates = self.queue.jobs.push(new)
        assert {n: twin.id for n, twin in duplicates.items()} == {
            n: t for n, t in enumerate(twins) if t
        }

    @rule(
        endings=st.lists(st.tuples(recent, outcomes, delays), max_size=2),
        limit=st.integers(0, 3),
        takes_suspect=st.booleans(),
    )
    def exchange(self, endings, limit, takes_suspect):
        # A short delay would end at some moment within the exchange, which no model can know.
        settlements = [
            Settlement(*self.lease(age)[:2], outcome, delay if delay == HOUR or not limit else 0)
            for age, outcome, delay in (endings if self.leases else [])
        ]
        self.last_exchange = (settlements, next(self.tokens), limit, takes_suspect)
        self.run_exchange(*self.last_exchange, is_repeat=False)

    @precondition(lambda self: self.last_exchange)
    @rule()
    def repeat_the_last_exchange(self):
        self.run_exchange(*self.last_exchange, is_repeat=True)

    def run_exchange(self, settlements, token, limit, takes_suspect, is_repeat):
        model = self.model
        refused = [s.id for s in settlements if not model.settle(*s[:3], s.delay == HOUR)]
        taken = [job for job in model.jobs.values() if job.token == token]
        for job in taken:
            job.has_expired = False
        lost, expired = model.take_back(), model.expire()

        result = self.queue.exchange(
            settlements, limit, token=token, takes_suspect=takes_suspect, is_repeat=is_repeat
        )
        assert (result.refused, set(result.lost), set(result.expired)) == (refused, lost, expired)
        claimed = sorted(taken, key=lambda job: job.priority) or self.check_claim(
            result.claimed, token, limit, takes_suspect
        )
        assert [(job.id, job.attempt, job.is_suspect) for job in result.claimed] == [
            (job.id, job.spent + 1, job.losses >= 2) for job in claimed
        ]
        self.leases += [Lease(job.id, token) for job in claimed]

    def check_claim(self, claimed, token, limit, takes_suspect):
        """The order has some freedom; but no rule is broken, and no slot is left idle."""
        model = self.model
        jobs = [model.jobs[job.id] for job in claimed]
        for job in jobs:
            if not self.has_controls:
                self.check_turn(job)
            model.start(job, token)
        assert sum(job.losses >= 2 for job in jobs) <= takes_suspect
        # A suspect that has been woken keeps its key's turn until a worker takes suspects.
        if len(jobs) < limit and not (self.has_controls and model.waiting(suspects=True)):
            assert not [job for job in model.waiting(suspects=False) if model.may_start(job)]
        if limit and takes_suspect and not self.has_controls and model.waiting(suspects=True):
            assert jobs[0].losses >= 2
        assert len(jobs) <= limit
        return jobs

    def check_turn(self, job):
        """It is its tenant's first, and no other tenant has been passed over since its last."""
        waiting = self.model.waiting(suspects=job.losses >= 2)
        if job.losses >= 2:
            assert job is waiting[0]
            return
        rivals = [other for other in waiting if other.priority == waiting[0].priority]
        assert job is next(other for other in rivals if other.tenant == job.tenant)
        tenants = {other.tenant for other in rivals}
        if len(tenants) > 1:
            assert not self.owed.get((job.priority, job.tenant))
        for (priority, _), owed in self.owed.items():
            if priority == job.priority:
                owed -= {job.tenant}
        self.owed[job.priority, job.tenant] = tenants - {job.tenant}

    @precondition(lambda self: self.has_controls)
    @rule(tenant=st.sampled_from(["t", AWKWARD]), is_paused=st.booleans())
    def pause(self, tenant, is_paused):
        self.queue.jobs.set_paused(tenant, is_paused)
        self.model.paused = (
            self.model.paused | {tenant} if is_paused else self.model.paused - {tenant}
        )
        assert self.queue.inspector.stats().paused_tenants == sorted(self.model.paused)

    @precondition(lambda self: self.leases)
    @rule(age=recent, expires=st.booleans())
    def renew(self, age, expires):
        lease = self.lease(age)
        job = self.model.held(lease.id, lease.token)
        renewal = self.queue.jobs.renew([lease], 0 if expires else HOUR)
        assert renewal == ([lease] * (not job), [lease] * bool(job and job.is_cancelling))
        if job:
            job.has_expired = expires

    @rule(times=st.integers(1, 3))
    def crash(self, times):
        """Expire every lease and claim again, which is the way to suspects and killers."""
        for _ in range(times):
            running = [job for job in self.model.jobs.values() if job.token]
            self.queue.jobs.renew([Lease(job.id, job.token) for job in running], 0)
            for job in running:
                job.has_expired = True
            self.exchange([], limit=3, takes_suspect=True)

    @rule(id=ids)
    def cancel(self, id):
        assert self.queue.jobs.cancel([id]) == [id] * self.model.cancel(id)

    @rule(id=ids)
    def replay(self, id):
        assert self.queue.jobs.retry([id]) == [id] * self.model.replay(id)

    @rule(id=ids)
    def restart(self, id):
        assert self.queue.jobs.restart([id]) == [id] * self.model.restart(id)

    @rule(id=ids)
    def expedite(self, id):
        assert self.queue.jobs.expedite([id]) == [id] * self.model.expedite(id)

    @rule(failed_too=st.booleans())
    def trim(self, failed_too):
        statuses = [Status.Succeeded, Status.Cancelled] + [Status.Failed] * failed_too
        retention = Retention(0, 100, 0, 0 if failed_too else None)
        assert self.queue.jobs.trim(retention) == self.model.trim(statuses)

    @rule(id=ids)
    def delete(self, id):
        job = self.model.jobs.get(id)
        if is_idle := bool(job and job.status is not Status.Running):
            self.model.cancel(id)
            del self.model.jobs[id]
        idle = [state for state in get_args(State) if state != "running"]
        assert self.queue.jobs.delete([id], idle) == [id] * is_idle

    def teardown(self):
        """A counter or an index that has gone wrong stays wrong, so one look at the end will do."""
        queue = self.queue
        rows, _, now = queue.inspector.browse(Everything(), (), None, CHUNK_SIZE)
        rows.sort(key=lambda row: (-row.enqueued_at, row.id))
        assert {row.id: row.tenant for row in rows} == {id: TENANTS[id] for id in self.model.jobs}
        counts, uses = {}, Counter()
        for row in rows:
            status = status_of(row.state, is_due=row.due_at <= now)
            counts.setdefault(row.tenant, Counter())[status] += 1
            if row.state == "parked":
                uses[row.token, "waiters"] += 1
            if row.state == "running":
                uses.update((f"c//{key}", "holders") for key in self.model.jobs[row.id].limits)
        counts.pop(None, None)
        assert dict(queue.pages("tenants", None)) == counts
        assert {(key, role): jobs for key, role, jobs in queue.pages("limits")} == uses
        for tenant in ("t", AWKWARD):
            assert queue.browse(Newest(tenant), limit=2) == [r for r in rows if r.tenant == tenant]
        for state in {row.state for row in rows}:
            assert set(queue.browse(InState(state))) == {r for r in rows if r.state == state}
        failed = {row for row in rows if row.state == "failed"}
        by_cause = {c: queue.browse(Failures("cause", c.key)) for c in queue.pages("causes")}
        assert all(cause.jobs == len(jobs) for cause, jobs in by_cause.items())
        assert {row for jobs in by_cause.values() for row in jobs} == failed
        assert set(queue.browse(Failures("tenant", "t"))) == {r for r in failed if r.tenant == "t"}
        labelled = queue.ids(ByLabel("k", "", is_prefix=True))
        assert labelled == [id for id in LABELLED if id in self.model.jobs]

    @invariant()
    def the_store_agrees(self):
        expected, waiting = self.model.counts(), self.model.waiting(suspects=False)
        for (priority, _), owed in self.owed.items():
            owed &= {job.tenant for job in waiting if job.priority == priority}
        self.clock.advance(1)  # which ends the short delays
        assert self.queue.counts() == expected
        stored = {
            record.id: (
                record.status,
                record.payload,
                record.attempts_spent,
                [(entry.attempt, entry.outcome) for entry in record.history],
            )
            for record in filter(None, self.queue.inspector.fetch(IDS, payloads=True))
        }
        assert stored == {
            job.id: (job.status, job.payload, job.spent, job.history[-MAX_HISTORY:])
            for job in self.model.jobs.values()
        }


@on_every_store
@pytest.mark.parametrize("has_controls", [False, True])
def test_the_driver_follows_the_model(driver, clock, has_controls, caplog):
    names = (f"model.{number}" for number in itertools.count())
    run_state_machine_as_test(
        lambda: Machine(QueueUnderTest(driver, next(names)), clock, has_controls),
        settings=settings(
            max_examples=40,
            stateful_step_count=40,
            phases=[Phase.generate],  # shrinking against a real store takes minutes
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert "repaired" not in caplog.text  # which would have hidden a fault
