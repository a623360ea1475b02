"""A background consumer: one task that claims messages, renews their leases and settles them.

Each message goes to a callback, or to whoever iterates the subscription.
"""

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
from forj.drivers.protocol.jobs import Lease
from forj.messages.consumers import Consumer, Reader
from forj.messages.deliveries import hand_back, settle
from forj.messages.groups import Delivery
from forj.messages.values import QueueMessage
from forj.queues.store import Store

log = logging.getLogger("forj.messages")

Body = TypeVar("Body")
T = TypeVar("T")

_GRACE = 10.0
_OUTAGE_PAUSE = 0.5
_in_callback_of: ContextVar[object] = ContextVar("in_callback_of", default=None)


async def call_or_undo(store: Store, action: Callable[[], T], undo: Callable[[T], None]) -> T:
    """Run `action` on the I/O thread. If the caller is cancelled meanwhile, `undo` its result."""
    running = store.call(action)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with suppress(ForjError):
            await asyncio.shield(store.call(partial(undo, await running)))
        raise


def _call_plainly(callback: Callable[[Any], object], message: QueueMessage[Any]) -> object:
    try:
        return callback(message)
    except StopIteration as error:  # a future cannot carry this one, and would never resolve
        raise RuntimeError("the callback raised StopIteration") from error


class Wakeup(asyncio.Event):
    """An event that can be waited for with a timeout, and set from any thread."""

    def __init__(self) -> None:
        super().__init__()
        self.set_threadsafe = partial(asyncio.get_running_loop().call_soon_threadsafe, self.set)

    async def sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.wait()


class Subscription(Generic[Body]):
    """A running subscription, from `Messages.subscribe`. It has `id`, `queue` and `consumer_group`.

    If it has no callback, iterate it. Asking for a message acknowledges the one before. Leaving the
    `async with` block acknowledges the last one, or rejects it if the block raised.

    Example:
        ```python
        async with await mq.subscribe("orders") as orders:
            async for order in orders:
                print(order.body)
        ```
    """

    def __init__(
        self,
        consumer: Consumer,
        callback: Callable[[QueueMessage[Body]], object] | None,
        headers: Mapping[str, str] | None,
        max_in_flight: int,
        into: type[Any] | None,
        on_end: Callable[[str], object],
    ) -> None:
        self.id = os.urandom(8).hex()
        self.queue, self.consumer_group = consumer.address
        self._consumer, self._store = consumer, consumer.broker.store
        self._callback, self._into = callback, into
        self._max_in_flight = max_in_flight if callback else 1
        self._threads = ThreadPoolExecutor(max_in_flight, "forj-callback")  # started on demand
        self._wakeup = Wakeup()
        self._reader = Reader(consumer, self._wakeup.set_threadsafe, headers)
        self._held: dict[Lease, Delivery] = {}  # until they are settled in the store
        self._verdicts: dict[Lease, tuple[Delivery, Outcome, str | None]] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._next_message: asyncio.Future[QueueMessage[Body]] | None = (
            None  # what `__anext__` awaits
        )
        self._current: Delivery | None = None  # the message that the iterating code has now
        self._stop_at: float | None = None
        self._renewed_at = time.monotonic()
        self._pid = os.getpid()
        self._task = asyncio.create_task(self._run(), name=f"forj-subscription-{self.queue}")
        self._task.add_done_callback(lambda _: on_end(self.id))

    async def close(self, timeout: float = _GRACE) -> None:
        """End the subscription. Running callbacks get `timeout` seconds to finish.

        What is unfinished then goes back to the queue, and spends no retry.
        """
        if not self._stop(timeout):
            return
        loop = self._task.get_loop()
        if loop is asyncio.get_running_loop():
            await asyncio.wait([self._task])
            return
        # The task is on another thread's loop. Poll, since that loop may stop without a word.
        while loop.is_running() and not self._task.done():
            await asyncio.sleep(0.01)

    async def wait(self) -> None:
        """Wait until the subscription is closed.

        Raises:
            ForjError: Whatever ended it otherwise, such as the deletion of its group.
        """
        await asyncio.shield(self._task)

    def __aiter__(self) -> Self:
        if self._callback is not None:
            raise TypeError(
                "this subscription calls back; to iterate, subscribe without a callback"
            )
        return self

    async def __anext__(self) -> QueueMessage[Body]:
        if self._next_message is not None:
            raise RuntimeError("a subscription has one reader; subscribe again for another")
        self._end_current("succeeded")
        next_message = self._next_message = asyncio.Future[QueueMessage[Body]]()
        self._wakeup.set()
        try:
            either: list[asyncio.Future[Any]] = [next_message, self._task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._end_current("interrupted")
            raise
        finally:
            self._next_message = None
        if self._task.done():
            self._task.result()
            raise StopAsyncIteration
        return next_message.result()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self._end_current("succeeded")
        elif isinstance(error, Exception):
            self._end_current("retried", describe(error))
        await self.close()

    def _stop(self, timeout: float) -> bool:
        """Ask the task to end, from any thread. Returns whether the caller may wait for that.

        A callback may not, since the task waits for it; nor a forked child, which has no such task.
        """
        if self._pid != os.getpid():  # it goes on in the parent
            return False
        self._stop_at = min(self._stop_at or math.inf, time.monotonic() + timeout)
        with suppress(RuntimeError):  # its event loop has closed
            self._wakeup.set_threadsafe()
        return _in_callback_of.get() is not self

    async def _run(self) -> None:
        is_failing = False
        try:
            while self._stop_at is None or (self._calls and time.monotonic() < self._stop_at):
                self._wakeup.clear()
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
                if self._held:  # wake after a third of the lease, to renew it
                    pause = min(pause, self._consumer.lease / 3_000)
                await self._wakeup.sleep(pause)
        except ForjError as error:
            log.error('the subscription to "%s" has ended: %s', self.queue, error)
            raise
        finally:
            await self._finish()

    async def _step(self) -> float:
        """Settle, renew and claim, once each. Returns the seconds to sleep, unless it is woken."""
        await self._settle()
        if time.monotonic() >= self._renewed_at + self._consumer.lease / 4_000:
            await self._store.call(partial(self._renew, list(self._held.values())))
            self._renewed_at = time.monotonic()
        room = self._max_in_flight - len(self._held)
        if self._stop_at is not None or not room or not self._wants_messages:
            return 2.0
        rest = self._reader.rest
        await asyncio.sleep(rest if rest > 0.02 and not self._held else 0)
        deliveries = await call_or_undo(self._store, partial(self._reader.take, room), hand_back)
        for delivery in deliveries:
            self._held[delivery.lease] = delivery
            self._start(delivery)
        return 0.0 if self._reader.start_listening() else self._reader.pause

    @property
    def _wants_messages(self) -> bool:
        return bool(self._callback or (self._next_message and not self._next_message.done()))

    def _start(self, delivery: Delivery) -> None:
        if self._stop_at is not None or not self._wants_messages:
            self._record(delivery, "interrupted")
            return
        try:
            message = delivery.decode(self._into)
        except Exception as error:  # a model's validator may raise anything
            self._reject(delivery, error)
            return
        if self._callback is not None:
            call = asyncio.create_task(self._call(self._callback, delivery))
            self._calls.add(call)
            call.add_done_callback(self._forget)
        elif self._next_message is not None:
            self._current = delivery
            self._next_message.set_result(message)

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
                    self._record(delivery, "interrupted")
                    return
                answer = await asyncio.wrap_future(running)
                if inspect.isawaitable(answer):
                    await answer
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            # Only a real cancellation hands the message back. `cancelling()` alone does not prove
            # one: before Python 3.13, a TaskGroup that has failed leaves it set too.
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                self._record(delivery, "interrupted")
                raise
            self._reject(delivery, error)
        else:
            self._record(delivery, "succeeded")

    def _forget(self, call: "asyncio.Task[None]") -> None:
        self._calls.discard(call)
        self._wakeup.set()

    def _reject(self, delivery: Delivery, error: BaseException) -> None:
        log.error('rejected message %s of "%s"', delivery.id, self.queue, exc_info=error)
        self._record(delivery, "retried", describe(error))

    def _end_current(self, outcome: Outcome, error: str | None = None) -> None:
        current, self._current = self._current, None
        if current is not None:
            self._record(current, outcome, error)

    def _record(self, delivery: Delivery, outcome: Outcome, error: str | None = None) -> None:
        """Record a message's outcome. The task settles it in its next step."""
        self._verdicts[delivery.lease] = (delivery, outcome, error)
        self._wakeup.set()

    async def _settle(self) -> None:
        verdicts = dict(self._verdicts)
        if verdicts:
            await self._store.call(partial(settle, list(verdicts.values())))
            for lease in verdicts:
                del self._verdicts[lease]
                self._held.pop(lease, None)

    def _renew(self, held: list[Delivery]) -> None:
        for group in {delivery.group for delivery in held}:
            leases = [each.lease for each in held if each.group is group]
            group.queue.jobs.renew(leases, self._consumer.lease)
        if held:
            self._consumer.group()  # renews its registration, though it is too busy to claim

    async def _finish(self) -> None:
        self._reader.close()
        self._threads.shutdown(wait=False)
        for call in self._calls:
            call.cancel()
        with suppress(ForjError):
            await self._settle()
            await self._store.call(partial(hand_back, list(self._held.values())))
            await self._store.call(self._consumer.leave)
