"""Calls the `@forj.on_outcome` hooks. Whatever one does, the others and the worker go on."""

import asyncio
import inspect
import logging
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from forj.client.tracing import uses_sentry
from forj.core.context import current_context
from forj.core.durations import format_duration
from forj.core.manifest import App
from forj.core.text import printable
from forj.worker.execution.threads import HandlerThreads, ThreadCall
from forj.worker.outcomes.endings import Report
from forj.worker.wiring.registry import OutcomeCall

log = logging.getLogger("forj.worker")

_MOST_HUNG_THREADS = 100  # of one hook


class HookCaller:
    """Make one inside the event loop that is to run the hooks. A `timeout` of 0 is none."""

    def __init__(self, app: App, hooks: dict[str, OutcomeCall], timeout: float) -> None:
        self.has_timed_out = False  # whether a hook did, for the latest outcome
        self._app = app
        self._hooks = hooks
        self._timeout = timeout
        self._threads = HandlerThreads()
        self._hung: dict[str, list[ThreadCall]] = {}  # by the hook's source

    async def call_all(self, report: Report) -> None:
        """Call each hook in turn. Use a task for this, as it sets `forj.current()`."""
        current_context.set(report.context)
        has_timed_out = False
        with _sentry_scope(self._app, report):
            for source, hook in self._hooks.items():
                # In a task, since a hook may ignore its cancellation.
                call = asyncio.create_task(self._call(source, hook, report))
                try:
                    await asyncio.wait([call], timeout=self._timeout or None)
                finally:
                    call.cancel()
                if not call.done():
                    has_timed_out = True
                    _log(source, report, f"took more than {format_duration(self._timeout)}")
        self.has_timed_out = has_timed_out

    def close(self) -> None:
        self._threads.close()

    async def _call(self, source: str, hook: OutcomeCall, report: Report) -> None:
        call = partial(hook, report.outcome, report.context)
        try:
            if inspect.iscoroutinefunction(call):
                await call()
            else:
                await self._call_in_thread(source, call)
        except GeneratorExit:
            raise
        except BaseException as error:
            task = asyncio.current_task()
            if task is not None and not task.cancelling():
                _log(source, report, "failed", error)

    async def _call_in_thread(self, source: str, call: "partial[object]") -> None:
        hung = [each for each in self._hung.get(source, ()) if not each.has_returned]
        self._hung[source] = hung
        if len(hung) >= _MOST_HUNG_THREADS:  # a thread cannot be ended, so they would pile up
            raise TimeoutError("it was not called, as its earlier calls have not returned")
        thread_call = self._threads.start(call)
        try:
            await thread_call.done
        except asyncio.CancelledError:
            thread_call.interrupt()
            self._hung[source].append(thread_call)
            raise
        if thread_call.error is not None:
            raise thread_call.error


def _sentry_scope(app: App, report: Report) -> AbstractContextManager[None]:
    if not uses_sentry():
        return nullcontext()
    from forj.worker.execution.sentry import job_scope

    return job_scope(app, report.context, report.header)


def _log(source: str, report: Report, what: str, error: BaseException | None = None) -> None:
    job = printable(f"{report.outcome.name} (job {report.outcome.id})")
    message = "the on_outcome hook %s %s for %s, which is not affected"
    log.error(message, source, what, job, exc_info=error)
