from contextlib import ExitStack

import pytest

from forj.messages import SyncMessages


@pytest.fixture
def client(store_url):
    with ExitStack() as clients:
        yield lambda **options: clients.enter_context(
            SyncMessages(store_url, **{"app": "lab"} | options)
        )


@pytest.fixture
def mq(client):
    return client()


def bodies(messages):
    return [message.body for message in messages]


def drain(mq, queue="orders", group=None):
    return bodies(mq.receive(queue, 1_000, 0, "auto", group))
