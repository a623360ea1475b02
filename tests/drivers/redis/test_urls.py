from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import redis

from forj import ConfigError, QueueUnavailable
from forj.core.errors import InvalidOption
from forj.drivers.redis.transport.nodes import connection_options
from forj.drivers.urls import parse_redis_url, parse_url
from tests.support.waiting import wait_until


def test_a_sentinel_url_is_taken_apart():
    text = "rediss+sentinel://me:p%40ss@a,[::1]:5/my%20jobs/3?sentinel_password=other"
    url = parse_redis_url(text, "the URL")
    assert (url.addresses, url.primary_name) == ((("a", 26379), ("::1", 5)), "my jobs")
    options = connection_options(url)
    assert (options["username"], options["password"], options["db"]) == ("me", "p@ss", 3)
    assert options["connection_class"].__name__ == "SSLConnection"
    assert str(parse_url(text, "the URL", Path())) == (
        "rediss+sentinel://me:***@a,[::1]:5/my%20jobs/3?sentinel_password=***"
    )


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@a,b",
        "redis://:hunter2@a..b",
        "redis://:hunter2@a:0",
        "redis://:hunter2#@a",
        "redis+sentinel://:hunter2@a:1",
        "redis+sentinel://:hunter2@a:1,/jobs",
        "redis+sentinel://:hunter2@a:1,b:x/jobs",
        "redis+sentinel://me:1/hunter2@a",
        "redis+sentinel://a/jobs/x?sentinel_password=hunter2",
        "redis+cluster://:hunter2@a:1/2",
        "rediss+cluster://:hunter2@",
    ],
)
def test_a_bad_url_is_shown_its_form_without_its_password(url):
    with pytest.raises(InvalidOption, match="QUEUE_URL must look like") as caught:
        parse_url(url, "QUEUE_URL", Path())
    assert f"like {url.partition('//')[0]}//" in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("form", ["redis://{}", "redis+sentinel://{}/jobs", "redis+cluster://{}"])
def test_options_are_checked_at_once_and_nothing_connects(connect, proxy, form):
    url = form.format(f"127.0.0.1:{proxy.port}")
    connect(url).driver.close()
    with pytest.raises(ConfigError, match=r"option that redis-py refuses.*sockit_timeout"):
        connect(f"{url}?sockit_timeout=1")
    connect(proxy.url).counts()
    assert proxy.accepted == 1


@pytest.fixture
def socket_path(start):
    with TemporaryDirectory() as folder:  # pytest's own paths are too long for a socket
        start("--unixsocket", f"{folder}/redis.sock", password="hunter2")
        yield f"{folder}/redis.sock"


def test_each_spelling_of_a_unix_socket_reaches_one_database(connect, socket_path):
    urls = [
        f"unix://:hunter2@{socket_path}?db=2",
        f"unix://{socket_path}?db=2&password=hunter2",
        f"redis+socket://:hunter2@{socket_path}?virtual_host=2",
        f"redis+unix://default:hunter2@{socket_path}?db=2",
        f"redis://:hunter2@{socket_path}?db=2",
    ]
    for number, url in enumerate(urls):
        connect(url).push(str(number))
        assert connect(urls[0]).claim() == [str(number)]
        assert connect(f"unix://:hunter2@{socket_path}").claim() == []
        with pytest.raises(QueueUnavailable, match=r"cannot reach Redis at unix:.*gone") as caught:
            connect(url.replace("redis.sock", "gone")).counts()
        assert "hunter2" not in str(caught.value)


def test_a_worker_is_woken_over_a_unix_socket(lab, step, use, socket_path):
    use(url := f"unix://:hunter2@{socket_path}")
    lab.start_without_polling()
    with redis.from_url(url) as client:
        wait_until(client.pubsub_channels)
    lab.assert_woken(step())


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:hunter2@a?ssl_cert_reqs=none", "starts with rediss://"),
        ("rediss://:hunter2@a?ssl_cert_reqs=never", "required, optional or none"),
    ],
)
def test_a_wrong_tls_option_is_explained(connect, url, message):
    with pytest.raises(ConfigError, match=message) as caught:
        connect(url)
    assert "hunter2" not in str(caught.value)
