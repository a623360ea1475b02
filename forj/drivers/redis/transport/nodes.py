"""Connections to Redis servers, with the settings that a queue needs whatever its URL says."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from forj.core.forks import notice_fork, reset_after_fork
from forj.drivers.redis.transport.nonblocking import LARGEST_COMMAND, RedisReply
from forj.drivers.semaphore import FairSemaphore
from forj.drivers.urls import Address, RedisUrl

T = TypeVar("T")
Options = dict[str, Any]

WAIT_OPTION = "wait_for_replicas"  # of a URL; ours, and not redis-py's

_TIMEOUT = 2.0
_MAX_CONNECTIONS = 32
_FRESH = 0.1  # a connection that has been idle for longer may have been closed by the server


def connection_options(url: RedisUrl) -> Options:
    given: Options = parse_url(url.without_hosts)  # type: ignore[no-untyped-call]
    given.pop("host", None)
    given.pop(WAIT_OPTION, None)
    kind = given.get("connection_class", redis.Connection)
    if kind is redis.SSLConnection:
        _read_certificate_rule(given)
    elif name := next((name for name in given if name.startswith("ssl")), None):
        raise ValueError(f"{name} needs TLS, for which the URL starts with rediss://")
    if kind is redis.UnixDomainSocketConnection:
        given.pop("socket_keepalive", None)
    else:
        given.setdefault("socket_keepalive", True)
    timeout = given.get("socket_timeout", _TIMEOUT)
    return {
        "max_connections": _MAX_CONNECTIONS,
        "timeout": timeout,  # the wait for a free connection
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        **given,
        "retry": Retry(NoBackoff(), 0),  # a repeated claim must say that it is one
        "decode_responses": False,
        "protocol": 2,
    }


def _read_certificate_rule(given: Options) -> None:
    """Celery's URLs spell it as the `ssl` module does, by name or by number."""
    if "ssl_cert_reqs" not in given:
        return
    rule = given["ssl_cert_reqs"].lower().removeprefix("ssl.").removeprefix("cert_")
    rule = {"0": "none", "1": "optional", "2": "required"}.get(rule, rule)
    if rule not in ("none", "optional", "required"):
        raise ValueError("ssl_cert_reqs must be required, optional or none")
    given["ssl_cert_reqs"] = rule


class Node:
    """One server. Nothing connects until it is used, and a forked child connects anew.

    It drives redis-py's connections itself, since that library's client and pool take longer over
    a command than Redis does, and let busy threads starve the others.
    """

    def __init__(self, address: Address, options: Options) -> None:
        self.address = address
        is_socket = options.get("connection_class") is redis.UnixDomainSocketConnection
        place: Options = {"path": address.host} if is_socket else address._asdict()
        self._options = options | place
        self._size, self._patience = (self._options.pop(k) for k in ("max_connections", "timeout"))
        self._connection_class = self._options.pop("connection_class", redis.Connection)
        self._forget_connections()
        reset_after_fork(self, Node._forget_connections)

    @property
    def timeout(self) -> float:
        return self._options["socket_timeout"] or _TIMEOUT

    def ask(self, *command: Any, then: Sequence[Any] = ()) -> Any:
        """Sends it at most once. With a second command to send along, it returns both replies."""
        notice_fork()
        commands = [command, tuple(then)] if then else [command]
        packed = [hiredis.pack_command(cast(Any, each)) for each in commands]
        slots = self._slots
        if not slots.acquire(self._patience):
            raise redis.ConnectionError(f"no connection came free in {self._patience:g}s")
        try:
            connection = self._take_idle() or self._connect()
            try:
                connection.send_packed_command(packed, check_health=False)
                reply = _read_both(connection) if then else connection.read_response()
            except redis.ResponseError:
                self._give_back(connection)
                raise
            except BaseException:
                connection.disconnect()  # or the next command might be given this one's reply
                raise
            self._give_back(connection)
            return reply
        finally:
            slots.release()

    def send(self, decode: Callable[[Any], T], *command: Any) -> RedisReply[T] | None:
        """Only a small command, and only on a connection that is open and idle."""
        notice_fork()
        if not self._options["socket_timeout"]:
            return None
        packed = hiredis.pack_command(cast(Any, command))
        connection = self._take_idle() if len(packed) <= LARGEST_COMMAND else None
        if connection is None:
            return None
        reply = RedisReply(connection, packed, decode, self._give_back)
        if not reply.is_sent:  # or only in part, which Redis will discard
            reply.close()
            return None
        return reply

    def new_connection(self) -> Any:
        """One outside the pool, for a caller that will hold it for long."""
        return self._connection_class(**self._options)

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].disconnect()

    def _forget_connections(self) -> None:
        """Safe in a forked child: redis-py shuts down no socket that another process opened."""
        self._idle: list[tuple[Any, float]] = []
        self._slots = FairSemaphore(self._size)

    def _give_back(self, connection: Any) -> None:
        self._idle.append((connection, time.monotonic()))

    def _connect(self) -> Any:
        connection = self.new_connection()
        try:
            connection.connect()
        except BaseException:
            connection.disconnect()  # it may have failed in its handshake
            raise
        return connection

    def _take_idle(self) -> Any:
        """An open connection, or None. One that has something to read was closed by the server."""
        while True:
            try:
                connection, used_at = self._idle.pop()
            except IndexError:
                return None
            if time.monotonic() - used_at <= _FRESH or _is_quiet(connection):
                return connection
            connection.disconnect()


def _is_quiet(connection: Any) -> bool:
    try:
        return not connection.can_read()
    except (redis.RedisError, OSError):
        return False


def _read_both(connection: Any) -> tuple[Any, Any]:
    try:
        first = connection.read_response()
    except redis.ResponseError:
        with suppress(redis.ResponseError):
            connection.read_response()
        raise
    return first, connection.read_response()


class Nodes(dict[Address, Node]):
    """The servers met so far."""

    def __init__(self, options: Options) -> None:
        self._options = options
        Node(Address("", 0), options).new_connection()  # refuses bad options now, and not on use

    def __missing__(self, address: Address) -> Node:
        return self.setdefault(address, Node(address, self._options))

    def close_idle(self) -> None:
        for node in list(self.values()):
            node.close_idle()
