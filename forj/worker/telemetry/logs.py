"""Each attempt's log line, the job's fields on other lines, and logging that cannot block."""

import logging
import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from forj.core.context import current_context, log_fields
from forj.core.durations import format_duration
from forj.core.text import printable
from forj.core.tracebacks import format_traceback
from forj.worker.execution.attempt import Attempt

log = logging.getLogger("forj.worker")

_LINE = "%s %s: queue=%s attempt=%d/%d duration=%s id=%s%s"
_OUTCOMES = {
    "succeeded": (logging.INFO, "succeeded"),
    "retried": (logging.WARNING, "will retry in {delay}"),
    "failed": (logging.ERROR, "failed"),
    "snoozed": (logging.INFO, "snoozed for {delay}"),
    "suspended": (logging.INFO, "is waiting"),
    "deferred": (logging.ERROR, "is unknown, and deferred for {delay}"),
    "interrupted": (logging.WARNING, "handed back"),
    "cancelled": (logging.INFO, "cancelled"),
    "lost": (logging.WARNING, "stopped, having lost its lease"),
}


def log_outcome(attempt: Attempt) -> None:
    outcome = attempt.outcome
    level, phrase = _OUTCOMES[outcome]
    if outcome == "deferred" and attempt.is_known:
        phrase = "is left for a newer worker, and deferred for {delay}"
    if not log.isEnabledFor(level):
        return
    context = attempt.context
    if "{" in phrase:
        phrase = phrase.format(delay=format_duration(attempt.verdict.delay))
    # Log the traceback only if the retries have run out. A job that fails sooner means to.
    cause = attempt.error if outcome == "failed" and context.attempt > context.retries else None
    exc_info = None if cause is None else (type(cause), cause, cause.__traceback__)
    # This may run for every job. `log.log` would search the stack for its caller, which is slow.
    arguments = _arguments(attempt, phrase)
    record = log.makeRecord(log.name, level, __file__, 0, _LINE, arguments, exc_info, "log_outcome")
    if cause is not None:  # ours is bounded in length, and a formatter's own is not
        record.exc_text = format_traceback(cause).rstrip()
    vars(record).update(outcome_fields(attempt))
    log.handle(record)


def success_message(attempt: Attempt) -> str:
    """What `log_outcome` would say, in less time."""
    context, took = attempt.context, attempt.took
    duration = f"{took * 1_000:.1f}ms" if took < 1 else format_duration(took)
    return (
        f"{context.name} succeeded: queue={context.queue} attempt={context.attempt}/"
        f"{attempt.job.header.retries + 1} duration={duration} id={printable(context.id)}"
    )


def outcome_fields(attempt: Attempt) -> dict[str, object]:
    fields = log_fields(attempt.context)
    took, error = round(attempt.took, 6), attempt.verdict.error
    fields.update(outcome=attempt.outcome, duration_s=took, error=error)
    return fields


def _arguments(attempt: Attempt, phrase: str) -> tuple[object, ...]:
    context, took, error = attempt.context, attempt.took, attempt.verdict.error
    return (
        printable(context.name),
        phrase,
        context.queue,
        context.attempt,
        attempt.job.header.retries + 1,
        f"{took * 1_000:.1f}ms" if took < 1 else format_duration(took),
        printable(context.id),
        f" error={printable(error)}" if error else "",
    )


@cache
def add_job_fields_to_records() -> None:
    """From now on, a record that any logger makes inside a job has the job's fields.

    A record factory cannot do this: `logging` raises if `extra` has a key that a factory has set,
    and an application may replace the factory. A filter would miss the handlers that come later.
    """
    make_record = logging.Logger.makeRecord

    @wraps(make_record)
    def make_with_fields(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if context := current_context.get():
            for name, value in log_fields(context).items():
                vars(record).setdefault(name, value)
        return record

    logging.Logger.makeRecord = make_with_fields  # type: ignore[method-assign]


def without_waiting(write: Callable[[], object], patience: float = 0.5) -> None:
    """For a thread that must go on, even if nobody reads the log and writing to it blocks."""
    thread = threading.Thread(target=write, name="forj-log", daemon=True)
    thread.start()
    thread.join(patience)
