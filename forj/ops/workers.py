"""The workers that have registered with a queue."""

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
