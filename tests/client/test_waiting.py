"""Many callers wait for results at the cost of one."""

import asyncio
from collections import Counter

import pytest

import forj
from forj.client import waiting
from forj.drivers.browsing import ById
from forj.drivers.protocol import STEP, Settlement
from tests.drivers.queue import QueueUnderTest
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


@on_durable_stores
def test_many_waiters_share_small_reads(lab, step, monkeypatch):
    from lab.wiring import Jobs

    monkeypatch.setattr(waiting, "_FULL_LOOK_INTERVAL", 3_600)
    driver, name = lab.driver()
    worker, read = QueueUnderTest(driver, name), Counter()
    fetch, browse = driver.fetch, driver.browse

    def counted_fetch(queue, ids, **options):
        read.update(fetches=1, records=len(ids))
        return fetch(queue, ids, **options)

    def counted_browse(queue, path, parts, *rest):
        assert not parts
        read.update(looks=1, states=len(path.ids) if isinstance(path, ById) else 0)
        return browse(queue, path, parts, *rest)

    monkeypatch.setattr(driver, "fetch", counted_fetch)
    monkeypatch.setattr(driver, "browse", counted_browse)

    def succeed(count):
        ids = worker.claim(count)
        worker.exchange([Settlement(id, worker.tokens[id], "succeeded", 0, b'"ok"') for id in ids])

    async def main():
        handles = await Jobs().step_async.dispatch_many([step()] * 2 * STEP)
        results = [asyncio.ensure_future(handle.result()) for handle in handles]
        await asyncio.to_thread(wait_until, lambda: read["records"] == 2 * STEP)
        await asyncio.to_thread(wait_until, lambda: read["looks"] > 30)
        before = read.copy()
        await asyncio.to_thread(wait_until, lambda: read["looks"] > 60)
        await asyncio.to_thread(succeed, 1)
        assert await results[0] == "ok"
        assert (read - before).keys() == {"looks", "fetches", "records"}
        assert read["records"] < 2 * STEP + 5
        for _ in range(2):
            await asyncio.to_thread(succeed, STEP)
        monkeypatch.setattr(waiting, "_FEW", 2 * STEP)  # for an ending that took long to commit
        assert await asyncio.gather(*results) == ["ok"] * 2 * STEP

    asyncio.run(main())


def test_each_waiter_gets_its_own_answer(lab, step):
    from lab.wiring import Jobs

    async def main():
        jobs = Jobs()
        kept, cancelled, purged = await jobs.step_async.dispatch_many([step()] * 3)
        handles = [cancelled, cancelled, purged, jobs.step_sync.handle(kept.id)]
        results = asyncio.gather(*(each.result() for each in handles), return_exceptions=True)
        given_up = asyncio.ensure_future(cancelled.result())
        with pytest.raises(TimeoutError, match="is still Waiting after 50ms; is a worker running"):
            await kept.result(timeout="50ms")
        given_up.cancel()
        await cancelled.cancel()
        driver, name = lab.driver()
        driver.delete(name, [purged.id], ["waiting"])
        return list(map(type, await results))

    assert asyncio.run(main()) == [forj.JobCancelled] * 2 + [forj.JobNotFound] * 2
