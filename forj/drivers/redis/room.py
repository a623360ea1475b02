"""Makes room for new jobs in a Redis that is full, at the cost of the oldest finished ones."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from forj.core.errors import ForjError, StoreFull
from forj.drivers.redis.server import Server

META_KEYS = "forj:{*:meta"

_FIRST_BYTES = 64 * 2**10
_LISTING_LIFETIME = 5.0  # listing the queues scans every key of the server


class RoomMaker:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._listings: dict[str, tuple[list[str], float]] = {}

    def store(self, script: str, key: str, arguments: Sequence[object]) -> Any:
        """Run a script that stores jobs. A full Redis refuses it before it starts."""
        wanted = _FIRST_BYTES
        while True:
            try:
                return self._server.run(script, key, arguments, is_durable=True)
            except StoreFull:
                if not self._give_way(key, wanted):
                    raise
            wanted *= 2

    def _give_way(self, key: str, wanted: int) -> bool:
        """Any queue on the same server may be what fills it. Returns whether one gave way."""
        candidates = []
        for other in self._queues_beside(key):
            with suppress(ForjError):  # such as another app's, in another format
                if (ended_at := self._server.run("give_way", other, [0])) >= 0:
                    candidates.append((ended_at, other))
        if candidates:
            self._server.run("give_way", min(candidates)[1], [wanted])
        return bool(candidates)

    def _queues_beside(self, key: str) -> list[str]:
        keys, expires_at = self._listings.get(key, ([], 0.0))
        if time.monotonic() >= expires_at:
            keys = self._server.keys(META_KEYS, beside=key)
            self._listings[key] = keys, time.monotonic() + _LISTING_LIFETIME
        return keys
