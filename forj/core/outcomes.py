"""What a handler's exception means for its job."""

from collections.abc import Iterator
from typing import NamedTuple

from forj.core.backoff import Backoff
from forj.core.bounds import MAX_ERROR_LENGTH
from forj.core.durations import Duration, format_duration, to_seconds
from forj.core.records import Outcome
from forj.core.text import shorten


class Permanent(Exception):
    """Raise this in a handler to fail the job at once, however many retries it has left.

    It also counts as the explicit cause of another exception, and inside an `ExceptionGroup`.

    Example:
        ```python
        except CardDeclined as error:
            raise forj.Permanent(error)
        ```

    Args:
        cause: An exception or a message, which is recorded as the job's error.
    """

    def __init__(self, cause: BaseException | str) -> None:
        super().__init__(cause)
        if isinstance(cause, BaseException):
            self.__cause__ = cause


class Retry(Exception):
    """Raise this in a handler to retry the job after a delay of your choice.

    It spends an attempt, so the job fails if it has no retries left. `Snooze` spends none.

    Example:
        ```python
        if response.status_code == 429:
            raise forj.Retry(after="5m")
        ```

    Args:
        after: The delay. None takes the job's backoff.
    """

    after: float | None = None
    """The delay in seconds, or None for the job's backoff."""

    def __init__(self, after: Duration | None = None) -> None:
        self.after = None if after is None else to_seconds(after, "after")
        super().__init__(self.after)

    def __str__(self) -> str:
        when = "" if self.after is None else f" after {format_duration(self.after)}"
        cause = "" if self.__cause__ is None else f" ({describe(self.__cause__)})"
        return f"the handler asked for a retry{when}{cause}"


class Snooze(Exception):
    """Raise this in a handler to run the job again later. It is no failure, and spends no attempt.

    Example:
        ```python
        if not export.is_ready:
            raise forj.Snooze("30s")
        ```

    Args:
        duration: How long to wait.
    """

    def __init__(self, duration: Duration) -> None:
        self.duration = to_seconds(duration, "duration")
        super().__init__(self.duration)


class Verdict(NamedTuple):
    """What becomes of a job after an attempt. `delay` is the seconds until it runs again."""

    outcome: Outcome
    delay: float = 0.0
    error: str | None = None


def judge(
    error: BaseException,
    *,
    attempt: int,
    retries: int,
    backoff: Backoff,
    permanent: tuple[type[BaseException], ...] = (),
) -> Verdict:
    """Decide whether the exception of an attempt snoozes, retries or fails its job."""
    # A task group wraps even a single exception.
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    leaves = [member for member in _members(error) if not isinstance(member, BaseExceptionGroup)]
    snoozes = [leaf.duration for leaf in leaves if isinstance(leaf, Snooze)]
    if len(snoozes) == len(leaves):
        return Verdict("snoozed", max(snoozes))
    fatal = None if isinstance(error, Retry) else _find_fatal(error, permanent)
    if fatal is not None:
        return Verdict("failed", error=describe(fatal))
    if attempt > retries:
        return Verdict("failed", error=describe(error))
    asked = error.after if isinstance(error, Retry) else None
    return Verdict("retried", backoff.delay(attempt) if asked is None else asked, describe(error))


def _find_fatal(
    error: BaseException, permanent: tuple[type[BaseException], ...]
) -> BaseException | None:
    """The exception that makes this failure permanent, if there is one.

    `Permanent` counts anywhere in the chain of causes. A type in `permanent` does not count as a
    cause, since wrapping one is how a handler makes it retryable.
    """
    for member in _members(error):
        if isinstance(member, permanent):
            return member
    pending, seen = [error], set()
    while pending:
        for member in _members(pending.pop()):
            if isinstance(member, Permanent):
                return member
            if member.__cause__ is not None and id(member) not in seen:
                seen.add(id(member))
                pending.append(member.__cause__)
    return None


def _members(error: BaseException) -> Iterator[BaseException]:
    yield error
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _members(member)


def class_path(error: BaseException) -> str:
    """The full name of the class that `describe` names, such as "builtins.KeyError"."""
    if isinstance(error, Permanent) and error.args and isinstance(error.args[0], BaseException):
        error = error.args[0]
    return shorten(f"{type(error).__module__}.{type(error).__qualname__}", MAX_ERROR_LENGTH)


def describe(error: BaseException) -> str:
    """The exception's type and message, bounded."""
    name = type(error).__name__
    try:
        if isinstance(error, Permanent) and error.args and isinstance(error.args[0], BaseException):
            return describe(error.args[0])
        message = shorten(str.__str__(str(error)), MAX_ERROR_LENGTH)
        if isinstance(error, BaseExceptionGroup):
            message += ": " + "; ".join(map(describe, error.exceptions[:5]))
    except BaseException:  # it is the application's code, which may fail in any way
        message = "(its __str__ raised an exception)"
    return shorten(f"{name}: {message}" if message else name, MAX_ERROR_LENGTH)
