"""Redis as the driver sees it, on one machine or many: runs scripts, and hears wake-ups."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import redis
from redis.exceptions import MovedError, NoScriptError

from forj.core.errors import ConfigError, ForjError, Outage
from forj.drivers.protocol import Reply, Subscription
from forj.drivers.redis.errors import explain
from forj.drivers.redis.risks import risks
from forj.drivers.redis.scripts import script
from forj.drivers.redis.subscription import RedisSubscription
from forj.drivers.redis.topologies import open_topology
from forj.drivers.urls import StoreUrl, parse_redis_url

T = TypeVar("T")


class Server:
    def __init__(self, url: StoreUrl) -> None:
        self.url = url
        self._is_cluster = url.is_cluster
        try:
            self._topology = open_topology(parse_redis_url(url.text, "the URL"))
        except (TypeError, ValueError, redis.RedisError) as error:
            raise ConfigError(f"{url} has an option that redis-py refuses: {error}") from None

    def run(self, name: str, key: str, arguments: Sequence[object]) -> Any:
        """Run a script at most once. It may use any key that has the hash tag of `key`."""
        keys = self._declared(key)
        try:
            try:
                return self._evaluate(name, key, (*keys, *arguments))
            except MovedError:  # so it has not run
                self._topology.forget()
                return self._evaluate(name, key, (*keys, *arguments))
        except (redis.RedisError, OSError) as error:
            raise self._failure(error) from error

    def send(
        self, name: str, key: str, arguments: Sequence[object], decode: Callable[[Any], T]
    ) -> Reply[T] | None:
        if (node := self._topology.known_node(key)) is None:
            return None
        command = ("EVALSHA", script(name).sha, *self._declared(key), *arguments)
        return node.send(decode, self._failure, *command)

    def keys(self, pattern: str) -> list[str]:
        found: list[str] = []
        with self._explaining():
            for node in self._topology.primaries():
                cursor = None
                while cursor != b"0":
                    cursor, keys = node.ask("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1_000)
                    found += map(bytes.decode, keys)
        return found

    def warnings(self) -> list[str]:
        """About the settings of any primary that could lose jobs."""
        with self._explaining():
            primaries = self._topology.primaries()
        places: dict[str, list[str]] = {}
        for node in primaries:
            for risk in risks(node):
                places.setdefault(risk, []).append(str(node.address))
        return [
            f"Redis at {self.url} (on {', '.join(nodes)}) {risk}"
            if self._is_cluster
            else f"Redis at {self.url} {risk}"
            for risk, nodes in places.items()
        ]

    def subscribe(self, channels: Mapping[str, str]) -> Subscription:
        """Any node will do, since a cluster passes what is published to all of them."""
        with self._explaining():
            connection = self._topology.node(next(iter(channels))).new_connection()
            connection.connect()
        queues = {channel.encode(): queue for channel, queue in channels.items()}
        return RedisSubscription(connection, queues, self._failure)

    def close(self) -> None:
        self._topology.close_idle()

    def _declared(self, key: str) -> tuple[object, ...]:
        # While a slot moves, a script that met a key which has already left would fail halfway.
        # But a cluster then refuses to start one that declares several keys, of which one is
        # missing; so the second is a key that never exists.
        return (2, key, f"{key}:absent") if self._is_cluster else (1, key)

    def _evaluate(self, name: str, key: str, arguments: Sequence[object]) -> Any:
        source, sha = script(name)
        node = self._topology.node(key)
        try:
            return node.ask("EVALSHA", sha, *arguments)
        except NoScriptError:
            return node.ask("EVAL", source, *arguments)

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
            # Idle connections lead to the same replica, or into the same silence.
            self._topology.close_idle()
        return failure
