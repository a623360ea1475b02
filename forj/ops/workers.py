"""The workers that have registered with a queue."""

from collections.abc import Mapping
from typing import Any

from forj.core.records import timestamp
from forj.queues.manager import Queue
from forj.queues.roster import read_roster


def live_workers(queue: Queue) -> list[dict[str, Any]]:
    """The oldest first. Slots are those that this queue can use, as of `last_seen_at`."""
    entries = sorted(read_roster(queue).items(), key=lambda item: item[1]["started_at"])
    return [
        {
            "name": name,
            "host": entry["host"],
            "pid": entry["pid"],
            "queues": entry["queues"],
            "slots": entry["slots"],
            "slots_in_use": entry["slots_in_use"],
            "stopping": entry["stopping"],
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
