"""Makes room for new jobs in a Redis that is full, at the cost of the oldest finished ones."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from forj.core.errors import ForjError, StoreFull
from forj.drivers.redis.keys import META_KEYS
from forj.drivers.redis.transport.server import Server

log = logging.getLogger("forj")

_FIRST_BYTES = 64 * 2**10
_MARGIN = 4  # since what can be freed is estimated from a sample
_LARGEST_OVERSHOOT = 2**20
_WARNING_INTERVAL = 300.0
_LISTING_LIFETIME = 5.0  # listing the queues scans every key of the server


class RoomMaker:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._warn_at = 0.0
        self._listings: dict[str, tuple[list[str], float]] = {}

    def store(self, script: str, key: str, arguments: Sequence[object]) -> Any:
        """Run a script that stores jobs. A full Redis refuses it before it starts."""
        wanted = _FIRST_BYTES
        while True:
            try:
                return self._server.run(script, key, arguments, is_durable=True)
            except StoreFull:
                if not self._make_room(key, wanted):
                    raise
            wanted *= 2

    def _make_room(self, key: str, wanted: int) -> bool:
        """Any queue on the same server may be what fills it. Returns whether any was trimmed."""
        candidates, freeable = [], 0
        for other in self._queues_beside(key):
            with suppress(ForjError):  # such as another app's, in another format
                if found := self._server.run("make_room", other, [0]):
                    candidates.append((found[0], other))
                    freeable += found[1]
        # If something other than jobs fills the server, removing them would lose results in vain.
        if not candidates or self._server.excess(key) > _MARGIN * freeable + _LARGEST_OVERSHOOT:
            return False
        self._server.run("make_room", min(candidates)[1], [wanted])
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARNING_INTERVAL
            log.warning("Redis at %s is full, so its oldest finished jobs go", self._server.url)
        return True

    def _queues_beside(self, key: str) -> list[str]:
        keys, expires_at = self._listings.get(key, ([], 0.0))
        if time.monotonic() >= expires_at:
            keys = self._server.keys(META_KEYS, beside=key)
            self._listings[key] = keys, time.monotonic() + _LISTING_LIFETIME
        return keys
