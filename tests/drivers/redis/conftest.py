from contextlib import ExitStack
from itertools import count

import pytest

from tests.support.proxy import Proxy
from tests.support.servers import RedisServer


@pytest.fixture
def start(tmp_path):
    """Start a server of this test's own."""
    numbers = count()
    with ExitStack() as servers:
        yield lambda *arguments, kind=RedisServer, **options: servers.enter_context(
            kind(tmp_path / f"server-{next(numbers)}", *arguments, **options)
        )


@pytest.fixture
def proxy(redis_server):
    with Proxy(redis_server.port) as proxy:
        proxy.url = f"redis://127.0.0.1:{proxy.port}"
        yield proxy
