"""What one worker shows of itself: its health to its host, and its heartbeats to its queues."""

import asyncio
import threading
import time
from functools import partial

from forj.core.durations import format_duration
from forj.queues.heartbeats import Registration, WorkerInfo
from forj.queues.settings import Settings
from forj.worker.background import Background, join
from forj.worker.fetching.consumer import QueueConsumer
from forj.worker.fetching.slots import ClaimBudget, SlotPool
from forj.worker.health.reports import Report, process_report
from forj.worker.health.sockets import HealthSocket

_TICK = 0.5
_SHORTEST_STALL = 2.0


class Presence:
    def __init__(
        self,
        name: str,
        settings: Settings,
        pools: list[SlotPool],
        budget: ClaimBudget,
        background: Background,
    ) -> None:
        self.failure: BaseException | None = None
        self._budget = budget
        self._background = background
        self._consumers = [consumer for pool in pools for consumer in pool.consumers]
        self._queues = [consumer.queue.name for consumer in self._consumers]
        self._registrations = [
            Registration(each.queue, name, settings.lease, partial(self._info, pool), each.counts)
            for pool in pools
            for each in pool.consumers
        ]
        self._socket = HealthSocket(settings.app, self.health)
        self._longest_stall = max(settings.lease, _SHORTEST_STALL)
        self._loop_seen_at = time.monotonic()
        self._leave = threading.Event()
        self._heartbeat_threads: list[threading.Thread] = []

    def health(self) -> Report:
        """Any thread may call this. It does no I/O."""
        dead = unready = None
        stall = time.monotonic() - self._loop_seen_at
        if self.failure is not None:
            dead = "has failed, and is stopping; see its log"
        elif stall > self._longest_stall:
            dead = f"has had its event loop blocked for {format_duration(round(stall))}"
        if self._budget.is_stopping:
            unready = "is stopping"
        elif not self._heartbeat_threads:
            unready = "is starting"
        elif down := self._stores_down():
            unready = f"cannot use the store at {', '.join(down)}"
        return process_report("worker", self._queues, dead=dead, unready=unready)

    def open(self) -> None:
        """Begin to answer health checks."""
        self._background.start_task("health", self._watch_loop())
        self._socket.open()

    def register(self) -> None:
        """Begin the heartbeats, once the worker is about to claim jobs."""
        for store in {consumer.queue.store for consumer in self._consumers}:
            own = [each for each in self._registrations if each.queue.store is store]
            send = partial(self._send_heartbeats, own)
            self._heartbeat_threads.append(self._background.start_thread("heartbeats", send))

    async def leave(self, timeout: float) -> None:
        """Withdraw from the queues. If a store is down, the registration expires by itself."""
        self._leave.set()
        await join(self._heartbeat_threads, timeout)

    def close(self) -> None:
        self._leave.set()
        self._socket.close()

    def _send_heartbeats(self, registrations: list[Registration], _: threading.Event) -> None:
        """Each store has its own thread for this, so that one which is down delays no other."""
        while True:
            next_up = min(registrations, key=lambda registration: registration.due_at)
            if self._leave.wait(max(next_up.due_at - time.monotonic(), 0)):
                break
            next_up.renew()
        for registration in registrations:
            registration.withdraw()

    async def _watch_loop(self) -> None:
        while True:
            self._loop_seen_at = time.monotonic()
            await asyncio.sleep(_TICK)

    def _stores_down(self) -> list[str]:
        """A consumer with no free slot makes no calls, so the heartbeats are checked too."""
        users: list[QueueConsumer | Registration] = [*self._consumers, *self._registrations]
        return sorted({str(each.queue.store.url) for each in users if each.is_failing})

    def _info(self, pool: SlotPool) -> WorkerInfo:
        return {
            "queues": self._queues,
            "slots": pool.size,
            "slots_in_use": pool.in_use,
            "stopping": self._budget.is_stopping,
            "fires_schedules": self._consumers[0].maintenance.fires_schedules,
        }
