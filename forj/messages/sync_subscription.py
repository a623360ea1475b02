"""A subscription for blocking code: the async one, on an event loop in a thread of its own."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

from forj.messages.subscription import Subscription
from forj.messages.values import QueueMessage

Body = TypeVar("Body")


class SyncSubscription(Generic[Body]):
    """A running subscription, from `SyncMessages.subscribe`. It ends with the main thread.

    If it has no callback, iterate it. Asking for a message acknowledges the one before. Leaving the
    `with` block acknowledges the last one, or rejects it if the block raised.

    Example:
        ```python
        with mq.subscribe("orders") as orders:
            for order in orders:
                print(order.body)
        ```
    """

    id: str
    queue: str
    consumer_group: str | None
    _loop: asyncio.AbstractEventLoop
    _inner: Subscription[Body]

    def __init__(
        self, start: Callable[[], Subscription[Body]], live: "dict[str, SyncSubscription[Any]]"
    ) -> None:
        started = threading.Event()
        self._ended: Future[None] = Future()
        self._lock = threading.RLock()  # so that no work is submitted to a loop that has ended

        async def host() -> None:
            self._loop, self._inner = asyncio.get_running_loop(), start()
            self.id, self.queue = self._inner.id, self._inner.queue
            self.consumer_group = self._inner.consumer_group
            live[self.id] = self  # before it can call back, or end
            atexit.register(self.close)
            started.set()
            (error,) = await asyncio.gather(self._inner.wait(), return_exceptions=True)
            atexit.unregister(self.close)
            with self._lock:
                if error:
                    self._ended.set_exception(error)
                else:
                    self._ended.set_result(None)
            # Let work that was just submitted start, so that `asyncio.run` cancels it and its
            # caller does not wait for ever.
            await asyncio.sleep(0)

        threading.Thread(
            target=lambda: asyncio.run(host()), name="forj-subscription", daemon=True
        ).start()
        started.wait()

    def close(self, timeout: float = 10.0) -> None:
        """End the subscription. Running callbacks get `timeout` seconds to finish.

        What is unfinished then goes back to the queue, and spends no retry.
        """
        if self._inner._stop(timeout):
            self._ended.exception()  # waits for the end, without raising

    def wait(self) -> None:
        """Wait until the subscription is closed.

        Raises:
            ForjError: Whatever ended it otherwise, such as the deletion of its group.
        """
        self._ended.result()

    def __iter__(self) -> Self:
        self._inner.__aiter__()
        return self

    def __next__(self) -> QueueMessage[Body]:
        async def ask() -> QueueMessage[Body] | None:
            return await anext(self._inner, None)

        message: QueueMessage[Body] | None = self._run(ask)
        if message is None:
            self.wait()
            raise StopIteration
        return message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._inner._pid == os.getpid():
            self._run(lambda: self._inner.__aexit__(kind, error, trace))

    def _run(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        if self._inner._pid != os.getpid():
            raise RuntimeError("a subscription stays with its process; subscribe after the fork")
        with self._lock:
            if self._ended.done():
                return None
            running = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            with suppress(CancelledError):
                return running.result()
        finally:
            running.cancel()  # after Ctrl-C
