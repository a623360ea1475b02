"""The workers that have registered with a queue."""

from collections.abc import Mapping
from typing import Any

from forj.core.records import timestamp
from forj.queues.heartbeats import registered_workers
from forj.queues.manager import Queue

_SHOWN_AS_STORED = ("host", "pid", "queues", "slots", "slots_in_use", "stopping")


def live_workers(queue: Queue) -> list[dict[str, Any]]:
    """The oldest first. Slots are those that this queue can use, as of `last_seen_at`."""
    entries = sorted(registered_workers(queue).items(), key=lambda item: item[1]["started_at"])
    return [
        {
            "name": name,
            **{key: entry[key] for key in _SHOWN_AS_STORED},
            "started_at": timestamp(entry["started_at"]),
            "last_seen_at": timestamp(entry["seen_at"]),
        }
        for name, entry in entries
    ]


def merge_workers(by_queue: Mapping[str, list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """Each worker once, with `uses`: its entry in each of these queues."""
    merged: dict[str, dict[str, Any]] = {}
    for queue, workers in by_queue.items():
        for worker in workers:
            merged.setdefault(worker["name"], worker | {"uses": {}})["uses"][queue] = worker
    return sorted(merged.values(), key=lambda worker: (worker["host"], worker["started_at"]))
