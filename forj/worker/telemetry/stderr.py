"""Writes the log to stderr. If nobody reads it, lines are dropped so that the worker goes on."""

import os
import select
import stat
from contextlib import suppress

_PATIENCE = 1_000  # milliseconds for a slow reader to take some more


class LogWriter:
    """Only one thread at a time may use it."""

    def __init__(self, descriptor: int) -> None:
        self.dropped = 0  # records, since the last one that was written whole
        self._descriptor = descriptor
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        if not self._is_file:
            # Open it anew, because O_NONBLOCK on the original would affect other processes. Without
            # /proc, a write may still block if another process fills the pipe just after `poll`.
            with suppress(OSError):
                flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
                self._descriptor = os.open(f"/proc/self/fd/{descriptor}", flags)
        self._poll = select.poll()
        self._poll.register(self._descriptor, select.POLLOUT)

    def write(self, data: bytes, records: int) -> None:
        """Waits for a reader that is slow, and only once for one that has stopped."""
        try:
            while data:
                if not self._is_file and not self._poll.poll(0 if self.dropped else _PATIENCE):
                    raise TimeoutError
                with suppress(BlockingIOError):
                    piece = data if self._is_file else _whole_lines(data[: select.PIPE_BUF])
                    data = data[os.write(self._descriptor, piece) :]
                    self.dropped = 0
        except OSError:  # also a closed pipe, or a full disk
            self.dropped += min(records, data.count(b"\n"))


def _whole_lines(piece: bytes) -> bytes:
    """A pipe keeps each piece together, so another process's lines can only come between ours."""
    return piece[: piece.rfind(b"\n") + 1] or piece
