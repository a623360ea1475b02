"""What a worker is asked to do, beyond the app's settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from forj.core.manifest import DEFAULT_TIMEOUT


@dataclass(frozen=True)
class WorkerOptions:
    queues: Sequence[str] = ()  # none means all
    concurrency: int | None = None  # slots that the queues share, instead of each one's own
    timeout: float = DEFAULT_TIMEOUT
    max_jobs: int = 0  # stop after this many; 0 is no limit
    max_memory: int = 0  # or once the process takes this many bytes
    burst: bool = False  # stop once the queues are empty
    hosts_services: bool = False
    is_replaceable: bool = False  # supervised, so it may exit to be rid of a hung handler
    warns_of_stores: bool = True  # of several processes, only the first does
