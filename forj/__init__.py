"""Typed background jobs, wired at build time."""

from forj.client.batches import BatchHandle, SyncBatchHandle
from forj.client.handles import Handle, SyncHandle
from forj.client.steps import Step
from forj.client.tally import BatchCounts
from forj.core.backoff import Backoff
from forj.core.context import Context
from forj.core.declarations import Next, job, middleware, provider, service
from forj.core.errors import (
    AttemptStopped,
    ConfigError,
    ForjError,
    IdConflict,
    InvalidOption,
    InvalidPayload,
    JobCancelled,
    JobFailed,
    JobNotFound,
    QueryError,
    QueueFull,
    QueueUnavailable,
)
from forj.core.limits import Concurrency, Floating, Rate, Unique
from forj.core.outcomes import Permanent, Retry, Snooze
from forj.core.records import Progress, Status
from forj.core.schedules import Cron, Every
from forj.query.result import QueryResult

__all__ = [
    "AttemptStopped",
    "Backoff",
    "BatchCounts",
    "BatchHandle",
    "Concurrency",
    "ConfigError",
    "Context",
    "Cron",
    "Every",
    "Floating",
    "ForjError",
    "Handle",
    "IdConflict",
    "InvalidOption",
    "InvalidPayload",
    "JobCancelled",
    "JobFailed",
    "JobNotFound",
    "Next",
    "Permanent",
    "Progress",
    "QueryError",
    "QueryResult",
    "QueueFull",
    "QueueUnavailable",
    "Rate",
    "Retry",
    "Snooze",
    "Status",
    "Step",
    "SyncBatchHandle",
    "SyncHandle",
    "Unique",
    "job",
    "middleware",
    "provider",
    "service",
]
