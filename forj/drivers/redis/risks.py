"""The settings of a Redis server under which it can lose jobs."""

import re
from collections.abc import Iterator
from contextlib import suppress

import redis

from forj.drivers.redis.nodes import Node


def risks(node: Node) -> Iterator[str]:
    """As many as can be learnt: an ACL or a managed service may forbid INFO or CONFIG."""
    with suppress(redis.RedisError):
        info = dict(re.findall(r"(\w+):(\S*)", node.ask("INFO").decode(errors="replace")))
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            yield (
                f"has the eviction policy {policy}, so it may drop jobs when it is full; "
                "set maxmemory-policy noeviction"
            )
        if info.get("aof_enabled") == "0" and node.ask("CONFIG", "GET", "save") == [b"save", b""]:
            yield "has no persistence, so a restart loses every job; set appendonly yes"
