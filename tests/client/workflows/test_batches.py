"""Batches, from their dispatch to their follow-ups."""

import asyncio
import json
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest

import forj
from forj import BatchCounts, Status
from forj.drivers.protocol.inspection import Latest
from forj.drivers.protocol.rules import ONLY_CONTINUES
from forj.queues.paging import browse
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

SLOW_PRODUCER = """
    import os, time
    from depot.jobs import Order
    from depot.wiring import SyncJobs

    jobs = SyncJobs()

    def members():
        yield from [jobs.text_length.step("a")] * 1_500
        print("halfway", flush=True)
        while not os.path.exists(os.environ["LAB_FOLDER"] + "/gate-rest"):
            time.sleep(0.01)

    then, alarm = (jobs.order_plain.step(Order(label=label)) for label in ("then", "alarm"))
    jobs.batch(members(), then=then, on_failure=alarm).dispatch(id="slow")
"""


def start_slow_producer(depot):
    env = {"QUEUE_LEASE": "1s"}
    producer = depot.spawn(sys.executable, "-c", dedent(SLOW_PRODUCER), env=env)
    return producer.wait_for("halfway"), depot.worker(
        "-q", "default", "--log-level", "warning", env=env
    )


@on_durable_stores
def test_a_batch_whose_producer_is_killed_fails_and_says_why(depot):
    producer, worker = start_slow_producer(depot)
    producer.kill_group()
    depot.wait_for_note("end alarm")
    worker.wait_for("has failed: its producer died")
    wait_until(lambda: depot.counts() == {Status.Succeeded: 1_001})
    queue = depot.queue()
    pages = browse(queue.inspector, Latest("succeeded"))
    (alarm,) = (row.id for rows in pages for row in rows if "on-failure" in row.id)
    shown = json.loads(depot.app("job:show", alarm, "--json").stdout)
    assert shown["metadata"]["batch_error"] == shown["batch"]["error"]
    assert shown["batch"]["id"] == "slow"
    assert "its producer died" in depot.app("job:show", alarm.replace("on-failure", "7")).stdout
    again = depot.jobs.batch([depot.jobs.text_length.step("a")]).dispatch(id="slow")
    assert (again.duplicate, again.wait(0).total) == (True, 1_000)
    with pytest.raises(forj.JobFailed, match="its producer died"):
        again.results()
    assert depot.journal() == ["start alarm", "end alarm"]


def test_a_slow_producer_keeps_its_batch(depot):
    producer, _ = start_slow_producer(depot)
    # It is due after the batch's first deadline.
    depot.jobs.text_length.dispatch("later", delay="6s").result(timeout=30)
    depot.open_gate("rest")
    assert producer.exit_status() == 0
    depot.wait_for_note("end then")
    assert "start alarm" not in depot.journal()


def test_a_producer_that_thaws_too_late_is_told_that_its_batch_has_failed(depot):
    producer, _ = start_slow_producer(depot)
    wait_until(lambda: depot.counts() == {Status.Succeeded: 1_000})
    depot.freeze(producer)
    depot.wait_for_note("end alarm")
    depot.open_gate("rest")
    producer.thaw()
    assert producer.exit_status() == 1
    assert "has failed, because this process froze" in producer.log
    wait_until(lambda: depot.counts() == {Status.Succeeded: 1_501})
    assert "start then" not in depot.journal()


def test_a_batch_fires_then_once_all_have_succeeded(depot, order, two_stores):
    jobs = depot.jobs
    steps = [job.step(order()) for job in (jobs.order_plain, jobs.order_other) * 50]
    steps.append(jobs.order_plain.step(order("last", gate="go")))
    then, on_failure = (jobs.order_other.step(order(label)) for label in ("then", "alarm"))
    batch = jobs.batch(iter(steps), then=then, on_failure=on_failure).dispatch()
    assert batch.counts() == BatchCounts(total=101, succeeded=0, failed=0, pending=101)
    env = {"QUEUE_LEASE": "1s"}
    workers = [depot.worker("-q", "default", "-q", "other", env=env) for _ in range(2)]
    wait_until(lambda: batch.counts().pending == 1)
    for worker in workers:
        worker.send(signal.SIGKILL)
    assert "start then" not in depot.journal()
    depot.open_gate("go")
    depot.burst(env=env)
    assert (depot.journal().count("start then"), "start alarm" in depot.journal()) == (1, False)


@on_durable_stores
def test_a_batch_fires_on_failure_once_and_can_still_complete(depot, order):
    jobs = depot.jobs
    steps = [jobs.order_plain.step(order(fails_until=gate)) for gate in (None, "mended", "mended")]
    then, on_failure = (jobs.order_other.step(order(label)) for label in ("then", "alarm"))
    batch = jobs.batch(steps, then=then, on_failure=on_failure).dispatch()
    depot.burst()
    assert (batch.counts(), "start then" in depot.journal()) == (BatchCounts(3, 1, 2, 0), False)
    depot.open_gate("mended")
    depot.app("queue:retry", "--all")
    depot.burst()
    assert batch.counts() == BatchCounts(3, 3, 0, 0)
    assert [depot.journal().count(f"start {label}") for label in ("then", "alarm")] == [1, 1]


def test_an_empty_batch_succeeds_and_one_that_is_cut_short_fails(depot, order):
    from depot.wiring import Jobs

    jobs, caller = Jobs(), threading.current_thread()

    def broken():
        yield from [jobs.text_length.step("a")] * 1_000
        assert threading.current_thread() is caller
        raise OSError("the source broke")

    empty = asyncio.run(jobs.batch([], then=jobs.order_plain.step(order("empty"))).dispatch())
    assert asyncio.run(empty.counts()) == BatchCounts(0, 0, 0, 0)
    then, alarm = (jobs.order_plain.step(order(label)) for label in ("then", "alarm"))
    unfinished = jobs.batch(broken(), then=then, on_failure=alarm)
    with pytest.raises(OSError, match="the source broke"):
        asyncio.run(unfinished.dispatch())
    with pytest.raises(forj.InvalidOption, match="iterator has been used"):
        asyncio.run(unfinished.dispatch())
    with pytest.raises(forj.InvalidOption, match="must be a step"):
        asyncio.run(jobs.batch([order()]).dispatch())
    depot.burst("--log-level", "warning")
    assert sorted(depot.journal()) == ["end alarm", "end empty", "start alarm", "start empty"]


def test_a_large_batch_streams(depot, order):
    jobs = depot.jobs
    step, then = jobs.text_length.step("x" * 1_000), jobs.order_plain.step(order("then"))
    tracemalloc.start()
    batch = jobs.batch((step for _ in range(10_000)), then=then).dispatch()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * 2**20
    depot.burst("--log-level", "warning", env={"QUEUE_WORKERS": "100"})
    assert (batch.counts().succeeded, depot.journal()) == (10_000, ["start then", "end then"])


@on_durable_stores
def test_a_batchs_follow_up_keeps_its_limits(depot, order):
    jobs = depot.jobs
    jobs.order_limited.dispatch(order("holder", gate="go"))
    then = jobs.order_limited.step(order("then"))
    batch = jobs.batch([jobs.text_length.step("a")], then=then).dispatch()
    # Older workers read this entry too, and they expect the controls as one word.
    stored = json.loads(depot.queue().kv.get(f"batch/{batch.id}/steps").value)
    assert stored["then"][-1] == "c//customer:0=1"

    depot.worker("-q", "default")
    wait_until(lambda: depot.queue().inspector.fetch([f"{batch.id}-then"])[0])
    jobs.text_length.dispatch("later").result(timeout=30)
    follow_up = jobs.order_limited.handle(f"{batch.id}-then")
    assert follow_up.status() is Status.Waiting
    depot.open_gate("go")
    assert follow_up.result(timeout=30).label == "then"


@on_durable_stores
def test_a_batch_with_an_id_is_stored_once(depot, order):
    jobs = depot.jobs
    batch = jobs.batch([jobs.text_length.step("a" * n, tenant="acme") for n in range(3)])
    with ThreadPoolExecutor(4) as threads:
        handles = list(threads.map(lambda _: batch.dispatch(id="export-9"), range(4)))
    assert sorted(handle.duplicate for handle in handles) == [False, True, True, True]
    assert jobs.batch([jobs.order_other.step(order())]).dispatch(id="export-9").duplicate
    with pytest.raises(forj.IdConflict, match="another tenant"):
        jobs.batch([jobs.text_length.step("a", tenant="zeta")]).dispatch(id="export-9")
    with pytest.raises(TimeoutError, match="3 of 3 members pending after 10ms"):
        handles[0].wait("10ms")
    assert depot.counts() == {Status.Waiting: 3}

    depot.worker("-q", "default")
    found = jobs.batches.get("export-9")
    assert (found.id, found.wait(30), found.cancel()) == (
        "export-9",
        BatchCounts(3, 3, 0, 0),
        False,
    )
    assert [list(handle.results()) for handle in (found, *handles)] == [[0, 1, 2]] * 5
    for unknown in ("export", f"{found._record.key}/results/0"):
        with pytest.raises(forj.JobNotFound, match="no batch"):
            jobs.batches.get(unknown)


def test_chains_are_members_and_a_retry_resumes_one(depot, order, two_stores):
    from depot.wiring import Jobs

    jobs = Jobs()

    def member(label, **options):
        return jobs.chain(jobs.order_plain.step(order(label, **options))).then(jobs.order_label)

    async def main():
        members = [member("a"), jobs.data_keep.step({}), member("b", fails_until="mended")]
        members.append(member("four").then(jobs.text_length))
        batch = await jobs.batches.get((await jobs.batch(members).dispatch()).id)
        depot.burst()
        assert await batch.wait(0) == BatchCounts(4, 3, 1, 0)
        with pytest.raises(forj.JobFailed, match="b broke") as failure:
            await batch.results()
        shown = depot.app("job:show", f"{batch.id}-4-3").stdout
        assert f"{batch.id}: 3 succeeded, 1 failed" in shown
        depot.open_gate("mended")
        depot.app("queue:retry", failure.value.job_id)
        depot.burst()
        return [result async for result in await batch.results()]

    assert asyncio.run(main()) == ["a", None, "b", 4]


@on_durable_stores
def test_cancelling_a_batch_stops_its_members_wherever_they_are(depot, order):
    jobs = depot.jobs
    members = [
        jobs.order_plain.step(order("broken", fails_until="never")),
        jobs.order_other.step(order("late"), delay="1h"),
        jobs.chain(jobs.order_plain.step(order("link"))).then(jobs.order_label, delay="1h"),
        jobs.text_length.step("a"),
    ]
    then, alarm = (jobs.order_other.step(order(label)) for label in ("then", "alarm"))
    batch = jobs.batch(members, then=then, on_failure=alarm).dispatch()
    depot.burst()
    assert batch.cancel()
    depot.burst()
    assert batch.wait(0) == BatchCounts(4, 1, 3, 0, "it was cancelled", cancelled=2)
    assert list(batch.errors()) == [f"{batch.id}-{place}" for place in ("1", "2", "3-2")]
    with pytest.raises(forj.JobCancelled):
        batch.results()
    assert (depot.journal().count("start alarm"), "start then" in depot.journal()) == (1, False)


def test_a_batch_is_cancelled_while_it_is_being_dispatched(depot):
    jobs = depot.jobs

    def endless():
        yield from [jobs.text_length.step("a")] * 1_500
        assert jobs.batches.get("endless").cancel()
        while True:
            yield jobs.text_length.step("a")

    batch = jobs.batch(endless()).dispatch(id="endless")
    assert (batch.counts().total, depot.counts()) == (1_000, {Status.Cancelled: 1_000})


def test_the_fast_paths_know_a_member_by_its_stored_controls(depot):
    depot.jobs.batch([depot.jobs.text_length.step("a")]).dispatch()
    (member,) = depot.queue().inspector.browse(Latest("waiting"), (), None, 1).items
    assert member.controls == ONLY_CONTINUES
