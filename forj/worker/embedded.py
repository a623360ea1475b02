"""Workers inside another program, which keeps its own loop, signals and logging."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from forj.core.bounds import MAX_WORKERS, check_count
from forj.core.durations import Duration, to_seconds
from forj.core.errors import InvalidOption
from forj.core.manifest import DEFAULT_TIMEOUT, App
from forj.queues.manager import QueueManager, substitutes
from forj.worker.drift import RegistryLoader, load_registry
from forj.worker.options import WorkerOptions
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
    """Run workers for the length of the block. If they fail, the block is cancelled and raises."""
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
        has_interrupted_host = is_inside and host.cancel()

    is_inside = True
    work.add_done_callback(interrupt_host)
    try:
        await ready.wait()
        yield
    finally:
        is_inside = False
        if has_interrupted_host:
            host.uncancel()
        worker.stop()
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            worker.stop(at_once=True)
            raise
