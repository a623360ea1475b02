"""Queues' wake-ups, heard without blocking."""

import math
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any, cast

import hiredis
import redis

from forj.core.errors import ForjError
from forj.drivers.redis.replies import new_reader

_HEARTBEAT_INTERVAL = 3.0
_CHUNK = 16_384  # a whole TLS record, or its rest would wait unseen by whoever watches the socket


class RedisSubscription:
    """Subscribing again is the heartbeat: a silent connection fails to confirm.

    Confirmations wake too, since work may have come before the subscription.
    """

    def __init__(
        self,
        connection: Any,
        queues: Mapping[bytes, str],
        explain: Callable[[Exception], ForjError],
    ) -> None:
        """Takes over an open connection. `queues` are by their channels."""
        self._connection, self._queues, self._explain = connection, queues, explain
        self._stream = connection._sock
        self._stream.setblocking(False)
        self.socket: int = self._stream.fileno()
        self._reader = new_reader()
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
            if not (data := self._stream.recv(_CHUNK)):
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
