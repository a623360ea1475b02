"""What a handler may know about the attempt that it is running."""

import logging
import sys
from collections.abc import Mapping, MutableMapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from forj.core.bounds import check_count
from forj.core.capture import Capture
from forj.core.outcomes import describe
from forj.core.records import Header, Progress, StoredLine

_job_log = logging.getLogger("forj.job")


class Context:
    """The running attempt of a job. Annotate a parameter with this class to receive it.

    Handlers, middleware and job-scoped providers can all ask for one. To call a handler from a
    test, build one with `forj.testing.context`.

    Example:
        ```python
        @forj.job("users:import", retries=3)
        def import_users(payload: list[str], ctx: forj.Context) -> None:
            for done, name in enumerate(payload, 1):
                if ctx.cancelled:
                    return
                ctx.log.info("importing %s", name)
                ctx.progress(done, len(payload))
        ```
    """

    __slots__ = (
        "_deadline",
        "_header",
        "_is_suspended",
        "_log",
        "_progress",
        "attempt",
        "cancelled",
        "id",
        "name",
        "payload",
        "queue",
    )

    def __init__(self, id: str, name: str, queue: str, attempt: int, header: Header) -> None:
        self.id = id
        """The job's id. It is the same in every attempt, so it makes a good idempotency key."""
        self.name = name
        """The job's name, such as "emails:welcome"."""
        self.queue = queue
        """The name of the job's queue, as in `[tool.forj.queues]`."""
        self.attempt = attempt
        """The number of this attempt, counted from 1."""
        self.payload: Any = None
        """The decoded payload, which the handler gets too. Plain arguments are a dict, by name."""
        self.cancelled = False
        """True once the handler should stop: a timeout, cancellation, shutdown or lost lease.

        A long `def` handler should check it. An `async def` handler's task is also cancelled.
        """
        self._header = header
        self._is_suspended = False
        self._progress = ""
        self._deadline: float | None = None
        self._log: _JobLog | None = None

    @property
    def retries(self) -> int:
        """How many attempts the job may have after its first."""
        return self._header.retries

    @property
    def tenant(self) -> str | None:
        """The `tenant` that was given at dispatch, if any."""
        return self._header.tenant

    @property
    def metadata(self) -> Mapping[str, str]:
        """A copy of the `metadata` that was given at dispatch."""
        return dict(self._header.metadata)

    @property
    def parent_id(self) -> str | None:
        """The id of the job that dispatched this one, if a job did."""
        return self._header.parent_id

    @property
    def deadline(self) -> datetime | None:
        """When this attempt times out, in UTC; or None if it has no timeout."""
        return None if self._deadline is None else datetime.fromtimestamp(self._deadline, UTC)

    def progress(self, done: int, total: int) -> None:
        """Report how far the job has come. `Handle.progress` shows it within half a second.

        This does no I/O, so it is cheap to call often.

        Raises:
            InvalidOption: `done` or `total` is not a whole number, or is negative.
        """
        most = 10**15
        self._progress = str(
            Progress(check_count(done, "done", 0, most), check_count(total, "total", 0, most))
        )

    @property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger whose records say which job and attempt they come from.

        Its last lines at INFO and above are stored with the attempt, for `job:show`.
        """
        if self._log is None:
            self._log = _JobLog(log_fields(self))
        return self._log


current_context: ContextVar[Context | None] = ContextVar("forj_context", default=None)


def current() -> Context | None:
    """The `Context` of the job that is running, or None outside one.

    It works in handlers, middleware, job-scoped providers and `@forj.on_outcome` hooks, and in
    whatever inherits their context variables, such as a task or `asyncio.to_thread`.

    Example:
        ```python
        def current_tenant() -> str | None:
            ctx = forj.current()
            return ctx.tenant if ctx else None
        ```
    """
    return current_context.get()


# These are for the worker. They are functions so that they stay out of `Context`'s public members.


def set_deadline(context: Context, timestamp: float) -> None:
    context._deadline = timestamp


class Suspended(BaseException):
    """Unwinds a workflow's handler while it waits. It is no failure."""


def set_suspended(context: Context) -> None:
    context._is_suspended = True


def raise_if_suspended(context: Context) -> None:
    """So that a `finally` block, or a bare `except`, dispatches nothing as its workflow unwinds."""
    if context._is_suspended:
        raise Suspended


def reported_progress(context: Context) -> str:
    return context._progress


def captured_lines(context: Context) -> list[StoredLine] | None:
    return None if context._log is None else context._log.capture.lines()


def log_fields(context: Context) -> dict[str, object]:
    return {
        "job": context.name,
        "job_id": context.id,
        "queue": context.queue,
        "attempt": context.attempt,
        "retries": context.retries,
        "tenant": context.tenant,
        "metadata": context.metadata,
    }


class _JobLog(logging.LoggerAdapter[logging.Logger]):
    """`ctx.log`: adds the job's fields to each record, and keeps the last lines for the history."""

    def __init__(self, fields: Mapping[str, object]) -> None:
        super().__init__(_job_log, fields)
        self.capture = Capture()

    def isEnabledFor(self, level: int) -> bool:
        return level >= logging.INFO or self.logger.isEnabledFor(level)

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        # Captured here, and not by a logging handler: the application's logging set-up could
        # remove a handler, or set a level that keeps records from reaching it.
        if level >= logging.INFO:
            text = _message(msg, args) + _cause(kwargs.get("exc_info"))
            self.capture.add(logging.getLevelName(level).lower(), text)
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1  # the record's origin is the caller
        super().log(level, msg, *args, **kwargs)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        # The standard adapter would drop the caller's own `extra`.
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


def _message(template: object, args: tuple[object, ...]) -> str:
    """Format a message as `logging` does. As there, a mistake never raises."""
    is_by_name = len(args) == 1 and isinstance(args[0], Mapping) and args[0]
    try:
        if not args:
            return str(template)
        return str(template) % (args[0] if is_by_name else args)
    except Exception as error:
        known = template if isinstance(template, str) else type(template).__name__
        return f"{known} (not formatted: {describe(error)})"


def _cause(exc_info: object) -> str:
    if isinstance(exc_info, tuple):
        exc_info = exc_info[1]
    elif exc_info and not isinstance(exc_info, BaseException):
        exc_info = sys.exception()
    return f" ({describe(exc_info)})" if isinstance(exc_info, BaseException) else ""
