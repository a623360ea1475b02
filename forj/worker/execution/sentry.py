"""Tells Sentry of jobs that fail for good, and of schedules. Import this only if `uses_sentry()`.

It uses only what versions 2 and 3 of Sentry's SDK have in common.
"""

import hashlib
import logging
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context as Variables
from contextvars import copy_context
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

import sentry_sdk
from sentry_sdk.crons import capture_checkin
from sentry_sdk.utils import event_from_exception

from forj.client.tracing import stand_in_ids
from forj.core.context import Context
from forj.core.cron import for_cronsim
from forj.core.hooks import Outcome
from forj.core.manifest import App, JobSpec
from forj.core.records import Header
from forj.core.schedules import Cron, Schedule, is_tick
from forj.worker.execution.attempt import Attempt

if TYPE_CHECKING:
    from sentry_sdk._types import Event, MonitorConfig

log = logging.getLogger("forj.worker")

_LONGEST_SLUG = 50


class SentryAttempt(Attempt):
    """An attempt with a scope of its own, so that no job's tags or breadcrumbs reach another's."""

    variables: Variables | None = None  # they lead to that scope, after the attempt too
    is_captured = False

    async def run(self) -> None:
        with ExitStack() as stack:
            try:
                app = self._environment.application.settings.app
                stack.enter_context(job_scope(app, self.context, self.job.header))
                self.variables = copy_context()
                if self.job.attempt == 1:
                    _check_in(app, self.context, "in_progress")
            except Exception:  # which must not leave the job unsettled
                log.exception("an attempt could not be shown to Sentry")
            await super().run()


@contextmanager
def job_scope(app: App, context: Context, header: Header) -> Iterator[None]:
    """A new scope, with the job's tags and the trace of its dispatch."""
    _leave_out_outcome_lines()
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_new_propagation_context()
        sentry_sdk.continue_trace(_trace_of(app, context, header))
        scope.set_transaction_name(context.name, source="task")
        tags = {
            "job": context.name,
            "job_id": context.id,
            "queue": context.queue,
            "attempt": str(context.attempt),
            "tenant": context.tenant,
            "parent_id": context.parent_id,
        }
        scope.set_tags({f"forj.{name}": text for name, text in tags.items() if text is not None})
        scope.set_context("forj", {"retries": context.retries, "metadata": context.metadata})
        scope.add_event_processor(_without_variables)
        yield


def _trace_of(app: App, context: Context, header: Header) -> dict[str, str]:
    """A workflow's attempts, and so its steps, share a trace even if its producer began none."""
    trace, spec = dict(header.trace or {}), app.jobs_by_name.get(context.name)
    if spec and spec.workflow and "sentry-trace" not in trace:
        trace["sentry-trace"] = "-".join(stand_in_ids(context.queue, context.id, header))
    return trace


def report(
    app: App, outcome: Outcome, context: Context, header: Header, attempt: Attempt | None
) -> None:
    """Tell Sentry of an outcome that the store has settled, if it ends the job."""
    if not outcome.is_final:
        return
    _check_in(app, context, "ok" if outcome.kind == "succeeded" else "error")
    if outcome.kind == "failed" and outcome.error is not None:
        _capture_once(app, outcome.error, context, header, attempt)


def report_hang(app: App, attempt: Attempt) -> None:
    """A handler runs on past its timeout. Its job may stay unsettled for ever, so say it now."""
    _capture_once(app, attempt.timeout_error(), attempt.context, attempt.job.header, attempt)


def flush(timeout: float) -> None:
    """Blocks."""
    sentry_sdk.flush(timeout)


def _capture_once(
    app: App, error: BaseException, context: Context, header: Header, attempt: Attempt | None
) -> None:
    if not isinstance(attempt, SentryAttempt) or attempt.variables is None:
        with job_scope(app, context, header):  # it ran in another worker, or not at all
            _capture(error)
    elif not attempt.is_captured:
        attempt.is_captured = True
        attempt.variables.copy().run(_capture, error)


def _capture(error: BaseException) -> None:
    options: dict[str, Any] = {"mechanism": {"type": "forj", "handled": False}}
    if sentry_sdk.VERSION.startswith("2."):  # later ones look the client's options up themselves
        options["client_options"] = sentry_sdk.get_client().options
    event, hint = event_from_exception(error, **options)
    if error.__traceback__ is None:  # Sentry would group every job's hangs and lost leases as one
        event["fingerprint"] = ["{{ default }}", "{{ transaction }}"]
    sentry_sdk.capture_event(event, hint)


def _without_variables(event: "Event", _hint: object) -> "Event":
    """Drop the local variables of every frame. They hold the payload, with its secrets."""
    stacks: Any = event
    for part in ("exception", "threads"):
        for value in stacks.get(part, {}).get("values", ()):
            stacktrace = value.get("stacktrace")
            for frame in stacktrace.get("frames", ()) if isinstance(stacktrace, dict) else ():
                frame.pop("vars", None)
    return event


@cache
def _leave_out_outcome_lines() -> None:
    """Keep Sentry's logging integration from making an event of an attempt's own log line."""

    def leave_out(event: "Event", _: object) -> "Event | None":
        is_ours = event.get("logger") == "forj.worker" and "outcome" in event.get("extra", {})
        return None if is_ours else event

    scope = sentry_sdk.get_global_scope()
    scope.add_event_processor(leave_out)
    # This kind runs before Sentry notes an exception as seen, and would then drop our own event.
    scope.add_error_processor(leave_out)


def _check_in(app: App, context: Context, status: str) -> None:
    """For a tick of a monitored, declared schedule. All of a job's attempts make one check-in."""
    spec, metadata = app.jobs_by_name.get(context.name), context.metadata
    if spec is None or "scheduled_for" not in metadata or "schedule_id" in metadata:
        return
    integration: Any = sentry_sdk.get_client().get_integration("forj")
    if integration is None or not integration.monitors(spec.name):
        return
    for suffix, schedule in _monitors(spec, metadata["scheduled_for"]).items():
        slug = re.sub("[^a-z0-9_]+", "-", f"{app.name}-{spec.name}{suffix}".lower())
        capture_checkin(
            monitor_slug=slug[-_LONGEST_SLUG:],
            check_in_id=hashlib.sha256((context.id + suffix).encode()).hexdigest()[:32],
            status=status,
            monitor_config=_monitor_config(schedule),
        )


def _monitors(spec: JobSpec, scheduled_for: str) -> dict[str, Schedule]:
    """By the ends of their names. A monitor has one timetable, so each of a tuple's has its own."""
    if not isinstance(spec.schedule, tuple):
        return {"": spec.schedule} if spec.schedule else {}
    try:
        tick = round(datetime.fromisoformat(scheduled_for).timestamp() * 1_000)
    except ValueError:  # the application's own metadata
        return {}
    ticking = (schedule for schedule in spec.schedule if is_tick(schedule, tick))
    return {f"-{hashlib.sha256(str(each).encode()).hexdigest()[:6]}": each for each in ticking}


def _monitor_config(schedule: Schedule) -> "MonitorConfig":
    if isinstance(schedule, Cron):
        expression = for_cronsim(schedule.expression)
        return {"schedule": {"type": "crontab", "value": expression}, "timezone": schedule.tz}
    minutes = math.ceil(schedule.interval / 60)  # Sentry has no smaller unit
    return {"schedule": {"type": "interval", "value": minutes, "unit": "minute"}}
