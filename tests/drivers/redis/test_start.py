"""What a worker says of its Redis when it starts."""

from pathlib import Path

import pytest
import redis

from forj.drivers.redis.transport.errors import explain
from forj.drivers.urls import parse_url
from tests.support.servers import free_port


def test_an_unreachable_store_is_one_line(lab, use):
    use(f"redis://:hunter2@127.0.0.1:{free_port()}")
    (line,) = lab.app("worker", status=1).stderr.splitlines()
    assert "cannot reach Redis at redis://:***@127.0.0.1" in line


def test_a_wrong_password_is_named(lab, use, start):
    use(start(password="right").url.replace("//", "//:hunter2@"))
    (line,) = lab.app("worker", status=1).stderr.splitlines()
    assert "refused the user name or password" in line
    assert "hunter2" not in line


def test_settings_that_lose_jobs_are_warned_of_once(lab, use, start):
    use(start("--maxmemory-policy", "allkeys-lru").url)
    log = lab.burst().stderr
    assert log.count("eviction policy allkeys-lru") == log.count("has no persistence") == 1


@pytest.mark.parametrize("options", [("--appendonly", "yes"), ("--save", "60 1")])
def test_a_persistent_redis_gets_no_warning(connect, start, options):
    assert connect(start(*options).url).driver.check("shop.emails") == []


def test_a_redis_older_than_7_is_named():
    # What Redis 6.2 answers to a script's flags.
    reply = "Error compiling script (new function): user_script:1: unexpected symbol near '#'"
    error = explain(redis.ResponseError(reply), parse_url("redis://old", "the URL", Path()))
    assert str(error) == "Redis at redis://old is too old; forj needs Redis 7 or later"
