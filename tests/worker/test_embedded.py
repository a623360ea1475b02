"""`running()`: workers in the test's own process."""

import asyncio

import pytest

import forj
from forj import Status
from tests.support.stores import on_every_store


@on_every_store
def test_running_hosts_workers_for_a_block(lab, step, monkeypatch):
    from lab.wiring import Jobs
    from lab.wiring.worker import running

    monkeypatch.setenv("QUEUE_SHUTDOWN_TIMEOUT", "0")

    async def main():
        jobs = Jobs()
        async with running(queues=["high"]):
            assert lab.journal() == ["open config", "open pool"]
            long = await jobs.step_high.dispatch(step(gate="never"))
            short = await jobs.step_high.dispatch(step(label="short"))
            assert await short.result(timeout=30) == "short"
        return await long.status()

    assert asyncio.run(main()) is Status.Waiting
    assert lab.journal()[-3:] == ["cancelled job", "close pool", "close config"]


def test_a_handler_that_outlives_the_block_keeps_its_job_until_it_returns(lab, monkeypatch):
    from lab.wiring.worker import running

    monkeypatch.setenv("QUEUE_SHUTDOWN_TIMEOUT", "0")
    handle = lab.jobs.stuck_gate.dispatch("go")

    async def main():
        async with running():
            await asyncio.to_thread(lab.wait_for_note, "start stuck")

    asyncio.run(main())
    assert handle.status() is Status.Running
    lab.open_gate("go")
    lab.wait_for_status(handle, Status.Waiting)


def test_running_raises_what_keeps_it_from_starting(lab, monkeypatch):
    from lab.wiring.worker import running

    async def main(**options):
        async with running(**options):
            raise AssertionError("the block must not run")

    with pytest.raises(forj.ConfigError, match='did you mean "high"'):
        asyncio.run(main(queues=["hihg"]))
    monkeypatch.setenv("LAB_FAULT", "open fails")
    with pytest.raises(forj.ForjError, match="no database"):
        asyncio.run(main())


def test_an_exception_in_the_block_comes_through_after_the_teardown(lab):
    from lab.wiring.worker import running

    async def main():
        async with running():
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        asyncio.run(main())
    assert lab.journal()[-1] == "close config"
