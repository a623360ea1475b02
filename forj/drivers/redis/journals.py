"""`Journals` on Redis. Each method is one script, whose file says what it takes and returns."""

from collections.abc import Sequence
from itertools import chain

from forj.drivers.protocol.journal import (
    Delivery,
    JournalEntry,
    JournalPage,
    Read,
    Receipt,
    Write,
    Written,
)
from forj.drivers.protocol.rules import CHUNK_SIZE, FEWEST_READ
from forj.drivers.redis.transport.server import Server
from forj.drivers.redis.wire import job_arguments


class RedisJournals:
    def __init__(self, server: Server, key: str) -> None:
        self._server = server
        self._key = key

    def read(self, reads: Sequence[Read]) -> list[JournalPage]:
        arguments = [max(CHUNK_SIZE // len(reads), FEWEST_READ), *chain.from_iterable(reads)]
        now, *pages = self._server.run("journal_read", self._key, arguments)
        return [
            JournalPage(_entries(stored, read.after), length, now)
            for read, (length, stored) in zip(reads, pages, strict=True)
        ]

    def write(self, writes: Sequence[Write]) -> list[Written | None]:
        held = dict(enumerate(writes))
        while held:
            arguments: list[object] = [len(held)]
            for write in held.values():
                arguments += [write.job_id, write.token, int(write.begins_work), len(write.entries)]
                arguments += [*chain(*write.entries), "\0".join(write.erases)]
            arguments += job_arguments([job for write in held.values() for job in write.jobs])
            refused, now, lengths = self._server.run(
                "journal_write", self._key, arguments, is_durable=True
            )
            if not refused:
                written = dict(zip(held, (Written(each, now) for each in lengths), strict=True))
                return [written.get(index) for index in range(len(writes))]
            held = dict(item for place, item in enumerate(held.items(), 1) if place not in refused)
        return [None] * len(writes)

    def shows_unconfirmed_writes(self) -> bool:
        return self._server.waits_for_replicas(self._key)

    def deliver(self, deliveries: Sequence[Delivery]) -> list[Receipt]:
        arguments: list[object] = []
        for job_id, entry, is_urgent, needs_unfinished in deliveries:
            arguments += [job_id, *entry, f"{is_urgent:d}{needs_unfinished:d}"]
        reply = self._server.run("journal_deliver", self._key, arguments, is_durable=True)
        return [Receipt(state.decode() or None, bool(is_known)) for state, is_known in reply]


def _entries(stored: list[bytes | None], after: int) -> list[JournalEntry]:
    entries = []
    for number, data in enumerate(stored, after + 1):
        if data:
            at, key, text = data.decode().split(" ", 2)
            entries.append(JournalEntry(number, int(at), key, text))
    return entries
