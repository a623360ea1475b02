"""`KeyValueStore` in SQL."""

from collections.abc import Sequence
from contextlib import suppress

from forj.drivers.protocol import Clock
from forj.drivers.protocol.jobs import Duplicate, NewJob
from forj.drivers.protocol.kv import Entries, KeyValueStore, Listing, Swap
from forj.drivers.protocol.rules import PAUSED, REMINDER, SCHEDULE, WAKE_WITHIN
from forj.drivers.sql.database import NoStore
from forj.drivers.sql.open_queue import Opener


class SqlKeyValueStore(KeyValueStore):
    def __init__(self, open_queue: Opener, clock: Clock) -> None:
        self._open = open_queue
        self._clock = clock

    def get_many(self, keys: Sequence[str]) -> Entries:
        with suppress(NoStore), self._open("read") as queue:
            queue.kv.preload(keys)
            return Entries([queue.kv.get(key) for key in keys], queue.now)
        return Entries([None] * len(keys), self._clock())

    def scan(self, prefix: str, after: str, limit: int, backwards: bool = False) -> Listing:
        with suppress(NoStore), self._open("read") as queue:
            return Listing(queue.kv.scan(prefix, after, limit, backwards), queue.now)
        return Listing({}, self._clock())

    def swap_many(
        self, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None:
        with self._open("durable") as queue:
            queue.kv.preload(swap.key for swap in swaps)
            if any(queue.kv.get(swap.key) != swap.old for swap in swaps):
                return None
            for swap in swaps:
                queue.kv.set(swap.key, swap.new, swap.ttl)
                if swap.remind_in:
                    queue.tasks.set(REMINDER + swap.key, swap.remind_in)
                elif swap.new is None and swap.key.startswith(SCHEDULE):
                    queue.tasks.postpone(REMINDER + swap.key, None)
                if swap.key == PAUSED or 0 < swap.remind_in <= WAKE_WITHIN:
                    queue.jobs.has_new_work = True
            return queue.push(jobs) if jobs else {}
