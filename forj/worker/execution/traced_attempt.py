"""An attempt inside an OpenTelemetry span. Import this only if `is_tracing()`."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from opentelemetry.trace import Span

from forj.client.spans import as_current, mark_failed, start_processing
from forj.core.outcomes import Permanent
from forj.worker.execution.attempt import Attempt

log = logging.getLogger("forj.worker")


class TracedAttempt(Attempt):
    async def run(self) -> None:
        job, scope = self.job, ExitStack()
        with _logging_errors():
            span = start_processing(
                self.context.queue, job.id, job.header, job.payload, is_workflow=self.is_workflow
            )
            scope.enter_context(as_current(span))
            scope.callback(self._describe, span)
        try:
            await super().run()
        finally:
            with _logging_errors():
                scope.close()

    def _describe(self, span: Span) -> None:
        span.set_attribute("messaging.forj.attempt", self.job.attempt)
        if self.settlement is None:  # the loop has gone
            return
        span.set_attribute("messaging.forj.outcome", self.outcome)
        cause = self.error
        if isinstance(cause, Permanent):
            cause = cause.__cause__ or cause
        if self.outcome == "lost":
            mark_failed(span, "the attempt lost its lease", "lost_lease")
        elif self.verdict.error is not None:
            mark_failed(span, self.verdict.error, "unknown_job" if cause is None else cause)


@contextmanager
def _logging_errors() -> Iterator[None]:
    """A broken sampler or span processor must not leave a job unsettled."""
    try:
        yield
    except Exception:
        log.exception("an attempt could not be traced")
