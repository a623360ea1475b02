"""Replies and wake-ups that an event loop reads by itself, without blocking and without a thread.

This is the one place that uses a private part of redis-py: its connection's socket. The library has
no public way to wait for a reply together with other things, and `redis.asyncio` ties a connection
to one loop, so no other thread could read a claim's reply while a handler blocks that loop.
docs/architecture.md has the measurement that keeps it here. A test fails if the library changes.
"""

import math
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

import hiredis
import redis
from redis.connection import DefaultParser

from forj.core.errors import ForjError, Outage

T = TypeVar("T")

LARGEST_COMMAND = 16_384  # which an idle socket's buffer takes at once

_HEARTBEAT_INTERVAL = 3.0
# More than a TLS record. If part of one were left unread, the socket would not show as readable.
_READ_SIZE = 65_536


def socket_of(connection: Any) -> socket.socket:
    """The socket of a redis-py connection that is open."""
    return cast(socket.socket, connection._sock)


def _new_reader() -> hiredis.Reader:
    """It raises and returns redis-py's errors."""
    return hiredis.Reader(redis.InvalidResponse, DefaultParser.parse_error)


class RedisReply(Generic[T]):
    """Sends a command. Any failure is an `Outage`; the blocking call after it finds the cause."""

    def __init__(
        self,
        connection: Any,
        command: bytes,
        decode: Callable[[Any], T],
        give_back: Callable[[Any], None],
    ) -> None:
        self._stream = socket_of(connection)
        self._stream.setblocking(False)
        self.socket = self._stream.fileno()
        self.timeout: float = connection.socket_timeout
        self._connection, self._decode, self._give_back = connection, decode, give_back
        self._reader = _new_reader()
        self._is_whole = self.is_sent = False
        with suppress(OSError):
            self.is_sent = self._stream.send(command) == len(command)

    def read(self) -> T | None:
        try:
            while (answer := self._reader.gets()) is False:
                if not (data := self._stream.recv(_READ_SIZE)):
                    raise Outage("the connection was closed")
                self._reader.feed(data)
        except (BlockingIOError, ssl.SSLWantReadError):
            return None
        except (OSError, redis.InvalidResponse) as error:
            raise Outage(str(error)) from error
        self._is_whole = True
        if isinstance(answer, Exception):
            raise Outage(str(answer))
        return self._decode(answer)

    def close(self) -> None:
        if self._is_whole:
            self._stream.settimeout(self.timeout)
            self._give_back(self._connection)
        else:
            self._connection.disconnect()


class RedisSubscription:
    """Hears queues' wake-ups.

    It subscribes again every few seconds, and fails if that is not confirmed in time. A
    confirmation counts as a wake-up, since work may have come before the subscription.
    """

    def __init__(
        self,
        connection: Any,
        queues: Mapping[bytes, str],
        explain: Callable[[Exception], ForjError],
    ) -> None:
        """Takes over an open connection. `queues` are by their channels."""
        self._connection, self._queues, self._explain = connection, queues, explain
        self._stream = socket_of(connection)
        self._stream.setblocking(False)
        self.socket: int = self._stream.fileno()
        self._reader = _new_reader()
        self._beat_at, self._answer_by = -math.inf, math.inf

    def read(self) -> list[str]:
        try:
            woken, now = self._receive(), time.monotonic()
            if woken:
                self._answer_by = math.inf
            elif now > self._answer_by:
                raise redis.TimeoutError("Timeout reading from a subscription")
            if now >= self._beat_at and self._answer_by == math.inf:
                self._stream.sendall(hiredis.pack_command(cast(Any, ("SUBSCRIBE", *self._queues))))
                self._beat_at = now + _HEARTBEAT_INTERVAL
                self._answer_by = now + (self._connection.socket_timeout or _HEARTBEAT_INTERVAL)
            return woken
        except (redis.RedisError, OSError) as error:
            raise self._explain(error) from error

    def close(self) -> None:
        self._connection.disconnect()

    def _receive(self) -> list[str]:
        try:
            if not (data := self._stream.recv(_READ_SIZE)):
                raise redis.ConnectionError("Connection closed by server")
        except (BlockingIOError, ssl.SSLWantReadError):
            return []
        self._reader.feed(data)
        woken = []
        while (message := self._reader.gets()) is not False:
            if isinstance(message, Exception):
                raise message
            woken.append(self._queues[message[1]])
        return woken
