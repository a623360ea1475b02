"""Redis as the driver sees it, on one machine or many: runs scripts, and hears wake-ups."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import redis
from redis.exceptions import MovedError, NoScriptError

from forj.core.errors import ConfigError, ForjError, Outage
from forj.drivers.protocol import Clock
from forj.drivers.protocol.capabilities import Reply, Subscription
from forj.drivers.redis.scripts import script
from forj.drivers.redis.transport.errors import explain, may_be_damage
from forj.drivers.redis.transport.nonblocking import RedisSubscription
from forj.drivers.redis.transport.safety import Safety, memory_excess
from forj.drivers.redis.transport.topologies import open_topology
from forj.drivers.urls import StoreUrl, parse_redis_url

T = TypeVar("T")

log = logging.getLogger("forj")

_STORING = ("push", "fan_out")  # the scripts that take new jobs from a producer


class Server:
    def __init__(self, url: StoreUrl, clock: Clock | None) -> None:
        self.url = url
        self._clock = clock
        self._is_cluster = url.is_cluster
        try:
            self._topology = open_topology(parse_redis_url(url.text, "the URL"))
        except (TypeError, ValueError, redis.RedisError) as error:
            raise ConfigError(f"{url} has an option that redis-py refuses: {error}") from None
        self._safety = Safety(url, self._topology)

    def run(
        self, name: str, key: str, arguments: Sequence[object], *, is_durable: bool = False
    ) -> Any:
        """Run a script, which may use any key that has the hash tag of `key`.

        If it finds its queue damaged, that is repaired, and the script runs again.
        """
        try:
            return self._run(name, key, arguments, is_durable)
        except (redis.RedisError, OSError) as error:
            if not isinstance(error, redis.ResponseError) or not may_be_damage(error):
                raise self._failure(error) from error
            with self._explaining():
                self._repair(key)
                # An exchange may have claimed jobs before it failed. Its caller must repeat it,
                # since only that can say that it is a repeat.
                if name == "exchange":
                    raise redis.ResponseError(f"DAMAGED {error}") from error
                return self._run(name, key, arguments, is_durable)

    def send(
        self, name: str, key: str, arguments: Sequence[object], decode: Callable[[Any], T]
    ) -> Reply[T] | None:
        """Start a script without blocking, or return None if that cannot be done just now."""
        node = self._topology.known_node(key)
        if node is None or (name in _STORING and not self._safety.is_plain(node)):
            return None
        sha = script(name, self._clock is not None).sha
        return node.send(decode, "EVALSHA", sha, *self._with_keys(key, arguments))

    def keys(self, pattern: str, beside: str | None = None) -> list[str]:
        """Of every primary, or only of the one that holds the key `beside`."""
        found: list[str] = []
        with self._explaining():
            for node in [self._topology.node(beside)] if beside else self._topology.primaries():
                cursor = None
                while cursor != b"0":
                    cursor, keys = node.ask("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1_000)
                    found += map(bytes.decode, keys)
        return found

    def check(self, key: str) -> list[str]:
        """Refuse a server that evicts. Returns warnings about any primary's other settings."""
        places: dict[str, list[str]] = {}
        with self._explaining():
            self._safety.refuse_eviction(self._topology.node(key))
            for node in self._topology.primaries():
                for risk in self._safety.risks(node):
                    places.setdefault(risk, []).append(str(node.address))
        return [
            f"Redis at {self.url} (on {', '.join(nodes)}) {risk}"
            if self._is_cluster
            else f"Redis at {self.url} {risk}"
            for risk, nodes in places.items()
        ]

    def waits_for_replicas(self, key: str) -> bool:
        with self._explaining():
            return self._safety.waits_for_replicas(self._topology.node(key))

    def excess(self, key: str) -> int:
        """By how many bytes the key's server is over its maxmemory; 0 if it does not say."""
        with self._explaining():
            return memory_excess(self._topology.node(key))

    def subscribe(self, channels: Mapping[str, str]) -> Subscription:
        """Any node will do, since a cluster passes what is published to all of them."""
        with self._explaining():
            connection = self._topology.node(next(iter(channels))).new_connection()
            connection.connect()
        queues = {channel.encode(): queue for channel, queue in channels.items()}
        return RedisSubscription(connection, queues, self._failure)

    def close(self) -> None:
        self._topology.close_idle()

    def _with_keys(self, key: str, arguments: Sequence[object]) -> tuple[object, ...]:
        # While a slot moves, a script that met a key which has already left would fail halfway.
        # But a cluster then refuses to start one that declares several keys, of which one is
        # missing. So on a cluster, each script also declares a key that never exists.
        keys = (2, key, f"{key}:absent") if self._is_cluster else (1, key)
        if self._clock is None:
            return (*keys, *arguments)
        return (*keys, *arguments, self._clock())

    def _run(self, name: str, key: str, arguments: Sequence[object], is_durable: bool) -> Any:
        """The script runs at most once."""
        arguments = self._with_keys(key, arguments)
        try:
            return self._evaluate(name, key, arguments, is_durable)
        except MovedError:  # so it has not run
            self._topology.forget()
            return self._evaluate(name, key, arguments, is_durable)

    def _evaluate(self, name: str, key: str, arguments: Sequence[object], is_durable: bool) -> Any:
        source, sha = script(name, self._clock is not None)
        node = self._topology.node(key)
        if name in _STORING:
            self._safety.refuse_eviction(node)
        ask: Callable[..., Any] = (
            partial(self._safety.ask_durably, node) if is_durable else node.ask
        )
        try:
            return ask("EVALSHA", sha, *arguments)
        except NoScriptError:
            return ask("EVAL", source, *arguments)

    def _repair(self, key: str) -> None:
        while (totals := self._run("repair", key, (), is_durable=False)) == 0:
            pass
        if totals:
            log.warning(
                "Redis at %s had lost some of the keys %s*, probably by eviction. The queue has "
                "been repaired: %d job(s) were restored, and %d had lost their payload. "
                "`bin/app queue:failed` lists those that cannot go on by themselves",
                self.url,
                key.removesuffix("meta"),
                *map(int, totals),
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> ForjError:
        failure = explain(error, self.url)
        if isinstance(failure, Outage):
            self._topology.forget()
        if isinstance(error, redis.ReadOnlyError | redis.TimeoutError):
            # The idle connections lead to the same server, which is now a replica, or is silent.
            self._topology.close_idle()
        return failure
