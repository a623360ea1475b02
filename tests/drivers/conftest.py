import pytest


@pytest.fixture
def queue(connect, store_url):
    return connect(store_url)


@pytest.fixture
def driver(queue):
    return queue.driver
