import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import forj
from forj import Status
from forj.drivers.protocol.rules import CHUNK_SIZE
from tests.support.servers import free_port
from tests.support.stores import on_durable_stores, on_every_store


def waiting(lab):
    queue = lab.queue("default")
    return queue.inspector.stats().counts[Status.Waiting]


@on_every_store
def test_a_dispatch_stores_the_job_with_its_options(lab, step):
    options = {"priority": 3, "retries": 4, "tenant": "acme", "metadata": {"k": "v"}}
    handle = lab.jobs.step_async.dispatch(step(label="a"), id="mine", delay="1h", **options)
    shown = lab.show(handle)
    assert (handle.id, handle.duplicate, handle.status()) == ("mine", False, Status.Scheduled)
    assert options.items() <= shown.items()
    assert shown["payload"]["label"] == "a"


@on_every_store
def test_at_takes_an_aware_datetime(lab, step):
    at = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    handle = lab.jobs.step_async.dispatch(step(), at=at)
    assert datetime.fromisoformat(lab.show(handle)["due_at"]) == at


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": datetime(2030, 1, 1)}, "at must be a datetime with a time zone"),
        ({"at": datetime.now(UTC), "delay": 1}, "not both"),
        ({"at": datetime.max.replace(tzinfo=UTC)}, "at must be within 36500d"),
        ({"delay": "soon"}, "delay must be a duration"),
        ({"priority": 100}, "priority must be a whole number from 0 to 99"),
        ({"retries": -1}, "retries must be"),
        ({"id": ""}, "id must have 1 to 255 characters"),
        ({"id": 7}, "id must be text"),
        ({"tenant": "a\x00"}, "tenant must not hold NUL"),
        ({"metadata": {"n": 1}}, r"metadata\['n'\] must be text"),
        ({"metadata": {"n": "x" * 9_000}}, "over the limit of 8,192 bytes"),
        ({"dealy": 1}, 'did you mean "delay"'),
    ],
)
def test_a_bad_option_stores_nothing(lab, step, options, message):
    with pytest.raises(forj.InvalidOption, match=message):
        lab.jobs.step_async.dispatch(step(), **options)
    assert waiting(lab) == 0


@on_every_store
def test_an_id_is_a_duplicate_or_a_conflict(lab, step):
    lab.jobs.step_async.dispatch(step(label="first"), id="one", tenant="a")
    again = lab.jobs.step_async.dispatch(step(label="second"), id="one", tenant="a")
    assert (again.duplicate, lab.show(again)["payload"]["label"]) == (True, "first")
    with pytest.raises(forj.IdConflict, match="another tenant"):
        lab.jobs.step_async.dispatch(step(), id="one", tenant="b")
    with pytest.raises(forj.IdConflict, match='by a "step:async" job'):
        lab.jobs.step_sync.dispatch(step(), id="one", tenant="a")


@on_every_store
def test_dispatch_many_takes_any_amount_from_any_iterable(lab):
    handles = lab.jobs.text_repeat.dispatch_many(n for n in range(2 * CHUNK_SIZE + 1))
    assert waiting(lab) == len({handle.id for handle in handles}) == 2 * CHUNK_SIZE + 1
    assert lab.show(handles[-1])["payload"] == 2 * CHUNK_SIZE
    assert lab.jobs.text_repeat.dispatch_many([]) == []


def test_one_bad_payload_means_that_nothing_is_dispatched(lab):
    with pytest.raises(forj.InvalidPayload, match="nothing was dispatched: at index 1500"):
        lab.jobs.text_repeat.dispatch_many([*range(1_500), "many"])
    assert waiting(lab) == 0


def test_the_payload_limit_is_a_setting(lab, step, monkeypatch):
    monkeypatch.setenv("QUEUE_MAX_PAYLOAD_BYTES", "1KiB")
    with pytest.raises(forj.InvalidPayload, match=r"is 2,036 bytes, over the limit of 1,024"):
        lab.jobs.step_async.dispatch(step(label="x" * 2_000))


@on_every_store
def test_coroutines_that_dispatch_together_each_get_their_own_answer(lab):
    from lab.wiring import Jobs

    async def main():
        async with Jobs() as jobs:
            pairs = [jobs.text_repeat.dispatch(n, id=f"id-{n // 2}") for n in range(200)]
            many = [jobs.text_repeat.dispatch_many(range(700)) for _ in range(3)]
            handles = await asyncio.gather(*pairs, *many)
            assert await handles[0].status() is Status.Waiting
            return handles

    handles = asyncio.run(main())
    assert [handle.duplicate for handle in handles[:200]] == [False, True] * 100
    assert waiting(lab) == 100 + 2_100


@on_durable_stores
def test_results(lab, step):
    done = lab.jobs.step_async.dispatch(step(label="the result"))
    failed = lab.jobs.step_async.dispatch(step(raises=["error"]))
    cancelled = lab.jobs.step_async.dispatch(step())
    assert (cancelled.cancel(), cancelled.cancel()) == (True, False)
    with pytest.raises(TimeoutError, match=r"still Waiting after 10ms; is a worker running"):
        done.result(timeout="10ms")

    lab.worker("-q", "default")
    assert lab.jobs.step_async.handle(done.id).result(timeout=30) == "the result"
    with pytest.raises(forj.JobFailed, match="ValueError: it broke"):
        failed.result(timeout=30)
    with pytest.raises(forj.JobCancelled):
        cancelled.result(timeout=0)


def test_a_handle_finds_only_its_own_kind_of_job(lab, step):
    handle = lab.jobs.step_async.dispatch(step())
    with pytest.raises(forj.JobNotFound, match="no job 'nope'"):
        lab.jobs.step_async.handle("nope").status()
    with pytest.raises(forj.JobNotFound, match='is a "step:async", not a "step:sync"'):
        lab.jobs.step_sync.handle(handle.id).result(timeout=1)


def test_each_queue_may_have_its_own_store(lab, step, redis_server, monkeypatch):
    monkeypatch.setenv("QUEUE_HIGH_URL", redis_server.url)
    monkeypatch.setenv("QUEUE_HIGH_NAME", "urgent")
    handles = [lab.jobs.step_high.dispatch(step()), lab.jobs.step_low.dispatch(step())]
    assert redis_server.client.hkeys("forj:{urgent}:bodies") == [handles[0].id.encode()]
    lab.burst()
    assert [handle.status() for handle in handles] == [Status.Succeeded] * 2


def test_a_url_made_for_other_redis_clients_works(lab, step, redis_server, monkeypatch):
    monkeypatch.setenv("QUEUE_URL", f"{redis_server.url}?decode_responses=True&protocol=3")
    assert lab.jobs.step_async.dispatch(step()).status() is Status.Waiting


def test_a_sqlite_file_that_is_deleted_is_opened_anew(lab, step):
    worker = lab.worker()
    lab.jobs.step_async.dispatch(step()).result(timeout=30)
    lab.freeze(worker)
    for path in lab.scratch.glob("jobs.db*"):
        path.unlink()
    handle = lab.jobs.step_async.dispatch(step(label="after"))
    worker.thaw()
    assert handle.result(timeout=30) == "after"
    assert "has been deleted or replaced" in worker.log


def test_an_unreachable_store_fails_every_waiting_caller(lab, monkeypatch):
    from lab.wiring import Jobs

    monkeypatch.setenv("QUEUE_URL", f"redis://:hunter2@127.0.0.1:{free_port()}")

    async def main():
        jobs = Jobs()
        calls = [
            jobs.text_repeat.dispatch(1, id="one"),
            asyncio.to_thread(lab.jobs.text_repeat.dispatch, 1),
        ]
        # One after another, these would take many minutes to fail.
        calls += [jobs.text_repeat.handle(str(n)).status() for n in range(200)]
        return await asyncio.gather(*calls, return_exceptions=True)

    errors = asyncio.run(main())
    assert all(isinstance(error, forj.QueueUnavailable) for error in errors)
    assert (errors[0].confirmed, errors[0].uncertain) == ([], ["one"])
    assert "cannot reach Redis at redis://:***@127.0.0.1" in str(errors[1])


def test_importing_the_client_loads_no_handler_and_nothing_heavy(lab):
    lab.python("""
        import sys
        from lab.wiring import SyncJobs

        jobs = SyncJobs()
        assert not {"lab.jobs", "lab.models", "pydantic"} & sys.modules.keys()
        jobs.text_repeat.dispatch(1)
        assert not {"lab.jobs", "redis", "typer", "forj.worker"} & sys.modules.keys()

        import lab.wiring.worker, forj.cli.app, forj.worker.process.main
        lab.wiring.worker.import_registry()
        assert not {"jinja2", "libcst", "mypy", "forj.codegen"} & sys.modules.keys()
    """)
