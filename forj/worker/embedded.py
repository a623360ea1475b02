"""Workers inside another program, which keeps its own loop, signals and logging."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from forj.core.bounds import MAX_WORKERS, check_count
from forj.core.durations import Duration, to_seconds
from forj.core.errors import InvalidOption
from forj.core.manifest import DEFAULT_TIMEOUT, App
from forj.queues.manager import QueueManager, substitutes
from forj.worker.options import WorkerOptions
from forj.worker.wiring.drift import RegistryLoader, load_registry
from forj.worker.worker import Worker


@asynccontextmanager
async def running(
    app: App,
    load: RegistryLoader,
    *,
    queues: Sequence[str] | None = None,
    concurrency: int | None = None,
    timeout: Duration = DEFAULT_TIMEOUT,
) -> AsyncIterator[None]:
    """Run workers on the current event loop, for the length of the block.

        async with running(queues=["emails"]):
            await serve()

    Leaving the block drains them. If they fail, the block is cancelled and their error is raised.
    Under a test harness it runs nothing. The generated `running` supplies `app` and `load`.

    Args:
        queues: The queues to work; all by default.
        concurrency: A number of slots for the queues to share, instead of each one's own.
        timeout: For an attempt whose job sets none.

    Raises:
        InvalidOption: An argument is bad.
        ConfigError: A queue is unknown, a setting is wrong, or the wiring is out of date.
    """
    if queues is not None and (isinstance(queues, str) or not queues):
        raise InvalidOption(f"queues must list names, or be None for all, not {queues!r}")
    if concurrency is not None:
        check_count(concurrency, "concurrency", 1, MAX_WORKERS)
    options = WorkerOptions(queues or (), concurrency, to_seconds(timeout, "timeout"))
    manager = QueueManager.for_app(app)
    if app.wiring in substitutes:  # workers would take a test's jobs to the real providers
        for name in options.queues:
            manager.queue(name)  # which refuses an unknown one
        yield
        return
    worker = Worker(manager, load_registry(app, load), options)
    ready, host = asyncio.Event(), asyncio.current_task()
    assert host is not None
    work = asyncio.create_task(worker.run(ready.set), name="forj-worker")
    has_interrupted_host = False

    def interrupt_host(_: object) -> None:
        nonlocal has_interrupted_host
        if is_inside:  # the worker has ended by itself, so it has failed
            has_interrupted_host = host.cancel()

    is_inside = True
    work.add_done_callback(interrupt_host)
    try:
        await ready.wait()
        yield
    finally:
        is_inside = False
        if has_interrupted_host:
            host.uncancel()  # the worker's error is raised below, in place of the cancellation
        worker.stop()
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            worker.stop(at_once=True)
            raise
