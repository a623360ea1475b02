"""What could make a Redis server lose a job: eviction, a failover, or a restart."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qs

import redis

from forj.core.errors import ConfigError
from forj.drivers.redis.transport.errors import Unreplicated
from forj.drivers.redis.transport.nodes import WAIT_OPTION, Node
from forj.drivers.redis.transport.topologies import Topology
from forj.drivers.urls import StoreUrl

_FACTS_LIFETIME = 1.0
_LONGEST_LAG = 1  # seconds; a replica in good health reports at least once a second


class Facts(NamedTuple):
    """What a primary last said of itself."""

    eviction_policy: str | None  # None unless it can evict a queue's keys
    replicas_needed: int  # that must have a write before it counts
    expires_at: float


class Safety:
    def __init__(self, url: StoreUrl, topology: Topology) -> None:
        self._url = url
        self._topology = topology
        self._waits = _waits_for_replicas(url)
        self._facts: dict[Node, Facts] = {}

    def is_plain(self, node: Node) -> bool:
        """Whether it is known, without asking, that a write needs no check and no wait."""
        facts = self._facts.get(node)
        if facts is None or time.monotonic() >= facts.expires_at:
            return False
        return not (facts.eviction_policy or facts.replicas_needed)

    def waits_for_replicas(self, node: Node) -> bool:
        return self._facts_of(node).replicas_needed > 0

    def refuse_eviction(self, node: Node) -> None:
        if policy := self._facts_of(node).eviction_policy:
            raise ConfigError(
                f"Redis at {self._url} has maxmemory-policy {policy}, so it drops jobs when it is "
                "full; set maxmemory-policy to noeviction, or give the queue a Redis of its own"
            )

    def ask_durably(self, node: Node, *command: object) -> object:
        """Run a command, and wait until its writes would survive a failover."""
        facts = self._facts_of(node)
        if not (needed := facts.replicas_needed):
            return node.ask(*command)
        patience = max(round(node.timeout * 1_000 / 4), 1)
        reply, confirmed = node.ask(*command, then=("WAIT", needed, patience))
        if confirmed < needed:
            self._facts[node] = facts._replace(expires_at=0.0)  # the replica may have left
            raise Unreplicated(
                f"{confirmed} of {needed} replica(s) confirmed it in time; mend or stop the "
                f"others, or accept that risk with {WAIT_OPTION}=false in the URL"
            )
        return reply

    def risks(self, node: Node) -> Iterator[str]:
        """The settings that deserve a warning, but are not refused."""
        if not (info := _info(node)):
            yield "does not allow INFO, so forj cannot tell if it evicts jobs or has replicas"
        if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
            yield (
                f"has the eviction policy {policy}, and will be refused once it has a maxmemory; "
                "set maxmemory-policy noeviction"
            )
        with suppress(redis.ResponseError):  # an ACL or a managed service may forbid CONFIG
            if info.get("aof_enabled") == "0" and node.ask("CONFIG", "GET", "save")[1:] == [b""]:
                yield "has no persistence, so a restart loses every job; set appendonly yes"

    def _facts_of(self, node: Node) -> Facts:
        old = self._facts.get(node)
        if old and time.monotonic() < old.expires_at:
            return old
        info = _info(node, "memory", "replication")
        if not info and self._waits and self._topology.can_fail_over(node):
            raise ConfigError(
                f"Redis at {self._url} does not allow INFO, so forj cannot wait for its replicas; "
                f"add +info +wait to the user's ACL, or {WAIT_OPTION}=false to the URL"
            )
        needed = _replicas_needed(info) if self._waits else 0
        if self._waits and (old is None or needed < old.replicas_needed):
            self._topology.confirm(node)
        policy = info.get("maxmemory_policy", "")
        evicts = policy.startswith("allkeys") and info.get("maxmemory") != "0"
        facts = Facts(policy if evicts else None, needed, time.monotonic() + _FACTS_LIFETIME)
        self._facts[node] = facts
        return facts


def memory_excess(node: Node) -> int:
    info = _info(node, "memory")
    used, exempt, limit = (
        int(info.get(name, 0)) for name in ("used_memory", "mem_not_counted_for_evict", "maxmemory")
    )
    return used - exempt - limit


def _replicas_needed(info: dict[str, str]) -> int:
    """Every replica that keeps up, since any may be promoted; and half of all, at the least.

    One that lags is passed over in a failover, as long as another has more of the data.
    """
    online = (re.search(r"state=online.*lag=(\d+)", text) for text in info.values())
    lags = [int(match[1]) for match in online if match]
    return max(sum(lag <= _LONGEST_LAG for lag in lags), (len(lags) + 1) // 2)


def _info(node: Node, *sections: str) -> dict[str, str]:
    """Empty where the server does not allow INFO."""
    try:
        text = node.ask("INFO", *sections).decode(errors="replace")
    except redis.ResponseError as error:
        if isinstance(error, redis.exceptions.NoPermissionError) or "unknown command" in str(error):
            return {}
        raise
    return dict(re.findall(r"(?m)^(\w+):(\S*)", text))


def _waits_for_replicas(url: StoreUrl) -> bool:
    text = parse_qs(url.text.partition("?")[2]).get(WAIT_OPTION, ["true"])[-1]
    if text.lower() not in ("true", "false"):
        raise ConfigError(f"{url}: {WAIT_OPTION} must be true or false, not {text!r}")
    return text.lower() == "true"
