"""What a worker is asked to do, beyond the app's settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from forj.core.manifest import DEFAULT_TIMEOUT


@dataclass(frozen=True)
class WorkerOptions:
    queues: Sequence[str] = ()  # none means all
    concurrency: int | None = None  # slots that the queues share, instead of each one's own
    timeout: float = DEFAULT_TIMEOUT
    max_jobs: int = 0
    burst: bool = False
    hosts_services: bool = False
    is_replaceable: bool = False  # so it may end, to be rid of a handler that will not stop
    warns_of_stores: bool = True  # one process of several does
