"""The errors that end a worker."""

import sys

from forj.core.durations import format_duration
from forj.core.errors import ConfigError, ForjError
from forj.core.outcomes import describe


class WorkerFailed(ForjError):
    """The worker cannot go on. The cause, if any, is the application's own exception."""

    def __init__(self, message: str, cause: BaseException | None = None) -> None:
        super().__init__(f"{message}: {describe(cause)}" if cause else message)
        self.__cause__ = cause


class ServiceFailed(WorkerFailed):
    """A service has raised. This ends a supervisor too, as a restart would not free a port."""


def teardown_overrun(budget: float) -> WorkerFailed:
    return WorkerFailed(
        f"providers and services did not close within {format_duration(budget)}; "
        "speed up their teardown, or raise APP_SHUTDOWN_TIMEOUT"
    )


def refuse_green_threads() -> None:
    """Leases and deadlines need real threads, so refuse a process that is monkey-patched.

    Patching can happen while the application is imported, and again while its providers open.
    """
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and gevent.is_anything_patched():
        library = "gevent"
    elif eventlet and eventlet.is_monkey_patched("thread"):
        library = "eventlet"
    else:
        return
    raise ConfigError(
        f"{library} has monkey-patched this process, and a worker cannot run in such a one; patch "
        "only in the web server's entry point, and not in a module that handlers import"
    )
