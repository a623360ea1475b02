"""Many callers wait for results at the cost of one."""

import asyncio
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest

import forj
from forj.client import waiting
from forj.drivers.protocol.inspection import ById
from forj.drivers.protocol.jobs import Settlement
from forj.drivers.protocol.rules import CHUNK_SIZE
from tests.drivers.queue import QueueUnderTest
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


@on_durable_stores
def test_many_waiters_share_small_reads(lab, step, monkeypatch):
    from lab.wiring import Jobs

    monkeypatch.setattr(waiting, "_FULL_POLL_INTERVAL", 3_600)
    driver, name = lab.driver()
    worker, read = QueueUnderTest(driver, name), Counter()
    inspector = type(worker.inspector)
    fetch, browse = inspector.fetch, inspector.browse

    def counted_fetch(queue, ids, **options):
        read.update(fetches=1, records=len(ids))
        # `fetch` browses too, and that is no poll.
        return fetch(SimpleNamespace(browse=partial(browse, queue)), ids, **options)

    def counted_browse(queue, path, parts, *rest):
        assert not parts
        read.update(polls=1, states=len(path.ids) if isinstance(path, ById) else 0)
        return browse(queue, path, parts, *rest)

    monkeypatch.setattr(inspector, "fetch", counted_fetch)
    monkeypatch.setattr(inspector, "browse", counted_browse)

    def succeed(count):
        ids = worker.claim(count)
        worker.exchange([Settlement(id, worker.tokens[id], "succeeded", 0, b'"ok"') for id in ids])

    async def main():
        handles = await Jobs().step_async.dispatch_many([step()] * 2 * CHUNK_SIZE)
        results = [asyncio.ensure_future(handle.result()) for handle in handles]
        await asyncio.to_thread(wait_until, lambda: read["records"] == 2 * CHUNK_SIZE)
        await asyncio.to_thread(wait_until, lambda: read["polls"] > 30)
        before = read.copy()
        await asyncio.to_thread(wait_until, lambda: read["polls"] > 60)
        await asyncio.to_thread(succeed, 1)
        assert await results[0] == "ok"
        assert (read - before).keys() == {"polls", "fetches", "records"}
        assert read["records"] < 2 * CHUNK_SIZE + 5
        for _ in range(2):
            await asyncio.to_thread(succeed, CHUNK_SIZE)
        # Poll each job from here on, in case an ending took long to commit.
        monkeypatch.setattr(waiting, "_FEW", 2 * CHUNK_SIZE)
        assert await asyncio.gather(*results) == ["ok"] * 2 * CHUNK_SIZE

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
        queue = lab.queue()
        queue.jobs.delete([purged.id], ["waiting"])
        return list(map(type, await results))

    assert asyncio.run(main()) == [forj.JobCancelled] * 2 + [forj.JobNotFound] * 2
