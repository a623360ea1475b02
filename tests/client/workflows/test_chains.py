"""Chains, from their dispatch to their last result."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import forj
from forj import Status
from forj.drivers.protocol.jobs import Retention
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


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
    wait_until(lambda: queue.inspector.fetch([f"{handle.id}-2"])[0])
    jobs.text_length.dispatch("later").result(timeout=30)
    assert handle.status() is Status.Waiting
    depot.open_gate("go")
    assert handle.result(timeout=30).label == "job"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_chains_handle_times_out_and_then_waits_through_every_step(depot, order, is_async):
    from depot.wiring import Jobs

    def resolved(value):
        return asyncio.run(value) if is_async else value

    jobs = Jobs() if is_async else depot.jobs
    chain = jobs.chain(jobs.order_plain.step(order("four"))).then(jobs.order_label)
    handle = resolved(chain.then(jobs.text_length).dispatch())
    with pytest.raises(TimeoutError, match="is still Waiting after 50ms"):
        resolved(handle.result(timeout="50ms"))
    depot.start("worker", "-q", "default", "-q", "other")
    assert resolved(handle.result()) == 4


@on_durable_stores
def test_a_chain_with_an_id_runs_once_however_it_is_submitted(depot, order):
    jobs = depot.jobs
    chain = jobs.chain(jobs.order_plain.step(order("first"))).then(jobs.order_other, delay="1h")
    with ThreadPoolExecutor(4) as threads:
        handles = list(threads.map(lambda _: chain.dispatch(id="order-1"), range(4)))
    assert sorted(handle.duplicate for handle in handles) == [False, True, True, True]
    depot.burst()
    assert depot.queue().jobs.trim(Retention(0, 0, 0)) == 1
    again = chain.dispatch(id="order-1")
    assert (again.id, again.duplicate, again.status()) == ("order-1", True, Status.Scheduled)
    assert (depot.counts(), depot.journal()) == ({}, ["start first", "end first"])

    assert jobs.chains.get("order-1").cancel()
    assert [handle.status() for handle in handles] == [Status.Cancelled] * 4


def test_chosen_ids_collide_with_nothing_else(depot, order):
    jobs, longest = depot.jobs, "x" * 255
    chain = jobs.chain(jobs.order_label.step(order("four"))).then(jobs.text_length)
    ids = ["order-1", "order-1-2", longest]
    others = [jobs.text_length.dispatch("a", id=id) for id in ids]
    others += [jobs.batch([jobs.text_length.step("a")]).dispatch(id=id) for id in ids]
    chains = [chain.dispatch(id=id) for id in ids]
    assert not any(handle.duplicate for handle in (*others, *chains))
    depot.burst()
    assert [jobs.chains.get(id).result(timeout=0) for id in ids] == [4] * 3

    with pytest.raises(forj.IdConflict, match='begins with "order:label"'):
        jobs.chain(jobs.text_length.step("a")).dispatch(id="order-1")
    with pytest.raises(forj.IdConflict, match="another tenant"):
        jobs.chain(jobs.order_label.step(order(), tenant="acme")).dispatch(id="order-1")
    with pytest.raises(forj.InvalidOption, match="id must have 1 to 255"):
        chain.dispatch(id="")
    with pytest.raises(forj.JobNotFound, match="no chain 'order-2' is stored"):
        jobs.chains.get("order-2")


def test_a_chain_whose_producer_died_before_its_record_is_still_known(depot, order, monkeypatch):
    from depot.wiring import Jobs

    jobs = Jobs()
    chain = jobs.chain(jobs.order_label.step(order("four"))).then(jobs.text_length)
    monkeypatch.setattr("forj.client.workflows.chains.update_chains", lambda *_: None)

    async def main():
        unnamed, _ = await chain.dispatch(), await chain.dispatch(id="order-1")
        assert (await chain.dispatch(id="order-1")).duplicate
        handles = [await jobs.chains.get(id) for id in (unnamed.id, "order-1")]
        await asyncio.to_thread(depot.burst)
        assert depot.queue("other").jobs.trim(Retention(0, 0, 0)) == 2
        handles.append(await chain.dispatch(id="order-1"))
        return [(each.duplicate, await each.result(timeout=0)) for each in handles]

    assert asyncio.run(main()) == [(False, 4), (False, 4), (True, 4)]


@on_durable_stores
def test_on_failure_fires_once_and_only_for_a_chain_that_stops(depot, order):
    jobs = depot.jobs

    def dispatch(label, **first):
        chain = jobs.chain(jobs.order_plain.step(order(**first))).then(jobs.order_other)
        return chain.dispatch(id=label, on_failure=jobs.order_other.step(order(f"alarm {label}")))

    dispatch("fine")
    assert dispatch("cancelled").cancel()
    failing = dispatch("failing", fails_until="never")
    depot.burst()
    with pytest.raises(forj.JobFailed) as failure:
        failing.result(timeout=0)
    alarm = json.loads(depot.app("job:show", f"{failing._plan.key}-on-failure", "--json").stdout)
    assert alarm["metadata"] == {"chain_id": "failing", "failed_job_id": failure.value.job_id}
    assert alarm["chain"] == {"id": "failing", "place": "on-failure", "steps": 2}
    assert "failing: step 1 of 2" in depot.app("job:show", failure.value.job_id).stdout

    depot.queue("other").jobs.trim(Retention(0, 0, 0))
    depot.app("queue:retry", "--all")
    depot.burst()
    alarms = sorted(line for line in depot.journal() if line.startswith("start alarm"))
    assert alarms == ["start alarm cancelled", "start alarm failing"]
