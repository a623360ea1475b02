"""Heartbeats: each worker regularly writes to its queues that it is alive, and what it is doing.

All of a queue's workers share one key-value entry, a JSON object with each one's details by name.
"""

import json
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from forj.core.durations import to_millis
from forj.core.errors import ForjError
from forj.core.records import compact_json
from forj.drivers.protocol.kv import Entry, Swap
from forj.queues.manager import Queue
from forj.queues.store import with_retries
from forj.queues.throughput import AttemptCounts

WORKERS_KEY = "workers"

WorkerInfo = dict[str, Any]

_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 5.0
_PAUSE_PER_WORKER = 0.1  # so that a queue gets at most ten heartbeats a second, from any number
_MISSED_BEATS = 3  # after which a worker counts as gone
_TRIES = 5  # to save the last counts, while other workers that are leaving save theirs


def registered_workers(queue: Queue) -> dict[str, WorkerInfo]:
    """The queue's live workers, by name. Blocks."""
    return _live(with_retries(queue.kv.get, WORKERS_KEY))


def _live(entry: Entry) -> dict[str, WorkerInfo]:
    workers = json.loads(entry.value or "{}")
    return {name: info for name, info in workers.items() if info["expires_at"] > entry.now}


class Registration:
    """One worker's heartbeats to one queue. Its methods block, and raise no store's error."""

    def __init__(
        self,
        queue: Queue,
        worker: str,
        lease: float,
        describe: Callable[[], WorkerInfo],
        counts: AttemptCounts | None = None,
    ) -> None:
        self.queue = queue
        self.due_at = 0.0
        self.is_failing = False  # whether the store failed the last heartbeat
        self._worker = worker
        self._pause = min(max(lease / 6, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._describe = describe
        self._counts = counts or AttemptCounts()
        self._started_at: int | None = None

    def renew(self) -> None:
        """Send a heartbeat, and set `due_at` for the next."""
        pause = _SHORTEST_PAUSE
        try:
            pause = self._beat()
            self._counts.save(self.queue)
            self.is_failing = False
        except ForjError:  # the queue's consumer logs the outage
            self.is_failing = True
        self.due_at = time.monotonic() + pause

    def withdraw(self) -> None:
        with suppress(ForjError):  # then the registration expires
            for _ in range(_TRIES):
                self._counts.save(self.queue)
            while True:
                entry = self.queue.kv.get(WORKERS_KEY)
                workers = _live(entry)
                if not workers.pop(self._worker, None) or self._write(entry, workers):
                    return

    def _beat(self) -> float:
        """Returns the pause until the next heartbeat, which is short if this one did not get in."""
        for _ in range(3):  # the swap fails if another worker writes first
            entry = self.queue.kv.get(WORKERS_KEY)
            workers = _live(entry)
            pause = max(self._pause, len(workers) * _PAUSE_PER_WORKER)
            self._started_at = self._started_at or entry.now
            workers[self._worker] = {
                "host": socket.gethostname(),
                "pid": os.getpid(),
                **self._describe(),
                "started_at": self._started_at,
                "seen_at": entry.now,
                "expires_at": entry.now + to_millis(pause * _MISSED_BEATS),
            }
            if self._write(entry, workers):
                return pause
        return _SHORTEST_PAUSE

    def _write(self, old: Entry, workers: dict[str, WorkerInfo]) -> bool:
        ttl = max((info["expires_at"] - old.now for info in workers.values()), default=0)
        text = compact_json(workers) if workers else None
        return self.queue.kv.swap(Swap(WORKERS_KEY, old.value, text, ttl, is_durable=False))
