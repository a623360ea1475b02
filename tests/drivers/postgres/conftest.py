import psycopg
import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def store_url(postgres_server):
    return postgres_server.url


@pytest.fixture
def queue(connect, store_url):
    """The lab's default queue, as another process would see it."""
    return connect(store_url, "lab.default")


@pytest.fixture
def connection(store_url):
    """The application's own."""
    with psycopg.connect(store_url) as connection:
        yield connection


@pytest.fixture
def proxy(postgres_server):
    with Proxy(postgres_server.port) as proxy:
        proxy.url = f"postgresql://postgres@127.0.0.1:{proxy.port}/postgres"
        yield proxy
