"""A command that is sent, and answered, without blocking."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import hiredis
import redis
from redis.connection import DefaultParser

from forj.core.errors import Outage

T = TypeVar("T")

LARGEST_COMMAND = 16_384  # which an idle socket's buffer takes at once
_CHUNK = 65_536


def new_reader() -> hiredis.Reader:
    """It raises and returns redis-py's errors."""
    return hiredis.Reader(redis.InvalidResponse, DefaultParser.parse_error)


class RedisReply(Generic[T]):
    """Any failure is an `Outage`. The blocking call that follows finds its cause."""

    def __init__(
        self,
        connection: Any,
        command: bytes,
        decode: Callable[[Any], T],
        give_back: Callable[[Any], None],
    ) -> None:
        self.socket: int = connection._sock.fileno()  # which a timeout has made non-blocking
        self.timeout: float = connection.socket_timeout
        self._connection, self._decode, self._give_back = connection, decode, give_back
        self._reader = new_reader()
        self._is_whole = self.is_sent = False
        with suppress(OSError):
            self.is_sent = os.write(self.socket, command) == len(command)

    def read(self) -> T | None:
        try:
            while (answer := self._reader.gets()) is False:
                if not (data := os.read(self.socket, _CHUNK)):
                    raise Outage("the connection was closed")
                self._reader.feed(data)
        except BlockingIOError:
            return None
        except (OSError, redis.InvalidResponse) as error:
            raise Outage(str(error)) from error
        self._is_whole = True
        if isinstance(answer, Exception):
            raise Outage(str(answer))
        return self._decode(answer)

    def close(self) -> None:
        if self._is_whole:
            self._give_back(self._connection)
        else:
            self._connection.disconnect()
