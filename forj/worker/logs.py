"""What a worker says of each attempt."""

import logging
import threading
import time
from collections.abc import Callable

from forj.core.context import log_fields
from forj.core.durations import format_duration
from forj.core.text import printable
from forj.core.tracebacks import format_traceback
from forj.worker.attempt import Attempt

log = logging.getLogger("forj.worker")

_LINE = "%s %s: queue=%s attempt=%d/%d duration=%s id=%s%s"
_OUTCOMES = {
    "succeeded": (logging.INFO, "succeeded"),
    "retried": (logging.WARNING, "will retry in {delay}"),
    "failed": (logging.ERROR, "failed"),
    "snoozed": (logging.INFO, "snoozed for {delay}"),
    "deferred": (logging.ERROR, "is unknown, and deferred for {delay}"),
    "interrupted": (logging.WARNING, "handed back"),
    "cancelled": (logging.INFO, "cancelled"),
    "lost": (logging.WARNING, "stopped, having lost its lease"),
}


def log_outcome(attempt: Attempt) -> None:
    outcome = attempt.outcome
    level, phrase = _OUTCOMES[outcome]
    if not log.isEnabledFor(level):
        return
    _, delay, error = attempt.verdict
    context, took = attempt.context, time.monotonic() - attempt.started_at
    arguments = (
        printable(context.name),
        phrase.format(delay=format_duration(delay)) if "{" in phrase else phrase,
        context.queue,
        context.attempt,
        context.retries + 1,
        f"{took * 1_000:.1f}ms" if took < 1 else format_duration(took),
        printable(context.id),
        f" error={printable(error)}" if error else "",
    )
    cause = attempt.error if outcome == "failed" and _is_unplanned(attempt) else None
    exc_info = None if cause is None else (type(cause), cause, cause.__traceback__)
    # As `log.log` would, but for its search of the stack, which would always end here.
    record = log.makeRecord(log.name, level, __file__, 0, _LINE, arguments, exc_info, "log_outcome")
    if cause is not None:  # which spares any formatter an exception of any size
        record.exc_text = format_traceback(cause).rstrip()
    vars(record).update(
        log_fields(context), outcome=outcome, duration_s=round(took, 6), error=error
    )
    log.handle(record)


def _is_unplanned(attempt: Attempt) -> bool:
    """A traceback helps where the budget ran out, and is noise where failing was the plan."""
    return attempt.job.attempt > attempt.job.header.retries


def without_waiting(write: Callable[[], object], patience: float = 0.5) -> None:
    """For a thread that must go on, even if nobody reads the log and writing to it blocks."""
    thread = threading.Thread(target=write, name="forj-log", daemon=True)
    thread.start()
    thread.join(patience)
