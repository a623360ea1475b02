"""The note in each queue where its workers say that they are there."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from forj.core.durations import to_millis
from forj.core.errors import ForjError
from forj.core.records import compact_json
from forj.drivers.protocol import Note, Swap
from forj.queues.manager import Queue
from forj.queues.store import patiently
from forj.queues.throughput import AttemptCounts

ROSTER = "workers"

Entry = dict[str, Any]

_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 5.0
_PAUSE_PER_WORKER = 0.1  # however many they are, a queue's workers write ten times a second
_MISSED_BEATS = 3
_TRIES = 5  # against other workers that are leaving too


def present(note: Note) -> dict[str, Entry]:
    """The entries that have not expired, by worker."""
    entries: dict[str, Entry] = json.loads(note.text or "{}")
    return {name: entry for name, entry in entries.items() if entry["expires_at"] > note.now}


def read_roster(queue: Queue) -> dict[str, Entry]:
    return present(patiently(partial(queue.store.driver.note, queue.physical_name, ROSTER)))


class Registration:
    """One worker's entry in one queue's roster. Its methods block, and raise no store's error."""

    def __init__(
        self,
        queue: Queue,
        worker: str,
        lease: float,
        describe: Callable[[], Entry],
        tally: AttemptCounts | None = None,
    ) -> None:
        self.queue = queue
        self.due_at = 0.0
        self.is_refused = False  # whether the store failed the last beat
        self._worker = worker
        self._pause = min(max(lease / 6, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._describe = describe
        self._tally = tally or AttemptCounts()
        self._started_at: int | None = None

    def renew(self) -> None:
        pause = _SHORTEST_PAUSE
        try:
            pause = self._sign() or self._sign() or self._sign() or pause
            self._tally.save(self.queue)
            self.is_refused = False
        except ForjError:  # the queue's lane reports it
            self.is_refused = True
        self.due_at = time.monotonic() + pause

    def withdraw(self) -> None:
        with suppress(ForjError):  # then the entry expires
            for _ in range(_TRIES):
                self._tally.save(self.queue)
            while self._worker in (entries := present(note := self._read())):
                del entries[self._worker]
                if self._write(note, entries):
                    return

    def _sign(self) -> float | None:
        """Returns the pause until the next beat, or None if another worker wrote first."""
        entries = present(note := self._read())
        pause = max(self._pause, len(entries) * _PAUSE_PER_WORKER)
        self._started_at = self._started_at or note.now
        entries[self._worker] = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            **self._describe(),
            "started_at": self._started_at,
            "seen_at": note.now,
            "expires_at": note.now + to_millis(pause * _MISSED_BEATS),
        }
        return pause if self._write(note, entries) else None

    def _read(self) -> Note:
        return self.queue.store.driver.note(self.queue.physical_name, ROSTER)

    def _write(self, old: Note, entries: dict[str, Entry]) -> bool:
        lifetime = max((entry["expires_at"] - old.now for entry in entries.values()), default=0)
        text = compact_json(entries) if entries else None
        swap = Swap(ROSTER, old.text, text, lifetime, is_durable=False)
        return self.queue.store.driver.swap(self.queue.physical_name, swap)


def stay_registered(registrations: list[Registration], leave: threading.Event) -> None:
    """In a thread for each store, so that one which is away holds up nothing else."""
    while True:
        next_up = min(registrations, key=lambda registration: registration.due_at)
        if leave.wait(max(next_up.due_at - time.monotonic(), 0)):
            break
        next_up.renew()
    for registration in registrations:
        registration.withdraw()
