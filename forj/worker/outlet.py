"""Writes the log to stderr, and goes on without it while nobody reads that."""

import os
import select
import stat
from contextlib import suppress

_PATIENCE = 1_000  # milliseconds for a slow reader to take some more


class Outlet:
    """One thread at a time may use it."""

    def __init__(self, descriptor: int) -> None:
        self.dropped = 0  # texts, since the last one that was written whole
        self._descriptor = descriptor
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        if not self._is_file:
            # Opened anew, since other processes share the original's flags. Where that cannot be,
            # one of them may still take the room that `poll` has just found.
            with suppress(OSError):
                flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
                self._descriptor = os.open(f"/proc/self/fd/{descriptor}", flags)
        self._poll = select.poll()
        self._poll.register(self._descriptor, select.POLLOUT)

    def write(self, data: bytes) -> None:
        """Waits for a reader that is slow, and only once for one that has stopped."""
        try:
            while data:
                if not self._is_file and not self._poll.poll(0 if self.dropped else _PATIENCE):
                    raise TimeoutError
                with suppress(BlockingIOError):
                    piece = data if self._is_file else data[: select.PIPE_BUF]
                    data = data[os.write(self._descriptor, piece) :]
                    self.dropped = 0
        except OSError:  # also a closed pipe, or a full disk
            self.dropped += 1
