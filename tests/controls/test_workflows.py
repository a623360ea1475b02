import asyncio
import fcntl
import json
import signal
import sys
import threading
import tracemalloc
from textwrap import dedent

import pytest

import forj
from forj import BatchCounts, Status
from forj.client.follow_ups import send_once
from forj.drivers.protocol import Retention
from forj.worker.relays import relay
from tests.drivers.queue import QueueUnderTest
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


@pytest.fixture
def two_stores(depot, redis_server, monkeypatch):
    monkeypatch.setenv("QUEUE_OTHER_URL", redis_server.url)


def test_a_chain_crosses_queues_and_drivers(depot, order, two_stores):
    from depot.wiring import Jobs

    async def main():
        jobs = Jobs()
        chain = jobs.chain(jobs.order_plain.step(order("four", token="hunter2"), tenant="acme"))
        chain = chain.then(jobs.order_other, priority=3).then(jobs.order_label)
        handle = await chain.then(jobs.text_length).dispatch()
        assert await handle.status() is Status.Waiting
        await asyncio.to_thread(depot.burst)
        return handle.id, await handle.result(timeout=0)

    chain_id, result = asyncio.run(main())
    second = depot.show(depot.jobs.order_other.handle(f"{chain_id}-2"))
    assert (result, second["tenant"], second["priority"]) == (4, "acme", 3)
    assert second["payload"]["token"] == "**********"


@on_durable_stores
def test_a_chain_stops_at_a_failure_and_a_retry_resumes_it(depot, order):
    jobs = depot.jobs
    first = jobs.order_plain.step(order(fails_until="mended"))
    handle = jobs.chain(first).then(jobs.order_label).dispatch()
    depot.burst()
    with pytest.raises(forj.JobFailed, match="job broke") as failure:
        handle.result(timeout=0)
    depot.open_gate("mended")
    depot.app("queue:retry", failure.value.job_id)
    depot.burst()
    assert handle.result(timeout=0) == "job"


def test_a_step_that_cannot_take_the_result_fails_where_the_handle_sees_it(depot, order):
    handle = (
        depot.jobs.chain(depot.jobs.text_length.step("a")).then(depot.jobs.order_plain).dispatch()
    )
    depot.burst()
    with pytest.raises(forj.JobFailed, match='the payload of "order:plain" is invalid'):
        handle.result(timeout=0)


def test_a_step_never_runs_without_its_limits_nor_shows_the_last_ones_secret(depot, order):
    jobs = depot.jobs
    first = jobs.order_other.step(order("x" * 300, token="hunter2"))
    unlimited, untyped = (
        jobs.chain(first).then(job).dispatch() for job in (jobs.order_paired, jobs.data_keep)
    )
    depot.burst()
    with pytest.raises(forj.JobFailed, match="comes to 300 characters"):
        unlimited.result(timeout=0)
    for chain in (unlimited, untyped):
        assert (
            depot.show(jobs.data_keep.handle(f"{chain.id}-2"))["payload"]["token"] == "**********"
        )

    depot.app("queue:forget", f"{unlimited.id}-2")
    with pytest.raises(forj.JobNotFound, match="no longer stored"):
        unlimited.status()


def test_steps_ignore_unique_and_keep_their_limits(depot, order):
    jobs = depot.jobs
    jobs.order_whole.dispatch(order(), delay="1h")
    jobs.order_limited.dispatch(order("holder", gate="go"))
    handle = jobs.chain(jobs.order_whole.step(order())).then(jobs.order_limited).dispatch()
    depot.worker("-q", "default")
    queue = jobs._manager().queue("default")
    wait_until(lambda: queue.store.driver.fetch(queue.physical_name, [f"{handle.id}-2"])[0])
    jobs.text_length.dispatch("later").result(timeout=30)
    assert handle.status() is Status.Waiting
    depot.open_gate("go")
    assert handle.result(timeout=30).label == "job"


@on_durable_stores
def test_a_chain_is_cancelled_even_between_two_steps(depot, order):
    jobs = depot.jobs
    waiting, between = (
        jobs.chain(jobs.order_plain.step(order(label))).then(jobs.order_other).dispatch()
        for label in ("waiting", "between")
    )
    assert waiting.cancel()
    run_without_relaying(depot)
    assert (between.status(), between.cancel()) == (Status.Waiting, True)
    depot.burst()
    assert [handle.status() for handle in (waiting, between)] == [Status.Cancelled] * 2
    assert (depot.journal(), between.cancel()) == ([], False)


def run_without_relaying(depot):
    """As a worker would that died just after settling."""
    queue = depot.jobs._manager().queue("default")
    worker = QueueUnderTest(queue.store.driver, queue.physical_name)
    for job in worker.exchange(limit=100).claimed:
        worker.settle(job.id, "succeeded", result=job.payload)
    return worker


@on_durable_stores
def test_a_relay_that_is_repeated_after_a_crash_adds_nothing(depot, order):
    jobs = depot.jobs
    chain = jobs.chain(jobs.order_plain.step(order("link"))).then(jobs.order_other).dispatch()
    batch = jobs.batch(
        [jobs.order_plain.step(order())] * 3, then=jobs.order_other.step(order("then"))
    )
    batch = batch.dispatch()
    worker = run_without_relaying(depot)
    kinds = {job.name: job._kind for job in (jobs.order_plain, jobs.order_other)}
    for _ in range(2):  # each time, it dies before it can finish the chores
        taken = worker.driver.chores(worker.name, [], 100, lease=0).taken
        assert len(taken) == 4
        assert relay(taken, jobs._manager(), kinds.__getitem__).failures == {}
    depot.burst()
    assert (chain.status(), batch.counts()) == (Status.Succeeded, BatchCounts(3, 3, 0, 0))
    assert sorted(depot.journal()) == ["end link", "end then", "start link", "start then"]


@on_durable_stores
def test_a_follow_up_is_not_sent_again_once_retention_has_removed_it(depot, order, monkeypatch):
    jobs = depot.jobs
    jobs.chain(jobs.order_plain.step(order("link"))).then(jobs.order_other).dispatch()
    jobs.batch(
        [jobs.order_plain.step(order())], then=jobs.order_other.step(order("then"))
    ).dispatch()
    worker = run_without_relaying(depot)
    kinds = {job.name: job._kind for job in (jobs.order_plain, jobs.order_other)}

    def die_after_sending(queue, follow_ups):
        send_once(queue, follow_ups)
        raise forj.ForjError("the worker is gone")

    for module in ("client.tally", "worker.relays"):
        monkeypatch.setattr(f"forj.{module}.send_once", die_after_sending)
    taken = worker.driver.chores(worker.name, [], 100, lease=0).taken
    assert len(relay(taken, jobs._manager(), kinds.__getitem__).failures) == 2
    depot.burst("-q", "other")
    driver, other = depot.driver("other")
    assert driver.trim(other, Retention(0, 0, 0)) == 2
    depot.burst()
    assert sorted(depot.journal()) == ["end link", "end then", "start link", "start then"]


def test_a_cancelled_chain_stays_cancelled_once_retention_has_run(depot, order):
    jobs = depot.jobs
    chain = jobs.chain(jobs.order_plain.step(order())).then(jobs.order_other).dispatch()
    run_without_relaying(depot)
    assert chain.cancel()
    driver, other = depot.driver("other")
    assert driver.trim(other, Retention(0, 0, 0)) == 1
    depot.burst()
    assert depot.journal() == []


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
    jobs.batch(members(), then=then, on_failure=alarm).dispatch()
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
    driver, name = depot.driver()
    (alarm,) = (id for id in driver.latest(name, "succeeded", 0, 2_000) if "on-failure" in id)
    shown = json.loads(depot.app("job:show", alarm, "--json").stdout)
    assert shown["metadata"]["batch_error"] == shown["batch"]["error"]
    assert "its producer died" in depot.app("job:show", f"{shown['batch']['id']}-7").stdout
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
    with (depot.scratch / "jobs.db-lock").open() as lock:  # so that it does not freeze in a write
        fcntl.flock(lock, fcntl.LOCK_EX)
        producer.send(signal.SIGSTOP)
    depot.wait_for_note("end alarm")
    depot.open_gate("rest")
    producer.send(signal.SIGCONT)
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
