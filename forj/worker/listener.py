"""Hears one store's wake-ups. They are a hint: polling goes on whatever fails here."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from forj.core.errors import Outage, QueueUnavailable
from forj.drivers.protocol import SUBSCRIPTION_TICK, Prompt, Subscription
from forj.queues.store import Store
from forj.worker.lane import Lane
from forj.worker.parts import Parts

log = logging.getLogger("forj.worker")

_PAUSE = 0.5
_REFUSED_PAUSE = 30.0


class Listener:
    def __init__(self, lanes: list[Lane], wake: Callable[[Lane], None]) -> None:
        self._store = lanes[0].queue.store
        self._lanes = {lane.queue.physical_name: lane for lane in lanes}
        self._wake = wake
        self._loop = asyncio.get_running_loop()
        self._was_refused = False

    def start(self, parts: Parts) -> None:
        """On the loop if the store allows, since a new job would wait for a thread to wake it."""
        if self._store.prompt:
            parts.start_task("listener", self._listen_on_loop(self._store.prompt))
        else:
            parts.start_thread("listener", self._listen_in_thread)

    async def _listen_on_loop(self, prompt: Prompt) -> None:
        # A thread of its own to connect in, so that no exchange waits for that or shares its fate.
        aside = Store(self._store.url, self._store.driver)
        subscribe = partial(prompt.subscribe, list(self._lanes))
        while True:
            try:
                with closing(await aside.call(subscribe)) as subscription:
                    await self._hear(subscription)
            except QueueUnavailable as error:
                await asyncio.sleep(self._pause_after(error))

    async def _hear(self, subscription: Subscription) -> None:
        """Until it fails."""
        failure: asyncio.Future[Exception] = self._loop.create_future()

        def read() -> None:
            try:
                for queue in subscription.read():
                    self._wake(self._lanes[queue])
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
                self._loop.call_soon_threadsafe(self._wake, self._lanes[queue])

        while not stop.is_set():
            try:
                self._store.driver.listen(list(self._lanes), heard, stop)
            except QueueUnavailable as error:
                stop.wait(self._pause_after(error))

    def _pause_after(self, error: QueueUnavailable) -> float:
        if isinstance(error, Outage):  # the lanes report it
            return _PAUSE
        if not self._was_refused:
            log.warning("an idle worker will find new jobs only by polling, since %s", error)
        self._was_refused = True
        return _REFUSED_PAUSE
