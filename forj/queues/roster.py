"""The note in each queue where its workers say that they are there."""

import json
from functools import partial
from typing import Any

from forj.drivers.protocol import Note
from forj.queues.manager import Queue
from forj.queues.store import patiently

ROSTER = "workers"

Entry = dict[str, Any]


def present(note: Note) -> dict[str, Entry]:
    """The entries that have not expired, by worker."""
    entries: dict[str, Entry] = json.loads(note.text or "{}")
    return {name: entry for name, entry in entries.items() if entry["expires_at"] > note.now}


def read_roster(queue: Queue) -> dict[str, Entry]:
    return present(patiently(partial(queue.store.driver.note, queue.physical_name, ROSTER)))
