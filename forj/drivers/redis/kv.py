"""`KeyValueStore` on Redis."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from forj.core.errors import StoreFull
from forj.drivers.protocol.jobs import Duplicate, NewJob
from forj.drivers.protocol.kv import Entries, KeyValueStore, Listing, Swap, scan_bounds
from forj.drivers.protocol.rules import SCHEDULE
from forj.drivers.redis.memory import RoomMaker
from forj.drivers.redis.transport.server import Server
from forj.drivers.redis.wire import job_arguments, read_duplicates


class RedisKeyValueStore(KeyValueStore):
    def __init__(self, server: Server, room: RoomMaker, key: str) -> None:
        self._server = server
        self._room = room
        self._key = key

    def get_many(self, keys: Sequence[str]) -> Entries:
        now, *found = self._server.run("get", self._key, keys)
        return Entries([value.decode() if value else None for value in found], now)

    def scan(self, prefix: str, after: str, limit: int, backwards: bool = False) -> Listing:
        arguments = [*scan_bounds(prefix, after, backwards), limit, int(backwards)]
        now, *found = self._server.run("scan", self._key, arguments)
        values = {key.decode().removeprefix(prefix): value.decode() for key, value in found}
        return Listing(values, now)

    def swap_many(
        self, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None:
        reply = self._swap(swaps, jobs)
        return None if reply is None else read_duplicates(reply)

    def _swap(self, swaps: Sequence[Swap], jobs: Sequence[NewJob]) -> Any:
        arguments: list[object] = [len(swaps)]
        for swap in swaps:
            arguments += [swap.key, swap.old or "", swap.new or "", swap.ttl, swap.remind_in]
        arguments += job_arguments(jobs)
        if any(swap.key.startswith(SCHEDULE) and swap.new and not swap.old for swap in swaps):
            # A new schedule takes room for good, so a full Redis refuses it as it does a dispatch.
            return self._room.store("swap_if_room", self._key, arguments)
        if jobs:
            # Make room for them if that is possible. If not, they are stored all the same: they
            # are a schedule's or a chain's, and no caller is there to be told.
            with suppress(StoreFull):
                return self._room.store("swap_if_room", self._key, arguments)
        is_durable = any(swap.is_durable for swap in swaps)
        return self._server.run("swap", self._key, arguments, is_durable=is_durable)
