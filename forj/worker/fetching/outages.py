"""Logs once that a store is down and once that it is back, however many queues it holds."""

import logging
import time

from forj.core.durations import format_duration
from forj.core.errors import QueueUnavailable
from forj.drivers.urls import StoreUrl
from forj.queues.manager import Queue

log = logging.getLogger("forj.worker")


class OutageLog:
    def __init__(self) -> None:
        self._outages: dict[StoreUrl, tuple[float, set[str]]] = {}  # since when, and which queues

    def failed(self, queue: Queue, error: QueueUnavailable) -> None:
        _, failing = self._outages.setdefault(queue.store.url, (time.monotonic(), set()))
        if not failing:
            log.warning("the store is unavailable, and will be retried: %s", error)
        failing.add(queue.name)

    def recovered(self, queue: Queue) -> None:
        url = queue.store.url
        since, failing = self._outages[url]
        failing.remove(queue.name)
        if not failing:
            del self._outages[url]
            duration = format_duration(time.monotonic() - since)
            log.warning("the store at %s is available again, after %s", url, duration)
