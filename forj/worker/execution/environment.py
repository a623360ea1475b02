"""What all of a worker's attempts and maintenance tasks share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from forj.worker.execution.subprocesses import SubprocessLog
from forj.worker.execution.threads import HandlerThreads
from forj.worker.wiring.application import Application


@dataclass(frozen=True)
class Environment:
    """Make one inside the worker's event loop."""

    application: Application
    default_timeout: float  # for an attempt whose job sets none
    is_stopping: Callable[[], bool] = lambda: False
    subprocess_log: SubprocessLog | None = None
    threads: HandlerThreads = field(default_factory=HandlerThreads)
