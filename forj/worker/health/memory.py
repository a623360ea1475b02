"""`--max-memory`: notices when the worker's process has grown past its limit."""

import threading
from collections.abc import Callable

import psutil

from forj.core.errors import ConfigError
from forj.core.sizes import format_size

_TICK = 0.1


class MemoryLimit:
    def __init__(self, limit: int) -> None:
        """Make one before the first claim. It refuses a limit that leaves no room for any job."""
        self._limit = limit
        self._process = psutil.Process()
        if (used := self._used()) >= limit:
            raise ConfigError(
                f"--max-memory is {format_size(limit)}, but this worker takes {format_size(used)} "
                "before its first job; raise the limit"
            )

    def watch(self, on_reached: Callable[[str], None], stop: threading.Event) -> None:
        """Run it in a thread of its own. `on_reached` is given the reason, once."""
        while not stop.wait(_TICK):
            if (used := self._used()) > self._limit:
                limit = format_size(self._limit)
                on_reached(f"this process takes {format_size(used)}, and --max-memory is {limit}")
                return

    def _used(self) -> int:
        return self._process.memory_info().rss
