"""The handler of the built-in job that `bin/app probe` sends. It runs no application code."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from forj.core.context import Context
from forj.core.durations import to_millis
from forj.core.errors import QueueUnavailable
from forj.core.manifest import JobSpec
from forj.core.probes import PROBE, holder_key
from forj.drivers.protocol.kv import Swap
from forj.queues.manager import QueueManager
from forj.worker.wiring.handlers import Handler
from forj.worker.wiring.registry import AsyncCall, JobEntry

_ENTRY_MARGIN = 5.0  # seconds by which the entry that names the worker outlasts the hold


class ProbeHandler(Handler):
    takes_middleware = False

    def __init__(self, manager: QueueManager, worker: str, is_stopping: Callable[[], bool]) -> None:
        self._manager = manager
        self._worker = worker
        self._is_stopping = is_stopping
        self.spec = JobSpec(name=PROBE, handler=__name__, timeout=0)
        self.entry = JobEntry(
            name=PROBE,
            target=self._probe,
            source=__name__,
            signature="",
            bind=self._bind,
            payload=float,
            result=bool,
        )
        self.call, self.is_async = self._probe, True

    async def _bind(self, _providers: object) -> AsyncCall[float, bool]:
        return self._probe

    async def _probe(self, hold: float, context: Context) -> bool:
        """Keep a slot for `hold` seconds. Returns whether the worker was stopping by then."""
        if hold:
            queue = self._manager.queue(context.queue)
            ttl = to_millis(hold + _ENTRY_MARGIN)
            swap = Swap(holder_key(context.id), None, self._worker, ttl)
            with suppress(QueueUnavailable):
                await queue.store.call(partial(queue.kv.swap, swap))
            await asyncio.sleep(hold)
        return self._is_stopping()
