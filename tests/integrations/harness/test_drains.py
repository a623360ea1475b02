"""What the harness catches, runs and raises. tests/worker has its schedules and workflows."""

import asyncio
import traceback
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import forj
from forj import Status


def labels(test, job):
    return [payload.label for payload in test.dispatched(job)]


def test_it_catches_a_client_that_is_already_connected_and_then_lets_go(lab, harness, step):
    job = lab.jobs.step_high
    job.dispatch(step(label="before"))
    with harness(pool="fake") as test:
        handle = lab.jobs.fan_out.dispatch([step(label="a"), step(label="b")])
        job.dispatch(step(label="inside"), delay="1h")
        assert [run.name for run in test.drain()] == ["fan:out", "step:high", "step:high"]
        assert labels(test, job) == ["inside", "a", "b"]
    job.dispatch(step(label="after"))
    test.sync_jobs.step_high.dispatch(step(label="late"))
    assert handle.status() is Status.Succeeded
    assert lab.counts("high") == {Status.Waiting: 2}
    assert lab.journal() == ["start a", "end a", "start b", "end b"]  # and no provider opened


def test_payloads_are_really_serialised(test, step):
    job, payload = test.sync_jobs.step_async, step(label="first")
    job.dispatch(payload, id="one")
    job.dispatch(payload, id="one")
    payload.label = 7
    with pytest.raises(forj.InvalidPayload):
        job.dispatch(payload)
    assert test.dispatched(job) == [step(label="first")]


def test_dispatched_includes_a_former_name(test, step):
    old_build = test.sync_jobs.step_async
    options = old_build._resolve({})
    former = options._replace(header=replace(options.header, name="step:former"))
    old_build._defaults = (old_build._kind.spec, former)
    old_build.dispatch(step(label="old"))
    assert labels(test, test.jobs.step_async) == ["old"]


@pytest.mark.parametrize("job", ["step_async", "step_sync"])
def test_a_failure_is_raised_with_its_traceback_once_the_rest_have_run(test, step, job):
    failing = getattr(test.sync_jobs, job).dispatch(step(raises=["error"]))
    other = test.sync_jobs.step_async.dispatch(step())
    with pytest.raises(ValueError, match=f"job {failing.id}.*tolerate=ValueError") as caught:
        test.drain()
    assert traceback.extract_tb(caught.tb)[-1].name == "finish"
    assert (failing.status(), other.status()) == (Status.Failed, Status.Succeeded)
    assert test.drain() == []


def test_an_exception_is_raised_even_if_the_job_will_be_retried(test, step):
    handle = test.sync_jobs.step_async.dispatch(step(raises=["error"]), retries=1)
    with pytest.raises(ValueError, match="was to be retried"):
        test.drain(tolerate=KeyError)
    assert handle.status() is Status.Scheduled


def test_days_of_retries_and_snoozes_pass_in_one_drain(test, step):
    raises = ["error", "retry", "long snooze", "error", "permanent"]
    test.sync_jobs.step_async.dispatch(step(raises=raises), retries=9, backoff="1h", delay="2d")
    start = test.now
    runs = test.drain(over="7d", tolerate=(ValueError, KeyError))
    assert [run.outcome for run in runs] == ["retried", "retried", "snoozed", "retried", "failed"]
    assert test.now - start == timedelta(days=7)


def test_the_clock_is_exact_however_often_it_moves(test, step):
    test.sync_jobs.step_async.dispatch(step(), delay="100ms")
    for _ in range(99):
        test.advance("1ms")
    assert test.drain() == []
    test.advance("1ms")
    assert len(test.drain()) == 1


def test_a_time_may_come_from_either_clock(test, step):
    for now in (test.now, datetime.now(UTC)):
        test.sync_jobs.step_async.dispatch(step(), at=now + timedelta(hours=1))
    assert test.drain(over="59m") == []
    assert len(test.drain(over="1m")) == 2


def test_a_handler_that_hangs_times_out(test, step):
    test.sync_jobs.step_async.dispatch(step(gate="never"), timeout="10ms")
    test.sync_jobs.stuck_python.dispatch(timeout="10ms")
    runs = test.drain(tolerate=TimeoutError)
    assert [type(run.error) for run in runs] == [TimeoutError, TimeoutError]


def test_advancing_times_out_the_handler_that_is_running(lab, harness, step):
    async def main():
        async with harness() as test:
            await test.jobs.step_async.dispatch(step(gate="never"), timeout="1h")
            draining = asyncio.create_task(test.adrain())
            await asyncio.to_thread(lab.wait_for_note, "start job")
            with pytest.raises(forj.ForjError, match="already draining"):
                await test.adrain()
            test.advance("1h")
            with pytest.raises(TimeoutError, match="more than 1h"):
                await draining

    asyncio.run(main())


def test_providers_open_once_when_needed_and_close_with_the_block(lab, harness, step):
    with harness() as test:
        for _ in range(2):
            test.sync_jobs.step_high.dispatch(step())
            test.drain()
    jobs = ["start job", "end job"] * 2
    assert lab.journal() == ["open config", "open pool", *jobs, "close pool", "close config"]


def test_a_provider_that_fails_to_open_fails_the_drain(test, step, monkeypatch):
    monkeypatch.setenv("LAB_FAULT", "open fails")
    test.sync_jobs.step_high.dispatch(step())
    with pytest.raises(ConnectionError, match="no database"):
        test.drain()


@pytest.mark.parametrize("is_async_with", [True, False])
def test_async_tests_drain_with_adrain(lab, harness, step, is_async_with):
    async def check(test):
        for _ in range(2):
            handle = await test.jobs.step_high.dispatch(step())
            with pytest.raises(forj.ForjError, match=r"use `await test\.adrain\(\)`"):
                test.drain()
            await test.adrain()
            assert await handle.result() == "job"
        hosts = [task for task in asyncio.all_tasks() if task.get_name() == "forj-providers"]
        assert len(hosts) == is_async_with

    async def main():
        if is_async_with:
            async with harness() as test:
                await check(test)
        else:
            with harness() as test:
                await check(test)

    asyncio.run(main())
    assert [lab.journal().count(line) for line in ("open pool", "close pool")] == [1, 1]


def test_embedded_workers_leave_the_jobs_to_the_fakes(lab, harness, step):
    from lab.wiring.worker import running

    async def main(queue):
        async with harness(pool="fake") as test, running(queues=[queue]):
            await test.jobs.step_high.dispatch(step())
            assert len(await test.adrain()) == 1

    asyncio.run(main("high"))
    assert lab.journal() == ["start job", "end job"]
    with pytest.raises(forj.ConfigError, match='did you mean "high"'):
        asyncio.run(main("hihg"))


def test_a_job_that_dispatches_itself_for_ever_is_named(test, step, monkeypatch):
    job = test.sync_jobs.step_sync
    monkeypatch.setattr("lab.jobs.finish", lambda payload, ctx: job.dispatch(payload).id)
    job.dispatch(step())
    with pytest.raises(forj.ForjError, match=r"20 of them at step:sync.*max_attempts"):
        test.drain(max_attempts=20)
    monkeypatch.setattr("lab.jobs.finish", lambda payload, ctx: "done")
    assert [run.attempt for run in test.drain(max_attempts=1)] == [1]


def test_waiting_for_a_job_that_nothing_will_run_says_so(test, step):
    with pytest.raises(TimeoutError, match=r"call drain\(\)"):
        test.sync_jobs.step_async.dispatch(step()).result()


def test_two_harnesses_share_nothing(lab, harness, step):
    job = lab.jobs.step_async
    with harness() as outer, harness() as inner:
        outer.sync_jobs.step_async.dispatch(step(label="outer"), id="same", delay="1h")
        job.dispatch(step(label="inner"), id="same")
        inner.advance("1d")
        assert (labels(outer, job), labels(inner, job)) == (["outer"], ["inner"])
        assert len(inner.drain()) == 1
        assert outer.sync_jobs.step_async.handle("same").status() is Status.Scheduled
        with pytest.raises(forj.ForjError, match="while another is open"):
            outer.drain()


def test_harnesses_may_close_in_any_order(lab, harness, step):
    first = harness().__enter__()
    with harness() as second:
        first.__exit__()
        lab.jobs.step_async.dispatch(step())
        assert len(second.drain()) == 1
    lab.jobs.step_async.dispatch(step())
    assert lab.counts() == {Status.Waiting: 1}


def test_misuse_is_explained(harness, test):
    for mistake, message in [
        (lambda: test.dispatched("step:async"), "as a client has it"),
        (lambda: test.advance(-1), "duration"),
        (lambda: test.drain(over="soon"), "over"),
        (lambda: test.drain(tolerate=ValueError()), "exception class"),
        (lambda: test.drain(max_attempts=0), "max_attempts"),
        (lambda: harness().drain(), "inside its `with` block"),
        (test.__enter__, "opens only once"),
    ]:
        with pytest.raises(forj.ForjError, match=message):
            mistake()
