"""Listens for a store's notifications that a queue has new jobs, and wakes its consumer.

They only save time: consumers also poll, so nothing is lost if this fails.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from forj.core.errors import Outage, QueueUnavailable
from forj.drivers.protocol.capabilities import SUBSCRIPTION_TICK, NonBlocking, Subscription
from forj.queues.store import Store
from forj.worker.background import Background
from forj.worker.fetching.consumer import QueueConsumer

log = logging.getLogger("forj.worker")

_PAUSE = 0.5
_REFUSED_PAUSE = 30.0


class Listener:
    def __init__(
        self, consumers: list[QueueConsumer], wake: Callable[[QueueConsumer], None]
    ) -> None:
        self._store = consumers[0].queue.store
        self._consumers = {consumer.queue.physical_name: consumer for consumer in consumers}
        self._wake = wake
        self._loop = asyncio.get_running_loop()
        self._was_refused = False

    def start(self, background: Background) -> None:
        """Listen on the loop if the driver can, which starts a new job sooner than a thread."""
        if self._store.non_blocking:
            background.start_task("listener", self._listen_on_loop(self._store.non_blocking))
        else:
            background.start_thread("listener", self._listen_in_thread)

    async def _listen_on_loop(self, driver: NonBlocking) -> None:
        # Connecting blocks. A second `Store` has its own I/O thread, so no exchange waits for that.
        own_thread = Store(self._store.url, self._store.driver)
        subscribe = partial(driver.subscribe, list(self._consumers))
        while True:
            try:
                with closing(await own_thread.call(subscribe)) as subscription:
                    await self._hear(subscription)
            except QueueUnavailable as error:
                await asyncio.sleep(self._pause_after(error))

    async def _hear(self, subscription: Subscription) -> None:
        """Wake the consumers as messages come, until the subscription fails."""
        failure: asyncio.Future[Exception] = self._loop.create_future()

        def read() -> None:
            try:
                for queue in subscription.read():
                    self._wake(self._consumers[queue])
            except Exception as error:
                if not failure.done():
                    failure.set_result(error)

        self._loop.add_reader(subscription.socket, read)
        try:
            while not failure.done():
                read()
                await asyncio.wait([failure], timeout=SUBSCRIPTION_TICK)
        finally:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.remove_reader(subscription.socket)
        raise failure.result()

    def _listen_in_thread(self, stop: threading.Event) -> None:
        def heard(queue: str) -> None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._wake, self._consumers[queue])

        while not stop.is_set():
            try:
                self._store.driver.listen(list(self._consumers), heard, stop)
            except QueueUnavailable as error:
                stop.wait(self._pause_after(error))

    def _pause_after(self, error: QueueUnavailable) -> float:
        if isinstance(error, Outage):  # the consumers log it
            return _PAUSE
        if not self._was_refused:
            log.warning("an idle worker will find new jobs only by polling, since %s", error)
        self._was_refused = True
        return _REFUSED_PAUSE
