"""Each stated limit admits what is at it, and refuses what is past it."""

import asyncio
import shutil
from typing import Any

import pytest

import forj
from forj import Status
from forj.core import bounds
from forj.core.outcomes import describe
from forj.core.serialization.codec import Codec
from forj.core.tracebacks import format_traceback
from tests.support.stores import on_durable_stores


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize("depth", [bounds.MAX_NESTING + 1, 100_000])
def test_nesting(depth):
    codec = Codec(Any, "it")
    codec.encode(nested(bounds.MAX_NESTING), 2**20)
    with pytest.raises(forj.InvalidPayload, match="deeper than the limit of 200 levels"):
        codec.encode(nested(depth), 2**20)
    with pytest.raises(forj.InvalidPayload, match="deeper than the limit of 200 levels"):
        codec.parse("[" * depth + "1" + "]" * depth)


@on_durable_stores
def test_a_job_at_every_limit_runs(lab, step):
    key = "😀" * bounds.MAX_KEY_LENGTH
    metadata = {"k": "v" * (bounds.MAX_METADATA_BYTES - 1)}
    label = "x" * (2**20 - len(step(label="").model_dump_json()))
    handle = lab.jobs.step_async.dispatch(step(label=label), id=key, tenant=key, metadata=metadata)
    lab.burst()
    assert handle.result() == label
    with pytest.raises(forj.InvalidPayload, match="is 1,048,577 bytes"):
        lab.jobs.step_async.dispatch(step(label=label + "x"))
    for options in ({"id": key + "x"}, {"tenant": key + "x"}, {"metadata": {key + "x": ""}}):
        with pytest.raises(forj.InvalidOption, match="must have 1 to 255 characters, not 256"):
            lab.jobs.step_async.dispatch(step(), **options)
    with pytest.raises(forj.InvalidOption, match="over the limit of 8,192 bytes"):
        lab.jobs.step_async.dispatch(step(), metadata=metadata | {"l": ""})


def test_an_endless_payload_on_stdin_is_refused(lab):
    command = "yes | bin/app job:dispatch text:repeat --payload -"
    assert "far over the limit of 1,048,576 bytes" in lab.run("sh", "-c", command, status=2).stderr


def test_a_stored_error_keeps_its_two_ends():
    error = ValueError("first" + "x" * 10**6 + "last")
    for text, limit in [
        (describe(error), bounds.MAX_ERROR_LENGTH),
        (format_traceback(error), bounds.MAX_TRACEBACK_LENGTH),
    ]:
        assert (len(text) <= limit, "first" in text, "last" in text) == (True, True, True)


def test_a_nearly_full_disk_refuses_dispatches_while_workers_drain(lab, step, monkeypatch):
    from lab.wiring.worker import running

    handle = lab.jobs.step_async.dispatch(step())
    nearly_full = shutil.disk_usage(lab.scratch)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(forj.QueueUnavailable, match=r"the disk of .*jobs\.db is full"):
        lab.jobs.step_async.dispatch(step())

    async def drain():
        async with running():
            await asyncio.to_thread(lab.wait_for_status, handle, Status.Succeeded)

    asyncio.run(drain())


def test_on_a_disk_that_is_nearly_full_finished_jobs_give_way(connect, store_url, monkeypatch):
    queue = connect(store_url)
    for number in range(40):
        queue.push(str(number), payload=b"x" * 100_000)
        queue.settle(*queue.claim(), "succeeded")
    nearly_full = shutil.disk_usage(".")._replace(free=31 * 2**20, total=2**40)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    assert queue.push("new") == {}
    assert (queue.record("0"), queue.record("39").status) == (None, Status.Succeeded)


def test_a_write_that_fails_is_clear_and_loses_nothing(lab):
    stored = lab.python("""
        import resource
        import forj
        from lab.models import Step
        from lab.wiring import SyncJobs

        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        for stored in range(100):
            try:
                SyncJobs().step_async.dispatch(Step(label="x" * 20_000))
            except forj.QueueUnavailable as error:
                assert "check that its disk has free space" in str(error), error
                print(stored)
                break
    """)
    lab.burst()
    assert 0 < int(stored.stdout) == sum(line.startswith("end") for line in lab.journal())
