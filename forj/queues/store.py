"""A store as this process sees it: one driver, and one I/O thread for every event loop."""

import asyncio
import copy
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from forj.core.errors import Outage, TwinPending
from forj.core.forks import after_fork, notice_fork
from forj.drivers import open_driver
from forj.drivers.protocol import STEP, Driver, Duplicate, NewJob, Prompt
from forj.drivers.urls import StoreUrl
from forj.queues.inline import Inline

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

STEP_BYTES = 4 * 2**20  # the payload bytes at which a push is full

_PATIENCE = 2.5  # a call is repeated while less time than this has passed
_LONGEST_PAUSE = 0.25
_IDLE_THREAD_LIFE = 10.0


def patiently(call: Callable[[], T]) -> T:
    """Ride out a restart or a dropped connection, and still fail within seconds."""
    give_up_at = time.monotonic() + _PATIENCE
    pause = 0.01
    while True:
        try:
            return call()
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
        self.prompt = driver if isinstance(driver, Prompt) else None
        self._by_queue: dict[str, Store] = {}
        self._forget_thread()
        _every_store.add(self)

    def serving(self, queue: str) -> "Store":
        """A cluster's queues fail one by one, so there each has threads of its own to wait in."""
        if not self.url.is_cluster:
            return self
        return self._by_queue.setdefault(queue, Store(self.url, self.driver))

    def call(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        future = asyncio.get_running_loop().create_future()
        return self._submit(_Call(future, function, time.monotonic()))

    async def push(self, queue: str, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        """One job, with none beside it, need not go through the thread."""
        notice_fork()
        self._pushing += 1
        made_at = time.monotonic()
        try:
            is_alone = self._pushing == len(jobs) == 1
            if is_alone and self.prompt and (reply := self.prompt.send_push(queue, jobs)):
                twins = await Inline(reply, lambda twins: twins).answer()
                if twins is not None:
                    return twins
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
        return patiently(partial(self.driver.push, queue, jobs))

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
        steps, failing_since = deque(_merge(requests)), math.inf
        while steps:
            step, began = steps.popleft(), time.monotonic()
            try:
                _resolve(step, self._answer(step))
            except Outage as error:
                failing_since = min(failing_since, began)
                # Each would take seconds to learn the same, but one cut says nothing of the rest.
                too_early = time.monotonic() - _PATIENCE + _LONGEST_PAUSE
                hopeful: list[_Call | _Push] = []
                for each in [*chain.from_iterable(steps), *self._take_waiting()]:
                    is_hopeless = max(each.made_at, failing_since) <= too_early
                    (step if is_hopeless else hopeful).append(each)
                _resolve(step, [copy.copy(error) for _ in step])
                steps = deque(_merge(hopeful))
                continue
            except BaseException as error:  # or every later caller would wait for ever
                if isinstance(error, TwinPending) and len(step) > 1:
                    steps += [[push] for push in step]  # so that only the twin is held up
                else:
                    _resolve(step, [error, *(copy.copy(error) for _ in step[1:])])
            failing_since = math.inf

    def _answer(self, step: list[Any]) -> list[object]:
        if isinstance(step[0], _Call):
            return [step[0].function()]
        jobs = [job for push in step for job in push.jobs]
        duplicates = step[0].send(step[0].target, jobs)
        answers: list[object] = []
        start = 0
        for push in step:
            indexes = range(start, start + len(push.jobs))
            answers.append({i - start: duplicates[i] for i in indexes if i in duplicates})
            start = indexes.stop
        return answers


def _merge(requests: list[_Call | _Push]) -> list[list[_Call | _Push]]:
    """Group requests into steps: a call alone, or pushes to one target up to a step's size."""
    steps: list[list[_Call | _Push]] = []
    filling: dict[Hashable, tuple[list[_Call | _Push], int, int]] = {}
    for request in requests:
        if isinstance(request, _Call):
            steps.append([request])
            continue
        step, count, size = filling.get(key := (request.send, request.target), ([], 0, 0))
        if count + len(request.jobs) > STEP or size >= STEP_BYTES:
            step, count, size = [], 0, 0
        if not step:
            steps.append(step)
        step.append(request)
        size += sum(len(job.payload) for job in request.jobs)
        filling[key] = (step, count + len(request.jobs), size)
    return steps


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
_every_store: "weakref.WeakSet[Store]" = weakref.WeakSet()


def shared_store(url: StoreUrl) -> Store:
    """The process's one store for a URL, however many clients and workers use it."""
    return _shared.get(url) or _shared.setdefault(url, Store(url, open_driver(url)))


def _after_fork() -> None:
    for store in _every_store:
        store._forget_thread()


after_fork(_after_fork)
