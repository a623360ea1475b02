"""A consumer that goes on: it calls back, or is iterated, and keeps its messages while it works."""

import asyncio
import inspect
import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Generic, Self, TypeVar

from forj.core.errors import ForjError, QueueUnavailable, StoreCorrupt
from forj.core.outcomes import describe
from forj.core.records import Outcome
from forj.drivers.protocol import Lease
from forj.messages.groups import Delivery
from forj.messages.readers import Reader, Seat, hand_back, settle
from forj.messages.values import QueueMessage
from forj.queues.store import Store

log = logging.getLogger("forj.messages")

Body = TypeVar("Body")
T = TypeVar("T")

_GRACE = 10.0
_OUTAGE_PAUSE = 0.5
_in_callback_of: ContextVar[object] = ContextVar("in_callback_of", default=None)


async def take(store: Store, taking: Callable[[], T], undo: Callable[[T], None]) -> T:
    """What is taken for a caller who has meanwhile been cancelled goes back."""
    claiming = store.call(taking)
    try:
        return await asyncio.shield(claiming)
    except asyncio.CancelledError:
        with suppress(ForjError):
            await asyncio.shield(store.call(partial(undo, await claiming)))
        raise


def _call_plainly(callback: Callable[[Any], object], message: QueueMessage[Any]) -> object:
    try:
        return callback(message)
    except StopIteration as error:  # which a future cannot carry, so it would never end
        raise RuntimeError("the callback raised StopIteration") from error


class Alarm(asyncio.Event):
    def __init__(self) -> None:
        super().__init__()
        self.ring = partial(asyncio.get_running_loop().call_soon_threadsafe, self.set)

    async def sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.wait()


class Subscription(Generic[Body]):
    """Without a callback, iterate it: asking for a message acknowledges the one before."""

    def __init__(
        self,
        seat: Seat,
        callback: Callable[[QueueMessage[Body]], object] | None,
        headers: Mapping[str, str] | None,
        max_in_flight: int,
        into: type[Any] | None,
        on_end: Callable[[str], object],
    ) -> None:
        self.id = os.urandom(8).hex()
        self.queue, self.consumer_group = seat.address
        self._seat, self._store = seat, seat.broker.store
        self._callback, self._into = callback, into
        self._max_in_flight = max_in_flight if callback else 1
        self._threads = ThreadPoolExecutor(max_in_flight, "forj-callback")  # started on demand
        self._alarm = Alarm()
        self._reader = Reader(seat, self._alarm.ring, headers)
        self._held: dict[Lease, Delivery] = {}  # until they are settled in the store
        self._verdicts: dict[Lease, tuple[Delivery, Outcome, str | None]] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._asking: asyncio.Future[QueueMessage[Body]] | None = None  # an iterator, for the next
        self._lent: Delivery | None = None  # to an iterator
        self._stop_at: float | None = None
        self._renewed_at = time.monotonic()
        self._pid = os.getpid()
        self._task = asyncio.create_task(self._run(), name=f"forj-subscription-{self.queue}")
        self._task.add_done_callback(lambda _: on_end(self.id))

    async def close(self, timeout: float = _GRACE) -> None:
        """Running callbacks get `timeout` seconds. Whatever is unfinished then goes back."""
        if not self._stop(timeout):
            return
        if (loop := self._task.get_loop()) is asyncio.get_running_loop():
            await asyncio.wait([self._task])
            return
        while loop.is_running() and not self._task.done():  # another thread's, which may stop
            await asyncio.sleep(0.01)

    async def wait(self) -> None:
        """Until it is closed. Raises what ended it otherwise, such as its group's deletion."""
        await asyncio.shield(self._task)

    def __aiter__(self) -> Self:
        if self._callback is not None:
            raise TypeError(
                "this subscription calls back; to iterate, subscribe without a callback"
            )
        return self

    async def __anext__(self) -> QueueMessage[Body]:
        if self._asking is not None:
            raise RuntimeError("a subscription has one reader; subscribe again for another")
        self._end_loan("succeeded")
        asking = self._asking = asyncio.Future[QueueMessage[Body]]()
        self._alarm.set()
        try:
            either: list[asyncio.Future[Any]] = [asking, self._task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._end_loan("interrupted")
            raise
        finally:
            self._asking = None
        if self._task.done():
            self._task.result()
            raise StopAsyncIteration
        return asking.result()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self._end_loan("succeeded")
        elif isinstance(error, Exception):
            self._end_loan("retried", describe(error))
        await self.close()

    def _stop(self, timeout: float) -> bool:
        """From any thread. Returns whether the caller can wait for the end."""
        if self._pid != os.getpid():  # it goes on in the parent
            return False
        self._stop_at = min(self._stop_at or math.inf, time.monotonic() + timeout)
        with suppress(RuntimeError):  # its event loop has closed
            self._alarm.ring()
        return _in_callback_of.get() is not self

    async def _run(self) -> None:
        is_failing = False
        try:
            while self._stop_at is None or (self._calls and time.monotonic() < self._stop_at):
                self._alarm.clear()
                try:
                    pause, is_failing = await self._step(), False
                except StoreCorrupt:
                    raise
                except QueueUnavailable as error:
                    if not is_failing:
                        log.warning('the subscription to "%s" will retry: %s', self.queue, error)
                    is_failing = True
                    await asyncio.sleep(_OUTAGE_PAUSE)
                    continue
                if self._stop_at is not None:
                    pause = min(pause, self._stop_at - time.monotonic()) if self._calls else 0
                await self._alarm.sleep(
                    min(pause, self._seat.lease / 3_000) if self._held else pause
                )
        except ForjError as error:
            log.error('the subscription to "%s" has ended: %s', self.queue, error)
            raise
        finally:
            await self._finish()

    async def _step(self) -> float:
        """Returns how long it may sleep, unless it is woken."""
        await self._settle()
        if time.monotonic() >= self._renewed_at + self._seat.lease / 4_000:
            await self._store.call(partial(self._renew, list(self._held.values())))
            self._renewed_at = time.monotonic()
        room = self._max_in_flight - len(self._held)
        if self._stop_at is not None or not room or not (self._callback or self._is_asked):
            return 2.0
        rest = self._reader.rest
        await asyncio.sleep(rest if rest > 0.02 and not self._held else 0)
        deliveries = await take(self._store, partial(self._reader.take, room), hand_back)
        for delivery in deliveries:
            self._held[delivery.lease] = delivery
            self._start(delivery)
        return self._reader.pause if self._reader.is_listening() else 0.0

    @property
    def _is_asked(self) -> bool:
        return self._asking is not None and not self._asking.done()

    def _start(self, delivery: Delivery) -> None:
        if self._stop_at is not None or not (self._callback or self._is_asked):
            self._judge(delivery, "interrupted")
            return
        try:
            message = delivery.decode(self._into)
        except Exception as error:  # a model's validator may raise anything
            self._reject(delivery, error)
            return
        if self._callback is not None:
            self._calls.add(call := asyncio.create_task(self._call(self._callback, delivery)))
            call.add_done_callback(self._forget)
        elif self._asking is not None:
            self._lent = delivery
            self._asking.set_result(message)

    async def _call(self, callback: Callable[[Any], object], delivery: Delivery) -> None:
        _in_callback_of.set(self)
        try:
            if inspect.iscoroutinefunction(callback):
                await callback(delivery.message)
            else:
                call = partial(copy_context().run, _call_plainly, callback, delivery.message)
                try:
                    running = self._threads.submit(call)
                except RuntimeError as error:  # Python is exiting, which is no fault of the message
                    if self._stop_at is None:
                        log.warning('the subscription to "%s" is ending: %s', self.queue, error)
                    self._stop(_GRACE)
                    self._judge(delivery, "interrupted")
                    return
                if inspect.isawaitable(answer := await asyncio.wrap_future(running)):
                    await answer
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            # A TaskGroup that has failed leaves its task `cancelling` too, before Python 3.13.
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                self._judge(delivery, "interrupted")
                raise
            self._reject(delivery, error)
        else:
            self._judge(delivery, "succeeded")

    def _forget(self, call: "asyncio.Task[None]") -> None:
        self._calls.discard(call)
        self._alarm.set()

    def _reject(self, delivery: Delivery, error: BaseException) -> None:
        log.error('rejected message %s of "%s"', delivery.id, self.queue, exc_info=error)
        self._judge(delivery, "retried", describe(error))

    def _end_loan(self, outcome: Outcome, error: str | None = None) -> None:
        lent, self._lent = self._lent, None
        if lent is not None:
            self._judge(lent, outcome, error)

    def _judge(self, delivery: Delivery, outcome: Outcome, error: str | None = None) -> None:
        self._verdicts[delivery.lease] = (delivery, outcome, error)
        self._alarm.set()

    async def _settle(self) -> None:
        if verdicts := dict(self._verdicts):
            await self._store.call(partial(settle, list(verdicts.values())))
            for lease in verdicts:
                del self._verdicts[lease]
                self._held.pop(lease, None)

    def _renew(self, held: list[Delivery]) -> None:
        for group in {delivery.group for delivery in held}:
            group.renew([each.lease for each in held if each.group is group], self._seat.lease)
        if held:
            self._seat.group()  # it still counts as a consumer

    async def _finish(self) -> None:
        self._reader.close()
        self._threads.shutdown(wait=False)
        for call in self._calls:
            call.cancel()
        with suppress(ForjError):
            await self._settle()
            await self._store.call(partial(hand_back, list(self._held.values())))
            await self._store.call(self._seat.leave)
