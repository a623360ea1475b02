"""Starts a worker's long-lived tasks and threads, and notices when one dies."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

from forj.core.errors import ForjError
from forj.worker.errors import WorkerFailed


class Background:
    """If any of them dies it calls `on_failure`, so that the worker exits instead of idling."""

    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self._on_failure = on_failure
        self._tasks: list[asyncio.Task[None]] = []
        self._closed = threading.Event()

    def start_task(self, name: str, coroutine: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        def check(task: asyncio.Task[None]) -> None:
            if task.cancelled():
                if task in self._tasks:  # so it was not `cancel` that did it
                    self._report(name, asyncio.CancelledError())
            elif error := task.exception():
                self._report(name, error)

        task = asyncio.create_task(coroutine, name=f"forj-{name}")
        self._tasks.append(task)
        task.add_done_callback(check)
        return task

    def start_thread(
        self, name: str, function: Callable[[threading.Event], None]
    ) -> threading.Thread:
        """`function` is given the event that tells it to return."""

        def run() -> None:
            try:
                function(self._closed)
            except BaseException as error:
                self._report(name, error)

        thread = threading.Thread(target=run, name=f"forj-{name}", daemon=True)
        thread.start()
        return thread

    def cancel(self, task: "asyncio.Task[None]") -> None:
        self._tasks.remove(task)
        task.cancel()

    def close(self) -> None:
        self._closed.set()
        for task in self._tasks:
            task.cancel()

    def _report(self, name: str, error: BaseException) -> None:
        if not self._closed.is_set():
            died = f'the worker\'s background task "{name}" has died'
            self._on_failure(error if isinstance(error, ForjError) else WorkerFailed(died, error))


async def join(threads: list[threading.Thread], timeout: float) -> None:
    """Wait for threads to end. It polls, since handlers may have filled the loop's executor."""
    deadline = time.monotonic() + timeout
    while any(thread.is_alive() for thread in threads) and time.monotonic() < deadline:
        await asyncio.sleep(0.005)


async def wait_again(event: asyncio.Event, deadline: float) -> None:
    """Clear the event, and wait until it is set or the monotonic deadline has passed."""
    event.clear()
    # A timer cannot take infinity, so an hour stands for it. One may also fire a little early.
    pause = min(deadline - time.monotonic() + 0.001, 3_600)
    timer = asyncio.get_running_loop().call_later(pause, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()
