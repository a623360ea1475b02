import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from forj import QueueUnavailable, Status
from forj.core.errors import Outage
from forj.drivers.redis.transport.nonblocking import socket_of
from tests.support.servers import Sentinel
from tests.support.stores import on_the_cluster


@pytest.fixture(params=["single", "sentinel", pytest.param("cluster", marks=on_the_cluster)])
def url(request, start, redis_server):
    if request.param == "sentinel":
        return f"redis+sentinel://127.0.0.1:{start(redis_server.port, kind=Sentinel).port}/jobs"
    if request.param == "cluster":
        return request.getfixturevalue("redis_cluster").url
    return redis_server.url


def test_more_threads_than_connections_wait_their_turn(connect, redis_server):
    queue = connect(f"{redis_server.url}?max_connections=2&timeout=30&client_name=crowd")
    with ThreadPoolExecutor(120) as threads:
        list(threads.map(queue.push, map(str, range(240))))
    assert queue.counts() == {Status.Waiting: 240}
    assert [client["name"] for client in redis_server.client.client_list()].count("crowd") <= 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_driver_works_on_both_sides_of_a_fork(connect, url):
    queue = connect(url)
    queue.push("before")
    if (child := os.fork()) == 0:
        try:
            queue.driver.close()
            queue.push("child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    queue.push("after")
    assert queue.claim() == ["before", "child", "after"]


def test_a_script_is_never_repeated_silently_whatever_the_url_asks(connect, proxy):
    queue = connect(f"{proxy.url}?retry_on_timeout=true")
    queue.push("first", "second")
    proxy.drop_next_reply(reply=b"first")
    with pytest.raises(Outage):
        queue.claim(1)
    assert queue.counts() == {Status.Waiting: 1, Status.Running: 1}


def test_a_url_of_the_wrong_kind_is_named(connect, start, redis_server):
    plain = f"127.0.0.1:{redis_server.port}"
    sentinel = f"127.0.0.1:{start(redis_server.port, kind=Sentinel).port}"
    for url, message in {
        f"redis+cluster://{plain}": "is not a cluster",
        f"redis+sentinel://{plain}/jobs": "is not a sentinel",
        f"redis://{sentinel}": r"if it is a sentinel, use redis\+sentinel://",
        f"redis+sentinel://{sentinel}/jbos": 'no sentinel that watches a primary named "jbos"',
    }.items():
        with pytest.raises(QueueUnavailable, match=message):
            connect(url).counts()


def test_redis_py_still_keeps_its_socket_where_the_non_blocking_calls_look(redis_server):
    connection = redis.Connection("127.0.0.1", redis_server.port, socket_timeout=1)
    connection.connect()
    found = socket_of(connection)
    assert (found.getpeername()[1], os.get_blocking(found.fileno())) == (redis_server.port, False)
    connection.disconnect()
