"""The errors that forj raises."""

from collections.abc import Sequence


class ForjError(Exception):
    """The base of every error that forj raises."""


class ConfigError(ForjError):
    """A setting, or the generated wiring, is wrong."""


class InvalidPayload(ForjError, ValueError):
    """A payload or result does not fit its type, or would not come back from JSON unchanged."""


class InvalidOption(ForjError, ValueError):
    """An option of a declaration or a dispatch has a value that is not allowed."""


class QueueUnavailable(ForjError):
    """The store could not be reached, or refused the operation.

    After a dispatch, `confirmed` holds the ids that are stored and `uncertain` those that may be.
    """

    confirmed: Sequence[str] = ()
    uncertain: Sequence[str] = ()


class Outage(QueueUnavailable):
    """The kind of unavailability that may pass in a moment, so the call is worth repeating."""


class StoreFull(QueueUnavailable):
    """The store has no room for new jobs. Removing finished ones would make some."""


class StoreCorrupt(QueueUnavailable):
    """The store's file is damaged. Waiting will not help, so a worker exits."""


class TwinPending(QueueUnavailable):
    """Whether a job is a duplicate hangs on a transaction that is still open."""


class QueryError(ForjError):
    """A SQL query is wrong, is not read-only, or has run into one of its limits."""


class QueueFull(ForjError):
    """A message queue holds as many messages as its `max_size` allows."""


class IdConflict(ForjError):
    """The id belongs to a job of another name or tenant."""


class JobNotFound(ForjError):
    """No such job is stored: it never was, or retention has removed it."""


class JobFailed(ForjError):
    """The job whose result was asked for has failed. `error` is its last error."""

    def __init__(self, job_id: str, error: str) -> None:
        super().__init__(job_id, error)
        self.job_id = job_id
        self.error = error

    def __str__(self) -> str:
        return f"job {self.job_id!r} failed: {self.error}"


class AttemptStopped(ForjError):
    """What a job-scoped provider sees when the handler has returned, but too late to count.

    The attempt has timed out, been cancelled or handed back, or lost its lease. Roll back.
    """


class JobCancelled(ForjError):
    """The job whose result was asked for was cancelled."""


def exit_status(error: BaseException) -> int:
    """2 where trying again cannot help, so that a process manager need not; or else 1."""
    return (
        2 if isinstance(error, ConfigError | InvalidOption | InvalidPayload | StoreCorrupt) else 1
    )
