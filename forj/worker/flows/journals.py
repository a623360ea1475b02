"""A queue's journals, for the event loop. Workflows that run together share their round trips."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from forj.drivers.protocol.journal import JournalPage, Read, Write
from forj.drivers.protocol.rules import CHUNK_SIZE, FEWEST_READ
from forj.queues.manager import Queue
from forj.queues.store import CHUNK_BYTES, with_retries

Request = TypeVar("Request")
Answer = TypeVar("Answer")


class _Batcher(Generic[Request, Answer]):
    """What is asked while one call is under way goes in the next."""

    def __init__(
        self,
        queue: Queue,
        call: Callable[[Sequence[Request]], list[Answer]],
        share_of_call: Callable[[Request], float],
    ) -> None:
        self._queue = queue
        self._call = call
        self._share_of_call = share_of_call
        self._waiting: list[tuple[Request, asyncio.Future[Answer]]] = []
        self._sending: asyncio.Task[None] | None = None

    def __call__(self, request: Request) -> "asyncio.Future[Answer]":
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((request, answer))
        self._sending = self._sending or asyncio.create_task(self._send_all())
        return answer

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                await self._send(self._take_batch())
        finally:
            self._sending = None

    def _take_batch(self) -> "list[tuple[Request, asyncio.Future[Answer]]]":
        count, share = 0, 0.0
        for request, _ in self._waiting:
            share += self._share_of_call(request)
            if count and share > 1:
                break
            count += 1
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return [(request, answer) for request, answer in batch if not answer.cancelled()]

    async def _send(self, batch: "list[tuple[Request, asyncio.Future[Answer]]]") -> None:
        if not batch:
            return
        call = partial(with_retries, self._call, [request for request, _ in batch])
        try:
            answers = await self._queue.store.call(call)
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), answer in zip(batch, answers, strict=True):
            if not future.done():
                future.set_result(answer)


class SharedJournals:
    def __init__(self, queue: Queue, look_for_jobs: Callable[[], None]) -> None:
        self.queue = queue
        self.look_for_jobs = look_for_jobs
        self.read = _Batcher(queue, self._read, _share_of_read)
        self.write = _Batcher(queue, queue.journals.write, _share_of_write)
        self.shows_unconfirmed_writes = False  # as of the last read, with which each attempt begins

    def _read(self, reads: Sequence[Read]) -> list[JournalPage]:
        self.shows_unconfirmed_writes = self.queue.journals.shows_unconfirmed_writes()
        return self.queue.journals.read(reads)


def _share_of_read(read: Read) -> float:
    return FEWEST_READ / CHUNK_SIZE


def _share_of_write(write: Write) -> float:
    size = sum(len(entry.text) for entry in write.entries)
    size += sum(len(job.payload) for job in write.jobs)
    return max(max(len(write.entries), len(write.jobs), 1) / CHUNK_SIZE, size / CHUNK_BYTES)
