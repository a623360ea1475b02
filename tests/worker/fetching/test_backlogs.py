"""Very many jobs at once."""

import pytest

from forj import Status
from forj.core.records import Header
from forj.drivers.protocol.jobs import Claim, Lease, NewJob
from forj.drivers.protocol.rules import CHUNK_SIZE, FEWEST_LANES
from tests.support.processes import resident_bytes
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


def push(lab, name, count, delay=0):
    queue = lab.queue(name)
    header = Header("nothing:much")
    for start in range(0, count, CHUNK_SIZE):
        ids = (f"{number:06}" for number in range(start, start + CHUNK_SIZE))
        queue.jobs.push([NewJob(job_id, header, b"null", delay=delay) for job_id in ids])


@on_durable_stores
def test_delayed_jobs_stay_in_the_store_and_none_runs_early(lab, step):
    worker = lab.worker("-q", "default", env={"QUEUE_LEASE": "1s"})
    lab.jobs.step_async.dispatch(step()).result(timeout=30)
    before = resident_bytes(worker.popen.pid)
    handle = lab.jobs.step_async.dispatch(step(label="ten leases on"), delay=10)
    push(lab, "default", 100_000, delay=3_600_000)
    handle.result(timeout=60)

    queue = lab.queue()
    (record,) = queue.inspector.fetch([handle.id])
    (attempt,) = record.history
    assert attempt.started_at >= record.enqueued_at + 10_000
    assert lab.counts() == {Status.Scheduled: 100_000, Status.Succeeded: 2}
    assert resident_bytes(worker.popen.pid) - before < 5 * 2**20  # 50 bytes a job


@on_durable_stores
def test_floods_of_expired_leases_due_jobs_and_old_records_are_worked_off(lab, step):
    push(lab, "default", 20_000)
    queue = lab.queue()
    claims = [Claim(f"ghost/{number}", CHUNK_SIZE, 3_600_000) for number in range(20)]
    held = [[Lease(j.id, c.token) for j in queue.jobs.exchange([], c).claimed] for c in claims]
    for leases in held:
        queue.jobs.renew(leases, 0)
    assert lab.counts() == {Status.Running: 20_000}
    push(lab, "brief", 20_000, delay=1)  # this queue keeps its records for 200 ms
    bystander = lab.jobs.step_high.dispatch(step())

    worker = lab.worker("--log-level", "warning", env={"QUEUE_WORKERS": "500"})
    bystander.result(timeout=30)
    done = {Status.Succeeded: 20_000}
    wait_until(lambda: lab.counts() == done and not lab.counts("brief"), timeout=90)
    assert worker.log.count(f"took back {CHUNK_SIZE} job(s)") == 20


COUNTING_TENANTS = """
    from forj.worker.fetching import consumer
    from lab.journal import note

    async def exchange(self, *arguments, real=consumer.QueueConsumer.exchange):
        attempts = await real(self, *arguments)
        if len(attempts) >= consumer.LARGE_CLAIM:
            note(str(len({{attempt.context.tenant for attempt in attempts}})))
        return attempts

    consumer.QueueConsumer.exchange = exchange
    consumer._QUICK_JOB = {quick}
"""


@on_durable_stores
@pytest.mark.parametrize("are_quick", [True, False])
def test_a_large_claim_has_fewer_tenants_only_after_quick_jobs(lab, are_quick):
    for tenant in "abcdefgh":
        lab.jobs.text_repeat.dispatch_many([1] * 500, tenant=tenant)
    patch = COUNTING_TENANTS.format(quick=3_600 if are_quick else 0)
    lab.start_patched(patch, "worker", "-q", "default", env={"QUEUE_WORKERS": "64"})
    wait_until(lambda: len(lab.journal()) >= 10)
    assert (min(map(int, lab.journal()[:10])) < FEWEST_LANES) == are_quick
