"""The application in web.py, under uvicorn and under FastAPI's test client."""

import asyncio
import importlib
import signal
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest import mock

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import forj
from forj.integrations.fastapi import JobsDependency, lifespan
from forj.worker.errors import WorkerFailed
from tests.support.projects import REPOSITORY
from tests.support.servers import free_port
from tests.support.stores import on_stores
from tests.support.waiting import wait_until


@pytest.fixture
def web(lab):
    """Imported anew, because a client keeps the settings that it first read."""
    sys.modules.pop("tests.integrations.web", None)
    return importlib.import_module("tests.integrations.web")


def serve(lab, app):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", f"tests.integrations.web:{app}", f"--port={port}"]
    server = lab.spawn(*command, f"--app-dir={REPOSITORY}").wait_for("Uvicorn running")
    return server, httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)


def dispatch_both(lab, http):
    return [
        job.handle(http.post(f"/{label}", json={"label": label}).raise_for_status().json())
        for label, job in [("async", lab.jobs.step_async), ("sync", lab.jobs.step_sync)]
    ]


def test_workers_apart_run_what_the_server_dispatched(lab):
    server, http = serve(lab, "apart")
    with http:
        handles = dispatch_both(lab, http)
    server.stop()
    assert "Application shutdown complete" in server.log
    assert lab.journal() == []
    lab.burst()
    assert [handle.result() for handle in handles] == ["async", "sync"]


@on_stores("redis")
def test_workers_in_the_server_run_the_same_handlers_and_drain_on_sigterm(lab):
    server, http = serve(lab, "together")
    with http:
        assert http.get("/greeting").json() == "hello"
        assert [each.result(timeout=30) for each in dispatch_both(lab, http)] == ["async", "sync"]
        slow = http.post("/async", json={"label": "slow", "gate": "slow"}).json()
    lab.wait_for_note("start slow")
    server.send(signal.SIGTERM)
    server.wait_for("Waiting for application shutdown")
    lab.open_gate("slow")
    server.exit_status()
    assert "Application shutdown complete" in server.log
    assert lab.jobs.step_async.handle(slow).status() is forj.Status.Succeeded
    assert lab.journal()[:2] == ["own lifespan starts", "open config"]
    assert lab.journal()[-2:] == ["close config", "own lifespan ends"]


@on_stores("redis")
@pytest.mark.parametrize("route", ["/async", "/sync"])
def test_the_lifespan_closes_the_client(web, redis_server, route):
    def connections():
        return {each["id"] for each in redis_server.client.client_list()}

    before = connections()
    dependency = web.get_jobs if route == "/async" else web.get_sync_jobs
    app = FastAPI(lifespan=lifespan(dependency))
    app.include_router(web.router)
    with TestClient(app) as http:
        http.post(route, json={}).raise_for_status()
        assert connections() - before
    wait_until(lambda: connections() <= before, "the client's connections to close")


def test_the_dependency_can_be_overridden(lab, web, step):
    fake = mock.AsyncMock()
    fake.step_async.dispatch.return_value = SimpleNamespace(id="fake")
    web.apart.dependency_overrides[web.get_jobs] = lambda: fake
    with TestClient(web.apart) as http:
        assert http.post("/async", json={}).json() == "fake"
    fake.step_async.dispatch.assert_awaited_once_with(step())
    assert lab.counts() == {}


def test_the_harness_catches_what_routes_dispatch(lab, web, step):
    from lab.wiring.testing import harness

    with harness() as test:
        dispatch_both(lab, TestClient(web.apart))
        assert test.dispatched(test.jobs.step_async) == [step(label="async")]
        assert test.dispatched(test.jobs.step_sync) == [step(label="sync")]
    assert lab.counts() == {}


def test_the_server_does_not_start_if_the_workers_cannot(lab, web, monkeypatch):
    monkeypatch.setenv("LAB_FAULT", "open fails")
    with pytest.raises(WorkerFailed, match="no database"), TestClient(web.together):
        pytest.fail("it started")
    assert lab.journal()[-1] == "own lifespan ends"


def test_workers_that_fail_start_again(lab, web, caplog):
    async def break_providers():
        (host,) = (task for task in asyncio.all_tasks() if task.get_name() == "forj-providers")
        host.cancel()

    with TestClient(web.together) as http:
        http.portal.call(break_providers)
        lab.wait_for_note("open config", times=2)
        assert [each.result(timeout=30) for each in dispatch_both(lab, http)] == ["async", "sync"]
    assert "the workers failed, and start again in" in caplog.text


def test_a_shutdown_does_not_wait_for_the_next_start(caplog):
    @asynccontextmanager
    async def workers():
        starts.append(None)
        async with asyncio.timeout(0.05):
            yield

    starts = []
    patient = mock.patch("forj.integrations.fastapi._RESTART", forj.Backoff("1h"))
    with patient, TestClient(FastAPI(lifespan=lifespan(workers=workers))):
        wait_until(lambda: "start again" in caplog.text)
    assert len(starts) == 1


def test_likely_slips_are_explained(web):
    with pytest.raises(forj.InvalidOption, match="takes the generated class"):
        JobsDependency(web.Jobs())
    with pytest.raises(forj.InvalidOption, match=r"JobsDependency\(Jobs\)"):
        lifespan(web.Jobs)
    with pytest.raises(forj.InvalidOption, match="write workers=running"):
        lifespan(workers=web.running())
    uncalled = TestClient(FastAPI(lifespan=lifespan))
    with pytest.raises(forj.InvalidOption, match=r"lifespan=lifespan\(get_jobs\)"), uncalled:
        pytest.fail("it started")
