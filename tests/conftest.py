import gc
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from forj.drivers import open_driver
from forj.drivers.urls import parse_url
from tests.drivers.queue import QueueUnderTest
from tests.support.clock import StoppedClock
from tests.support.lab import Lab
from tests.support.postgres import PostgresServer
from tests.support.projects import REPOSITORY, SHOP, Project, importable_copy
from tests.support.servers import RedisCluster, RedisServer

collect_ignore = ["apps"]

# The tests start hundreds of processes, which should not each compile forj anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # nor each search every installed package for those

# Every run tries the same examples, and none fails because the machine is slow.
settings.register_profile(
    "forj",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("forj")


def pytest_collection_finish():
    """On a busy machine, a collection of all that is loaded can outlast a store's timeout."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    """A developer's own settings must never reach a test, or point it at a real queue."""
    for name in list(os.environ):
        if "QUEUE_" in name or name.startswith(("FORJ_", "PG", "APP_SHUTDOWN", "VIRTUAL_ENV")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def _redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_server(_redis_server):
    """An empty Redis. A test that stops or reconfigures one starts its own."""
    _redis_server.client.flushall()
    return _redis_server


@pytest.fixture(scope="session")
def _valkey_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("valkey"), program="valkey-server") as server:
        yield server


@pytest.fixture
def valkey_server(_valkey_server):
    _valkey_server.client.flushall()
    return _valkey_server


@pytest.fixture(scope="session")
def _redis_cluster(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def redis_cluster(_redis_cluster):
    for node in _redis_cluster.nodes:
        node.client.flushall()
    return _redis_cluster


@pytest.fixture(scope="session")
def _postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_server(_postgres_server):
    """A Postgres with no schema of forj's. A test that stops or reconfigures one starts its own."""
    _postgres_server.empty()
    return _postgres_server


@pytest.fixture
def store_url(request, tmp_path):
    """SQLite, unless the test asks for others with `on_stores`."""
    store = getattr(request, "param", "sqlite")
    if store not in ("memory", "sqlite"):
        server = "redis_cluster" if store == "cluster" else f"{store}_server"
        return request.getfixturevalue(server).url
    return f"memory://{tmp_path}" if store == "memory" else f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def clock(monkeypatch):
    """Stops the clock of every store that the test opens in this process. `advance` moves it."""
    clock = StoppedClock()
    monkeypatch.setattr("forj.queues.store._shared", {})
    monkeypatch.setattr("forj.queues.store.open_driver", partial(open_driver, clock=clock))
    return clock


@pytest.fixture
def project(tmp_path):
    """An empty folder."""
    (tmp_path / "project").mkdir()
    project = Project(tmp_path / "project", tmp_path)
    yield project
    project.close()


@pytest.fixture
def shop(project):
    """A project whose package `shop` is empty, with the queues `default` and `emails`."""
    return project.write(SHOP)


@pytest.fixture(scope="session")
def _lab_root(tmp_path_factory):
    return importable_copy(REPOSITORY / "tests" / "apps" / "lab", tmp_path_factory.mktemp("lab"))


@pytest.fixture
def lab(_lab_root, store_url, tmp_path, monkeypatch):
    monkeypatch.setenv("QUEUE_URL", store_url)
    monkeypatch.setenv("LAB_FOLDER", str(tmp_path))
    lab = Lab(_lab_root, tmp_path)
    yield lab
    lab.close()
    lab.jobs.close()


@pytest.fixture
def step(lab):
    """The payload class of most of the lab's jobs."""
    from lab.models import Step

    return Step


@pytest.fixture
def use(lab, monkeypatch):
    """Point the lab's client and workers at a URL, before either is used."""
    return lambda url: monkeypatch.setenv("QUEUE_URL", url)


@pytest.fixture
def connect(request):
    """A queue at a URL, through a driver of its own."""
    clock = request.getfixturevalue("clock") if "clock" in request.fixturenames else None
    with ExitStack() as drivers:

        def connect(url, name="shop.emails"):
            driver = open_driver(parse_url(url, "the URL", Path.cwd()), clock)
            drivers.callback(driver.close)
            return QueueUnderTest(driver, name)

        yield connect
