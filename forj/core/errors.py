"""The errors that forj raises."""

from collections.abc import Sequence


class ForjError(Exception):
    """The base class of forj's errors. Catch it to catch any of them."""


class ConfigError(ForjError):
    """A setting is wrong, a name is unknown, or the generated wiring is out of date.

    Trying again cannot help. The message says what to change.
    """


class InvalidPayload(ForjError, ValueError):
    """A payload, a result or a message's body cannot be stored or read.

    It does not fit its type, is too large, or would not come back from JSON unchanged. The message
    names the field, and leaves out its value.
    """


class InvalidOption(ForjError, ValueError):
    """An argument is not allowed, such as `priority=100` or `delay="soon"`."""


class QueueUnavailable(ForjError):
    """The store could not be reached, or refused the operation.

    forj has already retried a dropped connection for a few seconds. After a failed dispatch, see
    `confirmed` and `uncertain` for what was stored.
    """

    confirmed: Sequence[str] = ()
    """The ids of the jobs that were stored before the failure."""
    uncertain: Sequence[str] = ()
    """The ids of the jobs that were sent and not answered for, so may or may not be stored."""


class Outage(QueueUnavailable):
    """The kind of unavailability that may pass in a moment, so the call is worth repeating."""


class StoreFull(QueueUnavailable):
    """The store has no room for new jobs. Removing finished ones would make some."""


class StoreCorrupt(QueueUnavailable):
    """The store's file is damaged. Waiting will not help, so a worker exits."""


class DuplicatePending(QueueUnavailable):
    """Whether a job is a duplicate depends on a transaction that is still open."""


class QueryError(ForjError):
    """A SQL query is invalid, is not read-only, or has run into its time or memory limit."""


class QueueFull(ForjError):
    """A publish was refused, since a consumer group would hold more than the queue's `max_size`.

    Nothing was published. Try again once consumers have caught up.
    """


class IdConflict(ForjError):
    """A dispatch chose an `id` that belongs to a job of another name or tenant.

    With the same name and tenant it is no error: the handle's `duplicate` is true.
    """


class JobNotFound(ForjError):
    """No job has this id: it was never dispatched, or its queue's retention has removed it."""


class ScheduleNotFound(ForjError):
    """No schedule has this id: it was never set, or it has been deleted."""


class JobFailed(ForjError):
    """Raised by `Handle.result`, and for a workflow's step, when the job has failed for good.

    Attributes:
        job_id: The job's id.
        error: The type and message of its last error, as text.
    """

    def __init__(self, job_id: str, error: str) -> None:
        super().__init__(job_id, error)
        self.job_id = job_id
        self.error = error

    def __str__(self) -> str:
        return f"job {self.job_id!r} failed: {self.error}"


class AttemptStopped(ForjError):
    """Raised in a job-scoped provider when the handler has returned, but too late to count.

    The attempt has timed out, been cancelled or handed back, or lost its lease. The provider should
    roll back, as for any other exception.
    """


class JobCancelled(ForjError):
    """Raised by `Handle.result`, and for a workflow's step, when the job was cancelled."""


class JobEnded(ForjError):
    """A signal was sent to a workflow that has succeeded, has failed or was cancelled."""


class WorkflowError(ForjError):
    """A workflow has broken a rule, such as by using one step's name twice, or cannot be resumed.

    The job fails, even if its handler catches this. Mend the code, and retry the job.
    """


def exit_status(error: BaseException) -> int:
    """2 where trying again cannot help, so that a process manager does not restart; or else 1."""
    is_final = isinstance(error, ConfigError | InvalidOption | InvalidPayload | StoreCorrupt)
    return 2 if is_final else 1
