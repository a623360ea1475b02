"""Carries each process's samples to its supervisor, as lines of JSON on their link.

prometheus-client's own way is a file for each pid, which must be kept for as long as its counts
are: a supervisor that recycles its processes would fill a disk.
"""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from forj.worker.fetching.slots import SlotPool
from forj.worker.health.reports import Report
from forj.worker.telemetry.metrics.meter import Meter, Samples, add_up

_INTERVAL = 0.5  # a process that is killed takes this much of its counts with it


class FeedingMeter(Meter):
    """The meter of a supervised process."""

    def __init__(self, say: Callable[[bytes], None]) -> None:
        super().__init__()
        self._say = say
        self._lock = threading.Lock()  # so that older counts never follow newer ones

    def watch(self, pools: list[SlotPool], health: Callable[[], Report]) -> None:
        super().watch(pools, health)
        threading.Thread(target=self._keep_sending, name="forj-metrics", daemon=True).start()

    def close(self) -> None:
        self._send()

    def _keep_sending(self) -> None:
        while True:
            self._send()
            time.sleep(_INTERVAL)

    def _send(self) -> None:
        with self._lock:
            text = json.dumps([[*self.counters().items()], [*self.gauges().items()]])
            self._say(text.encode())


class Feeds:
    """In a supervisor: the counters of every process so far, and the gauges of the living."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counters: dict[int, Samples] = {}  # the latest, by pid
        self._gauges: dict[int, Samples] = {}
        self._retired: Samples = {}

    def update(self, pid: int, text: bytes) -> None:
        with self._lock, suppress(ValueError):  # a stalled process's stacks may cut a line short
            counters, gauges = json.loads(text)
            self._counters[pid] = {tuple(series): value for series, value in counters}
            self._gauges[pid] = {tuple(series): value for series, value in gauges}

    def retire(self, pid: int) -> None:
        with self._lock:
            self._retired = add_up([self._retired, self._counters.pop(pid, {})])
            self._gauges.pop(pid, None)

    def pids(self) -> list[int]:
        return list(self._gauges)

    def read(self) -> Samples:
        with self._lock:
            return add_up([self._retired, *self._counters.values(), *self._gauges.values()])
