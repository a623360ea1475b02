"""A store as this process sees it: one driver, and one I/O thread that all event loops share.

Drivers block. So a coroutine hands its call to the thread, which also merges the pushes that arrive
together into one. No driver needs an async copy.
"""

import asyncio
import copy
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

from forj.core.errors import DuplicatePending, Outage
from forj.core.forks import notice_fork, reset_after_fork
from forj.drivers import open_driver
from forj.drivers.protocol import Driver
from forj.drivers.protocol.capabilities import NonBlocking
from forj.drivers.protocol.jobs import Duplicate, NewJob
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.drivers.urls import StoreUrl
from forj.queues.inline import Inline

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

CHUNK_BYTES = 4 * 2**20  # the payload bytes at which a push is full

_PATIENCE = 2.5  # a call is repeated while less time than this has passed
_LONGEST_PAUSE = 0.25
_IDLE_THREAD_LIFE = 10.0


def with_retries(call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Make a store's call. It rides out a restart or a dropped connection, for a few seconds."""
    give_up_at = time.monotonic() + _PATIENCE
    pause = 0.01
    while True:
        try:
            return call(*args, **kwargs)
        except Outage:
            if time.monotonic() + pause >= give_up_at:
                raise
        time.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)


@dataclass(slots=True)
class _Call:
    future: "asyncio.Future[Any]"
    function: Callable[[], object]
    made_at: float


@dataclass(slots=True)
class _Push:
    future: "asyncio.Future[Any]"
    send: Callable[[Any, Sequence[NewJob]], Mapping[int, object]]
    target: Hashable
    jobs: Sequence[NewJob]
    made_at: float


class Store:
    """Blocking callers use `driver` directly; coroutines await `call` and `push`."""

    def __init__(self, url: StoreUrl, driver: Driver) -> None:
        self.url = url
        self.driver = driver
        self.non_blocking = driver if isinstance(driver, NonBlocking) else None
        self._by_queue: dict[str, Store] = {}
        self._forget_thread()
        reset_after_fork(self, Store._forget_thread)

    def serving(self, queue: str) -> "Store":
        """On a cluster each queue gets its own thread, so a node that is down delays no other."""
        if not self.url.is_cluster:
            return self
        return self._by_queue.setdefault(queue, Store(self.url, self.driver))

    def call(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        future = asyncio.get_running_loop().create_future()
        return self._submit(_Call(future, function, time.monotonic()))

    async def push(self, queue: str, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        """A lone job is sent by the loop itself, if the driver can. All others go by the thread."""
        notice_fork()
        self._pushing += 1
        made_at = time.monotonic()
        try:
            is_alone = self._pushing == len(jobs) == 1
            reply = is_alone and self.non_blocking and self.non_blocking.send_push(queue, jobs)
            if reply:
                duplicates = await Inline(reply, lambda answer: answer).answer()
                if duplicates is not None:
                    return duplicates
            return await self.merged(self._push, queue, jobs, made_at)
        finally:
            self._pushing -= 1

    def merged(
        self,
        send: Callable[[H, Sequence[NewJob]], Mapping[int, T]],
        target: H,
        jobs: Sequence[NewJob],
        made_at: float | None = None,
    ) -> "asyncio.Future[dict[int, T]]":
        """Jobs that arrive together for one target share one `send`, which answers by index."""
        future = asyncio.get_running_loop().create_future()
        return self._submit(_Push(future, send, target, jobs, made_at or time.monotonic()))

    def _push(self, queue: str, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        return with_retries(self.driver.jobs(queue).push, jobs)

    def _forget_thread(self) -> None:
        self._requests: SimpleQueue[_Call | _Push] = SimpleQueue()
        self._lock = threading.Lock()
        self._has_thread = False
        self._pushing = 0  # only a hint, so threads may race for it

    def _submit(self, request: _Call | _Push) -> "asyncio.Future[Any]":
        notice_fork()
        with self._lock:
            if not self._has_thread:
                threading.Thread(target=self._serve, name="forj-io", daemon=True).start()
                self._has_thread = True
            self._requests.put(request)
        return request.future

    def _serve(self) -> None:
        while True:
            try:
                self._run([self._requests.get(timeout=_IDLE_THREAD_LIFE), *self._take_waiting()])
            except Empty:
                with self._lock:
                    if self._requests.empty():
                        self._has_thread = False
                        return

    def _take_waiting(self) -> list[_Call | _Push]:
        return [self._requests.get_nowait() for _ in range(self._requests.qsize())]

    def _run(self, requests: list[_Call | _Push]) -> None:
        groups, failing_since = deque(_merge(requests)), math.inf
        while groups:
            group, began = groups.popleft(), time.monotonic()
            try:
                _resolve(group, self._answer(group))
            except Outage as error:
                failing_since = min(failing_since, began)
                # The store is down. Fail the calls that have already waited out the timeout, so
                # that each does not wait again in turn. Newer calls get their own try, since one
                # dropped connection may be all it was.
                too_early = time.monotonic() - _PATIENCE + _LONGEST_PAUSE
                hopeful: list[_Call | _Push] = []
                for each in [*chain.from_iterable(groups), *self._take_waiting()]:
                    is_hopeless = max(each.made_at, failing_since) <= too_early
                    (group if is_hopeless else hopeful).append(each)
                _resolve(group, [copy.copy(error) for _ in group])
                groups = deque(_merge(hopeful))
                continue
            except BaseException as error:  # or every later caller would wait for ever
                if isinstance(error, DuplicatePending) and len(group) > 1:
                    groups += [[push] for push in group]  # so that only the duplicate is held up
                else:
                    _resolve(group, [error, *(copy.copy(error) for _ in group[1:])])
            failing_since = math.inf

    def _answer(self, group: list[Any]) -> list[object]:
        if isinstance(group[0], _Call):
            return [group[0].function()]
        jobs = [job for push in group for job in push.jobs]
        duplicates = group[0].send(group[0].target, jobs)
        answers: list[object] = []
        start = 0
        for push in group:
            indexes = range(start, start + len(push.jobs))
            answers.append({i - start: duplicates[i] for i in indexes if i in duplicates})
            start = indexes.stop
        return answers


def _merge(requests: list[_Call | _Push]) -> list[list[_Call | _Push]]:
    """Each group is a call alone, or up to a chunk of jobs that are pushed to one target."""
    groups: list[list[_Call | _Push]] = []
    filling: dict[Hashable, tuple[list[_Call | _Push], int, int]] = {}
    for request in requests:
        if isinstance(request, _Call):
            groups.append([request])
            continue
        group, count, size = filling.get(key := (request.send, request.target), ([], 0, 0))
        if count + len(request.jobs) > CHUNK_SIZE or size >= CHUNK_BYTES:
            group, count, size = [], 0, 0
        if not group:
            groups.append(group)
        group.append(request)
        size += sum(len(job.payload) for job in request.jobs)
        filling[key] = (group, count + len(request.jobs), size)
    return groups


def _resolve(requests: Sequence[_Call | _Push], answers: Sequence[object]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], object]]] = {}
    for request, answer in zip(requests, answers, strict=True):
        by_loop.setdefault(request.future.get_loop(), []).append((request.future, answer))
    for loop, resolved in by_loop.items():
        with suppress(RuntimeError):  # the loop has closed, and nobody is waiting
            loop.call_soon_threadsafe(_deliver, resolved)


def _deliver(resolved: "list[tuple[asyncio.Future[Any], object]]") -> None:
    for future, answer in resolved:
        if future.cancelled():
            continue
        if isinstance(answer, BaseException):
            future.set_exception(answer)
        else:
            future.set_result(answer)


_shared: dict[StoreUrl, Store] = {}


def shared_store(url: StoreUrl) -> Store:
    """The process's one store for a URL, however many clients and workers use it."""
    return _shared.get(url) or _shared.setdefault(url, Store(url, open_driver(url)))
