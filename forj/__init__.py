"""Typed background jobs, wired at build time.

Declare a job:

    @forj.job("emails:welcome", retries=3)
    async def send_welcome(payload: Welcome, mailer: Mailer) -> None: ...

Run `forj generate`, start `bin/app worker`, and dispatch it through the generated client:

    from shop.wiring import Jobs

    handle = await Jobs().emails_welcome.dispatch(Welcome(user_id=7))
"""

from forj.client.flows.api import Flow, SyncFlow
from forj.client.handles import Handle, SyncHandle
from forj.client.schedules.info import ScheduleInfo
from forj.client.steps import Step
from forj.client.workflows.batch_handles import BatchHandle, SyncBatchHandle
from forj.client.workflows.batch_results import Results
from forj.core.backoff import Backoff
from forj.core.context import Context, current
from forj.core.controls.concurrency import Concurrency
from forj.core.controls.debounce import Debounce
from forj.core.controls.floating import Floating
from forj.core.controls.ordered import Ordered
from forj.core.controls.rate import Rate
from forj.core.controls.unique import Unique
from forj.core.declarations import Next, job, middleware, on_dispatch, on_outcome, provider, service
from forj.core.env import Env
from forj.core.errors import (
    AttemptStopped,
    ConfigError,
    ForjError,
    IdConflict,
    InvalidOption,
    InvalidPayload,
    JobCancelled,
    JobEnded,
    JobFailed,
    JobNotFound,
    QueryError,
    QueueFull,
    QueueUnavailable,
    ScheduleNotFound,
    WorkflowError,
)
from forj.core.hooks import Dispatching, Outcome
from forj.core.outcomes import Permanent, Retry, Snooze
from forj.core.records import Progress, Status
from forj.core.schedules import Cron, Every
from forj.core.signals import Signal
from forj.query.result import QueryResult
from forj.queues.batch_states import BatchCounts

__all__ = [
    "AttemptStopped",
    "Backoff",
    "BatchCounts",
    "BatchHandle",
    "Concurrency",
    "ConfigError",
    "Context",
    "Cron",
    "Debounce",
    "Dispatching",
    "Env",
    "Every",
    "Floating",
    "Flow",
    "ForjError",
    "Handle",
    "IdConflict",
    "InvalidOption",
    "InvalidPayload",
    "JobCancelled",
    "JobEnded",
    "JobFailed",
    "JobNotFound",
    "Next",
    "Ordered",
    "Outcome",
    "Permanent",
    "Progress",
    "QueryError",
    "QueryResult",
    "QueueFull",
    "QueueUnavailable",
    "Rate",
    "Results",
    "Retry",
    "ScheduleInfo",
    "ScheduleNotFound",
    "Signal",
    "Snooze",
    "Status",
    "Step",
    "SyncBatchHandle",
    "SyncFlow",
    "SyncHandle",
    "Unique",
    "WorkflowError",
    "current",
    "job",
    "middleware",
    "on_dispatch",
    "on_outcome",
    "provider",
    "service",
]
