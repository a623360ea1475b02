"""The `Driver` for Redis. It is also `NonBlocking`."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from selectors import EVENT_READ, DefaultSelector

from forj.drivers.formats import (
    FORMAT_VERSION,
    FormatStatus,
    Report,
    Stamp,
    older_format,
    pending_migrations,
)
from forj.drivers.protocol import Clock
from forj.drivers.protocol.capabilities import SUBSCRIPTION_TICK, Reply, Subscription
from forj.drivers.protocol.jobs import Claim, Duplicate, Exchange, NewJob, Settlement
from forj.drivers.redis.inspector import RedisInspector
from forj.drivers.redis.job_queue import RedisJobQueue
from forj.drivers.redis.journals import RedisJournals
from forj.drivers.redis.keys import META_KEYS, key_of, queue_of
from forj.drivers.redis.kv import RedisKeyValueStore
from forj.drivers.redis.memory import RoomMaker
from forj.drivers.redis.transport.server import Server
from forj.drivers.redis.wire import (
    exchange_arguments,
    job_arguments,
    read_duplicates,
    read_exchange,
)
from forj.drivers.urls import StoreUrl


class RedisDriver:
    def __init__(self, url: StoreUrl, clock: Clock | None = None) -> None:
        self.server = Server(url, clock)
        self._room = RoomMaker(self.server)

    def jobs(self, queue: str) -> RedisJobQueue:
        return RedisJobQueue(self.server, self._room, key_of(queue))

    def kv(self, queue: str) -> RedisKeyValueStore:
        return RedisKeyValueStore(self.server, self._room, key_of(queue))

    def journals(self, queue: str) -> RedisJournals:
        return RedisJournals(self.server, key_of(queue))

    def inspector(self, queue: str) -> RedisInspector:
        return RedisInspector(self.server, key_of(queue))

    def queues(self) -> list[str]:
        return sorted(set(map(queue_of, self.server.keys(META_KEYS))))

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None:
        with closing(self.subscribe(queues)) as subscription, DefaultSelector() as selector:
            selector.register(subscription.socket, EVENT_READ)
            while not stop.is_set():
                for queue in subscription.read():
                    wake(queue)
                selector.select(SUBSCRIPTION_TICK)

    def check(self, queue: str) -> list[str]:
        self.inspector(queue).stats()  # which repairs a queue that has lost keys
        stamp = self._stamp(queue)
        if stamp and stamp.is_outdated:
            raise older_format(f"a queue in Redis at {self.server.url}", stamp.format)
        return self.server.check(key_of(queue))

    def format_status(self, queues: Sequence[str]) -> FormatStatus:
        stamps = filter(None, map(self._stamp, queues))
        oldest = min(stamps, key=lambda stamp: stamp.format, default=None)
        return FormatStatus(oldest, pending_migrations(oldest))

    def migrate(self, queues: Sequence[str], report: Report) -> None:
        for number, queue in enumerate(queues, 1):
            stamp = self._stamp(queue)
            if stamp and stamp.is_outdated:
                report(f"migrating {queue} ({number} of {len(queues)})")
            while self.server.run("migrate", key_of(queue), (), is_durable=True) < FORMAT_VERSION:
                pass

    def close(self) -> None:
        self.server.close()

    def subscribe(self, queues: Sequence[str]) -> Subscription:
        return self.server.subscribe({key_of(queue, "wake"): queue for queue in queues})

    def send_push(self, queue: str, jobs: Sequence[NewJob]) -> Reply[dict[int, Duplicate]] | None:
        return self.server.send("push", key_of(queue), job_arguments(jobs), read_duplicates)

    def send_exchange(
        self, queue: str, settlements: Sequence[Settlement], claim: Claim
    ) -> Reply[Exchange] | None:
        arguments = exchange_arguments(settlements, claim)
        return self.server.send("exchange", key_of(queue), arguments, read_exchange)

    def _stamp(self, queue: str) -> Stamp | None:
        oldest, latest = self.server.run("format", key_of(queue), ())
        return Stamp.of(int(oldest), int(latest or 0)) if oldest else None
